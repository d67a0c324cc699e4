"""A local plugin whose likelihood logs its calls, and interrupts or blocks as $INSTRUMENTED_ACTION says."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import popinfer
from popinfer.sampling import sample_adaptive, sample_ensemble, sample_nested

SAMPLERS = {"importance": sample_adaptive, "emcee": sample_ensemble, "dynesty": sample_nested}


def convert_signal():
    """Convert the exception to SystemError, as numba does in compiled code."""
    try:
        signal.raise_signal(signal.SIGINT)
    except BaseException as error:
        raise SystemError("returned a result with an exception set") from error


def discard_signal():
    """Discard the exception, as a callback from C does."""
    try:  # noqa: SIM105
        signal.raise_signal(signal.SIGINT)
    except BaseException:
        pass


def block_run():
    Path(os.environ["INSTRUMENTED_CALL_LOG"]).with_name("waiting").touch()
    time.sleep(600)


ACTIONS = {
    "interrupt": lambda: signal.raise_signal(signal.SIGINT),
    "convert": convert_signal,
    "discard": discard_signal,
    "wait": block_run,
}


@popinfer.register("instrumented")
class InstrumentedEstimator(popinfer.PopulationEstimator):
    sampler: str = "importance"
    effective_samples: int = 2500

    def infer(self, problem, rng):
        label, action = os.environ.get("INSTRUMENTED_ACTION", ":").split(":")
        call_count = 0

        def log_likelihood(hyper):
            nonlocal call_count
            if call_count >= 1000 and label == self.label:
                ACTIONS[action]()
            values = problem.target.log_likelihood(hyper)
            call_count += len(values)
            with Path(os.environ["INSTRUMENTED_CALL_LOG"]).open("a") as log:
                log.write(f"{self.label} {len(values)}\n")
            return values

        target = replace(problem.target, log_likelihood=log_likelihood)
        return SAMPLERS[self.sampler](target, rng, self.effective_samples)
