"""Whole jobs, from users' inputs to a result: what the API and the command line both call."""
