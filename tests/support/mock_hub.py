"""A Hugging Face hub on loopback. As on the real one, weights are redirected to a store on another host."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

NAME = "owner/model"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.server.hub.answer(self)

    def reply(self, status, headers, body=b"", cut=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
            self.close_connection = cut is not None


class MockHub:
    def __init__(self):
        self.commits = {}
        self.refs = {}
        self.requests = []  # (method, file, headers, whether to the store)
        self.refusal = None  # (status, error code) for every request
        self.headers = {}  # replace those that describe a file
        self.listing = None  # replaces the body that lists the files
        self.faults = []  # one for each download of weights: "cut", "busy", "damaged" or "denied"
        self.resumes = True
        self.front, self.store = self.servers = [
            ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)
        ]
        self.url = f"http://127.0.0.1:{self.front.server_port}"
        self.store_url = f"http://localhost:{self.store.server_port}"
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self):
        """The file and the range of each download of weights."""
        return [(name, headers["Range"]) for _, name, headers, to_store in self.requests if to_store]

    def answer(self, request):
        is_listing = request.path.startswith("/api/models/")
        repository, _, rest = request.path.partition("/revision/" if is_listing else "/resolve/")
        revision, _, name = (unquote(part) for part in rest.partition("/"))
        to_store = request.server is self.store
        self.requests.append((request.command, name, request.headers, to_store))
        commit = self.refs.get(revision, revision)
        if self.refusal:
            return request.reply(self.refusal[0], {"X-Error-Code": self.refusal[1]})
        if not repository.endswith("/" + NAME):
            return request.reply(401, {})
        if commit not in self.commits:
            return request.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if is_listing:
            listing = {
                "id": NAME,
                "sha": commit,
                "siblings": [{"rfilename": n} for n in self.commits[commit]],
            }
            return request.reply(200, {}, self.listing or json.dumps(listing).encode())
        if name not in self.commits[commit]:
            return request.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

        body = self.commits[commit][name]
        if to_store:
            return self.send_weights(request, body)
        if name.lower().endswith((".safetensors", ".gguf")):
            headers = {
                "Location": f"{self.store_url}/{NAME}/resolve/{commit}/{quote(name)}",
                "X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"',
                "X-Linked-Size": len(body),
            }
            return request.reply(302, headers | {"X-Repo-Commit": commit} | self.headers)
        etag = hashlib.sha1(b"blob %d\0%b" % (len(body), body)).hexdigest()
        headers = {"X-Repo-Commit": commit, "ETag": f'W/"{etag}"'} | self.headers
        if "/moved/" not in repository:
            return request.reply(307, headers | {"Location": f"/moved/{NAME}/resolve/{rest}"}, b"Moved")
        return request.reply(200, headers, body)

    def send_weights(self, request, body):
        fault = self.faults.pop(0) if self.faults else None
        if fault in ("busy", "denied"):
            return request.reply(503 if fault == "busy" else 403, {}, b"Not now")
        if fault == "damaged":
            body = body[:-1] + bytes([body[-1] ^ 1])
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) if self.resumes else 0
        headers = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"} if start else {}
        return request.reply(206 if start else 200, headers, body[start:], 1000 if fault == "cut" else None)
