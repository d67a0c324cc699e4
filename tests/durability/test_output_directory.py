"""Existing output is not reused for other inputs, replaced without --force, or damaged by a full disk."""

import errno
import os
import resource
import shutil

import pytest

import popinfer
from popinfer import UserError
from popinfer.utils.files import PARTIAL_PREFIX, make_file_stem
from tests.durability.processes import Command, assert_same_output, assert_undamaged, read_finished_files


def read_all_files(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name not in ("lock", "seconds")
    }


def change_one_sample(project):
    """Preserves the file's size and modification time."""
    path = project.root / "events" / "0.csv"
    old, text = path.stat(), path.read_text()
    path.write_text(f"{text[:7]}{(int(text[7]) + 1) % 10}{text[8:]}")
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


CHANGES = {
    "prior": lambda p: p.edit("config.toml", "Uniform(1, 3)", "Uniform(1, 4)"),
    "seed": lambda p: p.edit("config.toml", "\n", "seed = 2\n"),
    "option": lambda p: p.edit("config.toml", 'label = "first"', 'label = "first"\neffective_samples = 600'),
    "labels": lambda p: [p.edit("config.toml", f'"{label}"', f'"{label}2"') for label in ("first", "second")],
    "plugin's code": lambda p: p.edit("instrumented.py", "return values", "return 2 * values"),
    "one sample": change_one_sample,
    "one more event": lambda p: (p.root / "events" / "new.csv").write_text("a_1\n" + "0.2\n0.3\n0.4\n" * 30),
    "one event fewer": lambda p: (p.root / "events" / "0.csv").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_rejected_and_the_old_output_is_kept(project, change):
    project.run()
    before = read_all_files(project.out)
    CHANGES[change](project)
    with pytest.raises(UserError, match=r"different config, input or plugin.*another --out"):
        project.run()
    assert read_all_files(project.out) == before


def test_a_moved_project_is_still_the_same_analysis(project, tmp_path_factory):
    project.run(), project.pop_call_counts()
    moved = shutil.copytree(project.root, tmp_path_factory.mktemp("moved") / "études 2")
    shutil.rmtree(moved / "out" / ".popinfer")
    assert list(popinfer.run(moved / "config.toml", moved / "out", quiet=True)) == ["first", "second"]
    assert not project.pop_call_counts()


@pytest.mark.parametrize("name", ["second.nc", "comparison.nc", "calibration.nc", "report.html"])
def test_a_users_file_is_not_replaced(project, name):
    project.out.mkdir()
    (project.out / name).write_text("mine")
    for _ in range(2):
        with pytest.raises(UserError, match=f"{name} was not written by this analysis"):
            project.run()
    assert (project.out / name).read_text() == "mine"
    assert not project.pop_call_counts()


def test_weights_from_elsewhere_are_not_replaced(tmp_path):
    pytest.importorskip("tensorflow")
    (tmp_path / "beta-dnn.npz").write_text("mine")
    with pytest.raises(UserError, match=r"beta-dnn\.npz was not written"):
        popinfer.run({"task": "train", "estimator": [{"plugin": "beta-dnn"}]}, tmp_path, quiet=True)
    assert (tmp_path / "beta-dnn.npz").read_text() == "mine"


def test_a_deleted_result_is_recomputed_but_another_config_cannot_replace_the_report(project):
    project.run()
    for overrides in ({}, {"seed": 3}):
        for path in project.out.glob("*.nc"):
            path.unlink()
        if not overrides:
            assert list(project.run()) == ["first", "second"]
    with pytest.raises(UserError, match=r"report\.html was not written"):
        project.run(overrides=overrides)


def test_a_calibration_grows_but_never_shrinks(project):
    options = {"out": project.out, "quiet": True}
    popinfer.calibrate(project.config, 2, **options)
    assert popinfer.calibrate(project.config, 3, **options).attrs["trials"] == 3
    with pytest.raises(UserError, match="calibration of 3 trials"):
        popinfer.calibrate(project.config, 2, **options)


def test_partial_files_of_a_killed_run_are_removed(project):
    project.run()
    leftovers = [
        project.out / directory / f"{PARTIAL_PREFIX}1.nc" for directory in ("", "plots", ".popinfer")
    ]
    for path in leftovers:
        path.write_text("half")
    project.run()
    assert not any(path.exists() for path in leftovers)


def test_a_disk_that_fills_at_any_write_gives_a_clear_error_and_damages_nothing(project, monkeypatch):
    project.run("uninterrupted")
    remaining_writes, failure_count, files = 0, 0, {}

    def mock_fsync(_):
        nonlocal remaining_writes
        if (remaining_writes := remaining_writes - 1) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", mock_fsync)
    while True:
        remaining_writes = failure_count
        try:
            project.run()
            break
        except (UserError, popinfer.RunError) as error:
            assert "No space left on device. Check the directory's free space" in str(error)
        failure_count += 1
        files = assert_undamaged(project.out, files)
        assert not list(project.out.rglob(f"{PARTIAL_PREFIX}*"))
    assert failure_count > 3
    assert_same_output(project.out, project.root / "uninterrupted")


@pytest.mark.parametrize("has_empty_cache", [False, True], ids=["results", "compiled code"])
def test_the_command_exits_2_when_the_file_size_limit_is_exceeded(project, has_empty_cache):
    project.run()
    (project.out / "second.nc").unlink()
    before = read_all_files(project.out)
    with Command(
        *("run", project.config, "--out", project.out),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        # Python would otherwise leave truncated bytecode files.
        env=os.environ
        | {"PYTHONDONTWRITEBYTECODE": "1"}
        | ({"NUMBA_CACHE_DIR": str(project.root / "cache")} if has_empty_cache else {}),
    ) as command:
        assert command.wait_for_exit() == 2, command.output
    assert "cannot write" in command.output
    assert "free space" in command.output
    assert "Traceback" not in command.output
    assert read_all_files(project.out) == before
    project.run()
    assert len(read_finished_files(project.out)) == 2


def test_any_names_give_distinct_files_inside_the_directory(tmp_path):
    names = ["../x", "..", ".", "-rf", "a/b", "a%2Fb", "<script>", "é" * 200, "é" * 201, "/" * 100, "/" * 99]
    for name in names:
        (tmp_path / f"{make_file_stem(name)}.nc").touch(exist_ok=False)
    assert len(list(tmp_path.glob("[!.-]*.nc"))) == len(names)
