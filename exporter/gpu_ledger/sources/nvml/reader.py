"""The calls into NVML. Only the helper process imports this."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml
from msgspec.structs import replace

from gpu_ledger.model import Card, Process
from gpu_ledger.sources.nvml import mig
from gpu_ledger.sources.nvml.calls import ABSENT, Handle, memory_of, optional, running
from gpu_ledger.sources.nvml.gpm import Gpm
from gpu_ledger.sources.nvml.protocol import LIBRARY_NOT_FOUND, MIG_NO_PERMISSION, Problem, Reading

# Each engine's buffer of samples, and the call for its present value. The first leaves out the other two.
_ENGINES: tuple[tuple[int, Callable[[Handle], int]], ...] = (
    (pynvml.NVML_GPU_UTILIZATION_SAMPLES, lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
    (pynvml.NVML_ENC_UTILIZATION_SAMPLES, lambda handle: pynvml.nvmlDeviceGetEncoderUtilization(handle)[0]),
    (pynvml.NVML_DEC_UTILIZATION_SAMPLES, lambda handle: pynvml.nvmlDeviceGetDecoderUtilization(handle)[0]),
)


class Reader:
    def __init__(self, library: str | None) -> None:
        self._library = library
        self._driver: str | None = None
        self._seen: dict[tuple[str, int | None], int] = {}  # the newest sample's time, by card and buffer
        self._buffered = True
        self._problem: Problem | None = None
        self._gpm = Gpm()

    def read(self) -> Reading:
        self._buffered, self._problem = True, None
        first = self._driver is None
        try:
            if first:
                if self._library:
                    pynvml.nvmlLib = ctypes.CDLL(self._library)  # pynvml itself only loads it by name
                pynvml.nvmlInit()
                self._driver = optional(pynvml.nvmlSystemGetDriverVersion) or ""
            count = pynvml.nvmlDeviceGetCount()
        except OSError as error:
            return Reading(problem=Problem(LIBRARY_NOT_FOUND, f"cannot load NVML: {error}"))
        except pynvml.NVMLError as error:
            return Reading(problem=Problem(error.value, f"cannot start NVML: {error}"))

        cards = []
        for index in range(count):
            try:
                cards.append(self._card(pynvml.nvmlDeviceGetHandleByIndex(index)))
            except pynvml.NVMLError as error:
                self._problem = Problem(error.value, f"cannot read GPU {index}: {error}")
        self._gpm.forget_the_rest()
        if first and self._gpm.in_use and any(card.partitions for card in cards):
            return self.read()  # GPM needs two samples
        return Reading(tuple(cards), self._problem, self._buffered)

    def _card(self, handle: Handle) -> Card:
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        used, total = memory_of(handle)
        milliwatts = optional(pynvml.nvmlDeviceGetPowerUsage, handle)
        minor = optional(pynvml.nvmlDeviceGetMinorNumber, handle)
        alias = "" if minor is None else f"nvidia{minor}"
        pci = optional(pynvml.nvmlDeviceGetPciInfo, handle)
        card = Card(
            uuid=uuid,
            model=optional(pynvml.nvmlDeviceGetName, handle) or "unknown",
            driver=self._driver or "",
            address=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.{pci.busId[-1:]}" if pci else "",
            aliases=(alias,) if alias else (),
            memory_used=used,
            memory_total=total,
            power=None if milliwatts is None else milliwatts / 1000,
        )
        if mig.is_enabled(handle):
            return self._partitioned(card, handle, alias)
        utilization = self._utilization(handle, uuid)
        processes, listed = self._processes(handle, uuid)
        busy_units = self._gpm.activity(handle, uuid).multiprocessors
        return replace(card, utilization=utilization, sm_activity=busy_units, processes=processes, all_listed=listed)

    def _partitioned(self, card: Card, handle: Handle, alias: str) -> Card:
        try:
            parts = mig.instances(handle, alias, self._gpm)
        except pynvml.NVMLError as error:
            code = MIG_NO_PERMISSION if error.value == pynvml.NVML_ERROR_NO_PERMISSION else error.value
            self._problem = Problem(code, f"cannot read the MIG instances of {card.uuid}: {error}")
            return replace(card, partitions=())
        self._buffered &= all(part.utilization is not None for part in parts)
        busy = [part.sm_activity * part.share for part in parts if part.sm_activity is not None]
        sizes = [part.memory_used for part in parts if part.memory_used is not None]
        return replace(
            card,
            partitions=parts,
            sm_activity=sum(busy) if parts and len(busy) == len(parts) else None,
            memory_used=sum(sizes) if parts and len(sizes) == len(parts) else card.memory_used,
        )

    def _utilization(self, handle: Handle, uuid: str) -> float | None:
        """Zero only when every engine that the card has could be read."""
        busiest, certain = 0.0, True
        for buffer, present in _ENGINES:
            main = buffer == pynvml.NVML_GPU_UTILIZATION_SAMPLES
            percents = self._buffer(handle, uuid, buffer)
            try:
                if not percents or not any(percents):
                    now = present(handle)
                    self._buffered &= percents is not None or not main
                    percents = [now]
            except pynvml.NVMLError as error:
                if error.value not in ABSENT:
                    self._problem = Problem(error.value, f"cannot read the utilization of {uuid}: {error}")
                    certain = False
                elif main and not percents:
                    certain = False
            if percents:
                busiest = max(busiest, _ratio(percents))
        return busiest if busiest or certain else None

    def _buffer(self, handle: Handle, uuid: str, buffer: int) -> list[int] | None:
        """The driver's samples since the last reading, which hold the bursts in between. None without a buffer."""
        try:
            samples = self._new((uuid, buffer), lambda since: pynvml.nvmlDeviceGetSamples(handle, buffer, since)[1])
        except pynvml.NVMLError:
            return None
        return [sample.sampleValue.uiVal for sample in samples]

    def _processes(self, handle: Handle, uuid: str) -> tuple[tuple[Process, ...], bool]:
        """With whether that is all of them."""
        graphics, clients = running(handle, "Graphics") or {}, running(handle, "MPSCompute") or {}
        compute = (listed := running(handle, "Compute")) or {}
        compute |= clients
        percents: defaultdict[int, list[int]] = defaultdict(list)
        samples = optional(self._new, (uuid, None), lambda since: pynvml.nvmlDeviceGetProcessUtilization(handle, since))
        for sample in samples or ():
            if sample.pid and (percent := max(sample.smUtil, sample.encUtil, sample.decUtil)):
                percents[sample.pid].append(percent)
        memory = graphics | compute
        processes = tuple(
            Process(
                pid,
                graphics_only=pid in graphics and pid not in compute,
                memory=memory.get(pid),
                utilization=_ratio(percents[pid]) if pid in percents else None if samples is None else 0,
                mps=pid in clients,
            )
            for pid in sorted({*memory, *percents})
        )
        return processes, listed is not None

    def _new(self, key: tuple[str, int | None], fetch: Callable[[int], list[Any]]) -> list[Any]:
        since = self._seen.get(key, 0)
        if since > (time.time() + 1) * 1e6:
            since = 0  # the clock was set back, and asking for later samples would hide all work
        try:
            samples = fetch(since)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:  # which only means that there are none
                raise
            samples = []
        self._seen[key] = max((sample.timeStamp for sample in samples), default=since)
        return samples


def _ratio(percents: list[int]) -> float:
    return min(sum(percents) / len(percents) / 100, 1)
