"""Runs a sandbox agent with the SDK's default options, and prints its answer."""

import asyncio

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File


async def main() -> None:
    agent: SandboxAgent[None] = SandboxAgent(
        name="worker",
        default_manifest=Manifest(entries={"note.txt": File(content=b"a note\n")}),
    )
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type="e2b"))
    # Traces would go to OpenAI.
    config = RunConfig(sandbox=sandbox, tracing_disabled=True)
    run = Runner.run_streamed(agent, "Read the note.", run_config=config)
    async for _ in run.stream_events():
        pass
    print(run.final_output)


asyncio.run(main())
