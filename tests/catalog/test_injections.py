"""Every layout of injections must give the detected fraction that is known in closed form."""

import h5py
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

from popinfer.catalog import SelectionConfig
from tests.catalog.helpers import SEVEN, SPINS, assert_rejected, catalog, to_records, write_csv, write_hdf5

SIZE, YEAR = 20_000, 365.25 * 86400
rng = np.random.default_rng(3)
M1 = rng.uniform(10, 50, SIZE)
M2, Z = M1 * rng.random(SIZE), rng.uniform(0.1, 1.1, SIZE)
A, COS = rng.random((2, SIZE)), rng.uniform(-1, 1, (2, SIZE))
PHI, SIN = rng.uniform(0, 2 * np.pi, (2, SIZE)), np.sqrt(1 - COS**2)
FOUND = Z < 0.6
"""The draw density is 1/160 in the seven coordinates, and half of any population flat in z is found."""

MASSES = {"mass1_source": M1, "mass2_source": M2}
CARTESIAN = {
    f"spin{i + 1}{axis}": A[i] * part[i]
    for i in (0, 1)
    for axis, part in zip("xyz", (SIN * np.cos(PHI), SIN * np.sin(PHI), COS), strict=True)
}
POLAR = {
    f"spin{i + 1}_{name}": values[i]
    for i in (0, 1)
    for name, values in (("magnitude", A), ("polar_angle", np.arccos(COS)), ("azimuthal_angle", PHI))
}
CARTESIAN_PDF = 1 / (40 * M1) / np.prod(4 * np.pi * A**2, axis=0)
IFAR = np.where(FOUND, 5.0, 0.2)
EVEN = np.arange(SIZE) % 2 == 0
PLAIN = {"mass_1_source": M1, "mass_ratio": M2 / M1, "redshift": Z, "prior": np.full(SIZE, 1 / 160)}
PLAIN |= dict(zip(SPINS, [*A, *COS], strict=True))


def compute_density(columns):
    """A population, in any subset of the seven coordinates."""
    shapes = {"mass_1_source": lambda m: m / 1200, "mass_ratio": lambda q: 2 * q, "redshift": np.ones_like}
    shapes |= dict.fromkeys(SPINS[:2], lambda a: 2 - 2 * a) | dict.fromkeys(SPINS[2:], lambda c: (1 + c) / 2)
    return np.prod([shapes[name](values) for name, values in columns.items()], axis=0)


def compute_fraction(requested=SEVEN, **table):
    found = SelectionConfig.from_table(table).load().table(requested)
    return np.sum(compute_density(found.columns) * np.exp(found.log_weights - found.log_prior))


def compute_direct_sum(requested=SEVEN, found=FOUND):
    draw = 1 / 40 / 2 ** sum(name.startswith("cos") for name in requested)
    return np.sum(compute_density({name: PLAIN[name] for name in requested})[found]) / draw / SIZE


def o3(path, **changes):
    columns = MASSES | CARTESIAN | {"redshift": Z, "sampling_pdf": CARTESIAN_PDF, "optimal_snr_net": 6 / Z}
    columns |= {"ifar_gstlal": IFAR * EVEN, "ifar_cwb": np.where(EVEN, np.nan, IFAR)} | changes
    write_hdf5(path, {f"injections/{name}": v for name, v in columns.items() if v is not None})
    with h5py.File(path, "a") as file:
        file["injections"].attrs.update(total_generated=SIZE, analysis_time_s=2 * YEAR)
    return path


def write_o1_to_o3(path):
    """O1 has no searches, and O3 must not be found by its SNR."""
    weights = np.where(EVEN, 0.5, 3.0)
    return o3(
        path,
        name=np.where(EVEN, b"o3", b"o1"),
        ifar_cwb=np.zeros(SIZE),
        optimal_snr_net=np.where(EVEN, 99, 6 / Z),
        mixture_weight=weights,
        sampling_pdf=CARTESIAN_PDF * weights,
    )


