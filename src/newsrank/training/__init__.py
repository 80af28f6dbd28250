"""Samples, the one training loop, and fitting the live ranker."""
