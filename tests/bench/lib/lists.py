"""Fills the audit log, the tasks and the events by SQL, and times pages of the admin API, of A2A and of the inbox.

Arguments: PROGRAM FOLDER POSTGRES [admin] [a2a] [threads].
Each filter matches 100 rows that are spread over the whole table, which is the worst case for a scan.
"""

import base64
import http.client
import itertools
import json
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from pathlib import Path

import grpc
from generated import modules

PROGRAM, FOLDER, POSTGRES, *CHOSEN = sys.argv[1:]
SIZES = [10_000, 1_000_000]
START_MS = int(time.time() * 1000) - 86_400_000
audit, audit_grpc, event, event_grpc, task, task_grpc = modules("audit", "event", "task")

PRINCIPAL = {"org": "default", "subject": "ana@example.com", "proof": "token"}
RECORD = json.dumps({"trail": {"principal": PRINCIPAL}, "operation": "action.call", "target": "a/b", "outcome": "OK"})
REQUEST = json.dumps(
    {"task": "t", "root": "t", "app": "a", "context": "c", "message": "m", "principal": PRINCIPAL, "parts": []}
)
OUTCOME = json.dumps({"completed": "done"})


def id_of(row):
    millis = f"{START_MS + row:012x}"
    return f"{millis[:8]}-{millis[8:]}-7000-8000-000000000000"


def fill(size, on_postgres):
    millis = f"lpad(to_hex({START_MS} + n), 12, '0')" if on_postgres else f"printf('%012x', {START_MS} + n)"
    ids = f"substr({millis}, 1, 8) || '-' || substr({millis}, 9) || '-7000-8000-000000000000'"
    rows = f"""(WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {size})
               SELECT n, {ids} AS id FROM counted) AS numbered"""

    def rare(value, otherwise):
        return f"CASE WHEN n % {size // 100} = 0 THEN {value} ELSE {otherwise} END"

    subject, name = rare("'rare@example.com'", "'user' || n % 50 || '@example.com'"), rare("'rare'", "'name' || n % 5")
    outcome, state, root = rare("'FORBIDDEN'", "'OK'"), rare("'failed'", "'completed'"), rare("'rare'", "id")
    return f"""
        INSERT INTO audit (org, id, subject, operation, target, outcome, task_id, record)
        SELECT 'default', id, {subject}, {name}, {name}, {outcome}, {root}, '{RECORD}' FROM {rows};
        INSERT INTO task
            (id, org, subject, app, conversation_id, root_id, state, created_at, updated_at, request, outcome)
        SELECT id, 'default', {subject}, {name}, id, id, {state}, n, n, '{REQUEST}', '{OUTCOME}' FROM {rows};
        INSERT INTO event (org, source, id, app, task_id, digest, duplicates, created_at, updated_at)
        SELECT 'default', {name}, id, 'a', id, '', {rare(1, 0)}, n, n FROM {rows};
    """


