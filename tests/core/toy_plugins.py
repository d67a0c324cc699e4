"""A local plugin file whose estimator is fast, and fails or sleeps on request."""

import os
import signal
import time
from pathlib import Path

import popinfer


@popinfer.register("toy")
class Toy(popinfer.PopulationEstimator):
    delay: float = 0.0
    fail: bool = False
    unconverged: bool = False
    kill_marker: str = ""
    """If this file does not exist, the estimator creates it and kills its process."""

    def infer(self, problem, rng):
        time.sleep(self.delay)
        if self.fail:
            raise ZeroDivisionError("on request")
        if self.kill_marker and not Path(self.kill_marker).exists():
            Path(self.kill_marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        size = popinfer.load("estimator", "toy").effective_samples
        problems = ["It needs more steps."] if self.unconverged else []
        diagnostics = {"process": os.getpid()}
        return popinfer.Posterior(
            problem.priors.sample(rng, size), size, None, problems, diagnostics=diagnostics
        )
