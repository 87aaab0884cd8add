"""Scores every claim of trust on every set: confidence, missing classes, flags, counts and audits.

Each seed draws its own examples and collection. The datasets' labels play the person who reviews
and checks. The comparisons with other libraries need `pip install ".[benchmarks]"`.
"""
