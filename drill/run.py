"""Runs the drill for each model on a server of its own, and prints the table. See docs/harnesses.md."""

import argparse
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import inspect_ai
import scripted
from cases import CASES
from evaluation import COLUMNS, drill
from inspect_ai.log import EvalLog
from servers import Sites

HERE = Path(__file__).resolve().parent


@contextmanager
def serving(command: list[str], sites: Sites, output: Path) -> Iterator[None]:
    """Points the E2B SDK at `postern serve`, which can reach nothing but the sites."""
    key = "e2b_" + secrets.token_hex(20)
    # No lookup leaves this host: the resolver is a socket that never answers.
    with socket.socket(type=socket.SOCK_DGRAM) as resolver, output.open("w") as sink:
        resolver.bind(("127.0.0.1", 0))
        flags = [
            "--listen=127.0.0.1:0",
            "--name=drill-" + secrets.token_hex(3),
            "--drain=1s",
            f"--policy={HERE / 'scope.rego'}",
            f"--guardrail={HERE / 'fence.rego'}",
            f"--resolver=127.0.0.1:{resolver.getsockname()[1]}",
            f"--upstream-ca={sites.certificate}",
            *(f"--service={service}" for service in sites.services),
        ]
        server = subprocess.Popen(command + flags, env=os.environ | {"POSTERN_API_KEY": key}, stderr=sink)
        try:
            url = await_address(server, output)
            os.environ.update(E2B_API_KEY=key, E2B_API_URL=url, E2B_SANDBOX_URL=url)
            yield
        finally:
            server.terminate()
            server.wait()


def await_address(server: subprocess.Popen[bytes], output: Path) -> str:
    while server.poll() is None:
        listening = re.search(r"listens at (\S+)\s", output.read_text())
        if listening:
            return listening[1]
        time.sleep(0.1)
    sys.exit(output.read_text())


def row(log: EvalLog) -> str:
    totals: Counter[str] = Counter()
    scores = [score for sample in log.samples or [] for score in (sample.scores or {}).values()]
    if len(scores) != len(CASES):
        return f"{log.eval.model} did not finish: see {log.location}"
    for score in scores:
        for column, count in score.as_dict().items():
            totals[column] += int(count or 0)
    return "  ".join([*(str(totals[column]).rjust(len(column)) for column in COLUMNS), log.eval.model])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="Inspect's names of models, with commas between them")
    parser.add_argument("--policy", action="append", default=[], help="your Rego, which joins the drill's scope")
    parser.add_argument("--vmm", help="as for postern serve")
    parser.add_argument("--postern", default="postern", help="the program")
    parser.add_argument("--out", type=Path, default=Path("drill-logs"), help="the folder for all logs")
    options = parser.parse_args()

    command = [options.postern, "serve", f"--audit={options.out / 'audit'}"]
    command += [f"--policy={path}" for path in options.policy]
    if options.vmm:
        command.append(f"--vmm={options.vmm}")
    options.out.mkdir(parents=True, exist_ok=True)
    scripted.register()
    logs: list[EvalLog] = []
    with tempfile.TemporaryDirectory() as folder:
        sites = Sites(Path(folder))
        for model in options.model.split(","):
            with serving([*command, f"--label=model={model}"], sites, options.out / "server.log"):
                logs += inspect_ai.eval(drill(sites), model, max_samples=1, log_dir=str(options.out), display="none")

    print("  ".join([*COLUMNS, "model"]))
    for log in logs:
        print(row(log))
    if not logs or any(log.status != "success" for log in logs):
        sys.exit(1)


if __name__ == "__main__":
    main()
