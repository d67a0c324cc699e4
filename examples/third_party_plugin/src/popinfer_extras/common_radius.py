import numpy as np

import popinfer
from popinfer import Array, Columns


class CommonRadius(popinfer.SourceModel):
    """Two stars of equal radius, so that Λ ∝ mass⁻⁶ and one parameter determines Λ₁ and Λ₂."""

    citations = ("De et al. 2018, PRL 121, 091102",)

    def default_priors(self) -> dict[str, str]:
        return {"lambda_symmetric": "Uniform(0, 3000)"}

    def get_parameter_metadata(self) -> dict[str, popinfer.ParameterMetadata]:
        return {"lambda_symmetric": popinfer.ParameterMetadata("Λ_{s}", description="√(Λ₁Λ₂)")}

    def waveform_parameters(self, sampled: Columns) -> dict[str, Array]:
        ratio = np.asarray(sampled["mass_ratio"]) ** 3
        return {
            "lambda_1": sampled["lambda_symmetric"] * ratio,
            "lambda_2": sampled["lambda_symmetric"] / ratio,
        }
