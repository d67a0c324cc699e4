"""Proposal densities for importance sampling."""
