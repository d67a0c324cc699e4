"""The `beta-dnn` estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from popinfer import Array, Columns, Posterior
from popinfer.networks import Recipe, TrainingResult, fit_network, import_keras
from popinfer.population import PopulationProblem
from popinfer.priors import Prior
from popinfer.runtime import Executor
from popinfer.sampling import MAX_EVALUATIONS
from popinfer_betadnn import mock_catalogs, prediction, summary
from popinfer_betadnn.correction import sample_corrected
from popinfer_betadnn.latent import to_latent
from popinfer_betadnn.network_estimator import NetworkEstimator
from popinfer_betadnn.spins import PAPER, check_single_beta, compute_shapes

TEST_CATALOG_COUNT = 20_000
MIN_INFORMATION = 2.0  # nats over the training prior; the bundled network gains 4


class BetaDnn(NetworkEstimator):
    """A network's posterior for one Beta of spins, corrected by the exact hierarchical likelihood."""

    citations: ClassVar[tuple[str, ...]] = (PAPER,)

    max_evaluations: PositiveInt = MAX_EVALUATIONS
    """The limit on importance draws. A run that reaches it is stored, and marked as unconverged."""
    catalogs: int = Field(600_000, ge=2000, le=20_000_000)
    """For training: the number of simulated catalogues."""
    epochs: int = Field(12, ge=1, le=10_000)
    """For training: the number of passes over the simulated catalogues."""

    @property
    def design(self) -> str:
        return "beta-dnn"

    @property
    def io_sizes(self) -> tuple[int, int]:
        return summary.FEATURE_COUNT, prediction.OUTPUT_COUNT

    def check(self, problem: PopulationProblem) -> None:
        check_single_beta(problem, self.design)

    def infer(self, problem: PopulationProblem, rng: np.random.Generator) -> Posterior:
        amax = problem.priors.fixed["amax"]
        pooled = summary.pool_events(problem.event_table, amax)
        if problem.injection_table is not None:
            pooled -= len(problem.catalog) * summary.pool_events(problem.injection_table, amax)
        outputs = self.network(summary.compute_features(pooled[None]))

        def approximate(hyper: Columns) -> Array:
            return prediction.log_likelihood(to_latent(*compute_shapes(problem, hyper)), outputs)

        return sample_corrected(problem, approximate, self.effective_samples, self.max_evaluations, rng)

    def describe_training(self, priors: Mapping[str, Prior]) -> list[str]:
        self.check_no_training_priors(priors)
        return [f"{self.design}: {self.epochs} epochs on {self.catalogs:,} simulated noisy catalogues"]

    def train(
        self, priors: Mapping[str, Prior], executor: Executor, rng: np.random.Generator
    ) -> TrainingResult:
        ops = import_keras().ops
        recipe = Recipe(
            hidden=(128,) * 4,
            epochs=self.epochs,
            batch_size=1024,
            learning_rate=2e-3,
            decay=True,
            optimizer="soap",
            loss=lambda latent, outputs: -prediction.log_density(latent, outputs, ops),
            outputs=prediction.OUTPUT_COUNT,
            # Standardizing would amplify directions that vary in real data but not in the simulations.
            standardise=False,
            validation_fraction=0.02,
        )
        features, latent = mock_catalogs.simulate_catalogs(self.catalogs, executor, rng)
        fitted = fit_network(features, latent, recipe, rng, f"Training {self.design}")
        features, latent = mock_catalogs.simulate_catalogs(TEST_CATALOG_COUNT, executor, rng)
        outputs = fitted.network(features)
        coverage = (np.abs(prediction.compute_marginal_ranks(latent, outputs) - 0.5) < 0.45).mean(axis=0)
        log_prior = -(latent**2).sum(axis=1) / 2 - np.log(2 * np.pi)
        information = np.mean(prediction.log_density(latent, outputs) - log_prior)
        diagnostics = {
            "information_in_nats": float(information),
            "coverage_90_of_mean_spin": float(coverage[0]),
            "coverage_90_of_concentration": float(coverage[1]),
        }
        network = replace(fitted.network, metadata={"design": self.design, **diagnostics})
        trained = TrainingResult(network, {"curves/loss": fitted.make_loss_dataset()}, diagnostics)
        if not (information >= MIN_INFORMATION and np.abs(coverage - 0.9).max() <= 0.03):
            trained.problems.append(
                f"On test catalogues the network gains {information:.2f} nats (it needs "
                f"{MIN_INFORMATION}), and its 90% intervals cover {coverage[0]:.0%} and {coverage[1]:.0%}. "
                "Raise catalogs or epochs."
            )
        return trained
