"""Simulation-based calibration: tests of whether credible intervals have their nominal coverage."""

from popinfer.calibration.ranks import assess_ranks, rank_of

__all__ = ["assess_ranks", "rank_of"]
