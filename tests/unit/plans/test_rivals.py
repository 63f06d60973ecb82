"""A plan must give the GPUs to the workload that it is for, and comes after any change that stops nobody."""

import pytest

from gpu_ledger.demo import quotas
from gpu_ledger.demo.objects import NVIDIA, node, timestamp, with_status
from tests.rig.simulation import (
    LONG_AGO,
    cluster_metrics,
    crasher,
    holder,
    owned,
    planned,
    waiter,
    with_metadata,
)

TAINT = [{"key": "spare", "effect": "NoSchedule"}]
ON_A = {"nodeSelector": {"kubernetes.io/hostname": "a"}}


def rank(pod):
    return owned(pod, "PyTorchJob", "train", "kubeflow.org/v1")


def named(plans):
    return {name: plan["reclaim"] for name, plan in plans.items()}


def test_the_smaller_of_two_waiters_gets_the_plan_because_it_would_take_the_first_free_gpu():
    plans = planned(node("a", {NVIDIA: 2}), crasher("x"), crasher("y"), waiter("large", 2, LONG_AGO), waiter("small"))

    assert named(plans) == {"small": ["x"], "large": []}


def test_a_smaller_waiter_with_a_plan_elsewhere_must_start_first():
    holders = crasher("x"), crasher("y"), crasher("first", on="b", since=LONG_AGO - 1)
    waiters = waiter("large", 2, LONG_AGO), waiter("small")

    plans = planned(node("a", {NVIDIA: 2}), node("b", {NVIDIA: 1}), *holders, *waiters)

    assert named(plans) == {"small": ["first"], "large": ["x", "y"]}
    assert plans["large"]["commands"][0] == "gpu-ledger explain ml/small"


@pytest.mark.parametrize(("policy", "reclaim"), [("PreemptLowerPriority", ["x", "y"]), ("Never", [])])
def test_a_pod_of_lower_priority_matters_only_if_it_cannot_be_preempted(policy, reclaim):
    large = waiter("large", 2, priority=9, preemptionPolicy=policy)

    plans = planned(node("a", {NVIDIA: 2}), crasher("x", priority=9), crasher("y", priority=9), large, waiter("small"))

    assert plans["large"]["reclaim"] == reclaim
    assert ("Pod ml/small also needs GPUs, and would take the freed room first" in plans["large"]["summary"]) == (
        not reclaim
    )


def test_there_is_no_plan_where_one_pod_of_an_older_gang_would_take_the_room_and_go_on_waiting():
    ranks = [rank(waiter(name, since=LONG_AGO)) for name in "xy"]

    plans = planned(node("a", {NVIDIA: 2}), crasher(), holder(), *ranks, waiter())

    assert named(plans) == {"train": [], "next": []}
    assert "PyTorchJob ml/train also needs GPUs, and would take the freed room first" in plans["next"]["summary"]


@pytest.mark.parametrize("younger", [1, 2, 5])
def test_an_older_gang_whose_pods_would_take_the_room_gets_the_plan_if_there_is_enough_for_all_of_them(younger):
    ranks = [rank(waiter(name, since=LONG_AGO)) for name in "ab"]
    others = [waiter(f"young-{number}") for number in range(younger)]

    plans = planned(node("a", {NVIDIA: 2}), crasher("x"), crasher("y"), *ranks, *others)

    assert {name: holders for name, holders in named(plans).items() if holders} == {"train": ["x", "y"]}


def test_an_older_pod_with_more_gpus_does_not_keep_a_gang_of_small_pods_from_its_plan():
    ranks = [rank(waiter(name)) for name in "abc"]

    plans = planned(node("a", {NVIDIA: 3}), *map(crasher, "xyz"), *ranks, waiter("large", 2, LONG_AGO))

    assert named(plans) == {"train": ["x", "y", "z"], "large": []}


def test_of_two_equal_waiters_either_may_get_the_room():
    plans = planned(node("a", {NVIDIA: 1}), crasher(), waiter("old", since=LONG_AGO), waiter("young"))

    assert named(plans) == {"old": ["crasher"], "young": []}
    assert "Pod ml/young also needs GPUs, and the scheduler may give its pods that room first." in plans["old"]["text"]


def stateful_set(*pods):
    return [owned(pod, "StatefulSet", "db") for pod in pods]


def answer_on_a_node_with(gpus, *items):
    """As in a dump of only nodes and pods."""
    return planned(node("a", {NVIDIA: gpus}), *items, unread=["StatefulSet"])["next"]


