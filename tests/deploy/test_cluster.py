"""The chart on a real kube-apiserver. With no controllers and no kubelet, objects are stored and none runs."""

import base64
import json
import secrets
import ssl
from contextlib import ExitStack

import pytest
import yaml
from chart import CHART, EMBEDDED, FEATURES, Manifest, parse
from pages import script, titled
from programs import Server, free_port, make_certificate, request, run


class Cluster:
    def __init__(self, url, token, ca):
        self.url, self.token, self.ca = url, token, ca
        self.tls = ssl.create_default_context(cafile=ca)

    def call(self, path, body=None):
        status, text = request(f"{self.url}/{path}", self.token, body and json.dumps(body), self.tls)
        assert status in (200, 201), text
        return json.loads(text)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    url, token = f"https://127.0.0.1:{port}", secrets.token_hex()
    (folder / "tokens").write_text(f"{token},tester,tester,system:masters\n")
    make_certificate(folder, "authority")
    make_certificate(folder, "server", "authority")
    etcd = f"""etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    apiserver = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={port} --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens
        --anonymous-auth=false --authorization-mode=AlwaysAllow --watch-cache=false --enable-priority-and-fairness=false
        --runtime-config=flowcontrol.apiserver.k8s.io/v1=false,rbac.authorization.k8s.io/v1=false
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer={url} --service-account-key-file=server.crt
        --service-account-signing-key-file=server.key"""
    cluster = Cluster(url, token, str(folder / "authority.crt"))

    with ExitStack() as servers:
        for command, health in [(etcd, f"{store}/health"), (apiserver, f"{url}/readyz")]:
            server = Server(command.split(), folder / f"{command.split()[0]}.log", cwd=folder)
            servers.callback(server.kill)
            server.wait_until(lambda health=health: request(health, token, tls=cluster.tls)[0] == 200)
        yield cluster


class Namespace:
    """One that enforces a Pod Security level, with a folder in which to run commands on it."""

    def __init__(self, cluster, folder, level="restricted"):
        self.cluster, self.folder, self.name = cluster, folder, f"test-{secrets.token_hex(4)}"
        config = {
            "clusters": [{"name": "test", "cluster": {"server": cluster.url, "certificate-authority": cluster.ca}}],
            "users": [{"name": "test", "user": {"token": cluster.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": self.name}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        (folder / "charts").symlink_to(CHART.parent)
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.call("api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        # A controller would make this.
        self.call("serviceaccounts", {"metadata": {"name": "default"}})

    def call(self, path, body=None, api="api/v1"):
        return self.cluster.call(f"{api}/namespaces/{self.name}/{path}", body)

    def sh(self, command, **options):
        env = {"KUBECONFIG": str(self.folder / "kubeconfig"), "HOME": str(self.folder.parent), "HELM_QPS": "1000"}
        return run("sh", "-ec", command, env=env, cwd=self.folder, **options)

    def deploy(self, values, **options):
        return self.sh("helm upgrade --install dispatchd charts/dispatchd -f -", input=json.dumps(values), **options)

    def keys(self, name="dispatchd-keys"):
        return self.call(f"secrets/{name}")["data"]

    def pods(self):
        lists = {kind: self.call(f"{kind.lower()}s", api="apis/apps/v1") for kind in ("Deployment", "StatefulSet")}
        return Manifest([item | {"kind": kind} for kind in lists for item in lists[kind]["items"]]).pods()

    def admit_pods(self):
        """Makes a Pod of each stored template and of the test hook, as the controllers and Helm would."""
        pods = self.pods() | Manifest(parse(self.sh("helm get hooks dispatchd"))).pods()
        if "postgres" in pods:
            pods["postgres"]["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
        for name, pod in pods.items():
            self.call(
                "pods", {"metadata": {"generateName": name, "labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
            )
        return pods.keys()


@pytest.fixture
def namespace(cluster, tmp_path):
    return Namespace(cluster, tmp_path)


def test_keys_outlast_an_upgrade_a_rollback_an_uninstall_and_a_reinstall(namespace):
    install = script("kubernetes.md", "helm install")
    assert "rollout status deployment/dispatchd-server" in namespace.sh(install)
    keys = namespace.keys()
    assert len(base64.b64decode(base64.b64decode(keys["DISPATCHD_MASTER_KEY"]))) == 32
    assert len(set(keys.values())) == len(keys)
    assert namespace.admit_pods() == {"server", "postgres", "nats", "test"}
    assert 'violates PodSecurity "restricted' in namespace.sh("kubectl run plain --image=dispatchd", fails=True)

    namespace.deploy(FEATURES)
    assert namespace.admit_pods() == {"gateway", "worker", "control", "postgres", "nats", "test"}
    assert namespace.keys() == keys

    namespace.sh("helm rollback dispatchd 1")
    assert namespace.pods().keys() == {"server", "postgres", "nats"}
    assert namespace.keys() == keys

    namespace.sh("helm uninstall dispatchd")
    assert not namespace.pods()
    namespace.sh(install)
    assert namespace.keys() == keys

    (namespace.folder / "workspace.yaml").write_text(titled("kubernetes.md", "workspace.yaml"))
    namespace.sh(script("kubernetes.md", "--values workspace.yaml"))
    assert "apps/greeter/AGENTS.md" in json.dumps(namespace.pods()["server"])
    namespace.sh(script("kubernetes.md", "go-template") + script("kubernetes.md", "--from-env-file"))
    assert "dispatchd-keys" not in json.dumps(namespace.pods())
    assert namespace.keys("my-keys") == keys
    namespace.sh("helm rollback dispatchd")
    assert "my-keys" not in json.dumps(namespace.pods())
    assert namespace.keys() == keys


def test_an_embedded_volume_outlasts_an_uninstall_and_is_not_given_new_keys(namespace):
    namespace.deploy(EMBEDDED | {"workspace": {"image": {"reference": "agents:1"}}})
    assert namespace.admit_pods() == {"server", "test"}
    namespace.sh("helm uninstall dispatchd; kubectl delete secret dispatchd-keys")
    assert "deletionTimestamp" not in namespace.call("persistentvolumeclaims/dispatchd-data")["metadata"]
    assert "dispatchd-data is here but the Secret dispatchd-keys is not" in namespace.deploy(EMBEDDED, fails=True)


def test_the_production_example_installs(namespace):
    namespace.deploy(yaml.safe_load(titled("kubernetes.md", "production.yaml")))
    assert namespace.admit_pods() == {"gateway", "worker", "control", "test"}


def test_the_api_server_keeps_what_a_sandbox_needs(cluster, tmp_path):
    namespace = Namespace(cluster, tmp_path, "privileged")
    namespace.deploy(yaml.safe_load(titled("kubernetes.md", "sandbox.yaml")))
    namespace.admit_pods()
    [worker] = [pod["spec"] for pod in namespace.call("pods")["items"] if pod["spec"].get("hostUsers") is False]
    assert worker["containers"][0]["securityContext"]["procMount"] == "Unmasked"


def test_a_render_that_cannot_look_the_keys_up_cannot_replace_them(namespace):
    sync = "helm template dispatchd charts/dispatchd --show-only templates/keys.yaml | kubectl apply --server-side -f -"
    namespace.sh(sync)
    keys = namespace.keys()
    assert "field is immutable" in namespace.sh(sync, fails=True)
    assert namespace.keys() == keys
