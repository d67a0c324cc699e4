"""ln L maximised over time, sky position, orientation and phase, for the search beyond the priors' bounds."""

from collections.abc import Callable

import numpy as np

from popinfer.event.fast.binning import BinnedLikelihood
from popinfer.event.fast.extrinsic import Bank, BankSampler
from popinfer.event.priors import EventPriors
from popinfer.priors import Priors
from popinfer.utils.arrays import Array, Columns

MEMBER_COUNT = 300  # draws from each bank


def make_profile_likelihood(
    binned: BinnedLikelihood, bank: Bank, priors: EventPriors, search_priors: Priors
) -> Callable[[Columns], Array]:
    """The maximum is over draws of `bank`, and of a second bank if `search_priors` allow more distances."""
    banks = [bank]
    names = ("luminosity_distance",) if "luminosity_distance" in priors else ("redshift", "H0")
    if changes := {name: search_priors[name] for name in names if search_priors[name] != priors[name]}:
        wider, rng = priors.replace_priors(changes), np.random.default_rng(0)
        banks.append(BankSampler(binned, bank.reference, bank.amplitudes, wider, rng).draw_bank(MEMBER_COUNT))
    draws = {
        name: np.concatenate([each.draws[name][-MEMBER_COUNT:] for each in banks]) for name in bank.draws
    }
    kernels, gains = binned.project(draws, draws["time"])

    def compute_log_likelihood(binaries: Columns) -> Array:
        ratios, distances = binned.compute_ratios(binaries), binaries["luminosity_distance"][:, None]
        overlaps, norms = np.abs(ratios.values @ kernels.T), binned.get_norm_terms(ratios) @ gains.T
        return (overlaps / distances - norms / distances**2 / 2).max(axis=1)

    return compute_log_likelihood
