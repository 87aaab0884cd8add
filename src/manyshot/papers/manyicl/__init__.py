"""The experiments of the ManyICL paper."""
