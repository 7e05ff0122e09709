"""Measures a server as its job grows. Arguments: PROGRAM FOLDER POSTGRES, and the measures to take if not all."""

import contextlib
import http.client
import http.server
import itertools
import json
import os
import re
import resource
import socket
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM, FOLDER, POSTGRES, *CHOSEN = sys.argv[1:]
PARKED, CLIENTS, IDLE_SECONDS = 100_000, 20, 60
TURNS, SAMPLE = [200, 2_000, 20_000], 100
QUEUED = [10_000, 100_000]
STREAMS = 5000
WORKING, WORDS = 1000, [40, 40_000]
SIZES, ACTIONS = [100_000, 1_000_000, 10_000_000], [100, 1000, 10_000]
JOBS, DUE_TOGETHER, PEOPLE = [0, 10_000], 1000, [0, 10_000, 100_000]

FILES, MEGABYTES = [100, 1000, 10_000], [1, 10, 100]

GATED = {
    "dispatchd.yaml": "models: { default: { provider: scripted } }",
    "scripted.yaml": "rules: [{ calls: [{ tool: pay }] }]",
    "apps/dispatch/actions/pay.yaml": "description: Pays.\nneedsApproval: true\ncommand: [cat]",
}


class Mock(http.server.BaseHTTPRequestHandler):
    """A model that gives every prompt the same 300 bytes, and a service whose reply has its credential among escapes."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        chunk = {"choices": [{"delta": {"content": "word " * 60}, "finish_reason": "stop"}]}
        self.answer(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def do_GET(self):
        size = int(self.path.removeprefix("/"))
        self.answer(json.dumps({"key": self.headers["authorization"], "text": "\n" * (size // 2)}).encode())

    def answer(self, body):
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def start_mock():
    mock = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{mock.server_port}"


class Site:
    def __init__(self, on_postgres, files):
        name = f"growth_{uuid.uuid4().hex}"
        self.folder, self.env = Path(FOLDER) / name, {"DISPATCHD_ADMIN_TOKEN": "token", "RUST_LOG": "error"}
        self.engine, self.tasks = "Postgres" if on_postgres else "SQLite", []
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        if on_postgres:
            subprocess.run(["psql", "-Xq", POSTGRES, "-c", f"CREATE DATABASE {name}"], check=True)
            self.env["DATABASE_URL"] = f"{POSTGRES.rsplit('/', 1)[0]}/{name}"

    @contextlib.contextmanager
    def serving(self, *flags):
        command = [PROGRAM, "-w", self.folder, "--json", "serve", "--listen", "127.0.0.1:0", *flags]
        with subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE) as server:
            try:
                self.pid, self.address = server.pid, json.loads(server.stdout.readline())["url"].removeprefix("http://")
                yield
            finally:
                server.terminate()

    def send(self, count, state, words=40, **more):
        """Gives the milliseconds that each message took. With the state WORKING, it waits for no answer."""
        connection, times = http.client.HTTPConnection(self.address), []
        for _ in range(count):
            message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": "word " * words}], **more}
            params = {"message": message, "configuration": {"returnImmediately": state == "WORKING"}}
            body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
            began = time.perf_counter()
            connection.request("POST", "/a2a", body.encode(), {"authorization": "Bearer token", "a2a-version": "1.0"})
            answer = json.load(connection.getresponse())
            times.append((time.perf_counter() - began) * 1000)
            assert answer["result"]["task"]["status"]["state"] == f"TASK_STATE_{state}", answer
            self.tasks.append(answer["result"]["task"]["id"])
            self.answer = answer["result"]["task"]["status"].get("message", {"parts": [{}]})["parts"][0].get("text")
        return times

    def send_at_once(self, count, state, words=40):
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(lambda _: self.send(count // CLIENTS, state, words), range(CLIENTS)))

    def act(self, action):
        """Gives the reply, and the milliseconds that it took."""
        connection, began = http.client.HTTPConnection(self.address), time.perf_counter()
        connection.request("POST", f"/actions/{action}", b"{}", {"authorization": "Bearer token"})
        return connection.getresponse().read(), (time.perf_counter() - began) * 1000

    def sql(self, statement):
        """Gives the first value, if there is one."""
        if "DATABASE_URL" in self.env:
            psql = ["psql", "-XqAt", self.env["DATABASE_URL"], "-c", statement]
            return subprocess.run(psql, check=True, capture_output=True, text=True).stdout.strip()
        with contextlib.closing(sqlite3.connect(self.folder / ".dispatchd/dispatchd.db")) as database, database:
            return (database.execute(statement).fetchone() or [""])[0]

    def completed(self):
        connection = http.client.HTTPConnection(self.address)
        connection.request("GET", "/metrics", headers={"authorization": "Bearer token"})
        return int(re.search(r'outcome="completed"} (\d+)', connection.getresponse().read().decode())[1])

    def subscribe(self, task):
        connection = http.client.HTTPConnection(self.address)
        headers = {"authorization": "Bearer token", "a2a-version": "1.0"}
        connection.request("GET", f"/a2a/tasks/{task}:subscribe", headers=headers)
        stream = connection.getresponse()
        assert task.encode() in stream.readline()
        return connection, stream

    def mebibytes(self, key):
        status = dict(line.split(":") for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(status[key].split()[0]) / 1024

    def memory(self):
        resident, own = map(self.mebibytes, ["VmRSS", "RssAnon"])
        return f"{resident:5.1f} MiB resident, {own:5.1f} anonymous"

    def cpu_ms(self):
        """The server's, and that of the Postgres backends that serve it."""
        pids = [self.pid]
        if "DATABASE_URL" in self.env:
            query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            pids += subprocess.check_output(["psql", "-XAt", self.env["DATABASE_URL"], "-c", query], text=True).split()
        fields = {pid: Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split() for pid in pids}
        return {pid: (int(stat[11]) + int(stat[12])) * 1000 / os.sysconf("SC_CLK_TCK") for pid, stat in fields.items()}

    def idle(self, label):
        time.sleep(15)
        before = self.cpu_ms()
        time.sleep(IDLE_SECONDS)
        used = sum(after - before.get(pid, 0) for pid, after in self.cpu_ms().items())
        print(f"{self.engine:9} {label:32} {self.memory()}  {used / IDLE_SECONDS:5.2f} ms of CPU a second", flush=True)


