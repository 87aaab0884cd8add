"""A prompted model: who serves it, where, within what limits and at what price."""

from dataclasses import dataclass, field

from manyshot.providers.prices import Price
from manyshot.providers.profile import Profile

PROVIDERS = ("openai", "anthropic", "gemini", "vertex", "compatible")
WITH_A_BATCH_API = ("openai", "anthropic", "gemini")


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
        return self.provider in WITH_A_BATCH_API
