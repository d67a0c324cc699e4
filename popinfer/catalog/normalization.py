"""Describe the additive constant in a population's ln L, which decides whether evidences are comparable.

Under a normalised sampling prior, ln Z is relative to the population that equals that prior, whichever
columns the models describe. Each unnormalised term of the prior shifts ln Z by a different constant.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from popinfer.catalog.event_set import EventSet
from popinfer.catalog.prior.presets import make_isotropic_spin_priors
from popinfer.posterior import EvidenceNormalization

MIN_SPAN = 0.5  # the fraction of an assumed range that the samples must span; low-spin runs span 5%


def describe_normalization(
    event_sets: Sequence[EventSet], coordinates: Sequence[str]
) -> EvidenceNormalization:
    """`make_table(coordinates)` must have been called on each event set."""
    unnormalized: Counter[str] = Counter()
    priors: dict[str, Counter[str]] = defaultdict(Counter)
    assumed_ranges: dict[str, list[EventSet]] = defaultdict(list)
    is_marginalized = False
    for event_set in event_sets:
        for term in event_set.prior_terms[tuple(coordinates)]:
            if not term.normalized:
                unnormalized[term.text] += len(event_set.names)
            elif term.prior is not None:
                priors[term.uses[0]][term.text] += len(event_set.names)
            for name in filter(event_set.has, term.assumed_ranges):
                assumed_ranges[name].append(event_set)
            is_marginalized |= bool(term.assumed_ranges and not term.uses)
    unnormalized.update(
        f"range of {n}" for n, owners in assumed_ranges.items() if not _spans_range(n, owners)
    )
    return {
        "unnormalized": _compute_digest(unnormalized) if unnormalized else "",
        "priors": {name: _compute_digest(texts) for name, texts in priors.items()},
        "marginalized": is_marginalized,
    }


def _spans_range(name: str, event_sets: Sequence[EventSet]) -> bool:
    prior, low, high = make_isotropic_spin_priors()[name], np.inf, -np.inf
    for event_set in event_sets:
        values = event_set.make_table([name], terms=[]).columns[name]
        low, high = min(low, values.min()), max(high, values.max())
        # A magnitude's prior starts at 0, however large the measured spins are.
        if high - min(low, 0) >= MIN_SPAN * (prior.maximum - prior.minimum):
            return True
    return False


def _compute_digest(texts: Counter[str]) -> str:
    return hashlib.sha256(repr(sorted(texts.items())).encode()).hexdigest()[:16]
