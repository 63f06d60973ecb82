"""A pod's effective request, as the scheduler counts it."""

from collections import Counter
from collections.abc import Iterable

from gpu_ledger.model import Amounts, Container, ContainerKind


def effective_requests(containers: Iterable[Container], pod_level: Amounts, overhead: Amounts) -> Amounts:
    """The most that the containers, given in starting order, need at any one time."""
    lasting: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in containers:
        if container.kind is ContainerKind.INIT:
            init_peak |= lasting + Counter(container.requests)
        else:
            lasting.update(container.requests)
    total = lasting | init_peak
    for name, amount in pod_level.items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = amount
    total.update(overhead)
    return dict(+total)
