"""Several images in one: grids, their arrangers and predictors, and their statistics."""
