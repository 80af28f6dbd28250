"""A/B tests: plans, assignment, starting and stopping, statistics and reports."""
