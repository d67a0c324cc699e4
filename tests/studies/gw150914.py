"""GW150914's chirp mass on many seeds, compared with an independent bilby run.

The two share the strain files, noise curves, band, waveform and priors, and no code. The reference run is
stored in `--out` and resumes from its checkpoint. It needs nautilus-sampler, which converges in far fewer
likelihood calls than dynesty.
"""

import sys
from pathlib import Path

import numpy as np

import popinfer
from tests.benchmarks.harness import DATA, parse_arguments

LEVELS = (0.05, 0.5, 0.95)
TOLERANCE = 0.1  # of the reference's 90% width
TRIGGER, DURATION, BAND, WAVEFORM = 1126259462.4, 8, (20, 896), "IMRPhenomXAS"
STRAIN = {name: DATA / f"strain/{name[0]}-{name}_LOSC_4_V2-1126259446-32.hdf5" for name in ("H1", "L1")}
ASDS = {name: DATA / f"noise/GW150914_{name}_ASD.txt" for name in STRAIN}
CONFIG = {
    "task": "event",
    "source": {"waveform": WAVEFORM, "minimum_frequency": BAND[0], "maximum_frequency": BAND[1]},
    "detectors": {name: {"asd": str(path)} for name, path in ASDS.items()},
    "priors": {
        "chirp_mass": "UniformInComponentsChirpMass(20, 45)",
        "mass_ratio": "UniformInComponentsMassRatio(0.125, 1)",
        **dict.fromkeys(("chi_1", "chi_2"), "AlignedSpin(Uniform(0, 0.99))"),
        **dict.fromkeys(("lambda_1", "lambda_2"), 0),
        "luminosity_distance": "PowerLaw(2, 50, 2000)",
    },
    "event": [{"name": "GW150914", "time": TRIGGER, "strain": {k: str(path) for k, path in STRAIN.items()}}],
}


def make_bilby_problem(output_directory):
    import bilby
    from gwpy.timeseries import TimeSeries

    detectors = bilby.gw.detector.InterferometerList(list(STRAIN))
    for detector in detectors:
        series = TimeSeries.read(STRAIN[detector.name], format="hdf5.gwosc")
        first = round((TRIGGER + 2 - DURATION - series.t0.value) * 4096)
        detector.strain_data.roll_off = 1.0
        detector.strain_data.set_from_gwpy_timeseries(series[first : first + DURATION * 4096])
        detector.minimum_frequency, detector.maximum_frequency = BAND
        detector.power_spectral_density = bilby.gw.detector.PowerSpectralDensity(
            asd_file=str(ASDS[detector.name])
        )
    generator = bilby.gw.WaveformGenerator(
        DURATION,
        4096,
        frequency_domain_source_model=bilby.gw.source.lal_binary_black_hole,
        waveform_arguments={
            "waveform_approximant": WAVEFORM,
            "reference_frequency": 100,
            "minimum_frequency": BAND[0],
            "maximum_frequency": BAND[1],
        },
    )
    core, gw = bilby.core.prior, bilby.gw.prior
    priors = core.PriorDict(
        {
            "chirp_mass": gw.UniformInComponentsChirpMass(20, 45),
            "mass_ratio": gw.UniformInComponentsMassRatio(0.125, 1),
            "chi_1": gw.AlignedSpin(core.Uniform(0, 0.99)),
            "chi_2": gw.AlignedSpin(core.Uniform(0, 0.99)),
            "luminosity_distance": core.PowerLaw(2, 50, 2000),
            "geocent_time": core.Uniform(TRIGGER - 0.1, TRIGGER + 0.1),
            "zenith": core.Sine(),
            "azimuth": core.Uniform(0, 2 * np.pi, boundary="periodic"),
            "theta_jn": core.Sine(),
            # With the phase marginalised, the likelihood has period π/2 in psi.
            "psi": core.Uniform(0, np.pi / 2, boundary="periodic"),
            "phase": core.Uniform(0, 2 * np.pi),
        }
    )
    likelihood = bilby.gw.likelihood.GravitationalWaveTransient(
        detectors,
        generator,
        priors=priors,
        distance_marginalization=True,
        time_marginalization=True,
        phase_marginalization=True,
        distance_marginalization_lookup_table=str(output_directory / "distance_lookup.npz"),
        reference_frame="H1L1",
    )
    return likelihood, priors


