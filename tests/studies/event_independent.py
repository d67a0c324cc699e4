"""Two events' quantiles compared with those of nautilus on bilby's relative-binning likelihood.

The two runs share the strain and the priors, and no code. `--python` is an environment that has bilby and
nautilus-sampler. Its runs take minutes; they are stored in the directory `--out`, and resume.
"""

import sys
from pathlib import Path

import numpy as np

import popinfer
from popinfer.event import parameters
from tests.benchmarks.harness import measure_process, parse_arguments
from tests.event import cases

LEVELS = (0.05, 0.5, 0.95)
COMPARED = ("chirp_mass", "mass_ratio", "chi_eff", "lambda_tilde", "luminosity_distance", "theta_jn")
TOLERANCE = 0.07
# bilby's relative binning needs a band that ends below the merger.
EVENTS = {
    "SNR 30 in H1, L1 and V1": {"snr": 30, "source": {"maximum_frequency": 1400}},
    "SNR 15 in H1 and L1, IMRPhenomXAS_NRTidalv3": {
        "snr": 15,
        "source": {"maximum_frequency": 1400, "waveform": "IMRPhenomXAS_NRTidalv3"},
        "detectors": {"H1": "aplus", "L1": "ligo-o4"},
        "injection": {"theta_jn": 0.9, "ra": 1.2, "dec": 0.7},
    },
}


def main():
    args = parse_arguments(__doc__, python=sys.executable, out="event_independent", effective_samples=20_000)
    Path(args.out).mkdir(exist_ok=True, parents=True)
    max_offset = 0.0
    for index, (title, options) in enumerate(EVENTS.items()):
        sampler = {"effective_samples": args.effective_samples}
        config_table = cases.make_config(
            **options, event={"noise": "gaussian"}, priors=cases.PEER_PRIORS, sampler=sampler, seed=args.seed
        )
        strain, result = (Path(args.out, f"{args.seed}-{index}-{name}.npz") for name in ("strain", "peer"))
        if not result.exists():
            cases.save_for_peer(config_table, strain, args.effective_samples)
            usage = measure_process([args.python, cases.PEER, "nautilus", strain, result, args.seed])
            print(f"nautilus took {usage.cpu:.0f} CPU-seconds", flush=True)
        expected = parameters.add_derived_parameters(parameters.add_mass_parameters(dict(np.load(result))))
        weights = np.exp(expected["log_weights"] - expected["log_weights"].max())
        actual = cases.get_draws(popinfer.run(config_table, quiet=True)["one"])
        print(f"{title}; nautilus made {expected['calls']:,} calls. popinfer, nautilus, offset / 90% width:")
        for name in COMPARED:
            first = np.quantile(actual[name], LEVELS)
            second = np.quantile(expected[name], LEVELS, weights=weights, method="inverted_cdf")
            offsets = (first - second) / (second[-1] - second[0])
            print(f"  {name:20} {first.round(5)} {second.round(5)} {offsets.round(3)}", flush=True)
            max_offset = max(max_offset, np.abs(offsets).max())
        # nautilus covers a thin tail with few, high-weight points, so its error there is large.
        tail = weights[expected["chi_eff"] > np.quantile(actual["chi_eff"], 0.95)] / weights.sum()
        print(f"  above our 95% in chi_eff nautilus has {tail.sum():.1%} ± {np.linalg.norm(tail):.1%}")
    print(f"largest difference: {max_offset:.1%} of the 90% width")
    sys.exit(int(max_offset > TOLERANCE))


if __name__ == "__main__":
    main()
