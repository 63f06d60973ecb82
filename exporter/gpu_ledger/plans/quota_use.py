"""For each limit on GPUs: how much of it is wasted, and how much work waits for it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpu_ledger.model.pods.pod import Pod
from gpu_ledger.model.pods.resources import GpuResources
from gpu_ledger.plans.reclaimable import Holder
from gpu_ledger.quotas.held_back import REFUSED, QuotaHolding
from gpu_ledger.quotas.limits import ChargedAt, Limit
from gpu_ledger.quotas.quotas import Quotas


class QuotaUse(NamedTuple):
    limit: Limit
    wasted: int
    waiting: int


def quota_uses(quotas: Quotas, resources: GpuResources, wasters: Iterable[Holder]) -> list[QuotaUse]:
    """Work that could use several flavors waits for the first of them only, so that a sum counts it once."""
    limits = (each for each in quotas.limits if each.key.resource in resources)
    in_order = sorted((each for each in limits if each.nominal != math.inf), key=lambda each: (each.quota, each.key))
    if not in_order:
        return []
    wasted: Counter[Limit] = Counter()
    waiting: Counter[Limit] = Counter()
    for holder in wasters:
        for holding in quotas.holdings_of(holder.pod):
            for limit in holding.charges:
                wasted.update(dict.fromkeys(limit.path, _part_of(holder.pod, holding, limit)))
    for work in quotas.waiting:
        if not (work.options and work.gpus):
            continue
        for limit, amount in work.options[0].charges.items():
            # A quota on the creation of pods does not see what is still in a queue.
            if work.cause == REFUSED or limit.traits.charged_at is not ChargedAt.CREATION:
                waiting.update(dict.fromkeys(limit.path, amount * work.copies))
    return [QuotaUse(limit, min(wasted[limit], int(limit.used)), waiting[limit]) for limit in in_order]


def _part_of(pod: Pod, holding: QuotaHolding, limit: Limit) -> int:
    """A queue can count GPUs under another name than the pods request them by, as it does for DRA."""
    resource = limit.key.resource
    if resource in pod.gpus or any(resource in each.gpus for each in holding.pods):
        return pod.gpus.get(resource, 0)
    return holding.charges[limit] * pod.gpu_units // max(sum(each.gpu_units for each in holding.pods), 1)
