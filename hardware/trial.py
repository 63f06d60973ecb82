"""One scenario: loads as made-up pods on one GPU, seen by the agent's own source and analysis, and by nvidia-smi."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpu_ledger.analysis.node.device_ids import Slot, slots_of
from gpu_ledger.analysis.node.step import NodeReport, analyse_node
from gpu_ledger.analysis.pods.resources import GpuResources
from gpu_ledger.demo.objects import NVIDIA, pod
from gpu_ledger.errors import LedgerError
from gpu_ledger.model.gpu import Card, Hardware
from gpu_ledger.model.kubelet import Allocations, Assignment, Device
from gpu_ledger.model.node import NodeFacts
from gpu_ledger.model.pods import Pod
from gpu_ledger.model.states import Durations
from gpu_ledger.sources.kubernetes.kinds.pods import decode_pod
from gpu_ledger.sources.nvml.source import Nvml

_READINGS = 10
_WARM_UP = 2  # readings, since making a CUDA context is work too
_LISTING = 5  # seconds that the driver gets to list a new process
SMI_FIELDS = ("utilization.gpu", "memory.used", "power.draw")


class Load(NamedTuple):
    mib: int = 0  # 0: no process at all
    busy: float = 0
    period: float = 1
    work: str = "kernels"  # or "copies", from the host's memory


class Result(NamedTuple):
    reports: list[NodeReport]
    smi: list[dict[str, float]]  # by field, where it gave a number
    duties: list[float]  # each load's own account of its busy share
    traced: bool  # whether the driver listed each load's process


def read_card(nvml: Nvml, uuid: str) -> Card:
    card = next((card for card in nvml.read() if card.uuid == uuid), None)
    if card is None:
        raise LedgerError(nvml.health.problem or f"NVML no longer lists {uuid}.")
    return card


def run(nvml: Nvml, slot: Slot, loads: Sequence[Load], seconds: float) -> Result:
    resources, name = GpuResources(), slot.device or slot.gpu
    pods = [
        decode_pod(msgspec.json.encode(pod(f"check/load-{n}", {NVIDIA: 1}, 0, "here")), resources)
        for n in range(len(loads))
    ]
    held = tuple(Assignment(p.namespace, p.name, "main", Device(NVIDIA, f"{name}::{n}")) for n, p in enumerate(pods))
    allocations = Allocations(held, frozenset(assignment.device for assignment in held))

    def pids() -> set[int]:
        return {process.pid for process in dict(slots_of(read_card(nvml, slot.gpu)))[slot].processes}

    with ExitStack() as stack:
        workers: list[subprocess.Popen[str] | None] = []
        owners: dict[int, Pod] = {}
        for load, holder in zip(loads, pods, strict=True):
            before = pids()
            workers.append(_start(load, name, stack) if load.mib else None)
            listed_by = time.monotonic() + _LISTING
            while load.mib and not pids() - before and time.monotonic() < listed_by:
                time.sleep(seconds / _READINGS)
            # In a container the driver's PIDs are not ours, so a load is known as the process that came with it.
            owners |= dict.fromkeys(pids() - before, holder)
        traced = len(owners) == sum(map(bool, workers))

        reports, smi, last = [NodeReport()], [], time.monotonic()
        for reading in range(_WARM_UP + _READINGS):
            time.sleep(seconds / _READINGS)
            card = _owned(read_card(nvml, slot.gpu), owners, traced=traced)
            elapsed, last = time.monotonic() - last, time.monotonic()
            if reading >= _WARM_UP:
                facts = NodeFacts(tuple(pods), True, allocations, Hardware((card,)))
                reports.append(analyse_node(reports[-1], facts, resources, time.time(), elapsed, Durations()))
                smi.append(_ask_smi(slot.gpu))
        return Result(reports[1:], smi, [_stop(worker) if worker else 0 for worker in workers], traced)


def _owned(card: Card, owners: dict[int, Pod], *, traced: bool) -> Card:
    processes = tuple(replace(p, owner=owners[p.pid].cgroup_uid) if p.pid in owners else p for p in card.processes)
    parts = card.partitions and tuple(_owned(part, owners, traced=traced) for part in card.partitions)
    return replace(card, processes=processes, partitions=parts, all_listed=traced)


def _start(load: Load, uuid: str, stack: ExitStack) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "hardware.load", *map(str, load)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
    stack.enter_context(worker)
    stack.callback(worker.kill)
    assert worker.stdout
    if worker.stdout.readline() != "ready\n":
        raise LedgerError("the load could not be started, for the reason above.")
    return worker


def _stop(worker: "subprocess.Popen[str]") -> float:
    output, _ = worker.communicate()
    if worker.returncode:
        raise LedgerError("the load stopped early.")
    return float(output)


def _ask_smi(uuid: str) -> dict[str, float]:
    command = ["nvidia-smi", f"--id={uuid}", f"--query-gpu={','.join(SMI_FIELDS)}", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise LedgerError(f"nvidia-smi cannot be run: {error}") from None
    cells = zip(SMI_FIELDS, map(str.strip, output.split(",")), strict=False)
    return {field: float(cell) for field, cell in cells if cell.replace(".", "", 1).isdecimal()}
