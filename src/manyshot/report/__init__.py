"""Reports: tidy CSV, plots and one self-contained page, from a plain description."""
