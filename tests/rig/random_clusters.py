"""Seeded random clusters of a few nodes. Many share one control plane, kept apart by a label and a namespace."""

import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from gpu_ledger.demo.objects import NVIDIA, container, node, pod, running, waiting
from tests.rig.control_plane import pod_path

CORDON, NOT_READY = "node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
EFFECTS = ["NoSchedule", "NoExecute"]


def random_cluster(seed, nodes=(1, 5)):
    """Its nodes, its bound pods each with the status that a kubelet would write, and the spec of a pod to place."""
    rng, name = random.Random(seed), f"c{seed}"
    nodes = [_node(rng, f"{name}-{index}", name) for index in range(rng.randint(*nodes))]
    bound = []
    for host in nodes:
        left = int(host["status"]["capacity"].get(NVIDIA, 0)) - rng.choice([0, 0, 0, 1, 2, 4])
        for index in range(rng.randint(0, 1) + max(left, 0)):
            gpus = min(rng.choice([1, 1, 1, 2]), max(left, 0))
            left -= gpus
            if gpus or rng.random() < 0.5:
                bound.append(_bound(rng, f"{name}/{host['metadata']['name']}-{index}", host, gpus))
    return SimpleNamespace(name=name, nodes=nodes, bound=bound, probe=_probe(rng, name, nodes))


def random_gang_cluster(seed):
    """A larger one, in which some holders share an owner. `gang` has the spec of each of a training job's pods."""
    cluster, rng = random_cluster(seed, nodes=(4, 7)), random.Random(-seed)
    for bound in cluster.bound:
        if rng.random() < 0.15:
            in_job(bound.item, rng.choice(["other", "another"]))
    if rng.random() < 0.8:  # most probes are too choosy for several copies to fit anywhere
        requests = {NVIDIA: rng.choice([1, 2, 2]), "cpu": rng.choice(["100m", "1", "3"])}
        cluster.probe = {"containers": [container("main", requests)], "nodeSelector": {"cluster": cluster.name}}
    launcher = {"containers": [container("main", {"cpu": "100m"})], "nodeSelector": {"cluster": cluster.name}}
    cluster.gang = [launcher] * (rng.random() < 0.25) + [cluster.probe] * rng.randint(2, 5)
    cluster.all_or_none = rng.random() < 0.5  # as a gang scheduler would hold the pods back
    return cluster


