"""Our arithmetic and our node filters, beside the real scheduler's, on seeded random pods."""

import json
import random
from collections import defaultdict

import pytest

from gpu_ledger.analysis.fit import eligible
from gpu_ledger.demo.objects import NVIDIA, node, pod
from gpu_ledger.sources.kubernetes.decode import decode_node
from tests.rig.control_plane import scheduled_condition
from tests.rig.exporter import Metrics, run
from tests.rig.programs import eventually
from tests.rig.simulation import decoded

PODS = 300
AMOUNTS = {
    NVIDIA: ["0", "1", "2", "3000m", "8", "1e1"],
    "amd.com/gpu": ["1", "2"],
    "cpu": ["100m", "0.25", "1", "3"],
    "memory": ["64Mi", "1.5Gi", "1G", "129e6"],
}
OVERHEAD = {NVIDIA: "1", "cpu": "250m", "memory": "120Mi"}


def random_container(rng, name, init):
    resources = {"requests": {}, "limits": {}}
    for resource, amounts in AMOUNTS.items():
        forms = [(), ("limits",), ("limits", "requests")] + [("requests",)] * ("/" not in resource)
        amount = rng.choice(amounts)
        for section in rng.choice(forms):
            resources[section][resource] = amount
    sidecar = {"restartPolicy": "Always"} if init and rng.random() < 0.5 else {}
    return {"name": name, "image": "app", "resources": resources, **sidecar}


def random_pod(rng, name):
    spec = {
        "containers": [random_container(rng, f"app-{i}", False) for i in range(rng.randint(1, 3))],
        "initContainers": [random_container(rng, f"init-{i}", True) for i in range(rng.randint(0, 4))],
        "schedulerName": "nobody",
    }
    if rng.random() < 0.3:
        spec |= {"runtimeClassName": "heavy", "overhead": OVERHEAD}
    if rng.random() < 0.2:
        spec["resources"] = {"requests": {"cpu": "40"}}
    return pod(f"requests/{name}", {}, 0, **spec)


def test_requests_are_the_schedulers_own(plane):
    runtime = {"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": {"podFixed": OVERHEAD}}
    plane.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    rng = random.Random(2)
    pods = {f"p{index}": random_pod(rng, f"p{index}") for index in range(PODS)}
    for item in pods.values():
        plane.create(item)

    def schedulers():
        found = defaultdict(dict)
        for sample in Metrics(plane.scheduler_resources()).samples:
            if sample.name == "kube_pod_resource_request" and sample.labels["namespace"] == "requests":
                resource = sample.labels["resource"]
                found[sample.labels["pod"]][resource] = round(sample.value * (1000 if resource == "cpu" else 1))
        return found if f"p{PODS - 1}" in found else None

    expected = eventually(schedulers)
    gpus = {(name, r): units for name, asked in expected.items() for r, units in asked.items() if r.endswith("/gpu")}
    assert len(gpus) > PODS

    # As written, with limits alone, and for CPU and memory too.
    assert {name: decoded(item).requests for name, item in pods.items()} == {name: expected[name] for name in pods}
    # As the server gives them, and as kubectl saves them.
    dump = plane.kubectl("get", "nodes,pods", "-A", "-o", "yaml") + "\n---\n" + json.dumps(node("any", {}))
    for result in (
        run("cluster", "--once", f"--kubeconfig={plane.admin}"),
        run("cluster", "--once", "--from=-", input=dump),
    ):
        ours = Metrics(result.stdout).find("pod_requested_units", namespace="requests")
        assert {(s.labels["pod"], s.labels["resource"]): s.value for s in ours} == gpus


def random_placement(rng, target):
    def requirement():
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        count = {"Exists": 0, "DoesNotExist": 0, "Gt": 1, "Lt": 1}.get(operator, rng.randint(1, 2))
        return {"key": rng.choice("xyz"), "operator": operator, "values": rng.sample("123", count)}

    def term():
        fields = [{"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [target]}]
        return {
            "matchExpressions": [requirement() for _ in range(rng.randint(0, 2))],
            "matchFields": fields * (rng.random() < 0.2),
        }

    def toleration():
        key = rng.choice(["t", "t", "u", "", "node.kubernetes.io/unschedulable"])
        match = {"operator": "Exists"} if not key or rng.random() < 0.5 else {"value": rng.choice("12")}
        return {"key": key, "effect": rng.choice(["", "NoSchedule", "NoExecute"]), **match}

    spec = {
        "nodeSelector": {"kubernetes.io/hostname": target} | ({"x": rng.choice("12")} if rng.random() < 0.1 else {}),
        "tolerations": [toleration() for _ in range(rng.randint(0, 3))],
    }
    if rng.random() < 0.7:
        terms = {"nodeSelectorTerms": [term() for _ in range(rng.randint(1, 2))]}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    return spec


def test_a_node_is_eligible_exactly_when_the_scheduler_would_use_it(plane):
    rng, nodes = random.Random(3), {}
    for index, effect in enumerate([None, None, "NoSchedule", "NoExecute", "PreferNoSchedule"] * 2):
        labels = {key: rng.choice(["1", "2", "3", "many"]) for key in rng.sample("xyz", 2)}
        taints = [{"key": "t", "value": "1", "effect": effect}] if effect else []
        created = plane.create(node(f"n{index}", {}, labels, taints=taints, unschedulable=index == 0))
        nodes[f"n{index}"] = decode_node(json.dumps(created).encode())
    expected = {}
    for index in range(PODS):
        target = rng.choice(list(nodes))
        spec = random_placement(rng, target)
        plane.create(pod(f"placement/p{index}", {}, 0, **spec))
        expected[f"p{index}"] = eligible(decoded(pod("a/b", {NVIDIA: 1}, 0, **spec)).placement, nodes[target])

    def decided():
        pods = plane.pods("fieldSelector=metadata.namespace=placement")
        return all(map(scheduled_condition, pods)) and {p["metadata"]["name"]: "nodeName" in p["spec"] for p in pods}

    assert eventually(decided) == expected
    assert sum(expected.values()) == pytest.approx(PODS / 2, abs=PODS / 3)
