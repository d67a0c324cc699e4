"""gwpopulation under numpyro or nautilus, and pixelpop, for tests.benchmarks.nuts. Runs in their environment.

python nuts_peer.py JOB DATA WORK_DIRECTORY SECONDS SEED
"""

import json
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from scipy import special

MAX_VARIANCE = 4.0
BOUNDS = {
    "alpha_1": (-4, 12), "alpha_2": (-4, 12), "break_mass": (20, 50), "mpp_1": (5, 20), "sigpp_1": (0, 10),
    "mpp_2": (25, 60), "sigpp_2": (0, 10), "lam_0": (0, 1), "lam_1": (0, 1), "mlow_1": (3, 10),
    "delta_m_1": (0, 10), "beta": (-2, 7), "mlow_2": (3, 10), "delta_m_2": (0, 10), "mu_chi": (0, 1),
    "sigma_chi": (0.005, 1), "xi_spin": (0, 1), "sigma_spin": (0.1, 4), "mu_spin": (-1, 1), "lamb": (-10, 10),
}  # fmt: skip


def read_data(directory):
    with h5py.File(directory / "bbh/gwtc3_bbh_69events.h5") as file:
        events = [{name: values[()] for name, values in event.items()} for event in file.values()]
    with h5py.File(directory / "injections/o1o2o3_bbh_found_pixelpop.h5") as file:
        return events, {name: values[()] for name, values in file.items()}


def make_gwtc4_likelihood(data):
    """A JAX function from hyperparameters to ln L and its variance, with a class of our own for masses."""
    import gwpopulation
    import pandas as pd

    gwpopulation.set_backend("jax")
    from gwpopulation import hyperpe, utils, vt
    from gwpopulation.models import mass, redshift, spin

    def compute_primary(
        masses, alpha_1, alpha_2, break_mass, mpp_1, sigpp_1, mpp_2, sigpp_2, lam_0, lam_1, mmin
    ):
        fraction = (break_mass - mmin) / (300 - mmin)
        return (
            lam_0 * mass.double_power_law_primary_mass(masses, alpha_1, alpha_2, mmin, 300, fraction)
            + lam_1 * utils.truncnorm(masses, mpp_1, sigpp_1, 300, mmin)
            + (1 - lam_0 - lam_1) * utils.truncnorm(masses, mpp_2, sigpp_2, 300, mmin)
        )

    class Masses(mass.BaseSmoothedMassDistribution):
        primary_model = compute_primary
        variable_names = tuple(BOUNDS)[:14]

        def __call__(self, dataset, beta, mlow_1, delta_m_1, mlow_2, delta_m_2, **shape):
            primary = self.p_m1(dataset, mmin=mlow_1, delta_m=delta_m_1, **shape)
            return primary * self.p_q(dataset, beta, mlow_2, delta_m_2)

        ln_prob = None

    def compute_spins(dataset, mu_chi, sigma_chi):
        first, second = (utils.truncnorm(dataset[name], mu_chi, sigma_chi, 1, 0) for name in ("a_1", "a_2"))
        return first * second

    def make_model():
        tilts = spin.iid_spin_orientation_gaussian_isotropic
        parts = [Masses(mmax=300), compute_spins, tilts, redshift.PowerLawRedshift(z_max=2.3)]
        return hyperpe.Model(parts, cache=False)

    events, injections = read_data(data)
    found = {name: utils.xp.asarray(each) if np.ndim(each) else each for name, each in injections.items()}
    selection = vt.ResamplingVT(make_model(), found, n_events=len(events), enforce_convergence=False)
    likelihood = hyperpe.HyperparameterLikelihood(
        list(map(pd.DataFrame, events)), make_model(), selection_function=selection
    )
    # The mass model's cache must not be filled while JAX traces.
    for part, samples in (likelihood.hyper_prior, likelihood.data), (selection.model, selection.data):
        part.models[0]._norm_p_q_at(samples["mass_1"], beta=1.0, mmin=5.0, delta_m=5.0)
    return likelihood.ln_likelihood_and_variance


def transform_unit_cube(unit):
    """The example's priors: uniform, but for Dirichlet fractions and mlow_2 below mlow_1."""
    values = dict(zip(BOUNDS, unit, strict=True))
    point = {name: low + (high - low) * values[name] for name, (low, high) in BOUNDS.items()}
    point["lam_0"] = 1 - (1 - values["lam_0"]) ** 0.5
    point["lam_1"] = (1 - point["lam_0"]) * values["lam_1"]
    point["mlow_1"] = 3 + 7 * values["mlow_1"] ** 0.5
    point["mlow_2"] = 3 + (point["mlow_1"] - 3) * values["mlow_2"]
    return point


def invert_transform(draws):
    unit = {name: (draws[name] - low) / (high - low) for name, (low, high) in BOUNDS.items()}
    unit["lam_0"] = 1 - (1 - draws["lam_0"]) ** 2
    unit["lam_1"] = draws["lam_1"] / (1 - draws["lam_0"])
    unit["mlow_1"] **= 2
    unit["mlow_2"] = (draws["mlow_2"] - 3) / (draws["mlow_1"] - 3)
    return np.column_stack([np.ravel(values) for values in unit.values()])


