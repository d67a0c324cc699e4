import numpy as np

from popinfer.cli.inspection import inspect_file
from tests.catalog.helpers import simulate_binary, write_csv, write_hdf5, write_metafile
from tests.catalog.test_formats import write_event_result


def inspect_as_text(path):
    return " ".join(" ".join(inspect_file(path)).split())


def test_a_table_shows_what_it_holds_and_what_a_config_must_add(tmp_path, cli):
    columns = {"event": ["\x1b[2J", "b", "b"], "m1": [9.0, 10, 11], "A_1": [0.5, 1.2, np.inf], "z": [0.1] * 3}
    run = cli("inspect", write_csv(tmp_path / "é 1.csv", columns))
    text = " ".join(run.stdout.split())
    assert run.returncode == 0
    assert "\x1b" not in text
    for fragments in (
        "2 events, 1 to 2 samples each",
        "mass_1 9.1 10 10.9 called m1; frame not stated",
        "1 not finite; 1 out of range",
        "Sampling prior: not in the file",
        "luminosity_distance",
    ):
        assert fragments in text


def test_blank_cells_are_counted_and_unknown_columns_named(tmp_path):
    path = write_csv(tmp_path / "e.csv", {"z": [0.1, 0.2, 0.3], "dist": [1, np.nan, np.nan], "w": [1, 2, 3]})
    assert all(
        fragments in inspect_as_text(path) for fragments in ("2 blank or NaN", 'ignore_columns = ["w"]')
    )


def test_an_array_shows_its_columns_and_how_to_name_them(tmp_path):
    np.save(tmp_path / "e.npy", np.full((50, 2), [0.25, 3]))
    text = inspect_as_text(tmp_path / "e.npy")
    assert all(
        fragments in text for fragments in ("50 samples", 'columns = ["NAME", "NAME"]', "column_2 3 3 3")
    )


def test_a_metafile_shows_its_labels_and_priors(tmp_path, rng):
    priors = {"a_1": "Uniform(0, 0.99)", "a_2": "Interped(xx=[0, 1], yy=[1, 2])"}
    text = inspect_as_text(
        write_metafile(tmp_path / "e.h5", {"A": simulate_binary(rng), "B": simulate_binary(rng)}, priors)
    )
    assert all(
        fragments in text for fragments in ("Analyses: A, B", "frame: detector", "a_1 ~ Uniform", "Interped")
    )


def test_injections_show_their_totals(tmp_path):
    path = write_hdf5(tmp_path / "i.h5", {"redshift": [0.1, 0.2], "prior": [1.0, 2.0]}, total_generated=1000)
    assert "2 found of 1,000" in inspect_as_text(path)


def test_a_result_shows_its_posterior_and_convergence_status(tmp_path):
    text = inspect_as_text(
        write_event_result(tmp_path / "e.nc", converged=False, problems=["Too few draws."])
    )
    assert all(
        fragments in text for fragments in ("converged: no", "Too few draws.", "tilt_1 ~ Sine(", "mass_1 3")
    )
