"""Runs in a guest. It shows a request's headers, and echoes after an upgrade."""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.headers["Upgrade"]:
            self.send_response(101)
            self.send_header("Connection", "Upgrade")
            self.send_header("Upgrade", "websocket")
            self.end_headers()
            for line in self.rfile:
                self.wfile.write(line)
            return
        self.send_response(200)
        self.send_header("Set-Cookie", "a=1; Domain=localhost")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(f"guest saw {self.path}\n{self.headers}".encode())
        if self.path == "/silent":
            time.sleep(600)
        try:
            while self.path == "/endless":
                self.wfile.write(b"more\n")
                time.sleep(0.05)
        except OSError:
            (Path.home() / "left").touch()


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
