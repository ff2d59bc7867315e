"""Run a resolver with one index that sends each package to the only index that may serve it.

uv's own `[tool.uv.sources]` binds direct requirements alone, and an override undoes it. Through
this index, no request for a private package can go anywhere else. The rule is that of
`PackageIndex.home`, which checks the result.

Usage: route_indexes.py INDEXES_FILE COMMAND...
"""

import functools
import html
import http.server
import json
import os
import re
import subprocess
import sys
import threading
import urllib.parse

with open(sys.argv[1]) as file:
    DEFAULT, INDEXES = json.load(file)
LINK = re.compile(r"""(<a\s[^>]*?href=)(["']?)([^"'\s>]+)\2([^>]*>)""", re.IGNORECASE)
READING = threading.Lock()


def get(url):
    from pip._vendor import requests  # slow to import, and only some indexes need it

    return requests.get(url, verify=os.environ["SSL_CERT_FILE"], timeout=60)


@functools.lru_cache(maxsize=None)
def flat_links(url):
    """Return the links of a flat page, by the package that each file belongs to."""
    reply = get(url)
    reply.raise_for_status()
    links = {}
    for start, _, target, end in LINK.findall(reply.text):
        address = urllib.parse.urljoin(reply.url, html.unescape(target))
        filename = urllib.parse.unquote(urllib.parse.urlsplit(address).path).rpartition("/")[2]
        name = re.sub(r"[-_.]+", "-", re.split(r"-(?=\d)", filename)[0]).lower()
        link = '%s"%s"%s%s</a>' % (start, html.escape(address), end, html.escape(filename))
        links.setdefault(name, []).append(link)
    return links


def links_to(name, index):
    with READING:
        return flat_links(index["url"]).get(name, [])


def page_of(name, index):
    return "%s/%s/" % ((index["url"] or DEFAULT).rstrip("/"), name)


def lists(name, index):
    if index["flat"]:
        return bool(links_to(name, index))
    reply = get(page_of(name, index))
    # PyTorch's index answers 403 for what it lacks. After a login, that is a refusal.
    has_login = "Authorization" in reply.request.headers
    if reply.status_code == 404 or (reply.status_code == 403 and not has_login):
        return False
    reply.raise_for_status()
    return bool(re.search(r'<a\s|"filename"', reply.text, re.IGNORECASE))


@functools.lru_cache(maxsize=None)
def home(name):
    for index in INDEXES:
        if name in index["packages"]:
            return index
    for index in INDEXES:
        if index["also"] == "listed" and lists(name, index):
            return index
    replacements = [index for index in INDEXES if index["also"] == "all"]
    return replacements[-1] if replacements else {"url": "", "flat": False}


class Router(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.strip("/")
        try:
            index = home(name)
            if index["flat"]:
                self.reply(200, "Content-Type", "text/html", "\n".join(links_to(name, index)))
            elif index.get("also") == "all" and not lists(name, index):
                self.reply(404, "Content-Type", "text/plain")
            else:
                self.reply(307, "Location", page_of(name, index))
        except OSError as error:  # an index that fails must not pass for one that lacks the name
            sys.stderr.write("Failed to fetch: %s\n" % error)
            self.reply(502, "Content-Type", "text/plain")

    def reply(self, status, header, value, text=""):
        body = text.encode()
        self.send_response(status)
        self.send_header(header, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128  # uv asks for 50 packages at once


server = Server(("127.0.0.1", 0), Router)
threading.Thread(target=server.serve_forever, daemon=True).start()
router = "http://127.0.0.1:%d" % server.server_port
direct = "127.0.0.1," + os.environ.get("no_proxy", "")
variables = dict(os.environ, UV_INDEX_URL=router, no_proxy=direct, NO_PROXY=direct)
status = subprocess.call(sys.argv[2:], env=variables)
# As a shell does, report death by a signal as 128 plus its number.
sys.exit(status if status >= 0 else 128 - status)
