"""The exporter's own state, as samples."""

import platform
from collections.abc import Iterable, Iterator

from gpu_ledger import __version__
from gpu_ledger.metrics import catalogue as m
from gpu_ledger.metrics.sample import Sample
from gpu_ledger.model.health import Health


def health_samples(role: str, node: str, sources: Iterable[Health]) -> Iterator[Sample]:
    for health in sources:
        yield Sample(m.SOURCE_UP, (health.source, role, node), health.up)
        yield Sample(m.SOURCE_LAST_SUCCESS, (health.source, role, node), health.last_success)
        yield Sample(m.SOURCE_DOWN, (health.source, role, node), health.down_for)


def exporter_samples(step_seconds: float) -> Iterator[Sample]:
    yield Sample(m.BUILD_INFO, (__version__, platform.python_version()), 1)
    yield Sample(m.STEP_DURATION, (), step_seconds)
