"""Models, their limits and prices, and the wire protocols that reach them."""
