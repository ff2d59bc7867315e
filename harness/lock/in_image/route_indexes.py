"""Run uv with one index that redirects each package to the only index that may serve it.

uv's own `[tool.uv.sources]` binds direct requirements alone, and an override undoes it. Through
this index, no request for a package under `indexes` can go anywhere else.

Usage: route_indexes.py '[DEFAULT_URL, {PACKAGE: URL}]' COMMAND...
"""

import http.server
import json
import os
import subprocess
import sys
import threading

DEFAULT, ROUTES = json.loads(sys.argv[1])


class Router(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.strip("/")
        self.send_response(307)
        self.send_header("Location", "%s/%s/" % (ROUTES.get(name, DEFAULT).rstrip("/"), name))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128  # uv asks for 50 packages at once


server = Server(("127.0.0.1", 0), Router)
threading.Thread(target=server.serve_forever, daemon=True).start()
address = "127.0.0.1:%d" % server.server_port
direct = "127.0.0.1," + os.environ.get("no_proxy", "")
variables = dict(os.environ, UV_INDEX_URL="http://" + address, no_proxy=direct, NO_PROXY=direct)
status = subprocess.call(sys.argv[2:], env=variables)
# As a shell does, report death by a signal as 128 plus its number.
sys.exit(status if status >= 0 else 128 - status)
