"""Nodes and pods from the saved output of kubectl."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.errors import LedgerError
from gpu_ledger.model import Cluster, Health, Node, Pod
from gpu_ledger.sources.documents import parse_yaml, read_text
from gpu_ledger.sources.health import Monitor
from gpu_ledger.sources.kubernetes.decode import UndecodableError, decode_node, decode_pod

log = logging.getLogger(__name__)

MAX_MIB = 1024
_ADVICE = "Make a dump with: kubectl get nodes,pods -A -o json"
_SPACE = re.compile(r"\s*")


class Dump:
    def __init__(self, sources: Sequence[str], resources: GpuResources) -> None:
        nodes: dict[str, Node] = {}
        pods: dict[tuple[str, str], Pod] = {}
        for source in dict.fromkeys(sources):
            try:
                for kind, item in _objects(read_text(source, MAX_MIB)):
                    if kind == "Node":
                        node = decode_node(msgspec.json.encode(item))
                        nodes[node.name] = node
                    elif kind == "Pod":
                        pod = decode_pod(msgspec.json.encode(item), resources)
                        pods[pod.namespace, pod.name] = pod
            except RecursionError:
                raise LedgerError(f"{_name(source)}: it is nested too deeply. {_ADVICE}") from None
            except (LedgerError, UndecodableError, ValueError, TypeError) as error:
                raise LedgerError(f"{_name(source)}: {error}. {_ADVICE}") from None
        names = ", ".join(map(_name, sources))
        if not nodes:
            raise LedgerError(f"{names}: there are no nodes in it. {_ADVICE}")
        if not pods:
            log.warning("%s: there are no pods in it, so nothing shows as reserved. %s", names, _ADVICE)
        self._cluster = Cluster(tuple(nodes.values()), tuple(pods.values()))
        self._monitor = Monitor("dump")
        self._monitor.succeeded()

    @property
    def health(self) -> Health:
        return self._monitor.health

    def read(self) -> Cluster:
        return self._cluster


def _name(source: str) -> str:
    return "standard input" if source == "-" else source


def _objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    start = text.lstrip()[:200]
    if not start:
        raise LedgerError("it is empty")
    if re.match(r"NAME(SPACE)?\s", start):
        raise LedgerError("it is kubectl's table, which leaves out the requests")
    if re.match(r"Name:\s", start):
        raise LedgerError("it is the output of kubectl describe")
    for document in _json_documents(text) if start[0] in "{[" else parse_yaml(text):
        yield from _flatten(document, "")


def _json_documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            cut_off = error.pos >= len(text.rstrip()) or not text.rstrip().endswith(("}", "]"))
            what = "it is cut off, or has text after the JSON" if cut_off else "it is not valid JSON"
            raise LedgerError(f"{what} (line {error.lineno}, column {error.colno})") from None
        yield document


def _flatten(document: Any, implied_kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(document, list):
        for item in document:
            yield from _flatten(item, implied_kind)
        return
    kind = document.get("kind", implied_kind) if isinstance(document, dict) else None
    if not kind or not isinstance(kind, str):
        # kubectl writes keys in alphabetical order, so a YAML List loses its kind when it is cut off.
        raise LedgerError("it is cut off, or holds something that is not a Kubernetes object")
    if kind.endswith("List") and "items" in document:
        yield from _flatten(document["items"] or [], kind.removesuffix("List"))
    elif "/" not in str(document.get("apiVersion")):  # other API groups have kinds called Node too
        yield kind.strip().capitalize(), document
