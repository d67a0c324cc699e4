"""Sampling with categorical parameters, by enumerating their values.

A *category* is one combination of values of the categorical parameters. Its integral over the continuous
parameters is an importance sum. A proposal is fitted to the conditional posterior of one *anchor* category,
and is reused for every category for which it is efficient; the others get further proposals.
"""
