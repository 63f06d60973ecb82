"""MIG through NVML, with and without GPM, and through dcgm-exporter."""

import shutil

import pynvml
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpu_ledger.demo.objects import NVIDIA
from gpu_ledger.server.listener import Server
from gpu_ledger.sources.gpus import dcgm
from tests.rig.host import MIB
from tests.rig.programs import free_port

LARGE, SMALL = "nvidia.com/mig-3g.40gb", "nvidia.com/mig-1g.10gb"
NAMES = ("busy", "parked", "empty")


@pytest.fixture
def driver(bench):
    return bench.nvidia(1)


def partitioned(bench, driver, resources=(LARGE, SMALL, SMALL, SMALL), name=lambda part: part.uuid):
    """3g, 1g, 1g and 1g, which leaves one slice of seven in no instance."""
    parts = driver.partition(driver.gpus[0], 3, 1, 1, 1)
    for resource, part in zip(resources, parts, strict=True):
        bench.offer(resource, name(part))
    uids = [bench.pod(*held) for held in zip(NAMES, resources, map(name, parts), strict=False)]
    driver.run(parts[0], uids[0], 30000, 70)
    driver.run(parts[1], uids[1], 2000, 0)
    return parts


def states(metrics):
    return [state for name in NAMES for state in metrics.states(name)]


@pytest.mark.parametrize(
    "naming",
    [{}, {"resources": [NVIDIA] * 4}, {"resources": [NVIDIA] * 4, "name": lambda part: f"nvidia0/gi{part.instance}"}],
    ids=["mixed", "single", "GKE"],
)
def test_with_gpm_each_instance_has_its_own_activity(bench, driver, naming):
    driver.gpus[0].gpm = True
    parts = partitioned(bench, driver, **naming)

    metrics = bench.after()

    assert states(metrics) == ["active", "idle_loaded", "idle_empty"]
    assert metrics.value("pod_allocated_gpus", gpu=driver.gpus[0].uuid, device=parts[0].uuid) == pytest.approx(
        3 / 7, 1e-5
    )
    assert metrics.by("pod_utilization_ratio", "pod") == {"busy": 0.7}
    assert metrics.by("pod_memory_used_bytes", "pod") == {"busy": 30000 * MIB, "parked": 2000 * MIB}
    assert (metrics.value("gpu_utilization_ratio"), metrics.value("gpu_sm_activity_ratio")) == (0.3, 0.15)
    assert (metrics.value("busy_seconds_total"), metrics.value("pod_idle_seconds", pod="parked")) == (3, 10)
    assert bench.ledger() == {"active": 3 / 7} | dict.fromkeys(
        ("idle_loaded", "idle_empty", "free", "unavailable"), 1 / 7
    )
    assert not metrics.find("gpu_fault")


def test_decoding_is_work_in_an_instance_too(bench, driver):
    driver.gpus[0].gpm = True
    partitioned(bench, driver)[1].percent = {"decode": 8}
    driver.write()

    assert bench.after().value("pod_utilization_ratio", pod="parked") == 0.08


def test_a_whole_card_with_gpm_gives_its_sm_activity(bench, driver):
    driver.gpus[0].gpm = True
    driver.run(driver.gpus[0], None, 900, 80)

    assert bench.after().value("gpu_sm_activity_ratio") == 0.4


def test_without_gpm_no_process_is_idle_and_a_process_is_unknown_and_ends_the_idle_time(bench, driver):
    parts = partitioned(bench, driver)
    metrics = bench.after(100)
    assert states(metrics) == ["unknown/no_utilization", "unknown/no_utilization", "idle_empty"]
    assert (metrics.value("gpu_utilization_ratio"), metrics.value("pod_idle_seconds", pod="empty")) == (None, 100)

    driver.run(parts[2], bench.pods["empty"]["metadata"]["uid"], 500, 0)
    bench.after()
    driver.load(parts[2])

    assert bench.after(70).value("pod_idle_seconds", pod="empty") == 10


@pytest.mark.parametrize("lack", ["host PIDs", "the list"])
def test_an_empty_list_of_processes_proves_nothing_when_it_may_be_incomplete(bench, driver, lack):
    partitioned(bench, driver)
    if lack == "host PIDs":
        shutil.rmtree(bench.host.proc)
    else:
        driver.fail(**{f"nvmlDeviceGetComputeRunningProcesses_v{n}": pynvml.NVML_ERROR_NO_PERMISSION for n in (2, 3)})

    assert states(bench.after()) == ["unknown/no_utilization"] * 3


def test_instances_that_may_not_be_read_are_unknown_with_the_remedy(bench, driver, caplog):
    partitioned(bench, driver)
    driver.fail(nvmlDeviceGetMigDeviceHandleByIndex=pynvml.NVML_ERROR_NO_PERMISSION)

    assert states(bench.after()) == ["unknown/driver_down"] * 3
    assert bench.ledger() == {"unknown": 1}
    assert "NVIDIA_MIG_MONITOR_DEVICES=all" in caplog.text


