import gzip

import numpy as np
import pytest
from astropy import constants, units

import popinfer
from popinfer_stars.tables import list_lal_tables, load_lal_table
from tests.stars import references as ref


def predict_stars(**options):
    return popinfer.load("eos", "tabulated", **options).solver.predict([], [1.4])


@pytest.fixture
def lines():
    return gzip.decompress(list_lal_tables()["H4"].read_bytes()).decode().splitlines()


@pytest.mark.parametrize("name", ["H4", "APR4_EPP", "PCP_BSK24_BSK24"])
def test_fine_tables_match_lal(name):
    expected, max_mass = ref.solve_lal_family(name, None, [1.4])
    stars = predict_stars(name=name.lower())
    assert stars.lambdas[0] == pytest.approx(expected[0, 0], rel=2e-3)
    assert (stars.radii[0], stars.max_mass) == pytest.approx((expected[1, 0], max_mass), rel=5e-4)


@pytest.mark.parametrize("name", ["SLY", "SKA", "MS1B"])
def test_coarse_and_crustless_tables_match_scipy(name):
    table, eos = load_lal_table(name), popinfer.load("eos", "tabulated", name=name)
    is_increasing = np.diff(table.pressure, prepend=0) > 0
    pieces = ref.make_power_law_pieces(
        table.pressure[is_increasing] * ref.PRESSURE, table.energy[is_increasing] * ref.DENSITY
    )
    central_pressures, masses = ref.solve_tov_sequence(eos, [])
    mass, radius, deformability = ref.solve_star(pieces, central_pressures[(masses > 1.4).argmax()])
    stars = eos.solver.predict([], [mass])
    assert stars.radii[0] == pytest.approx(radius, rel=5e-4)
    assert stars.lambdas[0] == pytest.approx(deformability, rel=3e-3)


def test_compose_table_matches_its_published_curve(data):
    radius, mass, _ = np.loadtxt(data / "eos/compose_BSk24/eos.mr").T
    rows = np.flatnonzero((mass > 1) & (mass < 2.2) & (np.arange(len(mass)) < mass.argmax()))
    stars = popinfer.load("eos", "tabulated", files=[data / "eos/compose_BSk24/eos.thermo"]).solver.predict(
        [], mass[rows]
    )
    assert stars.max_mass == pytest.approx(mass.max(), rel=1e-3)
    np.testing.assert_allclose(stars.radii, radius[rows], rtol=3e-3)
    expected, _ = ref.solve_lal_family("PCP_BSK24_BSK24", None, mass[rows])
    np.testing.assert_allclose(stars.lambdas, expected[0], rtol=5e-3)


def test_rns_matches_lals_copy_of_fps(data):
    stars, expected = predict_stars(files=[data / "eos/rns/eosFPS"]), predict_stars(name="FPS")
    assert (stars.max_mass, stars.radii[0]) == pytest.approx((expected.max_mass, expected.radii[0]), rel=3e-3)


def test_a_set_is_a_discrete_prior():
    eos = popinfer.load("eos", "tabulated", name=["SLY", "H4"])
    assert eos.default_priors() == {"eos_index": "Categorical(2)"}
    radii = eos.solver.predict([[1], [0], [2], [0.5]], [1.4]).radii[:, 0]
    np.testing.assert_allclose(radii, [13.69, 11.73, np.nan, np.nan], rtol=5e-3)


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: "\ufeff" + "\r\n\r\n".join(",".join(row) for row in rows),
        lambda rows: "H4\npressure;energy\n" + "\n".join(";".join(row).replace(".", ",") for row in rows),
        lambda rows: "\n".join('"{}", "{}" # note'.format(*row).replace("e-", "D-") for row in rows),
    ],
)
def test_text_format_variants_are_read(save, lines, tmp_path):
    (tmp_path / "eos.csv").write_text(save([line.split() for line in lines]), encoding="utf-8")
    assert predict_stars(files=[tmp_path / "eos.csv"]).radii == pytest.approx(
        predict_stars(name="H4").radii, rel=1e-5
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda lines: [*lines[:99], lines[100], lines[99], *lines[101:]], "line 101 .* monotonic"),
        (lambda lines: [*lines[:50], "-1e-12 1e-10", *lines[50:]], "line 51 .* negative"),
        (lambda lines: [*lines[:50], "1e-12 n/a", *lines[50:]], "line 51.* blank or NaN"),
        (lambda lines: [" ".join(line.split()[::-1]) for line in lines], "implausible"),
        (
            lambda lines: [" ".join(str(1e6 * float(x)) for x in line.split()) for line in lines],
            "implausible",
        ),
        (lambda lines: lines[:-1] + lines[-1].split()[:1], "line 664 .* truncated"),
        (lambda lines: [line for line in lines if float(line.split()[1]) > 2e-10], "truncated.* crust"),
        (lambda lines: ["700", *(f"{line} 1 1" for line in lines)], "starts with 700.* 664"),
        (lambda lines: [], "no rows of numbers"),
    ],
)
def test_invalid_table_error_names_the_line_or_cause(corrupt, message, lines, tmp_path):
    (tmp_path / "eos.dat").write_text("\n".join(corrupt(lines)))
    with pytest.raises(popinfer.UserError, match=message):
        predict_stars(files=[tmp_path / "eos.dat"])


