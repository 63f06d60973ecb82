"""Why a container that did start has stopped, or is not ready."""

from msgspec.structs import replace

from gpu_ledger import words
from gpu_ledger.explain.facts import Facts
from gpu_ledger.explain.finding import GPU_NOT_VISIBLE, UNKNOWN_REASON, Finding, Suspect, quoted, texts
from gpu_ledger.explain.late_warnings import owners_warnings
from gpu_ledger.explain.not_ready import why_not_ready
from gpu_ledger.explain.not_running import NotRunning, Trouble
from gpu_ledger.explain.reading import interpreted
from gpu_ledger.model.events import SANDBOX_CHANGED, Event
from gpu_ledger.model.logs import ReadLog
from gpu_ledger.model.pods.pod import Container, ContainerKind, Exit, Pod
from gpu_ledger.model.work import key_of
from gpu_ledger.plans.commands import Shell, Step
from gpu_ledger.plans.steps import edit_step

_KILLED, _TERMINATED = 137, 143
_SIGNALS = {
    126: "its command cannot be run",
    127: "its command or a library was not found",
    132: "it used an instruction that the node's CPU lacks",
    134: "it aborted itself",
    135: "a bus error, which often means that /dev/shm is full",
    _KILLED: "it was killed",
    139: "a segmentation fault",
    _TERMINATED: "it was told to stop",
    # A launcher that exits with its worker's negative return code gives 256 minus the signal.
    245: "often passed on from a worker with a segmentation fault",
    247: "often passed on from a worker that was killed for its memory",
    249: "often passed on from a worker with a bus error, as when /dev/shm is full",
    250: "often passed on from a worker that aborted itself",
}
_MOST_EVENTS = 2
_KILLING_TAKES = 60  # at most, with the default grace period and the probe's own time-outs


def diagnose(work: NotRunning, facts: Facts) -> Finding | None:
    if work.trouble in (Trouble.NOT_STARTED, Trouble.WARNED, Trouble.NO_WORKERS, Trouble.LOGGED_ERROR):
        return None
    if work.trouble is Trouble.NOT_READY:
        return _on_a_lost_node(work.pod, facts) or _not_ready(work, facts)
    if work.pod.failure:
        return _stopped_by_the_kubelet(work)
    last = work.container.exit or work.container.previous_exit
    crash = _crash(work, last, facts)
    if last is None:
        return crash
    return (
        _out_of_memory(work, last, crash, facts)
        or _by_a_probe(work, last, crash, facts)
        or _ends(work, last, crash)
        or crash
    )


def with_how_it_stops(finding: Finding, pod: Pod, container: Container, facts: Facts) -> Finding:
    """Adds what a container's status shows to a finding about a pod of the GPU stack. The reason stays."""
    last = container.exit or container.previous_exit
    if container.message:  # it could not be started
        return finding
    if last is None:
        return replace(finding, evidence=finding.evidence + _probe_says(pod, container, facts))
    work = NotRunning(key=key_of(pod), pod=pod, trouble=Trouble.CRASHING, container=container)
    plain = replace(finding, evidence=_last_run(container, last))
    if last.out_of_memory:
        limit = f" Its limit is {words.quantity('memory', container.memory_limit)}." if container.memory_limit else ""
        text = f"{finding.evidence} Its container {container.name} ran out of memory (OOMKilled).{limit}"
        advice = "Raise that container's memory limit" if limit else "Request the memory that this container needs"
        advice += ". If a chart, an operator or a ClusterServiceVersion manages the pod, change it there"
        return Finding(finding.reason, text, lambda shell: edit_step(pod, advice, shell))
    found = _by_a_probe(work, last, plain, facts)
    if found is None:
        says_much = last.code == 0 or last.code in _SIGNALS
        found = plain if says_much else replace(finding, evidence=f"Its last exit code was {last.code}.")
    return replace(
        found, reason=finding.reason, evidence=f"{finding.evidence} {found.evidence}", heeds_general_errors=True
    )


