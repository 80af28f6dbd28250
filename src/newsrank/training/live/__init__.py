"""Fitting the rankers of `live`."""
