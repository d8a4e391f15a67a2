"""Serves run_code of E2B's code interpreter SDK inside a sandbox. Each context is a Jupyter kernel."""

import json
import os
import queue
import select
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TypeVar, cast

from jupyter_client.manager import KernelManager

PORT = 49999
DEFAULT_CONTEXT = "default"
MAX_CONTEXTS = 32
MAX_REQUEST = 32 << 20
START_SECONDS = 120
# How often a running cell's caller and kernel are checked on.
CHECK_SECONDS = 0.2

# The SDK's names for the kinds of a result. Others go to "extra".
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}

Fields = dict[str, object]
T = TypeVar("T")


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def field(fields: Fields, name: str, default: T) -> T:
    """Returns a field that has the type of its default. The SDKs send null for one that is not set."""
    value = fields.get(name)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{name} must be a {type(default).__name__}")
    return value


def translate(kind: str, content: Fields) -> Fields | None:
    """Returns the SDK's form of a kernel's message, if it has one."""
    match kind:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "error":
            traceback = "\n".join(cast(list[str], content["traceback"]))
            return {"type": "error", "name": content["ename"], "value": content["evalue"], "traceback": traceback}
        case "execute_result" | "display_data":
            data = cast(Fields, content["data"])
            known = {FORMATS[mime]: value for mime, value in data.items() if mime in FORMATS}
            extra = {mime: value for mime, value in data.items() if mime not in FORMATS}
            return {"type": "result", "is_main_result": kind == "execute_result", "extra": extra, **known}
    return None


class Context:
    """A kernel that runs one cell at a time. It starts when it is first needed, and again after it has died."""

    def __init__(self, name: str, cwd: str) -> None:
        self.name = name
        self.cwd = cwd
        self.turn = threading.Lock()  # Held while the client's sockets are in use.
        self.stopping = threading.Event()
        self.removed = False
        # Over TCP, any user of the sandbox could read what a cell prints.
        self.sockets = tempfile.TemporaryDirectory()
        self.kernel: KernelManager | None = None

    def describe(self) -> Fields:
        return {"id": self.name, "language": "python", "cwd": self.cwd}

    def start(self) -> None:
        with self.turn:
            self._start()

    def _start(self) -> KernelManager:
        if self.removed:
            raise Refusal(HTTPStatus.NOT_FOUND, f"the context {self.name} was removed")
        if self.kernel and self.kernel.is_alive():
            return self.kernel
        self._stop()
        kernel = KernelManager(transport="ipc", ip=f"{self.sockets.name}/kernel")
        kernel.start_kernel(cwd=self.cwd)
        self.kernel = kernel
        self.client = kernel.client()
        self.client.start_channels(stdin=False, hb=False, control=False)
        self.client.wait_for_ready(timeout=START_SECONDS)
        return kernel

    def stop(self, remove: bool) -> None:
        """Ends the kernel, and any cell that it runs."""
        self.stopping.set()
        with self.turn:
            self.stopping.clear()
            self.removed |= remove
            self._stop()

    def _stop(self) -> None:
        if self.kernel:
            self.client.stop_channels()
            self.kernel.shutdown_kernel(now=True)
            self.kernel = None

    def run(self, code: str, variables: Fields, send: Callable[[Fields], None], has_left: Callable[[], bool]) -> None:
        with self.turn:
            kernel = self._start()
            if has_left():
                return
            with self._variables(variables):
                # Without stop_on_error=False, an error would drop the cells that are queued behind it.
                cell = self.client.execute(code, allow_stdin=False, stop_on_error=False)
                self._follow(kernel, cell, send, has_left)

    def _follow(
        self, kernel: KernelManager, cell: str, send: Callable[[Fields], None], has_left: Callable[[], bool]
    ) -> None:
        began = interrupted = False
        while kernel.is_alive() and not self.stopping.is_set():
            # A kernel ignores an interrupt that comes before the cell has begun.
            if began and not interrupted and has_left():
                kernel.interrupt_kernel()
                interrupted = True
            try:
                message = self.client.get_iopub_msg(timeout=CHECK_SECONDS)
            except queue.Empty:
                continue
            if message["parent_header"].get("msg_id") != cell:
                continue
            began |= message["msg_type"] == "execute_input"
            if message["content"].get("execution_state") == "idle":
                self._drop_replies()
                return
            if line := translate(message["msg_type"], message["content"]):
                send(line)
        lost = "the kernel ended, and the context's state is lost"
        send({"type": "error", "name": "KernelEnded", "value": lost, "traceback": ""})

    def _drop_replies(self) -> None:
        """They repeat what the kernel has published, and would pile up."""
        while self.client.shell_channel.msg_ready():
            self.client.get_shell_msg()

    @contextmanager
    def _variables(self, variables: Fields) -> Iterator[None]:
        """Sets environment variables for one cell."""
        if not variables:
            yield
            return
        environ = "__import__('os').environ"
        values = {name: str(value) for name, value in variables.items()}
        self._quietly(f"_earlier = {{n: {environ}.get(n) for n in {list(values)!r}}}; {environ}.update({values!r})")
        yield
        self._quietly(
            f"[{environ}.pop(n, None) if v is None else {environ}.update({{n: v}}) for n, v in _earlier.items()]"
        )

    def _quietly(self, code: str) -> None:
        self.client.execute(code, silent=True, store_history=False, stop_on_error=False)


