"""The four public samplers. The first two share one importance sampler, so they are not independent."""

from typing import TYPE_CHECKING

from popinfer.sampling.draws import Draws, Sampler
from popinfer.sampling.driver import Driver, SamplerContext
from popinfer.sampling.importance.sampler import ImportanceSampler
from popinfer.sampling.nested import NestedSampler
from popinfer.utils import import_jax

if TYPE_CHECKING:
    from popinfer.sampling.ensemble.walkers import Walkers


class EnsembleSampler:
    """Ensemble MCMC, initialized by a short importance sampling run."""

    def __init__(self, context: SamplerContext) -> None:
        self.importance = ImportanceSampler(
            context.evaluate,
            context.density,
            context.rng,
            context.report,
            context.support.density,
            context.target.emulated,
        )
        self._walkers: Walkers | None = None

    def run(self, effective_samples: int) -> Draws:
        # Deferred: emcee imports scipy.stats, which takes about a second.
        from popinfer.sampling.ensemble.walkers import Walkers

        importance = self.importance
        if self._walkers is None:
            importance.explore(effective_samples)
            pilot = importance.run(max(300, 60 * importance.dimensions))
            start = importance.draw_distinct_points(max(16, 2 * importance.dimensions + 2))
            if start is None or importance.evaluate.remaining < 20 * len(start):
                pilot.calls_needed += 3 * effective_samples
                pilot.failure_reason = pilot.failure_reason or "the MCMC chains had not yet started"
                return pilot
            importance.adapt()
            self._walkers = Walkers(importance, start)
        return self._walkers.run(effective_samples)


class AdaptiveSampler(EnsembleSampler):
    """Importance sampling, which falls back to MCMC if it stalls."""

    def run(self, effective_samples: int) -> Draws:
        draws = self.importance.run(effective_samples)
        if draws.calls_needed and self.importance.stalled:
            draws = super().run(effective_samples)
            draws.points = draws.points.reshape(-1, self.importance.dimensions)
            draws.log_likelihood = draws.log_likelihood.ravel()
            draws.notes.append("Importance sampling stalled on this posterior, so MCMC finished the run.")
        return draws


def _make_nuts_sampler(context: SamplerContext) -> Sampler:
    import_jax()  # deferred, with the modules that need it: it takes 2 s
    from popinfer.sampling.hamiltonian.sampler import NutsSampler

    return NutsSampler(context)


sample_adaptive = Driver("adaptive", AdaptiveSampler)
sample_ensemble = Driver("emcee", EnsembleSampler)
"""Its draws have shape (chain, draw)."""
sample_nested = Driver("dynesty", NestedSampler)
"""It starts from the prior, and ignores `start` and `proposal`."""
sample_nuts = Driver("nuts", _make_nuts_sampler)
"""It needs `Target.make_differentiable`. Its draws have shape (chain, draw)."""
