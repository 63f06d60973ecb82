"""How well it is known that a holder is idle, whether an agent or another exporter measured it."""

from enum import StrEnum

from msgspec import Struct


class Grade(StrEnum):
    """The values of `evidence` in JSON."""

    CONTINUOUS = "continuous"  # the readings cover every moment
    SAMPLED = "sampled"  # they cover only some moments
    UNTESTED = "untested"  # the same, from a gauge that may never show work


class BlindSpot(StrEnum):
    """A way in which a source could have missed a holder's work."""

    POINT_SAMPLES = "point_samples"
    SKIPPED_READINGS = "skipped_readings"
    UNPROVEN_PROFILING = "unproven_profiling"
    SHARED_GPU = "shared_gpu"
    UNTRACED_PROCESSES = "untraced_processes"
    UNTESTED_GAUGE = "untested_gauge"
    NOT_REPORTED = "not_reported"


class Evidence(Struct, frozen=True, gc=False):
    """The evidence for one stretch of idle time."""

    blind_spot: BlindSpot | None = None  # the latest in the stretch
    seconds_since: float = 0  # the idle time since that blind spot

    def grade(self, seconds: float) -> Grade:
        """Of the last `seconds` of the stretch."""
        if self.blind_spot is None or self.seconds_since > seconds:
            return Grade.CONTINUOUS
        return Grade.UNTESTED if self.blind_spot is BlindSpot.UNTESTED_GAUGE else Grade.SAMPLED

    def continuous_seconds(self, idle_seconds: float) -> float:
        return idle_seconds if self.blind_spot is None else self.seconds_since


CONTINUOUS = Evidence()

NOT_REPORTED = Evidence(BlindSpot.NOT_REPORTED)
"""For an idle time that comes without its evidence, which could be of any kind."""


def read_evidence(blind_spot: str, seconds_since: float) -> Evidence:
    """From a label or a file, which another version may have written."""
    if not blind_spot:
        return CONTINUOUS
    try:
        return Evidence(BlindSpot(blind_spot), seconds_since)
    except ValueError:
        return NOT_REPORTED


def allows_removal(grade: Grade, *, service: bool) -> bool:
    """A service can answer short requests between any two samples, for ever. Other work is seldom that short."""
    return grade is Grade.CONTINUOUS or (grade is Grade.SAMPLED and not service)
