"""The ranking of competing models by their evidences."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from popinfer.comparison.candidate import Candidate
from popinfer.comparison.identity import list_distinguishing_models
from popinfer.utils.formatting import join_with_and

MIN_REPORTED_CUT = 0.05  # fraction of a posterior
MILD_DELTA, STRONG_DELTA, VERY_STRONG_DELTA = 1.0, 3.0, 5.0  # differences in ln Z
_STRENGTHS = (
    (MILD_DELTA, "too little to prefer either"),
    (STRONG_DELTA, "a mild preference"),
    (VERY_STRONG_DELTA, "a strong preference"),
)


def rank_models(trusted: Sequence[Candidate]) -> list[list[Candidate]]:
    """Each set of models with comparable evidences, as one result per model in order of decreasing ln Z."""
    comparable = [group for groups in _group_models(trusted) for group in groups if len(group) > 1]
    return [sorted(group, key=lambda each: -each.log_evidence) for group in comparable]


def describe_unranked(trusted: Sequence[Candidate]) -> list[str]:
    """A sentence for each set of models whose ln Z may differ by an unknown constant."""
    incomparable = (groups for groups in _group_models(trusted) if len(groups) > 1)
    sides = ([join_with_and([each.label for each in group]) for group in groups] for groups in incomparable)
    return [
        f"ln Z does not rank {' against '.join(labels)}: their sampling priors are not known to share one "
        "normalisation. To rank them, run them with this version of popinfer, one statement of the sampling "
        "prior, and models of the same parameters."
        for labels in sides
    ]


def _group_models(trusted: Sequence[Candidate]) -> list[list[list[Candidate]]]:
    """For each data set and likelihood, one result per model, grouped by the constant in its ln Z."""
    by_likelihood: dict[tuple[str, str], list[list[Candidate]]] = defaultdict(list)
    for candidate in trusted:
        if not np.isfinite(candidate.log_evidence):
            continue
        # Estimators share one likelihood, whereas each combiner has a different one.
        attributes = candidate.tree.attrs
        likelihood = "" if attributes.get("task") == "population" else attributes.get("method", "")
        groups = by_likelihood[candidate.data_id, likelihood]
        matches = (each for each in groups if all(_share_normalization(candidate, other) for other in each))
        if (group := next(matches, None)) is None:
            groups.append([candidate])
        elif all(candidate.hypothesis_id != other.hypothesis_id for other in group):
            group.append(candidate)
    return [
        groups
        for groups in by_likelihood.values()
        if len({each.hypothesis_id for group in groups for each in group}) > 1
    ]


def _share_normalization(first: Candidate, second: Candidate) -> bool:
    """Whether the difference of their ln Z is a log Bayes factor, given that their data are the same."""
    if first.stated_priors[1] != second.stated_priors[1]:
        return False
    one, other = (each.diagnostics.get("evidence_normalization") for each in (first, second))
    if one and other:
        shared = one["priors"].keys() & other["priors"].keys()
        return one["unnormalized"] == other["unnormalized"] and all(
            one["priors"][name] == other["priors"][name] for name in shared
        )
    # Combiners and popinfer 0.2.0 record no normalisation.
    return (
        first.stated_priors == second.stated_priors
        and first.modelled_columns == second.modelled_columns
        and not any(each and each.get("marginalized") for each in (one, other))
    )


def describe_ranking(ranking: Sequence[Candidate]) -> list[str]:
    """Which model the data prefer, and by how much."""
    best, *others = ranking
    tied, margins = [best], []
    for other in others:
        delta = round(best.log_evidence - other.log_evidence, 1)
        if delta < MILD_DELTA:
            tied.append(other)
        one, another = (each.diagnostics.get("log_evidence_error") for each in (best, other))
        error = "" if one is None or another is None else f" ± {max(np.hypot(one, another), 0.1):.1f}"
        strength = next((text for limit, text in _STRENGTHS if delta < limit), "a very strong preference")
        margins.append(f"{other.label} by {delta:.1f}{error} in ln Z ({strength})")
    names = join_with_and([_format_model_label(each, ranking) for each in tied])
    finding = "prefer the model" if len(tied) == 1 else "do not choose between the models"
    if len(tied) == 1 and round(best.log_evidence - others[0].log_evidence, 1) < STRONG_DELTA:
        finding = f"mildly {finding}"
    sentences = [f"The data {finding} of {names}.", f"{best.label} leads {join_with_and(margins)}."]
    losses = [
        f"{each.label} by {-np.log1p(-fraction):.1f}"
        for each in ranking
        if MIN_REPORTED_CUT <= (fraction := each.diagnostics.get("share_of_posterior_cut", 0)) < 1
    ]
    if losses:
        sentences.append(f"The Monte Carlo guard lowers the ln Z of {join_with_and(losses)}.")
    return sentences


def _format_model_label(candidate: Candidate, ranking: Sequence[Candidate]) -> str:
    """The result's label, followed by those of its models that another result in `ranking` lacks."""
    models = list_distinguishing_models(candidate.tree, (each.tree for each in ranking))
    names = [name for name in models if name not in candidate.label]
    return f"{candidate.label} ({', '.join(names)})" if names else candidate.label
