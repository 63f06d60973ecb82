"""Both analyses on a fake clock, seen through the exposition."""

import json

import msgspec

from gpu_ledger.agent.accounting.allocations import Allocations, Assignment, Device
from gpu_ledger.agent.accounting.facts import NodeFacts
from gpu_ledger.agent.accounting.step import NodeReport, analyse_node
from gpu_ledger.agent.metrics import node_samples
from gpu_ledger.cluster.metrics.samples import cluster_samples
from gpu_ledger.cluster.pipeline import analyse
from gpu_ledger.cluster.step import ClusterReport, analyse_cluster
from gpu_ledger.demo import objects
from gpu_ledger.demo.objects import NVIDIA
from gpu_ledger.explain.answers import Answers
from gpu_ledger.explain.document import explain_document
from gpu_ledger.explain.subject import in_namespaces
from gpu_ledger.explain.text import write_explanation
from gpu_ledger.integrations.registry import kinds_for
from gpu_ledger.kube.api.store import RecordStore
from gpu_ledger.kube.kinds.compact import NonGpuTotals, PodDecoder, SortedPods
from gpu_ledger.kube.kinds.pods import decode_pod
from gpu_ledger.model.evidence import CONTINUOUS
from gpu_ledger.model.gpu import HOST, Card, Hardware, Process
from gpu_ledger.model.pods.resources import GpuResources
from gpu_ledger.model.states import IDLE, Durations, State
from gpu_ledger.model.usage import Usage, UsageSample
from gpu_ledger.plans.commands import Shell
from gpu_ledger.scheduling.snapshot import AnalysisSettings
from gpu_ledger.text.layout import TerminalWriter
from tests.rig.exporter import Metrics

NOW = 1_790_000_000
MINUTE, HOUR, MIB = 60, 3600, 2**20
LONG_AGO = NOW - 24 * HOUR
RESOURCES = GpuResources()
KINDS, SETTINGS = kinds_for(RESOURCES), AnalysisSettings(RESOURCES, Durations())
XORG = Process(1201, graphics_only=True, memory=8 * MIB, owner=HOST)


def decoded(pod):
    return decode_pod(json.dumps(pod).encode(), RESOURCES)


def live_node(name, resources):
    """Its heartbeat tells a command that the dump is from NOW."""
    host = objects.node(name, resources)
    host["status"]["conditions"][0]["lastHeartbeatTime"] = objects.timestamp(NOW)
    return host


def holder(name="app", gpus=1, since=LONG_AGO, on="a", requests=None, **spec):
    return objects.pod(f"ml/{name}", ({NVIDIA: gpus} if gpus else {}) | (requests or {}), since, on, **spec)


def waiter(name="next", gpus=1, since=NOW - HOUR, **spec):
    return holder(name, gpus, since, on="", **spec)


def cluster_of(items, complete=True, departed=(), unread=()):
    cluster = KINDS.decoded({"apiVersion": "v1"} | item for item in items)
    return msgspec.structs.replace(
        cluster, complete=complete, departed=tuple(map(decoded, departed)), unread=frozenset(unread)
    )


def dra_of(items):
    return cluster_of(items).dra


class ClusterExporter:
    def __init__(self, carried_keys=(), urgent=(), **durations):
        self.now, self.report = NOW, ClusterReport()
        self.settings = AnalysisSettings(RESOURCES, Durations(**durations), carried_keys, urgent)

    def after(self, seconds, *items, usage=None, **options):
        self.now += seconds
        cluster = cluster_of(items, **options)
        self.report = analyse_cluster(self.report, cluster, self.settings, self.now, seconds, usage)
        return Metrics.of(cluster_samples(self.report))


def cluster_metrics(*items, **options):
    return ClusterExporter().after(0, *items, **options)


def event(pod, reason, message, at=NOW - MINUTE):
    return objects.event(pod, reason.lower(), "Normal", reason, message, at)


def warning(item, reason, message, at=NOW - MINUTE):
    about = item | {"metadata": {"namespace": "", "uid": ""} | item["metadata"]}
    return objects.event(about, f"{reason.lower()}-{at}", "Warning", reason, message, at)


def with_metadata(item, **fields):
    return item | {"metadata": item["metadata"] | fields}


def owned(pod, kind, name, api="apps/v1", **labels):
    pod["metadata"]["ownerReferences"] = [{"apiVersion": api, "kind": kind, "name": name, "controller": True}]
    pod["metadata"]["labels"] = {key.replace("_", "-"): value for key, value in labels.items()}
    return pod


def crasher(name="crasher", **options):
    return objects.crash_looping(holder(name, **options))


def marked(pod, labels=None, annotations=None):
    for key, added in (("labels", labels), ("annotations", annotations)):
        pod["metadata"][key] = pod["metadata"].get(key, {}) | (added or {})
    return pod


def manifest(api, kind, name, spec=None, status=None):
    metadata = {"namespace": "ml", "name": name}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec or {}, "status": status or {}}


def budget(name, allowed, **selector):
    return manifest("policy/v1", "PodDisruptionBudget", name, {"selector": selector}, {"disruptionsAllowed": allowed})


def usage_sample(state, idle=0, gpu="GPU-0", at=NOW, evidence=CONTINUOUS, **fields):
    if State(state) in IDLE:
        fields["evidence"] = evidence
    return UsageSample("main", NVIDIA, gpu, at, State(state), idle_seconds=idle, **fields)


def analysed(*items, usage=None, **options):
    """`usage` has the samples of each pod, by its name."""
    cluster = cluster_of(items, **options)
    samples = {(pod.namespace, pod.name, pod.node): (usage or {}).get(pod.name, ()) for pod in cluster.pods}
    return analyse(cluster, SETTINGS, NOW, None if usage is None else Usage(samples))


