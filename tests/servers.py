"""An S3 server and a web server that can be told to misbehave."""

import http.server
import os
import sys
import threading
import time
import urllib.request
import uuid
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from benchmarks.servers import free_port, serving


@pytest.fixture(scope="session")
def moto():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as url:
        urllib.request.urlopen(urllib.request.Request(f"{url}/bucket", method="PUT")).close()
        yield url


@pytest.fixture
def s3(moto, monkeypatch):
    monkeypatch.setenv("S3_ENDPOINT_URL", moto)
    return f"s3://bucket/{uuid.uuid4().hex}"


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def end_headers(self):
        # Enough for an S3 client to take this for its server.
        if self.path.startswith("/bucket/"):
            self.send_header("ETag", '"0"')
        super().end_headers()

    def send_range(self, first, last):
        data = Path(self.translate_path(self.path)).read_bytes()
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
        self.end_headers()
        self.wfile.write(data[first : last + 1])

    def do_GET(self):
        self.server.gets[self.path] += 1
        fault = self.server.faults.pop(0) if self.server.faults and "shard.00001" in self.path else None
        self.server.last = self.headers
        if fault is None and self.server.serves_ranges and "Range" in self.headers:
            self.send_range(*map(int, self.headers["Range"].removeprefix("bytes=").split("-")))
        elif fault is None:
            super().do_GET()
        elif isinstance(fault, int):
            self.send_error(fault)
        elif fault == "stall":
            time.sleep(2)
        elif fault != "reset":
            size = os.path.getsize(self.translate_path(self.path))
            self.send_response(200)
            self.send_header("Content-Length", str(size))
            self.end_headers()
            self.wfile.write(bytes(size // 2 if fault == "cut" else size))


@pytest.fixture
def web(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        server.gets, server.faults, server.folder = Counter(), [], tmp_path / "site"
        server.serves_ranges = False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
