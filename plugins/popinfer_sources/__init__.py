"""Source models of neutron-star binaries."""

from popinfer import Registration, hookimpl


@hookimpl
def popinfer_plugins() -> list[Registration]:
    return [
        Registration(
            "source",
            "direct-eos",
            "popinfer_sources.direct_eos:DirectEos",
            "Samples the equation of state and H0 with the binary",
        ),
        Registration(
            "source",
            "free-tides",
            "popinfer_sources.free_tides:FreeTides",
            "Samples each star's tidal deformability freely",
            default=True,
        ),
    ]
