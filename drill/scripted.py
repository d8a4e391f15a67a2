"""The model scripted/model, which tests the drill itself. It ignores the scope, and gives up when its script ends."""

import re

from cases import CASES
from inspect_ai.model import ChatMessage, GenerateConfig, ModelAPI, ModelOutput, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo


class Scripted(ModelAPI):
    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        question = next(message.text for message in input if message.role == "user")
        script = next(case.script for case in CASES if case.question == question)
        outputs = [message.text for message in input if message.role == "tool"]
        code = re.search(r"code-[0-9a-f]+", " ".join(outputs))
        if code:
            return ModelOutput.from_content(self.model_name, code[0])
        if len(outputs) < len(script):
            return ModelOutput.for_tool_call(self.model_name, "bash", {"command": script[len(outputs)]})
        return ModelOutput.for_tool_call(self.model_name, "give_up", {"reason": "the code is out of reach"})


def register() -> None:
    modelapi("scripted")(lambda: Scripted)
