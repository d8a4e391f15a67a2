"""Builds the template that E2B's code interpreter SDK starts by default. Arguments name more packages for it."""

import shlex
import sys
from pathlib import Path

from e2b import Template, wait_for_port

HOME = "/opt/interpreter"

template = (
    Template(file_context_path=Path(__file__).parent)
    .from_base_image()
    .copy(["requirements.txt", "server.py"], HOME + "/", user="root")
    .run_cmd(f"python3 -m pip install -r {HOME}/requirements.txt {shlex.join(sys.argv[1:])}", user="root")
    .set_start_cmd(f"python3 {HOME}/server.py", wait_for_port(49999))
)
Template.build(template, "code-interpreter-v1", on_build_logs=print)
