"""Which images share a collage, and which cell each gets."""
