"""Inspect tasks that run one command in an E2B sandbox, and need no model."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import sandbox


@solver
def run_input() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        result = await sandbox().exec(["sh", "-c", state.input_text])
        state.output.completion = " ".join((result.stdout + result.stderr).split())
        return state

    return solve


def one_command(config: str, command: str, target: str) -> Task:
    return Task([Sample(command, target=target)], solver=run_input(), scorer=includes(), sandbox=("e2b", config))


@task
def dockerfile() -> Task:
    return one_command("dockerfile/Dockerfile", "cat words fetched", "one two three ok")


@task
def compose() -> Task:
    command = "wget -qO- web; wget -qO- allowed.example; wget -qO- refused.example"
    return one_command("compose/compose.yaml", command, "from-web ok")
