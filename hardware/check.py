"""Run known loads on an unused NVIDIA GPU, and compare our states and figures with them and with nvidia-smi."""

import argparse
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gpu_ledger.analysis.node.activity import is_occupied
from gpu_ledger.analysis.node.device_ids import Slot, slots_of
from gpu_ledger.errors import LedgerError
from gpu_ledger.model.gpu import Card
from gpu_ledger.model.states import State
from gpu_ledger.sources.nvml.source import Nvml
from gpu_ledger.sources.procfs import Procfs
from hardware import trial
from hardware.trial import Load, Result

_MIB = 2**20
_MEMORY = 512
_CONTEXT = 1536  # MiB, the most that a CUDA context is expected to add
_POINTS = 12  # of utilization, since the driver itself only samples


class Row(NamedTuple):
    figure: str
    ours: str
    expected: str
    ok: bool | None  # None: there is nothing to compare


def scenarios(seconds: float) -> dict[str, Sequence[Load]]:
    half = Load(_MEMORY, 0.05, 0.1)
    return {
        "idle": [Load()],
        "memory": [Load(_MEMORY)],
        "duty": [half],
        "bursts": [Load(_MEMORY, 0.05, seconds / 4)],
        "short": [Load(_MEMORY, 0.001, seconds / 20)],
        "copies": [Load(_MEMORY, 0.1, 0.1, "copies")],
        "two": [half, Load(_MEMORY)],
    }


def compare(loads: Sequence[Load], result: Result, slot: Slot) -> Iterator[Row]:
    parts = [report.inventory.slots[slot] for report in result.reports]
    # Only an instance without GPM is allowed to have no figure.
    measurable = not slot.device or any(part.utilization is not None for part in parts)
    by_process = result.traced and not slot.device
    for number, (load, duty) in enumerate(zip(loads, result.duties, strict=True)):
        holdings = [report.holdings[number] for report in result.reports]
        # A burst may take a while to come. An idle holder must be seen as such at every reading.
        states = {holding.assessment.state for holding in holdings[len(holdings) // 2 if load.busy else 0 :]}
        if not measurable or (len(loads) > 1 and not by_process):
            expected = State.UNKNOWN
        else:
            expected = State.ACTIVE if load.busy else State.IDLE_LOADED if load.mib else State.IDLE_EMPTY
        yield Row(f"state of pod {number}", ", ".join(sorted(states)), expected, states == {expected})
        if expected is not State.UNKNOWN and load.work == "kernels":  # a copy has no duty cycle to compare
            percent = _mean((holding.utilization for holding in holdings), 100)
            yield _near(f"utilization of pod {number}, %", percent, 100 * duty, _POINTS, "the load")
        if result.traced:
            room = _CONTEXT / 2 if load.mib else 0
            mib = _mean((holding.memory for holding in holdings), 1 / _MIB)
            yield _near(f"memory of pod {number}, MiB", mib, load.mib + room, room, "the load and a context")

    cards = [report.inventory.cards[slot.gpu] for report in result.reports]
    smi = {field: _mean(sample.get(field) for sample in result.smi) for field in trial.SMI_FIELDS}
    percent, mib = (
        _mean((card.utilization for card in cards), 100),
        _mean((card.memory_used for card in cards), 1 / _MIB),
    )
    yield _near("utilization of the GPU, %", percent, smi["utilization.gpu"], _POINTS, "nvidia-smi")
    yield _near("memory of the GPU, MiB", mib, None if slot.device else smi["memory.used"], 64, "nvidia-smi")
    yield _near(
        "power, W",
        _mean(card.power for card in cards),
        smi["power.draw"],
        5 + 0.2 * (smi["power.draw"] or 0),
        "nvidia-smi",
    )


def _mean(values: Iterable[float | None], scale: float = 1) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) * scale if known else None


def _near(figure: str, ours: float | None, theirs: float | None, tolerance: float, source: str) -> Row:
    shown = "absent" if ours is None else f"{ours:.1f}"
    if theirs is None:
        return Row(figure, shown, f"nothing from {source}", None)
    return Row(
        figure,
        shown,
        f"{theirs:.1f} +/- {tolerance:.0f} by {source}",
        ours is not None and abs(ours - theirs) <= tolerance,
    )


def choose(nvml: Nvml, wanted: str | None) -> tuple[Card, Slot]:
    cards = nvml.read()
    if not cards:
        raise LedgerError(nvml.health.problem)
    for card in cards:
        for slot, part in slots_of(card):
            if wanted in (None, *slot) and not is_occupied(part) and not part.utilization:
                return card, slot
    raise LedgerError(
        f"there is no unused GPU{f' called {wanted}' if wanted else ''}, and a load would disturb its users."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python3 dev.py hardware", description=__doc__)
    parser.add_argument("--gpu", metavar="UUID", help="the GPU or MIG instance; by default the first that is unused")
    parser.add_argument("--seconds", type=int, default=20, choices=range(1, 301), metavar="N", help="for each load")
    parser.add_argument("--only", action="append", choices=list(scenarios(1)), help="just this load; repeatable")
    options = parser.parse_args(arguments)
    logging.disable()  # a source's problem is raised below
    wrong = 0
    with closing(Nvml(None, Procfs(Path("/proc")), Path("/sys"), timeout=20)) as nvml:
        card, slot = choose(nvml, options.gpu)
        print(f"{card.model}, driver {card.driver}, {slot.device or slot.gpu}")
        for name, loads in scenarios(options.seconds).items():
            if name not in (options.only or [name]):
                continue
            result = trial.run(nvml, slot, loads, options.seconds)
            print(f"\n{name}{'' if result.traced else ' (the driver does not list these processes here)'}")
            for row in compare(loads, result, slot):
                verdict = {True: "ok", False: "WRONG", None: "-"}[row.ok]
                print(f"  {verdict:<7}{row.figure:<30}{row.ours:<14} expected {row.expected}", flush=True)
                wrong += row.ok is False
    print(f"\n{wrong} wrong." if wrong else "\nAll agree.")
    return int(bool(wrong))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LedgerError as error:
        sys.exit(f"The hardware check cannot run: {error}")