def stuck(name):
    return with_metadata(holder(name), deletionTimestamp=timestamp(LONG_AGO))


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_replacement_of_a_stuck_pod_may_get_its_room(gpus):
    answer = answer_on_a_node_with(gpus, *stateful_set(stuck("db-0")), waiter("next", gpus))

    assert answer["reclaim"] == ["db-0"]
    assert "StatefulSet ml/db also needs GPUs, and the scheduler may give its pods that room first." in answer["text"]


@pytest.mark.parametrize(
    "holders",
    [
        [*stateful_set(stuck("db-0")), crasher()],
        stateful_set(stuck("db-0"), stuck("db-1")),
        stateful_set(stuck("db-0"), crasher("db-1")),
    ],
)
def test_there_is_no_plan_where_a_stuck_pods_replacement_would_take_its_room_before_the_rest_is_free(holders):
    answer = answer_on_a_node_with(2, *holders, waiter("next", 2))

    assert answer["reclaim"] == []
    assert "StatefulSet ml/db also needs GPUs, and would take the freed room first" in answer["summary"]


def test_a_stuck_pod_is_not_replaced_if_the_plan_scales_its_owner_down_first():
    answer = answer_on_a_node_with(2, *stateful_set(crasher("db-0"), stuck("db-1")), waiter("next", 2))

    assert sorted(answer["reclaim"]) == ["db-0", "db-1"]
    assert "--replicas=0" in answer["commands"][0]
    assert "delete pod/db-1 --force" in answer["commands"][-1]
    assert "also needs GPUs" not in answer["text"]


def test_a_waiter_that_can_preempt_the_replacement_gets_its_plan():
    holders = *stateful_set(stuck("db-0")), crasher()

    answer = answer_on_a_node_with(2, *holders, waiter("next", 2, priority=9))

    assert sorted(answer["reclaim"]) == ["crasher", "db-0"]


def test_work_that_a_quota_refuses_is_told_of_its_rival_too():
    refused = quotas.resource_quota("ml/gpus", 1, 1), quotas.refused_replica_set("ml/web", 1, LONG_AGO - 1, "gpus")

    answer = planned(node("a", {NVIDIA: 1}), crasher(), *refused, waiter("young"))["web"]

    assert answer["reclaim"] == ["crasher"]
    assert "Pod ml/young also needs GPUs, and the scheduler may give its pods that room first." in answer["text"]


def test_a_command_is_held_back_until_an_earlier_plan_has_changed_the_same_owner():
    replicas = [crasher(name, deployment="web") for name in "xyz"]

    plans = planned(node("a", {NVIDIA: 3}), *replicas, waiter("large", 2), waiter("small"))

    assert plans["large"]["commands"] == ["gpu-ledger explain ml/small", "gpu-ledger explain ml/large"]


@pytest.mark.parametrize(("reported", "reclaim"), [(True, ["crasher"]), (False, [])])
def test_a_pod_whose_scheduler_has_never_reported_gets_no_plan(reported, reclaim):
    pod = waiter(schedulerName="custom")

    answer = planned(node("a", {NVIDIA: 1}), crasher(), pod if reported else with_status(pod, conditions=[]))["next"]

    assert (answer["reclaim"], "Check that the scheduler custom runs" in answer["text"]) == (reclaim, not reported)


HARMLESS = {
    "a cordon": ([node("b", {NVIDIA: 1}, unschedulable=True), waiter()], "uncordon b, if its maintenance is finished"),
    "a taint": ([node("b", {NVIDIA: 1}, taints=TAINT), waiter()], "let it tolerate the taint spare:NoSchedule of b"),
    "a selector": ([node("b", {NVIDIA: 1}), waiter(**ON_A)], "widen its nodeSelector or affinity to include b"),
    "two changes": ([node("b", {NVIDIA: 1}, taints=TAINT), waiter(**ON_A)], None),
    "a change that would replace a running replica": (
        [node("b", {NVIDIA: 2}), waiter(deployment="next", **ON_A), holder(deployment="next", on="b")],
        None,
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_change_that_stops_nobody_comes_first(case):
    items, advice = HARMLESS[case]
    items = [node("a", {NVIDIA: 1}), crasher(), *items]

    answer = planned(*items)["next"]

    first, last = answer["next_steps"][0], answer["next_steps"][-1]
    assert last["commands"] == ["kubectl -n ml delete pod/crasher"]
    assert first["text"].startswith(f"To start it without stopping any pod, {advice}." if advice else "Delete")
    exported = [sample.labels["detail"] for sample in cluster_metrics(*items).find("workload_alternative")]
    assert exported == ([advice] if advice else [])
