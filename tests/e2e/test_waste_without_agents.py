"""The chart with no agents, on the real scheduler, from dcgm-exporter's series to a real Alertmanager."""

import json
import time
import urllib.request
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from gpu_ledger.server.listener import Server
from gpu_ledger.sources.usage import document
from gpu_ledger.views.times import timestamp
from tests.rig.chart import LOOPBACK, PROMETHEUS_OPERATOR, RunningPod, define, release, scrape_config
from tests.rig.exporter import ask
from tests.rig.exporters import Card, exposition, fields, gpu_series
from tests.rig.gpu_node import GpuNode, manifest
from tests.rig.monitoring import Prometheus, Webhook, start_alertmanager
from tests.rig.programs import Programs, eventually, free_port

PAGE = "GPUWasteBlocksScheduling"
SETTINGS = {
    "idle-allowance": "5s",
    "active-window": "3s",
    "blocked-for": "2s",
    "waiting-warning-for": "20s",
    "blind-for": "5s",
    "bridge": "5s",
    "rule-interval": "1s",
    "interval": "500ms",
}
READINGS = {"idle": fields(), "busy": fields(0.7), "hot": fields(watts=240)}  # of each node's one card


def served(readings):
    """As dcgm-exporter serves them. Prometheus adds the target's own `pod` and `namespace`, and renames these."""
    series = (
        ({key: text for key, text in labels.items() if key not in ("job", "instance")}, value)
        for name, reading in readings.items()
        for labels, value in gpu_series("honored", Card(name, 0), f"default/model-{name}", reading)
    )
    return [exposition(series)]


@pytest.fixture(scope="module")
def world(plane, monitoring_programs, tmp_path_factory):
    with ExitStack() as stack:
        programs, port = stack.enter_context(Programs(tmp_path_factory.mktemp("no-agents"))), free_port()
        define(plane, *PROMETHEUS_OPERATOR)
        settings = json.dumps(SETTINGS | {"prometheus-url": f"http://127.0.0.1:{port}"})
        release(plane, "install", f"--set-json=settings={settings}", profiles=["cluster-only"])
        nodes = {
            name: stack.enter_context(closing(GpuNode(plane, name, 1, labels={"kubernetes.io/os": "linux"})))
            for name in READINGS
        }
        for name in nodes:
            selector = {"kubernetes.io/hostname": name}
            plane.started(plane.create(manifest(f"default/model-{name}", "busy", nodeSelector=selector)))
            plane.create(manifest(f"serving/triton-{name}", "busy", nodeSelector=selector))

        [pod] = eventually(
            lambda: [p for p in plane.pods("fieldSelector=metadata.namespace=gpu-ledger") if "nodeName" in p["spec"]]
        )
        role = RunningPod(plane, programs, pod, f"{LOOPBACK}.44.1")
        monitor, rules = (
            plane.call("GET", f"/apis/monitoring.coreos.com/v1/namespaces/gpu-ledger/{kind}/gpu-ledger")
            for kind in ("podmonitors", "prometheusrules")
        )
        dcgm, webhook = stack.enter_context(Server("127.0.0.1", 0)), stack.enter_context(Webhook())
        stack.callback(dcgm.shutdown)
        stack.callback(webhook.shutdown)
        dcgm.publish(served(READINGS), ready=True)
        target = {"targets": [dcgm.url.removeprefix("http://")], "labels": {"namespace": "gpu-operator", "pod": "x-1"}}
        jobs = [scrape_config(plane, monitor), {"job_name": "dcgm", "static_configs": [target]}]
        prometheus = Prometheus(
            programs, [], json.dumps(rules["spec"]), start_alertmanager(programs, webhook), jobs, port
        )
        yield SimpleNamespace(webhook=webhook, prometheus=prometheus, dcgm=dcgm, pod=pod, role=role)


def delivered(world, alertname, status="firing", **labels):
    return eventually(lambda: world.webhook.received(status, alertname=alertname, **labels))[0]


