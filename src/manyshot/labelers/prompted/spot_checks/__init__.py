"""Spot checks: images with known answers among the queries, and what follows when they fail."""
