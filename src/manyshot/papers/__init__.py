"""The two papers' experiments. Nothing else in manyshot imports this but the top level."""