def test_an_idle_holder_pages_and_gets_a_ticket_with_no_host_access(world):
    page = delivered(world, PAGE, workload="triton-idle")

    assert page["annotations"]["description"].splitlines()[1:-2] == [
        "- pod default/model-idle on node idle holds 1 nvidia.com/gpu: idle_loaded"
    ]
    delivered(world, "GPUReservedButIdle", workload="model-idle")
    assert "hostPath" not in json.dumps(world.pod)


def test_a_busy_holder_and_one_whose_power_contradicts_its_zero_are_never_named(world):
    delivered(world, "GPUSchedulingFailing", workload="triton-hot")

    states = {labels["node"]: labels["state"] for labels, _ in world.prometheus.query("gpuledger:pod_state")}
    assert states == {"idle": "idle_loaded", "hot": "unknown"}
    assert [labels["node"] for labels, _ in world.prometheus.query('gpuledger_pod_gpu_state{state="active"}')] == [
        "busy"
    ]
    named = [alert for alert in world.webhook.alerts if alert["labels"]["alertname"] in (PAGE, "GPUReservedButIdle")]
    assert {alert["labels"]["workload"] for alert in named} == {"triton-idle", "model-idle"}


def test_the_slos_and_the_dashboards_series_count_each_gpu_once(world):
    def figures(expression, by):
        return {labels[by]: value for labels, value in world.prometheus.query(expression)}

    gpus = dict.fromkeys(["idle_loaded", "active", "unknown"], pytest.approx(1, abs=0.25))
    ratios = {"use": pytest.approx(1 / 2, abs=0.1), "coverage": pytest.approx(2 / 3, abs=0.1)}
    attained = 'gpuledger:slo_good:rate{scope="cluster", slo=~"use|coverage"} / gpuledger:slo_total:rate'
    assert eventually(lambda: (figures("gpuledger:state_gpus", "state"), figures(attained, "slo")) == (gpus, ratios))
    assert (world.prometheus.query("gpuledger:blind_spot"), world.prometheus.rule_health()) == ([], {("ok", "")})


def test_explain_gives_the_same_answer_and_the_cluster_role_passes_its_source_on(world, plane):
    flags = f"--prometheus-url={world.prometheus.url}", "--active-window=3s"

    answer = ask("explain", f"--kubeconfig={plane.admin}", *flags)

    plans = {entry["workload"]: [pod["pod"] for pod in entry["reclaim"]] for entry in answer["workloads"]}
    assert plans == {"triton-idle": ["model-idle"], "triton-busy": [], "triton-hot": []}, answer["limits"]
    with urllib.request.urlopen(f"http://{world.role.address}:9842/usage") as response:
        usage = document.decode(response.read(), time.time()).usage
    assert {node: sampled.exporter for node, sampled in usage.sampled_nodes.items()} == dict.fromkeys(
        READINGS, "dcgm-exporter"
    )


def test_the_page_resolves_when_the_holder_works_and_status_at_still_shows_the_incident(world):
    then = timestamp(time.time())
    time.sleep(1)
    world.dcgm.publish(served(READINGS | {"idle": fields(0.2)}), ready=True)

    delivered(world, PAGE, "resolved", workload="triton-idle")

    status = ask("status", f"--at={then}", f"--prometheus-url={world.prometheus.url}", "--active-window=3s")
    rows = {row["pod"]: row["state"] for node in status["nodes"] for row in node["gpus"]}
    assert rows == {"model-idle": "idle_loaded", "model-busy": "active", "model-hot": "unknown"}
    assert {(wait["pod"], wait["cause"]) for wait in status["waiting"]} == {
        (f"triton-{n}", "exhausted") for n in READINGS
    }


def test_a_node_that_loses_its_exporter_is_reported_as_blind(world):
    assert not world.webhook.received("firing", alertname="GPULedgerBlind", problem="no_agent", node="hot")

    world.dcgm.publish(served({"idle": fields(), "busy": fields(0.7)}), ready=True)

    delivered(world, "GPULedgerBlind", problem="no_agent", node="hot")
