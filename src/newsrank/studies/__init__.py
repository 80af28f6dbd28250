"""Repeats, sweeps, significance, the papers' recipes, and reports."""
