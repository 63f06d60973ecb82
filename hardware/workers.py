"""Starts and stops the processes that put a load on a GPU."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import astuple

from gpu_ledger.errors import LedgerError


class Load(Struct, frozen=True):
    mib: int = 0  # 0: no process at all
    busy: float = 0
    period: float = 1
    work: str = "kernels"  # or "copies" from the host's memory, or "bursts" on request


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self._expect("ready", "the load could not be started, for the reason above.")

    def burst(self, seconds: float) -> None:
        print(seconds, file=self._process.stdin, flush=True)
        self._expect("done", "the load stopped early.")

    def stop(self) -> float:
        """Returns the load's own account of its busy share."""
        output, _ = self._process.communicate()
        if self._process.returncode:
            raise LedgerError("the load stopped early.")
        return float(output)

    def _expect(self, line: str, otherwise: str) -> None:
        assert self._process.stdout
        if self._process.stdout.readline() != f"{line}\n":
            raise LedgerError(otherwise)


@contextmanager
def started(load: Load, uuid: str) -> Iterator[Worker]:
    command = [sys.executable, "-m", "hardware.load", *map(str, astuple(load))]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield Worker(process)
        finally:
            process.kill()
