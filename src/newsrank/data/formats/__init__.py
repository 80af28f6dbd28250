"""Readers of MIND, xMIND, EB-NeRD, feeds and a publisher's tables."""
