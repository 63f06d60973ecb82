"""People upgrade the exporters before the rules, or keep a rule file of their own."""

from collections import defaultdict
from types import SimpleNamespace

import pytest

from gpu_ledger.demo.play import Play
from tests.rig.rules import check, groups_for, previous_groups, selector
from tests.rig.simulation import NOW

MINUTES = 21
INCIDENTS = {
    ("GPUWasteBlocksScheduling", "workload"): "triton distill evaluate",
    ("GPUSchedulingFailing", "workload"): "finetune photos trainer",
    ("GPUNodeFaultBlocksScheduling", "workload"): "finetune",
    ("GPUReservedButIdle", "workload"): "notebook scratch sketchbook tuner",
    ("GPUHeldByFailingPod", "workload"): "indexer",
    ("GPUUsedWithoutReservation", "workload"): "cuda-shell",
    ("GPUNotAdvertised", "node"): "nuc titan",
    ("GPUAdmissionFailing", "node"): "nuc",
    ("GPULedgerBlind", "node"): "titan",
}
# These are fixed within 15 minutes of the first scrape. Only the exporters' clocks know that they began before it.
OLDER = {
    ("GPUSchedulingFailing", "workload"): "triton distill evaluate",
    ("GPUHeldByFailingPod", "workload"): "model-0 asr-v1",
}
# The previous rules know nothing of work that has no pod.
REFUSED = {(alert, "workload"): "asr-v2" for alert in ("GPUSchedulingFailing", "GPUWasteBlocksScheduling")}


@pytest.fixture(scope="module")
def demo():
    clock = SimpleNamespace(time=lambda: NOW, monotonic=lambda: 0)
    play, series = Play(clock), defaultdict(lambda: [None] * (MINUTES + 1))
    for minute in range(MINUTES + 1):
        clock.monotonic = lambda minute=minute: 60 * minute
        for sample in play.step():
            if sample.value is not None and sample.metric.type == "gauge":
                labels = dict(zip(sample.metric.labels, sample.labels, strict=True))
                series[selector(sample.metric.name, labels)][minute] = float(sample.value)
    return series


@pytest.mark.usefixtures("monitoring_programs")
@pytest.mark.parametrize(
    ("groups", "more"),
    [(previous_groups()[:1], []), (groups_for()[:2], [*OLDER.items(), *REFUSED.items()])],
    ids=["previous", "current"],
)
def test_both_rule_files_give_the_demos_alerts_from_todays_exporters(demo, groups, more):
    fired = f'group by (alertname, workload, node) (count_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m]))'
    expected = [
        {"labels": selector("", {"alertname": alert, label: name}), "value": 1}
        for (alert, label), names in (*INCIDENTS.items(), *more)
        for name in names.split()
    ]

    complaint = check(
        groups, demo, 1, promql_expr_test=[{"expr": fired, "eval_time": f"{MINUTES}m", "exp_samples": expected}]
    )

    assert not complaint, complaint
