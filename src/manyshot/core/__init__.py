"""The shared vocabulary: tasks, items, options, summaries and errors, and a few helpers."""
