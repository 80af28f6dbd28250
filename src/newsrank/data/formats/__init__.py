"""Readers of MIND, EB-NeRD, feeds and a publisher's tables."""
