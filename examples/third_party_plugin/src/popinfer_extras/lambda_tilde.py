import numpy as np

import popinfer
from popinfer import Array, Columns
from popinfer.sampling import sample_adaptive
from popinfer.stacking import Event, StackingProblem
from popinfer.stars import lambda_tilde

MASSES, TIDES = ["mass_1_source", "mass_2_source"], ["lambda_1", "lambda_2"]


class LambdaTilde(popinfer.Combiner):
    """Each event's likelihood of Λ̃ (posterior divided by prior), evaluated at its mean masses."""

    bins: int = 40
    """The number of histogram bins in Λ̃."""

    def infer(self, problem: StackingProblem, rng: np.random.Generator) -> popinfer.Posterior:
        curves = [self._estimate_likelihood(event, rng) for event in problem.events]

        def log_likelihood(hyper: Columns) -> Array:
            parameters, product = problem.surrogate.eos.matrix(hyper), np.ones(1)
            for masses, centres, ratio in curves:
                stars = problem.surrogate.within_prior(parameters, np.tile(masses, (len(parameters), 1)))
                tides = lambda_tilde(*masses, *stars.lambdas.T)  # NaN where the prior's cuts reject
                product = product * np.interp(tides, centres, ratio / ratio.max(), right=0)
            return np.log(product, out=np.full_like(product, -np.inf), where=product > 0)

        target = problem.target(log_likelihood, problem.shared_priors)
        posterior = sample_adaptive(target, rng, self.effective_samples)
        posterior.log_evidence = None  # the curves are not normalised
        return posterior

    def _estimate_likelihood(self, event: Event, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        samples, weights = event.samples(MASSES, flat_in=TIDES)
        masses = np.array([weights @ samples[name] for name in MASSES])
        posterior = lambda_tilde(*(samples[name] for name in MASSES + TIDES))
        prior = lambda_tilde(*masses, *(rng.uniform(*event.catalog.bounds(name), 200_000) for name in TIDES))
        edges = np.linspace(0, posterior.max(), self.bins + 1)
        ratio = np.histogram(posterior, edges, weights=weights)[0] / (np.histogram(prior, edges)[0] + 1)
        return masses, (edges[1:] + edges[:-1]) / 2, ratio
