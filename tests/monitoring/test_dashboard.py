"""The overview's queries, on a real Prometheus that scrapes the demo."""

import json

import pytest

from scripts import ROOT
from tests.rig.exporter import Exporter
from tests.rig.monitoring import Prometheus
from tests.rig.programs import Programs, eventually

PANELS = {panel["title"]: panel for panel in json.loads((ROOT / "dashboards/overview.json").read_text())["panels"]}


@pytest.fixture(scope="module")
def prometheus(monitoring_programs, tmp_path_factory):
    with Programs(tmp_path_factory.mktemp("dashboard")) as programs:
        yield Prometheus(programs, [Exporter(programs, "demo", "demo").address])


def results(prometheus, title, namespace=".*", node=".*"):
    def fill(expr):
        return expr.replace("$namespace", namespace).replace("$node", node).replace("$__rate_interval", "4s")

    return {target["refId"]: prometheus.query(fill(target["expr"])) for target in PANELS[title]["targets"]}


def table(prometheus, title, **variables):
    """The panel's rows by pod, under its own column names. Each query must give a pod at most one row."""
    names, rows = PANELS[title]["transformations"][1]["options"]["renameByName"], {}
    for ref, series in results(prometheus, title, **variables).items():
        for labels, value in series:
            row = rows.setdefault(labels["pod"], {})
            assert names[f"Value #{ref}"] not in row
            row |= {names[column]: cell for column, cell in (labels | {f"Value #{ref}": value}).items()}
    return rows


def test_the_joined_table(prometheus):
    rows = table(prometheus, "Who holds the GPUs")

    columns = ("Phase", "Requested", "Allocated", "Utilization", "State")
    assert {pod: tuple(row.get(column) for column in columns) for pod, row in rows.items()} == {
        "model-0": ("Running", 1, 1, 0, "failing"),
        "triton-0": ("Running", 1, 1, 0.29, "active"),
        "triton-1": ("Running", 1, 1, 0.57, "active"),
        "triton-2": ("Running", 1, 1, 0.66, "active"),
        "notebook": ("Running", 1, 1, 0, "idle_loaded"),
        "indexer": ("Running", 1, 1, None, "init_only"),
        "transcoder-0": ("Running", 1, 1, 0.35, "active"),
        "embedder": ("Running", 0.5, 0.5, 0.45, "active"),
        "reranker": ("Running", 0.5, 0.5, 0.2, "active"),
        "llm": ("Running", 1, 1, 0.72, "active"),
        "tagger": ("Running", 1, 1, 0, "idle_loaded"),
        "whisper": ("Running", 1, 1, 0.4, "active"),
        "scratch": ("Running", 1, 1, 0, "idle_loaded"),
    }
    assert {pod for pod, row in rows.items() if "Idle for" in row} == {"notebook", "tagger", "scratch"}


def test_the_variables_narrow_the_table(prometheus):
    assert list(table(prometheus, "Who holds the GPUs", namespace="(default|research)", node="gpu-4")) == ["model-0"]


def test_the_waiting_pods(prometheus):
    rows = table(prometheus, "Who waits")

    assert {pod: (row["Workload"], row["Requested"], row["Cause"]) for pod, row in rows.items()} == {
        "triton-3": ("triton", 1, "exhausted"),
        "photos-0": ("photos", 1, "exhausted"),
        "finetune": ("finetune", 1, "not_advertised"),
        "trainer": ("trainer", 1, "claim"),
    }


@pytest.mark.parametrize(
    ("title", "value"),
    [
        ("Offered", 21),
        ("Reserved", 12),
        ("Stuck", 2),
        ("Idle", 1 + 1 / 4 + 1 / 7),
        ("Waiting pods", 4),
        ("Blind spots", 1),
    ],
)
def test_the_headline_figures(prometheus, title, value):
    assert results(prometheus, title) == {"A": [({}, pytest.approx(value))]}


def test_none_idle_reads_as_zero_and_cannot_see_as_missing(prometheus):
    assert results(prometheus, "Idle", node="gpu-4") == {"A": [({}, 0)]}
    assert results(prometheus, "Idle", node="titan") == {"A": []}


def test_the_ledger_stacks_up_to_the_nodes_cards(prometheus):
    def gpus():
        series = results(prometheus, "GPUs by state", node="gpu-4")["A"]
        return {labels["state"]: round(value) for labels, value in series if value}

    assert eventually(lambda: gpus() == {"active": 3, "failing": 1})
