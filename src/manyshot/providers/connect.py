"""From a model to the provider that speaks its protocol. Each SDK is imported on demand."""

from manyshot.errors import InputError
from manyshot.providers.base import Provider
from manyshot.providers.model import Model


def connect(model: Model) -> Provider:
    """Check the key and address, and send nothing."""
    match model.provider:
        case "openai":
            from manyshot.providers.openai import OpenAI

            return OpenAI(model)
        case "anthropic":
            from manyshot.providers.anthropic import Anthropic

            return Anthropic(model)
        case "gemini" | "vertex":
            from manyshot.providers.gemini import Gemini

            return Gemini(model)
        case "compatible":
            from manyshot.providers.compatible import Compatible

            return Compatible(model)
    raise InputError(f"There is no provider called {model.provider!r}.")
