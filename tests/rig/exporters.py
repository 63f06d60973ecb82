"""The series of dcgm-exporter, AMD's exporter and kube-state-metrics, as each kind of scrape stores them."""

import math
import re
import struct
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.rig.history import STALE, remote_write
from tests.rig.wire import field, varint

MIB = 2**20
SCHEMES = ("exported", "honored", "old", "gke", "renamed", "amd")
_RENAMED = {  # by dcgm-exporter 4.9, each with the change of its unit
    "DEV_GPU_UTIL": ("DEV_GPU_UTIL_RATIO", 0.01),
    "DEV_MEM_COPY_UTIL": ("DEV_MEMORY_UTIL_RATIO", 0.01),
    "DEV_DEC_UTIL": ("DEV_DEC_UTIL_RATIO", 0.01),
    "DEV_FB_USED": ("DEV_FB_USED_BYTES", MIB),
    "DEV_FB_FREE": ("DEV_FB_FREE_BYTES", MIB),
    "DEV_POWER_USAGE": ("DEV_BOARD_POWER_WATTS", 1),
    "PROF_GR_ENGINE_ACTIVE": ("PROF_GR_ENGINE_UTIL_RATIO", 1),
}
_POWER = re.compile(r"power_usage|power_watts", re.IGNORECASE)
_AMD = {
    "DEV_GPU_UTIL": "gfx_activity",
    "DEV_MEM_COPY_UTIL": "umc_activity",
    "DEV_FB_USED": "used_vram",
    "DEV_FB_FREE": "free_vram",
    "DEV_POWER_USAGE": "power_usage",
}


def fields(busy=0.0, mib=4000, watts=None, **more):
    """A card's reading under dcgm-exporter's names. A field that is None is not exported."""
    usual = {
        "DEV_GPU_UTIL": round(busy * 100),
        "PROF_GR_ENGINE_ACTIVE": busy,
        "DEV_FB_USED": mib,
        "DEV_FB_FREE": 40000 - mib,
        "DEV_POWER_USAGE": watts or 30 + 40 * busy,
    }
    return {name: value for name, value in (usual | more).items() if value is not None}


def flicker(moment):
    """A factor within 0.1% of 1."""
    return 1 + math.sin(moment) / 1000


class Card(NamedTuple):
    node: str
    index: int
    model: str = "NVIDIA A100"

    @property
    def uuid(self):
        return f"GPU-{self.node}{self.index}"


def gpu_series(scheme, card, holder, reading, **more):
    """Pairs of labels and value. `holder` is a pod's path, or None. `more` are labels."""
    namespace, _, pod = (holder or "/").partition("/")
    container = "main" if holder else ""
    # The exporter's pod has a name that does not give it away.
    target = {"job": "gpus", "instance": f"{card.node}:9400", "namespace": "monitoring", "pod": f"gpus-{card.node}"}
    yield target | {"__name__": "up"} | {k: v for k, v in more.items() if k == "cluster"}, 1
    own = {"gpu": str(card.index), "UUID": card.uuid, "modelName": card.model, "Hostname": card.node}
    named = {"namespace": namespace, "pod": pod, "container": container}
    labels = target | {"container": "exporter"}
    if scheme in ("exported", "renamed"):
        labels |= own | {f"exported_{name}": value for name, value in named.items()}
    elif scheme == "old":  # whose hostname is its container's ID
        labels |= own | {
            "Hostname": f"c0ffee{card.node}",
            "pod_namespace": namespace,
            "pod_name": pod,
            "container_name": container,
        }
    elif scheme == "amd":
        labels |= {"hostname": card.node, "gpu_id": str(card.index), "gpu_partition_id": "0", "card_model": card.model}
    else:
        labels |= own
    if scheme in ("honored", "gke", "amd") and holder:
        labels |= named
    if scheme == "renamed":
        labels["hostname"] = labels.pop("Hostname")
    for name, value in reading.items():
        name, unit = (
            _RENAMED[name] if scheme == "renamed" else (name.replace("GR_ENGINE", "SM") if scheme == "gke" else name, 1)
        )
        if scheme != "amd" or name in _AMD:
            yield (
                labels | more | {"__name__": f"amd_gpu_{_AMD[name]}" if scheme == "amd" else f"DCGM_FI_{name}"},
                value * unit,
            )


