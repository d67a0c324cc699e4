"""gwpopulation on JAX, with bilby and dynesty, for tests.benchmarks.population. JAX needs its own process."""

import json
import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.harness import DATA, measure_call_time
from tests.population import peer

BATCH = 4
MAX_BATCHED_SECONDS = 0.005  # seconds per point, above which batches gain nothing and are slow to compile


def make_likelihood(model, data=DATA, **options):
    import gwpopulation

    gwpopulation.set_backend("jax")
    events, spin = peer.read_events(data), gwpopulation.models.spin
    spin_models = {
        "spin": spin.iid_spin_magnitude_beta,
        "iid_spin": spin.iid_spin,
        "own": peer.power_law_spin_density,
    }
    if model in spin_models:
        return peer.make_spin_likelihood(events, spin_models[model])
    likelihood = peer.make_full_likelihood(
        events, peer.read_injections(data), sirens=model == "sirens", library=model == "library", **options
    )
    if model != "sirens":
        # The mass model's cache must not be filled while JAX traces.
        selection = likelihood.selection_function
        for part, samples in (likelihood.hyper_prior, likelihood.data), (selection.model, selection.data):
            part.models[0]._norm_p_q_at(samples["mass_1"], beta=1.0, mmin=5.0, delta_m=5.0)
    return likelihood


def time_likelihood(model, data, seed):
    """Seconds per point: the better of compiled single calls and compiled batches."""
    import jax

    points = peer.draw_benchmark_points(DATA, BATCH, seed)
    batch = {name: jax.numpy.asarray(points[name].to_numpy()) for name in points}
    single = {name: values[0] for name, values in batch.items()}
    evaluate_point = jax.jit(make_likelihood(model, data).log_likelihood_ratio)
    seconds = measure_call_time(lambda: evaluate_point(single).block_until_ready(), 0.3)
    if seconds > MAX_BATCHED_SECONDS:
        return seconds
    # Another likelihood, because each caches the values of its first trace.
    evaluate_batch = jax.jit(jax.vmap(make_likelihood(model, data).log_likelihood_ratio))
    return min(seconds, measure_call_time(lambda: evaluate_batch(batch).block_until_ready(), 0.3) / BATCH)


def time_likelihoods(models, data, seed):
    import gwpopulation

    gwpopulation.set_backend("jax")  # which turns on double precision
    return [time_likelihood(model, Path(data), seed) for model in models]


def run_fit(model, seed, **settings):
    """The effective sample size of a run with the example's priors and cut."""
    import bilby
    from bilby.core.prior import Constraint, PriorDict, Uniform
    from gwpopulation.conversions import convert_to_beta_parameters
    from gwpopulation.experimental.jax import JittedLikelihood

    if model == "spin":
        priors = PriorDict({"alpha_chi": Uniform(1, 10), "beta_chi": Uniform(1, 10), "amax": 1.0})
    else:
        low = -4, -2, 2, 30, 0, 20, 1, 0, 0, 0.005, 0, 0.1, -10
        high = 12, 7, 10, 100, 1, 50, 10, 10, 1, 0.25, 1, 4, 10
        ranges = dict(zip(peer.FREE, map(Uniform, low, high, strict=True), strict=True))
        cuts = {"alpha_chi": Constraint(1, 1e9), "beta_chi": Constraint(1, 1e9)}
        priors = PriorDict(
            ranges | cuts | peer.FIXED,
            conversion_function=lambda x: convert_to_beta_parameters(x | peer.FIXED)[0],
        )
    likelihood = JittedLikelihood(make_likelihood(model, maximum_uncertainty=4))
    with tempfile.TemporaryDirectory() as output_directory:
        result = bilby.run_sampler(
            likelihood,
            priors,
            outdir=output_directory,
            use_ratio=True,
            seed=seed,
            save="hdf5",
            check_point_plot=False,
            **settings,
        )
    weights = result.nested_samples["weights"]
    return float(weights.sum() ** 2 / (weights**2).sum())


if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    job, settings = sys.argv[1], json.loads(sys.argv[2])
    if not settings.pop("folding", True):
        os.environ["XLA_FLAGS"] = "--xla_disable_hlo_passes=constant_folding " + os.environ["XLA_FLAGS"]
    del sys.argv[1:]  # bilby parses them on import
    print("\nanswer", json.dumps({"time": time_likelihoods, "fit": run_fit}[job](**settings)))