def pages(channel, size):
    middle = base64.urlsafe_b64encode(id_of(size // 2).encode()).decode()
    early = {"seconds": (START_MS + 2000) // 1000}
    records = audit_grpc.AuditServiceStub(channel).ListAuditRecords
    tasks, events = task_grpc.TaskServiceStub(channel).ListTasks, event_grpc.EventServiceStub(channel).ListEvents
    filters = {"subject": "rare@example.com", "operation": "rare", "target": "rare", "task_id": "rare", "failed": True}
    yield "audit", records, audit.ListAuditRecordsRequest()
    yield "audit, from the middle", records, audit.ListAuditRecordsRequest(page_token=middle)
    for name, value in {**filters, "end_time": early}.items():
        yield f"audit by {name}", records, audit.ListAuditRecordsRequest(filter={name: value})
    yield "tasks", tasks, task.ListTasksRequest()
    for name, value in {"subject": "rare@example.com", "app": "rare", "state": "FAILED", "end_time": early}.items():
        yield f"tasks by {name}", tasks, task.ListTasksRequest(**{name: value})
    yield "events", events, event.ListEventsRequest()
    for name, value in {"source": "rare", "duplicated": True}.items():
        yield f"events by {name}", events, event.ListEventsRequest(**{name: value})


def fill_for_a2a(size, _):
    """All are the caller's tasks, of which 100 have failed and 100 are working."""
    rows = f"WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {size})"
    return f"""
        INSERT INTO task
            (id, org, subject, app, conversation_id, root_id, state, created_at, updated_at, request, outcome)
        SELECT 't' || n, 'default', 'owner', 'dispatch', 'c' || (n / 100), 't' || n,
               CASE n % {size // 100} WHEN 0 THEN 'failed' WHEN 1 THEN 'working' ELSE 'completed' END,
               n, n, '{REQUEST}', '{OUTCOME}'
        FROM ({rows} SELECT n FROM counted) AS numbered;
        INSERT INTO conversation (id, org, subject, app, context_id, root_id, format, epoch, inbox_written, open_tasks)
        VALUES ('c1', 'default', 'owner', 'dispatch', 'one', 'c1', 1, 1, 0, 0);
    """


def a2a_pages(addresses, size):
    connection = http.client.HTTPConnection(addresses["url"].removeprefix("http://"))

    def page(query):
        connection.request(
            "GET", f"/a2a/tasks?{query}", headers={"authorization": "Bearer token", "a2a-version": "1.0"}
        )
        return json.load(connection.getresponse())["tasks"]

    middle = base64.urlsafe_b64encode(f"{size // 2} t".encode()).decode().rstrip("=")
    yield "A2A", page, ""
    yield "A2A, from the middle", page, f"pageToken={middle}"
    yield "A2A by contextId", page, "contextId=one"
    yield "A2A, completed", page, "status=TASK_STATE_COMPLETED"
    yield "A2A, failed", page, "status=TASK_STATE_FAILED"
    yield "A2A, working", page, "status=TASK_STATE_WORKING"
    yield "A2A by time", page, "statusTimestampAfter=1970-01-01T00:00:00.001Z"


def admin_pages(addresses, size):
    channel = grpc.insecure_channel(addresses["grpcUrl"].removeprefix("http://"), [("grpc.enable_http_proxy", 0)])

    def rows_from(method):
        return lambda request: method(request, metadata=[("authorization", "Bearer token")]).ListFields()[0][1]

    return ((name, rows_from(method), request) for name, method, request in pages(channel, size))


def fill_threads(size, on_postgres):
    """Each is the caller's, with two messages."""
    millis = f"lpad(to_hex({START_MS} + n), 12, '0')" if on_postgres else f"printf('%012x', {START_MS} + n)"
    rows = f"""(WITH RECURSIVE counted(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counted WHERE n + 1 < {2 * size})
               SELECT n, substr({millis}, 1, 8) || '-' || substr({millis}, 9) || '-7000-8000-000000000000' AS id
               FROM counted) AS numbered"""
    return f"""
        INSERT INTO task
            (id, org, subject, app, conversation_id, root_id, state, created_at, updated_at, title, request, outcome)
        SELECT id, 'default', 'owner', 'dispatch', 'c' || (n / 2), id, 'completed', n, n, 'A title', '{REQUEST}', '{OUTCOME}'
        FROM {rows};
        INSERT INTO conversation (id, org, subject, app, context_id, root_id, format, epoch, inbox_written, open_tasks)
        SELECT 'c' || (n / 2), 'default', 'owner', 'dispatch', id, 'c' || (n / 2), 1, 1, 0, 0 FROM {rows} WHERE n % 2 = 0;
    """


def thread_pages(addresses, size):
    connection = http.client.HTTPConnection(addresses["url"].removeprefix("http://"))

    def page(query):
        connection.request("GET", f"/threads?{query}", headers={"authorization": "Bearer token"})
        return re.findall(r'href="/threads/c', connection.getresponse().read().decode())

    yield "threads", page, ""
    yield "threads, from the middle", page, f"after={id_of(size)}"
    yield "threads of everyone", page, "of=everyone"
    yield "threads by a common word", page, "q=done"


def serve(fill, on_postgres, size):
    name = f"lists_{fill.__name__}_{int(on_postgres)}_{size}"
    workspace, env = Path(FOLDER) / name, {"DISPATCHD_ADMIN_TOKEN": "token", "RUST_LOG": "error"}
    workspace.mkdir()
    (workspace / "dispatchd.yaml").write_text("models: { default: { provider: scripted } }")
    if on_postgres:
        subprocess.run(["psql", "-Xq", POSTGRES, "-c", f"CREATE DATABASE {name}"], check=True)
        env["DATABASE_URL"] = f"{POSTGRES.rsplit('/', 1)[0]}/{name}"
    subprocess.run([PROGRAM, "-w", workspace, "migrate"], env=env, check=True, stdout=subprocess.DEVNULL)
    if on_postgres:
        load = ["-c", fill(size, True), "-c", "VACUUM ANALYZE audit, task, event, conversation"]
        subprocess.run(["psql", "-Xq", "-v", "ON_ERROR_STOP=1", env["DATABASE_URL"], *load], check=True)
    else:
        sqlite3.connect(workspace / ".dispatchd/dispatchd.db").executescript(fill(size, False)).connection.close()
    command = [PROGRAM, "-w", workspace, "--json", "serve", "--listen", "127.0.0.1:0"]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE)


def milliseconds(method, request):
    began = time.perf_counter()
    rows = method(request)
    took = time.perf_counter() - began
    assert len(rows) == 50
    return took * 1000


LISTS = {
    "admin": (fill, admin_pages, SIZES),
    "a2a": (fill_for_a2a, a2a_pages, SIZES),
    "threads": (fill_threads, thread_pages, [1000, 100_000]),
}
for (filling, listing, sizes), on_postgres in itertools.product(map(LISTS.get, CHOSEN or LISTS), [False, True]):
    servers = []
    try:
        servers.extend(serve(filling, on_postgres, size) for size in sizes)
        addresses = [json.loads(server.stdout.readline()) for server in servers]
        for small, big in zip(*map(listing, addresses, sizes), strict=True):
            rounds = [(milliseconds(*small[1:]), milliseconds(*big[1:])) for _ in range(200)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            engine = "Postgres" if on_postgres else "SQLite"
            print(f"{engine:9} {small[0]:24} {few:7.2f} ms {many:7.2f} ms  x{many / few:.2f}", flush=True)
    finally:
        for server in servers:
            server.terminate()
            server.wait()
