"""What the chart renders, and what it refuses to."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from chart import CHART, EMBEDDED, FEATURES, OPERATORS, containers, refusal, render, selects, variables
from pages import titled
from programs import run

EVERYTHING = FEATURES | OPERATORS
PRODUCTION = yaml.safe_load(titled("kubernetes.md", "production.yaml"))
ROLES = {"gateway", "worker", "control"}


def flags(pod):
    return dict(argument.split("=", 1) for argument in pod["spec"]["containers"][0]["args"] if "=" in argument)


@pytest.mark.parametrize("values", [{}, EMBEDDED, EVERYTHING, PRODUCTION])
def test_it_lints(values):
    run("helm", "lint", "--strict", CHART, "--values=-", input=json.dumps(values))
    # Lint passes over a `fail`, and rendering does not.
    assert render(values).pods()


@pytest.mark.parametrize("values", [{}, {"drain": {"delaySeconds": 30, "timeoutSeconds": 1000000}}])
def test_the_grace_period_outlasts_the_drain_and_the_startup_probe_the_start(values):
    pod = render(values).pods()["server"]
    delay, drain, start = (
        int(flags(pod)[f"--{name}"][:-1]) for name in ("drain-delay", "drain-timeout", "start-timeout")
    )
    assert drain == values.get("drain", {}).get("timeoutSeconds", 90)
    assert pod["spec"]["terminationGracePeriodSeconds"] > delay + drain + 15
    probe = pod["spec"]["containers"][0]["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] > start


def test_only_readiness_depends_on_the_database():
    [node] = render({}).pods()["server"]["spec"]["containers"]
    paths = [node[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
    assert paths == ["/healthz", "/readyz", "/healthz"]


def test_an_upgrade_keeps_every_replica_up_but_never_runs_two_on_sqlite():
    assert render({}).all("Deployment")["dispatchd-server"]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    embedded = render(EMBEDDED)
    assert embedded.all("Deployment")["dispatchd-server"]["spec"]["strategy"] == {"type": "Recreate"}
    assert embedded.pods().keys() == {"server", "test"}


def test_each_role_has_only_the_keys_that_it_needs():
    pods = render(EVERYTHING).pods()

    def holders(text):
        return {name for name, pod in pods.items() if text in json.dumps(pod)}

    assert holders("DISPATCHD_MASTER_KEY") == {"control"}
    assert holders("DISPATCHD_ADMIN_TOKEN") == {"gateway", "control", "test"}
    assert holders("DISPATCHD_NODE_TOKEN") == ROLES
    assert holders("grpc/tls.key") == {"control"}
    assert holders("envFrom") == set()


def test_every_pod_is_confined_and_carries_the_tolerations_and_the_node_selector():
    pods = render(EVERYTHING).pods()
    assert pods.keys() == ROLES | {"postgres", "nats", "test"}
    for pod in pods.values():
        assert pod["spec"]["tolerations"] == FEATURES["tolerations"]
        assert pod["spec"]["nodeSelector"] == FEATURES["nodeSelector"]
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert pod["spec"]["enableServiceLinks"] is False
        assert all(container["securityContext"]["readOnlyRootFilesystem"] for container in containers(pod))


def test_only_workers_get_what_a_sandbox_needs_and_only_if_asked():
    def loosened(values):
        def of(spec):
            fields = spec | spec["containers"][0]["securityContext"]
            names = ("hostUsers", "runtimeClassName", "procMount", "seccompProfile", "appArmorProfile")
            return {name: fields[name] for name in names if name in fields}

        return {name: of(pod["spec"]) for name, pod in render(values).pods().items() if of(pod["spec"])}

    free, own = {"type": "Unconfined"}, {"type": "Localhost", "localhostProfile": "bwrap.json"}
    assert loosened(EVERYTHING) == {}
    assert loosened({"split": True, "sandbox": {"userNamespaces": True}}) == {
        "worker": {"hostUsers": False, "procMount": "Unmasked", "seccompProfile": free, "appArmorProfile": free}
    }
    assert loosened({"sandbox": {"runtimeClassName": "sysbox", "seccompProfile": own}}) == {
        "server": {"runtimeClassName": "sysbox", "seccompProfile": own}
    }
    old = ("helm", "template", CHART, "--kube-version=1.32.0", "--set=sandbox.userNamespaces=true")
    assert "needs Kubernetes 1.33" in run(*old, fails=True)


def test_each_selector_finds_its_own_pods():
    manifest = render(EVERYTHING)
    services = manifest.all("Service")
    assert {name: manifest.selected(service["spec"]["selector"]) for name, service in services.items()} == {
        "dispatchd": {"gateway"},
        "dispatchd-control": {"control"},
        "dispatchd-metrics": ROLES,
        "dispatchd-nats": {"nats"},
        "dispatchd-postgres": {"postgres"},
    }
    monitor = manifest.all("ServiceMonitor")["dispatchd"]["spec"]["selector"]["matchLabels"]
    assert [name for name in services if selects(monitor, services[name]["metadata"]["labels"])] == [
        "dispatchd-metrics"
    ]
    for role in ROLES:
        budget = manifest.all("PodDisruptionBudget")[f"dispatchd-{role}"]["spec"]["selector"]
        spread = manifest.pods()[role]["spec"]["topologySpreadConstraints"][0]["labelSelector"]
        assert manifest.selected(budget["matchLabels"]) == manifest.selected(spread["matchLabels"]) == {role}
    [backend] = manifest.all("HTTPRoute")["dispatchd"]["spec"]["rules"][0]["backendRefs"]
    assert services[backend["name"]]["spec"]["ports"][0] == {
        "name": "http",
        "port": backend["port"],
        "targetPort": "http",
    }


def test_network_policies_let_in_those_who_are_named_and_no_others():
    ingress, prometheus = ({"namespaceSelector": {"matchLabels": {"name": name}}} for name in ("ingress", "prometheus"))
    policy = {"enabled": True, "httpFrom": [ingress], "metricsFrom": [prometheus]}
    manifest = render({"split": True, "networkPolicy": policy})

    def callers(component, port):
        spec = manifest.all("NetworkPolicy")[f"dispatchd-{component}"]["spec"]
        assert manifest.selected(spec["podSelector"]["matchLabels"]) == {component}
        assert spec["policyTypes"] == ["Ingress"]
        peers = [peer for rule in spec["ingress"] if {"port": port} in rule["ports"] for peer in rule["from"]]
        inside = [manifest.selected(peer["podSelector"]["matchLabels"]) for peer in peers if "podSelector" in peer]
        return set().union(*inside), [peer for peer in peers if "podSelector" not in peer]

    release = set(manifest.pods())
    assert callers("gateway", 8080) == (release, [prometheus, ingress])
    assert callers("worker", 8080) == (release, [prometheus])
    assert callers("control", 50051) == (release, [])
    assert callers("postgres", 5432) == callers("nats", 4222) == (ROLES, [])


def test_a_role_lays_its_settings_over_the_shared_ones():
    worker = {"replicas": 0, "resources": {"limits": {"memory": "4Gi"}}, "extraEnv": [{"name": "OWN", "value": "1"}]}
    fixed = {"autoscaling": {"enabled": False}}
    roles = {"worker": worker | fixed, "control": fixed}
    shared = {"extraEnv": [{"name": "SHARED", "value": "1"}], "autoscaling": {"enabled": True}}
    manifest = render({"split": True, "roles": roles} | shared)
    replicas = {role: manifest.all("Deployment")[f"dispatchd-{role}"]["spec"].get("replicas") for role in ROLES}
    assert replicas == {"gateway": None, "worker": 0, "control": 2}
    assert list(manifest.all("HorizontalPodAutoscaler")) == ["dispatchd-gateway"]
    for role, memory, names in [("worker", "4Gi", {"SHARED", "OWN"}), ("control", "1Gi", {"SHARED"})]:
        pod = manifest.pods()[role]
        resources = pod["spec"]["containers"][0]["resources"]
        assert (resources["limits"]["memory"], resources["requests"]["cpu"]) == (memory, "100m")
        assert variables(pod).keys() & {"SHARED", "OWN"} == names


def test_your_own_servers_get_their_certificates_and_nothing_is_bundled_or_generated():
    client = {"clientSecret": "client"}
    manifest = render(PRODUCTION | {"postgres": PRODUCTION["postgres"] | client, "nats": PRODUCTION["nats"] | client})
    assert manifest.pods().keys() == ROLES | {"test"}
    assert not manifest.all("Secret")
    pod = manifest.pods()["worker"]
    [volume] = [volume["projected"] for volume in pod["spec"]["volumes"] if "projected" in volume]
    secrets = [source["secret"] for source in volume["sources"]]
    files = {
        f"/etc/dispatchd/{item['path']}": (each["name"], item["key"]) for each in secrets for item in each["items"]
    }
    assert {name: files[value] for name, value in variables(pod).items() if value in files} == {
        "PGSSLROOTCERT": ("my-postgres-ca", "ca.crt"),
        "PGSSLCERT": ("client", "tls.crt"),
        "PGSSLKEY": ("client", "tls.key"),
        "NATS_CA": ("my-nats-ca", "ca.crt"),
        "NATS_CERT": ("client", "tls.crt"),
        "NATS_KEY": ("client", "tls.key"),
        "NATS_CREDS": ("my-nats-user", "nats.creds"),
    }
    expected = {"PGSSLMODE": "verify-full", "NATS_REPLICAS": "3", "DISPATCHD_PUBLIC_URL": "https://agents.example.com"}
    assert selects(expected, variables(pod))


def test_with_keys_of_your_own_every_render_is_the_same():
    values = json.dumps(EVERYTHING | {"secrets": {"existingSecret": "my-keys"}})
    first, second = (run("helm", "template", "dispatchd", CHART, "--values=-", input=values) for _ in range(2))
    assert first == second


def test_workspace_files_arrive_as_they_were_written_and_without_the_default_ones():
    files = {
        "dispatchd.yaml": "a: {{ .Release.Name }} ${env.X} $(Y)\n\n\n",
        "apps/a/b.md": '  indented\r\n---\n\ttab \\ "é" 🙂',
        "apps/a_b.md": "",
        "apps/naïve: #1.md": "true",
    }
    manifest = render({"workspace": {"files": files}})
    volume = manifest.pods()["server"]["spec"]["volumes"][0]["configMap"]
    data = manifest.all("ConfigMap")[volume["name"]]["data"]
    assert {item["path"]: data[item["key"]] for item in volume["items"]} == files


def test_a_workspace_can_be_a_config_map_of_your_own():
    source = {"name": "mine", "items": [{"key": "billing", "path": "apps/billing/AGENTS.md"}]}
    manifest = render({"workspace": {"configMap": source}})
    assert selects(source, manifest.pods()["server"]["spec"]["volumes"][0]["configMap"])
    assert not manifest.all("ConfigMap")


def test_a_node_reads_the_folder_that_git_sync_links():
    pod = render(EVERYTHING).pods()["worker"]
    assert flags(pod)["--workspace"] == "{GITSYNC_ROOT}/{GITSYNC_LINK}/agents".format(**variables(pod))
    clone, sync, node = containers(pod)
    assert ("restartPolicy" in clone, "--one-time" in clone["args"], sync["restartPolicy"]) == (False, True, "Always")
    for container in (clone, sync, node):
        assert selects({"name": "workspace", "mountPath": "/workspace"}, container["volumeMounts"][0])


def test_a_workspace_is_copied_from_its_image(tmp_path):
    (tmp_path / "srv/agents/apps").mkdir(parents=True)
    (tmp_path / "srv/agents/apps/a.md").write_text("copied")
    pod = render({"workspace": {"image": {"reference": "agents:1", "path": "/srv/agents/"}}}).pods()["server"]
    [copy] = pod["spec"]["initContainers"]
    volume = tmp_path / copy["volumeMounts"][0]["mountPath"].lstrip("/")
    volume.mkdir(parents=True)
    run(*(word.lstrip("/") for word in copy["command"]), cwd=tmp_path)
    assert (volume / "apps/a.md").read_text() == "copied"


def test_traces_are_off_and_hold_no_prompts_until_asked():
    capture = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
    assert not [name for name in variables(render({}).pods()["server"]) if name.startswith("OTEL")]
    assert capture not in variables(render(EVERYTHING).pods()["worker"])
    otel = FEATURES["otel"] | {"captureMessageContent": True, "resourceAttributes": {"team": "help"}}
    env = variables(render({"otel": otel}).pods()["server"])
    assert (env["OTEL_EXPORTER_OTLP_ENDPOINT"], env[capture]) == (otel["endpoint"], "true")
    assert env["OTEL_RESOURCE_ATTRIBUTES"] == "k8s.namespace.name=agents,k8s.pod.name=$(POD_NAME),team=help"


def test_the_longest_release_names_fit_and_stay_apart():
    first, second = (set(render(EVERYTHING, "a" * 52 + last).all("Service")) for last in "12")
    assert max(map(len, first)) <= 52
    assert not first & second


REFUSALS = {
    "SQLite belongs to one process, so embedded.enabled needs replicas: 1": EMBEDDED | {"replicas": 2},
    "cannot go with autoscaling": EMBEDDED | {"autoscaling": {"enabled": True}},
    "cannot go with split roles": EMBEDDED | {"split": True},
    "uses no Postgres or NATS": EMBEDDED | {"nats": {"url": "nats://nats"}},
    "'replicaCount' not allowed": {"replicaCount": 3},
    "'replica' not allowed": {"split": True, "roles": {"worker": {"replica": 3}}},
    "/drain/timeoutSeconds": {"drain": {"timeoutSeconds": "90s"}},
    "Set split: true": {"roles": {"worker": {"replicas": 3}}},
    "minReplicas is above maxReplicas": {"autoscaling": {"enabled": True, "minReplicas": 11}},
    "nothing to go by": {"autoscaling": {"enabled": True, "cpuPercent": 0}},
    "a share of resources.requests.cpu": {"autoscaling": {"enabled": True}, "resources": {"requests": None}},
    "one source": {"workspace": {"git": {"repo": "r"}, "configMap": {"name": "c"}}},
    "over HTTPS or over SSH": {"workspace": {"git": {"repo": "r", "httpsSecret": "a", "sshSecret": "b"}}},
    "has no dispatchd.yaml": {"workspace": {"files": {"AGENTS.md": ""}}},
    "invalid propertyName '../a'": {"workspace": {"files": {"dispatchd.yaml": "", "../a": ""}}},
    "for your own Postgres": {"postgres": {"caSecret": "ca"}},
    "for your own NATS": {"nats": {"streamReplicas": 3}},
    "NATS has one URL": {"nats": {"url": "nats://a", "existingSecret": "b"}},
    "holds a credential": {"nats": {"url": "nats://user:password@nats"}},
    "needs grpc.tlsSecret": {"grpc": {"clientSecret": "client"}},
    "needs ingress.host": {"ingress": {"enabled": True}},
    "Set publicUrl": {"ingress": {"enabled": True, "host": "*.example.com"}},
    "httpRoute.parentRefs": {"httpRoute": {"enabled": True}},
    "podLabels cannot set": {"podLabels": {"app.kubernetes.io/name": "other"}},
    "extraEnv cannot set A2A_SECRET": {"extraEnv": [{"name": "A2A_SECRET", "value": "x"}]},
    "would give the master key": {"split": True, "extraEnvFrom": [{"secretRef": {"name": "dispatchd-keys"}}]},
}


def test_values_that_cannot_work_are_refused_with_the_reason():
    with ThreadPoolExecutor(4) as pool:
        for reason, said in zip(REFUSALS, pool.map(refusal, REFUSALS.values()), strict=True):
            assert reason in said
