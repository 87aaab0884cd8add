"""What to label and what to learn from: items, examples, and the task that they set."""