def _last_run(container: Container, last: Exit | None) -> str:
    text = f"Its {'init ' if container.kind is ContainerKind.INIT else ''}container {container.name}"
    if container.restarts:
        text += f" has been restarted {words.count(container.restarts, 'time')}."
    if last is None:
        text += "" if container.restarts else " has stopped."
    else:
        text += " The last run" if container.restarts else ""
        lasted = f" after {words.duration(_lasted(last))}" if _lasted(last) else ""
        meaning = f" ({_SIGNALS[last.code]})" if last.code in _SIGNALS else ""
        text += f" ended{lasted} with the exit code {last.code}{meaning}."
    return text


def _crash(work: NotRunning, last: Exit | None, facts: Facts) -> Finding:
    pod, container = work.pod, work.container
    text = _last_run(container, last)
    if container.message:
        text += f' The kubelet says: "{container.message}".'
    events = _during(last, pod, facts) if last else owners_warnings(pod, facts)[:1]
    news = [event for event in events if not (container.message and container.message in event.message)]
    text += "".join(f" An Event says: {quoted(event, facts.now)}" for event in news)

    def step(shell: Shell) -> Step:
        previous = ["--previous"] if container.running and container.previous_exit else []
        logs = shell.on_pod("logs", pod, f"--container={container.name}", *previous)
        return Step("See why it stopped.", [shell.on_pod("describe", pod) if container.message else logs])

    suspects = [Suspect(pod, container.name, is_the_subject=True)]
    said = [container.message, *texts(events)]
    return Finding(UNKNOWN_REASON, text, step, said=said, said_of=pod, suspects=suspects, node=pod.node)


def _during(last: Exit, pod: Pod, facts: Facts) -> list[Event]:
    """What happened to the pod since that run began. A new sandbox matters only if the run was ended from outside."""
    events = [*facts.events.warnings(pod), *owners_warnings(pod, facts)[:1]]
    if last.code in (0, _KILLED, _TERMINATED):
        events += [event for event in facts.events.of(pod) if event.reason == SANDBOX_CHANGED][:1]
    return [event for event in events if event.last >= (last.started or 0)][:_MOST_EVENTS]


def _lasted(last: Exit) -> float:
    return max(last.finished - last.started, 0) if last.started and last.finished else 0


def _out_of_memory(work: NotRunning, last: Exit, crash: Finding, facts: Facts) -> Finding | None:
    if not last.out_of_memory:
        return None
    pod, name, limit = work.pod, work.container.name, work.container.memory_limit
    text = f"{name} ran out of main memory (OOMKilled), and not of GPU memory."
    if limit:
        text += f" Its own limit is {words.quantity('memory', limit)}."
        advice = f"Raise the memory limit of {name}. Loading a model can take its whole size, and /dev/shm counts too"
    else:
        text += f" It has no limit of its own, so its pod or {pod.node} had too little."
        advice = f"Request the memory that {name} needs"

    def on_the_cpu(read_log: ReadLog) -> Finding | None:
        """A program that does not use its GPU loads its model into main memory."""
        found = interpreted(crash, facts, read_log)
        return (
            replace(found, evidence=f"{found.evidence} {text}") if found.reason in (GPU_NOT_VISIBLE, "image") else None
        )

    evidence = f"{text} {crash.evidence}"
    return Finding("out_of_memory", evidence, lambda shell: edit_step(pod, advice, shell), from_logs=on_the_cpu)


