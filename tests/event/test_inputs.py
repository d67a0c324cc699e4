"""Invalid input raises an error that names it, or marks the result unconverged."""

import numpy as np
import pytest

import popinfer
from popinfer.event import DEFAULT_TIME
from popinfer.event.noise import NoiseCurve
from tests.event import cases

FAST_OPTIONS = {"sampler": {"effective_samples": 100}, "source": {"minimum_frequency": 60}}
TRIGGER = {"chirp_mass": 1.23}
FREQUENCIES = np.geomspace(10, 4096, 300)
ASD = np.sqrt(NoiseCurve(curve="aplus").compute_psd(FREQUENCIES))


def format_rows(values, separator=" ", frequencies=FREQUENCIES):
    return "".join(f"{f:.9e}{separator}{value:.9e}\n" for f, value in zip(frequencies, values, strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detectors": {"H2": "aplus"}}, "unknown detector 'H2'"),
        ({"detectors": {}}, "Add a detector"),
        ({"detectors": {"H1": "aplus.txt"}}, "Did you mean 'aplus'.*asd ="),
        ({"detectors": {"H1": "estimate"}}, "only from recorded strain"),
        ({"source": {"minimum_frequency": 3}}, "limit for simulated strain.*Raise minimum_frequency"),
        ({"source": {"maximum_frequency": 6000}}, "misses the band"),
        ({"source": {"waveform": "IMRPhenomPv2_NRtidal"}}, "Did you mean 'IMRPhenomPv2_NRTidal'"),
        ({"source": {"waveform": "IMRPhenomXAS"}}, "IMRPhenomXAS"),
        ({"source": {"plugin": "direct-eos"}, "injection": {"lambda_1": None}}, "lacks log_p1"),
        ({"injection": {"lambda_2": None}}, "lacks lambda_2"),
        ({"injection": {"theta_jn": 150}}, "radians"),
        ({"injection": {"mass_1": 1.2}}, "mass_1 is the heavier"),
        ({"injection": {"mass_2": None}}, "one of these pairs"),
        ({"injection": {"distance": 40}}, "unknown parameter in the injection"),
        ({"injection": {"redshift": 0.3, "H0": 70}}, "disagree"),
        ({"injection": {"geocent_time": 0.0}}, "not a GPS time"),
        ({"event": {"noise": None}}, 'noise = "zero" or "gaussian"'),
        ({"event": {"chirp_mass": 20.0}}, "allow no binary within 29%"),
        ({"priors": {"mass_ratio": "Uniform(1, 2)"}}, "mass_2 / mass_1"),
        ({"priors": {"chirp_mass": "Uniform(1, 2)", "mass_1": "Uniform(1, 2)"}}, "Constraint"),
        ({"priors": {"redshift": 0.01, "luminosity_distance": 40}}, "not both"),
        ({"priors": {"lambda_1": "Uniform(-100, 100)"}}, "leaves the range"),
        ({"priors": {"geocent_time": "Uniform(-0.1, 0.1)"}}, "GPS"),
        ({"priors": {"phase": 1.3}}, "phase is marginalised"),
        ({"sampler": {"effective_samples": 1e10}}, "effective_samples"),
        (
            {
                "source": {"minimum_frequency": 15, "maximum_frequency": 8000},
                "event": TRIGGER,
            },
            "GB of memory",
        ),
        ({"priors": {"chi_eff": "Uniform(0, 1)"}}, "unknown parameter"),
    ],
)
def test_invalid_config_raises_before_sampling(changes, message):
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(cases.make_config(**changes))


@pytest.mark.parametrize(
    "content",
    [
        format_rows(ASD).encode(),
        ("﻿A+ design\n\nFrequency,ASD\n" + format_rows(ASD, ",") + ",\n\n").replace("\n", "\r\n").encode(),
        ("f;asd\n" + format_rows(ASD, ";").replace(".", ",")).encode(),
        ("# f asd\n0\t0\n" + format_rows(ASD[::-1], "\t", FREQUENCIES[::-1])).encode(),
    ],
)
def test_noise_curve_text_formats(content, tmp_path):
    (path := tmp_path / "curve.txt").write_bytes(content)
    np.testing.assert_allclose(NoiseCurve(asd=path).compute_psd(FREQUENCIES[1:-1]), ASD[1:-1] ** 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("", {"columns": ["seismic", "frequency", "asd"], "ignore_columns": ["seismic"]}),
        ("seismic f quantum\n", {"rename": {"quantum": "asd"}, "ignore_columns": ["seismic"]}),
        ("psd freq asd\n", {}),
    ],
)
def test_noise_curve_columns_are_chosen_by_name(header, options, tmp_path):
    lines = "".join(f"1e-50 {line}\n" for line in format_rows(ASD).splitlines())
    (path := tmp_path / "curve.txt").write_text(header + lines)
    psd = NoiseCurve(asd=path, **options).compute_psd(FREQUENCIES[1:-1])
    np.testing.assert_allclose(psd, ASD[1:-1] ** 2, rtol=1e-6)


