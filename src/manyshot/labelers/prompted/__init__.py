"""Many-shot in-context learning: the examples go into a vision-language model's prompt."""
