"""Watches a task with a client that is generated from the protos. Arguments: ADDRESS TOKEN."""

import sys

import grpc
from generated import modules

ADDRESS, TOKEN = sys.argv[1:]
agent, agent_grpc, task, task_grpc = modules("agent", "task")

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