def write_o4(path, columns, **attributes):
    searches = {"o4a_gstlal_far": np.where(EVEN, 1 / IFAR, np.inf), "weights": np.full(SIZE, 1.0)}
    searches["semianalytic_observed_phase_maximized_snr_net"] = np.where(EVEN, 0, 6 / Z)
    totals = {"total_generated": SIZE, "total_analysis_time": 2 * YEAR} | attributes
    return write_hdf5(path, {"events": to_records(MASSES | searches | columns)}, **totals)


def make_joint_columns(spins, pdf):
    return {"redshift": Z, **spins, "_".join(["lnpdraw", *MASSES, "redshift", *spins]): np.log(pdf)}


FACTORED = {
    "z": Z,
    **CARTESIAN,
    "lnpdraw_mass1_source": np.full(SIZE, -np.log(40)),
    "lnpdraw_mass2_source_GIVEN_mass1_source": -np.log(M1),
    "lnpdraw_inclination": np.full(SIZE, 7.0),
    **dict.fromkeys(("lnpdraw_z", "lnpdraw_spin1_magnitude", "lnpdraw_spin2_magnitude"), np.zeros(SIZE)),
    **{f"lnpdraw_spin{i + 1}_polar_angle": np.log(SIN[i] / 2) for i in (0, 1)},
}
LVK_WRITERS = {
    "O3": o3,
    "O1 to O3": write_o1_to_o3,
    "O4, Cartesian": lambda path: write_o4(path, make_joint_columns(CARTESIAN, CARTESIAN_PDF)),
    "O4, polar": lambda path: write_o4(
        path, make_joint_columns(POLAR, np.prod(SIN / (4 * np.pi), axis=0) / (40 * M1))
    ),
    "O4, factored": lambda path: write_o4(path, FACTORED),
}


def select_found(columns=PLAIN):
    return {name: values[FOUND] for name, values in columns.items()}


def test_the_direct_sum_is_the_closed_form():
    assert compute_direct_sum() == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize("requested", [SEVEN, SEVEN[:5], SEVEN[:3]], ids=["all", "no tilts", "no spins"])
@pytest.mark.parametrize("layout", LVK_WRITERS)
def test_the_lvks_layouts_need_no_config(layout, requested, tmp_path):
    path = LVK_WRITERS[layout](tmp_path / "set.hdf5")
    assert compute_fraction(requested, injections=path) == pytest.approx(
        compute_direct_sum(requested), rel=1e-9
    )
    assert SelectionConfig(injections=path).load().analysis_time == pytest.approx(2)


def test_thresholds_choose_what_is_found(tmp_path):
    path = o3(tmp_path / "o3.hdf5")
    assert compute_fraction(injections=path, far_threshold=10) == pytest.approx(
        compute_direct_sum(found=Z > 0)
    )
    assert compute_fraction(injections=path, snr_threshold=20) == pytest.approx(
        compute_direct_sum(found=Z < 0.3)
    )
    assert_rejected(
        lambda: compute_fraction(injections=path, far_threshold=0.01), "no injection has FAR < 0.01"
    )
    mixture = write_o1_to_o3(tmp_path / "mixture.hdf5")
    expected = compute_direct_sum(found=np.where(EVEN, FOUND, Z < 0.3))
    assert compute_fraction(injections=mixture, snr_threshold=20) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("column", "threshold"),
    [
        ({"FAR": 1 / IFAR}, {"far_threshold": 1}),
        ({"ifar": IFAR}, {"far_threshold": 1}),
        ({"snr": 6 / Z}, {"snr_threshold": 10}),
    ],
)
def test_a_table_with_search_results_needs_its_threshold(column, threshold):
    table = {"samples": PLAIN | column, "total_generated": SIZE}
    assert compute_fraction(**table, **threshold) == pytest.approx(compute_direct_sum())
    assert_rejected(lambda: compute_fraction(**table), *threshold)


