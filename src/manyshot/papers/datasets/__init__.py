"""Named datasets: from a native download to seeded example and test tables."""
