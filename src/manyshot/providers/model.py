"""The list of providers, and a prompted model: who serves it, where, and on what terms."""

import pkgutil
from dataclasses import dataclass, field

from manyshot.providers.prices import Price
from manyshot.providers.profile import Profile
from manyshot.providers.provider import Provider


@dataclass(frozen=True)
class ProviderEntry:
    """What is known of a provider before its SDK is imported."""

    implementation: str
    """Its subclass of `Provider`, as `file:Class` in this package."""
    url_variable: str = ""
    """Where its SDK looks for another address, which must be part of an answer's recipe."""
    listed_as: str = ""
    """Its name in genai-prices."""
    has_batch_api: bool = False


PROVIDERS = {
    "openai": ProviderEntry("openai:OpenAI", "OPENAI_BASE_URL", "openai", has_batch_api=True),
    "anthropic": ProviderEntry(
        "anthropic:Anthropic", "ANTHROPIC_BASE_URL", "anthropic", has_batch_api=True
    ),
    "gemini": ProviderEntry(
        "gemini:Gemini", "GOOGLE_GEMINI_BASE_URL", "google", has_batch_api=True
    ),
    "vertex": ProviderEntry("gemini:Gemini", "GOOGLE_VERTEX_BASE_URL", "google"),
    "compatible": ProviderEntry("compatible:Compatible"),
}
WITH_A_BATCH_API = tuple(name for name, entry in PROVIDERS.items() if entry.has_batch_api)


@dataclass(frozen=True)
class Model:
    """One model on one server."""

    name: str
    """As the user wrote it: `provider:id`, or its name in a models file."""
    provider: str
    id: str
    profile: Profile
    price: Price | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key_env: str | None = field(default=None, repr=False)
    """The environment variable with the key, where it is not the provider's usual one."""
    timeout: float = 600

    @property
    def has_batch_api(self) -> bool:
        return PROVIDERS[self.provider].has_batch_api


def connect(model: Model) -> Provider:
    """Import the model's SDK and check its key and address. Nothing is sent."""
    implementation = PROVIDERS[model.provider].implementation
    provider: Provider = pkgutil.resolve_name(f"{__package__}.{implementation}")(model)
    return provider
