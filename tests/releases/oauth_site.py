"""An MCP server that needs a login, and its issuer. The issuer approves every login."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKENS = {
    "access_token": "access-0",
    "refresh_token": "refresh-0",
    "token_type": "Bearer",
    "expires_in": 3600,
}
RESULTS = {
    "server/discover": {
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {}},
    },
    "tools/list": {
        "tools": [
            {"name": name, "inputSchema": {"type": "object"}}
            for name in ["echo", "odd"]
        ]
    },
    "tools/call": {"content": [], "structuredContent": {}},
}


class Site:
    def __enter__(self):
        self.listeners = [listen(self.serve), listen(self.issue)]
        self.server, self.issuer = (
            f"http://127.0.0.1:{listener.server_port}" for listener in self.listeners
        )
        return self

    def __exit__(self, *_):
        for listener in self.listeners:
            listener.shutdown()

    def approve(self, authorization_url):
        """Returns the address to which the issuer sends the browser."""
        url = urlsplit(authorization_url)
        connection = http.client.HTTPConnection(urlsplit(self.issuer).netloc)
        connection.request("GET", f"{url.path}?{url.query}")
        return connection.getresponse().headers["location"]

    def serve(self, url, headers, body):
        metadata = "/.well-known/oauth-protected-resource"
        if url.path.startswith(metadata):
            resource = f"{self.server}/mcp"
            return (
                200,
                {},
                {"resource": resource, "authorization_servers": [self.issuer]},
            )
        if headers["authorization"] != f"Bearer {TOKENS['access_token']}":
            challenge = f'Bearer resource_metadata="{self.server}{metadata}"'
            return 401, {"www-authenticate": challenge}, {}
        request = json.loads(body or "{}")
        if request.get("method") not in RESULTS:
            return 400, {}, {}
        result = RESULTS[request["method"]]
        return 200, {}, {"jsonrpc": "2.0", "id": request["id"], "result": result}

    def issue(self, url, _headers, body):
        query = dict(parse_qsl(url.query))
        match url.path:
            case "/.well-known/oauth-authorization-server":
                metadata = {
                    "issuer": self.issuer,
                    "authorization_endpoint": f"{self.issuer}/authorize",
                    "token_endpoint": f"{self.issuer}/token",
                    "registration_endpoint": f"{self.issuer}/register",
                }
                return 200, {}, metadata
            case "/register":
                return 201, {}, json.loads(body) | {"client_id": "registered"}
            case "/authorize":
                back = f"{query['redirect_uri']}?code=the-code&state={query['state']}"
                return 302, {"location": back}, {}
            case "/token":
                return 200, {}, TOKENS
        return 404, {}, {}


def listen(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["content-length"] or 0))
            status, headers, reply = answer(urlsplit(self.path), self.headers, request)
            body = json.dumps(reply).encode()
            self.send_response(status)
            headers |= {"content-type": "application/json", "content-length": len(body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    return listener
