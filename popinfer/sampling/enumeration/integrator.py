"""The importance sum of each category over the continuous parameters."""

import math
from dataclasses import replace

import numpy as np

from popinfer.priors import Priors
from popinfer.priors.distributions import Categorical
from popinfer.sampling.densities.fitted import FittedDensity
from popinfer.sampling.densities.simple import Density, PriorDensity, make_defensive_mixture
from popinfer.sampling.evaluator import EvaluationLog, Evaluator
from popinfer.sampling.samplers import sample_adaptive
from popinfer.sampling.target import Target, from_unit, is_within_range, to_columns, to_points
from popinfer.sampling.weights import effective_size, log_sum_exp, normalize_weights
from popinfer.utils.arrays import Array, Columns, select_rows
from popinfer.utils.errors import UserError
from popinfer.utils.progress import track_progress

MAX_CATEGORIES = 1_000_000
MAX_PROPOSALS = 32  # after this many, only categories above NEGLIGIBLE_PROBABILITY become anchors
NEGLIGIBLE_PROBABILITY = 1e-9
MIN_EFFICIENCY = 0.15  # below this, a category is left for another proposal
TOTAL_EFFECTIVE_SIZE = 25_000  # divided among the categories, within EFFECTIVE_SIZE_RANGE for each
EFFECTIVE_SIZE_RANGE = 25, 1000
TRAINING_SAMPLES = 400
MAX_SUPPORT_EVALUATIONS = 1_000_000


def get_categorical_names(priors: Priors) -> list[str]:
    return [name for name in priors.free if isinstance(priors[name], Categorical)]


def enumerate_categories(priors: Priors) -> tuple[dict[str, Array], Array]:
    """Every category as columns (k,), and its ln prior probability (k,). k is 1 if none is categorical."""
    names = get_categorical_names(priors)
    shape = [int(priors[name].maximum) + 1 for name in names]
    if (size := math.prod(shape)) > MAX_CATEGORIES:
        raise UserError(
            f"{', '.join(names)} have {size:,} combinations of values, and at most {MAX_CATEGORIES:,} can be "
            "enumerated. Fix one under [priors]."
        )
    columns = dict(zip(names, np.indices(shape, float).reshape(len(names), size), strict=True))
    return columns, sum((priors[name].log_prob(columns[name]) for name in names), np.zeros(size))