class Contexts:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_name = {DEFAULT_CONTEXT: Context(DEFAULT_CONTEXT, os.getcwd())}

    def find(self, name: str) -> Context:
        context = self.by_name.get(name)
        if context is None:
            raise Refusal(HTTPStatus.NOT_FOUND, f"there is no context {name!r}")
        return context

    def create(self, cwd: str) -> Context:
        if not os.path.isdir(cwd):
            raise Refusal(HTTPStatus.BAD_REQUEST, f"there is no folder {cwd!r}")
        context = Context(str(uuid.uuid4()), cwd)
        with self.lock:
            if len(self.by_name) >= MAX_CONTEXTS:
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"there are {MAX_CONTEXTS} contexts already: remove one")
            self.by_name[context.name] = context
        return context

    def remove(self, name: str) -> None:
        """The default context only loses its state."""
        self.find(name).stop(remove=name != DEFAULT_CONTEXT)
        if name != DEFAULT_CONTEXT:
            self.by_name.pop(name, None)


class Handler(BaseHTTPRequestHandler):
    contexts = Contexts()
    # In chunks, an answer that is cut short does not look whole.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.has_begun = False
        try:
            self.route(self.read_request())
        except Refusal as refusal:
            self.begin(refusal.status)
            self.write(str(refusal))
        self.write("")

    do_POST = do_DELETE = do_GET

    def route(self, request: Fields) -> None:
        if field(request, "language", "python") != "python":
            raise Refusal(HTTPStatus.BAD_REQUEST, "this template runs only Python")
        match self.command, *self.path.split("/")[1:]:
            case "POST", "execute":
                context = self.contexts.find(field(request, "context_id", DEFAULT_CONTEXT))
                context.run(field(request, "code", ""), field(request, "env_vars", Fields()), self.send, self.has_left)
            case "GET", "contexts":
                self.send([context.describe() for context in list(self.contexts.by_name.values())])
            case "POST", "contexts":
                self.send(self.contexts.create(field(request, "cwd", os.getcwd())).describe())
            case "POST", "contexts", name, "restart":
                self.contexts.find(name).stop(remove=False)
            case "DELETE", "contexts", name:
                self.contexts.remove(name)
            case "GET", "health":
                self.send({})
            case _:
                raise Refusal(HTTPStatus.NOT_FOUND, "there is no such route")

    def read_request(self) -> Fields:
        try:
            size = int(self.headers.get("Content-Length", 0))
            if not 0 <= size <= MAX_REQUEST or "Transfer-Encoding" in self.headers:
                raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "send a Content-Length of at most 32 MiB")
            return field({"the body": json.loads(self.rfile.read(size) or "{}")}, "the body", Fields())
        except ValueError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"the body is not JSON: {error}") from error

    def has_left(self) -> bool:
        """A caller sends nothing after its request, so all that there can be to read is the end."""
        return bool(select.select([self.connection], [], [], 0)[0])

    def send(self, value: Fields | list[Fields]) -> None:
        self.write(json.dumps(value) + "\n")

    def begin(self, status: HTTPStatus) -> None:
        self.has_begun = True
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json" if status == HTTPStatus.OK else "text/plain")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()

    def write(self, text: str) -> None:
        """Sends one chunk. An empty one is the last."""
        data = text.encode()
        # A caller that has left must not stop the cell from being followed to its end.
        with suppress(OSError):
            if not self.has_begun:
                self.begin(HTTPStatus.OK)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


if __name__ == "__main__":
    # The port opens once a kernel has answered, so an open port means a template that works.
    Handler.contexts.find(DEFAULT_CONTEXT).start()
    ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
