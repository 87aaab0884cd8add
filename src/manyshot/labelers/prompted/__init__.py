"""Many-shot in-context learning: the examples go into a vision-language model's prompt."""

from manyshot.labelers.prompted.context import WithContext
from manyshot.labelers.prompted.labeler import PromptedLabeler

__all__ = ["PromptedLabeler", "WithContext"]
