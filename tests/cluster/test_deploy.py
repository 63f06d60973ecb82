import pytest

from gpu_ledger.demo.objects import NVIDIA, node
from tests.rig.control_plane import shipped
from tests.rig.programs import eventually

DRA = [
    f"{kind}.resource.k8s.io"
    for kind in ("resourceclaims", "resourceslices", "resourceclaimtemplates", "deviceclasses")
]


@pytest.fixture(scope="module", autouse=True)
def _installed(plane):
    plane.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"})
    plane.install()


@pytest.mark.parametrize(
    ("role", "resources"),
    [
        ("cluster", ["nodes", "pods", "events", "namespaces", "workloads.kueue.x-k8s.io", *DRA]),
        ("node", ["pods", *DRA[:2]]),
    ],
)
def test_a_role_may_only_list_and_watch(plane, role, resources):
    def rights(account):
        user = f"--as=system:serviceaccount:gpu-ledger:{account}"
        listing = plane.kubectl("auth", "can-i", "--list", "--no-headers", user)
        return {" ".join(line.split()) for line in listing.splitlines()}

    assert rights(f"gpu-ledger-{role}") - rights("default") == {f"{name} [] [] [list watch]" for name in resources}


def test_one_agent_lands_on_each_gpu_node_however_full_and_tainted_and_on_no_other(plane):
    linux, nvidia = {"kubernetes.io/os": "linux"}, {"nvidia.com/gpu.present": "true"}
    intel = {"intel.feature.node.kubernetes.io/gpu": "true"}
    labels = {"nvidia": nvidia, "both": nvidia | intel, "intel": intel, "amd": {"amd.com/gpu.family": "RV"}}
    for name, shown in labels.items():
        plane.create(node(name, {NVIDIA: 0}, linux | shown, taints=[{"key": NVIDIA, "effect": "NoSchedule"}]))
    plane.create(node("cpu", {}, linux))

    def placed():
        specs = [pod["spec"] for pod in plane.pods("fieldSelector=metadata.namespace=gpu-ledger")]
        return sorted((s["nodeName"], s["containers"][0]["name"], s.get("runtimeClassName", "")) for s in specs)

    agents = [("amd", "node", ""), ("both", "node", "nvidia"), ("intel", "node", ""), ("nvidia", "node", "nvidia")]
    assert eventually(lambda: placed() == sorted([("cpu", "cluster", ""), *agents]))


def test_the_cluster_role_passes_the_restricted_security_level(plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    eventually(lambda: plane.call("GET", "/api/v1/namespaces/strict/serviceaccounts/default"))

    def admit(role):
        spec = shipped(role)
        pod = {"metadata": {"name": role}, "spec": spec | {"serviceAccountName": "default"}}
        return plane.call("POST", "/api/v1/namespaces/strict/pods?dryRun=All", pod)

    assert admit("cluster")["kind"] == "Pod"
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        admit("node")
