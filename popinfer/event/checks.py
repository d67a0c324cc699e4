"""Checks of an event's fit and posterior that the sampler's own diagnostics do not cover."""

import numpy as np

from popinfer.event.parameters import get_max_lambda
from popinfer.event.source_model import SourceModel
from popinfer.event.strain import Strain
from popinfer.posterior import Posterior
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

MIN_LOG_EVIDENCE = 5.0  # below it, noise peaks elsewhere in the prior hold about 1% of the posterior
CONFIDENT_SNR = 9.0
MAX_SHORTFALL = 20.0  # in ln L; noise alone gives the unconstrained fit an advantage of about 5
BAND_COUNT = 16
MAX_CHI_SQUARE = 90.0  # Gaussian noise exceeds it with a probability of a few times 1e-7
MODEL_ERROR = 0.02  # the fraction of the squared SNR that a waveform model may miss
_NO_SIGNAL_HINT = "Check the trigger's time and chirp mass, the mass priors and the strain."


def check_detection(snr: float, chirp_range: tuple[float, float], log_evidence: float) -> None:
    """Raise if `log_evidence`, an upper bound such as that of the best-fit waveform, indicates noise."""
    if log_evidence < MIN_LOG_EVIDENCE + 2:
        low, high = chirp_range
        raise UserError(
            f"no signal was found at chirp masses of {low:.4g} to {high:.4g}: the best fit has SNR "
            f"{snr:.1f}, and under the priors noise alone explains it as well. {_NO_SIGNAL_HINT}"
        )


def check_chirp_mass(snr: float, chirp_range: tuple[float, float], chirp: float, error: float) -> None:
    """Raise if the best fit is so far outside `chirp_range` that only its side lobes would be sampled."""
    low, high = chirp_range
    if snr > CONFIDENT_SNR and not low - 5 * error < chirp < high + 5 * error:
        raise UserError(
            f"the best fit, of SNR {snr:.0f}, has a chirp mass of {chirp:.5g}, beyond the edge of the "
            f"{low:.5g} to {high:.5g} that the priors and trigger allow. Widen or move them."
        )


def detect_faint_signal(posterior: Posterior) -> list[str]:
    if posterior.log_evidence is None or posterior.log_evidence >= MIN_LOG_EVIDENCE:
        return []
    return [
        f"No signal stands out from the noise: ln(Bayes factor) is {posterior.log_evidence:.1f}, under "
        f"{MIN_LOG_EVIDENCE:g}, so the draws describe only the loudest peak. {_NO_SIGNAL_HINT}"
    ]


def detect_excluded_best_fit(posterior: Posterior, snr: float, best_fit: dict[str, float]) -> list[str]:
    shortfall = snr**2 / 2 - posterior.sample_stats["log_likelihood_ratio"].max()
    if shortfall < MAX_SHORTFALL:
        return []
    best = ", ".join(f"{name} = {best_fit[name]:.5g}" for name in ("chirp_mass", "chi_1", "lambda_tilde"))
    return [
        f"The priors exclude the best fit, which is {shortfall:.0f} higher in ln L than any draw, at {best}. "
        "Widen the priors, and check a counterpart's position and each detector's timing."
    ]


def detect_poor_fit(posterior: Posterior, strain: Strain, signal: Array) -> list[str]:
    """The χ² test of Allen (2005) on the residual of `signal`, in bands of equal signal power."""
    weighted = strain.weights * signal.conj()
    power = np.cumsum((weighted * signal).real.sum(axis=0))
    residual = np.cumsum((weighted * (strain.values - signal)).sum(axis=0))
    ends = np.unique(np.searchsorted(power, power[-1] * np.arange(1, BAND_COUNT + 1) / BAND_COUNT))
    band_residuals, band_powers = np.diff(residual[ends], prepend=0), np.diff(power[ends], prepend=0)
    chi_square = (np.abs(band_residuals) ** 2 / band_powers).sum()
    posterior.diagnostics["residual_chi_square"] = float(chi_square)
    if chi_square < MAX_CHI_SQUARE + MODEL_ERROR * power[-1]:
        return []
    return [
        f"The best draw does not fit the strain: χ² is {chi_square:.0f} for {2 * BAND_COUNT} degrees of "
        "freedom. The signal may lie outside the priors or need another waveform, or a glitch may overlap it."
    ]


def describe_lambda_limit(posterior: Posterior, source: SourceModel) -> list[str]:
    """A note if 1% of the draws have `lambda_2` within 20% of the waveform's maximum."""
    limit = get_max_lambda(source)
    note = f"{source.waveform} supports Λ up to {limit:g}, which excludes stars that the data allow."
    return [note] if np.mean(posterior.draws["lambda_2"] > 0.8 * limit) >= 0.01 else []
