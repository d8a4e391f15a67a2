"""Runs code with E2B's code interpreter SDK. Its argument, if any, is a command that starts the service."""

import sys
from collections.abc import Callable

from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter.code_interpreter_sync import Sandbox


def raises(kind: type[Exception], act: Callable[[], object]) -> str:
    try:
        act()
    except kind as error:
        return str(error)
    raise AssertionError(f"there was no {kind.__name__}")


def cells(box: Sandbox) -> None:
    first = box.run_code("import os, sys\nx = 20\nprint('out')\nprint('err', file=sys.stderr)\nx + 1")
    assert (first.text, first.execution_count, first.error) == ("21", 1, None), first
    assert ("".join(first.logs.stdout), "".join(first.logs.stderr)) == ("out\n", "err\n"), first
    failed = box.run_code("x / 0").error
    assert failed and failed.name == "ZeroDivisionError" and "division by zero" in failed.traceback, failed
    shown = box.run_code("display({'text/html': '<b>', 'application/json': {'a': x}, 'x/y': 'z'}, raw=True)").results[0]
    assert (shown.html, shown.json, shown.extra, shown.is_main_result) == ("<b>", {"a": 20}, {"x/y": "z"}, False)

    variables = "print(os.getenv('GREETING'), os.getenv('ONCE'))"
    assert "".join(box.run_code(variables, envs={"GREETING": "hi", "ONCE": "it's"}).logs.stdout) == "hi it's\n"
    assert "".join(box.run_code(variables).logs.stdout) == "hello None\n"
    assert "only Python" in raises(SandboxException, lambda: box.run_code("1", language="js"))

    # A cell whose caller has left is interrupted, and the state stays.
    raises(TimeoutException, lambda: box.run_code("import time; time.sleep(3600)", timeout=2))
    assert box.run_code("x").text == "20"


def contexts(box: Sandbox) -> None:
    other = box.create_code_context(cwd="/usr")
    assert box.run_code("import os; y = 1; os.getcwd(), 'x' in dir()", context=other).text == "('/usr', False)"
    assert [context.id for context in box.list_code_contexts()] == ["default", other.id]
    box.restart_code_context(other)
    assert box.run_code("'y' in dir()", context=other).text == "False"
    box.remove_code_context(other)
    raises(NotFoundException, lambda: box.run_code("1", context=other))

    died = box.run_code("os._exit(1)").error
    assert died and died.name == "KernelEnded", died
    assert box.run_code("'x' in dir()").text == "False"


sandbox = Sandbox.create("base" if sys.argv[1:] else None, envs={"GREETING": "hello"}, timeout=900)
if sys.argv[1:]:
    wait = "until curl -s localhost:49999/health; do kill -0 $! || exit; sleep 0.1; done"
    sandbox.commands.run(f"{sys.argv[1]} & {wait}", timeout=300)
cells(sandbox)
contexts(sandbox)
sandbox.kill()
print("done")
