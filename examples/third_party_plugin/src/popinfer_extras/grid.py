import numpy as np

import popinfer
from popinfer.population import PopulationProblem


class Grid(popinfer.PopulationEstimator):
    """The likelihood on a regular grid over the prior, for up to three hyperparameters."""

    cells: int = 60
    """The number of cells along each hyperparameter."""

    def check(self, problem: PopulationProblem) -> None:
        if len(problem.priors.free) > 3:
            raise popinfer.UserError("grid takes at most three free hyperparameters. Fix some, or use emcee.")

    def infer(self, problem: PopulationProblem, rng: np.random.Generator) -> popinfer.Posterior:
        priors, size = problem.priors, self.effective_samples
        cells = np.array(list(np.ndindex(*[self.cells] * len(priors.free))))
        log_l = problem.target.log_likelihood(priors.from_unit((cells + 0.5) / self.cells))
        weights = np.exp(log_l - log_l.max())
        chosen = rng.choice(cells, size, p=weights / weights.sum())
        draws = priors.from_unit((chosen + rng.random(chosen.shape)) / self.cells)
        problems = ["The grid is too coarse. Raise `cells`."] if weights.sum() < 2 ** len(priors.free) else []
        return popinfer.Posterior(draws, size, problems=problems)
