"""One event by a peer, in the peer's own environment: `python event_peer.py PEER STRAIN.npz OUT.npz SEED`.

bilby is given every advantage: the injection as its reference waveform, phase marginalised, the sky in the
detectors' frame, and chirp mass and time narrowed around the truth. Nothing here imports popinfer.
"""

import json
import sys
import tempfile

import numpy as np

PEER, STRAIN, OUT, SEED = sys.argv[1:]
del sys.argv[1:]  # bilby parses them on import
data = dict(np.load(STRAIN))
metadata = json.loads(str(data["metadata"]))
truth, duration = metadata["truth"], metadata["duration"]
RATE, SAMPLES = 4096, metadata["effective_samples"]


def pad_to_full_grid(values):
    full = np.zeros((len(values), RATE * duration // 2 + 1), dtype=values.dtype)
    full[:, np.rint(data["band"] * duration).astype(int)] = values
    return full


def make_bilby_problem():
    import bilby

    bilby.core.utils.random.seed(int(SEED))
    detectors = bilby.gw.detector.InterferometerList(metadata["detectors"])
    for detector, values, psd in zip(detectors, pad_to_full_grid(data["values"]), data["psds"], strict=True):
        detector.minimum_frequency, detector.maximum_frequency = data["band"][[0, -1]]
        detector.set_strain_data_from_frequency_domain_strain(values, RATE, duration, metadata["start"])
        detector.power_spectral_density = bilby.gw.detector.PowerSpectralDensity(
            frequency_array=data["band"], psd_array=psd
        )
    generator = bilby.gw.WaveformGenerator(
        duration,
        RATE,
        frequency_domain_source_model=bilby.gw.source.lal_binary_neutron_star_relative_binning,
        parameter_conversion=bilby.gw.conversion.convert_to_lal_binary_neutron_star_parameters,
        waveform_arguments={
            "waveform_approximant": metadata["waveform"],
            "reference_frequency": 100,
            "minimum_frequency": data["band"][0],
            "maximum_frequency": data["band"][-1],
        },
    )
    first = detectors[0].name
    arrival = truth["geocent_time"]
    arrival += detectors[0].time_delay_from_geocenter(truth["ra"], truth["dec"], arrival)
    priors = bilby.core.prior.PriorDict(dict(metadata["priors"]))
    priors |= {
        "chirp_mass": bilby.core.prior.Uniform(
            *truth["chirp_mass"] + np.array([-1, 1]) * 0.02 / metadata["snr"]
        ),
        f"{first}_time": bilby.core.prior.Uniform(arrival - 0.012, arrival + 0.012),
        "zenith": bilby.core.prior.Sine(),
        "azimuth": bilby.core.prior.Uniform(0, 2 * np.pi, boundary="periodic"),
        "theta_jn": bilby.core.prior.Sine(),
        # With the phase marginalised, the likelihood repeats every quarter turn of psi.
        "psi": bilby.core.prior.Uniform(0, np.pi / 2, boundary="periodic"),
        "phase": bilby.core.prior.Uniform(0, 2 * np.pi),
    }
    names = [*metadata["priors"], "ra", "dec", "theta_jn", "psi", "phase", "geocent_time"]
    likelihood = bilby.gw.likelihood.RelativeBinningGravitationalWaveTransient(
        detectors,
        generator,
        fiducial_parameters={name: truth[name] for name in names},
        priors=priors,
        phase_marginalization=True,
        reference_frame="".join(metadata["detectors"][:2]),
        time_reference=first,
        epsilon=0.1,
    )
    return bilby, likelihood, priors


def run_nautilus():
    import nautilus

    _, likelihood, priors = make_bilby_problem()
    names = [name for name in priors if name != "phase"]

    def transform(unit):
        return np.column_stack([priors[name].rescale(unit[:, index]) for index, name in enumerate(names)])

    def log_likelihood(points):
        rows = ({"phase": 0.0, **dict(zip(names, point, strict=True))} for point in points.tolist())
        return np.array([likelihood.log_likelihood_ratio(row) for row in rows])

    sampler = nautilus.Sampler(
        transform,
        log_likelihood,
        len(names),
        n_live=1000,
        n_networks=2,
        vectorized=True,
        periodic=np.array([names.index("azimuth"), names.index("psi")]),
        seed=int(SEED),
        filepath=f"{OUT}.hdf5",
    )
    sampler.run(n_eff=SAMPLES, discard_exploration=True, verbose=True)
    points, log_weights, _ = sampler.posterior()
    np.savez(OUT, log_weights=log_weights, calls=sampler.n_like, **dict(zip(names, points.T, strict=True)))


def run_dynesty():
    bilby, likelihood, priors = make_bilby_problem()
    with tempfile.TemporaryDirectory() as directory:
        options = {"nlive": 500, "sample": "acceptance-walk", "naccept": 20, "check_point": False}
        result = bilby.run_sampler(likelihood, priors, "dynesty", outdir=directory, save=False, **options)
    np.savez(OUT, **{name: result.posterior[name] for name in metadata["priors"]})


def run_cogwheel():
    """Its likelihood for aligned spins with the extrinsic parameters marginalised, sampled by nautilus."""
    from cogwheel import data as strain
    from cogwheel import gw_prior, posterior, prior, sampling, waveform
    from cogwheel.likelihood import MarginalizedExtrinsicLikelihoodQAS

    class LowSpins(prior.UniformPriorMixin, prior.IdentityTransformMixin, prior.Prior):
        range_dic = dict.fromkeys(("s1z", "s2z"), (-0.05, 0.05))

    class Binary(gw_prior.RegisteredPriorMixin, prior.CombinedPrior):
        default_likelihood_class = MarginalizedExtrinsicLikelihoodQAS
        prior_classes = (
            gw_prior.UniformDetectorFrameMassesPrior,
            LowSpins,
            gw_prior.UniformTidalDeformabilitiesBNSPrior,
            gw_prior.FixedReferenceFrequencyPrior,
        )

    waveform.APPROXIMANTS[metadata["waveform"]] = waveform.Approximant(tides=True)
    band = data["band"]
    # cogwheel requires a whitening filter without sharp edges.
    taper = np.sin(np.pi / 2 * np.minimum(np.minimum(band - band[0], band[-1] - band), 1)) ** 2
    event = strain.EventData(
        "event",
        np.fft.rfftfreq(RATE * duration, 1 / RATE),
        pad_to_full_grid(data["values"]),
        pad_to_full_grid(taper / np.sqrt(data["psds"])),
        [name[0] for name in metadata["detectors"]],
        truth["geocent_time"],
        truth["geocent_time"] - metadata["start"],
    )
    chirps = tuple(truth["chirp_mass"] + np.array([-1, 1]) * 0.02 / metadata["snr"])
    problem = posterior.Posterior.from_event(
        event,
        truth["chirp_mass"],
        metadata["waveform"],
        Binary,
        prior_kwargs={"q_min": 0.5, "max_tidal_deformability": 2000},
        ref_wf_finder_kwargs={"mchirp_range": chirps, "time_range": (-0.1, 0.1)},
    )
    with tempfile.TemporaryDirectory() as directory:
        sampling.Nautilus(problem, {"n_live": 1000, "n_eff": SAMPLES, "seed": int(SEED)}).run(directory)


def set_up_cogwheel():
    """Create cogwheel's disk caches: its bytecode and its table of the distance integral."""
    from cogwheel import data, gw_prior, posterior, sampling  # noqa: F401
    from cogwheel.likelihood.marginalization.lookup_table import LookupTableMarginalizedPhase22

    LookupTableMarginalizedPhase22()


JOBS = {
    "nautilus": run_nautilus,
    "dynesty": run_dynesty,
    "cogwheel": run_cogwheel,
    "cogwheel-setup": set_up_cogwheel,
}
JOBS[PEER]()
