"""Adaptive importance sampling. It also supplies emcee's proposals, and measures a small prior support."""
