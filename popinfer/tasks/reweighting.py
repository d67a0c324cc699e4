"""A stored result under other priors, by importance resampling of its draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from popinfer.priors import Priors
from popinfer.priors.overrides import merge_priors
from popinfer.results import accessors
from popinfer.results.priors import parse_priors
from popinfer.results.storage import encode_attributes, get_attribute
from popinfer.sampling.prior_checks.pileups import compute_fractions_near_bounds
from popinfer.sampling.weights import compute_resampled_size, has_heavy_tail, log_sum_exp, resample
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError
from popinfer.utils.vectors import group_elements

MIN_EFFECTIVE_SAMPLES = 200
MAX_EDGE_FRACTION = 0.002  # of the new posterior, next to a bound of the old prior that the new one exceeds
TEST_DRAW_COUNT = 20_000
RERUN_ADVICE = "Run the config again with that prior."
# These describe the earlier posterior, or bounds that the run widened.
_KEPT_DIAGNOSTICS = ("sampler", "data", "leaves_out", "evidence_normalization", "likelihood_method")


def reweight_result(tree: xr.DataTree, overrides: Mapping[str, Any]) -> xr.DataTree:
    """Raises `UserError` unless the draws of `tree` cover the posterior under the priors in `overrides`."""
    if not (accessors.is_method(tree) and accessors.get_priors(tree)):
        raise UserError("reweight needs the result of an estimator or a combiner, such as emcee.nc.")
    changes = {key.removeprefix("priors."): value for key, value in overrides.items()}
    if others := [key for key in overrides if not key.startswith("priors.")]:
        raise UserError(
            f"reweight changes only priors, and {others[0]} is not priors.NAME. Run the config again."
        )
    old = parse_priors(tree)
    new, columns = Priors(merge_priors(old, changes)), accessors.get_posterior_columns(tree)
    for name in sorted({*old.free} ^ {*new.free} | {*old.free} - columns.keys()):
        raise UserError(
            f"the draws cannot be reweighted, because {name} is not sampled in both. {RERUN_ADVICE}"
        )
    for name in (name for name, value in old.fixed.items() if new.fixed[name] != value):
        raise UserError(f"the draws cannot be reweighted to another fixed value of {name}. {RERUN_ADVICE}")
    log_weights = new.log_prob(columns) - old.log_prob(columns)
    if not (log_weights > -np.inf).any():
        raise UserError(f"the new priors exclude every draw. {RERUN_ADVICE}")
    rows = resample(log_weights, len(log_weights), np.random.default_rng(0))
    size = _compute_effective_size(tree, columns, old, rows)
    is_reduced = size < 0.9 * tree.attrs["effective_sample_size"]
    if is_reduced and (size < MIN_EFFECTIVE_SAMPLES or has_heavy_tail(log_weights)):
        raise UserError(
            f"a few draws dominate under the new priors: about {size:,.0f} effective samples are left, and "
            f"{MIN_EFFECTIVE_SAMPLES} with light-tailed weights are needed. {RERUN_ADVICE}"
        )
    _check_bounds(old, new, {name: columns[name][rows] for name in old.free})
    result = _resample_tree(tree, rows)
    config, diagnostics = get_attribute(tree, "config", {}), get_attribute(tree, "diagnostics")
    config["priors"] = config.get("priors", {}) | {name: repr(new[name]) for name in changes}
    description = "; ".join(f"{name} ~ {new[name]}" for name in changes)
    note = (
        f"These draws were reweighted to {description}. Bands and tables are left out; a run computes them."
    )
    kept = {key: diagnostics[key] for key in _KEPT_DIAGNOSTICS if key in diagnostics}
    attributes = {
        "effective_sample_size": size,
        "config": config,
        "notes": [note],
        "diagnostics": kept | {"priors": {name: repr(prior) for name, prior in new.items()}},
    }
    # With cuts, the evidence also depends on the new prior's volume within them, which is unknown.
    if (
        result.attrs.pop("log_evidence", None) is not None
        and diagnostics.get("prior_support_fraction", 1) == 1
    ):
        attributes["log_evidence"] = tree.attrs["log_evidence"] + log_sum_exp(log_weights) - np.log(len(rows))
    result.attrs |= encode_attributes(attributes)
    return result


def _compute_effective_size(tree: xr.DataTree, columns: Columns, priors: Priors, rows: Array) -> float:
    points = np.column_stack([columns[name] for name in priors.free])
    indices = np.unique(points, axis=0, return_inverse=True)[1]
    fraction = compute_resampled_size(indices[rows]) / compute_resampled_size(indices)
    return float(tree.attrs["effective_sample_size"] * min(fraction, 1))


def _check_bounds(old: Priors, new: Priors, draws: Columns) -> None:
    """Raise if the posterior reaches a bound of an `old` prior, beyond which the `new` one has mass."""
    prior_draws = new.sample(np.random.default_rng(0), TEST_DRAW_COUNT)
    with np.errstate(all="ignore"):
        for name in group_elements(old.free):
            quantiles = old.compute_conditional_cdf(name, prior_draws)
            exceeded = (
                (quantiles <= 0).any() or new[name].minimum < old[name].minimum,
                ((quantiles >= 1).any() or new[name].maximum > old[name].maximum),
            )
            fractions = compute_fractions_near_bounds(old.compute_conditional_cdf(name, draws))
            for side, is_exceeded, fraction in zip(("lower", "upper"), exceeded, fractions, strict=True):
                if is_exceeded and np.max(fraction) > MAX_EDGE_FRACTION:
                    raise UserError(
                        f"the posterior of {name} reaches the {side} bound of {old[name]}, and the new prior "
                        f"extends beyond it, where there are no draws. {RERUN_ADVICE}"
                    )


def _resample_tree(tree: xr.DataTree, rows: Array) -> xr.DataTree:
    """The groups that have a row for each draw, as one chain; and the truth."""
    chains, draws = np.divmod(rows[None], tree["posterior"].sizes["draw"])
    indexers = {
        "chain": xr.Variable(("chain", "draw"), chains),
        "draw": xr.Variable(("chain", "draw"), draws),
    }
    groups = {"truth": tree["truth"].to_dataset()} if "truth" in tree.children else {}
    for name in {"posterior", "sample_stats", "log_likelihood"} & tree.children.keys():
        resampled = tree[name].to_dataset().drop_vars(["chain", "draw", "lp"], errors="ignore").isel(indexers)
        groups[name] = resampled.assign_coords(chain=[0], draw=np.arange(len(rows)))
    result = xr.DataTree.from_dict(groups)
    result.attrs = dict(tree.attrs)
    return result