def run_nautilus(data, directory, seconds, seed):
    """Default settings, until it has 1,000 effective samples or has used `seconds` of CPU time."""
    import jax
    import nautilus

    compute = jax.jit(make_gwtc4_likelihood(data))

    def compute_log_likelihood(point):
        value, variance = map(float, compute(point))
        return value if variance <= MAX_VARIANCE and np.isfinite(value) else -np.inf

    sampler = nautilus.Sampler(transform_unit_cube, compute_log_likelihood, len(BOUNDS), seed=seed)
    is_finished = False
    while not is_finished and time.process_time() < seconds:
        is_finished = sampler.run(n_eff=1000, n_like_max=sampler.n_like + 500)
    return {"is_finished": bool(is_finished), "calls": int(sampler.n_like), "size": float(sampler.n_eff)}


def run_numpyro(data, directory, seconds, seed):
    """NUTS for `seconds` of CPU time, given a start and a dense mass matrix from popinfer's draws."""
    import jax
    from numpyro.infer import NUTS

    compute = make_gwtc4_likelihood(data)
    points = special.logit(invert_transform(np.load(directory / "start.npz")))

    def compute_potential(point):
        value, variance = compute(transform_unit_cube(jax.nn.sigmoid(point)))
        log_prior = (jax.nn.log_sigmoid(point) + jax.nn.log_sigmoid(-point)).sum()
        # The limit on the variance is a smooth taper, without which the trajectories diverge.
        return -value - log_prior + jax.nn.softplus(30 * jax.numpy.log(variance / MAX_VARIANCE))

    kernel = NUTS(
        potential_fn=compute_potential,
        step_size=0.1,  # in place of a warm-up
        adapt_step_size=False,
        dense_mass=True,
        inverse_mass_matrix=np.cov(points.T),
        adapt_mass_matrix=False,
    )
    warmup_count = 1  # compiles
    state = kernel.init(jax.random.key(seed), warmup_count, np.median(points, axis=0))
    advance = jax.jit(lambda state: kernel.sample(state, (), {}))
    for _ in range(warmup_count):
        state = jax.block_until_ready(advance(state))
    start, step_counts = time.process_time(), []
    while time.process_time() < start + seconds:
        state = advance(state)
        step_counts.append(int(state.num_steps))
    return {"draws": len(step_counts), "steps": sum(step_counts), "seconds": time.process_time() - start}


def run_pixelpop(data, directory, seconds, seed, is_diagonalized=True):
    """One chain with the settings of pixelpop's examples, for `seconds` of CPU time after its warm-up."""
    import jax
    import numpyro.distributions as distributions
    import pixelpop
    from numpyro.infer import NUTS, init_to_value

    events, injections = read_data(data)
    samples = {name: jax.numpy.array([event[name] for event in events]) for name in events[0]}
    samples, injections = map(pixelpop.utils.data.convert_m1_to_lm1, (samples, injections))
    for table in samples, injections:
        pixelpop.utils.data.clean_par(table, "log_mass_1", np.log(3), np.log(100), remove=table is injections)
    # The spins keep their sampling priors, as in the example. The injections' density includes them.
    problem = pixelpop.utils.PixelPopData(
        "benchmark",
        samples,
        injections,
        pixelpop_parameters=["log_mass_1", "mass_ratio"],
        other_parameters=["redshift"],
        bins=[40, 25],
        minima={"log_mass_1": np.log(3), "mass_ratio": 0.0},
        maxima={"log_mass_1": np.log(100), "mass_ratio": 1.0},
        priors={"max_z": ([2.3], distributions.Delta), "lamb": ([-10, 10], distributions.Uniform)},
        UncertaintyCut=MAX_VARIANCE**0.5,
        diagonalize_icar=is_diagonalized,
        marginalize_sigma=not is_diagonalized,
    )
    model, initial_values = pixelpop.models.probabilistic.setup_probabilistic_model(problem)
    kernel = NUTS(
        lambda: model(problem.posteriors, problem.injections),
        max_tree_depth=5,
        target_accept_prob=0.65,
        init_strategy=init_to_value(values=initial_values),
    )
    warmup_count = 300
    state = kernel.init(jax.random.key(seed), warmup_count, model_args=(), model_kwargs={})
    advance = jax.jit(lambda state: kernel.sample(state, (), {}))
    for _ in range(warmup_count):
        state = jax.block_until_ready(advance(state))
    start, positions = time.process_time(), []
    while time.process_time() < start + seconds:
        state = jax.block_until_ready(advance(state))
        positions.append(state.z)
    sampling_seconds = time.process_time() - start
    constrain = jax.jit(kernel.postprocess_fn((), {}))
    rows = []
    for values in map(constrain, positions):
        field = np.ravel(values["merger_rate_density"])
        rows.append([*(field - field.mean()), values["lnsigma"], values["lamb"]])
    np.save(directory / "pixelpop.npy", np.array(rows, dtype=float))
    return {"draws": len(rows), "seconds": sampling_seconds, "setup_seconds": start}


JOBS = {
    "nautilus": run_nautilus,
    "numpyro": run_numpyro,
    "pixelpop": run_pixelpop,
    "pixelpop-centered": lambda *arguments: run_pixelpop(*arguments, is_diagonalized=False),
}

if __name__ == "__main__":
    job, data, directory, seconds, seed = sys.argv[1:]
    del sys.argv[1:]  # bilby parses them on import
    print("\nanswer", json.dumps(JOBS[job](Path(data), Path(directory), float(seconds), int(seed))))
