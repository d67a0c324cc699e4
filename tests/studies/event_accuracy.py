"""The stored likelihood against bilby's full one; and a loud event's radius and tides, on three seeds."""

import sys

import numpy as np

import popinfer
from tests.benchmarks.harness import parse_arguments
from tests.event import cases

TRIGGER = {"chirp_mass": 1.22}
LEVELS = (0.05, 0.5, 0.95)


def check_likelihood_error(snr, seed, draws):
    config_table = cases.make_config(snr, event=TRIGGER | {"noise": "gaussian"}, seed=seed)
    tree = popinfer.run(config_table, quiet=True)["one"]
    stored = tree["sample_stats/log_likelihood_ratio"].values.ravel()
    rows = np.random.default_rng(seed).choice(len(stored), draws, replace=False)
    source = cases.make_analysis(config_table).source
    expected = cases.compute_bilby_log_likelihoods(
        cases.make_strain(config_table), source, cases.get_draws(tree), rows
    )
    error = np.abs(stored[rows] - expected).max()
    print(f"SNR {snr}: at {draws} draws ln L is at most {error:.3f} from bilby's", flush=True)
    return error < 0.1


def check_loud_event(seed):
    config_table = cases.make_config(150, cases.SLY, TRIGGER, source="direct-eos")
    trees = [popinfer.run(config_table | {"seed": seed + index}, quiet=True)["one"] for index in range(3)]
    passed = all(tree.attrs["converged"] for tree in trees)
    for name in ("radius_1p4", "lambda_tilde"):
        truth = float(trees[0]["truth"][name])
        quantiles = np.array([np.quantile(tree["posterior"][name], LEVELS) for tree in trees])
        spread = np.ptp(quantiles, axis=0).max() / np.ptp(quantiles.mean(axis=0))
        print(f"SNR 150, {name} = {truth:.5g}: {quantiles.round(2).tolist()}")
        print(f"  the seeds differ by {spread:.1%} of the 90% width")
        passed &= bool((quantiles[:, 0] < truth).all() and (truth < quantiles[:, 2]).all() and spread < 0.1)
    print(f"ln Z: {[round(tree.attrs['log_evidence'], 2) for tree in trees]}")
    return passed


if __name__ == "__main__":
    args = parse_arguments(__doc__, draws=25)
    passed = [
        *(check_likelihood_error(snr, args.seed, args.draws) for snr in (12, 40, 150)),
        check_loud_event(args.seed),
    ]
    sys.exit(int(not all(passed)))
