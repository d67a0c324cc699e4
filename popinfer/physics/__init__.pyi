from .cosmology import PLANCK15_H0 as PLANCK15_H0
from .cosmology import PLANCK15_OM0 as PLANCK15_OM0
from .cosmology import compute_volume_derivative as compute_volume_derivative
from .distributions import TruncatedNormal as TruncatedNormal
from .distributions import compute_beta_moments as compute_beta_moments
from .distributions import compute_beta_shapes as compute_beta_shapes
from .distributions import log_normal_integral as log_normal_integral
