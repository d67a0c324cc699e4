"""`tov` against LAL on prior draws. Where they differ, scipy is the reference."""

import itertools
import sys

import numpy as np

import popinfer
from popinfer.priors import Priors
from tests.benchmarks.harness import parse_arguments
from tests.stars import references as ref

PIECES = {"piecewise-polytrope": ref.make_polytrope_pieces, "spectral": ref.make_spectral_pieces}
# The tolerances of Λ, radius and maximum mass.
TOLERANCES = {"piecewise-polytrope": (2e-3, 5e-4, 5e-4), "spectral": (3e-3, 5e-4, 5e-4)}
QUANTITIES = "Λ", "radius", "maximum mass"


def compare_with_scipy(eos, parameters, pieces, central_pressure):
    mass, radius, deformability = ref.solve_star(pieces, central_pressure)
    predicted = eos.solver.predict(parameters, [mass])
    return abs(predicted.lambdas[0] / deformability - 1), abs(predicted.radii[0] / radius - 1)


def compare_with_lal(lal_name, draws, rng, stars_per_draw=8):
    name = lal_name.partition(",")[0]
    eos, tolerances = popinfer.load("eos", name), TOLERANCES[name]
    parameters = ref.draw_prior_parameters(eos, draws, rng)
    max_mass = eos.solver.predict(parameters, []).max_mass
    masses = np.linspace(1, 0.98 * max_mass, stars_per_draw, axis=1)
    predicted = eos.solver.predict(parameters, masses)
    stars, lal_max_mass = map(
        np.array, zip(*ref.solve_lal_families(lal_name, parameters, masses), strict=True)
    )
    differences = [
        abs(predicted.lambdas / stars[:, 0] - 1),
        abs(predicted.radii / stars[:, 1] - 1),
        abs(max_mass / lal_max_mass - 1),
    ]
    disputed = [~(values <= tolerance) for values, tolerance in zip(differences, tolerances, strict=True)]
    scipy_errors = [[0.0], [0.0], [0.0]]
    for row in np.flatnonzero((disputed[0] | disputed[1]).any(axis=1) | disputed[2]):
        pieces = PIECES[name](*parameters[row])
        central_pressures, sequence = ref.solve_tov_sequence(eos, parameters[row])
        for star in np.flatnonzero(disputed[0][row] | disputed[1][row]):
            central_pressure = stars[row, 2, star]
            # Where LAL has no star, or one far from tov's, its central pressure may not be of this mass.
            if not differences[0][row, star] < 0.02:
                central_pressure = central_pressures[(sequence >= masses[row, star]).argmax() - 1]
            for errors, error in zip(
                scipy_errors, compare_with_scipy(eos, parameters[row], pieces, central_pressure), strict=False
            ):
                errors.append(error)
        if disputed[2][row]:
            scipy_errors[2].append(
                abs(max_mass[row] / ref.find_peak_mass(pieces, central_pressures[sequence.argmax()]) - 1)
            )
    print(
        f"{lal_name}: {draws:,} draws of {stars_per_draw} stars; LAL failed on {np.isnan(lal_max_mass).sum()}"
    )
    for quantity, values, dispute, errors in zip(
        QUANTITIES, differences, disputed, scipy_errors, strict=True
    ):
        print(
            f"  {quantity}: median difference {np.nanmedian(values):.4%}, largest {np.nanmax(values):.3%}; "
            f"{dispute.mean():.2%} disputed or missing in LAL, "
            f"of which the worst is {np.max(errors):.4%} from scipy"
        )
    return all(
        np.max(errors) <= tolerance for errors, tolerance in zip(scipy_errors, tolerances, strict=True)
    )


def measure_lal_resampling_error(draws, rng):
    """The change in LAL's spectral Λ when its e(p) is resampled on a fine table."""
    eos = popinfer.load("eos", "spectral")
    parameters = ref.draw_prior_parameters(eos, draws, rng)
    masses = np.linspace(1, 0.98 * eos.solver.predict(parameters, []).max_mass, 3, axis=1)
    coarse, fine = (
        np.array([stars[0] for stars, _ in ref.solve_lal_families(name, parameters, masses)])
        for name in ("spectral", "spectral, resampled")
    )
    differences = abs(coarse / fine - 1)
    print(f"LAL's spectral model against itself, resampled: {draws} draws")
    print(f"  Λ: median difference {np.nanmedian(differences):.4%}, largest {np.nanmax(differences):.3%}")


def check_sound_speed_family(draws, rng, phase_transition):
    """LAL has no such family. Stars are taken on the first branch to reach their mass."""
    eos = popinfer.load("eos", "sound-speed", phase_transition=phase_transition)
    errors = []
    for parameters in ref.draw_prior_parameters(eos, draws, rng):
        pieces = ref.make_sound_speed_pieces(np.geomspace(1.5, 10, 5), parameters[:5], *parameters[5:])
        central_pressures, masses = ref.solve_tov_sequence(eos, parameters)
        first = (masses == np.maximum.accumulate(masses)) & (masses > 1) & (masses < 0.98 * masses.max())
        central_pressure = central_pressures[
            rng.choice(np.flatnonzero(first & np.roll(first, 1) & np.roll(first, -1)))
        ]
        max_mass = eos.solver.predict(parameters, []).max_mass / ref.find_peak_mass(
            pieces, central_pressures[masses.argmax()]
        )
        errors.append([*compare_with_scipy(eos, parameters, pieces, central_pressure), abs(max_mass - 1)])
    worst = np.max(errors, axis=0)
    summary = ", ".join(f"{name} {error:.4%}" for name, error in zip(QUANTITIES, worst, strict=True))
    print(f"sound-speed, phase_transition = {phase_transition}: {draws} draws; worst from scipy: {summary}")
    return (worst <= (3e-3, 5e-4, 5e-4)).all()


def check_uncut_prior(name, draws, rng):
    """Without the prior's cuts, including the corners of the prior's bounds."""
    eos = popinfer.load("eos", name)
    priors = Priors(eos.default_priors())
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=len(priors.free))))
    parameters = eos.matrix(priors.from_unit(np.vstack([corners, rng.random((draws, len(priors.free)))])))
    stars = eos.solver.predict(parameters, [1.4, 2.0])
    above = ~(stars.max_mass[:, None] >= [1.4, 2.0])
    is_valid = np.isnan(stars.lambdas[above]).all() and not (stars.lambdas <= 0).any()
    print(f"{name}: {len(parameters):,} uncut draws finished; NaN above the maximum mass: {is_valid}")
    return is_valid


if __name__ == "__main__":
    options = parse_arguments(__doc__, draws=100, spectral_draws=200, sound_speed_draws=50)
    rng = np.random.default_rng(options.seed)
    passed = [
        compare_with_lal("piecewise-polytrope, resampled", options.draws, rng),
        compare_with_lal("spectral", options.spectral_draws // 5, rng, stars_per_draw=3),
        compare_with_lal("spectral, resampled", options.spectral_draws, rng),
        *(check_sound_speed_family(options.sound_speed_draws, rng, jump) for jump in (False, True)),
        *(check_uncut_prior(name, 100 * options.draws, rng) for name in (*PIECES, "sound-speed")),
    ]
    measure_lal_resampling_error(options.spectral_draws // 5, rng)
    sys.exit(not all(passed))
