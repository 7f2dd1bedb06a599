"""A small Hugging Face hub on loopback, which can be told to misbehave."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

TOKEN = "hf_madeUpForThisTest"
PAGE = 10  # names in one page of the tree


class Request(NamedTuple):
    path: str
    range: str | None
    authorization: str | None


class Hub:
    """Serves one model, `org/model`. `faults` holds what to do to the next requests for weights."""

    def __init__(self):
        self.commits, self.branches = {}, {}
        self.requests, self.faults, self.sent = [], [], 0
        self.token = None  # the model is gated, and this opens it
        self.weights_host = None  # another Hub, to which requests for weights are redirected
        self.has_listing = True  # False for a mirror that serves files alone
        self.has_tree = True  # False for a mirror whose only listing is `siblings`
        self.siblings = slice(None)  # which files `siblings` holds. None leaves the key out.
        self.api_status = None  # with which every request to the API fails
        self.refusal = None  # a status and headers, with which every request is answered
        self.after_listing = lambda: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self._server.handle_error = lambda *arguments: None  # a client may hang up
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, files, branch="main"):
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit], self.branches[branch] = files, commit
        return commit

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append(
            Request(self.path, self.headers["Range"], self.headers["Authorization"])
        )
        listing = re.fullmatch("/api/models/org/model/revision/([^/]+)", self.path)
        file = re.fullmatch("/org/model/resolve/([^/]+)/(.+)", self.path)
        self.commit = None
        if hub.refusal:
            return self.send(hub.refusal[0], headers=hub.refusal[1])
        tree = re.fullmatch(r"/api/models/org/model/tree/(\w+)\?.*?(\d*)", self.path)
        if (listing or tree) and (hub.api_status or not hub.has_listing):
            return self.send(hub.api_status or 404)
        if tree:
            return self.send_tree(list(hub.commits[tree[1]]), int(tree[2] or 0))
        if not (listing or file):
            return self.send(401, headers={"X-Error-Code": "RepoNotFound"})
        revision = unquote((listing or file)[1])
        commit = hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files, self.commit = hub.commits[commit], commit
        if listing:
            return self.send_revision(list(files))
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            echo = f"no entry with {self.headers['Authorization']}"
            return self.send(
                403, echo.encode(), {"X-Error-Code": "GatedRepo", "X-Error-Message": echo}
            )
        if unquote(file[2]) not in files:
            return self.send(404, headers={"X-Error-Code": "EntryNotFound"})
        is_weights = file[2].endswith((".safetensors", ".bin", ".pt"))
        if is_weights and hub.weights_host:
            return self.send(302, headers={"Location": hub.weights_host.url + self.path})
        fault = hub.faults.pop(0) if is_weights and hub.faults else None
        return self.send_file(files[unquote(file[2])], fault)

    do_HEAD = do_GET  # noqa: N815 - http.server's name

    def send_revision(self, names):
        hub, answer = self.server.hub, {"sha": self.commit}
        hub.after_listing()
        if hub.siblings:
            answer["siblings"] = [{"rfilename": name} for name in names[hub.siblings]]
        return self.send(200, json.dumps(answer).encode())

    def send_tree(self, names, start):
        if not self.server.hub.has_tree:
            return self.send(404)
        page = [{"type": "file", "path": name} for name in names[start : start + PAGE]]
        link = f"<{self.server.hub.url}{self.path.partition('?')[0]}?cursor={start + PAGE}>"
        headers = {"Link": f'{link}; rel="next"'} if start + PAGE < len(names) else {}
        return self.send(200, json.dumps(page).encode(), headers)

    def send_file(self, data, fault):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if fault == "hang up":
            return None
        if isinstance(fault, tuple):
            return self.send(fault[0], headers=fault[1])
        if fault == "busy":
            return self.send(503)
        if not wanted or fault == "ignore range":
            return self.send(200, data, cut=fault == "cut")
        start = int(wanted[1]) + (4 if fault == "wrong range" else 0)
        stop = min(int(wanted[2] or len(data)) + 1, len(data))
        stop = (start + stop + 1) // 2 if fault == "short range" else stop
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
        return self.send(206, data[start:stop], headers, cut=fault == "cut")

    def send(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        if self.commit:
            self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", f'"{zlib.crc32(body)}"')
        self.end_headers()
        if self.command == "HEAD":
            return
        body = body[: len(body) // 2] if cut else body
        self.server.hub.sent += len(body)
        self.wfile.write(body)
