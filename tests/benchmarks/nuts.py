"""The GWTC-4 model beside gwpopulation under numpyro and nautilus, and 1,000 bins beside pixelpop.

Our times are of the whole command, with an empty compilation cache. numpyro and pixelpop are timed for
--peer-seconds after their warm-up, and their rates are extrapolated. nautilus is stopped at --nautilus-ratio
times our cost. --out keeps the runs' results.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

import popinfer
from popinfer.sampling.convergence import diagnose_parameters
from tests.benchmarks import harness
from tests.benchmarks._table import Cost
from tests.benchmarks.harness import DATA, EXAMPLES, record_row

GWTC4_SAMPLES = 1000
MIN_TRAJECTORY_STEPS = (
    7  # that an independent draw needs in 20 dimensions; a divergent trajectory ends sooner
)
VECTOR = "log_p_mass_1_source_mass_ratio"
PLAIN_SUMS = {"guard.max_variance": 4}
# pixelpop's default prior: an intrinsic conditional autoregression whose ln σ is N(0, 2). We keep our default
# likelihood: some bins have samples but no injections, and at large σ the plain sums diverge in those.
PIXELPOP_MODEL = {
    f"priors.{VECTOR}": f"RandomWalk(sigma={VECTOR}_sigma)",
    f"priors.{VECTOR}_sigma": "LogNormal(0, 2)",
    "priors.mass_1_source_length_scale": 1,
    "priors.mass_ratio_length_scale": 1,
}


def measure_example(name, directory, seed, settings):
    """The command's usage, and its one result. A run that is marked for its Monte Carlo error counts."""
    words = [f"--set={key}={value}" for key, value in {"seed": seed, **settings}.items()]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        usage = harness.measure_popinfer(
            "run", EXAMPLES / f"{name}.toml", "--out", directory, *words, check=False
        )
        del os.environ["XDG_CACHE_HOME"]
    if usage.status not in (0, 3):
        raise RuntimeError(usage.output[-3000:])
    (directory / "output.txt").write_text(usage.output)
    return usage, popinfer.read_result(directory / f"{settings['estimator.plugin']}.nc")


def run_peer(job, directory, seconds, seed):
    environment = "pixelpop" if job.startswith("pixelpop") else "numpyro"
    command = [harness.find_peer_python(environment), Path(__file__).with_name("nuts_peer.py")]
    usage = harness.measure_process([*command, job, DATA, directory, seconds, seed])
    return usage, json.loads(usage.output.rpartition("\nanswer")[2].partition("\n")[0])


def measure_gwtc4(options, directory):
    settings = {"estimator.plugin": "importance", "estimator.effective_samples": GWTC4_SAMPLES}
    usage, result = measure_example(
        "gwtc4_model", directory, options.seed, settings | (PLAIN_SUMS if options.plain_sums else {})
    )
    job = "gwtc4_model on the plain sums" if options.plain_sums else "gwtc4_model"
    note = f"{result.attrs['effective_sample_size']:,.0f} effective samples, status {usage.status}"
    record_row(job, usage, target="≤ 5 minutes", note=note)
    if not options.peer_seconds or not harness.find_peer_python("numpyro"):
        return
    np.savez(directory / "start.npz", **{name: x.values for name, x in result["posterior"].data_vars.items()})
    _, answer = run_peer("numpyro", directory, options.peer_seconds, options.seed)
    note = f"at least, with one draw for each effective sample and no warm-up: {answer}"
    step_count = max(answer["steps"] / answer["draws"], MIN_TRAJECTORY_STEPS)
    seconds = GWTC4_SAMPLES * step_count * answer["seconds"] / answer["steps"]
    record_row(job, usage, seconds, "gwpopulation under numpyro", "≥ 5×", note)
    peer, answer = run_peer("nautilus", directory, options.nautilus_ratio * usage.cpu, options.seed)
    cost = Cost(peer.cpu, peer.gigabytes, not answer["is_finished"])
    record_row(job, usage, cost, "gwpopulation under nautilus", "≥ 5×", str(answer))


def measure_binned(options, directory):
    """Seconds for each bulk effective sample of the slowest parameter, with set-up and warm-up."""
    settings = {"estimator.plugin": "nuts", "estimator.effective_samples": options.binned_samples}
    settings["estimator.max_evaluations"] = 600 * options.binned_samples
    usage, result = measure_example("m1_q_binned", directory, options.seed, settings | PIXELPOP_MODEL)
    size = json.loads(result.attrs["diagnostics"])["bulk_effective_size"]
    job, note = "1,000 bins, for each effective sample", f"{size:,.0f} in {usage.cpu:.0f} s"
    record_row(job, usage.cpu / size, note=note)
    if options.peer_seconds and harness.find_peer_python("pixelpop"):
        for variant in "pixelpop", "pixelpop-centered":
            _, answer = run_peer(variant, directory, options.peer_seconds, options.seed)
            peer_size = diagnose_parameters(np.load(directory / "pixelpop.npy")[None])[0].min()
            seconds = answer["seconds"] / peer_size + answer["setup_seconds"] / size
            record_row(job, usage.cpu / size, seconds, variant, "≥ 2×", f"{peer_size:.0f} from {answer}")


JOBS = {"gwtc4": measure_gwtc4, "binned": measure_binned}

if __name__ == "__main__":
    arguments = harness.parse_arguments(
        __doc__,
        jobs=",".join(JOBS),
        plain_sums=False,
        binned_samples=400,
        peer_seconds=200.0,
        nautilus_ratio=5.1,
        out="",
    )
    with tempfile.TemporaryDirectory() as temporary:
        for job_name in arguments.jobs.split(","):
            JOBS[job_name](arguments, Path(arguments.out or temporary, job_name).absolute())
