"""The drawn sample, a person's checks of it, and the bounds that follow."""
