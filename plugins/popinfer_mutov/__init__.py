"""μ-TOV: a neural-network surrogate for the TOV solver."""

from popinfer import Registration, hookimpl


@hookimpl
def popinfer_plugins() -> list[Registration]:
    return [
        Registration("surrogate", "mu-tov", "popinfer_mutov.surrogate:MuTov", "Neural-network TOV surrogate"),
        Registration(
            "surrogate",
            "mu-tov-published",
            "popinfer_mutov.published:PublishedMuTov",
            "The μ-TOV paper's network, for comparison",
        ),
    ]