def random_cluster_with_rules(seed):
    """Its pods also have labels, host ports and rules about each other. `volumes` has any claim and volume."""
    cluster, rng = random_cluster(seed, nodes=(3, 6)), random.Random(f"rules {seed}")
    name, with_port = cluster.name, set()
    apps, zones = ([f"{name}-{letter}" for letter in letters] for letters in ("pqr", "abc"))

    def term():
        expression = {"key": "app", "operator": "In", "values": rng.sample(apps, rng.randint(1, 2))}
        selector = rng.choice([{"matchLabels": {"app": rng.choice(apps)}}, {"matchExpressions": [expression]}])
        return {"labelSelector": selector, "topologyKey": rng.choice([HOST, ZONE])}

    def affinity_term():
        where = rng.choice([{}, {}, {}, {"namespaces": [f"{name}-other"]}, {"namespaceSelector": {}}])
        return term() | where | rng.choice([{}, {}, {}, {"matchLabelKeys": ["tier"]}, {"mismatchLabelKeys": ["tier"]}])

    def spread(key):
        policies = {"nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]), "minDomains": rng.choice([1, 1, 1, 4])}
        policies |= {"nodeAffinityPolicy": rng.choice(["Honor", "Honor", "Honor", "Ignore"])}
        hardness = {
            "maxSkew": rng.choice([1, 1, 2]),
            "whenUnsatisfiable": rng.choice(["DoNotSchedule"] * 5 + ["ScheduleAnyway"]),
        }
        return (
            term()
            | {"topologyKey": key}
            | hardness
            | (policies if hardness["whenUnsatisfiable"] == "DoNotSchedule" else {})
        )

    def add_port(spec):
        port = {"containerPort": 80, "hostPort": 8000, "protocol": rng.choice(["TCP"] * 4 + ["UDP"])}
        spec["containers"][0]["ports"] = [port | {"hostIP": rng.choice(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"])}]

    def labels():
        return {"app": rng.choice(apps), "tier": rng.choice("12")}

    for host in cluster.nodes:
        host["metadata"]["labels"] |= {ZONE: rng.choice(zones)} if rng.random() < 0.9 else {}
    for item in (bound.item for bound in cluster.bound):
        item["metadata"] |= {"labels": labels()} | ({"namespace": f"{name}-other"} if rng.random() < 0.15 else {})
        if rng.random() < 0.25:
            add_port(item["spec"])
            # A kubelet rejects a second pod with the port. The scheduler relies on that, and frees it when either goes.
            if item["spec"]["nodeName"] in with_port:
                del item["spec"]["containers"][0]["ports"]
            with_port.add(item["spec"]["nodeName"])
        if rng.random() < 0.08:
            item["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: [affinity_term()]}}

    requests = {NVIDIA: rng.choice([1, 1, 2]), "cpu": "100m"}
    probe = cluster.probe = {
        "containers": [container("main", requests)],
        "nodeSelector": {"cluster": name},
        "affinity": {},
    }
    cluster.labels, cluster.volumes = labels(), []
    for rule in rng.sample(["port", "podAffinity", "podAntiAffinity", "spread", "volume"], rng.choice([1, 1, 2])):
        if rule == "port":
            add_port(probe)
        elif rule == "spread":
            probe["topologySpreadConstraints"] = [
                spread(key) for key in rng.sample([HOST, ZONE], rng.choice([1, 1, 2]))
            ]
        elif rule == "volume":
            cluster.volumes = bound_volume(name, "data", rng.sample(zones, rng.randint(1, 2)))
            probe["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        else:
            probe["affinity"][rule] = {REQUIRED: [affinity_term() for _ in range(rng.choice([1, 1, 2]))]}
    return cluster


def bound_volume(namespace, claim, zones):
    """A PersistentVolume that is in these zones, and its claim."""
    size, name, modes = {"storage": "1Gi"}, f"{namespace}-{claim}", {"accessModes": ["ReadWriteOnce"]}
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}]
    disk = {
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    metadata = {"namespace": namespace, "name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name},
            "spec": modes | disk | {"capacity": size},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata,
            "spec": modes | {"volumeName": name, "resources": {"requests": size}},
        },
    ]


def populate(plane, items, bound):
    """Create the nodes and volumes, and then the bound pods with their statuses."""
    for item in items:
        plane.create(item)
    for holder in bound:
        plane.set_status(plane.create(holder.item), **holder.status)
        if holder.terminating:
            plane.call("DELETE", pod_path(holder.item))


def each(function, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, items))


def leaves(bound):
    """Plans count on a terminating holder's kubelet, which the tests must stand in for."""
    return bound.terminating and NVIDIA in bound.item["spec"]["containers"][0]["resources"]["limits"]


def in_job(item, name):
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": name, "uid": name, "controller": True}
    item["metadata"]["ownerReferences"] = [owner]
    return item


def _node(rng, name, cluster):
    allocatable = {
        "cpu": rng.choice(["7910m", "12", "16"]),
        "memory": rng.choice(["16Gi", "24G"]),
        "pods": rng.choice([4, 30, 30]),
    }
    allocatable |= rng.choice([{}, {NVIDIA: 0}, *({NVIDIA: count} for count in (1, 2, 4, 4, 4, 6, 8))])
    allocatable |= rng.choice([{}, {"ephemeral-storage": "10Gi", "example.com/nic": 1}])
    labels = {key: rng.choice(["1", "2", "3", "many"]) for key in rng.sample("xyz", 2)} | {"cluster": cluster}
    taints = [
        {"key": key, "value": rng.choice("12"), "effect": rng.choice([*EFFECTS, "PreferNoSchedule"])}
        for key in "tu"
        if rng.random() < 0.15
    ]
    item = node(name, allocatable, labels, taints=taints, unschedulable=rng.random() < 0.08)
    if allocatable.get(NVIDIA) and rng.random() < 0.15:
        item["status"]["allocatable"][NVIDIA] = str(rng.randrange(allocatable[NVIDIA]))
    if rng.random() < 0.08:  # the scheduler goes by the taint, which the node controller would add
        item["status"]["conditions"][0]["status"] = "False"
        taints.append({"key": NOT_READY, "effect": "NoSchedule"})
    return item


def _requests(rng, gpus):
    requests = {NVIDIA: gpus} if gpus else {}
    for name, amounts, chance in (
        ("cpu", ["500m", "1", "2", "3.5", "5"], 0.7),
        ("memory", ["512Mi", "2Gi", "4G", "7e9"], 0.6),
        ("ephemeral-storage", ["6Gi"], 0.05),
        ("example.com/nic", [1], 0.05),
    ):
        if rng.random() < chance:
            requests[name] = rng.choice(amounts)
    return requests


def _bound(rng, path, host, gpus):
    fate = rng.choice(["crashing"] * 6 + ["running"] * 3 + ["finished", "terminating", "resizing"])
    reported = waiting("main", "CrashLoopBackOff", 390) if fate == "crashing" else running("main", 1e9)
    if fate == "resizing":
        reported |= {"resources": {"requests": {"cpu": "6"}}, "allocatedResources": {"cpu": rng.choice("17")}}
    status = {"phase": "Succeeded" if fate == "finished" else "Running", "containerStatuses": [reported]}
    if fate == "resizing" and rng.random() < 0.5:
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
    item = pod(path, _requests(rng, gpus), 0, host["metadata"]["name"])
    return SimpleNamespace(item=item, status=status, terminating=fate == "terminating")


def _probe(rng, cluster, nodes):
    def requirement():
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        count = {"Exists": 0, "DoesNotExist": 0, "Gt": 1, "Lt": 1}.get(operator, rng.randint(1, 2))
        return {"key": rng.choice("xyz"), "operator": operator, "values": rng.sample("123", count)}

    def term():
        name = rng.choice(nodes)["metadata"]["name"]
        field = {"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [name]}
        expressions = [requirement() for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        return {"matchExpressions": expressions, "matchFields": [field] * (rng.random() < 0.3)}

    def toleration():
        key = rng.choice(["t", "u", "", CORDON, NOT_READY])
        match = {"operator": "Exists"} if not key or rng.random() < 0.5 else {"value": rng.choice("12")}
        return {"key": key, "effect": rng.choice(["", *EFFECTS]), **match}

    spec = {
        "containers": [container("main", _requests(rng, rng.choice([1, 1, 1, 2, 2, 3, 4])))],
        "nodeSelector": {"cluster": cluster} | ({"x": rng.choice("12")} if rng.random() < 0.1 else {}),
        "tolerations": [toleration() for _ in range(rng.randint(0, 3))],
    }
    if rng.random() < 0.2:
        sidecar = {"restartPolicy": "Always"} if rng.random() < 0.5 else {}
        spec["initContainers"] = [container("init", _requests(rng, rng.randint(0, 2)), **sidecar)]
    if rng.random() < 0.4:
        terms = {"nodeSelectorTerms": [term() for _ in range(rng.randint(1, 3))]}
        spec["affinity"] = {"nodeAffinity": {REQUIRED: terms}}
    return spec
