"""The official A2A client, on each interface of a server whose model is the tests' fake.

Arguments: URL TOKEN WEBHOOK. It prints each interface that has passed.
"""

import asyncio
import json
import sys
import uuid

import grpc
import httpx
import jwt
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, create_client
from a2a.helpers import new_data_part
from a2a.types import (
    AgentCard,
    AuthenticationInfo,
    CancelTaskRequest,
    DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest,
    GetTaskPushNotificationConfigRequest,
    GetTaskRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from a2a.utils.signing import create_signature_verifier
from openapi_spec_validator import validate

URL, TOKEN, WEBHOOK = sys.argv[1:]
AS = {"context": ClientCallContext(service_parameters={"authorization": f"Bearer {TOKEN}"}, timeout=60)}


def request(part, **ids):
    part = Part(text=part) if isinstance(part, str) else part
    return SendMessageRequest(message=Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[part], **ids))


async def refuses(error, call):
    try:
        await call
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


async def send(client, part, **ids):
    return [item async for item in client.send_message(request(part, **ids), **AS)]


async def sends(client, is_current):
    [response] = await send(client, "ask shop call charge")
    task = response.task
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    assert task.artifacts[0].parts[0].text == "[[done]]"
    read = await client.get_task(GetTaskRequest(id=task.id, history_length=1), **AS)
    assert read.artifacts == task.artifacts and [message.role for message in read.history] == [Role.ROLE_AGENT]
    if is_current:
        page = await client.list_tasks(ListTasksRequest(context_id=task.context_id, page_size=1), **AS)
        assert ([listed.id for listed in page.tasks], page.total_size, page.next_page_token) == ([task.id], 1, "")
    await refuses(TaskNotFoundError, client.get_task(GetTaskRequest(id="unknown"), **AS))
    await refuses(TaskNotCancelableError, client.cancel_task(CancelTaskRequest(id=task.id), **AS))
    card = await client.get_extended_agent_card(GetExtendedAgentCardRequest(), **AS)
    assert [skill.name for skill in card.skills] == ["shop"]


async def streams(client):
    items = await send(client, "ask shop call charge")
    assert items[0].HasField("task")
    chunks = [item.artifact_update.artifact.parts[0].text for item in items if item.HasField("artifact_update")]
    assert "".join(chunks) == "[[done]]" and len(chunks) > 1
    assert items[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def pushes(client, task_id, name):
    for id in ("dropped", "kept"):
        config = TaskPushNotificationConfig(
            task_id=task_id,
            id=id,
            url=f"{WEBHOOK}/{id}",
            token=name,
            authentication=AuthenticationInfo(scheme="Bearer", credentials="for-the-webhook"),
        )
        assert (await client.create_task_push_notification_config(config, **AS)).id == id
    dropped = DeleteTaskPushNotificationConfigRequest(task_id=task_id, id="dropped")
    await client.delete_task_push_notification_config(dropped, **AS)
    kept = GetTaskPushNotificationConfigRequest(task_id=task_id, id="kept")
    kept = await client.get_task_push_notification_config(kept, **AS)
    assert (kept.task_id, kept.url, kept.authentication.credentials) == (task_id, f"{WEBHOOK}/kept", "")
    listing = ListTaskPushNotificationConfigsRequest(task_id=task_id)
    assert list((await client.list_task_push_notification_configs(listing, **AS)).configs) == [kept]


async def cancels(client, name):
    stream = client.send_message(request("ask shop call slow-charge"), **AS)
    task = (await anext(stream)).task
    while "slow-charge {}" not in str(await anext(stream)):
        pass
    subscription = client.subscribe(SubscribeToTaskRequest(id=task.id), **AS)
    assert (await anext(subscription)).task.status.state == TaskState.TASK_STATE_WORKING
    await pushes(client, task.id, name)

    canceled = await client.cancel_task(CancelTaskRequest(id=task.id), **AS)
    assert canceled.status.state == TaskState.TASK_STATE_CANCELED
    for listener in (stream, subscription):
        assert [item async for item in listener][-1].status_update.status.state == TaskState.TASK_STATE_CANCELED


async def answers(client):
    items = await send(client, 'ask shop call ask-user {"question": "Which?"}')
    task, status = items[0].task, items[-1].status_update.status
    assert status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert status.message.parts[1].data.struct_value["question"]["question"] == "Which?"

    assert (await send(client, "red", task_id=task.id, context_id=task.context_id))[0].task.id == task.id
    assert (await client.get_task(GetTaskRequest(id=task.id), **AS)).artifacts[0].parts[0].text == "[[red]]"


async def invokes(client):
    [response] = await send(client, new_data_part({"invokeAction": {"name": "find", "input": {"n": 7}}}))
    assert response.task.artifacts[0].parts[0].data.struct_value["n"] == 7


async def client_of(http, card, interface, streaming):
    only = AgentCard()
    only.CopyFrom(card)
    del only.supported_interfaces[:]
    only.supported_interfaces.append(interface)
    config = ClientConfig(
        httpx_client=http,
        streaming=streaming,
        grpc_channel_factory=grpc.aio.insecure_channel,
        supported_protocol_bindings=[interface.protocol_binding],
    )
    return await create_client(only, config)


async def main():
    async with httpx.AsyncClient(timeout=60) as http:
        keys = jwt.PyJWKSet.from_json((await http.get(f"{URL}/.well-known/jwks.json")).text)
        verify = create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])
        card = await A2ACardResolver(http, URL).get_agent_card(signature_verifier=verify)
        assert card.name == "dispatch" and not card.skills
        assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "bearer"
        for interface in card.supported_interfaces:
            name = f"{interface.protocol_binding} {interface.protocol_version}"
            await sends(await client_of(http, card, interface, False), interface.protocol_version == "1.0")
            client = await client_of(http, card, interface, True)
            await streams(client)
            await cancels(client, name)
            await answers(client)
            print(name)

        shop = await A2ACardResolver(http, f"{URL}/apps/shop").get_agent_card(signature_verifier=verify)
        for interface in shop.supported_interfaces:
            await invokes(await client_of(http, shop, interface, False))
        openapi = await http.get(f"{URL}/apps/shop/openapi.json", headers=AS["context"].service_parameters)
        validate(json.loads(openapi.raise_for_status().text))


asyncio.run(main())
