"""A publisher's own exports: a table of articles and a table of events."""
