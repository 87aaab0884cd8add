"""The web app. It answers on loopback only, to its own page, below a path that is a secret."""

import logging
import mimetypes
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import MethodType
from typing import Any

import uvicorn
from pydantic import ValidationError, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from manyshot.core.errors import InputError, ManyshotError
from manyshot.encoders.presets import ModelCache
from manyshot.review.assistance import Explainer
from manyshot.review.deciding import accept, clear, decide
from manyshot.review.drawing import draw_box, remove_box
from manyshot.review.mending import rename_class, undo
from manyshot.review.new_classes import dismiss_group, unfamiliar_group
from manyshot.review.page_jobs import audit_queue, class_counts, export, open_audit
from manyshot.review.pictures import Asked, Pictures
from manyshot.review.scenes import scene
from manyshot.review.session import Session
from manyshot.review.showing import burst, cards, overview, page
from manyshot.review.tabs import StaleView, View, Whole
from manyshot.review.worker import Worker

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_REDIRECT = (
    '<!doctype html><meta http-equiv="refresh" content="0; url={0}"><a href="{0}">Review</a>'
)
_SECONDS_TO_START_A_BROWSER = 120
# Some Windows registries call a script plain text, which a browser then refuses to run.
_MEDIA_TYPES = {
    ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"
}  # fmt: skip
_READS = overview, page, cards, burst, scene, audit_queue, class_counts, unfamiliar_group
_WRITES = (
    decide, accept, clear, undo, rename_class, dismiss_group, draw_box, remove_box,
    open_audit, export,
)  # fmt: skip
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; frame-ancestors 'none'; base-uri 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def serve(session: Session, port: int, announce: Callable[[str], None], browser: bool) -> None:
    """Until Ctrl-C. `announce` gets the page's address once it can be opened."""
    token = secrets.token_urlsafe(16)
    config = uvicorn.Config(
        create_app(session, token), log_level="warning", lifespan="off", ws="none"
    )
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Port {port} is taken or not allowed; choose another --port.") from error
    with listener, suppress(KeyboardInterrupt):
        # Without this, each small reply waits some 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        announce(url := f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/")
        with _opened_in_a_browser(url) if browser else nullcontext():
            uvicorn.Server(config).run([listener])


@contextmanager
def _opened_in_a_browser(url: str) -> Iterator[None]:
    """Any user can see a browser's arguments, so it is given a private file that leads there."""
    if file := _write_redirect(url):
        removal = threading.Timer(_SECONDS_TO_START_A_BROWSER, file.unlink, [True])
        try:
            removal.start()
            # Some browsers hold the call until they close, and the server is yet to start.
            threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
            yield
        finally:
            removal.cancel()
            file.unlink(missing_ok=True)
    else:
        logger.warning("No browser was opened, since no private file can be written.")
        yield


def _write_redirect(url: str) -> Path | None:
    """At home if possible: a browser from a Snap can read no hidden or temporary folder."""
    for find_folder in (Path.home, tempfile.gettempdir):
        with (
            suppress(OSError, RuntimeError),
            tempfile.NamedTemporaryFile(
                "w", prefix="manyshot-review-", suffix=".html", dir=find_folder(), delete=False
            ) as file,
        ):
            file.write(_REDIRECT.format(url))
            return Path(file.name)
    return None


def create_app(session: Session, token: str) -> ASGIApp:
    for suffix, kind in _MEDIA_TYPES.items():
        mimetypes.add_type(kind, suffix)
    pictures = Pictures(session)

    def image(request: Request) -> Response:
        asked = Asked.model_validate({**request.query_params})
        picture = pictures.picture(request.path_params["number"], asked)
        # Relabel may change a map. A box is part of the address.
        headers = {"cache-control": "private, max-age=3600" if asked.heat is None else "no-store"}
        return Response(picture.data, media_type=picture.media_type, headers=headers)

    routes = [
        Route("/api/{action}", _Actions(session).answer, methods=["POST"]),
        Route("/image/{number:int}", image),
        Mount("/", StaticFiles(packages=[("manyshot.review", "page")], html=True)),
    ]
    handlers = dict.fromkeys([ManyshotError, ValidationError], lambda _, error: _explained(error))
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)
    return _guarded(app, token)


class _Actions:
    """What the page can ask for. The name of each function is its address, below `api/`."""

    def __init__(self, session: Session) -> None:
        models = ModelCache()
        worker, explainer = Worker(session, models), Explainer(session, models)
        actions: list[Any] = [MethodType(job, session) for job in (*_READS, *_WRITES)]
        actions += session.renumbered, worker.start, worker.status, explainer.why
        self._session, self._writes = session, {job.__name__ for job in _WRITES}
        self._actions = {action.__name__: validate_call(action) for action in actions}

    async def answer(self, request: Request) -> Response:
        name, arguments, view = request.path_params["action"], None, View()
        with suppress(ValueError):
            seen = request.headers.get("revision")
            view = View(request.headers.get("tab", ""), int(seen) if seen else None)
            arguments = await request.json()
        if name not in self._actions or not isinstance(arguments, dict):
            raise InputError("The page never sends such a request.")
        return await run_in_threadpool(self._act, name, arguments, view)

    def _act(self, name: str, arguments: dict[str, Any], view: View) -> Response:
        """The headers tell the tab which revision answered it, and whether it has to redraw."""
        session, action = self._session, self._actions[name]
        if name in ("why", "scene"):  # They take their own turns, lest a decision wait for them.
            return JSONResponse(action(**arguments))
        with session.turn(view, writes=name in self._writes):
            try:
                if name not in ("overview", "status", "renumbered"):  # The rest go by numbers.
                    session.require_fresh(Whole.ROWS)
                reply: Response = JSONResponse(action(**arguments))
            except ManyshotError as error:
                reply = _explained(error)
            reply.headers["revision"] = str(session.revisions.latest)
            reply.headers["behind"] = str(session.revisions.is_behind(view)).lower()
        return reply


def _explained(error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 409 if isinstance(error, StaleView) else 400)


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = PlainTextResponse("Open the address that manyshot review printed.", 403)
        answerer = app if _is_own(Request(scope), token) else refusal
        await answerer(scope, receive, send_with_headers)

    return guard


def _is_own(request: Request, token: str) -> bool:
    """The host's name defeats DNS rebinding; the origin, other sites; the token, other users."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    offered = request.scope["path"].removeprefix("/").partition("/")[0]
    return (
        host.partition(":")[0] in (_LOOPBACK, "localhost")
        and origin in (None, f"http://{host}")
        and secrets.compare_digest(offered.encode(), token.encode())
    )
