"""Metrics, slices and submissions."""
