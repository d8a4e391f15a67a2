"""An agent's loop: it talks to Anthropic's Messages API until a call is refused."""

import http.client
import json
import os

KEY = os.environ["ANTHROPIC_API_KEY"]
START = (
    b'{"model":"claude-sonnet-4-5","max_tokens":1000,"stream":true,'
    b'"tools":[{"name":"read_file","input_schema":{"type":"object"}}],'
    b'"messages":[{"role":"user","content":"Read every file."}'
)
FILE = '\treturn fmt.Errorf("the request: %w\\n", err)\n' * 48


def read_answer(response: http.client.HTTPResponse) -> tuple[list[dict[str, str]], int]:
    blocks, arguments, usage = [], "", {}
    for line in response.read().splitlines():
        if not line.startswith(b"data:"):
            continue
        event = json.loads(line[5:])
        usage.update(event.get("message", event).get("usage", {}))
        if "content_block" in event:
            blocks.append(event["content_block"])
        delta = event.get("delta", {})
        if "text" in delta:
            blocks[-1]["text"] += delta["text"]
        arguments += delta.get("partial_json", "")
    blocks[-1]["input"] = json.loads(arguments)
    return blocks, sum(usage.values())


print("key:", KEY)
connection = http.client.HTTPSConnection("api.anthropic.com")
headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}
# The history is kept encoded, since an emulated processor is slow.
history, tokens = START, 0
for turns in range(300):
    connection.request("POST", "/v1/messages", history + b"]}", headers)
    response = connection.getresponse()
    if response.status != 200:
        print(f"after {turns} turns and {tokens} tokens: {response.status}", response.read().decode())
        break
    blocks, used = read_answer(response)
    tokens += used
    result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": FILE}
    for role, content in ("assistant", blocks), ("user", [result]):
        history += b"," + json.dumps({"role": role, "content": content}).encode()
