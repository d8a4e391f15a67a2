"""Drives `postern serve` with the stock E2B SDK. The Go test starts the server and the origins."""

import time
from collections.abc import Callable
from urllib.request import urlopen

from e2b import (
    AuthenticationException,
    CommandExitException,
    FileType,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)

CALL = 'curl -s -H "Authorization: Bearer $TOKEN" https://api.example/'


def raises(kind: type[Exception], act: Callable[[], object]) -> str:
    try:
        act()
    except kind as error:
        return str(error)
    raise AssertionError(f"there was no {kind.__name__}")


def files(box: Sandbox) -> None:
    blob = bytes(range(256)) * 4096
    box.files.write("/home/user/deep/er/blob", blob)
    assert box.files.read("/home/user/deep/er/blob", format="bytes") == blob
    assert box.files.get_info("/home/user/deep/er/blob").size == len(blob)
    box.files.write_files([{"path": "/tmp/a b", "data": "ä"}, {"path": "/tmp/c/d", "data": ""}])
    assert box.commands.run("cat '/tmp/a b' /tmp/c/d").stdout == "ä"
    assert box.files.make_dir("/home/user/new") and not box.files.make_dir("/home/user/new")
    box.files.rename("/home/user/deep/er", "/home/user/new/er")
    listed = [(entry.name, entry.type) for entry in box.files.list("/home/user/new", depth=2)]
    assert listed == [("er", FileType.DIR), ("blob", FileType.FILE)], listed
    box.files.remove("/home/user/new")
    assert not box.files.exists("/home/user/new")
    raises(NotFoundException, lambda: box.files.read("/home/user/new"))
    assert "permission denied" in raises(Exception, lambda: box.files.write("/etc/x", "", user="agent"))


def users(box: Sandbox) -> None:
    box.commands.run("umask 077; echo hidden >/tmp/key; ln -s key /tmp/link")
    assert box.files.read("/tmp/key", user="root") == "hidden\n"
    assert "permission denied" in raises(Exception, lambda: box.files.read("/tmp/key", user="user"))
    raises(AuthenticationException, lambda: box.files.read("/tmp/key", user="stranger"))
    raises(AuthenticationException, lambda: box.commands.run("true", user="stranger"))
    link = box.files.get_info("/tmp/link")
    assert (link.type, link.mode, link.symlink_target) == (FileType.FILE, 0o600, "/tmp/key"), link

    box.files.make_dir("~/project", user="user")
    watch = box.files.watch_dir("~/project", user="user")
    box.files.write("project/notes", "text", user="user", metadata={"Task": "7"})
    assert watch.get_new_events()[0].name == "notes"
    watch.stop()
    notes = box.files.get_info("/home/user/project/notes")
    assert (notes.owner, notes.metadata) == ("user", {"task": "7"}), notes
    assert box.commands.run("pwd", cwd="~/project", user="user").stdout == "/home/user/project\n"
    with urlopen(box.download_url("project/notes", "user", 600)) as response:
        assert response.read() == b"text"

    usage = box.get_metrics()[0]
    assert 0 < usage.mem_used < usage.mem_total and 0 < usage.disk_used < usage.disk_total, usage


def commands(box: Sandbox) -> None:
    result = box.commands.run("echo $GREETING $MORE $PWD; id -un >&2", envs={"MORE": "there"}, cwd="/tmp", user="agent")
    assert (result.stdout, result.stderr) == ("hello there /tmp\n", "agent\n"), result
    assert "code 3" in raises(CommandExitException, lambda: box.commands.run("exit 3"))
    raises(TimeoutException, lambda: box.commands.run("sleep 600", timeout=1))

    reader = box.commands.run("read line; echo got $line", background=True, stdin=True)
    box.commands.send_stdin(reader.pid, "this\n")
    assert reader.wait().stdout == "got this\n"
    sleeper = box.commands.run("sleep 600", background=True)
    assert sleeper.pid in [process.pid for process in box.commands.list()]
    assert sleeper.kill()
    raises(CommandExitException, sleeper.wait)

    late = box.commands.run("read line; echo late; exit 5", background=True, stdin=True)
    late.disconnect()
    box.commands.send_stdin(late.pid, "\n")
    while late.pid in [process.pid for process in box.commands.list()]:
        time.sleep(0.05)
    assert "code 5" in raises(CommandExitException, box.commands.connect(late.pid).wait)

    screen = bytearray()
    terminal = box.pty.create(PtySize(rows=30, cols=100))
    box.pty.resize(terminal.pid, PtySize(rows=40, cols=127))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=screen.extend)
    assert b"40 127" in screen, screen


def network(box: Sandbox) -> None:
    assert box.commands.run(CALL).stdout == "ok\n"
    assert "refused" in box.commands.run("curl -s https://other.example/").stdout
    box.update_network({"deny_out": ["0.0.0.0/0"]})
    assert "refused" in box.commands.run(CALL).stdout
    box.update_network({"allow_out": ["api.example", "other.example"], "deny_out": ["0.0.0.0/0"]})
    assert "refused" in box.commands.run("curl -s https://other.example/").stdout


def lifecycle(box: Sandbox) -> None:
    box.set_timeout(900)
    assert box.get_info().end_at.timestamp() > time.time() + 700
    waiter = box.commands.run("read line; echo still $line", background=True, stdin=True, timeout=0)
    waiter.disconnect()
    box.pause()
    paused = Sandbox.list(SandboxQuery(metadata={"task": "a b&c"}, state=[SandboxState.PAUSED])).next_items()
    assert [info.sandbox_id for info in paused] == [box.sandbox_id]
    assert not Sandbox.list(SandboxQuery(metadata={"task": "other"})).next_items()

    box = Sandbox.connect(box.sandbox_id)
    waiter = box.commands.connect(waiter.pid)
    box.commands.send_stdin(waiter.pid, "here\n")
    assert waiter.wait().stdout == "still here\n"
    assert box.commands.run(CALL).stdout == "ok\n"
    assert box.is_running() and box.kill()
    assert not box.is_running() and not box.kill()
    raises(NotFoundException, lambda: Sandbox.connect(box.sandbox_id))


raises(AuthenticationException, lambda: Sandbox.create(api_key="e2b_" + "0" * 40))
sandbox = Sandbox.create(metadata={"task": "a b&c"}, envs={"GREETING": "hello"}, timeout=600)
for part in (files, users, commands, network, lifecycle):
    part(sandbox)
print("done")
