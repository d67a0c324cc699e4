"""The Earth's rotation, against LAL's antenna patterns and delays at the time of each frequency."""

from dataclasses import replace

import lal
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import popinfer
from popinfer.event import parameters
from popinfer.event.fast.binning import BinnedLikelihood, Reference
from popinfer.event.fast.harmonics import HarmonicLikelihood
from popinfer.event.waveform import Waveform
from popinfer.utils.arrays import get_point
from tests.event import cases

DETECTORS = {"E1": "einstein-telescope", "E2": "einstein-telescope", "H1": "cosmic-explorer"}
BAND = {"minimum_frequency": 5, "maximum_frequency": 160}
EVENT = {"noise": "gaussian", "chirp_mass": 1.23}


def compute_direct_log_likelihood(strain, source, point):
    """The time of each frequency is the slope of the waveform's own phase."""
    nodes, step = np.geomspace(*strain.frequencies[[0, -1]], 200), 1e-6
    columns = parameters.as_columns(point)
    first, second = (Waveform(source, nodes + offset).compute_face_on(columns)[0] for offset in (0, step))
    times = point["geocent_time"] - np.angle(second / first) / (2 * np.pi * step)
    plus, cross = Waveform(source, strain.frequencies).compute_polarisations(point)
    signals = []
    for site in map(lal.cached_detector_by_prefix.get, strain.network.names):
        rows = []
        for time in map(lal.LIGOTimeGPS, times):
            angles = point["ra"], point["dec"], point["psi"], lal.GreenwichMeanSiderealTime(time)
            delay = lal.TimeDelayFromEarthCenter(site.location, point["ra"], point["dec"], time)
            rows.append([*lal.ComputeDetAMResponse(site.response, *angles), delay])
        f_plus, f_cross, delays = CubicSpline(nodes, rows)(strain.frequencies).T
        shifts = np.exp(-2j * np.pi * strain.frequencies * (point["geocent_time"] - strain.trigger + delays))
        signals.append((f_plus * plus + f_cross * cross) * shifts / point["luminosity_distance"])
    signals = np.array(signals)
    return (strain.weights * signals.conj() * (strain.values - signals / 2)).sum().real


def test_a_fit_from_5_hz_has_the_directly_computed_likelihood():
    tables = {"detectors": DETECTORS, "source": BAND, "sampler": {"effective_samples": 100}}
    config_table = cases.make_config(100, event=EVENT, **tables)
    tree = popinfer.run(config_table, quiet=True)["one"]
    strain, source = cases.make_strain(config_table), cases.make_analysis(config_table).source
    draws, stored = cases.get_draws(tree), tree["sample_stats/log_likelihood_ratio"].values.ravel()
    rows = np.arange(0, len(stored), 25)
    expected = [compute_direct_log_likelihood(strain, source, get_point(draws, row)) for row in rows]
    assert tree.attrs["converged"]
    np.testing.assert_allclose(stored[rows], expected, atol=0.1)
    static = replace(strain, rotates=False)
    assert (
        static.log_likelihood_ratio(Waveform(source, strain.frequencies), get_point(draws, 0)) < stored[0] - 5
    )
    for name in ("chirp_mass", "luminosity_distance", "ra", "dec"):
        assert draws[name].min() < tree["truth"][name] < draws[name].max()


def test_a_precessing_signal_rotates_too():
    spins = {"chi_1": None, "chi_2": None, "a_1": 0.04, "tilt_1": 1.2, "a_2": 0.03, "tilt_2": 2.0}
    analysis = cases.make_analysis(cases.make_config(100, spins, EVENT, detectors=DETECTORS, source=BAND))
    strain = analysis.make_strain(np.random.default_rng(1))
    # The finest bins, which resolve the hundreds of precession cycles.
    binned = BinnedLikelihood(
        strain, Waveform(analysis.source, strain.frequencies), Reference(analysis.truth, 0.0), 16
    )
    (actual,) = HarmonicLikelihood(binned).log_likelihood_ratio(parameters.as_columns(analysis.truth))
    assert strain.rotates
    assert actual == pytest.approx(
        compute_direct_log_likelihood(strain, analysis.source, analysis.truth), abs=0.1
    )


def test_bilbys_likelihood_is_refused_for_a_rotating_signal():
    tables = {"detectors": DETECTORS, "source": BAND, "sampler": {"likelihood": "bilby"}}
    with pytest.raises(popinfer.UserError, match="omits the Earth's rotation"):
        popinfer.check(cases.make_config(event=EVENT, **tables))