def parked(on_postgres):
    site = Site(on_postgres, GATED)
    with site.serving():
        site.idle("none parked, just started")
        site.send_at_once(1000, "INPUT_REQUIRED")
        site.idle("1,000 parked")
        site.send_at_once(PARKED - 1000, "INPUT_REQUIRED")
        site.idle(f"{PARKED:,} parked")
    with site.serving():
        site.idle(f"{PARKED:,} parked, just started")


def long(on_postgres):
    default = {"provider": "ollama", "model": "m", "baseUrl": start_mock(), "contextWindow": 16000}
    site, done = Site(on_postgres, {"dispatchd.yaml": json.dumps({"models": {"default": default}})}), 0
    with site.serving():
        for turns in TURNS:
            last = site.send(turns - done, "COMPLETED", contextId="long")[-SAMPLE:]
            done = turns
            print(
                f"{site.engine:9} {turns:6,} turns  {statistics.median(last):5.2f} ms a turn  {site.memory()}",
                flush=True,
            )


def queued(on_postgres):
    config = f"models: {{ default: {{ provider: scripted }} }}\nlimits: {{ queuedTurns: {max(QUEUED)} }}"
    for count in QUEUED:
        site = Site(on_postgres, {"dispatchd.yaml": config, "scripted.yaml": "rules: [{ say: done }]"})
        with site.serving("--paused"):
            site.send_at_once(count, "WORKING")
        with site.serving():
            subprocess.run([PROGRAM, "-w", site.folder, "resume"], env=site.env, check=True, capture_output=True)
            began = time.perf_counter()
            while site.completed() < count:
                time.sleep(0.25)
            rate = count / (time.perf_counter() - began)
            print(f"{site.engine:9} {count:7,} queued  {rate:5.0f} turns a second  {site.memory()}", flush=True)


