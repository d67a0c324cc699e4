"""Posterior sampling: importance sampling, Gaussian mixtures, and the drivers of emcee, dynesty and NUTS."""

from popinfer.sampling.densities.partition import partition
from popinfer.sampling.densities.tilt import (
    ExponentialTilt,
    compute_mean_std,
    compute_tilted_weights,
    make_kernel_features,
)
from popinfer.sampling.driver import MAX_EVALUATIONS, Driver
from popinfer.sampling.enumeration.integrator import enumerate_categories, get_categorical_names
from popinfer.sampling.enumeration.sampler import sample_enumerated
from popinfer.sampling.mixture import GaussianMixture
from popinfer.sampling.samplers import sample_adaptive, sample_ensemble, sample_nested, sample_nuts
from popinfer.sampling.support import Support, check_support, draw_prior
from popinfer.sampling.target import LikelihoodSum, Proposal, Target, check_continuous_priors
from popinfer.sampling.weights import effective_size, resample

__all__ = [
    "MAX_EVALUATIONS",
    "Driver",
    "ExponentialTilt",
    "GaussianMixture",
    "LikelihoodSum",
    "Proposal",
    "Support",
    "Target",
    "check_continuous_priors",
    "check_support",
    "compute_mean_std",
    "compute_tilted_weights",
    "draw_prior",
    "effective_size",
    "enumerate_categories",
    "get_categorical_names",
    "make_kernel_features",
    "partition",
    "resample",
    "sample_adaptive",
    "sample_ensemble",
    "sample_enumerated",
    "sample_nested",
    "sample_nuts",
]
