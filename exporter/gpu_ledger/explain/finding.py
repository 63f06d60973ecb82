"""What a diagnosis finds."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from gpu_ledger import words
from gpu_ledger.model.events import Event
from gpu_ledger.model.logs import ReadLog
from gpu_ledger.model.pods.pod import Pod
from gpu_ledger.plans.commands import Shell, Step

UNKNOWN_REASON = "unknown"
CONTROLLER_DOWN = "controller_down"
GPU_NOT_VISIBLE = "gpu_not_visible"


class Suspect(NamedTuple):
    """A pod whose own words may name the cause."""

    pod: Pod
    container: str = ""  # empty for all that stay running
    is_the_subject: bool = False  # the evidence calls it "it"
    of_this_run: bool = False  # even if the container has been restarted


class Finding(Struct, frozen=True):
    reason: str  # the value of the `reason` label and JSON key. Without one, only the evidence is used.
    evidence: str
    step: Callable[[Shell], Step]
    settles: bool = True  # its step replaces the cause's. False: both may help.
    details: Sequence[str] = ()  # each is a paragraph of its own
    # The rest is for reading.py, which says what the errors in these mean.
    said: Sequence[str] = ()  # the messages that the evidence quotes
    said_of: Pod | None = None  # the pod that those are about
    suspects: Sequence[Suspect] = ()  # the likeliest first
    node: str = ""
    has_a_fix: bool = False  # its step is better than the advice for a mere symptom
    heeds_general_errors: bool = False  # even with a fix: its suspects are the GPU stack's, which logs few in passing
    is_a_guess: bool = False  # a known error gives a better reason
    looked_once: Pod | None = None  # a plugin that still runs, whose log tells only how the node was at its start
    from_logs: "Callable[[ReadLog], Finding | None] | None" = None  # a better finding, if a controller's log has one

    @property
    def is_only_a_step(self) -> bool:
        return not (self.reason or self.evidence)

    @property
    def is_only_a_lead(self) -> bool:
        """It says nothing unless a log does."""
        return self.is_only_a_step and self.from_logs is not None


def only_a_step(step: Callable[[Shell], Step]) -> Finding:
    """A better next step than the cause's own, for a cause that needs no more evidence."""
    return Finding("", "", step)


def reason_of(findings: Iterable[Finding]) -> str:
    return next((finding.reason for finding in findings if finding.reason), "")


def better_step(findings: Iterable[Finding], shell: Shell) -> Step | None:
    return next((finding.step(shell) for finding in findings if finding.is_only_a_step), None)


def quoted(event: Event, now: float) -> str:
    return f'"{event.message}" ({event.reason}, {words.duration(max(now - event.last, 0))} ago).'


def describe(pod: Pod, shell: Shell) -> Step:
    return Step(f"See why {pod.name} cannot start.", [shell.on_pod("describe", pod)])


def texts(events: Iterable[Event]) -> list[str]:
    """As the patterns of known errors expect them."""
    return [f"{event.reason}: {event.message}" for event in events]


def because(reason: str) -> str:
    """The end of a heading."""
    return "." if reason == UNKNOWN_REASON else f": {reason}"
