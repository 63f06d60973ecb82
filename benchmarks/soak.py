"""Twenty minutes of churn and random faults on a real control plane, and then the same answers as fresh processes."""

import contextlib
import random
import statistics
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import Any

from benchmarks.measuring import Figure, memory, workplace
from tests.rig.control_plane import ControlPlane, pod_path
from tests.rig.exporter import Exporter, Metrics, run
from tests.rig.faults import FAULTS
from tests.rig.gpu_node import GpuNode, manifest
from tests.rig.nvml import compile_library
from tests.rig.proxy import Proxy

MINUTES = 20
_NODES, _PODS = 3, 60
# So that series and clocks come and go many times over.
_SETTINGS = "--counter-retention=1m", "--source-timeout=3s"
_HISTORY = ("_total", "_bucket", "_count", "_sum", "_seconds")  # counters and clocks, which a fresh process lacks


def measure() -> Iterator[Figure]:
    with workplace() as programs, ExitStack() as stack:
        plane, library = ControlPlane(programs), compile_library(programs.folder)
        proxy = stack.enter_context(closing(Proxy(plane)))
        nodes = [stack.enter_context(closing(GpuNode(plane, f"node-{n}", 8))) for n in range(_NODES)]
        flags = f"--kubeconfig={proxy.kubeconfig}", *_SETTINGS
        exporters = {"cluster role": Exporter(programs, "cluster", "cluster", *flags)}
        exporters |= {
            n.name: n.agent(programs, proxy.kubeconfig, library, *_SETTINGS, "--active-window=2s") for n in nodes
        }

        done, made = threading.Event(), Counter[str]()
        churn = threading.Thread(target=_churn, args=(plane, done, made), daemon=True)
        churn.start()
        chance, end, sizes = random.Random(8), time.monotonic() + 60 * MINUTES, []
        while time.monotonic() < end:
            name = chance.choice(list(FAULTS))
            with FAULTS[name][1](SimpleNamespace(plane=plane, proxy=proxy, node=chance.choice(nodes))):
                time.sleep(chance.uniform(1, 12))
            made["faults"] += 1
            time.sleep(chance.uniform(3, 15))
            sizes.append({name: memory(exporter.process.pid) for name, exporter in exporters.items()})
            proxy.queries.clear()
        done.set()
        churn.join()

        yield from (Figure(f"{name.capitalize()} in {MINUTES} minutes", count, "") for name, count in made.items())
        quarter = len(sizes) // 4
        for name in exporters:
            early, late = (
                statistics.median(s[name] for s in part) for part in (sizes[quarter:][:quarter], sizes[-quarter:])
            )
            yield Figure(
                f"{name}: memory in the last quarter, {late:.1f} MiB, over the second", late / early, "times", 1.05
            )
        for exporter in exporters.values():
            exporter.until(lambda metrics: all(sample.value for sample in metrics.find("source_up")))
        time.sleep(15)
        fresh = [run("cluster", "--once", f"--kubeconfig={plane.admin}")]
        fresh += [run("node", "--once", *n.flags(plane.admin), env=n.environment(library)) for n in nodes]
        for (name, exporter), result in zip(exporters.items(), fresh, strict=True):
            ours, theirs = _present(exporter.scrape()), _present(Metrics(result.stdout))
            print(*sorted(ours ^ theirs), sep="\n", end="", file=sys.stderr)
            yield Figure(f"{name}: of {len(theirs)} series, those unlike a fresh process's", len(ours ^ theirs), "", 0)


def _churn(plane: Any, done: threading.Event, made: Counter[str]) -> None:
    chance, pods = random.Random(8), deque[Any]()
    while not done.wait(0.1):
        with contextlib.suppress(OSError, AssertionError):  # while the API server is down
            if len(pods) >= _PODS:
                with contextlib.suppress(AssertionError):  # it has gone already
                    plane.call("DELETE", pod_path(pods[0]))
                pods.popleft()
            image, gpus = chance.choice(["busy", "idle", "crashing", "unpullable"]), chance.choice([0, 0, 1, 1, 2])
            pods.append(plane.create(manifest(f"team-{chance.randrange(5)}/p{chance.getrandbits(48):x}", image, gpus)))
            made["pods"] += 1


def _present(metrics: Any) -> set[tuple[object, ...]]:
    gauges = {(s.name, *s.labels.values(), s.value) for s in metrics.samples if not s.name.endswith(_HISTORY)}
    return gauges | {(s.name, *s.labels.values()) for s in metrics.find("pod_waiting_seconds")}
