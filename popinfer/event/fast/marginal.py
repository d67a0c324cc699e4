"""The likelihood marginalised over time, sky position, orientation and phase.

Each point uses one small group of the bank's draws, selected by its distance. The group's sum is an
unbiased estimate of the integral, so importance sampling stays exact (Andrieu and Roberts 2009).
"""

import numpy as np
from scipy import special

from popinfer.event.fast.binning import BinnedLikelihood, Ratios, split_into_blocks
from popinfer.event.fast.extrinsic import TEMPERING, Bank
from popinfer.event.priors import EventPriors
from popinfer.sampling import resample
from popinfer.sampling.weights import log_sum_exp
from popinfer.utils.arrays import Array, Columns, select_rows

GROUP_SIZE = 48
MIN_CELL_FRACTION = 1e-7  # of the posterior; a distance cell with less uses its neighbour's groups


def is_at_time_edge(arrivals: Array, times: Array) -> Array:
    """Whether any detector's arrival time, of (detector, n), lies in the outer 5% of the grid `times`."""
    return np.abs(arrivals - times.mean()).max(axis=0) > 0.475 * np.ptp(times)


class MarginalLikelihood:
    def __init__(
        self, binned: BinnedLikelihood, bank: Bank, priors: EventPriors, size: int, rng: np.random.Generator
    ) -> None:
        self.binned, self.bank, self._priors = binned, bank, priors
        order = np.argsort(best_distances := bank.draws["norm"] / bank.draws["overlap"])
        overlap, norm, weight = (bank.draws[name][order] for name in ("overlap", "norm", "log_weight"))
        centres = np.sqrt(bank.edges[1:] * bank.edges[:-1])
        # Each cell uses the draws whose best-fit distance is within 6σ, and at least `GROUP_SIZE` draws.
        six_sigma = (bank.edges[1] / bank.edges[0]) ** 12
        starts, ends = np.searchsorted(best_distances[order], [centres / six_sigma, centres * six_sigma])
        starts, ends = np.clip(starts, 0, max(len(order) - GROUP_SIZE, 0)), np.maximum(ends, GROUP_SIZE)

        def compute_log_terms(cell: int | np.integer, exponent: float) -> Array:
            rows = slice(starts[cell], max(ends[cell], starts[cell] + GROUP_SIZE))
            magnitude = overlap[rows] / centres[cell]
            log_likelihood = magnitude - norm[rows] / centres[cell] ** 2 / 2
            return weight[rows] + exponent * log_likelihood - np.log1p(2 * np.pi * magnitude) / 2

        (cells,) = bank.pmf.nonzero()
        log_integrals = np.array([log_sum_exp(compute_log_terms(cell, 1)) for cell in cells])
        log_fractions = np.log(bank.pmf[cells]) + log_integrals
        log_time_prior = priors["geocent_time"].log_prob(priors["geocent_time"].quantile(np.array(0.5)))
        self.log_evidence = log_sum_exp(log_fractions) + float(log_time_prior)
        """The evidence of the reference waveform alone."""
        self.cell_fractions = np.zeros(len(centres))
        """The reference's posterior probability in each of the bank's distance cells."""
        self.cell_fractions[cells] = special.softmax(log_fractions)

        (cells,) = np.nonzero(self.cell_fractions > MIN_CELL_FRACTION)
        self._bounds = bank.edges[cells[1:]]
        one_sigma = six_sigma ** (1 / 6)
        self._distance_range = bank.edges[cells[0]] / one_sigma, bank.edges[cells[-1] + 1] * one_sigma
        # A group is any contiguous slice of its cell's members.
        self._counts = np.ceil(self.cell_fractions[cells] * size).astype(int)
        lengths = self._counts + GROUP_SIZE - 1
        self._offsets = np.cumsum(lengths) - lengths
        members, log_weights = [], []
        for cell, length in zip(cells, lengths, strict=True):
            log_proposal = special.log_softmax(compute_log_terms(cell, TEMPERING))
            chosen = rng.permutation(resample(log_proposal, length, rng))
            members.append(order[starts[cell] + chosen])
            log_weights.append(weight[starts[cell] + chosen] - log_proposal[chosen] - np.log(GROUP_SIZE))
        self._members, self._log_weights = np.concatenate(members), np.concatenate(log_weights)
        # Single precision suffices for sampling, and halves the engine's largest array.
        self._kernels = np.empty((len(self._members), len(binned.nodes)), np.complex64)
        gains = []
        for block in split_into_blocks(len(self._members)):
            draws = select_rows(bank.draws, self._members[block])
            self._kernels[block], block_gains = binned.project(draws, draws["time"])
            gains.append(block_gains)
        self._gains = np.concatenate(gains)

    def _compute_terms(self, ratios: Ratios, distances: Array, hashes: Array) -> tuple[Array, Array, Array]:
        """For each point its group's members, their ln contributions, and their complex overlaps."""
        cells = np.searchsorted(self._bounds, self.bank.rescale_distances(distances, ratios.norms))
        offsets = self._offsets[cells] + hashes % self._counts[cells]
        pairs = zip(offsets.tolist(), ratios.values.astype(np.complex64), strict=True)
        overlaps = np.array([self._kernels[i : i + GROUP_SIZE] @ ratio for i, ratio in pairs], complex)
        groups = offsets[:, None] + np.arange(GROUP_SIZE)
        overlaps /= distances[:, None]
        norms = np.einsum("ngk,nk->ng", self._gains[groups], self.binned.get_norm_terms(ratios))
        norms /= distances[:, None] ** 2
        members, magnitude = self._members[groups], np.abs(overlaps)
        terms = self._log_weights[groups] + magnitude + np.log(special.i0e(magnitude)) - norms / 2
        log_time_prior = self._priors["geocent_time"].log_prob(self._get_times(members, ratios))
        return members, terms + log_time_prior, overlaps

    def _get_times(self, members: Array, ratios: Ratios) -> Array:
        return self._priors.trigger + (self.bank.draws["time"][members] - ratios.lags[:, None])

    def __call__(self, binaries: Columns, hashes: Array) -> Array:
        """ln L. `hashes` select the groups: pseudo-random integers that are equal for equal points."""
        ratios = self.binned.compute_ratios(binaries)
        _, terms, _ = self._compute_terms(ratios, binaries["luminosity_distance"], hashes)
        return special.logsumexp(terms, axis=1)

    def redraw(self, binaries: Columns, hashes: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Draw each binary's marginalised parameters, and compute `log_likelihood_ratio` with them.

        Also returns its `row` in the bank, its waveform's `lag`, and its group's `squared_weight_sum`.
        `outside_distances` is true over 1σ beyond the distance cells, and `at_time_edge` where a
        detector's arrival time lies in the outer 5% of the time grid.
        """
        ratios = self.binned.compute_ratios(binaries)
        members, terms, overlaps = self._compute_terms(ratios, binaries["luminosity_distance"], hashes)
        selected = np.arange(len(terms)), (terms + rng.gumbel(size=terms.shape)).argmax(axis=1)
        drawn = {name: self.bank.draws[name][members[selected]] for name in ("ra", "dec", "theta_jn", "psi")}
        drawn["geocent_time"] = self._get_times(members, ratios)[selected]
        prior = self._priors["phase"]
        phases = rng.vonmises(-np.angle(overlaps[selected]), np.abs(overlaps[selected])) / 2
        periods = rng.integers(round((prior.maximum - prior.minimum) / np.pi), size=len(phases))
        drawn["phase"] = prior.minimum + (phases - prior.minimum) % np.pi + np.pi * periods
        distances = self.bank.rescale_distances(binaries["luminosity_distance"], ratios.norms)
        return drawn | {
            "outside_distances": distances != distances.clip(*self._distance_range),
            "at_time_edge": is_at_time_edge(self.bank.arrivals[:, members[selected]], self.binned.times),
            "log_likelihood_ratio": self.binned.log_likelihood_ratio({**binaries, **drawn}, ratios),
            "row": members[selected],
            "lag": ratios.lags,
            "squared_weight_sum": (special.softmax(terms, axis=1) ** 2).sum(axis=1),
        }
