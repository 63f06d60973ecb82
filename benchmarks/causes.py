"""How long causes and explanations take on a production cluster's shape, and on ten times that.

    .venv/bin/python -m benchmarks.causes FOLDER

FOLDER has the CSV files of the openb trace, from Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), which is
published in hkust-adsl/kubernetes-scheduler-simulator.
"""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from gpu_ledger.analysis.causes import cause_of
from gpu_ledger.analysis.cluster import ClusterReport, analyse_cluster
from gpu_ledger.analysis.demand import Demands
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.cli.main import collect_garbage_rarely
from gpu_ledger.demo import objects
from gpu_ledger.demo.objects import NVIDIA, Object
from gpu_ledger.model import Cause, Cluster, Durations
from gpu_ledger.sources.dump import Dump

WAITING = 1000
RUNS = 7
_MODEL = "nvidia.com/gpu.product"
_Row = dict[str, str]


def place(nodes: list[_Row], pods: list[_Row]) -> list[str]:
    """Each pod's node by first fit, with a share of a GPU as a whole one, or "" if there is no room."""
    free = {node["sn"]: [int(node[key]) for key in ("cpu_milli", "memory_mib", "gpu")] for node in nodes}
    placed = []
    for pod in pods:
        asks, models = [int(pod[key]) for key in ("cpu_milli", "memory_mib", "num_gpu")], pod["gpu_spec"].split("|")
        allowed = (node["sn"] for node in nodes if models == [""] or node["model"] in models)
        name = next((name for name in allowed if all(map(int.__ge__, free[name], asks))), "")
        if name:
            free[name] = list(map(int.__sub__, free[name], asks))
        placed.append(name)
    return placed


def copy_of(nodes: list[_Row], pods: list[_Row], placed: list[str], copy: int, *, unlike: bool) -> Iterator[Object]:
    """The first pods that found no room wait, and the rest have finished. One holder in twenty crash-loops."""
    for node in nodes:
        offers = {"cpu": f"{node['cpu_milli']}m", "memory": f"{node['memory_mib']}Mi", NVIDIA: node["gpu"]}
        yield objects.node(f"{node['sn']}-{copy}", offers, {_MODEL: node["model"]})
    waiting = 0
    for position, (row, on) in enumerate(zip(pods, placed, strict=True)):
        waits = not on and row["num_gpu"] != "0" and waiting < WAITING
        waiting += waits
        memory = int(row["memory_mib"]) * 2**20 + (copy * WAITING + waiting if waits and unlike else 0)
        asks = {"cpu": f"{row['cpu_milli']}m", "memory": memory, NVIDIA: row["num_gpu"]}
        pod = objects.pod(f"team-{copy}/{row['name']}", asks, time.time() - 3600 - position, on and f"{on}-{copy}")
        if row["gpu_spec"]:
            terms = [{"matchExpressions": [{"key": _MODEL, "operator": "In", "values": row["gpu_spec"].split("|")}]}]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
            pod["spec"]["affinity"] = {"nodeAffinity": required}
        if on and position % 20 == 0:
            pod = objects.crash_looping(pod)
        yield pod if on or waits else objects.with_status(pod, phase="Succeeded")


def causes(cluster: Cluster) -> Counter[Cause]:
    found: Counter[Cause] = Counter()
    for demand in Demands(cluster, GpuResources(), time.time(), Durations()).groups:
        found[cause_of(demand, NVIDIA, complete=True)] += len(demand.pods)
    return found


def median_seconds(task: Callable[[], object], runs: int = RUNS) -> float:
    def once() -> float:
        began = time.perf_counter()
        task()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(runs))


def measure(dump: Path) -> dict[str, float]:
    cluster = Dump([str(dump)], GpuResources()).read()
    found = causes(cluster)
    kinds = len(Demands(cluster, GpuResources(), time.time(), Durations()).groups)
    print(
        f"  {len(cluster.nodes)} nodes, {len(cluster.pods)} pods, {found.total()} waiting, of {kinds} kinds:", end=" "
    )
    print(", ".join(f"{count} {cause}" for cause, count in found.most_common()))

    def command(*arguments: str) -> Callable[[], object]:
        line = [sys.executable, "-m", "gpu_ledger", *arguments, f"--from={dump}"]
        return lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    return {
        "causes": median_seconds(lambda: causes(cluster)),
        "cluster role's analysis": median_seconds(
            lambda: analyse_cluster(ClusterReport(), cluster, GpuResources(), time.time(), 2, Durations())
        ),
        **{
            " ".join(line): median_seconds(command(*line), runs=1)
            for line in (["status"], ["explain"], ["explain", "-o", "json"])
        },
    }


def main(folder: Path) -> None:
    collect_garbage_rarely()
    nodes, pods = (
        list(csv.DictReader((folder / name).read_text().splitlines()))
        for name in ("openb_node_list_gpu_node.csv", "openb_pod_list_gpuspec33.csv")
    )
    placed = place(nodes, pods)
    for unlike in (False, True):
        print("No two waiting pods alike" if unlike else "As traced")
        results = []
        for copies in (1, 10):
            items = [item for copy in range(copies) for item in copy_of(nodes, pods, placed, copy, unlike=unlike)]
            with tempfile.TemporaryDirectory() as scratch:
                dump = Path(scratch, "dump.json")
                dump.write_text(json.dumps({"kind": "List", "items": items}))
                del items
                results.append(measure(dump))
        for name, small in results[0].items():
            print(f"  {name:<24} {small:7.3f} s  {results[1][name]:7.3f} s  {results[1][name] / small:4.1f} times")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
