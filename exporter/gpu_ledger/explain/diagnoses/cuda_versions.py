"""Compares the node's driver with the CUDA in the image. CUDA gives the same error for an old driver as for none."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_ledger.explain.circumstances import circumstances_of
from gpu_ledger.explain.diagnoses.gpu_access import GKE_LIBRARIES
from gpu_ledger.explain.facts import Facts
from gpu_ledger.explain.finding import GPU_NOT_VISIBLE, UNKNOWN_REASON, Finding
from gpu_ledger.explain.not_running import NotRunning
from gpu_ledger.explain.platforms import platforms_of
from gpu_ledger.model.logs import LogName, ReadLog
from gpu_ledger.plans.commands import Step
from gpu_ledger.scheduling.node_info import NodeInfo
from gpu_ledger.scheduling.system_pods import Part, component_of

# NVIDIA, CUDA Compatibility, "Minor Version Compatibility"
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
_LABELS = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")
_GKE_INSTALLER = "nvidia-driver-installer"  # an init container
_DRIVER_IN_A_LOG = re.compile(r"driver version:? (\d{3})\.\d", re.IGNORECASE)
_CUDA_IN_AN_IMAGE = re.compile(r"(?:/cuda:|(?<![a-z])cuda[-_]?|(?<![a-z])cu)(1[1-3])(?:\d|\.\d{1,2})?(?!\d)")
_CUDA_IN_A_LOG = re.compile(r"^CUDA Version (1[1-3])\.\d")  # the banner of NVIDIA's images, not nvidia-smi's header
_INSUFFICIENT = re.compile(r"CUDA driver version is insufficient|cudaErrorInsufficientDriver")
_ABOUT_CUDA = re.compile(r"cuda|gpu", re.IGNORECASE)
_TOO_OLD = "cuda_version"


class _Version(NamedTuple):
    major: int
    source: str


def with_cuda_versions(own: Finding, work: NotRunning, facts: Facts, read_log: ReadLog | None) -> Finding:
    info, said = facts.snapshot.node_infos.get(work.pod.node), " ".join(own.details)
    if info is None or read_log is None or component_of(work.pod):
        return own
    if own.reason not in (_TOO_OLD, GPU_NOT_VISIBLE, UNKNOWN_REASON) or not _ABOUT_CUDA.search(said):
        return own
    circumstances = circumstances_of(work.pod, work.container, work.pod.node, facts)
    driver = None if "other_vendor" in circumstances else next(_drivers(info, read_log), None)
    if driver is None:
        return own
    is_ambiguous = own.reason != _TOO_OLD and bool(_INSUFFICIENT.search(said))
    text = f"{info.node.name} has the driver {driver.major}, according to {driver.source}."
    cuda = _cuda(work, read_log)
    if cuda is None:
        if is_ambiguous and (newer := [major for major, oldest in _OLDEST_DRIVER.items() if driver.major < oldest]):
            return replace(own, details=[*own.details, f"{text} That is too old for CUDA {newer[0]} or later."])
        return own
    needed = _OLDEST_DRIVER[cuda.major]
    text += f" According to {cuda.source}, the container has CUDA {cuda.major}, which needs {needed} or later."
    if driver.major < needed:
        return _too_old(own, text, needed, info) if is_ambiguous else replace(own, details=[*own.details, text])
    return _new_enough(own, text, circumstances) if is_ambiguous else own


def _too_old(own: Finding, versions: str, needed: int, info: NodeInfo) -> Finding:
    advice = f"Upgrade the node's driver to {needed} or later"
    if "gke" in platforms_of(info.node):
        advice += " (on GKE, set the node pool's gpu-driver-version to latest)"
    advice += ", or use an image with an older CUDA. If `nvidia-smi` fails in the container, it also lacks the driver."
    text = f"The node's driver is too old for the image's CUDA. {versions}"
    return replace(own, reason=_TOO_OLD, evidence=text, step=lambda shell: Step(advice, own.step(shell).commands))


def _new_enough(own: Finding, versions: str, circumstances: Sequence[str]) -> Finding:
    advice = "Set runtimeClassName: nvidia, unless that runtime is the node's default."
    if "gke_driver" in circumstances:
        advice = f"Add {GKE_LIBRARIES} to LD_LIBRARY_PATH, since GKE mounts the driver there."
    elif "nvidia_runtime" in circumstances:
        advice = (
            "If NVIDIA_DRIVER_CAPABILITIES is set, it must include compute and utility. If no GPU pod works there, "
            "check that the toolkit accepts the device plugin's DEVICE_LIST_STRATEGY."
        )
    advice += " If `nvidia-smi` works in the container, look for a package that brings a newer CUDA than the image's."
    text = f"The container most likely does not find the driver's libraries, as the driver is new enough. {versions}"
    return replace(own, evidence=text, step=lambda shell: Step(advice, own.step(shell).commands))


def _drivers(info: NodeInfo, read_log: ReadLog) -> Iterator[_Version]:
    for label in _LABELS:
        if re.fullmatch(r"[0-9]{3}", value := info.node.labels.get(label, "")):
            yield _Version(int(value), "its labels")
    on_gke = "gke" in platforms_of(info.node)
    for pod in info.pods:
        part = component_of(pod)
        names = list(pod.stack_containers[:1]) if part == ("nvidia", Part.DRIVER) else []
        if on_gke and part in (("nvidia", Part.DRIVER), ("nvidia", Part.PLUGIN)):
            names.append(_GKE_INSTALLER)
        for name in names:
            lines = read_log(LogName(pod.namespace, pod.name, name, False, pod.node)).lines
            for found in filter(None, map(_DRIVER_IN_A_LOG.search, reversed(lines))):
                yield _Version(int(found[1]), f"the log of {pod.name}")


def _cuda(work: NotRunning, read_log: ReadLog) -> _Version | None:
    pod, last = work.pod, work.container.exit or work.container.previous_exit
    if last and (found := _CUDA_IN_AN_IMAGE.search("/" + last.image.partition("@")[0].rpartition("/")[2])):
        return _Version(int(found[1]), f"the name of the image {last.image}")
    lines = read_log(LogName(pod.namespace, pod.name, work.container.name, False, pod.node)).lines
    found = next(filter(None, map(_CUDA_IN_A_LOG.search, lines)), None)
    return _Version(int(found[1]), "the container's log") if found else None
