"""The official A2A client against a running server, whose model is the tests' fake. Arguments: URL TOKEN."""

import asyncio
import sys
import uuid

import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from openapi_spec_validator import validate

URL, TOKEN = sys.argv[1:]


def request(text, **ids):
    return SendMessageRequest(
        message=Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)], **ids)
    )


async def refuses(error, call):
    try:
        await call
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


async def sends(http):
    client = await create_client(f"{URL}/apps/shop", ClientConfig(httpx_client=http, streaming=False))
    [response] = [item async for item in client.send_message(request("call charge"))]
    assert response.task.status.state == TaskState.TASK_STATE_COMPLETED
    assert response.task.artifacts[0].parts[0].text == "[done]"
    assert await client.get_task(GetTaskRequest(id=response.task.id)) == response.task
    assert [task.id for task in (await client.list_tasks(ListTasksRequest())).tasks] == [response.task.id]
    await refuses(TaskNotFoundError, client.get_task(GetTaskRequest(id="unknown")))
    await refuses(TaskNotCancelableError, client.cancel_task(CancelTaskRequest(id=response.task.id)))


async def streams(client):
    items = [item async for item in client.send_message(request("ask shop call charge"))]
    assert items[0].HasField("task")
    chunks = [item.artifact_update.artifact.parts[0].text for item in items if item.HasField("artifact_update")]
    assert "".join(chunks) == "[[done]]" and len(chunks) > 1
    assert items[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def cancels(client):
    stream = client.send_message(request("ask shop call slow-charge"))
    task = (await anext(stream)).task
    while "slow-charge {}" not in str(await anext(stream)):
        pass
    subscription = client.subscribe(SubscribeToTaskRequest(id=task.id))
    assert (await anext(subscription)).task.status.state == TaskState.TASK_STATE_WORKING

    assert (await client.cancel_task(CancelTaskRequest(id=task.id))).status.state == TaskState.TASK_STATE_CANCELED
    for listener in (stream, subscription):
        assert [item async for item in listener][-1].status_update.status.state == TaskState.TASK_STATE_CANCELED


async def answers(client):
    items = [item async for item in client.send_message(request('ask shop call ask-user {"question": "Which?"}'))]
    task, status = items[0].task, items[-1].status_update.status
    assert status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert status.message.parts[1].data.struct_value["question"]["question"] == "Which?"

    items = [item async for item in client.send_message(request("red", task_id=task.id, context_id=task.context_id))]
    assert items[0].task.id == task.id
    assert (await client.get_task(GetTaskRequest(id=task.id))).artifacts[0].parts[0].text == "[[red]]"


async def main():
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as http:
        card = await A2ACardResolver(http, URL).get_agent_card()
        assert card.name == "dispatch" and [skill.name for skill in card.skills] == ["shop"]
        assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "bearer"
        await sends(http)
        client = await create_client(card, ClientConfig(httpx_client=http))
        await streams(client)
        await cancels(client)
        await answers(client)
        validate((await http.get(f"{URL}/apps/shop/openapi.json")).raise_for_status().json())
    print("ok")


asyncio.run(main())
