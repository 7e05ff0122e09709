"""An agent that joins dispatchd with only a NATS client. It counts words. See docs/a2a-over-nats.md.

It needs NATS_URL and A2A_SECRET, and takes the workspace's name as its argument.
"""

import asyncio
import base64
import hmac
import json
import os
import sys
import uuid
from typing import Any

import nats
from nats.aio.msg import Msg

NAME = "counter"
CARD = {
    "name": NAME,
    "description": "Counts the words in a text.",
    "skills": [{"id": "count", "name": "Count", "description": "Give it the text alone.", "tags": ["text"]}],
}


def signature(subject: str, caller: str, reply_to: str, body: bytes) -> str:
    signed = f"{subject}\n{caller}\n{reply_to}\n".encode() + body
    mac = hmac.digest(os.environ["A2A_SECRET"].strip().encode(), signed, "sha256")
    return base64.urlsafe_b64encode(mac).decode().rstrip("=")


def perform(method: str, params: Any, asker: str) -> dict[str, Any]:
    if method == "GetExtendedAgentCard":
        return {"result": CARD}
    if method == "SendMessage":
        words = sum(len(part.get("text", "").split()) for part in params["message"]["parts"])
        parts = [{"text": f"That is {words} words, {asker}."}]
        return {"result": {"message": {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": parts}}}
    return {"error": {"code": -32601, "message": f"There is no method {method}."}}


async def main(workspace: str = "default") -> None:
    connection = await nats.connect(os.environ["NATS_URL"])

    async def serve(message: Msg) -> None:
        headers = message.headers or {}
        caller, reply_to = headers.get("Dispatchd-Caller", ""), headers.get("Dispatchd-Reply-To", "")
        expected = signature(message.subject, caller, reply_to, message.data)
        if not hmac.compare_digest(expected.encode(), headers.get("Dispatchd-Signature", "").encode()):
            print("Dropped a message that is not signed with A2A_SECRET.", file=sys.stderr)
            return
        asker = json.loads(base64.urlsafe_b64decode(caller + "=="))["subject"]
        request = json.loads(message.data)
        outcome = perform(request["method"], request["params"], asker)
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode()
        await connection.publish(reply_to, body, headers={"Dispatchd-Signature": signature(reply_to, "", "", body)})

    # With a queue group, each request goes to one of the agent's processes.
    subject = f"dispatchd.{workspace}.agents.{NAME}"
    await connection.subscribe(subject, queue=NAME, cb=serve)
    await connection.flush()
    print(f"Listening on {subject}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
