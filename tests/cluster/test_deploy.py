import pytest
import yaml

from gpu_ledger.demo.objects import NVIDIA, node
from scripts import ROOT
from tests.rig.programs import eventually


@pytest.fixture(scope="module", autouse=True)
def _installed(plane):
    plane.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"})
    plane.install()


@pytest.mark.parametrize(
    ("role", "resources"), [("cluster", ["nodes", "pods", "events", "workloads.kueue.x-k8s.io"]), ("node", ["pods"])]
)
def test_a_role_may_only_list_and_watch(plane, role, resources):
    def rights(account):
        user = f"--as=system:serviceaccount:gpu-ledger:{account}"
        listing = plane.kubectl("auth", "can-i", "--list", "--no-headers", user)
        return {" ".join(line.split()) for line in listing.splitlines()}

    assert rights(f"gpu-ledger-{role}") - rights("default") == {f"{name} [] [] [list watch]" for name in resources}


def test_the_agent_lands_on_a_full_and_tainted_gpu_node_and_on_no_other(plane):
    linux = {"kubernetes.io/os": "linux"}
    taint = {"key": NVIDIA, "effect": "NoSchedule"}
    plane.create(node("gpu", {NVIDIA: 0}, linux | {"nvidia.com/gpu.present": "true"}, taints=[taint]))
    plane.create(node("cpu", {}, linux))

    def placed():
        pods = plane.pods("fieldSelector=metadata.namespace=gpu-ledger")
        return sorted((pod["spec"]["containers"][0]["name"], pod["spec"]["nodeName"]) for pod in pods)

    assert eventually(lambda: placed() == [("cluster", "cpu"), ("node", "gpu")])


def test_the_cluster_role_passes_the_restricted_security_level(plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    eventually(lambda: plane.call("GET", "/api/v1/namespaces/strict/serviceaccounts/default"))

    def admit(role):
        spec = yaml.safe_load((ROOT / f"deploy/{role}.yaml").read_text())["spec"]["template"]["spec"]
        pod = {"metadata": {"name": role}, "spec": spec | {"serviceAccountName": "default"}}
        return plane.call("POST", "/api/v1/namespaces/strict/pods?dryRun=All", pod)

    assert admit("cluster")["kind"] == "Pod"
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        admit("node")
