"""What the diagnostics mean, in plain words."""

DIAGNOSTICS = {
    "acceptance_fraction": "share of proposed moves that were taken",
    "adaptations": "times that the proposal was refitted to the posterior",
    "autocorrelation_time": "steps between independent draws of a walker",
    "effective_injections_for_each_event": "above 4, the selection term is precise enough",
    "efficiency": "effective samples for each draw of the proposal",
    "exact_evaluations": "likelihoods computed with no stand-in",
    "fewest_effective_samples_of_an_event": "under about 10, that event's term is noisy",
    "initial_efficiency": "effective samples for each draw of the first proposal",
    "largest_monte_carlo_bias_in_sigma": "how far the samples' noise may have moved a parameter",
    "largest_variance_allowed": "populations with a noisier ln L are cut",
    "log_evidence_error": "standard error of ln Z from the sampler",
    "median_variance_of_log_likelihood": "noise in ln L from the finite samples and injections",
    "pareto_k": "under 0.7, no rare weight dominates",
    "prior_support_fraction": "share of the prior's ranges that is physical",
    "r_hat": "1 when the walkers agree with one another",
    "restarts": "times that stuck walkers were moved",
    "reweighting_efficiency": "share of effective samples kept on going to the exact likelihood",
    "share_of_posterior_cut": "removed because ln L is too noisy there",
    "share_of_prior_cut": "removed because ln L is too noisy there",
    "thinning": "steps between stored draws",
}
