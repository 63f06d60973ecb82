"""A real etcd, API server, scheduler and controller manager. There is no kubelet: tests write nodes and statuses."""

import http.client
import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from functools import cached_property

from scripts import ROOT
from scripts.fetch_tools import find
from tests.rig.programs import PATIENCE, eventually, free_port


class ControlPlane:
    def __init__(self, programs, gates="", fill=None, flags=(), controllers=()):
        """`fill` is given etcd's URL, to write objects there before the API server starts with `flags`."""
        self._programs, self._filled = programs, bool(fill)
        self._gates = f"--feature-gates={gates}"
        version = subprocess.check_output([find("kube-apiserver"), "--version"], text=True)
        self._minor = int(version.split(".")[1])
        self._legacy = self._minor < 24  # with insecure ports, and tokens in Secrets
        self.folder = folder = programs.folder
        self.port, self._scheduler_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca = folder / "certs/apiserver.crt"
        self.token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        subprocess.run([find("openssl"), "genrsa", "-out", folder / "sa.key", "2048"], check=True, capture_output=True)
        self.admin = self.kubeconfig("admin", token=self.token)

        self._etcd = f"http://127.0.0.1:{free_port()}"
        programs.start(
            "etcd",
            "etcd",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={2**33}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        if fill:
            eventually(lambda: urllib.request.urlopen(f"{self._etcd}/health", timeout=5).read())
            fill(self._etcd)
        self.start_api_server(*flags)
        shared = (f"--kubeconfig={self.admin}", "--leader-elect=false", "--bind-address=127.0.0.1", self._gates)
        shared += ("--port=0",) * self._legacy
        self.scheduler = programs.start(
            "scheduler",
            "kube-scheduler",
            *shared,
            f"--secure-port={self._scheduler_port}",
            "--authorization-always-allow-paths=/metrics/resources",
            "--kube-api-qps=500",
        )
        self._namespaces = set()
        if not fill:  # they would remove its pods, whose owners do not exist
            self._start_controllers(shared, controllers)

    def _start_controllers(self, shared, more):
        self._programs.start(
            "controllers",
            "kube-controller-manager",
            *shared,
            "--secure-port=0",
            "--service-account-private-key-file=sa.key",
            f"--root-ca-file={self.ca}",
            # Only those that tests rely on. The node controller would evict from nodes that renew no lease.
            "--controllers=deployment,replicaset,daemonset,statefulset,job,serviceaccount,garbagecollector"
            + ",root-ca-cert-publisher,resourcequota"
            + ",resource-claim-controller" * (self._minor >= 34)
            + ",serviceaccount-token" * self._legacy
            + "".join(f",{name}" for name in more),
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--kube-api-qps=200",
        )
        self.namespace("default")

    def start_api_server(self, *flags):
        self.api_server = self._programs.start(
            "apiserver",
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--service-account-issuer=https://local",
            "--api-audiences=https://local",
            "--allow-privileged",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=TaintNodesByCondition",  # only a kubelet would lift the not-ready taint
            self._gates,
            *["--insecure-port=0"] * self._legacy,
            *flags,
        )
        eventually(lambda: self.open("GET", "/readyz").read() == b"ok", 600 if self._filled else PATIENCE)

    def kubeconfig(self, name, server=None, **user):
        cluster = {"server": server} if server else {"server": self.url, "certificate-authority": str(self.ca)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": name}}],
            "current-context": "rig",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(content))
        path.chmod(0o600)
        return path

    def install(self):
        """Apply the shipped manifests, and give a kubeconfig for each role's own service account."""
        self.kubectl("apply", "--warnings-as-errors", "-f", ROOT / "deploy/plain/cluster/gpu-ledger.yaml")
        tokens = {role: self.token_of("gpu-ledger", f"gpu-ledger-{role}") for role in ("cluster", "node")}
        return {role: self.kubeconfig(role, token=token) for role, token in tokens.items()}

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {"audiences": ["https://local"]}})["status"]["token"]

    def kubectl(self, *arguments, timeout=PATIENCE):
        command = [find("kubectl"), f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/cache", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        assert result.returncode == 0, result.stderr or result.stdout
        return result.stdout.strip()

    def open(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        return urllib.request.urlopen(request, timeout=90, context=self._trust)

    @cached_property
    def _trust(self):
        context = ssl.create_default_context(cafile=self.ca)
        assert context.get_ca_certs()  # the server may still be writing the file
        return context

    def call(self, method, path, body=None):
        try:
            with self.open(method, path, body) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error.read().decode()}") from None
        except (http.client.HTTPException, json.JSONDecodeError) as error:
            raise ConnectionError(f"{method} {path}: the reply was cut off: {error!r}") from None

    def namespace(self, name):
        if name not in self._namespaces:
            if name != "default":
                self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
            account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
            eventually(lambda: self.call("GET", account)["secrets" if self._legacy else "metadata"])
            self._namespaces.add(name)

    def create(self, item):
        """The server drops a pod's status, UID and times, and writes its own."""
        if item["kind"] in ("Node", "PersistentVolume"):
            return self.call("POST", f"/api/v1/{item['kind'].lower()}s", item)
        if item["kind"] in ("DeviceClass", "ResourceSlice", "DeviceTaintRule"):
            plural = item["kind"].lower() + ("es" if item["kind"].endswith("s") else "s")
            return self.call("POST", f"/apis/{item['apiVersion']}/{plural}", item)
        namespace = item["metadata"]["namespace"]
        self.namespace(namespace)
        group = "api" if item["apiVersion"] == "v1" else "apis"
        return self.call("POST", f"/{group}/{item['apiVersion']}/namespaces/{namespace}/{item['kind'].lower()}s", item)

    def set_status(self, pod, **status):
        return self.call("PATCH", f"{pod_path(pod)}/status", {"status": status})

    def remove(self, pod):
        """At once, as its kubelet would in the end."""
        self.call("DELETE", f"{pod_path(pod)}?gracePeriodSeconds=0")

    def decided(self, pod):
        """The pod, once the scheduler has bound or refused it."""
        return eventually(lambda: scheduled_condition(current := self.call("GET", pod_path(pod))) and current)

    def refused(self, pod):
        """For a pod whose scheduler does not run here: report it as that scheduler would."""
        return self.set_status(pod, conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}])

    def started(self, pod):
        """The pod, once a stand-in node has started it."""
        return eventually(lambda: "startTime" in (current := self.call("GET", pod_path(pod)))["status"] and current)

    def pods(self, query=""):
        return self.call("GET", f"/api/v1/pods?{query}")["items"]

    def scheduler_resources(self):
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # its certificate lives only in its memory
        url = f"https://127.0.0.1:{self._scheduler_port}/metrics/resources"
        with urllib.request.urlopen(url, timeout=120, context=context) as response:
            return response.read().decode()


def pod_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def scheduled_condition(pod):
    return next((c for c in pod["status"].get("conditions", []) if c["type"] == "PodScheduled"), None)
