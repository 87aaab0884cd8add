"""Named datasets: from a native download to seeded example and test tables."""

from manyshot.datasets.paper import PaperResult, paper_results

__all__ = ["PaperResult", "paper_results"]
