"""The answer for pods that are bound and do not run, and for pods that cannot be created."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpu_ledger import words
from gpu_ledger.explain.answer import Answer
from gpu_ledger.explain.controllers import Controllers
from gpu_ledger.explain.diagnoses.cuda_versions import with_cuda_versions
from gpu_ledger.explain.diagnoses.dependencies import broken_dependency
from gpu_ledger.explain.diagnoses.floating_tags import floating_tag
from gpu_ledger.explain.diagnoses.gpu_access import (
    GKE_LIBRARIES,
    access_lead,
    off_the_library_path,
    second_plugin,
    without_a_request,
    without_the_runtime,
)
from gpu_ledger.explain.diagnoses.gpu_neighbours import gpu_neighbours
from gpu_ledger.explain.facts import Facts
from gpu_ledger.explain.finding import GPU_NOT_VISIBLE, UNKNOWN_REASON, Finding, Suspect, because
from gpu_ledger.explain.gpu_stack.links import VAGUE, broken_link
from gpu_ledger.explain.not_running import NotCreated, NotRunning, Trouble, trouble_of
from gpu_ledger.explain.reading import interpreted
from gpu_ledger.explain.warnings import node_warnings
from gpu_ledger.model.logs import ReadLog
from gpu_ledger.model.pods.pod import ContainerKind, Pod
from gpu_ledger.plans.commands import Shell, Step
from gpu_ledger.scheduling.system_pods import component_of

_HEADINGS = {
    Trouble.NOT_STARTED: "{pod} is on {node} and has not started",
    Trouble.CRASHING: "{pod} keeps crashing on {node}",
    Trouble.NOT_READY: "{pod} is on {node} and is not ready",
    Trouble.FAILED: "{pod} has failed on {node}",
    Trouble.RESTARTED: "{pod} runs again on {node}, but has just failed",
    Trouble.WARNED: "{pod} has started on {node}, but its workload reports an error",
    Trouble.NO_WORKERS: "{workload} needs a GPU worker, and does not create one",
    Trouble.LOGGED_ERROR: "{pod} looks healthy on {node}, but its log has an error",
    Trouble.NOT_CREATED: "{workload} cannot create its GPU pods",
    Trouble.SUSPENDED: "{workload} is suspended",
}
_GPU_MEMORY = "gpu_memory"
_SET_THE_RUNTIME = re.compile(r"^Set runtimeClassName: nvidia(, unless| in the pod).{0,400}?\.( |$)")
_MAY_BE_THE_NODE = ("driver", "toolkit", "cuda_version", GPU_NOT_VISIBLE, "claim_not_prepared")


def why_not_running(pod: Pod, facts: Facts) -> str:
    """The reason, by the pod's status and Events alone. It is empty if that is not known."""
    work = trouble_of(pod, facts)
    reason = interpreted(facts.findings(work)[0], facts, None).reason if work else ""
    return "" if reason == UNKNOWN_REASON else reason


def not_running_answer(work: NotRunning | NotCreated, facts: Facts, shell: Shell, read_log: ReadLog | None) -> Answer:
    # An integration's finding comes last, and is the most particular.
    pod, own = work.pod, interpreted(facts.findings(work)[-1], facts, read_log)
    deeper = None
    if isinstance(work, NotRunning):
        own = with_cuda_versions(own, work, facts, read_log)
        deeper = _behind(work, own.reason, facts, read_log)
        if not deeper and own.reason == GPU_NOT_VISIBLE and GKE_LIBRARIES not in own.step(shell).text:
            deeper = off_the_library_path(work, facts)
    elif read_log:
        deeper = Controllers(facts, read_log).of_missing_pods(work)
    who = _heading(work).format(pod=words.path(pod), node=pod.node, workload=words.workload(*work.key))
    others = [each.name for each in work.pods[1:]]
    summary, details, steps = own.evidence, list(own.details), [own.step(shell)]
    if deeper:
        if deeper.reason == _GPU_MEMORY:
            summary += f" {deeper.evidence}"
        else:
            details += [deeper.evidence, *deeper.details]
        first, second = (deeper.step(shell), steps[0]) if deeper.settles else (steps[0], deeper.step(shell))
        steps = [first, _after(first, second)]
    elif lead := _lead(work, own, facts, read_log):
        details.append(lead.evidence)
        steps.append(lead.step(shell))
    if isinstance(work, NotRunning) and (tag := floating_tag(work, own.reason)):
        details.append(tag)
    details += _replacement(work, facts)
    if work.trouble is Trouble.NOT_STARTED or own.reason in _MAY_BE_THE_NODE:
        details += node_warnings(pod.node, facts)
    return Answer(
        work=work,
        heading=f"{who}{because(own.reason)}",
        reason=own.reason,
        summary=summary,
        details=list(dict.fromkeys(details)),
        remark=f"In the same state: {words.listing(others)}." if others else "",
        next_steps=steps,
    )