def test_default_band_ends_below_a_short_noise_curve(tmp_path):
    frequencies = np.arange(20, 1024, 0.25)
    asd = np.sqrt(NoiseCurve(curve="aplus").compute_psd(frequencies))
    (path := tmp_path / "curve.txt").write_text(format_rows(asd, frequencies=frequencies))
    detectors = {"H1": {"asd": str(path)}}
    assert "from 23 to 819 Hz" in " ".join(popinfer.check(cases.make_config(detectors=detectors)))
    with pytest.raises(popinfer.UserError, match="misses the band"):
        popinfer.check(cases.make_config(detectors=detectors, source={"maximum_frequency": 2048}))


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("psd", format_rows(ASD), "given as a PSD.*that of an ASD"),
        ("asd", format_rows(ASD**2), "given as an ASD.*that of a PSD"),
        ("asd", format_rows(ASD[100:], frequencies=FREQUENCIES[100:]), "misses the band"),
        ("asd", format_rows(np.where(np.arange(300) == 150, np.nan, ASD)), "not finite at 20"),
        ("asd", format_rows(ASD * 4000e12), "not strain noise"),
        ("asd", format_rows(ASD) + "the end\n", "line 301"),
        ("asd", format_rows(ASD) + "inf 1e-22\n", "line 301: the frequency is infinite"),
        ("asd", "\x00\x01", "no rows of numbers"),
        ("asd", "frequency PSD\n" + format_rows(ASD), "given as asd, but its header says PSD"),
        ("psd", "f,noise [1/sqrt(Hz)]\n" + format_rows(ASD**2, ","), "its header states the unit"),
        ("asd", "f seismic\n" + format_rows(ASD), "unrecognised column.*seismic"),
    ],
    ids=range(11),
)
def test_invalid_noise_curve_raises(kind, text, message, tmp_path):
    (path := tmp_path / "curve.txt").write_text(text)
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(cases.make_config(detectors={"H1": {kind: str(path)}}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"snr": 0.5, "event": {"noise": "gaussian", **TRIGGER}}, "no signal was found"),
        ({"snr": 0.5}, "no signal was found"),
        (
            {"event": {"time": DEFAULT_TIME + 0.7}, "injection": {"geocent_time": DEFAULT_TIME}, "snr": 12},
            "(?i)no signal|edge",
        ),
        ({"priors": {"chirp_mass": "Uniform(1.236, 1.25)"}}, "chirp mass of 1.229.*beyond the edge"),
        ({"priors": {"luminosity_distance": "Uniform(2000, 3000)"}}, "prior on distance excludes"),
    ],
)
def test_event_without_signal_in_prior_raises(changes, message):
    with pytest.raises(popinfer.RunError, match=message):
        popinfer.run(cases.make_config(**{"event": TRIGGER, **FAST_OPTIONS, **changes}), quiet=True)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"luminosity_distance": "PowerLaw(2, 10, 130)"}, "luminosity_distance lies against the upper edge"),
        ({"chirp_mass": "Uniform(1.2294, 1.24)"}, "chirp_mass lies against the lower edge"),
        ({"ra": 2.9, "dec": -0.2}, "priors exclude the best fit"),
    ],
)
def test_posterior_that_the_prior_distorts_is_marked(priors, message):
    with pytest.warns(RuntimeWarning, match=message):
        results = popinfer.run(cases.make_config(event=TRIGGER, priors=priors, **FAST_OPTIONS), quiet=True)
    assert not results["one"].attrs["converged"]


def test_signal_that_the_waveform_cannot_fit_is_marked():
    tideless = {"lambda_1": 0, "lambda_2": 0, "mass_ratio": 0.9, "chi_1": 0, "chi_2": 0}
    config_table = cases.make_config(
        60, {"lambda_1": 4000, "lambda_2": 5000}, TRIGGER, priors=tideless, **FAST_OPTIONS
    )
    with pytest.warns(RuntimeWarning, match="does not fit the strain"):
        popinfer.run(config_table, quiet=True)
