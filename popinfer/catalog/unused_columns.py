"""Columns that bilby, PESummary, LALInference, PyCBC and RIFT write, and that popinfer does not use.

None of them weights a sample, names its event or records whether it was found. Names are in lower case.
"""

import re

_DETECTOR = r"(?:[hlvkgiea][0-3]|ce|et)"

_SAMPLER_OUTPUT = rf"""
    (sample|draw|chain|row|walker|step|iteration|iter|cycle)s?(_?(id|index|idx|number))?
    | eos_index | total_generated | analysis_time
    | ({_DETECTOR}_)?(delta_?|null_?|net_?|cplx_)?(log|ln)_?(l|lr|like|likelihood)(_ratio|_?{_DETECTOR})?
    | (log|ln)_?(p|prob|post|posterior|jacobian) | log_?prior | lp | deltalogp
    | (waveform_)?approximant | waveform | lal_\w+ | (psdscale|signalmodel|glitchfit)flag | sky_frame
    | (reference|minimum|maximum)_frequency | f_?(ref|low|lower|min|max|final|start) | segment_?length
    | sample_?rate | duration | cpu_time | timestamp | randomseed | nifo | nlocaltemps | npts | neff | indx
    | ifos? | detectors?
"""
_PARAMETERS = rf"""
    (marginalized_)?(geocent_(end_)?time|phase|distance) | time(_geocenter|_jitter|_maxl|_mean)?
    | gps(_?time)? | t_?c | t0 | tref | delta_tc | {_DETECTOR}_(end_)?time(_delay)?
    | {_DETECTOR}_?{_DETECTOR}_(delay|time_delay|relative_phase)
    | (delta_|coa_)phase | (phase|distance)_maxl | phi_?orb | phi0 | phi_ref | phi_?(12|jl)
    | psi_?j? | polari[sz]ation | (cos_?)?(iota|incl|inclination|beta|alpha) | viewing_angle
    | azimuth | zenith | (log|ln)_?distance | chirp_distance | eff_dist(_\w+)? | inverted_mass_ratio
    | recalib_\w+ | ({_DETECTOR}_)?spcal_\w+ | calib_\w+
    | chi_[12]_in_plane | chi_p_2spin | chi_?(a|s|minus|tot) | a_[12]_(azimuthal|polar)
    | (chi_eff|chi_p|chi_p_2spin|spin_[12]z|(cos_)?tilt_[12])_(infinity\w*|evolved)
    | (final_(mass|spin|kick)|radiated_energy|peak_luminosity|mf|af|afz|e_rad|l_peak)
        (_source)?(_(non_?)?evol(ved)?)?(_avg)?
    | (log_?)?eccentricity | mean_?per_?ano | mean_anomaly
    | (radius|compactness|baryonic_mass|tidal_frequency)_?[12](_source)? | lambda_(anti)?symmetric
    | log_?p(ressure|1) | gamma_?[0-3] | (log_)?central_pressure_?[12](_cgs)?
    | max_mass | (radius|lambda)_\dp\d
    | tidal_disruption_frequency(_ratio)? | 220_quasinormal_mode_frequency | baryonic_torus_mass(_source)?
"""
_SEARCH_RESULT = r"(?!.*weight)(\w+_)?(i?far|snr|rho|p_?astro)(_\w+|[hlvk]\d?)? | found | detected"

is_unused_parameter = re.compile(_PARAMETERS, re.VERBOSE).fullmatch
is_sampler_output = re.compile(_SAMPLER_OUTPUT, re.VERBOSE).fullmatch
is_search_result = re.compile(_SEARCH_RESULT, re.VERBOSE).fullmatch
"""`detection` reads these columns of injections. In an event's samples they are unused."""
