"""The benchmarks cover every task and plugin, and rank their rows correctly. Nothing here is timed."""

import numpy as np
import pytest

from popinfer.plugin import registry
from popinfer.tasks.config import TASKS, read_config
from tests.benchmarks import _table
from tests.benchmarks._cases import CASES
from tests.benchmarks._formats import FORMATS
from tests.benchmarks._table import Cost, Row
from tests.benchmarks.sweep import write_config

BUILT_IN = [entry for entry in registry.discover_plugins().registrations if entry.distribution == "popinfer"]


def test_the_sweep_runs_every_task_and_plugin(tmp_path):
    tasks, covered = set(), set()
    for index, case in enumerate(CASES.values()):
        config = write_config(case, case.small_size, 1, tmp_path / str(index))
        task = read_config(config).task
        tasks.add(task.task)
        for kind in registry.KINDS:
            if kind in task.model_fields_set:
                selected = getattr(task, kind)
                covered |= {
                    (kind, each.plugin) for each in (selected if isinstance(selected, list) else [selected])
                }
    assert tasks == set(TASKS)
    assert covered == {(entry.kind, entry.name) for entry in BUILT_IN if entry.kind != "reader"}


def test_every_reader_has_a_benchmark():
    assert {each.reader for each in FORMATS} == {entry.name for entry in BUILT_IN if entry.kind == "reader"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ours": Cost(5e-5), "target": "≤ 25 µs"}, 2),
        ({"ours": Cost(60), "target": "≤ 2 minutes"}, 0.5),
        ({"ours": Cost(5, 3), "target": "≤ 10 s, 2 GB"}, 1.5),
        ({"ours": Cost(1), "peer": Cost(500), "target": "≤ 10 s, ≥ 1,000×"}, 2),
        ({"ours": Cost(1), "peer": Cost(1)}, 2),
        ({"ours": Cost(1), "peer": Cost(1), "target": "none"}, 0),
        ({"ours": Cost(1), "target": "2,000 samples"}, 0),
        ({"ours": Cost(24), "smaller": Cost(1), "factor": 10}, 2),
        ({"ours": Cost(1, 36), "smaller": Cost(1, 1), "factor": 10}, 3),
        ({"failed": True}, np.inf),
    ],
)
def test_ratio_of_cost_to_target(fields, expected):
    assert Row("module", 1, "job", **fields).compute_target_ratio() == pytest.approx(expected)


def test_a_later_row_replaces_an_earlier_one_and_misses_rank_first(tmp_path):
    path = tmp_path / "rows.jsonl"
    for job, seconds in ("fixed", 50), ("slow", 20), ("fixed", 5):
        Row("module", 1, job, Cost(seconds), target="≤ 10 s").save(path)
    assert _table.format_markdown(_table.load_rows(path), ranked_count=5).splitlines()[-2:] == [
        "| 2.00 | module | slow | **20 s** |  |  | ≤ 10 s |",
        "| 0.50 | module | fixed | 5 s |  |  | ≤ 10 s |",
    ]


def test_a_rerun_drops_the_old_rows_only_once_it_has_ended(tmp_path):
    path = tmp_path / "rows.jsonl"
    for module, job in ("a", "old"), ("b", "other"), ("a", _table.FINAL_JOB), ("a", "new"):
        Row(module, 1, job, Cost(1)).save(path)
    assert {row.job for row in _table.load_rows(path)} == {"old", "new", "other", _table.FINAL_JOB}
    Row("a", 1, _table.FINAL_JOB, Cost(1)).save(path)
    assert {row.job for row in _table.load_rows(path)} == {"new", "other", _table.FINAL_JOB}


def test_rows_that_name_a_column_share_a_line():
    rows = [Row("a", 1, "job", Cost(seconds), target="≤ 3 s", column=f"{seconds}") for seconds in (1, 5)]
    assert _table.format_grid(rows).splitlines() == [
        "| job | 1 | 5 |",
        "|---|---|---|",
        "| job | 1 s | **5 s** |",
    ]
