"""One event of 128 s in three detectors, to 2,000 effective samples: the whole command, compared with peers.

--parts chooses among: ours, sizes, peers. A peer is stopped once it has passed its target ratio.
"""

import tempfile
import time
from pathlib import Path

import popinfer
from tests.benchmarks.harness import (
    EXAMPLES,
    find_peer_python,
    measure_popinfer,
    measure_process,
    parse_arguments,
    record_growth,
    record_row,
    record_skipped,
)
from tests.event import cases

TARGET = "≤ 10 s, 2 GB"
DISTANT_PRIORS = {"luminosity_distance": "UniformComovingVolume(10, 1500)"}
EVENT = {"noise": "gaussian", "chirp_mass": 1.22}


def measure_run(table, **options):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "event.toml").write_text(cases.format_toml(table))
        return measure_popinfer(
            "run", Path(directory, "event.toml"), "--out", Path(directory, "out"), **options
        )


def benchmark_models(args):
    for snr in (12, 45):
        table = cases.make_config(snr, event=EVENT, seed=args.seed)
        record_row(f"event, free-tides, SNR {snr}", measure_run(table), target=TARGET)
        for surrogate in ("mu-tov", "tov"):
            options = {
                "source": "direct-eos",
                "surrogate": surrogate,
                "priors": DISTANT_PRIORS,
                "seed": args.seed,
            }
            table = cases.make_config(snr, cases.SLY, EVENT, **options)
            record_row(f"event, direct-eos with {surrogate}, SNR {snr}", measure_run(table), target=TARGET)
    record_row("event, direct-eos with tov, SNR 45, cold", measure_run(table, cold=True), target="≤ 45 s")
    start = time.process_time()
    popinfer.run(table, quiet=True)
    record_row(
        "event, direct-eos with tov, SNR 45, from Python", time.process_time() - start, target="≤ 10 s"
    )
    with tempfile.TemporaryDirectory() as directory:
        example = EXAMPLES / "gw270817.toml"
        usage = measure_popinfer("run", example, "--out", directory, f"--set=seed={args.seed}")
    record_row("examples/gw270817.toml", usage, target=TARGET)


def benchmark_sizes(args):
    def measure_size(low, samples, **options):
        tables = {"source": {"minimum_frequency": low}, "sampler": {"effective_samples": samples}}
        return measure_run(cases.make_config(25, event=EVENT, seed=args.seed, **tables), **options)

    job = "event, free-tides, SNR 25"
    small, default, large = measure_size(55, 200), measure_size(23, 2000), measure_size(14, 20_000)
    record_row(f"{job}, 16 s and 200 effective samples", small, target=TARGET)
    record_row(
        f"{job}, 16 s and 200 effective samples, cold", measure_size(55, 200, cold=True), target="≤ 45 s"
    )
    record_row(job, default, target=TARGET)
    record_row(f"{job}, cold", measure_size(23, 2000, cold=True), target="≤ 45 s")
    record_growth(f"{job}, to 512 s and 20,000 effective samples", default, large)
    record_row(
        f"{job}, 512 s and 20,000 effective samples, cold",
        measure_size(14, 20_000, cold=True),
        target="≤ 100 s, 2 GB",
    )
    table = cases.make_config(
        25, event={"noise": "gaussian"}, seed=args.seed, source={"minimum_frequency": 33}
    )
    record_row(f"{job}, chirp mass searched from 0.7 to 2.6", measure_run(table), target=TARGET)


def benchmark_peers(args):
    job = "event, free-tides, SNR 30"
    # bilby's relative binning needs a band that ends below the merger.
    options = {"event": {"noise": "gaussian"}, "source": {"maximum_frequency": 1400}, "seed": args.seed}
    table = cases.make_config(30, priors=cases.PEER_PRIORS, **options)
    usage = measure_run(table)
    with tempfile.TemporaryDirectory() as directory:
        cases.save_for_peer(table, strain := Path(directory, "strain.npz"), 2000)
        for peer, name, python, ratio in (
            ("cogwheel", "cogwheel", args.cogwheel, 10),
            ("nautilus", "bilby's relative binning with nautilus", args.bilby, 10),
            ("dynesty", "bilby's relative binning with dynesty", args.bilby, 50),
        ):
            if not python:
                record_skipped(f"{job}, compared with {name}", "the peer is not installed")
                continue
            files = [strain, Path(directory, f"{peer}.npz"), args.seed]
            if peer == "cogwheel":
                measure_process([python, cases.PEER, "cogwheel-setup", *files])
            peer_usage = measure_process([python, cases.PEER, peer, *files], 1.05 * ratio * usage.cpu)
            record_row(job, usage, peer_usage, name, f"≥ {ratio}×")


if __name__ == "__main__":
    args = parse_arguments(
        __doc__,
        parts="ours sizes peers",
        bilby=find_peer_python("nautilus"),
        cogwheel=find_peer_python("cogwheel"),
    )
    for part in args.parts.split():
        {"ours": benchmark_models, "sizes": benchmark_sizes, "peers": benchmark_peers}[part](args)