class Integrator:
    """The importance sum of each category, over `draw_counts` draws from a single proposal."""

    def __init__(
        self,
        target: Target,
        rng: np.random.Generator,
        effective_samples: int,
        max_evaluations: int,
        log: EvaluationLog,
    ) -> None:
        self.target, self.rng, self.effective_samples = target, rng, effective_samples
        priors = target.priors
        self.categories, self.log_priors = enumerate_categories(priors)
        self.size = len(self.log_priors)
        self.continuous = Priors({name: priors[name] for name in priors if name not in self.categories})
        # Equal weights in the evaluator, so that a probit coordinate resolves every category.
        uniform = {name: Categorical(priors[name].maximum + 1) for name in self.categories}
        self.evaluate = Evaluator(Priors({**priors, **uniform}), target.log_likelihood, max_evaluations, log)
        self.draw_counts = np.zeros(self.size, int)
        self.log_sums, self.effective_sizes = np.full(self.size, -np.inf), np.zeros(self.size)
        self.samples = [np.empty((0, len(self.continuous.free) + 2))] * self.size
        """For each category, rows of probit coordinates, ln L and ln weight."""

    @property
    def log_integrals(self) -> Array:
        return self.log_sums - np.log(np.maximum(self.draw_counts, 1))

    @property
    def probabilities(self) -> Array:
        return normalize_weights(self.log_priors + self.log_integrals)

    @property
    def required_sizes(self) -> Array:
        minimum = np.clip(TOTAL_EFFECTIVE_SIZE / self.size, *EFFECTIVE_SIZE_RANGE)
        return np.maximum(minimum, 2.5 * self.effective_samples * self.probabilities)

    def integrate(self, start: Columns) -> None:
        pending = np.arange(self.size)
        if not self.continuous.free:
            self._draw(PriorDensity(0), pending, np.ones(self.size, int))
            self._check_nonzero_likelihood()
            return
        proposals: dict[int, Density] = {}
        assigned = np.full(self.size, -1)
        matches = np.all([values == start[name][0] for name, values in self.categories.items()], axis=0)
        anchor = int(matches.argmax())
        trial_size = int(2 * np.clip(TOTAL_EFFECTIVE_SIZE / self.size, 16, 128))
        with track_progress(f"Integrating {self.size:,} categories", self.size) as report:
            while True:
                density = proposals[anchor] = self._fit_proposal(anchor, start)
                assigned[self._try_proposal(density, pending, trial_size, anchor)] = anchor
                self._check_nonzero_likelihood()
                if len(proposals) == 1:
                    self._search_prior(trial_size)
                efficient = self.effective_sizes >= MIN_EFFICIENCY * self.draw_counts
                self._extend(density, (assigned == anchor) & efficient)
                inefficient = self.effective_sizes < MIN_EFFICIENCY * self.draw_counts
                inefficient[list(proposals)] = False
                pending = np.flatnonzero(inefficient)
                report(self.size - len(pending), f"{self.evaluate.calls:,} calls")
                candidates = pending[self.log_sums[pending] > -np.inf]
                if len(proposals) >= MAX_PROPOSALS:
                    candidates = candidates[self.probabilities[candidates] > NEGLIGIBLE_PROBABILITY]
                if not len(candidates) or not self.evaluate.remaining:
                    break
                anchor = int(candidates[(self.log_priors + self.log_integrals)[candidates].argmax()])
                start = to_columns(self.continuous, self.samples[anchor][:, :-2])
            # The probabilities, and so the required sizes, are final only now.
            relevant = self.probabilities > NEGLIGIBLE_PROBABILITY
            for anchor, density in proposals.items():
                relevant[anchor] = True
                self._extend(density, (assigned == anchor) & relevant)

    def _check_nonzero_likelihood(self) -> None:
        if not (self.log_priors + self.log_sums > -np.inf).any():
            raise UserError(
                f"the likelihood is zero for every value of {', '.join(self.categories)}. Check the data "
                f"against the priors: {'; '.join(self.target.priors.describe())}."
            )

    def _search_prior(self, size: int) -> None:
        """Search the prior for support of the categories whose likelihood has been zero so far."""
        (categories,) = np.nonzero(self.log_sums == -np.inf)
        if len(categories):
            self._try_proposal(PriorDensity(len(self.continuous.free)), categories, size)
            # An effective size of at most 1 leaves them pending.
            self.effective_sizes[categories] = np.minimum(self.effective_sizes[categories], 1)

    def _fit_proposal(self, category: int, start: Columns) -> Density:
        fixed = {name: float(values[category]) for name, values in self.categories.items()}
        priors = Priors({**self.continuous, **fixed})
        conditional = sample_adaptive(
            replace(self.target, priors=priors),
            self.rng,
            TRAINING_SAMPLES,
            start,
            max_evaluations=max(self.evaluate.remaining, 1000),
        )
        self.evaluate.calls += conditional.diagnostics["likelihood_evaluations"]
        points = to_points(priors, conditional.flat(), self.rng)
        return make_defensive_mixture(FittedDensity(points, self.rng), PriorDensity(len(priors.free)))

    def _try_proposal(self, density: Density, categories: Array, size: int, anchor: int = -1) -> Array:
        """Restart the sums of `categories` from `density`. Returns those for which it is the best so far."""
        state = self.draw_counts, self.log_sums, self.effective_sizes
        old_state, old_samples = [values.copy() for values in state], list(self.samples)
        self.draw_counts[categories] = 0
        for category in categories:
            self.samples[category] = self.samples[category][:0]
        self._draw(density, categories, np.full(len(categories), size))
        # A sum of few effective samples is biased low, so the larger one is the better.
        worse = self.log_integrals < old_state[1] - np.log(np.maximum(old_state[0], 1))
        worse &= self.effective_sizes < MIN_EFFICIENCY * self.draw_counts
        worse &= np.arange(self.size) != anchor
        for values, old_values in zip(state, old_state, strict=True):
            values[worse] = old_values[worse]
        for category in np.flatnonzero(worse):
            self.samples[category] = old_samples[category]
        return categories[~worse[categories]]

    def _extend(self, density: Density, selected: Array) -> None:
        """Draw until the `selected` categories have their required effective sizes, within the budget."""
        while self.evaluate.remaining:
            required = self.required_sizes
            (categories,) = np.nonzero(
                selected & (self.effective_sizes > 0) & (self.effective_sizes < required)
            )
            if not len(categories):
                return
            growth = np.minimum(1.1 * required[categories] / self.effective_sizes[categories] - 1, 8)
            sizes = growth * self.draw_counts[categories]
            sizes *= min(self.evaluate.remaining / sizes.sum(), 1)
            self._draw(density, categories, np.ceil(sizes).astype(int))
            selected = selected & (self.effective_sizes >= MIN_EFFICIENCY / 20 * self.draw_counts)

    def _draw(self, density: Density, categories: Array, sizes: Array) -> None:
        """Add `sizes` draws to the sums of `categories`, which ascend."""
        category_indices, points = np.repeat(categories, sizes), density.draw(self.rng, int(sizes.sum()))
        valid = is_within_range(points)
        category_indices, points = category_indices[valid], points[valid]
        priors, coordinates = self.evaluate.priors, dict(zip(self.continuous.free, points.T, strict=True))
        for name, values in self.categories.items():
            coordinates[name] = from_unit(priors[name].cdf(values))[category_indices]
        log_likelihood = self.evaluate(np.column_stack([coordinates[name] for name in priors.free]))
        rows = np.column_stack([points, log_likelihood, log_likelihood - density.log_ratio(points)])
        parts = np.split(rows, np.searchsorted(category_indices, categories[1:]))
        for category, part in zip(categories, parts, strict=True):
            samples = np.concatenate([self.samples[category], part[part[:, -1] > -np.inf]])
            self.samples[category] = samples
            self.log_sums[category] = log_sum_exp(samples[:, -1])
            self.effective_sizes[category] = effective_size(samples[:, -1])
        self.draw_counts[categories] += sizes

    def measure_support(self) -> tuple[Array, Array]:
        """For each category, the fraction of the continuous prior that passes the cuts, and its variance."""
        if self.target.support is None:
            return np.ones(self.size), np.zeros(self.size)
        passed, total, size = np.zeros(self.size), 0, 64 if self.continuous.free else 1
        while True:
            draws = self.continuous.sample(self.rng, size)
            for block in np.array_split(np.arange(self.size), math.ceil(self.size * size / 8192)):
                columns = select_rows(self.categories, np.repeat(block, size))
                columns |= {name: np.tile(values, len(block)) for name, values in draws.items()}
                passed[block] += self.target.support(columns).reshape(len(block), size).sum(axis=1)
            size = total = total + size
            # Where the likelihood is nonzero, the support is not empty.
            fractions = np.maximum(passed, 0.5 * (self.log_sums > -np.inf)) / total
            variances = fractions * (1 - fractions) / total
            precise = total >= 512 and (variances <= 1e-4 * fractions**2).all()
            if precise or not self.continuous.free or 2 * total * self.size > MAX_SUPPORT_EVALUATIONS:
                return fractions, variances
