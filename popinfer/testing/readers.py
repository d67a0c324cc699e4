"""Conformance of readers."""

import tempfile
from pathlib import Path

import numpy as np

from popinfer.catalog.reader import Reader, Samples
from popinfer.testing.assertions import (
    are_close,
    assert_picklable,
    assert_shape,
    assert_that,
    report_plugin_name,
)


@report_plugin_name
def check_reader(reader: Reader, file: str | Path) -> None:
    """Check that the columns of `file` load singly and together, and that random bytes are not recognised."""
    path = Path(file)
    assert_that(reader.recognises(path), f"does not recognise {path}.")
    labels: list[str | None] = [*reader.labels(path)]
    for label in labels or [None]:
        sample_sets = reader.read(path, label)
        assert_that(len(sample_sets), f"finds no samples in {path}.")
        for samples in sample_sets:
            _check_samples(samples)
    with tempfile.TemporaryDirectory() as directory:
        noise = Path(directory, path.name)
        noise.write_bytes(bytes(64) + np.random.default_rng(0).bytes(4096))
        assert_that(
            not reader.recognises(noise),
            "recognises random bytes. Detect the format from the file's content, not its name.",
        )
    assert_picklable(reader)


def _check_samples(samples: Samples) -> None:
    assert_that(len(samples.columns), "lists no columns.")
    last_name = samples.columns[-1]
    single_column, all_columns = samples.load([last_name]), samples.load(samples.columns)
    assert_that(
        set(single_column) == {last_name},
        f"loads {', '.join(single_column)} when asked for {last_name} only.",
    )
    assert_that(set(all_columns) == set(samples.columns), "does not load the columns that it lists.")
    row_count = np.size(single_column[last_name]) if samples.counts is None else int(np.sum(samples.counts))
    for name, values in all_columns.items():
        assert_shape(values, (row_count,), f"the column {name}")
    assert_that(
        are_close(single_column[last_name], all_columns[last_name], 0),
        f"returns different values of {last_name} on a second load.",
    )
    if samples.counts is not None:
        assert_that(
            len(samples.counts) == (len(samples.names) or 1), "does not give one count for each event."
        )