def _by_a_probe(work: NotRunning, last: Exit, crash: Finding, facts: Facts) -> Finding | None:
    """A startup probe also fails while a program starts and crashes by itself, so its failures prove nothing."""
    pod, probe = work.pod, work.container.probe
    events = [e for e in facts.events.of_probes(pod, work.container.name) if e.last >= (last.started or 0)]
    killing = next((event for event in events if event.reason == "Killing"), None)
    on_time = (
        probe is not None and 0 <= _lasted(last) - probe.earliest <= probe.allowed - probe.earliest + _KILLING_TAKES
    )
    if killing:
        kind = "startup" if "startup probe" in killing.message else "liveness"
    elif probe and on_time and last.code in (_KILLED, _TERMINATED):
        kind = probe.kind
    else:
        return None

    text = f"The kubelet {'kills' if killing else 'seems to kill'} it, because its {kind} probe fails."
    advice = "Check why it stops answering the probe. If it is only slow under load, raise the probe's timeoutSeconds"
    if probe and probe.kind == kind and on_time:
        text += f" The probe gives it {probe.allowed:,} seconds to start."
        more = (
            "Raise the startupProbe's failureThreshold" if kind == "startup" else "Add a startupProbe with enough time"
        )
        advice = f"{more}, so that it can finish loading. If it has loaded by then, check the probe's port and path"
    failures = [event for event in events if event.message.startswith(kind.capitalize())]
    said = "".join(f" The probe says: {quoted(event, facts.now)}" for event in failures[:1])
    evidence = f"{text} {crash.evidence}{said}"
    return replace(
        crash, reason="probe", evidence=evidence, step=lambda shell: edit_step(pod, advice, shell), has_a_fix=True
    )


def _ends(work: NotRunning, last: Exit, crash: Finding) -> Finding | None:
    if last.code or work.trouble is not Trouble.CRASHING:
        return None
    text = f"Its command ends without an error, and restartPolicy: Always starts it again. {crash.evidence}"
    advice = "Give the container a command that keeps running, or run it as a Job"
    return replace(
        crash, reason="exits", evidence=text, step=lambda shell: edit_step(work.pod, advice, shell), has_a_fix=True
    )


def _stopped_by_the_kubelet(work: NotRunning) -> Finding:
    pod = work.pod
    assert pod.failure
    said = f"{pod.failure.reason}: {pod.failure.message.strip()}"
    text = f'The kubelet says: "{said}"'

    def step(shell: Shell) -> Step:
        if not pod.node:  # the pod is gone
            return Step("Read its workload's Events.", [shell.on_workload("describe", pod)])
        return Step(f"See why {pod.name} was stopped.", [shell.on_pod("describe", pod)])

    return Finding(UNKNOWN_REASON, text, step, said=[said], node=pod.node)


def _probe_says(pod: Pod, container: Container, facts: Facts) -> str:
    failures = facts.events.of_probes(pod, container.name)[:1]
    return "".join(f" Its probe says: {quoted(event, facts.now)}" for event in failures)


def _not_ready(work: NotRunning, facts: Facts) -> Finding:
    pod, container = work.pod, work.container
    state = "has not finished" if container.kind is ContainerKind.INIT else "is not ready"
    lasted = words.duration(facts.now - (container.started or 0))
    failures = facts.events.of_probes(pod, container.name)[:1]
    text = f"Its container {container.name} has run for {lasted}, and {state}."
    text += _probe_says(pod, container, facts)
    warnings = owners_warnings(pod, facts)[:1]
    text += "".join(f" A warning on its {event.kind} says: {quoted(event, facts.now)}" for event in warnings)

    def step(shell: Shell) -> Step:
        advice = "If it is still loading, wait. Otherwise check what it waits for, and the probe's port and path."
        return Step(advice, [shell.on_pod("logs", pod, f"--container={container.name}")])

    suspects = [Suspect(pod, container.name, is_the_subject=True)]
    return Finding(
        UNKNOWN_REASON, text, step, said=texts([*failures, *warnings]), suspects=suspects, node=pod.node, has_a_fix=True
    )


def _on_a_lost_node(pod: Pod, facts: Facts) -> Finding | None:
    if pod.node not in facts.nodes_not_ready:
        return None
    lost = why_not_ready(facts.snapshot.node_infos[pod.node], facts)
    text = f"{lost.evidence} So the pod's own status may be out of date."
    if pod.terminating:
        text += " The pod was deleted, and stays Terminating until that node's kubelet has stopped it."
    return replace(lost, evidence=text)
