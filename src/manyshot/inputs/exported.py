"""Folders that `manyshot export` wrote, which hold neither originals nor only people's labels."""

MANIFEST = ".manyshot-export.csv"
MANIFEST_COLUMNS = ("image", "source")
