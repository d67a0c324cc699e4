"""Whether an event's samples are a density in Λ1 and Λ2; their density in Λ̃ if one parameter sets both."""

import itertools
from collections.abc import Sequence

import numpy as np

from popinfer.catalog import Catalog
from popinfer.event.parameters import COMPONENTS, TIDES
from popinfer.physics.binary import chirp_mass, lambda_tilde
from popinfer.sampling import resample
from popinfer.stacking.masses import SOURCE_MASSES
from popinfer.utils.arrays import Array, select_rows
from popinfer.utils.errors import UserError

TIDAL_COLUMNS = (*TIDES, "lambda_tilde", "delta_lambda_tilde")
COMMON_TIDAL_PARAMETERS = ("lambda_symmetric", "lambda_s", "lambda_tilde")
"""Columns that can set both tides in a file that records no source model."""
TEST_SAMPLE_COUNT = 600
DEGREE = 4
# Strain measures Λ2 − Λ1 less well than Λ̃. Each limit is on a scatter at fixed masses.
MIN_DIFF_OVER_SCATTER = 0.5  # scatter of Λ2 − Λ1 at fixed Λ̃, over the scatter of Λ̃
MIN_DIFF_OVER_MEAN = 0.003  # the same over the mean of Λ̃; detects rounded samples of one equation of state
MIN_SCATTER_FRACTION = 0.01  # scatter of ln Λ̃, over its total standard deviation
MAX_FIT_ERROR = 0.05  # scatter of Λ̃ at a fixed tidal parameter, over the scatter of Λ̃

REANALYSIS_ADVICE = (
    'Analyse the event with [source] plugin = "free-tides" or "direct-eos", and combine that result'
)


def find_tidal_parameter(catalog: Catalog, source_parameters: Sequence[str] | None) -> str | None:
    """The one sampled parameter that sets the tides, if the prior is stated on that and not on Λ1 and Λ2."""
    if source_parameters is not None:
        return source_parameters[0] if len(source_parameters) == 1 else None
    if not all(map(catalog.has, TIDES)) or catalog.has_prior(TIDES):
        return None
    return next((name for name in COMMON_TIDAL_PARAMETERS if catalog.has_prior([name])), None)


def check_tidal_density(
    catalog: Catalog, names: Sequence[str], source_parameters: Sequence[str] | None
) -> None:
    """Raise unless the samples are a density in the tidal columns `names`, whatever the stated prior."""
    (event,) = catalog.names
    if source_parameters is not None and (
        len(source_parameters) < len(names) or not set(source_parameters) <= set(TIDAL_COLUMNS)
    ):
        raise UserError(
            f"event {event!r} sampled {', '.join(source_parameters) or 'no tidal parameter'}, and its source "
            f"model computed the tides. The result does not record the prior that this induces on "
            f"{' and '.join(names)}, and [catalog.prior] cannot replace it. {REANALYSIS_ADVICE}."
        )
    frames = [pair for pair in (SOURCE_MASSES, COMPONENTS) if all(map(catalog.has, pair))]
    tidal_names = TIDES if len(names) == 2 else names
    if not frames or not all(map(catalog.has, tidal_names)):
        return  # `Catalog.table` names the missing column
    table = catalog.samples([*itertools.chain(*frames), *tidal_names])
    rows = np.unique(resample(table.log_weights, TEST_SAMPLE_COUNT, np.random.default_rng(0)))
    columns = select_rows(table.columns, rows)
    heavy, light = (columns[name] for name in frames[0])
    log_ratio = np.log(light / heavy)
    log_chirps = [np.log(chirp_mass(columns[first], columns[second])) for first, second in frames]
    tilde = columns[tidal_names[0]]
    if len(tidal_names) == 2:
        tilde = lambda_tilde(heavy, light, tilde, columns["lambda_2"])
    if not np.ptp(tilde):
        return  # `load_binary` rejects an event without tides
    mass_basis = _make_basis(log_ratio, log_chirps)[0]
    if tilde.min() > 0 and (
        _compute_scatter(np.log(tilde), mass_basis) < MIN_SCATTER_FRACTION * np.log(tilde).std()
    ):
        raise UserError(
            f"the tides of event {event!r} are a function of its masses, as under one fixed equation of "
            f"state, so its samples hold no measurement of Λ. {REANALYSIS_ADVICE}."
        )
    if len(tidal_names) == 1:
        return
    diff = columns["lambda_2"] - columns["lambda_1"]
    diff_scatter = _compute_scatter(diff, _make_basis(log_ratio, log_chirps, tilde)[0])
    tilde_scatter = _compute_scatter(tilde, mass_basis)
    if diff_scatter < max(MIN_DIFF_OVER_SCATTER * tilde_scatter, MIN_DIFF_OVER_MEAN * tilde.mean()) < np.inf:
        raise UserError(
            f"the lambda_1 and lambda_2 of event {event!r} lie on a surface: the masses and Λ̃ determine "
            f"Λ2 − Λ1 to ±{diff_scatter:.2g}, as under a common equation of state. No prior on lambda_1 and "
            f"lambda_2 describes such samples. {REANALYSIS_ADVICE}. Or, if the file has the one tidal "
            f"parameter that was sampled ({', '.join(COMMON_TIDAL_PARAMETERS)}), state that analysis's prior "
            "on it under [catalog.prior], and none on lambda_1 or lambda_2."
        )


