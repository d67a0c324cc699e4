"""Configs of simulated events, and their strain in other programs' formats."""

import json
from pathlib import Path

import numpy as np

from popinfer.event import parameters
from popinfer.event.strain import POST_TRIGGER_DURATION
from popinfer.event.waveform import Waveform
from popinfer.tasks.config import read_config
from popinfer.utils.arrays import get_point

PEER = Path(__file__).parents[1] / "benchmarks" / "event_peer.py"
INJECTION = {
    "mass_1": 1.5,
    "mass_2": 1.33,
    "chi_1": 0.02,
    "chi_2": -0.01,
    "lambda_1": 300,
    "lambda_2": 550,
    "luminosity_distance": 200,
    "theta_jn": 2.4,
    "ra": 3.4,
    "dec": -0.4,
    "psi": 0.7,
    "phase": 1.3,
}
SLY = {
    "log_p1": 34.384,
    "gamma_1": 3.005,
    "gamma_2": 2.988,
    "gamma_3": 2.851,
    "lambda_1": None,
    "lambda_2": None,
}
PEER_PRIORS = {
    "chirp_mass": "Uniform(minimum=1.21, maximum=1.25)",
    "mass_ratio": "Uniform(minimum=0.5, maximum=1)",
    **dict.fromkeys(("chi_1", "chi_2"), "Uniform(minimum=-0.05, maximum=0.05)"),
    **dict.fromkeys(("lambda_1", "lambda_2"), "Uniform(minimum=0, maximum=2000)"),
    "luminosity_distance": "PowerLaw(alpha=2, minimum=10, maximum=1000)",
}


def make_config(snr=None, injection=None, event=None, **tables):
    """A free-tides event in three A+ detectors. With `snr`, its distance gives it that optimal SNR."""
    injection = {name: value for name, value in (INJECTION | (injection or {})).items() if value is not None}
    config_table = {
        "task": "event",
        "seed": 1,
        "detectors": dict.fromkeys(("H1", "L1", "V1"), "aplus"),
        **tables,
    }
    config_table["event"] = [{"name": "one", "noise": "zero", "injection": injection, **(event or {})}]
    if snr:
        noiseless = make_analysis(config_table | {"event": [config_table["event"][0] | {"noise": "zero"}]})
        strain = noiseless.make_strain(None)
        optimal = np.sqrt(
            2 * strain.log_likelihood_ratio(Waveform(noiseless.source, strain.frequencies), noiseless.truth)
        )
        injection["luminosity_distance"] *= float(optimal / snr)
    return config_table


def make_analysis(config_table):
    return read_config(config_table).task.analyses[0]


def make_strain(config_table):
    """The strain that a run of this config analyses."""
    task = read_config(config_table).task
    return task.analyses[0].make_strain(task.make_rng(f"events/{task.event[0].name}"))


def format_toml(config_table):
    def format_value(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {format_value(item)}" for key, item in value.items()) + "}"
        return f"[{', '.join(map(format_value, value))}]" if isinstance(value, list) else json.dumps(value)

    return "".join(f"{key} = {format_value(value)}\n" for key, value in config_table.items())


def save_for_peer(config_table, path, effective_samples):
    analysis, strain = make_analysis(config_table), make_strain(config_table)
    band, trigger_offset = strain.frequencies, strain.duration - POST_TRIGGER_DURATION
    (snr,) = strain.network.optimal_snr(parameters.as_columns(analysis.truth), band[0], band[-1])
    metadata = {
        "truth": analysis.truth,
        "snr": snr,
        "duration": strain.duration,
        "start": strain.trigger - trigger_offset,
        "detectors": strain.network.names,
        "waveform": analysis.source.waveform,
        "priors": config_table["priors"],
        "effective_samples": effective_samples,
    }
    values = strain.values * np.exp(-2j * np.pi * band * trigger_offset)
    np.savez(path, band=band, values=values, psds=strain.psds, metadata=json.dumps(metadata))


def compute_bilby_log_likelihoods(strain, source, draws, rows):
    """bilby's ln(likelihood ratio) on the full frequency grid, with the draws' calibration errors."""
    from popinfer.event import bilby_engine  # deferred: importing bilby takes seconds

    detectors = bilby_engine.make_interferometers(strain)
    band = dict(zip(("minimum_frequency", "maximum_frequency"), strain.frequencies[[0, -1]], strict=True))
    calibration = {name: values for name, values in draws.items() if name.startswith("recalib_")}
    for detector in detectors:
        if f"recalib_{detector.name}_phase_0" in calibration:
            prefix = f"recalib_{detector.name}_"
            detector.calibration_model = bilby_engine.bilby.gw.calibration.CubicSpline(
                prefix, n_points=10, **band
            )
    generator = bilby_engine.make_waveform_generator(
        detectors, source, bilby_engine.bilby.gw.source.lal_binary_neutron_star, **band
    )
    if source.waveform == "IMRPhenomXPHM":  # on a uniform grid LAL interpolates it by default
        generator.waveform_arguments |= {"PhenomXHMThresholdMband": 0, "PhenomXPHMThresholdMband": 0}
    likelihood = bilby_engine.bilby.gw.likelihood.GravitationalWaveTransient(detectors, generator)
    points = (bilby_engine.to_bilby_parameters(draws, row) | get_point(calibration, row) for row in rows)
    return np.array([*map(likelihood.log_likelihood_ratio, points)])


def get_draws(tree):
    return {name: values.values.ravel() for name, values in tree["posterior"].items()}
