"""A read-only HTTP server on threads of its own, with a bound on all that a client can use up.

The page shows when a house is empty, so only loopback, or whoever brings the token, may read it.
"""

import base64
import gzip
import hmac
import io
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from dayshape.config.schema import Web
from dayshape.daemon.clock import Clock, Timer
from dayshape.errors import UserError
from dayshape.storage.files import read_secret

log = logging.getLogger(__name__)

MAX_CONNECTIONS: Final = 16
# A browser sends along the cookies of every other service on the same host.
MAX_REQUEST_BYTES: Final = 32 * 1024
READ_TIMEOUT_S: Final = 5
WRITE_TIMEOUT_S: Final = 30
LEAST_TOKEN_CHARACTERS: Final = 16
_MAKE_ONE: Final = "Make one with: python3 -c 'import secrets; print(secrets.token_urlsafe())'"
_ALWAYS: Final = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

Query = Mapping[str, str]


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = {}
    is_gzipped: bool = False


def plain(status: HTTPStatus, text: str, headers: Mapping[str, str] = {}) -> Reply:
    return Reply(status, f"{text}\n".encode(), headers=headers)


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 4 * MAX_CONNECTIONS

    def __init__(
        self,
        settings: Web,
        routes: Mapping[str, Callable[[Query], Reply]],
        read_timeout_s: float = READ_TIMEOUT_S,
    ) -> None:
        self.read_timeout_s = read_timeout_s
        self.routes, self.token = routes, required_token(settings)
        self.trusted_proxy = settings.trusted_proxy
        self._places = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, settings.port), _RequestHandler)
        except OSError as error:
            raise UserError(
                f"web: cannot listen on {settings.host} port {settings.port}: {error.strerror}. "
                "Choose another web.port, or a web.host that this machine has."
            ) from error
        threading.Thread(target=self.serve_forever, name="web", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        # The short wait lets a burst of quick requests through; the system queues the rest.
        return self._places.acquire(timeout=0.2)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that hangs up or dawdles is no news.
        if not isinstance(sys.exception(), OSError):
            log.exception("A web request failed.")


class _RequestHandler(BaseHTTPRequestHandler):
    server: Server
    error_content_type = "text/plain; charset=utf-8"
    error_message_format = "%(code)d: %(explain)s\n"

    def handle(self) -> None:
        self.rfile.close()
        head = self._read_head()
        self.rfile, self._is_too_large = io.BytesIO(head), len(head) > MAX_REQUEST_BYTES
        self.connection.settimeout(WRITE_TIMEOUT_S)
        self.handle_one_request()
        # Closing on unread bytes would reset the connection before the reply is read.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.setblocking(False)
        with suppress(BlockingIOError):
            self.connection.recv(4 * MAX_REQUEST_BYTES)

    def do_GET(self) -> None:
        self._send(self._refusal() or self._answer())

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self) -> None:
        self._send(plain(HTTPStatus.METHOD_NOT_ALLOWED, "Read only.", {"Allow": "GET, HEAD"}))

    do_PUT = do_PATCH = do_DELETE = do_POST  # noqa: N815

    def version_string(self) -> str:
        return "dayshape"

    def log_message(self, format: str, *args: Any) -> None:
        """Log no request: it may hold a token, and a scrape a minute would wear an SD card."""

    def _read_head(self) -> bytes:
        """A timeout for each read would let a client dawdle for ever, so they share one."""
        head, deadline = b"", Timer(Clock(), self.server.read_timeout_s)
        while len(head) <= MAX_REQUEST_BYTES and b"\n\r\n" not in head and b"\n\n" not in head:
            self.connection.settimeout(max(deadline.left_s, 0))
            if not (part := self.connection.recv(MAX_REQUEST_BYTES)):
                break
            head += part
        return head

    def _refusal(self) -> Reply | None:
        if self._is_too_large:
            return plain(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The request is too large.")
        if (proxy := self.server.trusted_proxy) and self.client_address[0] != proxy:
            return plain(HTTPStatus.FORBIDDEN, "Only the proxy in web.trusted_proxy is served.")
        if token := self.server.token:
            if not brings_token(self.headers.get("Authorization", ""), token):
                return plain(
                    HTTPStatus.UNAUTHORIZED,
                    "Give the token as the password, with any user name, or as a bearer token.",
                    {"WWW-Authenticate": 'Basic realm="dayshape", charset="UTF-8"'},
                )
        elif not proxy and not is_addressed_to_loopback(self.headers.get("Host", "localhost")):
            return plain(
                HTTPStatus.FORBIDDEN,
                "Use 127.0.0.1 or localhost in the address. Any other name needs web.token_file.",
            )
        return None

    def _answer(self) -> Reply:
        routes = self.server.routes
        path, _, query = self.path.partition("?")
        if route := routes.get(path):
            return route(dict(parse_qsl(query, keep_blank_values=True)))
        return plain(HTTPStatus.NOT_FOUND, f"Not found. There is {', '.join(routes)}.")

    def _send(self, reply: Reply) -> None:
        body, headers = reply.body, {**_ALWAYS, **reply.headers, "Content-Type": reply.content_type}
        if reply.is_gzipped and "gzip" in self.headers.get("Accept-Encoding", ""):
            headers["Content-Encoding"] = "gzip"
        elif reply.is_gzipped:
            body = gzip.decompress(body)
        self.send_response(reply.status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def required_token(settings: Web) -> bytes | None:
    """Return the token that requests must bring, or None where loopback is protection enough."""
    if settings.token_file:
        return _read_token(settings.token_file)
    if not (settings.trusted_proxy or is_loopback(settings.host)):
        raise UserError(
            f"web.host: {settings.host} is open to other machines, and the page shows when the "
            f"house is empty. Use 127.0.0.1, or set web.token_file to a file with a token. "
            f"{_MAKE_ONE}"
        )
    return None


def is_loopback(host: str) -> bool:
    """A name is never looked up, since whoever runs its DNS would decide the answer."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_addressed_to_loopback(host_header: str) -> bool:
    """A web site that points its own name at 127.0.0.1 still has to send that name."""
    try:
        return is_loopback(urlsplit(f"//{host_header.strip()}").hostname or "")
    except ValueError:
        return False


def brings_token(authorization: str, token: bytes) -> bool:
    """Accept it as a bearer token, or as the password that a browser asks for."""
    scheme, _, credentials = authorization.partition(" ")
    given = credentials.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(given, token)


def _read_token(path: Path) -> bytes:
    token = read_secret(path, "web.token_file").strip()
    if len(token) < LEAST_TOKEN_CHARACTERS or not token.isprintable():
        raise UserError(
            f"web.token_file: {path} must hold one line of at least {LEAST_TOKEN_CHARACTERS} "
            f"characters. {_MAKE_ONE}"
        )
    return token.encode()
