"""Fitting, scheduling and paying for requests, once for every style and provider."""