def explained(*items, **options):
    """What `explain -o json` says of the one waiting pod, and as `text` its whole text on one line."""
    document, text = _explain(*items, **options)
    [answer] = document["waiting"]
    return _simplified(answer, text)


def only_answer(section, *items):
    """The same for the one entry in another section of the JSON, such as `rejected`."""
    document, text = _explain(*items)
    [answer] = document[section]
    return _simplified({"reclaim": []} | answer, text)


def planned(*items, **options):
    """The same for each waiting workload, by name. `waiting` has the entries of its pods."""
    document, text = _explain(*items, **options)
    named = {
        (entry["workload"], pod["pod"])
        for entry in document["workloads"]
        for pod in entry["reclaim"]
        if entry["reason"] != "behind_head"
    }
    usage = analysed(*items, **options).holders.usage
    assert named_by_the_cluster_exporter(items, usage, unread=options.get("unread", ())) == named
    return {
        entry["workload"]: _simplified(entry, text)
        | {
            "protected": {row["pod"]: row["reason"] for row in entry["protected"]},
            "waiting": [each for each in document["waiting"] if each["workload"] == entry["workload"]],
        }
        for entry in document["workloads"]
    }


def named_by_the_cluster_exporter(items, usage, now=NOW, unread=()):
    """It keeps most pods without GPUs only as sums, and must still agree with `explain`."""
    cluster, store = cluster_of(items, unread=unread), RecordStore("Pod", PodDecoder(RESOURCES), None, None)
    totals, kept = NonGpuTotals(), SortedPods()
    store.replace_all(json.dumps(item).encode() for item in items if item["kind"] == "Pod")
    for pod in store.contents().records:
        totals.changed(None, pod)
        kept.changed(None, pod)
    nodes = totals.counted_on(cluster.nodes)
    compact = msgspec.structs.replace(cluster, nodes=nodes, pods=kept.whole(), non_gpu_pods=kept.non_gpu())
    report = analyse_cluster(ClusterReport(), compact, SETTINGS, now, 0, usage)
    blockers = Metrics.of(cluster_samples(report)).find("workload_blocker_units")
    return {(sample.labels["workload"], sample.labels["holder_pod"]) for sample in blockers}


def _explain(*items, **options):
    return explanation_of(analysed(*items, **options))


def explanation_of(situation, subject=None, read_log=None):
    """The JSON of `explain`, and its text on one line."""
    answers, subject = Answers(situation, Shell(), None, read_log), subject or in_namespaces(situation.waiting)
    write_explanation(page := TerminalWriter(80), answers, subject, None)
    return msgspec.json.decode(msgspec.json.encode(explain_document(answers, subject))), " ".join(str(page).split())


def _simplified(answer, text):
    return answer | {
        "text": text,
        "reclaim": [pod["pod"] for pod in answer["reclaim"]],
        "commands": [command for step in answer["next_steps"] for command in step["commands"]],
    }


def process(pod, percent=0, mib=4000, pid=5000):
    """Of that pod, or one that cannot be traced for None."""
    return Process(pid, False, mib * MIB, percent / 100, pod and pod["metadata"]["uid"])


class Agent:
    def __init__(self, gpus=1):
        self.now = NOW
        self.pods, self.assigned, self.cards = {}, [], {}
        self.bus, self.dra, self.others, self.resources = None, [], set(), RESOURCES
        self.api_up = self.kubelet_up = self.driver_up = True
        self.report = NodeReport()
        for index in range(gpus):
            self.load(index)
        self.allocatable = {Device(NVIDIA, uuid) for uuid in self.cards}

    def put(self, pod, *gpus):
        """Add or replace a pod, and have the kubelet list it with these cards (indexes) or device IDs."""
        name = pod["metadata"]["name"]
        self.pods[name] = decode_pod(json.dumps(pod).encode(), self.resources)
        for gpu in gpus:
            device = Device(next(iter(self.pods[name].gpus), NVIDIA), gpu if isinstance(gpu, str) else f"GPU-{gpu}")
            self.assigned.append(Assignment("ml", name, "main", device))
        return pod

    def remove(self, name):
        self.pods.pop(name, None)
        self.assigned = [assignment for assignment in self.assigned if assignment.pod != name]

    def load(self, gpu, *processes, **figures):
        usual = {
            "utilization": sum(p.utilization or 0 for p in processes),
            "memory_used": 10 * MIB + sum(p.memory or 0 for p in processes),
            "memory_total": 24564 * MIB,
        }
        uuid = f"GPU-{gpu}"
        self.cards[uuid] = Card(
            uuid, "A5000", aliases=(f"nvidia{gpu}",), processes=(XORG, *processes), **usual | figures
        )

    def step(self, elapsed):
        self.now += elapsed
        allocations = Allocations(tuple(self.assigned), frozenset(self.allocatable), frozenset(self.others))
        blind = Hardware((), self.bus, frozenset({"nvidia"}))
        facts = NodeFacts(
            pods=tuple(self.pods.values()),
            pods_current=self.api_up,
            allocations=allocations if self.kubelet_up else None,
            hardware=Hardware(tuple(self.cards.values()), self.bus) if self.driver_up else blind,
            dra=dra_of(self.dra),
        )
        self.report = analyse_node(self.report, facts, self.resources, self.now, elapsed, Durations())

    def after(self, seconds=10):
        for _ in range(seconds // 10):
            self.step(10)
        return Metrics.of(node_samples("a", self.report))


def revision(item, hash_):
    return owned(item, "ReplicaSet", f"web-{hash_}", pod_template_hash=hash_)
