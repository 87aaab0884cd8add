"""Experiments. Each is a list of trials for the bench, and a report on the points that return."""
