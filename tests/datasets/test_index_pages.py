import html
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import fsspec
import pytest

from retinatex.exceptions import InputError
from tests.datasets.layout_files import load_labeled

CLASSES = ["50% é", "bird's-eye", "black&white", "linen #2"]
LINK_FORMATS = {
    "python": lambda directory, name: f'href="{quote(name)}"',
    "caddy": lambda directory, name: f'href="./{quote(name)}"',
    "apache": lambda directory, name: 'href="{}"'.format(html.escape(quote(name, safe="/'&"), quote=False)),
    "iis": lambda directory, name: f"HREF='{quote(directory + name)}'",
    "no slash": lambda directory, name: f"href={quote(name.rstrip('/'))}",
}


class IndexHandler(BaseHTTPRequestHandler):
    """Serves the index pages of /data/CLASS/, and fails on the last class as the server's `failure` says."""

    def do_GET(self):
        directory = unquote(self.path).rstrip("/") + "/"
        if directory != "/data/" and directory[6:-1] not in CLASSES:
            self.send_error(404)
            return
        failure = self.server.failure if CLASSES[-1] in directory else None
        if failure == "disconnect":
            return
        if isinstance(failure, int):
            self.send_error(failure)
            return
        names = [f"{label}/" for label in CLASSES] if directory == "/data/" else ["a b.png", "c.png"]
        links = [
            'href="../"',
            'href="?C=N;O=D"',
            'href="/"',
            *(self.server.format_link(directory, n) for n in names),
        ]
        body = (
            b"Please log in."
            if failure == "login"
            else "".join(f"<a {link}>x</a>" for link in links).encode()
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body) + (failure == "truncated")))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"retries": 0})
    with ThreadingHTTPServer(("127.0.0.1", 0), IndexHandler) as server:
        server.failure, server.format_link = None, LINK_FORMATS["python"]
        server.url = f"http://127.0.0.1:{server.server_port}/data"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("link_format", LINK_FORMATS)
def test_names_are_parsed_from_the_links_of_each_server(server, link_format):
    server.format_link = LINK_FORMATS[link_format]
    expected = [f"{label}/{name}" for label in CLASSES for name in ("a b.png", "c.png")]
    assert load_labeled(server.url).path.tolist() == expected


@pytest.mark.parametrize("failure", ["disconnect", "truncated", "login", 403, 404, 500])
def test_a_failed_index_page_fails_the_listing(server, failure):
    server.failure = failure
    with pytest.raises(InputError, match=r"Cannot list .*/linen%20%232/"):
        load_labeled(server.url)