def working(on_postgres):
    for words in WORDS:
        # It takes connections and never answers.
        with socket.create_server(("127.0.0.1", 0), backlog=WORKING) as model:
            default = {"provider": "ollama", "model": "m", "baseUrl": f"http://127.0.0.1:{model.getsockname()[1]}"}
            config = {"models": {"default": {**default, "contextWindow": 200_000}}}
            site = Site(on_postgres, {"dispatchd.yaml": json.dumps(config)})
            with site.serving("--drain-timeout=0s"):
                site.send_at_once(WORKING, "WORKING", words)
                calls = [model.accept() for _ in range(WORKING)]
                print(f"{site.engine:9} {len(calls):,} working on {words * 5:7,} bytes  {site.memory()}", flush=True)


def streams(on_postgres):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    site = Site(on_postgres, GATED)
    with site.serving():
        site.send_at_once(STREAMS, "INPUT_REQUIRED")
    with site.serving():
        before = site.mebibytes("RssAnon")
        held = [site.subscribe(task) for task in site.tasks]
        site.idle(f"{len(held):,} new streams")
        site.idle(f"{len(held):,} quiet streams")
        print(
            f"{site.engine:9} {(site.mebibytes('RssAnon') - before) * 2**20 / STREAMS / 1000:.1f} KB a stream",
            flush=True,
        )
        assert all(stream.read(4).strip() == b":" for _, stream in held)
        for connection, _ in held:
            connection.close()


