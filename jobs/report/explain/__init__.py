"""The figure of `jobs.explain`. Each panel draws the intermediate results of one feature family."""

from jobs.report.explain.figure import draw_explanation

__all__ = ["draw_explanation"]