def _after(first: Step, second: Step) -> Step:
    """A known error's fix may begin with what the pod's own facts have just advised."""
    text = second.text
    if "runtimeClassName: " in first.text:
        text = _SET_THE_RUNTIME.sub("", text) or "Read its log."
    return replace(second, text=f"If that does not help: {text}")


def _heading(work: NotRunning | NotCreated) -> str:
    if work.trouble is Trouble.FAILED and not work.pod.node:
        return "{workload} has lost its pod {pod}" if work.pods else "{workload} has failed"
    if work.trouble is Trouble.NOT_CREATED and not work.pod.gpus:
        return "{workload} cannot create its pods"
    return _HEADINGS[work.trouble]


def _replacement(work: NotRunning | NotCreated, facts: Facts) -> Iterator[str]:
    """So that a pod which looks well for now is not taken for the end of the fault."""
    if work.trouble is not Trouble.FAILED or not work.pods:
        return
    live = (pod for pod in facts.pods_by_workload.get(work.key, ()) if pod.gpus and not pod.finished)
    latest = max(live, key=lambda pod: pod.created or 0, default=None)
    if latest and latest.revision == work.pod.revision and (latest.created or 0) > (work.pod.created or 0):
        age = words.duration(max(facts.now - (latest.created or 0), 0))
        yield (
            f"{words.workload(*work.key)} has lost {words.count(len(work.pods), 'pod')} in this way. Its latest pod, "
            f"{latest.name}, is {age} old, and may fail in the same way."
        )


def _lead(work: NotRunning | NotCreated, own: Finding, facts: Facts, read_log: ReadLog | None) -> Finding | None:
    """For a program that has run, and whose error does not show that the fault is its own."""
    if not isinstance(work, NotRunning) or work.trouble is Trouble.NOT_STARTED or work.pod.failure:
        return None
    if own.reason not in (UNKNOWN_REASON, "network") or component_of(work.pod):
        return None
    said = " ".join(own.details)
    if dependency := broken_dependency(work.pod, said, facts, read_log):
        return dependency
    return access_lead(work, said, facts) if own.reason == UNKNOWN_REASON and said else None


def _behind(work: NotRunning, reason: str, facts: Facts, read_log: ReadLog | None) -> Finding | None:
    """What else in the cluster explains an error about the GPU, or about reaching the workers."""
    if reason == "network" and work.pod.membership.coordinator:
        return _in_a_worker(work.pod, facts, read_log)
    if reason == _GPU_MEMORY:
        return gpu_neighbours(work.pod, facts)
    pod, info = work.pod, facts.snapshot.node_infos.get(work.pod.node)
    if reason not in _MAY_BE_THE_NODE or info is None or component_of(pod):
        return None
    offered = [name for name in sorted(facts.pending.index.gpu_names) if info.allocatable(name)]
    resource = min(pod.gpus or offered, default="nvidia.com/gpu")
    link = broken_link(info, resource, facts)
    if link.suspects and link.reason not in VAGUE:
        return interpreted(link, facts, read_log)
    if reason == GPU_NOT_VISIBLE and (own := without_a_request(work, resource) or without_the_runtime(pod, info)):
        return own
    return second_plugin(info)


def _in_a_worker(launcher: Pod, facts: Facts, read_log: ReadLog | None) -> Finding | None:
    """A worker can be Running although the server that its launcher connects to has not started."""
    worker = next((peer for peer in facts.gpu_work.gpu_peers(launcher) if peer.phase == "Running"), None)
    if worker is None or not worker.containers:
        return None
    name = next((each.name for each in worker.containers if each.kind is ContainerKind.APP), "")
    lead = Finding(
        UNKNOWN_REASON,
        f"That error is in the log of its worker {worker.name}.",
        lambda shell: Step("", [shell.on_pod("logs", worker, f"--container={name}")]),
        suspects=[Suspect(worker, name)],
        node=worker.node,
        has_a_fix=True,
        heeds_general_errors=True,
    )
    found = interpreted(lead, facts, read_log)
    return None if found.reason in (UNKNOWN_REASON, "network") else found
