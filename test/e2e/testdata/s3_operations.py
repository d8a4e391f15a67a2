"""Calls every operation in botocore's model of S3, and prints what the gateway let through.

For the operations that pass, it then tries each optional header and parameter, and prints those that are refused.
"""

import contextlib
import sys
from typing import Any
from xml.etree.ElementTree import ParseError

import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.model import Shape

key, style = sys.argv[1:]
config = Config(parameter_validation=False, retries={"total_max_attempts": 1}, s3={"addressing_style": style})  # type: ignore[arg-type]
client = botocore.session.get_session().create_client("s3", "eu-west-1", config=config)
model = client.meta.service_model
methods = {operation: method for method, operation in client.meta.method_to_api_mapping.items()}
statuses: list[int] = []
client.meta.events.register(
    "response-received", lambda response_dict, **_: statuses.append(response_dict["status_code"])
)

NAMED = {"Bucket": "acme", "Key": key, "Prefix": key, "CopySource": f"acme/{key}", "ChecksumAlgorithm": "CRC32"}
BY_TYPE = {"boolean": True, "integer": 1, "long": 1, "timestamp": 0, "list": ["x"], "map": {"a": "b"}, "structure": {}}


def sample(name: str, shape: Shape) -> object:
    return NAMED.get(name, BY_TYPE.get(shape.type_name, "x"))


def passes(operation: str, parameters: dict[str, Any]) -> bool:
    statuses.clear()
    with contextlib.suppress(ClientError, ParseError):
        getattr(client, methods[operation])(**parameters)
    return statuses[0] != 403


refused = set()
for operation in sorted(model.operation_names):
    shape = model.operation_model(operation).input_shape
    assert shape is not None
    given = {
        name: sample(name, member)
        for name, member in shape.members.items()
        if name in [*shape.required_members, "Prefix"]
    }
    if not passes(operation, given):
        continue
    print(operation)
    for name, member in shape.members.items():
        if (
            name not in given
            and "location" in member.serialization
            and not passes(operation, {**given, name: sample(name, member)})
        ):
            refused.add(name)
print("without", *sorted(refused))
