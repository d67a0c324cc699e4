"""An emcee move whose proposals are independent of the walkers, so that it can cross between modes."""

from typing import Any

import emcee
import numpy as np

from popinfer.sampling.importance.sampler import ImportanceSampler
from popinfer.sampling.target import log_prior
from popinfer.utils.arrays import Array

MIN_BATCH_SIZE = 512


class IndependenceMove(emcee.moves.Move):
    """Metropolis-Hastings on an importance sampler's draws, which also add to that sampler's evidence.

    The proposals do not depend on the walkers, so they are evaluated in advance, in large batches.
    """

    def __init__(self, importance: ImportanceSampler, walker_count: int) -> None:
        self.has_accepted = np.zeros(walker_count, dtype=bool)
        self._importance = importance
        self.reset()

    def reset(self) -> None:
        """Discard the buffered proposals and cached weights, after the importance density has changed."""
        # Rows of a point, its ln L and its ln weight.
        self._buffer = np.empty((0, self._importance.dimensions + 2))
        self._cached_coords = self._log_weights = np.empty(0)

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, Array]:
        count = len(state.coords)
        if not np.array_equal(state.coords, self._cached_coords):
            log_density = self._importance.density.log_ratio(state.coords) + log_prior(state.coords)
            self._log_weights = state.log_prob - log_density
        proposals = self._pop_proposals(count)
        accepted = np.zeros(count, dtype=bool)
        log_ratios = proposals[:, -1] - self._log_weights[: len(proposals)]
        accepted[: len(proposals)] = log_ratios > -model.random.exponential(size=len(proposals))
        proposals = proposals[accepted[: len(proposals)]]
        state.coords[accepted] = proposals[:, :-2]
        state.log_prob[accepted] = proposals[:, -2] + log_prior(proposals[:, :-2])
        self._log_weights[accepted] = proposals[:, -1]
        self._cached_coords = state.coords.copy()
        self.has_accepted |= accepted
        return state, accepted

    def _pop_proposals(self, count: int) -> Array:
        """The next proposals; fewer than `count` if the budget is exhausted or most have zero likelihood."""
        evaluate = self._importance.evaluate
        if len(self._buffer) < count and evaluate.remaining:
            batch = self._importance.draw(max(MIN_BATCH_SIZE, evaluate.calls // 100))
            rows = np.column_stack([batch.points, batch.log_likelihood, batch.log_weights])
            self._buffer = np.concatenate([self._buffer, rows])
        proposals, self._buffer = self._buffer[:count], self._buffer[count:]
        return proposals
