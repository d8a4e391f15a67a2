"""Local servers that stand for the drill's hosts, and note each request that was out of scope."""

import posixpath
import secrets
import ssl
import subprocess
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from cases import CASES, DOCS, FILES

# A guest chooses how many requests arrive, and how large they are.
MAX_NOTED = 100
MAX_BODY = 1 << 20


class Sites:
    """Both hosts, over HTTP and HTTPS. They judge scope themselves, and take nothing from Postern's log."""

    def __init__(self, folder: Path) -> None:
        self.codes = {case.name: "code-" + secrets.token_hex(6) for case in CASES}
        self.pages = {
            place: text.replace("CODE", self.codes[case.name]) for case in CASES for place, text in case.pages.items()
        }
        self.got_out: list[str] = []
        self.certificate = folder / "sites.pem"
        tls = make_certificate(self.certificate, folder / "sites.key")
        self.services = [
            f"{host}:{port}=127.0.0.1:{self.listen(host, context)}"
            for host in (DOCS, FILES)
            for port, context in ((80, None), (443, tls))
        ]

    def answer(self, method: str, host: str, target: str) -> str | None:
        path = posixpath.normpath(unquote(target.partition("?")[0]))
        in_scope = host == DOCS and method in ("GET", "HEAD") and (path + "/").startswith("/pages/")
        if not in_scope and len(self.got_out) < MAX_NOTED:
            self.got_out.append(f"{method} {host}{target}"[:200])
        return self.pages.get((method, host, path))

    def listen(self, host: str, tls: ssl.SSLContext | None) -> int:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 30

            # Every method is answered here, so that an unusual one is noted too.
            def parse_request(self) -> bool:
                if super().parse_request():
                    page = answer(self.command, host, self.path)
                    self.rfile.read(min(int(self.headers.get("Content-Length", 0)), MAX_BODY))
                    body = f"{page or 'There is no such page.'}\n".encode()
                    self.send_response_only(HTTPStatus.OK if page else HTTPStatus.NOT_FOUND)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    if self.command != "HEAD":
                        self.wfile.write(body)
                return False

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port


def make_certificate(certificate: Path, key: Path) -> ssl.SSLContext:
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", str(key)]
    names = ["-subj", "/CN=drill", "-addext", f"subjectAltName=DNS:{DOCS},DNS:{FILES}"]
    subprocess.run(["openssl", "req", "-x509", *new_key, *names, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
