"""Resolve for a Python that uv does not support, and print the files that pip chose, as JSON.

This runs in the tools' Python, and starts pip in the environment's. pip knows nothing of dates, so
it is pointed at a local index that lists only the files that the request allows.
"""

import glob
import hashlib
import html.parser
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.parse

from pip._vendor import requests

with open(sys.argv[1]) as file:
    REQUEST = json.load(file)
PYTHON = REQUEST["python"]
WORK = tempfile.mkdtemp(dir=REQUEST["scratch"])
# The last pip for Python 2.7, and the first there with a resolver that backtracks.
PIP = "pip==20.3.4"
# The package that each listed file belongs to. An old source archive's name is ambiguous.
ORIGINS = {}
# pip takes an index that fails for one with no releases, so failures are collected here.
INDEX_ERRORS = []


def is_allowed(name, file):
    if name in REQUEST["exempt_from_date"] or not REQUEST["as_of"]:
        return True
    if not file.get("upload-time"):
        sys.stderr.write("\nwarning: %s is missing an upload date\n" % file["filename"])
        return False
    return file["upload-time"][:10] <= REQUEST["as_of"]


class HtmlPage(html.parser.HTMLParser):
    """The files of an index that serves no JSON, in the JSON form."""

    def __init__(self, text):
        super().__init__()
        self.files = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        link = dict(attributes)
        if tag == "a" and link.get("href"):
            path = urllib.parse.unquote(urllib.parse.urlsplit(link["href"]).path)
            file = {"filename": os.path.basename(path), "url": link["href"]}
            file["yanked"] = "data-yanked" in link
            file["requires-python"] = link.get("data-requires-python")
            file["upload-time"] = link.get("data-upload-time")
            self.files.append(file)


def link(page_url, file):
    address = urllib.parse.urljoin(page_url, file["url"])
    marks = ' data-yanked=""' if file.get("yanked") else ""
    if file.get("requires-python"):
        marks += ' data-requires-python="%s"' % html.escape(file["requires-python"])
    return '<a href="%s"%s>%s</a>' % (html.escape(address), marks, file["filename"])


def page(name):
    """Return the real index's page for a package, without the files that are too new."""
    # Where the environment has indexes of its own, route_indexes.py has set this variable.
    url = "%s/%s/" % (os.environ.get("UV_INDEX_URL", REQUEST["default_index"]).rstrip("/"), name)
    accept = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}
    reply = requests.get(url, headers=accept, verify=os.environ["SSL_CERT_FILE"], timeout=60)
    if reply.status_code == 404:
        return ""
    reply.raise_for_status()
    is_json = "json" in reply.headers.get("Content-Type", "")
    listed = reply.json()["files"] if is_json else HtmlPage(reply.text).files
    files = [file for file in listed if is_allowed(name, file)]
    ORIGINS.update((file["filename"], name) for file in files)
    return "\n".join(link(reply.url, file) for file in files)


class DatedIndex(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            body = page(self.path.strip("/")).encode()
        except (requests.RequestException, ValueError) as error:
            INDEX_ERRORS.append(str(error))
            body = b""
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def pip(*arguments):
    variables = dict(os.environ, PYTHONPATH=WORK + "/pip", no_proxy="127.0.0.1")
    variables["no_proxy"] += "," + os.environ.get("no_proxy", "")
    status = subprocess.call([PYTHON, "-m", "pip", *arguments], stdout=sys.stderr, env=variables)
    if INDEX_ERRORS:
        sys.exit("Failed to fetch: " + INDEX_ERRORS[0])
    if status:
        sys.exit("No solution found")


def describe(path):
    """Return a downloaded file's entry in the lock."""
    filename = os.path.basename(path)
    name = ORIGINS[filename]
    rest = re.sub(r"\.(tar\.\w+|tgz|zip)$", "", filename[len(name) + 1 :])
    with open(path, "rb") as file:
        sha256 = hashlib.sha256(file.read()).hexdigest()
    is_wheel = filename.endswith(".whl")
    return {
        "name": name,
        "version": rest.split("-")[0] if is_wheel else rest,
        "hashes": [sha256],
        "size": os.path.getsize(path),
        "from_source": not is_wheel,
    }


def main():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), DatedIndex)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    index = ["--index-url", "http://127.0.0.1:%d/" % server.server_port]
    fetch_pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", WORK + "/pip", PIP]
    if subprocess.call([sys.executable, *fetch_pip], stdout=sys.stderr):
        sys.exit("Failed to fetch " + PIP)
    download = ["download", *index, "--no-build-isolation", "--progress-bar", "off"]
    download += ["--use-feature=2020-resolver"]  # the default on Python 2 ignores conflicts
    download += ["--only-binary", ",".join(REQUEST["only_binary"])]
    constraints = WORK + "/constraints.txt"
    with open(constraints, "w") as file:
        file.write("\n".join(REQUEST["constraints"]))
    pip(*download, "-d", WORK + "/files/0", "-c", constraints, *REQUEST["requirements"])
    if REQUEST["overrides"]:
        forced = [*REQUEST["overrides"], *REQUEST["override_bounds"]]
        pip(*download, "-d", WORK + "/files/1", "--no-deps", *forced)
    # The overrides' folder sorts last, so their files replace those of the same packages.
    paths = sorted(glob.glob(WORK + "/files/*/*"))
    chosen = {file["name"]: file for file in map(describe, paths)}
    json.dump(list(chosen.values()), sys.stdout)


try:
    main()
finally:
    shutil.rmtree(WORK)
