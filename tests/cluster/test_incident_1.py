"""From the real scheduler to a real Alertmanager, under the shipped RBAC, arguments and rules.

Each node plays one variation, with its own holder in `default` and its own Deployment of four in `serving`.
"""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tests.rig.control_plane import pod_path, scheduled_condition, shipped
from tests.rig.exporter import Exporter, ask
from tests.rig.gpu_node import GpuNode, controller, manifest
from tests.rig.monitoring import Prometheus, Webhook, start_alertmanager
from tests.rig.programs import Programs, eventually
from tests.rig.rules import rule_file

PAGE = "GPUWasteBlocksScheduling"
SHORT_DURATIONS = {
    "idle_allowance": "3s",
    "blocked_for": "2s",
    "stuck_for": "2s",
    "waiting_warning_for": "10s",
    "blind_for": "2s",
    "bridge": "5s",
    "rule_interval": "1s",
}
HOLDERS = {  # node: the holder's image and GPUs
    "crashing": ("crashing", 1),
    "idle": ("idle", 1),
    "busy": ("busy", 1),
    "half-busy": ("busy", 2),
    "unseen": ("idle", 1),
}


def shipped_arguments(role):
    return shipped(role)["containers"][0]["args"]


def deployment(node):
    spec = manifest("serving/triton", "busy", nodeSelector={"kubernetes.io/hostname": node})["spec"]
    return controller("Deployment", f"serving/triton-{node}", spec, replicas=4)


@pytest.fixture(scope="module")
def world(plane, monitoring_programs, nvml_library, tmp_path_factory):
    with ExitStack() as stack:
        programs = stack.enter_context(Programs(tmp_path_factory.mktemp("incident")))
        credentials = plane.install()
        nodes, holders = {}, {}
        for name, (image, gpus) in HOLDERS.items():
            nodes[name] = stack.enter_context(closing(GpuNode(plane, name)))
            selector = {"kubernetes.io/hostname": name}
            holders[name] = plane.create(manifest(f"default/model-{name}", image, gpus, nodeSelector=selector))
        for name in nodes:
            eventually(lambda name=name: "startTime" in plane.call("GET", pod_path(holders[name]))["status"])
            plane.create(deployment(name))
        half = nodes["half-busy"]
        half.driver.load(half.gpus_of(holders["half-busy"])[1])
        nodes["unseen"].driver.fail(nvmlInitWithFlags=9)

        exporters = [
            Exporter(
                programs,
                "cluster",
                *shipped_arguments("cluster"),
                f"--kubeconfig={credentials['cluster']}",
                quick=False,
            )
        ]
        for node in nodes.values():
            exporters.append(
                node.agent(programs, credentials["node"], nvml_library, command=shipped_arguments("node"), quick=False)
            )
        webhook = stack.enter_context(Webhook())
        stack.callback(webhook.shutdown)
        prometheus = Prometheus(
            programs,
            [e.address for e in exporters],
            rule_file(**SHORT_DURATIONS),
            start_alertmanager(programs, webhook),
        )
        yield SimpleNamespace(nodes=nodes, holders=holders, webhook=webhook, prometheus=prometheus)


def delivered(world, alertname, status="firing", **labels):
    return eventually(lambda: world.webhook.received(status, alertname=alertname, **labels), 90)[0]


def replicas(plane, node):
    return plane.pods(f"labelSelector=app=triton-{node}")


def test_one_command_gives_each_nodes_answer(world, plane):
    flags = f"--kubeconfig={plane.admin}", f"--prometheus-url={world.prometheus.url}", "--idle-allowance=3s"
    expected = {
        "triton-crashing": ("exhausted", "failing", ["model-crashing"]),
        "triton-idle": ("exhausted", "idle_loaded", ["model-idle"]),
        "triton-busy": ("exhausted", "active", []),
        "triton-half-busy": ("exhausted", "active", []),
        "triton-unseen": ("exhausted", "unknown", []),
    }

    def answered():
        assert expected == {
            found["workload"]: (found["cause"], found["holders"][0]["state"], [pod["pod"] for pod in found["reclaim"]])
            for found in ask("explain", *flags)["waiting"]
        }
        return True

    assert eventually(answered)


def test_the_page_names_the_crash_looper_and_resolves_when_it_is_deleted(world, plane):
    page = delivered(world, PAGE, workload="triton-crashing")

    [refused] = [pod for pod in replicas(plane, "crashing") if "nodeName" not in pod["spec"]]
    assert "Insufficient nvidia.com/gpu" in scheduled_condition(refused)["message"]
    assert page["labels"] == {
        "alertname": PAGE,
        "severity": "critical",
        "namespace": "serving",
        "workload_kind": "Deployment",
        "workload": "triton-crashing",
    }
    assert page["annotations"]["description"].splitlines()[1:3] == [
        "On node crashing, freeing 1 nvidia.com/gpu makes room:",
        "- pod default/model-crashing holds 1: failing (CrashLoopBackOff)",
    ]
    delivered(world, "GPUHeldByFailingPod", workload="model-crashing")
    assert not world.webhook.received("resolved", alertname=PAGE)

    plane.call("DELETE", pod_path(world.holders["crashing"]))

    eventually(lambda: [pod["spec"].get("nodeName") for pod in replicas(plane, "crashing")] == ["crashing"] * 4)
    delivered(world, PAGE, "resolved", workload="triton-crashing")


def test_the_same_page_comes_for_a_holder_that_is_idle_past_its_allowance(world):
    page = delivered(world, PAGE, workload="triton-idle")

    assert page["annotations"]["description"].splitlines()[1:3] == [
        "On node idle, freeing 1 nvidia.com/gpu makes room:",
        "- pod default/model-idle holds 1: idle",
    ]
    delivered(world, "GPUReservedButIdle", workload="model-idle")


@pytest.mark.parametrize(
    ("node", "states"),
    [("busy", ["active"]), ("half-busy", ["active", "idle_empty"]), ("unseen", ["unknown"])],
)
def test_no_page_comes_for_a_holder_that_is_not_known_to_waste_all_it_holds(world, node, states):
    # This alert needs twice as long as the allowance and the page's own duration together.
    waiting = delivered(world, "GPUSchedulingFailing", workload=f"triton-{node}")

    assert "cause: exhausted" in waiting["annotations"]["description"]
    assert world.prometheus.query(f'gpuledger_node_shortfall_units{{node="{node}"}} == 1')
    seen = world.prometheus.query(f'gpuledger_pod_gpu_state{{pod="model-{node}"}}')
    assert sorted(labels["state"] for labels, _ in seen) == states
    assert not world.prometheus.query(f'last_over_time(ALERTS{{alertname="{PAGE}", workload="triton-{node}"}}[1h])')
    assert not world.webhook.received("firing", alertname=PAGE, workload=f"triton-{node}")


def test_one_idle_gpu_of_two_gets_a_ticket(world):
    ticket = delivered(world, "GPUReservedButIdle", workload="model-half-busy")

    assert "holds 1 GPU(s)" in ticket["annotations"]["description"]


def test_an_agent_that_cannot_see_says_so_and_pages_once_it_can(world):
    delivered(world, "GPULedgerBlind", node="unseen", source="nvml")

    world.nodes["unseen"].driver.fail()

    delivered(world, PAGE, workload="triton-unseen")
    delivered(world, "GPULedgerBlind", "resolved", node="unseen", source="nvml")


def test_every_rule_evaluates_without_error(world):
    assert world.prometheus.rule_health() == {("ok", "")}
    assert "error" not in str([alert["annotations"] for alert in world.webhook.alerts])
