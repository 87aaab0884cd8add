"""Experiments: each is a list of trials to run, and findings from their results."""
