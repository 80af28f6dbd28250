"""Past-only counters per article, market and reader. Replaying a log runs the same code as taking live events."""
