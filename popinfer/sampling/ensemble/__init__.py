"""Ensemble MCMC through emcee."""
