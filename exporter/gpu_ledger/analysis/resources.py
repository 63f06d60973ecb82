"""Which resource names are GPUs."""

import re
from collections.abc import Iterable
from fnmatch import translate

DEFAULT_PATTERNS = (
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "nvidia.com/gpu-[0-9]*gb",  # a slice under MPS partitioning
    "nvidia.com/mig-*",
    "amd.com/gpu",
    "amd.com/?px_nps*",
    # Intel's other names (monitoring, millicores, memory.max, tiles) are not GPUs.
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "gpu.intel.com/dxg",
)


class GpuResources:
    def __init__(self, extra: Iterable[str] = ()) -> None:
        self._pattern = re.compile("|".join(translate(pattern) for pattern in (*DEFAULT_PATTERNS, *extra)))

    def __contains__(self, name: str) -> bool:
        return self._pattern.match(name) is not None
