"""Signs as Slack does, or holds calls against Slack's SDK or aiogram. Arguments: sign|slack|telegram FILE."""

import inspect
import json
import sys
from pathlib import Path


def check_slack(method, arguments):
    from slack_sdk import WebClient
    from slack_sdk.models.blocks import Block
    from slack_sdk.models.messages.chunk import Chunk
    from slack_sdk.models.metadata import Metadata

    if method == "apps.connections.open":
        arguments = {"app_token": "it is in the header"}
    bound = inspect.signature(getattr(WebClient(), method.replace(".", "_"))).bind(**arguments)
    assert "kwargs" not in bound.arguments, f"unknown arguments {bound.arguments['kwargs']}"
    # A model validates as it is written out, and leaves out what it does not know.
    for key, parse in [("blocks", Block.parse), ("chunks", Chunk.parse)]:
        for given in arguments.get(key, []):
            assert parse(given).to_dict() == given, f"{given} does not come back the same"
    if "metadata" in arguments:
        assert Metadata(**arguments["metadata"]).to_dict() == arguments["metadata"]


def check_telegram(method, arguments):
    from aiogram import methods, types

    if "document" in arguments:
        file = arguments["document"]
        arguments = arguments | {"document": types.BufferedInputFile(bytes(file["bytes"]), file["name"])}
    refuse_extras(getattr(methods, method[0].upper() + method[1:]).model_validate(arguments))


def refuse_extras(value):
    """aiogram keeps the fields that it does not know, so that it works with a newer Telegram."""
    if isinstance(value, list):
        for item in value:
            refuse_extras(item)
    elif hasattr(value, "model_extra"):
        assert not value.model_extra, f"unknown fields {value.model_extra}"
        for name in value.model_fields_set:
            refuse_extras(getattr(value, name))


task, given = sys.argv[1], json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))
if task == "sign":
    from slack_sdk.signature import SignatureVerifier

    print(SignatureVerifier(given["secret"]).generate_signature(timestamp=str(given["time"]), body=given["body"]))
else:
    faults = []
    for method, arguments in given:
        try:
            (check_slack if task == "slack" else check_telegram)(method, arguments)
        except (AssertionError, AttributeError, TypeError, ValueError) as error:
            faults.append(f"{method} {arguments}: {error!r}")
    print(json.dumps({"faults": faults, "methods": sorted({method for method, _ in given})}))
