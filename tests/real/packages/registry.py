"""An npm registry on loopback that serves the releases which a test has added."""

import base64
import hashlib
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


class Registry:
    def __init__(self, clean_up):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.files = {}
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.versions = {}
        threading.Thread(
            target=self.server.serve_forever, args=[0.01], daemon=True
        ).start()
        clean_up(self.server.server_close)
        clean_up(self.server.shutdown)

    def add(self, release):
        for path in release.folder.glob("*.tgz"):
            with tarfile.open(path) as archive:
                manifest = json.load(archive.extractfile(archive.next()))
            content = path.read_bytes()
            digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
            manifest["dist"] = {
                "tarball": f"{self.url}/{path.name}",
                "integrity": f"sha512-{digest}",
            }
            name = manifest["name"]
            self.versions.setdefault(name, {})[release.version] = manifest
            listing = {
                "name": name,
                "dist-tags": {"latest": release.version},
                "versions": self.versions[name],
            }
            self.server.files[f"/{path.name}"] = content
            self.server.files[f"/{name}"] = json.dumps(listing).encode()
