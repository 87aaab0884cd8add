"""HTTP on the loopback interface, and nothing about models."""

import json
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email import message_from_bytes
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from .calls import Rejected


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    data: bytes

    @cached_property
    def json(self):
        return parse_json(self.data or b"{}")

    @cached_property
    def form(self):
        """Map each multipart field's name to its headers and its bytes."""
        boundary = self.headers["content-type"].partition("boundary=")[2].encode()
        fields = {}
        for part in (b"\r\n" + self.data).split(b"\r\n--" + boundary)[1:-1]:
            head, _, data = part.partition(b"\r\n\r\n")
            headers = message_from_bytes(head.lstrip())
            fields[headers.get_param("name", header="content-disposition")] = headers, data
        return fields


@dataclass
class Response:
    body: dict | bytes
    status: int = 200  # 0 closes the connection with no reply.
    headers: dict = field(default_factory=dict)
    drips: str | None = None  # "headers" or "body": that part comes a byte at a time, for ever.


def parse_json(data):
    try:
        return json.loads(data, object_hook=_share_images)
    except ValueError as error:
        raise Rejected("invalid", "The body is not valid JSON.") from error


def _share_images(block):
    """Keep one copy of an encoded image, however many recorded bodies hold it."""
    for name in ("url", "image_url", "data"):
        if isinstance(block.get(name), str):
            block[name] = sys.intern(block[name])
    return block


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def respond(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionError
        query = dict(parse_qsl(url.query))
        response = self.server.app(Request(self.command, unquote(url.path), query, headers, data))
        if not response.status:
            raise ConnectionError
        raw = isinstance(response.body, bytes)
        body = response.body if raw else json.dumps(response.body).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", "application/octet-stream" if raw else "application/json")
        if response.drips:
            self.drip(response.drips)
        self.send_header("Content-Length", len(body))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def drip(self, part):
        """Ends only when the connection does."""
        self.flush_headers()
        self.wfile.write(b"\r\n" if part == "body" else b"X-Padding:")
        while True:
            self.wfile.write(b" ")
            time.sleep(0.02)

    do_GET = do_POST = do_PATCH = do_DELETE = respond  # noqa: N815

    def log_message(self, *args):
        pass


class _Listener(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


@contextmanager
def listen(app):
    """Answer each Request with `app`'s Response, and yield the origin to send them to."""
    with _Listener(("127.0.0.1", 0), _Handler) as listener:
        listener.app, listener.connections = app, set()
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            with suppress(OSError):  # Ends its poll at once, where the system allows this.
                listener.socket.shutdown(socket.SHUT_RDWR)
            listener.shutdown()
            for connection in list(listener.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
