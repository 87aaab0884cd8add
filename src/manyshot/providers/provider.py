"""What a provider is: prompts in; text, usage and a stop reason out. It knows no labels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Final

from manyshot.core.prompt import Part, Picture, Prompt
from manyshot.core.summary import Usage


@dataclass(frozen=True)
class Request:
    """A prompt, with the settings that change from one request to the next."""

    prompt: Prompt
    max_output_tokens: int
    """Reasoning included."""
    seed: int = 0
    cache: bool = False
    """Mark the end of the prefix for caching. When false, avoid paying for any cache write."""
    cache_name: str | None = None
    """A resource from `PrefixCaches.create` that stands in for the prefix."""


class Stop(StrEnum):
    """Why a reply ended."""

    FINISHED = auto()
    CUT_OFF = auto()
    REFUSED = auto()
    ONLY_THOUGHT = auto()
    """It finished, but held reasoning and no answer."""
    FAILED = auto()
    """Any other stop reason. The text is not to be trusted."""


class ServerKind(StrEnum):
    """The programs that serve open models, each with its own settings for its limits."""

    OLLAMA = "Ollama"
    LLAMA_CPP = "llama.cpp"
    LM_STUDIO = "LM Studio"
    VLLM = "vLLM"
    SGLANG = "SGLang"


@dataclass(frozen=True)
class Reply:
    """What a model wrote."""

    text: str
    stop: Stop
    usage: Usage | None
    """None when the server reports none, or none that can be believed."""
    usage_is_whole: bool = True
    """False when it lacks the count of the output, which is then unknown and not 0."""
    server: ServerKind | None = None
    """Where a compatible server's reply gives away which program it is."""
    model: str = ""
    """The model that wrote it, by the server's account. Blank if it names none."""
    thinking: str = ""
    """Reasoning that the server sent in a field of its own."""


class Fault(Enum):
    """Why a request got no reply, by what the sender should do about it."""

    RATE_LIMITED = auto()
    """Slow down, then send it again."""
    TRANSIENT = auto()
    """A server error, timeout or dropped connection: send it again."""
    UNREACHABLE = auto()
    """No connection was made."""
    TOO_LARGE = auto()
    """Too many tokens, images or bytes: send less."""
    CROWDED = auto()
    """The requests in flight share one context, and overflowed it: send fewer at once."""
    REFUSED = auto()
    """A content policy objected to something in it: isolate the image."""
    REJECTED = auto()
    """Invalid for a reason that may be one image or the whole request."""
    CACHE_LOST = auto()
    """The cache resource that it names is gone."""
    FATAL = auto()
    """A bad key, exhausted quota or unknown model: stop at once."""


@dataclass(frozen=True)
class StatedLimits:
    """What a failure says of the server's limits. Each limit is named as in `Profile`."""

    max_images: int | None = None
    max_request_bytes: int | None = None
    max_prompt_tokens: int | None = None
    context_tokens: int | None = None
    max_output_tokens: int | None = None
    tokens_per_minute: int | None = None
    prompt_tokens: int | None = None
    """What the server counted for the request that failed."""
    server: ServerKind | None = None


class RequestFailed(Exception):
    """The one exception that providers raise. The message is a sentence, and holds no secret."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        *,
        retry_after: float | None = None,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        # True when the model may have run: a timeout, a dropped connection, a 500, 502 or 504.
        self.maybe_billed = maybe_billed
        self.limits = StatedLimits()


class NeverRan(RequestFailed):
    """The provider says that it did not run a batched request, which therefore cost nothing."""

    def __init__(self, message: str = "The batch job ended before this request ran.") -> None:
        super().__init__(Fault.TRANSIENT, message, maybe_billed=False)


@dataclass(frozen=True)
class CachedPrefix:
    """A cache resource that a provider has made."""

    name: str
    tokens: int


class PrefixCaches(ABC):
    """Cache resources that are created, rented by the second and deleted."""

    @abstractmethod
    def create(self, prefix: Sequence[Part], seconds: int) -> CachedPrefix: ...

    @abstractmethod
    def extend(self, name: str, seconds: int) -> None:
        """Make it expire this many seconds from now."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """One that is already gone is no error."""


class BatchJobs(ABC):
    """A provider's half-price, deferred API. Ids and tags are 1 to 48 of `[A-Za-z0-9_-]`."""

    WHOLE_JOB: Final = "*"
    """In `results`, every request of a job that ran nothing and does not list them."""

    max_bytes: int
    """The most that the lines of one job may add up to, each with a newline."""
    max_requests: int
    upload_seconds: int
    """How long an upload lasts before it expires by itself."""

    @abstractmethod
    def upload(self, picture: Picture) -> str:
        """Store a picture with the provider, and return the handle that requests cite."""

    @abstractmethod
    def line(self, request_id: str, request: Request, uploads: Mapping[str, str]) -> bytes:
        """One request of a job. A picture whose `key` is in `uploads` goes by its handle."""

    @abstractmethod
    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        """Start a job and return its id."""

    @abstractmethod
    def find(self, tag: str, since: float | None = None) -> str | None:
        """The id of the job submitted with this tag, for when a crash lost it.

        `since` is the Unix time just before it was submitted, and narrows the search.
        Anthropic shows the tag only once a job has ended, so while one that could be it is
        running this raises `TRANSIENT`: ask again later.
        """

    @abstractmethod
    def results(self, job: str) -> Mapping[str, Reply | RequestFailed] | None:
        """None while it runs; then outcomes by request id.

        Only `NeverRan`, under a request's id or alone under `WHOLE_JOB`, says that a request did
        not run. One that is absent may have been billed. If the job failed, its cause is logged.
        """

    @abstractmethod
    def discard(self, job: str) -> None:
        """Delete what an ended job left with the provider. Repeating it is no error."""

    @abstractmethod
    def delete_upload(self, handle: str) -> None:
        """One that is already gone is no error."""


class Provider(ABC):
    """One wire protocol. `send` is called from several threads, and never retries."""

    caches: PrefixCaches | None = None
    """Can be None though the profile says `resource`: caching is then automatic."""
    batches: BatchJobs | None = None

    @abstractmethod
    def send(self, request: Request) -> Reply:
        """Raises `RequestFailed`."""

    @abstractmethod
    def close(self) -> None: ...
