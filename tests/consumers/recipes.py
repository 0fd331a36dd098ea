"""The recipes as shipped, and a loopback server in place of those that they call."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

EMHASS = "http://127.0.0.1:5000"
EOS = "http://127.0.0.1:8503"
OPEN_METEO = "https://api.open-meteo.com"


def recipe(name, replacements=None):
    text = (Path(__file__).parents[2] / "config" / "recipes" / name).read_text()
    for old, new in (replacements or {}).items():
        assert old in text
        text = text.replace(old, new)
    return text


@contextmanager
def recording_server(answer=b"{}"):
    """Yield its address, and a list that fills with each request's path and body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            requests.append((self.path, body))
            self.wfile.write(answer)

        do_POST = do_PUT = do_GET  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
