"""Which resource names are GPUs."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import translate
from functools import lru_cache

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


@lru_cache(maxsize=1024)
def resembles_a_gpu(name: str) -> bool:
    """For a name that no node has: whether it is likely to be a GPU's, misspelt."""
    name = name[:100].lower()
    return "gpu" in name or bool(get_close_matches(name, (*DEFAULT_PATTERNS, "nvidia.com/mig-1g.5gb"), cutoff=0.85))
