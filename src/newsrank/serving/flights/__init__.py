"""A/B tests: assignment, statistics and reports."""
