"""A stand-in OIDC issuer on loopback. Like Dex, it accepts each refresh token only once."""

import base64
import json
import secrets
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

CLIENT_ID, CLIENT_SECRET = "kubernetes", "client-secret"


class OidcIssuer(ThreadingHTTPServer):
    """The issuer, as a context manager. `id_token` is a JWT that the API server accepts, such as a pod's."""

    def __init__(self, id_token: str, tls: ssl.SSLContext, *, secret_in_form: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Endpoints)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.id_token, self.secret_in_form = id_token, secret_in_form
        self.refresh_token, self.refreshes = secrets.token_hex(8), 0
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self) -> "OidcIssuer":
        threading.Thread(target=self.serve_forever, args=(0.02,), name="sandbox-oidc", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # The client may hang up.
            sys.excepthook(*sys.exc_info())


class _Endpoints(BaseHTTPRequestHandler):
    server: OidcIssuer

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_GET(self) -> None:
        found = self.path == "/.well-known/openid-configuration"
        self._answer(200 if found else 404, {"token_endpoint": f"{self.server.url}/token"} if found else {})

    def do_POST(self) -> None:
        issuer, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if issuer.secret_in_form:
            client = f"{form.get('client_id')}:{form.get('client_secret')}"
        else:
            client = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if client != f"{CLIENT_ID}:{CLIENT_SECRET}":
            self._answer(401, {"error": "invalid_client"})
        elif (form.get("grant_type"), form.get("refresh_token")) != ("refresh_token", issuer.refresh_token):
            self._answer(400, {"error": "invalid_grant"})
        else:
            issuer.refresh_token, issuer.refreshes = secrets.token_hex(8), issuer.refreshes + 1
            tokens = {"access_token": "unused", "id_token": issuer.id_token, "refresh_token": issuer.refresh_token}
            self._answer(200, tokens)

    def _answer(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
