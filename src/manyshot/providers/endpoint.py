"""A server's address and key, and the one place where failures become `RequestFailed`."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2

from manyshot.core.errors import InputError
from manyshot.providers.failures import (
    classify,
    explanation,
    may_have_run,
    retry_after,
    stated_limits,
    trimmed,
)
from manyshot.providers.model import Model
from manyshot.providers.provider import Fault, Reply, RequestFailed
from manyshot.providers.redaction import Secrets, without_credentials
from manyshot.providers.transport import MAX_REPLY_BYTES, HugeReply
from manyshot.providers.wire import ReplyMaker

CLOCK_SLACK = 900
"""Seconds by which our clock and a server's may differ."""

_LONGEST_QUOTE = 300
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def find_key(model: Model, *usual: str, required: bool = True) -> str:
    """The key in the model's own variable if it names one, else in the first usual one set."""
    variables = [model.api_key_env] if model.api_key_env else usual
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", key):
                raise InputError(f"The key in {variable} has a space or a special character.")
            return key
    if not re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variables[0]):  # It may be the key itself.
        raise InputError(
            f"The api_key_env of {model.name} names no environment variable that is set; "
            "it takes a variable's name, not the key."
        )
    if required or model.api_key_env:
        raise InputError(f"{model.name} needs a key in the environment variable {variables[0]}.")
    return ""


def valid_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        httpx2.URL(url)
    except (ValueError, httpx2.InvalidURL):
        valid = False
    # An @ after the host means that a password was cut in two, and its start taken for a host.
    if not valid or "@" in parts.path + parts.query + parts.fragment:
        raise InputError(
            "The base URL is not of the form http://localhost:8000/v1. In a password or a query, "
            "write / as %2F, ? as %3F, # as %23 and @ as %40."
        )
    return url


class HttpFailure(RequestFailed):
    """A failure that the server explained. `reason` is its words, without the key."""

    status: int
    reason: str


class Endpoint:
    """A server with its secrets, which turns an SDK's failures into `RequestFailed`."""

    def __init__(self, url: str, key: str, sdk_errors: tuple[type[Exception], ...]) -> None:
        """`sdk_errors` is what the SDK raises for a failed request."""
        self.address = without_credentials(url)
        """The base URL for an SDK, which may log it. `BoundedClient` adds the rest."""
        self._secrets = Secrets(key, url)
        self._sdk_errors = sdk_errors
        self._server = f"The server at {urlsplit(self.address).netloc}"
        self.replies = ReplyMaker(self._secrets)

    def failure(
        self, status: int, body: Any, headers: Mapping[str, str] | None = None
    ) -> HttpFailure:
        reason = self.quote(explanation(body))
        body = trimmed(body)
        fault = classify(status, body)
        failure = HttpFailure(
            fault,
            f"{self._server} answered {status}{': ' if reason else ''}{reason}.",
            retry_after=retry_after(headers or {}, body),
            maybe_billed=may_have_run(status) and fault is not Fault.TOO_LARGE,
        )
        failure.status, failure.reason, failure.limits = status, reason, stated_limits(body)
        return failure

    @contextmanager
    def exchange(self) -> Iterator[None]:
        """Wrap a call and the reading of its reply. Causes are dropped: they can quote the key."""
        failures: tuple[type[Exception], ...] = (*self._sdk_errors, httpx2.HTTPError)
        try:
            yield
        except failures as error:
            raise self._translate(error) from None
        except _MALFORMED:
            raise RequestFailed(
                Fault.TRANSIENT,
                f"{self._server} sent a reply that is not in the form of its API.",
                maybe_billed=True,
            ) from None

    @contextmanager
    def deletion(self) -> Iterator[None]:
        """An exchange in which finding the thing gone is success. Google says 403 for that."""
        try:
            with self.exchange():
                yield
        except HttpFailure as failure:
            if failure.status not in (403, 404) and failure.fault is not Fault.CACHE_LOST:
                raise

    def outcome(self, read: Callable[[Any], Reply], record: Any) -> Reply | RequestFailed:
        """Read one result of a batch job, so that a bad one does not lose the rest."""
        try:
            with self.exchange():
                return read(record)
        except RequestFailed as failure:
            return failure

    def _translate(self, error: Exception) -> RequestFailed:
        response = getattr(error, "response", None)
        if isinstance(response, httpx2.Response):
            self._secrets.add_headers(response.request.headers)
            try:
                body = json.loads(response.text)
            except (ValueError, RecursionError):
                body = response.text
            return self.failure(response.status_code, body, response.headers)
        cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__ or error
        if isinstance(cause, _NO_CONNECTION):
            reason = self.quote(str(cause)) or "no answer"
            return RequestFailed(Fault.UNREACHABLE, f"{self._server} cannot be reached: {reason}.")
        if isinstance(cause, HugeReply):
            what = f"sent a reply of over {MAX_REPLY_BYTES / 1e6:g} MB, which no model writes"
        elif isinstance(cause, httpx2.TimeoutException):
            what = "did not answer in time"
        else:
            what = "dropped the connection"
        return RequestFailed(Fault.TRANSIENT, f"{self._server} {what}.", maybe_billed=True)

    def quote(self, words: str) -> str:
        """A server's words, made fit to print: short, and without any secret."""
        words = "".join(filter(str.isprintable, words[: 4 * _LONGEST_QUOTE]))
        # Some servers echo the two ends of the key around a row of stars.
        words = re.sub(r"[\w-]+\*{3,}[\w-]*", "[key]", self._secrets.hide(words))
        return words[:_LONGEST_QUOTE].rstrip(". ")