def compute_tidal_jacobian(event: str, name: str, parameter: Array, tilde: Array, log_masses: Array) -> Array:
    """|∂Λ̃ / ∂parameter| at fixed masses, from a polynomial fit to the samples.

    `log_masses` is ln m1 and ln m2 in the detector frame, then in the source frame, (4, n).
    """
    log_ratio = log_masses[1] - log_masses[0]
    log_chirps = [np.log(chirp_mass(*np.exp(pair))) for pair in (log_masses[:2], log_masses[2:])]
    fits = []
    # Λ̃ may be a power, an exponential or a linear function of the parameter.
    for log_input, log_output in itertools.product({False, parameter.min() > 0}, {False, tilde.min() > 0}):
        basis, derivative = _make_basis(log_ratio, log_chirps, np.log(parameter) if log_input else parameter)
        output = np.log(tilde) if log_output else tilde
        coefficients = np.linalg.lstsq(basis, output)[0]
        scale = tilde if log_output else 1.0
        slope = derivative @ coefficients * scale / (parameter if log_input else 1.0)
        fits.append((np.std((output - basis @ coefficients) * scale), slope))
    error, slope = min(fits, key=lambda fit: fit[0])
    scatter = _compute_scatter(tilde, _make_basis(log_ratio, log_chirps)[0])
    if not (error < MAX_FIT_ERROR * scatter and ((slope > 0).all() or (slope < 0).all())):
        raise UserError(
            f"the Λ̃ of event {event!r} is not a smooth, monotonic function of {name} at fixed masses, so "
            f"the prior on {name} does not determine the prior on Λ̃. {REANALYSIS_ADVICE}."
        )
    return np.abs(slope)


def _make_basis(
    log_ratio: Array, log_chirps: Sequence[Array], values: Array | None = None
) -> tuple[Array, Array]:
    """Monomials (n, terms) up to `DEGREE`, a chirp mass counting twice; and their derivatives by `values`."""
    ratio, chirps = _standardize(log_ratio), [_standardize(each) for each in log_chirps]
    factors = [(np.ones_like(ratio), 0), *((chirp, 2) for chirp in chirps)]
    factors += [(first * second, 4) for first, second in itertools.combinations_with_replacement(chirps, 2)]
    terms = [
        (factor * ratio**power, degree + power)
        for factor, degree in factors
        for power in range(DEGREE + 1 - degree)
    ]
    if values is None:
        return np.column_stack([term for term, _ in terms]), np.empty(0)
    powers = np.vander(_standardize(values), DEGREE + 1, increasing=True).T
    pairs = [(term, power) for term, degree in terms for power in range(DEGREE + 1 - degree)]
    basis = np.column_stack([term * powers[power] for term, power in pairs])
    derivative = np.column_stack([term * power * powers[power - 1] for term, power in pairs])
    return basis, derivative / max(values.std(), 1e-12)


def _standardize(values: Array) -> Array:
    return (values - values.mean()) / max(values.std(), 1e-12)


def _compute_scatter(values: Array, basis: Array) -> float:
    """The standard deviation about the least-squares fit; infinite if the samples are too few to tell."""
    coefficients, _, rank, _ = np.linalg.lstsq(basis, values)
    residuals = values - basis @ coefficients
    if len(values) <= 1.5 * rank:
        return np.inf
    return float(np.sqrt(residuals @ residuals / (len(values) - rank)))
