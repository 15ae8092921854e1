"""A server on the loopback address that answers as Zenodo and GitHub do, and can misbehave."""

import hashlib
import io
import json
import re
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer

CUT, CORRUPT, HANG_UP = "cut", "corrupt", "hang up"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Mirror(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.mishaps = defaultdict(list)  # by file name: one for each request, until they run out
        self.requests = []  # file name and Range header
        self.down = False
        self.ranges = True

    def publish(self, record, name, content):
        self.pages[f"/records/{record}/files/{name}"] = content
        files = [
            {"key": key, "size": len(body), "checksum": f"md5:{hashlib.md5(body).hexdigest()}"}
            for path, body in self.pages.items()
            if (key := path.removeprefix(f"/records/{record}/files/")) != path
        ]
        answer = {"id": record, "metadata": {"license": {"id": "cc-by-nc-sa-4.0"}}, "files": files}
        self.pages[f"/api/records/{record}"] = json.dumps(answer).encode()

    def asked_for(self, name):
        return [start for asked, start in self.requests if asked == name]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append((name, self.headers["Range"]))
        mishap = server.mishaps[name].pop(0) if server.mishaps[name] else None
        if server.down or mishap == HANG_UP:
            return
        status, headers, body = 200, {}, server.pages.get(self.path)
        if isinstance(mishap, tuple):
            (status, headers), body = mishap, b"<html>Sorry</html>"
        elif body is None:
            status, body = 404, b""
        elif server.ranges and (
            start := re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        ):
            headers = {"Content-Range": f"bytes {start[1]}-{len(body) - 1}/{len(body)}"}
            status, body = 206, body[int(start[1]) :]
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write({CUT: body[: len(body) // 2], CORRUPT: body[::-1]}.get(str(mishap), body))

    def log_message(self, *_):
        pass
