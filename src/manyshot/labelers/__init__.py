"""The ways to get from examples to predictions, behind one interface."""
