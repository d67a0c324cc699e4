"""Beta-DNN: neural estimators of the spin distribution."""

from popinfer import Registration, hookimpl


@hookimpl
def popinfer_plugins() -> list[Registration]:
    return [
        Registration(
            "estimator",
            "beta-dnn",
            "popinfer_betadnn.estimator:BetaDnn",
            "Neural posterior of a Beta, corrected by the exact likelihood",
        ),
        Registration(
            "estimator",
            "beta-dnn-published",
            "popinfer_betadnn.published.network:BetaDnnPublished",
            "The Beta-DNN paper's histogram network, as printed",
        ),
        Registration(
            "estimator",
            "emcee-published",
            "popinfer_betadnn.published.mcmc:EmceePublished",
            "The Beta-DNN paper's MCMC fits, as printed",
        ),
    ]
