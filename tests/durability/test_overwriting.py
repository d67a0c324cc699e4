"""No command replaces a user's file, or an edited one, without `force`."""

import shutil

import pytest
from typer.testing import CliRunner

import popinfer
from popinfer import UserError
from popinfer.cli.app import app
from popinfer.export import export_result
from popinfer.plugin import public_data
from popinfer.results.storage import read_result, write_result

USER_TEXT = "the user's work"


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(USER_TEXT)
    return path


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def remove_checksums(directory):
    """The layout that 0.2.0 writes."""
    (directory / ".popinfer" / "checksums").unlink()


def test_run_fails_before_sampling_and_force_replaces_only_outputs(project):
    corner, result, unrelated = (
        write_user_file(project.out / name) for name in ("plots/corner.svg", "first.nc", "plots/figure.svg")
    )
    with pytest.raises(UserError, match=r"corner\.svg was not written.*--force"):
        project.run()
    assert corner.read_text() == result.read_text() == USER_TEXT
    assert not project.pop_call_counts()
    assert invoke_cli("run", project.config, "--out", project.out, "--force").exit_code == 0
    assert "<svg" in corner.read_text()
    project.pop_call_counts(), project.run()
    assert not project.pop_call_counts()
    assert unrelated.read_text() == USER_TEXT
    with pytest.raises(UserError, match="different config"):
        project.run(overrides={"seed": 2}, force=True)


def test_a_conflict_found_after_sampling_keeps_the_file_and_the_results(project):
    plot = write_user_file(project.out / "plots" / "bands-a_1.svg")
    with pytest.raises(popinfer.RunError, match=r"bands-a_1\.svg was not written"):
        project.run()
    assert plot.read_text() == USER_TEXT
    plot.unlink(), project.pop_call_counts(), project.run()
    assert not project.pop_call_counts()


def test_edited_outputs_are_listed_and_kept(project):
    project.run()
    paths = [project.out / name for name in ("comparison.nc", "report.html", "plots/bands-a_1.svg")]
    comparison = read_result(paths[0])
    comparison.attrs["comment"] = USER_TEXT
    write_result(comparison, paths[0])
    for path in paths[1:]:
        path.write_bytes(path.read_bytes() + b"<!-- edited -->")
    expected = [path.read_bytes() for path in paths]
    with pytest.raises(UserError, match=r"comparison\.nc .*report\.html, .*bands-a_1\.svg"):
        project.run()
    assert [path.read_bytes() for path in paths] == expected


def test_output_without_checksums_is_recognised_by_its_report(project):
    project.run()
    remove_checksums(project.out)
    project.run()
    remove_checksums(project.out)
    corner = shutil.copy(project.out / "plots" / "bands-a_1.svg", project.out / "plots" / "corner.svg")
    corner.write_bytes(corner.read_bytes()[:300])
    with pytest.raises(UserError, match=r"corner\.svg was not written"):
        project.run()
    corner.unlink(), remove_checksums(project.out), write_user_file(project.out / "report.html")
    with pytest.raises(UserError, match=r"report\.html was not written"):
        project.run()


def test_calibrate_and_compare_need_force(project):
    project.run()
    results = [project.out / "first.nc", project.out / "second.nc"]
    commands = {
        "calibration.nc": lambda out, **options: popinfer.calibrate(
            project.config, 1, out, quiet=True, **options
        ),
        "comparison.nc": lambda out, **options: popinfer.compare(results, out, **options),
    }
    for name, command in commands.items():
        path = write_user_file(project.root / name.removesuffix(".nc") / name)
        with pytest.raises(UserError, match="--force"):
            command(path.parent)
        assert path.read_text() == USER_TEXT
        command(path.parent, force=True)
        assert path.read_bytes().startswith(b"\x89HDF")


def test_export_replaces_only_the_same_export(project):
    project.run()
    result, event_file = project.out / "first.nc", project.root / "events" / "0.csv"
    expected = event_file.read_bytes()
    with pytest.raises(UserError, match=r"0\.csv exists.*--force"):
        export_result(result, "csv", event_file)
    assert event_file.read_bytes() == expected
    assert invoke_cli("export", result, "--out", event_file, "--force").exit_code == 0
    assert event_file.read_text().startswith("alpha_chi")
    for format, name in [("csv", "a.csv"), ("bilby", "a.json"), ("bilby", "a.hdf5"), ("popsummary", "a.h5")]:
        for _ in range(2):
            export_result(result, format, project.root / name)
        with pytest.raises(UserError, match="--force"):
            export_result(project.out / "second.nc", format, project.root / name)


def test_data_needs_force(tmp_path, monkeypatch):
    monkeypatch.setattr(
        public_data, "fetch_file", lambda file, directory: (directory / file.relative_path).unlink()
    )
    public_file = next(file for file in public_data.list_public_files() if file.sha256)
    path = write_user_file(tmp_path / public_file.relative_path)
    with pytest.raises(UserError, match="--force"):
        invoke_cli("data", public_file.name, "--out", tmp_path)
    assert path.read_text() == USER_TEXT
    invoke_cli("data", public_file.name, "--out", tmp_path, "--force")
    assert not path.exists()


def test_init_needs_force(tmp_path):
    config = write_user_file(tmp_path / "quickstart.toml")
    with pytest.raises(UserError, match="--force"):
        invoke_cli("init", "--out", tmp_path)
    assert config.read_text() == USER_TEXT
    invoke_cli("init", "--out", tmp_path, "--force")
    assert "[simulation]" in config.read_text()