def sizes(on_postgres):
    def report(what, milliseconds):
        print(f"{site.engine:9} {what:28} {milliseconds:4.0f} ms  {site.mebibytes('VmHWM'):4.0f} MiB at the peak")

    for size in SIZES:
        request = {"url": f"{start_mock()}/{size}", "headers": {"Authorization": "${env.KEY}"}}
        files = {
            "dispatchd.yaml": GATED["dispatchd.yaml"],
            "scripted.yaml": "rules: [{ say: done }]",
            "apps/dispatch/actions/read.yaml": json.dumps({"description": "Reads.", "http": request}),
        }
        site = Site(on_postgres, files)
        site.env["KEY"] = "a-credential"
        with site.serving():
            report(f"a message of {size:,}", *site.send(1, "COMPLETED", size // 5))
        with site.serving():
            reply, milliseconds = site.act("read")
            assert len(reply) > size and b"a-credential" not in reply, reply[:200]
            report(f"a reply of {size:,}", milliseconds)


def check(on_postgres):
    for count in [] if on_postgres else ACTIONS:
        actions = {f"apps/dispatch/actions/a{n}.yaml": "description: Echoes.\ncommand: [cat]" for n in range(count)}
        site, began = Site(on_postgres, GATED | actions), time.perf_counter()
        subprocess.run([PROGRAM, "-w", site.folder, "check"], check=True, capture_output=True)
        print(f"{count:6,} actions checked in {time.perf_counter() - began:.2f} s")


def jobs(on_postgres):
    for count in JOBS:
        due = int(time.time()) + IDLE_SECONDS + 30
        soon = time.strftime("%S %M %H * * *", time.gmtime(due))
        files = {"dispatchd.yaml": GATED["dispatchd.yaml"], "apps/dispatch/AGENTS.md": "---\n---\n"}
        for n in range(count):
            files[f"apps/dispatch/jobs/j{n}.md"] = f"---\nschedule: {soon if n < DUE_TOGETHER else '@yearly'}\n---\nGo."
        site = Site(on_postgres, files)
        with site.serving():
            site.idle(f"{count:,} jobs")
            if count:
                time.sleep(due + 10 - time.time())
                assert int(site.sql("SELECT count(*) FROM task WHERE state = 'completed'")) == DUE_TOGETHER
                last = int(site.sql("SELECT max(created_at) FROM task")) / 1000 - due
                print(f"{site.engine:9} the last of {DUE_TOGETHER:,} started {last:.2f} s after its time", flush=True)


def resources(on_postgres):
    site = Site(on_postgres, {"dispatchd.yaml": GATED["dispatchd.yaml"]})
    memory = json.dumps({"text": "A fact. " * 100})
    with site.serving():
        for before, count in itertools.pairwise([-1, *PEOPLE]):
            site.sql(f"""
                WITH RECURSIVE people (n) AS (SELECT {before + 1} UNION ALL SELECT n + 1 FROM people WHERE n < {count})
                INSERT INTO resource (org, owner, path, version, unit, made_by, author, created_at, bytes, brief)
                SELECT 'default', CASE n WHEN 0 THEN 'owner' ELSE n || '@example.com' END, 'memory/MEMORY.md', 1,
                       'memory/MEMORY.md', '-', '', 0, 800, '{memory}' FROM people""")
            turn = statistics.median(site.send(3 * SAMPLE, "COMPLETED"))
            print(f"{site.engine:9} {count:7,} other people with a memory: {turn:.2f} ms a turn", flush=True)


def computer(on_postgres):
    def calling(word, tool, **given):
        return {"when": f"^{word} (.*)", "calls": [{"tool": tool, "input": given}], "say": "${result}"}

    rules = [calling("bash", "bash", command="${match.1}"), calling("code", "run-code", code="${match.1}")]
    rules += [calling(name, name) for name in ("script", "select")] + [{"say": "done"}]
    files = {
        "dispatchd.yaml": GATED["dispatchd.yaml"],
        "scripted.yaml": json.dumps({"rules": rules}),
        "apps/dispatch/AGENTS.md": "---\ntools: [sandbox, code]\n---\n",
        "apps/dispatch/actions/script.yaml": "description: Gives 1.\nreadOnly: true\nscript: script.js",
        "apps/dispatch/actions/script.js": "export default () => 1;",
        "apps/dispatch/actions/select.yaml": "description: Gives 1.\nreadOnly: true\nsql: SELECT 1 AS one",
    }
    site = Site(on_postgres, files)
    site.env["PATH"] = os.environ["PATH"]

    def turn(text, count, **more):
        times = site.send(count, "COMPLETED", parts=[{"text": text}], **more)
        assert re.match(r'done|1|\[{"one', site.answer), site.answer
        return statistics.median(times)

    def report(what, milliseconds):
        print(f"{site.engine:9} {what:44} {milliseconds:7.1f} ms", flush=True)

    with site.serving():
        for text in ["plain", "select -", "script -", "code return 1", "bash echo 1"]:
            report(f"{text}, in a new conversation", turn(text, 2 * SAMPLE))
        report("plain, in one conversation", turn("plain", SAMPLE, contextId="plain"))
        report("bash echo 1, in one conversation", turn("bash echo 1", SAMPLE, contextId="bash"))
    shapes = {f"{n:,} files": f"for n in $(seq {n}); do echo $n > $n; done" for n in FILES}
    shapes |= {f"{n} MB": f"head -c {n}000000 /dev/urandom > big" for n in MEGABYTES}
    for shape, make in shapes.items():
        with site.serving():
            report(f"{shape}: making", turn(f"bash {make}; echo 1", 1, contextId=shape))
            report(f"{shape}: changing one small file", turn("bash date +%N > a; echo 1", 21, contextId=shape))
            print(f"{site.engine:9} {shape}: {site.mebibytes('VmHWM'):.0f} MiB at the server's peak")
        with site.serving():
            report(f"{shape}: after a restart", turn("bash echo 1", 1, contextId=shape))


def changes(on_postgres):
    """From a write on one node to each of many streams on another. SQLite has only one node."""
    site = Site(on_postgres, GATED)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with site.serving(), contextlib.ExitStack() as stack:
        writer, headers = http.client.HTTPConnection(site.address), {"authorization": "Bearer token"}
        if on_postgres:
            stack.enter_context(site.serving())
        readers = []
        for count in [1, 1000]:
            while len(readers) < count:
                connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(site.address)))
                connection.request("GET", "/events", headers=headers)
                readers.append(connection.getresponse())
            times = []
            for n in range(50):
                time.sleep(n % 10 / 50)
                began = time.perf_counter()
                writer.request("PUT", f"/state/k{n}", b"1", headers)
                writer.getresponse().read()
                for reader in readers:
                    next(line for line in reader if f'"k{n}"'.encode() in line)
                times.append((time.perf_counter() - began) * 1000)
            print(
                f"{site.engine:9} {count:5} streams: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms"
            )


for measure in [changes, parked, long, queued, working, streams, sizes, check, jobs, resources, computer]:
    if measure.__name__ in CHOSEN or not CHOSEN:
        for on_postgres in [False, True]:
            measure(on_postgres)
