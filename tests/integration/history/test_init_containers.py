"""Reserved hours follow the scheduler's sum of a pod's requests, from kube-state-metrics in a real Prometheus."""

import pytest

from gpu_ledger.demo.objects import NVIDIA, timestamp
from tests.rig.exporter import ask
from tests.rig.exporters import Card, Scrapes, fields, gpu_series, node_series, pod_series
from tests.rig.monitoring import LONG_PAST, Prometheus
from tests.rig.simulation import HOUR, NOW

pytestmark = pytest.mark.usefixtures("monitoring_programs")

# By namespace: the GPUs of the main container, of a sidecar and of an init container, and of the pod.
PODS = {"sidecar": (1, 1, 0, 2), "small-init": (2, 0, 1, 2), "large-init": (1, 0, 3, 3), "only-sidecar": (0, 2, 0, 2)}


def init_container(namespace, name, gpus, restart_policy):
    labels = {"job": "kube-state-metrics", "namespace": namespace, "pod": "app", "uid": "uid-app", "container": name}
    yield labels | {"__name__": "kube_pod_init_container_info", "restart_policy": restart_policy}, 1
    if gpus:
        request = {"node": "a", "resource": "nvidia_com_gpu", "unit": "integer"}
        yield labels | request | {"__name__": "kube_pod_init_container_resource_requests"}, gpus


def test_a_sidecar_adds_to_its_pod_and_an_init_container_counts_only_beyond_the_rest(programs):
    prometheus, past, moments = Prometheus(programs, [], flags=LONG_PAST), Scrapes(), range(NOW - 2 * HOUR, NOW, 30)
    past.add(moments, node_series("a", NVIDIA, 10))
    for index in range(10):
        past.add(moments, gpu_series("exported", Card("a", index), None, fields(mib=0)))
    for namespace, (main, sidecar, init, _) in PODS.items():
        past.add(moments, pod_series(f"{namespace}/app", "a", NVIDIA, main))
        past.add(moments, init_container(namespace, "helper", sidecar, "Always"))
        past.add(moments, init_container(namespace, "prepare", init, ""))
    past.write(prometheus)

    period = f"--start={timestamp(NOW - HOUR)}", f"--end={timestamp(NOW)}"
    report = ask("report", f"--prometheus-url={prometheus.url}", *period)

    hours = {row["name"]: row["reserved_hours"] for row in report["groups"] if row["reserved_hours"]}
    assert hours == pytest.approx({namespace: gpus[-1] for namespace, gpus in PODS.items()})
