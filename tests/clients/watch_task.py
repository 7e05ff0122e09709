"""Generates a client from the protos with protoc, and watches a task with it. Arguments: PROTOS ADDRESS TOKEN."""

import importlib
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import grpc
from grpc_tools import protoc

PROTOS, ADDRESS, TOKEN = sys.argv[1:]

with tempfile.TemporaryDirectory() as generated:
    options = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}", f"--python_out={generated}"]
    sources = map(str, Path(PROTOS).rglob("*.proto"))
    assert protoc.main(["protoc", *options, f"--grpc_python_out={generated}", *sources]) == 0
    sys.path.insert(0, generated)
    agent, agent_grpc, task, task_grpc = (
        importlib.import_module(f"dispatchd.v1.{name}")
        for name in ["agent_pb2", "agent_pb2_grpc", "task_pb2", "task_pb2_grpc"]
    )

with grpc.insecure_channel(ADDRESS, options=[("grpc.enable_http_proxy", 0)]) as channel:
    call = {"metadata": [("authorization", f"Bearer {TOKEN}")], "timeout": 90}
    agents, tasks = agent_grpc.AgentServiceStub(channel), task_grpc.TaskServiceStub(channel)
    started = agents.Invoke(
        agent.InvokeRequest(app="dispatch", text="ask shop call charge", return_immediately=True), **call
    )

    updates = []
    for update in tasks.WatchTask(task.WatchTaskRequest(id=started.id), **call):
        updates.append(update)
        if update.text.restart:
            print(f"heard {update.text.text!r}", flush=True)
    assert updates[0].task.state == task.Task.WORKING
    assert (updates[-1].task.state, updates[-1].task.answer) == (task.Task.COMPLETED, "one two ")

    tree = tasks.GetTaskTree(task.GetTaskTreeRequest(id=started.id), **call)
    assert tree.steps[1].tool_call.child.steps[1].tool_call.tool == "charge"
    try:
        tasks.CancelTask(task.CancelTaskRequest(id=started.id), **call)
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.FAILED_PRECONDITION
        print("ok")