def test_unknown_name_suggests_the_closest_match():
    with pytest.raises(popinfer.UserError, match="Did you mean 'MPA1'"):
        predict_stars(name="MPA")


def test_every_lal_name_gives_stars():
    names = list(list_lal_tables())
    eos = popinfer.load("eos", "tabulated", name=names)
    radii = eos.solver.predict(np.arange(len(names))[:, None], [1.0]).radii
    assert len(names) > 140
    assert ((radii > 7) & (radii < 17)).all()


@pytest.mark.parametrize("name", ["SLY", "PCP_BSK24_BSK24", "SKA_BSK24", "ABHT_QMC_RMF1_META", "H6"])
def test_a_lal_file_equals_its_name(name):
    by_file, by_name = predict_stars(files=[list_lal_tables()[name]]), predict_stars(name=name)
    assert (by_file.max_mass, *by_file.lambdas) == pytest.approx(
        (by_name.max_mass, *by_name.lambdas), rel=1e-3
    )


def save_h4(path, lines, header, pressure_unit, energy_unit):
    """Write a row number, energy density and pressure, converted by astropy."""
    pressure, energy = np.loadtxt(lines).T * units.m**-2

    def convert(values, unit):
        factors = [1, constants.c**2 / constants.G, constants.c**4 / constants.G]
        return next((values * f).to_value(unit) for f in factors if (values * f).unit.is_equivalent(unit))

    columns = [
        np.geomspace(1e-9, 2, len(energy)),
        convert(energy, energy_unit),
        convert(pressure, pressure_unit),
    ]
    np.savetxt(path, np.column_stack(columns), header=header)
    return path


NAMES = ["density", "energy_density", "pressure"]


@pytest.mark.parametrize(
    ("header", "pressure_unit", "energy_unit", "options"),
    [
        ("n[fm^-3] e[MeV/fm^3] P[MEV/FM^3]", "MeV/fm3", "MeV/fm3", {}),
        ("n (1/fm³)  ε (MeV fm⁻³)  P (MeV/fm³)", "MeV/fm3", "MeV/fm3", {"units": "cgs"}),
        ("rho[g/cm3] eps[g/cm3] P[dyne/cm2]", "dyn/cm2", "g/cm3", {}),
        ("n e[km^-2] p[Pa]", "Pa", "km-2", {}),
        ("baryon_density energy_densityc2 pressurec2", "g/cm3", "g/cm3", {}),
        ("n e p", "MeV/fm3", "MeV/fm3", {"units": "nuclear"}),
        ("", "dyn/cm2", "g/cm3", {"units": "cgs", "columns": NAMES}),
        ("", "g/cm3", "erg/cm3", {"units": "cgs", "columns": NAMES}),
        ("", "m-2", "m-2", {"units": "geometrized", "columns": NAMES}),
        (
            "x rho p",
            "MeV/fm3",
            "MeV/fm3",
            {"units": "nuclear", "rename": {"rho": "energy_density"}, "ignore_columns": ["x"]},
        ),
    ],
)
def test_units_and_columns(header, pressure_unit, energy_unit, options, lines, tmp_path):
    path = save_h4(tmp_path / "eos.dat", lines, header, pressure_unit, energy_unit)
    assert predict_stars(files=[path], **options).lambdas == pytest.approx(
        predict_stars(name="H4").lambdas, rel=1e-3
    )


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("", {"units": "nuclear"}, "columns = "),
        ("n e p", {}, 'units = "nuclear"'),
        ("n e p", {"units": "cgs"}, "implausible"),
        ("n p e", {"units": "nuclear"}, "implausible"),
        ("n rho p", {"units": "nuclear"}, "lacks energy_density"),
        ("x e p", {"units": "nuclear"}, 'ignore_columns = ."x"'),
        ("n e[km] p[km]", {}, "not a unit of pressure"),
    ],
)
def test_ambiguous_units_and_columns_are_rejected(header, options, message, lines, tmp_path):
    path = save_h4(tmp_path / "eos.dat", lines, header, "MeV/fm3", "MeV/fm3")
    with pytest.raises(popinfer.UserError, match=message):
        predict_stars(files=[path], **options)