layouts = st.lists(st.sampled_from([1, 2, 3, 4, 7]), max_size=7).filter(lambda sizes: sum(sizes) <= 7)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.filter_too_much])
@given(st.none() | layouts, st.integers(1, 3), st.integers(0, 5))
def test_repartitioning_needs_no_restart_and_the_ledger_holds_all_through(bench, driver, sizes, replicas, held):
    """One agent lives through all the examples. The plugin always lags behind the driver."""
    [gpu] = driver.gpus
    gpu.instances = None
    parts = [gpu] if sizes is None else driver.partition(gpu, *sizes)
    driver.write()
    bench.after()
    assert bench.gpus == 1

    units = {f"{p.uuid}::{n}": (p.slices or 7) / 7 / replicas for p in parts for n in range(replicas)}
    bench.pods, bench.kubelet.pods, bench.kubelet.healthy = {}, {}, []
    bench.offer(NVIDIA, *units)
    for number, device in enumerate(list(units)[:held]):
        bench.pod(f"pod-{number}", NVIDIA, device)

    shares = list(units.values())
    expected = {"idle_empty": sum(shares[:held]), "free": sum(shares[held:]), "unavailable": 1 - sum(shares)}
    assert bench.ledger() == {state: gpus for state, gpus in expected.items() if gpus > 1e-9}


@pytest.fixture
def exporter(bench):
    """A stand-in dcgm-exporter, to be given rows of labels and fields."""
    with Server("127.0.0.1", 0) as server:

        def publish(gpu, *rows):
            card = {
                "gpu": 0,
                "UUID": gpu.uuid,
                "pci_bus_id": "00000000:41:00.0",
                "device": "nvidia0",
                "modelName": "A100",
            }
            lines = ["# HELP DCGM_FI_DEV_SM_CLOCK SM clock.", 'DCGM_FI_DEV_SM_CLOCK{gpu="0"} 1410']
            for labels, fields in rows:
                text = ",".join(f'{name}="{value}"' for name, value in (card | labels).items())
                lines += [f"DCGM_FI_{name}{{{text}}} {value}" for name, value in fields.items()]
            server.publish(["\n".join([*lines, ""]).encode()], ready=True)

        bench.flags = {"dcgm-url": server.url}
        yield publish
        server.shutdown()


def instance_rows(parts):
    for part, name, active in zip(parts, (*NAMES, ""), (0.7, 0, 0, 0), strict=True):
        labels = {"GPU_I_PROFILE": f"{part.slices}g.10gb", "GPU_I_ID": part.instance}
        used = 12 + sum(tenant[2] for tenant in part.tenants)
        fields = {"PROF_GR_ENGINE_ACTIVE": active, "DEV_FB_USED": used, "DEV_FB_FREE": 9000}
        yield labels | {"namespace": name and "ml", "pod": name, "container": name and "main"}, fields


@pytest.mark.parametrize("nvml", [True, False])
def test_dcgm_exporter_says_what_an_a100s_instances_do(bench, driver, exporter, monkeypatch, caplog, nvml):
    exporter(driver.gpus[0], *instance_rows(partitioned(bench, driver)))
    if not nvml:
        monkeypatch.delenv("LD_LIBRARY_PATH")

    metrics = bench.after()

    assert states(metrics) == ["active", "idle_loaded", "idle_empty"]
    assert metrics.value("pod_allocated_gpus", pod="busy") == pytest.approx(3 / 7, 1e-5)
    assert {s.labels["source"]: s.value for s in metrics.find("source_up")} == dict.fromkeys(
        ["dcgm", "kubelet", "kubernetes", *["nvml"] * nvml], 1
    )
    assert (bench.gpus, metrics.find("gpu_fault"), caplog.text) == (1, [], "")


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"DEV_GPU_UTIL": 0, "DEV_FB_USED": 0}, "idle_empty"),
        ({"DEV_GPU_UTIL": 0, "DEV_FB_USED": 9000}, "idle_loaded"),
        ({"DEV_GPU_UTIL": 0, "DEV_DEC_UTIL": 5}, "active"),
        ({"DEV_GPU_UTIL": 0, "PROF_GR_ENGINE_ACTIVE": 0.02}, "active"),
        ({"DEV_GPU_UTIL": 9223372036854775794, "DEV_ENC_UTIL": 0}, "unknown/no_utilization"),
        ({"DEV_GPU_UTIL": "NaN", "DEV_FB_USED": 0}, "unknown/no_utilization"),
    ],
)
def test_a_whole_card_without_the_driver(bench, driver, exporter, monkeypatch, fields, state):
    [gpu] = driver.gpus
    monkeypatch.delenv("LD_LIBRARY_PATH")
    bench.offer(NVIDIA, gpu.uuid)
    bench.pod("app", NVIDIA, gpu.uuid)
    exporter(gpu, ({}, fields))

    assert bench.after().states("app") == [state]


def test_when_dcgm_exporter_goes_quiet_its_last_word_is_not_kept(bench, driver, exporter, caplog):
    exporter(driver.gpus[0], *instance_rows(partitioned(bench, driver)))
    bench.after()
    exporter(driver.gpus[0])

    metrics = bench.after()

    assert (metrics.states("parked"), metrics.value("source_up", source="dcgm")) == (["unknown/no_utilization"], 0)
    assert "has no DCGM series" in caplog.text


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (None, "Connection refused"),
        (b'DCGM_FI_DEV_GPU_UTIL{UUID="x', "cannot be read"),
        (b"#" * 2**21, "more than 1 MiB"),
    ],
    ids=["nobody there", "cut off", "too large"],
)
def test_a_wrong_dcgm_url_is_named_without_its_password(monkeypatch, body, problem):
    monkeypatch.setattr(dcgm, "MAX_MIB", 1)
    with Server("127.0.0.1", 0) as server:
        server.publish([body], ready=True)
        url = server.url if body else f"http://127.0.0.1:{free_port()}"
        reading = dcgm.Dcgm(url.replace("//", "//me:secret@"), 10).read([])
        server.shutdown()

    assert (reading.cards, problem in reading.problem, "secret" in reading.problem) == ((), True, False)
