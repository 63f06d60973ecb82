"""What happens in the simulated cluster, act by act."""

from collections.abc import Sequence
from typing import NamedTuple

from gpu_ledger.demo.objects import (
    NVIDIA,
    Object,
    container,
    crash_looping,
    exited,
    node,
    pod,
    queued_job,
    rejected,
    timestamp,
    told,
    with_status,
)

ACT_SECONDS = 300
ACTS = (
    "A crash-looping pod in `default` holds the fourth GPU of gpu-4, which looks idle, and a triton replica waits.",
    "The crash-looping pod has been deleted, and the replica has its GPU.",
    "Traffic has stopped: the servers turn idle_loaded. Nobody waits for their GPUs, so this is no page.",
)
_HOUR = 3600
_A5000 = {"nvidia.com/gpu.product": "NVIDIA-RTX-A5000"}
_L4 = {"nvidia.com/gpu.product": "NVIDIA-L4"}
_REFUSAL = (
    "0/6 nodes are available: 1 Insufficient nvidia.com/gpu, 1 node(s) had taint {protect: no_schedule}, that the pod "
    "didn't tolerate, 4 node(s) didn't match Pod's node affinity/selector."
)


class Hardware(NamedTuple):
    model: str
    cards: int
    memory_mib: int
    idle_watts: float
    peak_watts: float


class Load(NamedTuple):
    """What a pod does on each card that it holds."""

    memory_mib: int = 0
    utilization: float = 0


class Scene(NamedTuple):
    nodes: list[Object]
    pods: list[tuple[Object, Load]]
    queued: Sequence[Object] = ()


# None: the agent there finds no NVIDIA driver.
HARDWARE = {
    "gpu-4": Hardware("NVIDIA RTX A5000", 4, 24564, 22, 230),
    "lab": Hardware("NVIDIA L4", 3, 23034, 16, 72),
    "home": None,
    "titan": None,
    "nuc": None,
}


def round_and_act(elapsed: float) -> tuple[int, int]:
    """Before the demo begins, it stands in the first act."""
    return divmod(max(int(elapsed // ACT_SECONDS), 0), len(ACTS))


def scene(epoch: float, elapsed: float) -> Scene:
    """The cluster `elapsed` seconds after the demo began at `epoch`."""
    rounds, act = round_and_act(elapsed)
    round_began = epoch + rounds * len(ACTS) * ACT_SECONDS
    parts = (
        _idle_card_was_taken(epoch, round_began, act),
        _parked_notebook(epoch),
        _one_integrated_gpu(epoch),
        _kubelet_says_no(epoch, epoch + elapsed),
        _labelled_offering_none(epoch),
    )

    def exists(item: Object) -> bool:
        return bool(item["metadata"]["creationTimestamp"] <= timestamp(epoch + elapsed))

    return Scene(
        [item for part in parts for item in part.nodes],
        [(item, load) for part in parts for item, load in part.pods if exists(item)],
        [item for part in parts for item in part.queued if exists(item)],
    )


def _idle_card_was_taken(epoch: float, round_began: float, act: int) -> Scene:
    def triton(index: int, since: float, on: str, utilization: float) -> tuple[Object, Load]:
        server = pod(f"serving/triton-{index}", {NVIDIA: 1}, since, on, "triton", nodeSelector=_A5000)
        return server, Load(13222, utilization if act < 2 else 0)

    pods = [triton(index, epoch - 3 * _HOUR, "gpu-4", busy) for index, busy in enumerate((0.29, 0.57, 0.66))]
    if act == 0:
        crasher = pod("default/model-0", {NVIDIA: 1}, round_began - 26 * _HOUR, "gpu-4")
        pods.insert(0, (crash_looping(crasher), Load()))
        pods.append((told(triton(3, round_began - 40 * 60, "", 0)[0], _REFUSAL), Load()))
    else:
        pods.insert(0, triton(3, round_began + ACT_SECONDS, "gpu-4", 0.41))
    control = node("control", {}, taints=[{"key": "protect", "value": "no_schedule", "effect": "NoSchedule"}])
    return Scene([node("gpu-4", {NVIDIA: 4}, _A5000), control], pods)


def _parked_notebook(epoch: float) -> Scene:
    since = epoch - 9 * _HOUR
    warmed = pod("research/indexer", {}, since, "lab", initContainers=[container("warm-up", {NVIDIA: 1})])
    pods = [
        (pod("research/notebook", {NVIDIA: 1}, since, "lab"), Load(6100)),
        (with_status(warmed, initContainerStatuses=[exited("warm-up", 0, since, since + 60)]), Load()),
    ]
    sweep = queued_job("research/sweep", 2, {NVIDIA: 2}, epoch - 20 * 60, "batch", "insufficient unused quota")
    return Scene([node("lab", {NVIDIA: 3}, _L4)], pods, [sweep])


def _one_integrated_gpu(epoch: float) -> Scene:
    asks = {"amd.com/gpu": 1}
    pods = [
        (pod("media/transcoder-0", asks, epoch - 50 * _HOUR, "home", "transcoder"), Load()),
        (pod("media/photos-0", asks, epoch - 2 * _HOUR, "", "photos"), Load()),
    ]
    return Scene([node("home", asks)], pods)


def _kubelet_says_no(epoch: float, now: float) -> Scene:
    """Each minute the kubelet rejects a pod, and its Deployment makes another."""
    i915, minute = "gpu.intel.com/i915", int((now - epoch) // 60)
    refused = pod(f"media/encoder-{minute % 1000}", {i915: 1}, epoch + 60 * minute, "nuc", "encoder")
    return Scene([node("nuc", {i915: 2})], [(rejected(refused, i915), Load())])


def _labelled_offering_none(epoch: float) -> Scene:
    labels = {"nvidia.com/gpu.product": "NVIDIA-TITAN-RTX"}
    trainer = pod("research/finetune", {NVIDIA: 1}, epoch - _HOUR, nodeSelector=labels)
    plugin = pod("kube-system/nvidia-device-plugin-x7k2p", {}, epoch - 5 * _HOUR, "titan")
    pods = [(trainer, Load()), (crash_looping(plugin), Load())]
    return Scene([node("titan", {NVIDIA: 0}, labels | {"nvidia.com/gpu.present": "true"})], pods)
