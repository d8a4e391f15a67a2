"""What a fleet needs before the chart is installed: a store, an allowed host, volumes, Secrets and a policy."""

import json
import os
import secrets
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

from kube import eventually, kubectl, run

NODE = os.environ["NODE"]
FOLDER = Path(os.environ["CLUSTER"])
STORE = f"s3://postern/test?endpoint=http://{NODE}:9000"
BOARD_TOKEN = secrets.token_hex(20)
POLICY = 'package postern.http\n\nallow if {\n\tinput.origin == "http://board.example"\n\tinput.method == "GET"\n}\n'


class Board(BaseHTTPRequestHandler):
    """Keeps what is put, for callers with the token that only the gateways have."""

    notes: ClassVar[dict[str, bytes]] = {}

    def answer(self, body: bytes) -> None:
        known = self.headers["X-Token"] == BOARD_TOKEN
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(body if known else b"no token")

    def do_PUT(self) -> None:
        self.notes[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"kept")

    def do_GET(self) -> None:
        self.answer(self.notes[self.path])

    def log_message(self, format: str, *args: object) -> None:
        pass


def listens(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((NODE, port)) == 0


def start_store() -> None:
    user, password = secrets.token_hex(8), secrets.token_hex(16)
    os.environ.update(AWS_ACCESS_KEY_ID=user, AWS_SECRET_ACCESS_KEY=password)
    (FOLDER / "minio/postern").mkdir(parents=True)
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with open(FOLDER / "logs/minio.log", "w") as log:
        command = ["minio", "server", f"--address={NODE}:9000", str(FOLDER / "minio")]
        subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)
    eventually("the store listens", lambda: listens(9000))


def make_certificate() -> None:
    new = ("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-days", "1")
    ca, key = str(FOLDER / "ca.crt"), str(FOLDER / "ca.key")
    run(*new, "-subj", "/CN=test CA", "-addext", "keyUsage=keyCertSign", "-out", ca, "-keyout", key)
    leaf = ("-subj", "/CN=router", "-addext", f"subjectAltName=IP:{NODE}", "-addext", "basicConstraints=CA:FALSE")
    run(*new, *leaf, "-CA", ca, "-CAkey", key, "-out", f"{FOLDER}/tls.crt", "-keyout", f"{FOLDER}/tls.key")
    kubectl("create", "secret", "tls", "tls", f"--cert={FOLDER}/tls.crt", f"--key={FOLDER}/tls.key")
    os.environ["SSL_CERT_FILE"] = ca


def make_volume(name: str) -> None:
    spec = {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(FOLDER / "volumes" / name), "type": "DirectoryOrCreate"},
        "claimRef": {"namespace": "default", "name": f"state-{name}"},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
    kubectl("create", "-f", "-", stdin=json.dumps(volume))


def make_secret(name: str, **values: str) -> None:
    kubectl("create", "secret", "generic", name, *(f"--from-literal={key}={value}" for key, value in values.items()))


def prepare() -> None:
    start_store()
    threading.Thread(target=ThreadingHTTPServer((NODE, 8080), Board).serve_forever, daemon=True).start()
    os.environ.update(E2B_API_KEY="e2b_" + secrets.token_hex(20), POSTERN_FLEET_KEY=secrets.token_hex(32))
    make_secret("fleet", POSTERN_FLEET_KEY=os.environ["POSTERN_FLEET_KEY"])
    make_secret("store", **{name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")})
    make_secret("api", POSTERN_API_KEY=os.environ["E2B_API_KEY"])
    make_secret("board", token=BOARD_TOKEN)
    make_certificate()
    kubectl("create", "configmap", "policy", f"--from-literal=board.rego={POLICY}")
    for ordinal in range(3):
        make_volume(f"postern-server-{ordinal}")
