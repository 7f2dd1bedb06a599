"""A web server on loopback that serves ranges, counts what it sends, and can misbehave."""

import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


class WebServer:
    """`files` maps a path to bytes, or to a file on disk. `tls` is an `ssl.SSLContext`."""

    def __init__(self, tls=None):
        self.files, self.requests, self.sent = {}, [], 0
        self.has_ranges = self.has_versions = True
        self.required = ""  # text that each request must have in its query or its Authorization
        self.redirect_to = None
        self.statuses, self.missing_status = {}, 404  # to answer with: by path, and for no file
        self.states_size = self.has_head = True
        self.block = 1  # a range starts at a multiple of this
        self.longest_range = 1 << 62
        self.weak_after = 1 << 62  # requests, after which ETags are weak
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.web = self
        self._server.handle_error = lambda *arguments: None  # a client may hang up
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, files):
        self.files |= {f"/top/{name}": data for name, data in files.items()}
        return f"{self.url}/top"

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        web, (path, _, query) = self.server.web, self.path.partition("?")
        web.requests.append((self.path, self.headers["Authorization"]))
        if web.required not in f"{query} {self.headers['Authorization']}":
            return self.send(403, f"no entry with {query}".encode())
        if web.redirect_to:
            return self.send(302, headers={"Location": web.redirect_to + path})
        data = web.files.get(unquote(path))
        if data is None or path in web.statuses:
            return self.send(web.statuses.get(path, web.missing_status))
        on_disk = isinstance(data, Path)
        size = data.stat().st_size if on_disk else len(data)
        version = data.stat().st_mtime_ns if on_disk else zlib.crc32(data)
        weak = "W/" * (len(web.requests) > web.weak_after)
        headers = {"ETag": f'{weak}"{version}"'} if web.has_versions else {}
        wanted = web.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        start, stop = 0, size
        if wanted:
            start, stop = int(wanted[1]), min(int(wanted[2] or size) + 1, size)
            if start >= size:
                return self.send(416)
            start, stop = start - start % web.block, min(stop, start + web.longest_range)
            total = size if web.states_size else "*"
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{total}"
        if not on_disk:
            return self.send(206 if wanted else 200, data[start:stop], headers)
        with data.open("rb") as file:
            file.seek(start)
            return self.send(206 if wanted else 200, file.read(stop - start), headers)

    def do_HEAD(self):
        return self.do_GET() if self.server.web.has_head else self.send(405)

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.server.web.sent += len(body)
        self.wfile.write(body)
