"""The calls into NVML. Only the helper process imports this."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml

from gpu_ledger.model import Card, Process
from gpu_ledger.sources.nvml.protocol import LIBRARY_NOT_FOUND, Problem, Reading

_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_Handle = Any
# Each engine's buffer of samples, and the call for its present value. The first leaves out the other two.
_ENGINES: tuple[tuple[int, Callable[[_Handle], int]], ...] = (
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

    def read(self) -> Reading:
        self._buffered, self._problem = True, None
        try:
            if self._driver is None:
                if self._library:
                    pynvml.nvmlLib = ctypes.CDLL(self._library)  # pynvml itself only loads it by name
                pynvml.nvmlInit()
                self._driver = _optional(pynvml.nvmlSystemGetDriverVersion) or ""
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
        return Reading(tuple(cards), self._problem, self._buffered)

    def _card(self, handle: _Handle) -> Card:
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        # The older call counts what the driver reserves, hundreds of MiB on a large card, as used.
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        memory = memory or _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        milliwatts = _optional(pynvml.nvmlDeviceGetPowerUsage, handle)
        return Card(
            uuid=uuid,
            model=_optional(pynvml.nvmlDeviceGetName, handle) or "unknown",
            driver=self._driver or "",
            minor=_optional(pynvml.nvmlDeviceGetMinorNumber, handle),
            utilization=self._utilization(handle, uuid),
            memory_used=memory.used if memory else None,
            memory_total=memory.total if memory else None,
            power=None if milliwatts is None else milliwatts / 1000,
            processes=self._processes(handle, uuid),
        )

    def _utilization(self, handle: _Handle, uuid: str) -> float | None:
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
                if error.value not in _ABSENT:
                    self._problem = Problem(error.value, f"cannot read the utilization of {uuid}: {error}")
                    certain = False
                elif main and not percents:
                    certain = False
            if percents:
                busiest = max(busiest, _ratio(percents))
        return busiest if busiest or certain else None

    def _buffer(self, handle: _Handle, uuid: str, buffer: int) -> list[int] | None:
        """The driver's samples since the last reading, which hold the bursts in between. None without a buffer."""
        try:
            samples = self._new((uuid, buffer), lambda since: pynvml.nvmlDeviceGetSamples(handle, buffer, since)[1])
        except pynvml.NVMLError:
            return None
        return [sample.sampleValue.uiVal for sample in samples]

    def _processes(self, handle: _Handle, uuid: str) -> tuple[Process, ...]:
        graphics = _running(handle, "Graphics")
        compute = _running(handle, "Compute") | _running(handle, "MPSCompute")
        percents: defaultdict[int, list[int]] = defaultdict(list)
        samples = _optional(
            self._new, (uuid, None), lambda since: pynvml.nvmlDeviceGetProcessUtilization(handle, since)
        )
        for sample in samples or ():
            if sample.pid and (percent := max(sample.smUtil, sample.encUtil, sample.decUtil)):
                percents[sample.pid].append(percent)
        memory = graphics | compute
        return tuple(
            Process(
                pid,
                graphics_only=pid in graphics and pid not in compute,
                memory=memory.get(pid),
                utilization=_ratio(percents[pid]) if pid in percents else None,
            )
            for pid in sorted({*memory, *percents})
        )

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


def _running(handle: _Handle, kind: str) -> dict[int, int | None]:
    """Memory by PID. An older driver has only the older call."""
    for version in ("v3", "v2"):
        processes = _optional(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}"), handle)
        if processes is not None:
            return {process.pid: process.usedGpuMemory for process in processes}
    return {}


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """A call that fails costs only its own figure."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _ratio(percents: list[int]) -> float:
    return min(sum(percents) / len(percents) / 100, 1)
