"""A pod can stay Running and Ready while its program fails on the GPU, or continues without one."""

import re
from collections.abc import Iterable, Iterator

from gpu_ledger.explain.circumstances import circumstances_of
from gpu_ledger.explain.facts import Facts
from gpu_ledger.explain.finding import GPU_NOT_VISIBLE, UNKNOWN_REASON, Finding, Suspect
from gpu_ledger.explain.known_errors.table import error_in
from gpu_ledger.explain.not_running import NotRunning, Trouble
from gpu_ledger.model.logs import LogName, ReadLog
from gpu_ledger.model.pods.pod import Container, ContainerKind, Pod
from gpu_ledger.model.work import key_of
from gpu_ledger.plans.commands import Shell, Step

_MOST_PODS = 10
# A server outlives errors of the network, and bad requests, as a matter of course.
_REASONS = (
    "cuda_version",
    "driver",
    "gpu_architecture",
    "gpu_busy",
    "gpu_fault",
    "gpu_memory",
    GPU_NOT_VISIBLE,
    "image",
    "model",
    "shared_memory",
    "toolkit",
)
# Trying every known error on every line of a healthy log would be slow.
_MAY_BE_AN_ERROR = re.compile(r"error|fail|fault|warn|cannot|unable|out of|\bnot?\b|\bcpu\b|too old", re.IGNORECASE)
_GPU_EXCEPTION = re.compile(r"\b[A-Z]\w{0,60}(Error|Exception): .{0,200}\b(?i:cuda|cudnn|cublas|gpu|hip|rocm|nvml)\b")
# Whatever caused these, the process that used the GPU has failed.
_FATAL = re.compile(r"Memory access fault by GPU node-\d|\b[A-Z]\w{0,60}Error: .{0,200}\bNCCL error")
_ABOUT_NVIDIA = re.compile(r"libcuda|nvidia|nvml|nvcuvid", re.IGNORECASE)


def failing_inside(pods: Iterable[Pod], facts: Facts, read_log: ReadLog) -> list[NotRunning]:
    """It reads the log of the newest pod of each of the newest GPU workloads."""
    running = (pod for pod in pods if pod.phase == "Running" and pod.containers and not pod.terminating)
    on_gpus = (pod for pod in running if _may_use_a_gpu(pod) and facts.gpu_work.includes(pod))
    newest = {key_of(pod): pod for pod in sorted(on_gpus, key=lambda pod: pod.created or 0)}
    found = []
    for pod in sorted(newest.values(), key=lambda pod: -(pod.created or 0))[:_MOST_PODS]:
        container = next(_gpu_containers(pod), None)
        if container and _has_logged_an_error(pod, container, facts, read_log):
            work = NotRunning(key=key_of(pod), pod=pod, pods=[pod], trouble=Trouble.LOGGED_ERROR, container=container)
            found.append(work)
    return found


def _may_use_a_gpu(pod: Pod) -> bool:
    """A launcher or a head has none, and may say so."""
    return bool(pod.gpus or pod.share or pod.may_get_gpus_unasked)


def _gpu_containers(pod: Pod) -> Iterator[Container]:
    """The likeliest first."""
    apps = [each for each in pod.containers if each.kind is ContainerKind.APP and each.running]
    yield from (each for each in apps if each.claims or not pod.gpus.keys().isdisjoint(each.requests))
    yield from apps


def _has_logged_an_error(pod: Pod, container: Container, facts: Facts, read_log: ReadLog) -> bool:
    log = read_log(LogName(pod.namespace, pod.name, container.name, False, pod.node))
    lines = list(filter(_MAY_BE_AN_ERROR.search, log.lines))
    circumstances = circumstances_of(pod, container, pod.node, facts)
    if "other_vendor" in circumstances:  # a program may try each vendor in turn
        lines = [line for line in lines if not _ABOUT_NVIDIA.search(line)]
    if any(map(_FATAL.search, lines)):
        return True
    match = error_in(lines, circumstances)
    if match is None:
        return any(map(_GPU_EXCEPTION.search, lines))
    if match.error.general or match.error.reason not in _REASONS:
        return False
    return not match.error.symptom or match.error.reason == GPU_NOT_VISIBLE


def diagnose(work: NotRunning, _: Facts) -> Finding | None:
    """The table of known errors gives the reason."""
    if work.trouble is not Trouble.LOGGED_ERROR:
        return None
    pod, name = work.pod, work.container.name

    def step(shell: Shell) -> Step:
        return Step("Read its log.", [shell.on_pod("logs", pod, f"--container={name}")])

    text = f"Its container {name} still runs, so check in its log whether it has recovered since."
    suspect = Suspect(pod, name, is_the_subject=True, of_this_run=True)
    return Finding(UNKNOWN_REASON, text, step, suspects=[suspect], node=pod.node)