def test_totals_come_from_wherever_a_file_can_hold_them(tmp_path):
    total = {"total_generated": SIZE}
    for table in (
        {"injections": write_hdf5(tmp_path / "a.h5", select_found() | total)},
        {"injections": write_hdf5(tmp_path / "b.h5", select_found(), **total)},
        {"injections": write_csv(tmp_path / "c.csv", select_found() | total)},
        {"samples": PLAIN | total | {"found": FOUND}},
    ):
        assert compute_fraction(**table) == pytest.approx(compute_direct_sum())


def test_a_density_in_the_detector_frame_is_converted():
    astropy_cosmology = FlatLambdaCDM(67.74, 0.3075)
    near, distance, far = (astropy_cosmology.luminosity_distance(Z + step).value for step in (-1e-5, 0, 1e-5))
    pdf = 1 / (40 * M1) / (1 + Z) ** 2 / ((far - near) / 2e-5)
    columns = {"mass_1": M1 * (1 + Z), "mass_2": M2 * (1 + Z), "luminosity_distance": distance, "prior": pdf}
    found = compute_fraction(SEVEN[:3], samples=select_found(columns), frame="detector", total_generated=SIZE)
    assert found == pytest.approx(compute_direct_sum(SEVEN[:3]), rel=1e-4)


def test_a_density_may_be_stated():
    prior = {
        "mass_1_source": "Uniform(10, 50)",
        "mass_ratio": "Uniform(0, 1)",
        "redshift": "Uniform(0.1, 1.1)",
    }
    columns = select_found({name: PLAIN[name] for name in prior})
    assert compute_fraction(SEVEN[:3], samples=columns, prior=prior, total_generated=SIZE) == pytest.approx(
        compute_direct_sum(SEVEN[:3])
    )


@pytest.mark.parametrize(
    ("changes", "table", "requested", "fragments"),
    [
        ({}, {"total_generated": None}, SEVEN, "lacks total_generated"),
        ({}, {"total_generated": 100}, SEVEN, "found or not"),
        ({}, {"analysis_time": 6e7}, SEVEN, "not in years"),
        ({}, {"far_threshold": 1}, SEVEN, "no far or ifar column"),
        ({}, {"prior": {"preset": "GWTC-1"}}, SEVEN, "preset"),
        ({}, {}, SPINS, "no model describes"),
        ({"prior": None}, {}, SEVEN, "drawn from is unknown"),
        ({"mass_1_source": None, "mass_1": M1}, {}, SEVEN, "which frame"),
        ({"mass_2_source": M2}, {}, SEVEN, "coordinates = [...]"),
        ({"prior": np.where(Z[FOUND][4] == Z, 0, 1.0)}, {}, SEVEN, "injection 5: prior is 0"),
        (dict.fromkeys(SPINS), {}, SEVEN, "'a_1'"),
    ],
)
def test_injections_with_incomplete_metadata_are_rejected_by_name(
    changes, table, requested, fragments, tmp_path
):
    columns = {name: values for name, values in (PLAIN | changes).items() if values is not None}
    path = write_hdf5(tmp_path / "mine.h5", select_found(columns))
    assert_rejected(
        lambda: compute_fraction(requested, injections=path, **{"total_generated": SIZE} | table),
        "mine.h5",
        fragments,
    )


def test_an_lvk_file_without_its_density_is_rejected(tmp_path):
    assert_rejected(
        lambda: compute_fraction(injections=o3(tmp_path / "a.h5", sampling_pdf=None)), "a.h5", "draw density"
    )
    assert_rejected(
        lambda: compute_fraction(injections=write_o4(tmp_path / "b.h5", {"z": Z})), "b.h5", "draw density"
    )


def test_injections_are_not_read_as_an_event(tmp_path):
    assert_rejected(lambda: catalog(o3(tmp_path / "o3.hdf5")), "[selection]")
