"""One estimator for each sampler of `popinfer.sampling`."""

from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from popinfer import PopulationEstimator, Posterior, UserError
from popinfer.population import MAX_GRADIENT_FREE_PARAMETERS, PopulationProblem, check_differentiable
from popinfer.sampling import (
    MAX_EVALUATIONS,
    Driver,
    check_continuous_priors,
    sample_adaptive,
    sample_ensemble,
    sample_nested,
    sample_nuts,
)


class _SamplingEstimator(PopulationEstimator):
    sample: ClassVar[Driver]
    max_parameters: ClassVar[int] = MAX_GRADIENT_FREE_PARAMETERS
    size_advice: ClassVar[str] = 'Under [[estimator]], set plugin = "nuts".'

    max_evaluations: PositiveInt = MAX_EVALUATIONS
    """The limit on likelihood calls. A run that reaches it is stored, and marked as unconverged."""

    def check(self, problem: PopulationProblem) -> None:
        if (count := len(problem.priors.free)) > self.max_parameters:
            raise UserError(
                f"the estimator {self.plugin!r} samples at most {self.max_parameters:,} free parameters, and "
                f"the models have {count:,}. {self.size_advice}"
            )

    def infer(self, problem: PopulationProblem, rng: np.random.Generator) -> Posterior:
        return self.sample(problem.target, rng, self.effective_samples, max_evaluations=self.max_evaluations)


class Emcee(_SamplingEstimator):
    """Ensemble MCMC on the hierarchical likelihood, run until it has converged."""

    citations: ClassVar[tuple[str, ...]] = ("Foreman-Mackey et al. 2013, PASP 125, 306 (emcee)",)
    sample = sample_ensemble


class Dynesty(_SamplingEstimator):
    """Nested sampling of the hierarchical likelihood, with the evidence."""

    citations: ClassVar[tuple[str, ...]] = ("Speagle 2020, MNRAS 493, 3132 (dynesty)",)
    sample = sample_nested


class Importance(_SamplingEstimator):
    """Adaptive importance sampling of the hierarchical likelihood: the fewest calls, with the evidence."""

    sample = sample_adaptive


class Nuts(_SamplingEstimator):
    """The No-U-Turn sampler, which follows the gradient of ln L: for models with many parameters."""

    citations: ClassVar[tuple[str, ...]] = (
        "Hoffman & Gelman 2014, JMLR 15, 1593 (NUTS)",
        "Cabezas et al. 2024, arXiv:2402.10797 (blackjax)",
    )
    sample = sample_nuts
    max_parameters = 12_000
    size_advice = "Use fewer bins or knots."

    def check(self, problem: PopulationProblem) -> None:
        super().check(problem)
        check_continuous_priors(problem.priors)
        check_differentiable(problem)
