"""An ensemble of MCMC walkers on an emulator's posterior."""

from typing import Any

import jax
import numpy as np
from blackjax.mcmc import hmc

from popinfer.sampling.densities.simple import Density
from popinfer.sampling.importance.emulator import Emulator
from popinfer.sampling.mixture import compute_whitening
from popinfer.sampling.target import MAX_PROBIT, is_within_range
from popinfer.utils.arrays import Array

WALKER_COUNT = 512
TRAJECTORY_COUNT, LEAPFROG_STEPS = 6, 12  # in one sweep
TARGET_ACCEPTANCE = 0.7
CANDIDATE_COUNT = 12  # independent proposals for each walker in one jump


class EmulatorWalkers:
    """`points` follow the prior times the emulator's likelihood to the `power`."""

    def __init__(self, points: Array, emulator: Emulator, power: float) -> None:
        self.points, self.emulator, self.power = points, emulator, power
        self._step_size = 0.1

    def compute_log_likelihood(self, points: Array) -> Array:
        return self.power * self.emulator.predict(points)

    def sweep(self, rng: np.random.Generator) -> Array:
        """Move each walker by Hamiltonian Monte Carlo, and return `points`."""
        cholesky = compute_whitening(self.points, np.full(WALKER_COUNT, 1 / WALKER_COUNT))[1]
        for _ in range(TRAJECTORY_COUNT):
            # Small steps enter a funnel, and large ones cross the bulk.
            step_sizes = self._step_size * rng.uniform(0.2, 1.8, WALKER_COUNT)
            arguments = self.emulator, self.power, cholesky, self.points, step_sizes, rng.integers(2**52)
            points, acceptance = map(np.asarray, _run_trajectories(*arguments))
            self.points = np.where(is_within_range(points)[:, None], points, self.points)
            self._step_size = min(self._step_size * np.exp(acceptance - TARGET_ACCEPTANCE), 0.25)
        return self.points

    def jump(self, density: Density, rng: np.random.Generator) -> Array:
        """Resample each walker among itself and draws of `density`, which crosses between modes.

        Returns ln of the draws' importance weights.
        """
        candidates = np.concatenate([self.points, density.draw(rng, CANDIDATE_COUNT * WALKER_COUNT)])
        is_valid = is_within_range(candidates)
        candidates = np.clip(np.nan_to_num(candidates), -MAX_PROBIT, MAX_PROBIT)
        log_weights = self.compute_log_likelihood(candidates) - density.log_ratio(candidates)
        log_weights = np.where(is_valid, log_weights, -np.inf).reshape(-1, WALKER_COUNT)
        choices = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
        self.points = candidates[choices * WALKER_COUNT + np.arange(WALKER_COUNT)]
        return log_weights[1:].ravel()


@jax.jit
def _run_trajectories(
    emulator: Emulator, power: Any, cholesky: Any, points: Any, step_sizes: Any, seed: Any
) -> Any:
    """The points after one transition each, and the mean acceptance probability."""

    def run_trajectory(key: Any, start: Any, step_size: Any) -> Any:
        def compute_log_density(offset: Any) -> Any:
            point = start + cholesky @ offset
            return power * emulator.compute(point) - point @ point / 2

        state = hmc.init(0 * start, compute_log_density)
        metric = np.ones(len(start))
        state, info = hmc.build_kernel()(key, state, compute_log_density, step_size, metric, LEAPFROG_STEPS)
        return start + cholesky @ state.position, info.acceptance_rate

    keys = jax.random.split(
        jax.random.key(seed, impl="rbg"), WALKER_COUNT
    )  # compiles faster than the default
    points, acceptances = jax.vmap(run_trajectory)(keys, points, step_sizes)
    return points, acceptances.mean()