def _kube(name, value, **labels):
    return {"__name__": f"kube_{name}", "job": "kube-state-metrics", "instance": "ksm:8080", **labels}, value


def node_series(node, resource, capacity, allocatable=None, **more):
    labels = {"node": node, "resource": re.sub(r"\W", "_", resource), "unit": "integer", **more}
    yield _kube("node_status_capacity", capacity, **labels)
    yield _kube("node_status_allocatable", capacity if allocatable is None else allocatable, **labels)


def pod_series(path, node, resource, units=1, phase="Running", failing="", owner=None, since=None, **more):
    namespace, _, name = path.partition("/")
    pod = {"namespace": namespace, "pod": name, "uid": f"uid-{name}", **more}
    request = {"container": "main", "node": node, "resource": re.sub(r"\W", "_", resource), "unit": "integer"}
    yield _kube("pod_container_resource_requests", units, **pod, **request)
    for each in ("Pending", "Running", "Succeeded"):
        yield _kube("pod_status_phase", int(each == phase), **pod, phase=each)
    if node:
        yield _kube("pod_status_ready", int(phase == "Running" and not failing), **pod, condition="true")
    if failing:
        yield _kube("pod_container_status_waiting_reason", 1, **pod, container="main", reason=failing)
    if owner:
        yield _kube("pod_owner", 1, **pod, owner_kind=owner[0], owner_name=owner[1], owner_is_controller="true")
    if since:
        yield _kube("pod_status_scheduled_time" if node else "pod_created", since, **pod)


def exposition(series):
    """As the exporter itself would serve them to a scrape that honours labels."""
    lines = (
        labels["__name__"]
        + "{"
        + ",".join(f'{k}="{v}"' for k, v in labels.items() if k != "__name__")
        + f"}} {value}\n"
        for labels, value in series
        if labels["__name__"] != "up"
    )
    return "".join(lines).encode()


def write_clusters(prometheus, clusters, scrapes):
    """`clusters` has, by name, a function that gives one scrape's series, or None for a scrape that never happened.

    `scrapes` has that function's argument by the time of each scrape.
    """
    for name, series_at in clusters.items():
        past = Scrapes()
        for moment, argument in scrapes.items():
            if (series := series_at(argument)) is not None:
                past.add([moment], ((labels | {"cluster": name}, value) for labels, value in series))
        past.write(prometheus)


class Scrapes:
    """A past of any length. Prometheus must have been started with LONG_PAST."""

    def __init__(self, *, stale_markers=True, live=True):
        """The power of a `live` exporter flickers, as a real card's does."""
        self._live = live
        self._series, self._stale_markers, self._moments = defaultdict(dict), stale_markers, set()

    def add(self, moments, series):
        """A series that a scrape lacks gets a stale marker. A moment that is never added is a gap without one."""
        self._moments.update(moments)
        for labels, value in series:
            self._series[frozenset(labels.items())].update(dict.fromkeys(moments, value))

    def write(self, prometheus):
        following = dict(pairwise(sorted(self._moments)))
        stamps = {moment: b"\x10" + varint(round(moment * 1000)) for moment in self._moments}
        heads = {moment: field(2, b"\x09" + STALE + stamp)[:3] for moment, stamp in stamps.items()}

        def encoded(labels, values):
            if self._live and _POWER.search(dict(labels)["__name__"]):
                values = {moment: watts * flicker(moment) for moment, watts in values.items()}
            samples = {moment: struct.pack("<d", value) for moment, value in values.items()}
            if self._stale_markers:
                samples |= {after: STALE for t in values if (after := following.get(t)) and after not in values}
            return b"".join([heads[moment] + samples[moment] + stamps[moment] for moment in sorted(samples)])

        remote_write(prometheus, ((dict(labels), encoded(labels, values)) for labels, values in self._series.items()))
