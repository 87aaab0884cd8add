"""The HTTP client under every SDK: which proxy it takes, and how long and large a reply may be."""

import ipaddress
import logging
import os
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2

from manyshot.core.errors import InputError
from manyshot.providers.redaction import masked_url

MAX_REPLY_BYTES = 8_000_000
"""The longest reply that any model can write is about a tenth of this."""

_CONNECT_SECONDS = 10
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)  # As in the SDKs.
_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")
_PROXY_VARIABLES = "all_proxy, https_proxy or http_proxy"
_moving_a_file = ContextVar("moving_a_file", default=False)


class HugeReply(httpx2.TransportError):
    """A reply passed `MAX_REPLY_BYTES`."""


@contextmanager
def file_transfer() -> Iterator[None]:
    """A batch job's files may be of any size, so here the timeout bounds only a silence."""
    token = _moving_a_file.set(True)
    try:
        yield
    finally:
        _moving_a_file.reset(token)


def is_loopback(host: str) -> bool:
    if host.rstrip(".").rpartition(".")[2] == "localhost":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0 as their address.


def tls_context() -> ssl.SSLContext:
    """Shared by all clients, since reading the certificates takes longer than a local request."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(*variables_that_it_reads: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class BoundedClient(httpx2.Client):
    """A client whose timeout bounds a whole exchange, where httpx's bounds each read.

    It puts the user, password and query of `url` on each request to that server.
    """

    def __init__(self, url: str, seconds: float) -> None:
        self._seconds = seconds = min(seconds, threading.TIMEOUT_MAX)
        self._url = httpx2.URL(url)
        route: dict[str, Any]
        if is_loopback(self._url.host):
            # Given a transport it reads no proxy variable.
            route = {"transport": httpx2.HTTPTransport(verify=tls_context(), limits=_LIMITS)}
        else:
            route = {"mounts": dict.fromkeys(_LOOPBACK), "verify": tls_context()}
        # Connecting gives up first, so that a request that never left is known to be unbilled.
        timeout = httpx2.Timeout(seconds, connect=min(seconds / 2, _CONNECT_SECONDS))
        try:
            super().__init__(timeout=timeout, limits=_LIMITS, follow_redirects=True, **route)
        except ImportError:
            raise InputError(
                f"The SOCKS proxy in {_PROXY_VARIABLES} needs the package socksio: "
                "run pip install socksio, or unset the variable."
            ) from None
        except (ValueError, httpx2.InvalidURL):  # Its words can quote the proxy's password.
            raise InputError(
                f"The proxy in {_PROXY_VARIABLES} is not of the form http://HOST:PORT, "
                "https://HOST:PORT, socks5://HOST:PORT or socks5h://HOST:PORT."
            ) from None
        logging.getLogger("httpx2").addFilter(self._mask_in_log)

    def close(self) -> None:
        logging.getLogger("httpx2").removeFilter(self._mask_in_log)
        super().close()

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if self._is_ours(request.url):
            request.url = self._with_credentials(request.url)
        request.extensions["timeout"] = self.timeout.as_dict()
        if _moving_a_file.get():
            return self._open(request, options)
        deadline = time.monotonic() + self._seconds
        outcome: Future[httpx2.Response] = Future()

        def receive() -> None:
            try:
                outcome.set_result(self._receive(request, options, deadline))
            except Exception as error:
                outcome.set_exception(error)

        # A blocked read cannot be interrupted, so it happens on a thread that can be left behind.
        threading.Thread(target=receive, daemon=True).start()
        try:
            return outcome.result(self._seconds)
        except TimeoutError:
            raise httpx2.ReadTimeout("The reply is overdue.", request=request) from None

    def _is_ours(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    def _with_credentials(self, url: httpx2.URL) -> httpx2.URL:
        query = b"&".join(filter(None, (url.query, self._url.query)))
        return url.copy_with(userinfo=self._url.userinfo, query=query or None)

    def _mask_in_log(self, record: logging.LogRecord) -> bool:
        """httpx logs each request's whole URL, which a program that imports us may print."""
        record.args = tuple(
            masked_url(str(one)) if isinstance(one, httpx2.URL) and self._is_ours(one) else one
            for one in record.args or ()
        )
        return True

    def _open(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        try:
            return super().send(request, **options)
        except Exception as error:
            # Some versions of httpx let these through, and others wrap them without saying whose.
            if any(type(one).__module__.startswith("socksio") for one in _causes(error)):
                cause = f"the proxy in {_PROXY_VARIABLES} does not speak SOCKS5"
                raise httpx2.ProxyError(cause, request=request) from None
            raise

    def _receive(
        self, request: httpx2.Request, options: dict[str, Any], deadline: float
    ) -> httpx2.Response:
        body = bytearray()
        with closing(self._open(request, options | {"stream": True})) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise HugeReply("The reply is too large.", request=request)
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("The reply is overdue.", request=request)
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length", "transfer-encoding"):
            headers.pop(name, None)  # They describe the body before it was decoded.
        return httpx2.Response(
            response.status_code, headers=headers, content=bytes(body), request=response.request
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
