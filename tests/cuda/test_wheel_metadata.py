import io
import random
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from harness.errors import HostError
from harness.lock.cuda import RemoteWheel

METADATA = (
    "Name: big\nRequires-Dist: nvidia-cudnn-cu12 (>=9.1) ; extra == 'gpu'\nRequires-Dist: a b\n"
)


def big_wheel():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr("big-1.dist-info/METADATA", METADATA)
        wheel.writestr("big/library.so", random.Random(0).randbytes(4 << 20))
    return buffer.getvalue()


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(self.server.wheel)))
        if self.path in ("/ranged", "/cut"):
            self.send_header("Accept-Ranges", "bytes")
        self.end_headers()

    def do_GET(self):
        content = b"<html>" if self.path == "/page" else self.server.wheel
        if self.path in ("/ranged", "/cut"):
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"])
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(content)}")
            content = content[int(asked[1]) : int(asked[2]) + 1]
        else:
            self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.server.sent += len(content)
        self.wfile.write(b"" if self.path in ("/gone", "/cut") else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.wheel, server.sent = big_wheel(), 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def remote(server, path):
    return RemoteWheel(requests.Session(), f"http://127.0.0.1:{server.server_port}/{path}")


@pytest.mark.parametrize(("path", "most"), [("ranged", 0.2), ("whole", 1)])
def test_reads_requirements_with_ranges_or_without(server, path, most):
    assert [each.name for each in remote(server, path).requirements()] == ["nvidia-cudnn-cu12"]
    assert server.sent <= most * len(server.wheel)


def test_a_missing_member_is_empty(server):
    assert remote(server, "ranged").text("torch/version.py") == ""


@pytest.mark.parametrize("path", ["gone", "page", "cut"])
def test_a_bad_answer_is_the_fault_of_the_host(server, path):
    with pytest.raises(HostError):
        remote(server, path).requirements()
