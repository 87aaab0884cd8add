"""Sending requests, live or as batch jobs, until every query has its answer."""
