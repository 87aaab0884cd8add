"""Metrics and their uncertainty, as plain functions on arrays."""
