"""An HTTP client for the daemon's server, on loopback."""

from contextlib import closing
from http.client import HTTPConnection


def fetch(port, path="/", method="GET", **headers):
    """Return the response, with its content in `body`. A `_` in a header's name is a `-`."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, headers=named)
        response = connection.getresponse()
        response.body = response.read()
    return response
