"""NVIDIA cards, as the node's own dcgm-exporter reports them."""

import http.client
import re
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from gpu_ledger.model import MEMORY_FLOOR, BusCard, Card
from gpu_ledger.sources.gpus.vendor import Reading
from gpu_ledger.sources.web import NoRedirects

MAX_MIB = 32
_KEPT = 5  # seconds. It refreshes its own figures every 30 by default.
_MIB = 2**20
# What each field is divided by.
_FIELDS = {
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1,
    "DCGM_FI_DEV_GPU_UTIL": 100,
    "DCGM_FI_DEV_ENC_UTIL": 100,
    "DCGM_FI_DEV_DEC_UTIL": 100,
    "DCGM_FI_PROF_SM_ACTIVE": 1,
    "DCGM_FI_DEV_FB_USED": 1,
    "DCGM_FI_DEV_FB_FREE": 1,
    "DCGM_FI_DEV_FB_RESERVED": 1,
    "DCGM_FI_DEV_POWER_USAGE": 1,
}
_BLANK = 0x7FFFFFF0  # DCGM's marks for a missing value start here
_FOUR_SLICES = re.compile(r"\bA30\b|RTX PRO 6000")
_PROFILE = re.compile(r"([1-7])g\.")


class _Entity:
    def __init__(self) -> None:
        self.labels: Mapping[str, str] = {}
        self.values: dict[str, float] = {}
        self.containers: set[str] = set()


class Dcgm:
    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/') or '/metrics'}"
        self._timeout = timeout
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), NoRedirects)
        self._last: tuple[float, Reading] | None = None

    def read(self, _: Sequence[BusCard]) -> Reading:
        if self._last is None or self._last[1].problem or time.monotonic() - self._last[0] >= _KEPT:
            self._last = time.monotonic(), self._fetch()
        return self._last[1]

    def _fetch(self) -> Reading:
        advice = "Give --dcgm-url the address of this node's own dcgm-exporter."
        try:
            with self._opener.open(self._url, timeout=self._timeout) as response:
                body = response.read(MAX_MIB * _MIB + 1)
                if len(body) > MAX_MIB * _MIB:
                    return Reading(problem=f"{self._url} gave more than {MAX_MIB} MiB. {advice}")
                if response.length:
                    raise http.client.IncompleteRead(b"")
            cards = parse(body.decode(errors="replace"))
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = error.reason if type(error) is urllib.error.URLError else error
            return Reading(problem=f"{self._url} cannot be read: {cause}. {advice}")
        return Reading(cards, "" if cards else f"{self._url} has no DCGM series about a GPU. {advice}")


def parse(text: str) -> tuple[Card, ...]:
    entities: defaultdict[str, defaultdict[str, _Entity]] = defaultdict(lambda: defaultdict(_Entity))
    for name, labels, value in _samples(text):
        entity = entities[labels["UUID"]][labels.get("GPU_I_ID", "")]
        entity.labels = labels
        entity.values[name] = max(value, entity.values.get(name, 0))  # a shared card is repeated for each pod
        if labels.get("pod"):
            entity.containers.add(f"{labels.get('namespace')}/{labels['pod']}/{labels.get('container')}")
    return tuple(_card(uuid, found) for uuid, found in entities.items())


def _samples(text: str) -> Iterator[tuple[str, Mapping[str, str], float]]:
    wanted = [line for line in text.splitlines() if line.partition("{")[0] in _FIELDS]
    for family in text_string_to_metric_families("\n".join(wanted) + "\n"):
        for sample in family.samples:
            if sample.labels.get("UUID") and 0 <= sample.value < _BLANK:
                yield sample.name, sample.labels, sample.value / _FIELDS[sample.name]


def _card(uuid: str, entities: Mapping[str, _Entity]) -> Card:
    some = next(iter(entities.values()))
    model = some.labels.get("modelName") or "unknown"
    instances = {int(name): entity for name, entity in entities.items() if name.isdecimal() and len(name) < 5}
    whole = _Entity() if instances else some
    slices = {
        name: int(found[1]) if (found := _PROFILE.search(entity.labels.get("GPU_I_PROFILE", ""))) else 1
        for name, entity in instances.items()
    }
    of = max(4 if _FOUR_SLICES.search(model) else 7, sum(slices.values()))
    parts = tuple(
        Card(
            f"{uuid}/gi{name}",
            aliases=(f"{entity.labels.get('device')}/gi{name}", *sorted(entity.containers)),
            # Under MIG the other activity fields are the whole card's, or blank.
            utilization=_at_most_1(entity.values.get("DCGM_FI_PROF_GR_ENGINE_ACTIVE")),
            memory_used=_octets(entity, "USED"),
            housekeeping=max(MEMORY_FLOOR, (_octets(entity, "USED", "FREE") or 0) // 256),
            all_listed=False,
            instance=name,
            share=slices[name] / of,
        )
        for name, entity in sorted(instances.items())
    )
    activity = [whole.values.get(name) for name in list(_FIELDS)[:4]]
    busiest = max(filter(None, activity), default=0)
    domain, _, rest = some.labels.get("pci_bus_id", "").lower().partition(":")
    return Card(
        uuid,
        model,
        driver=some.labels.get("DCGM_FI_DRIVER_VERSION", ""),
        address=f"{domain.lstrip('0'):0>4}:{rest}" if rest else "",
        aliases=tuple(filter(None, [some.labels.get("device")])),
        utilization=_at_most_1(busiest if busiest or activity[:2] != [None, None] else None),
        sm_activity=_at_most_1(whole.values.get("DCGM_FI_PROF_SM_ACTIVE")),
        memory_used=_octets(whole, "USED"),
        memory_total=_octets(whole, "USED", "FREE", "RESERVED") or _octets(whole, "USED", "FREE"),
        power=some.values.get("DCGM_FI_DEV_POWER_USAGE"),
        all_listed=False,
        partitions=parts or None,
    )


def _octets(entity: _Entity, *kinds: str) -> int | None:
    names = [f"DCGM_FI_DEV_FB_{kind}" for kind in kinds]
    return int(sum(entity.values[name] for name in names) * _MIB) if entity.values.keys() >= {*names} else None


def _at_most_1(ratio: float | None) -> float | None:
    return None if ratio is None else min(ratio, 1)
