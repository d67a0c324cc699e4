"""The entry point. It only registers the plugins: each one's code is imported on first use."""

from popinfer import Registration, hookimpl


@hookimpl
def popinfer_plugins() -> list[Registration]:
    return [
        Registration("estimator", "grid", "popinfer_extras.grid:Grid", "The likelihood on a regular grid"),
        Registration(
            "combiner",
            "lambda-tilde",
            "popinfer_extras.lambda_tilde:LambdaTilde",
            "Each event's likelihood of Λ̃, at its mean masses",
        ),
        Registration(
            "source",
            "common-radius",
            "popinfer_extras.common_radius:CommonRadius",
            "Two stars of equal radius",
        ),
        Registration(
            "surrogate",
            "universal-radius",
            "popinfer_extras.universal_radius:UniversalRadius",
            "Radii from the compactness-Love relation",
        ),
    ]
