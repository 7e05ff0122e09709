"""An agent on the official SDK's server. It prints its URL and its gRPC origin, and then each cancel.

Under /BINDING-VERSION there is a card with only that interface.
"""

import asyncio
import socket

import grpc
import httpx
import uvicorn
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part, a2a_pb2_grpc
from starlette.applications import Starlette


class Agent(AgentExecutor):
    def __init__(self, webhooks):
        self.webhooks = webhooks

    async def execute(self, context, queue):
        text = context.get_user_input()
        if text == "briefly":
            return await queue.enqueue_event(new_text_message("only a message"))
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.start_work()
        if text == "question":
            return await task.requires_input(task.new_agent_message([Part(text="Which?")]))
        if text == "fail":
            return await task.failed(task.new_agent_message([Part(text="Out of stock.")]))
        while text == "forever" or (text == "pushed" and not await self.webhooks.get_info_for_dispatch(task.task_id)):
            await asyncio.sleep(0.05)
        await task.add_artifact([Part(text="got ")], artifact_id="a")
        await task.add_artifact([Part(text=text)], artifact_id="a", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, queue):
        print("canceled", flush=True)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def card(interfaces):
    return AgentCard(
        name="depot",
        description="Knows the stock.",
        version="1",
        supported_interfaces=interfaces,
        capabilities=AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="count", name="Count", description="Counts crates.", tags=["stock"])],
    )


async def main():
    listener, rpc = socket.create_server(("127.0.0.1", 0)), grpc.aio.server()
    url, target = f"http://127.0.0.1:{listener.getsockname()[1]}", f"127.0.0.1:{rpc.add_insecure_port('127.0.0.1:0')}"
    bindings = {"jsonrpc": ("JSONRPC", f"{url}/rpc"), "rest": ("HTTP+JSON", f"{url}/rest"), "grpc": ("GRPC", target)}
    interfaces = {
        f"{name}-{version.replace('.', '')}": AgentInterface(url=at, protocol_binding=binding, protocol_version=version)
        for name, (binding, at) in bindings.items()
        for version in ("1.0", "0.3")
    }
    webhooks = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Agent(webhooks),
        InMemoryTaskStore(),
        card(interfaces.values()),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(), webhooks),
    )
    routes = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)
    for name, interface in interfaces.items():
        routes += create_agent_card_routes(card([interface]), card_url=f"/{name}/.well-known/agent-card.json")
    routes += create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest")
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc)
    a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), rpc)
    await rpc.start()
    print(url, f"http://{target}", flush=True)
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning")).serve([listener])


asyncio.run(main())
