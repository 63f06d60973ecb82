"""The process that holds NVML open. A thread stuck in the driver cannot be stopped; a process can.

Usage: python -m gpu_ledger.sources.nvml.helper TIMEOUT [LIBRARY]
"""

import math
import os
import signal
import sys

import msgspec

from gpu_ledger.sources.nvml.reader import Reader


def main(timeout: str, library: str | None = None) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the library prints must not end up in a reply
    reader = Reader(library)
    for _ in sys.stdin.buffer:
        signal.alarm(math.ceil(float(timeout)) + 5)  # ends a hung helper even if the agent is gone
        reading = reader.read()
        signal.alarm(0)
        replies.write(msgspec.json.encode(reading) + b"\n")
        replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
