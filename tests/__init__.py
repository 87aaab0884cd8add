"""A regular package, or the `tests` that ppi-python installs would be imported in its place."""