def run_reference(output_directory, effective_samples):
    """bilby's result, whose `nested_samples` hold every weighted sample."""
    import bilby
    import nautilus
    import pandas as pd

    class Nautilus(bilby.core.sampler.base_sampler.NestedSampler):
        sampler_name = "nautilus"

        def run_sampler(self):
            names = self.search_parameter_keys
            sampler = nautilus.Sampler(
                lambda unit: np.array(self.prior_transform(unit)),
                self.log_likelihood,
                len(names),
                n_live=500,
                n_networks=1,
                periodic=np.flatnonzero([self.priors[name].boundary == "periodic" for name in names]),
                seed=1,
                filepath=output_directory / "checkpoint.hdf5",
            )
            sampler.run(f_live=0.05, n_eff=effective_samples, discard_exploration=True, verbose=True)
            points, log_weights, _ = sampler.posterior()
            self.result.nested_samples = pd.DataFrame(points, columns=names).assign(
                weights=np.exp(log_weights)
            )
            self.result.samples, _, self.result.log_likelihood_evaluations = sampler.posterior(
                equal_weight=True
            )
            self.result.log_evidence, self.result.log_evidence_err = sampler.log_z, sampler.n_eff**-0.5
            self.result.num_likelihood_evaluations = int(sampler.n_like)
            return self.result

    if (path := output_directory / "reference_result.json").exists():
        return bilby.read_in_result(path)
    likelihood, priors = make_bilby_problem(output_directory)
    priors.fill_priors()  # the likelihood replaces marginalised priors by floats
    options = {"outdir": str(output_directory), "label": "reference"}
    sampler = Nautilus(likelihood, priors, use_ratio=True, meta_data={}, **options)
    return bilby.run_sampler(likelihood, priors, sampler=sampler, save="json", **options)


def main():
    args = parse_arguments(
        __doc__, out="gw150914", seed_count=20, effective_samples=500, reference_samples=3000
    )
    output_directory = Path(args.out)
    output_directory.mkdir(exist_ok=True, parents=True)
    reference = run_reference(output_directory, args.reference_samples)
    chirp_masses, weights = (reference.nested_samples[name].to_numpy() for name in ("chirp_mass", "weights"))
    expected = np.quantile(chirp_masses, LEVELS, weights=weights, method="inverted_cdf")
    print(
        f"bilby: {expected.round(3)}, ln B = {reference.log_bayes_factor:.2f}, "
        f"{weights.sum() ** 2 / (weights @ weights):,.0f} effective samples, "
        f"{reference.num_likelihood_evaluations:,} likelihood calls"
    )
    max_offset, unconverged_count = 0.0, 0
    for seed in range(args.seed, args.seed + args.seed_count):
        config = CONFIG | {"seed": seed, "sampler": {"effective_samples": args.effective_samples}}
        tree = popinfer.run(config, quiet=True)["GW150914"]
        quantiles = np.quantile(tree["posterior"]["chirp_mass"], LEVELS)
        offsets = (quantiles - expected) / np.ptp(expected)
        max_offset = max(max_offset, np.abs(offsets).max())
        unconverged_count += not tree.attrs["converged"]
        print(
            f"seed {seed}: {quantiles.round(3)}, offsets {offsets.round(3)}, "
            f"ln B = {tree.attrs['log_evidence']:.2f}, converged = {bool(tree.attrs['converged'])}",
            flush=True,
        )
    print(f"largest offset: {max_offset:.1%} of the 90% width; {unconverged_count} unconverged")
    sys.exit(int(max_offset > TOLERANCE or unconverged_count > 0))


if __name__ == "__main__":
    main()
