"""Large dumps in YAML and JSON, a limit on the address space, and `explain -o json` with 10,000 distinct waiters."""

import json
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import msgspec
import yaml

from benchmarks import large_cluster
from benchmarks.measuring import MIB, Figure, command_cost
from gpu_ledger.demo import objects
from gpu_ledger.demo.objects import NVIDIA, Object

YAML_MIB, JSON_MIB, WAITERS = 16, 158, 10_000
ULIMIT_KIB = 1_000_000
_MOST_NODES = 100_000


def _node_by_node() -> Iterator[Object]:
    """Each node, then its pods. One annotation has an emoji, for which Python widens a whole string to 4 bytes."""
    for number in count():
        node = large_cluster.node(number)
        if number == 0:
            node["metadata"]["annotations"] = {"note": "\N{ROCKET}"}
        yield node
        for slot in range(large_cluster.PODS_A_NODE):
            yield large_cluster.pod(slot * _MOST_NODES + number, _MOST_NODES)


def write_dump(path: Path, mib: int) -> None:
    """A List as kubectl writes it, in the format that the file's suffix names."""
    with path.open("wb") as file:
        is_yaml = path.suffix == ".yaml"
        file.write(b"apiVersion: v1\nitems:\n" if is_yaml else b'{"apiVersion": "v1", "items": [\n')
        for position, item in enumerate(map(msgspec.json.encode, _node_by_node())):
            if file.tell() >= mib * MIB:
                break
            if is_yaml:
                file.write(yaml.dump([json.loads(item)], Dumper=yaml.CSafeDumper, allow_unicode=True).encode())
            else:
                file.write(b",\n" * bool(position) + msgspec.json.format(item, indent=4))
        file.write(b"kind: List\n" if is_yaml else b'], "kind": "List"}\n')


def write_waiters(path: Path, waiters: int) -> None:
    """A full cluster with a node for every ten waiters. No two waiters share a workload or their requests."""
    nodes, since = waiters // 10, time.time() - 3600
    items = [large_cluster.node(number) for number in range(nodes)]
    items += (large_cluster.pod(number, nodes) for number in range(nodes * large_cluster.GPUS))
    for number in range(waiters):
        requests = {"cpu": 4, "memory": f"{1024 + number}Mi", NVIDIA: 1 + number % 8}
        items.append(objects.pod(f"team-{number % 100}/waiter-{number}", requests, since - number))
    path.write_bytes(msgspec.json.encode({"kind": "List", "items": items}))


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        for dump, mib, most in (
            (Path(scratch, "dump.yaml"), YAML_MIB, 150),
            (Path(scratch, "dump.json"), JSON_MIB, 3 * JSON_MIB),
        ):
            write_dump(dump, mib)
            what = f"status on {mib} MiB of {dump.suffix[1:].upper()}"
            cost = command_cost("status", f"--from={dump}")
            yield Figure(f"{what}: peak memory", cost.peak_mib, "MiB", most)
            yield Figure(f"{what}: CPU", cost.cpu_seconds, "s")
            limited = command_cost("status", f"--from={dump}", address_space_kib=ULIMIT_KIB)
            yield Figure(f"{what}: exit status under ulimit -v {ULIMIT_KIB}", limited.status, "", 0)

        costs = []
        for waiters in (WAITERS // 10, WAITERS):
            write_waiters(dump := Path(scratch, "waiters.json"), waiters)
            costs.append(command_cost("explain", "-o", "json", f"--from={dump}"))
        small, large = costs
        what = f"explain -o json with {WAITERS:,} distinct waiters"
        yield Figure(f"{what}: peak memory", large.peak_mib, "MiB", 300)
        yield Figure(f"{what}: CPU", large.cpu_seconds, "s")
        yield Figure(f"{what}: growth from a tenth", large.cpu_seconds / small.cpu_seconds, "times", 12)
