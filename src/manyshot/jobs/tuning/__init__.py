"""Finding the cheapest setting that is good enough.

`race` tries settings and decides between them. `cheaper_settings` enters those of `label --tune`,
and `comparison` those of `manyshot tune`, whose findings `standings` puts into words.
"""
