import base64
import gzip
import logging
import socket
import time
from contextlib import ExitStack
from http import HTTPStatus

import pytest

from dayshape.config.schema import Web
from dayshape.daemon.web_server import (
    MAX_CONNECTIONS,
    MAX_REQUEST_BYTES,
    Reply,
    Server,
    required_token,
)
from dayshape.errors import UserError
from tests.support.mosquitto import free_port
from tests.support.web import fetch

TOKEN = "correct-horse-battery"
ROUTES = {"/": lambda _query: Reply(HTTPStatus.OK, gzip.compress(b"private"), is_gzipped=True)}


def serving(**settings):
    port = free_port()
    server = Server(Web(port=port, **settings), ROUTES, read_timeout_s=2)
    yield port
    server.stop()


@pytest.fixture(scope="module")
def port():
    yield from serving()


@pytest.fixture(scope="module")
def guarded_port(tmp_path_factory):
    file = tmp_path_factory.mktemp("web") / "token"
    file.write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    yield from serving(token_file=file)


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def test_a_reply_is_compressed_only_for_a_client_that_asks(port):
    plain, packed = fetch(port), fetch(port, Accept_Encoding="gzip, br")

    assert plain.body == gzip.decompress(packed.body) == b"private"
    assert (plain.headers["Content-Encoding"], packed.headers["Content-Encoding"]) == (None, "gzip")
    assert plain.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("HEAD", "/", 200),
        ("GET", "/?x=1", 200),
        ("GET", "/../dayshape.yaml", 404),
        ("POST", "/", 405),
        ("DELETE", "/", 405),
        ("TRACE", "/", 501),
    ],
)
def test_only_the_listed_paths_can_be_read_and_nothing_written(port, method, path, status):
    assert fetch(port, path, method).status == status


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:8321", "[::1]:8321"])
def test_loopback_may_be_called_by_its_own_names(port, host):
    assert fetch(port, Host=host).status == 200


@pytest.mark.parametrize(
    "host", ["site.example", "localhost.example", "127.0.0.1.example", "[", ""]
)
def test_a_name_rebound_to_loopback_is_refused(port, host):
    response = fetch(port, Host=host)

    assert response.status == 403
    assert b"private" not in response.body


@pytest.mark.parametrize("authorization", [f"Bearer {TOKEN}", basic(f"anyone:{TOKEN}")])
def test_the_token_opens_the_server_under_any_name(guarded_port, authorization):
    assert fetch(guarded_port, Authorization=authorization, Host="pi.example").body == b"private"


@pytest.mark.parametrize(
    "authorization",
    ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Other {TOKEN}", basic(TOKEN), "Basic é", "Basic a"],
)
def test_anything_but_the_token_is_asked_for_it(guarded_port, authorization):
    response = fetch(guarded_port, Authorization=authorization)

    assert response.status == 401
    assert response.headers["WWW-Authenticate"].startswith("Basic")


def test_no_request_is_logged(guarded_port, caplog, capfd):
    caplog.set_level(logging.DEBUG)

    response = fetch(guarded_port, f"/nothing?token={TOKEN}", Authorization=f"Bearer {TOKEN}")

    assert response.status == 404
    assert TOKEN not in f"{caplog.text}{capfd.readouterr()}{response.body}"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "pi.example"])
def test_a_host_beyond_loopback_needs_a_token(host):
    with pytest.raises(UserError, match=r"web\.host.*web\.token_file"):
        required_token(Web(host=host))


@pytest.mark.parametrize("content", [None, b"", b"short\n", b"\xff" * 20, b"two lines of\na token"])
def test_an_unusable_token_file_is_named(tmp_path, content):
    file = tmp_path / "token"
    if content is not None:
        file.write_bytes(content)

    with pytest.raises(UserError, match=rf"web\.token_file.*{file}"):
        required_token(Web(token_file=file))


@pytest.mark.parametrize(("proxy", "status"), [("127.0.0.1", 200), ("127.0.0.2", 403)])
def test_a_trusted_proxy_is_served_under_any_name_and_nobody_else_is(proxy, status):
    answers = [fetch(port, Host="homeassistant.local") for port in serving(trusted_proxy=proxy)]

    assert [answer.status for answer in answers] == [status]


def test_a_port_in_use_is_named(port):
    with pytest.raises(UserError, match=rf"port {port}.*web\.port"):
        Server(Web(port=port), ROUTES)


def test_an_oversized_request_is_refused(port):
    assert fetch(port, Cookie="a" * (MAX_REQUEST_BYTES - 200)).status == 200
    assert fetch(port, Cookie="a" * 2 * MAX_REQUEST_BYTES).status == 431


def test_nonsense_is_answered_and_the_server_goes_on(port, caplog):
    for nonsense in (b"\x16\x03\x01 \xff\n\n", b"GET /\n\n", b""):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(nonsense)
            client.shutdown(socket.SHUT_WR)
            assert bool(client.recv(100)) == bool(nonsense)

    assert (fetch(port).status, caplog.text) == (200, "")


def test_dawdling_clients_fill_a_bounded_number_of_places_and_then_lose_them(port):
    with ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(MAX_CONNECTIONS)
        ]
        with pytest.raises(ConnectionError):
            fetch(port)
        for _ in range(150):
            for client in list(clients):
                try:
                    client.send(b"G")
                except ConnectionError:
                    clients.remove(client)
            time.sleep(0.2 * bool(clients))

        assert clients == []
        assert fetch(port).status == 200
