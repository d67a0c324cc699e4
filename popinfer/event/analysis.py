"""One event's analysis, from its config to its result."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from popinfer.event import checks, inspiral, parameters
from popinfer.event.calibration import Calibration
from popinfer.event.config import EventConfig, SamplerConfig
from popinfer.event.fast import engine
from popinfer.event.injection import complete_injection
from popinfer.event.network import Network
from popinfer.event.noise import NoiseCurve
from popinfer.event.parameters import get_prior_range
from popinfer.event.prior_bounds import Truncation
from popinfer.event.priors import EventPriors
from popinfer.event.recorded import read_strain
from popinfer.event.recorded_noise import ROLL_OFF
from popinfer.event.source_model import SourceModel
from popinfer.event.strain import POST_TRIGGER_DURATION, Strain, make_frequency_grid
from popinfer.event.waveform import Waveform, supports_precession
from popinfer.event.whitened import make_whitened_group
from popinfer.posterior import Posterior
from popinfer.priors import Prior, PriorSpec
from popinfer.priors.distributions import Uniform
from popinfer.results.storage import encode_attributes, to_tree
from popinfer.utils.arrays import Array, get_point
from popinfer.utils.errors import UserError

MAX_RECORDED_DURATION = 512  # s
MAX_SIMULATED_DURATION = 20_000  # s, in which the Earth turns by 84°
ALIASED_DURATION = 128  # s, of the segment of a simulated signal that is longer than a recorded one may be
MIN_TIME_WINDOW = 0.01  # s
MAX_STRAIN_VALUES = 10_000_000  # frequencies times detectors
BYTES_PER_VALUE = 400
MAX_WIDENINGS = 4
WINDOW_GROWTH = 4.0


def _is_periodic(prior: Prior, period: float) -> bool:
    """Whether the prior is uniform over a whole number of periods."""
    period_count = (prior.maximum - prior.minimum) / period
    return type(prior) is Uniform and abs(period_count - max(round(period_count), 1)) <= 0.01


@dataclass(frozen=True)
class EventAnalysis:
    """Picklable, so that `run` can be submitted to a worker process."""

    source: SourceModel
    detectors: Mapping[str, NoiseCurve]
    shared_priors: Mapping[str, PriorSpec]
    event: EventConfig
    sampler: SamplerConfig
    exact_support: tuple[str, ...] = ()
    """Parameters whose priors are the population's support, so that their bounds are not truncation."""
    widened_priors: Mapping[str, Prior] = field(default_factory=dict)
    """Replacements for default priors that truncated an earlier posterior."""
    window_scale: float = 1.0
    """The factor by which the window around the trigger's chirp mass has been widened."""

    @functools.cached_property
    def priors(self) -> EventPriors:
        user_priors = {**self.shared_priors, **self.event.priors}
        if "redshift" in self.event.priors and "luminosity_distance" not in self.event.priors:
            user_priors.pop("luminosity_distance", None)
        priors = EventPriors(
            self.source,
            {**user_priors, **self.widened_priors},
            self.event.trigger,
            self.event.chirp_mass,
            self.window_scale,
            self.exact_support,
        )
        priors.defaults |= self.widened_priors.keys()
        return priors

    @functools.cached_property
    def truth(self) -> dict[str, float]:
        return complete_injection(self.event.injection, self.priors) if self.event.injection else {}

    @property
    def network(self) -> Network:
        for name in self.event.strain.keys() - self.detectors.keys():
            raise UserError(f'{name} has strain but no noise curve. Add {name} = "estimate" to [detectors].')
        return Network({name: self.detectors[name] for name in self.event.strain or self.detectors})

    @property
    def duration(self) -> int:
        """The smallest power of two (s) that contains the lightest binary from `minimum_frequency`.

        A longer simulated signal wraps around a short segment. Inner products are sums over frequency, which
        need to resolve only the differences between waveforms.
        """
        chirp, low = self.priors.chirp_range[0], self.source.minimum_frequency
        required = 1.04 * float(inspiral.time_to_merger(chirp, low)) + POST_TRIGGER_DURATION + ROLL_OFF
        limit = MAX_RECORDED_DURATION if self.event.strain else MAX_SIMULATED_DURATION
        if required > limit:
            required_low = np.ceil(low * (required / (limit - 4)) ** 0.375)
            raise UserError(
                f"a binary of chirp mass {chirp:.3g} lasts {required:,.0f} s from {low:g} Hz, and the limit "
                f"for {'recorded' if self.event.strain else 'simulated'} strain is {limit:,} s. Raise "
                f"minimum_frequency to {required_low:g}, or give the trigger's chirp_mass."
            )
        return ALIASED_DURATION if required > MAX_RECORDED_DURATION else int(2 ** np.ceil(np.log2(required)))

    @functools.cached_property
    def bilby_reason(self) -> str:
        """Why bilby's likelihood is required, or "" if it is not."""
        binaries = self.priors.draw_binaries(np.random.default_rng(0), self.priors.chirp_range)
        # Higher modes are strongest at unequal masses, but there the tidal taper can zero the waveform.
        asymmetric, binary = (
            get_point(binaries, int(row)) | {"theta_jn": 1.0, "phase": 0.0}
            for row in binaries["mass_ratio"].argsort()[[0, -1]]
        )
        waveform = Waveform(self.source, self.source.minimum_frequency * np.linspace(1, 2, 5))
        if waveform.ignores_tides(binary):
            raise UserError(f"{self.source.waveform} has no tides. Change waveform, or fix both Λ at zero.")
        if self.priors.precessing and not supports_precession(self.source.waveform):
            raise UserError(
                f"{self.source.waveform} has aligned spins. Give priors on chi_1 and chi_2, or change it."
            )
        if self.sampler.likelihood == "bilby":
            reason = "[sampler] sets likelihood to bilby"
        elif self.priors.precessing or self.event.calibration or waveform.has_higher_modes(asymmetric):
            reason = self._explain_unsupported_harmonics(waveform, asymmetric)
        else:
            self._check_marginalizable()
            return ""
        others = {*filter(parameters.find_lal_setter, binaries)} - {*parameters.TIDES}
        if reason and (others := others | ({"calibration envelopes"} if self.event.calibration else set())):
            raise UserError(f"{reason}, so bilby's likelihood is needed, which does not take {min(others)}.")
        return reason

    def _explain_unsupported_harmonics(self, waveform: Waveform, binary: dict[str, float]) -> str:
        """Why the fast engine cannot take this precession, higher modes or calibration, or "" if it can."""
        priors = self.priors
        if not waveform.is_sum_of_harmonics(binary):
            return f"{self.source.waveform} has modes that the fast engine cannot separate"
        period = 2 * np.pi / np.gcd.reduce(waveform.harmonics)
        if not (_is_periodic(priors["phase"], period) and _is_periodic(priors["psi"], np.pi)):
            return "the prior of phase or psi is not uniform over whole periods"
        if np.ptp(priors.get_range("geocent_time")) < MIN_TIME_WINDOW:
            return f"the prior of geocent_time spans under {MIN_TIME_WINDOW} s"
        for i in (1, 2) if priors.precessing else ():
            if priors.fixed.get(f"a_{i}") != 0 and priors.fixed.keys() & {f"a_{i}", f"tilt_{i}"}:
                return f"a_{i} or tilt_{i} is fixed"
        return ""

    def _check_marginalizable(self) -> None:
        first, last = get_prior_range(self.priors["geocent_time"])
        hint = 'Remove that prior, or set likelihood = "bilby" under [sampler].'
        if not _is_periodic(self.priors["phase"], np.pi):
            raise UserError(f"phase is marginalised, so its prior must be uniform over π or 2π. {hint}")
        if last - first < MIN_TIME_WINDOW:
            raise UserError(f"geocent_time is marginalised; its prior must span {MIN_TIME_WINDOW} s. {hint}")
        if not set(self.priors.free) - {*parameters.ANGLES, "geocent_time"}:
            raise UserError("the priors fix every parameter of the binary. Free one, such as its distance.")

    @property
    def _is_default_band(self) -> bool:
        return "maximum_frequency" not in self.source.model_fields_set

    def _get_band(self) -> tuple[float, float]:
        """The frequency band in Hz. The sampling rate of recorded strain may lower its upper end."""
        low, high = self.source.minimum_frequency, self.source.maximum_frequency
        if self._is_default_band and not self.event.strain:
            high = self.network.limit_band(high)
        value_count = self.duration * (high - low) * len(self.network.names)
        if value_count > MAX_STRAIN_VALUES:
            raise UserError(
                f"{self.duration} s from {low:g} to {high:g} Hz in {len(self.network.names)} detectors is "
                f"{value_count:,.0f} values, which need about {value_count * BYTES_PER_VALUE / 1e9:.0f} GB "
                f"of memory. The limit is {MAX_STRAIN_VALUES:,}. Lower maximum_frequency or raise "
                "minimum_frequency under [source]."
            )
        return low, high

    def make_strain(self, rng: np.random.Generator) -> Strain:
        low, high = self._get_band()
        if self.event.strain:
            strain = read_strain(self.event, self.network, self.duration, low, high, self._is_default_band)
        else:
            band = make_frequency_grid(self.duration, low, high)
            noise = rng if self.event.noise == "gaussian" else None
            strain = Strain.simulate_noise(self.network, self.event.trigger, self.duration, band, noise)
            strain = replace(strain, rotates=self._is_injection_rotating)
            strain = strain.inject_signal(self._make_injected_waveform(band), self.truth)
        return replace(strain, calibration=self._load_calibration(strain.frequencies))

    @functools.cached_property
    def _injection_snr(self) -> float:
        return float(self.network.optimal_snr(parameters.as_columns(self.truth), *self._get_band())[0])

    @functools.cached_property
    def _is_injection_rotating(self) -> bool:
        band = make_frequency_grid(4, *self._get_band())
        zero_noise = Strain.simulate_noise(self.network, self.event.trigger, 4, band, None)
        rotates = zero_noise.is_rotation_significant(self.truth["chirp_mass"], self._injection_snr)
        if rotates and self.bilby_reason:
            raise UserError(
                f"{self.bilby_reason}, so bilby's likelihood is needed, which omits the Earth's rotation. "
                "That changes this signal by an SNR of over 1. Raise minimum_frequency."
            )
        return rotates

    def _load_calibration(self, band: Array) -> Calibration | None:
        for name in self.event.calibration.keys() - self.network.names:
            raise UserError(f"{name} has a calibration envelope, but did not observe the event. Remove it.")
        return (
            Calibration(self.event.calibration, self.network.names, band) if self.event.calibration else None
        )

    def _make_injected_waveform(self, frequencies: Array) -> Waveform:
        name = self.event.injection_waveform or self.source.waveform
        return Waveform(self.source.model_copy(update={"waveform": name}), frequencies)

    def describe(self) -> list[str]:
        """Validate the inputs, and return the lines that `popinfer check` prints."""
        low, high = self._get_band()
        problems: tuple[str, ...] = ()
        if self.event.strain:
            strain = self.make_strain(np.random.default_rng(0))
            high, problems = strain.frequencies[-1], strain.problems
            data = f"recorded strain around GPS {self.event.trigger}"
        else:
            for curve in self.network.curves.values():
                curve.check_band(low, high)
            waveform = self._make_injected_waveform(np.array([low, high]))
            if waveform.ignores_tides(self.truth):
                raise UserError(
                    f"{waveform.source.waveform} has no tides. Change it, or set the injection's Λ to zero."
                )
            waveform.compute_polarisations(self.truth)
            self._load_calibration(np.array([low, high]))
            data = f"a simulated signal of SNR about {self._injection_snr:.0f} in {self.event.noise} noise"
            data += ", with the Earth's rotation" * self._is_injection_rotating
        network = ", ".join(f"{name} ({curve})" for name, curve in self.network.curves.items())
        lines = [f"{data}; {self.duration} s from {low:g} to {high:g} Hz in {network}"]
        lines.append(f"priors: {'; '.join(self.priors.describe())}")
        return [f"Event {self.event.name}: {line}" for line in (*lines, *problems, *self._get_engine_notes())]

    def _get_engine_notes(self) -> list[str]:
        if not self.bilby_reason:
            return []
        return [f"Because {self.bilby_reason}, this runs on bilby's likelihood and dynesty: hours to days."]

    def run(self, rng: np.random.Generator) -> xr.DataTree:
        """Sample, and repeat while the trigger's window or a default prior truncates the posterior."""
        analysis, strain = self, self.make_strain(rng)
        posterior, truncation = self._sample(strain, rng)
        for _ in range(MAX_WIDENINGS):
            if checks.detect_faint_signal(posterior) or not (widened := analysis._widen_priors(truncation)):
                break
            try:
                widened_strain = strain if widened.duration <= strain.duration else widened.make_strain(rng)
                posterior, truncation = widened._sample(widened_strain, rng)
            except UserError as error:
                posterior.problems.append(f"Sampling with wider priors failed: {error}")
                break
            analysis, strain = widened, widened_strain
        tree = to_tree(analysis._finalize_posterior(posterior, truncation, strain))
        attributes = {"sampling_prior": analysis.priors.to_config(), "source_model": self.source.identity()}
        tree.attrs |= encode_attributes({"event": self.event.name, **attributes})
        return tree

    def _widen_priors(self, truncation: Truncation) -> EventAnalysis | None:
        """The analysis with widened bounds, or None if there are none. User priors are never changed."""
        if truncation.at_trigger_window:
            return replace(self, window_scale=self.window_scale * WINDOW_GROWTH)
        changes = {n: prior for n, prior in truncation.widened_priors.items() if n in self.priors.defaults}
        return replace(self, widened_priors={**self.widened_priors, **changes}) if changes else None

    def infer(self, strain: Strain, rng: np.random.Generator) -> Posterior:
        """Sample once, without widening any prior."""
        return self._finalize_posterior(*self._sample(strain, rng), strain)

    def _sample(self, strain: Strain, rng: np.random.Generator) -> tuple[Posterior, Truncation]:
        """The engines receive the strain and the priors, and never the injection's parameters."""
        if self.bilby_reason:
            from popinfer.event import bilby_engine  # deferred: importing bilby takes seconds

            return bilby_engine.infer(strain, self.priors, self.sampler, self._get_engine_notes()[0], rng)
        return engine.infer(strain, self.priors, self.sampler, rng)

    def _finalize_posterior(self, posterior: Posterior, truncation: Truncation, strain: Strain) -> Posterior:
        """Add the derived quantities, the notes and the problems."""
        draws = parameters.add_derived_parameters(posterior.draws)
        posterior.draws = draws | self.source.derived(draws)
        posterior.truth = {name: value for name, value in self.truth.items() if name in posterior.draws}
        posterior.groups = self.source.bands(posterior.draws, self.truth)
        posterior.notes += self._get_engine_notes() + checks.describe_lambda_limit(posterior, self.source)
        if self.widened_priors:
            used = "; ".join(f"{name} ~ {prior}" for name, prior in self.widened_priors.items())
            posterior.notes.append(f"Default priors truncated the posterior, so it was sampled with {used}.")
        # The most probable cause is listed first.
        causes = [*strain.problems, *(checks.detect_faint_signal(posterior) or truncation.problems)]
        best = get_point(draws, int(posterior.sample_stats["log_likelihood_ratio"].argmax()))
        strain = replace(strain, rotates=posterior.diagnostics.get("earth_rotation", False))
        signal = strain.compute_signal(Waveform(self.source, strain.frequencies), best)
        posterior.groups["whitened_strain"] = make_whitened_group(strain, signal, best["geocent_time"])
        misfit = checks.detect_poor_fit(posterior, strain, signal)
        posterior.problems = causes + posterior.problems + misfit
        posterior.diagnostics["duration"] = strain.duration
        posterior.set_diagnostics(priors={name: repr(prior) for name, prior in self.priors.items()})
        return posterior
