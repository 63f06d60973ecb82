import json

import pytest
import yaml

from gpu_ledger.demo.objects import NVIDIA, node, waiting, with_status
from gpu_ledger.errors import LedgerError
from gpu_ledger.sources.dump import Dump
from gpu_ledger.sources.kubernetes.quantity import amount
from tests.rig.exporter import Metrics, run
from tests.rig.simulation import RESOURCES, holder, waiter

ITEMS = [node("a", {NVIDIA: 1}, {"count": "1"}), with_status(holder(), waiting("main", "CrashLoopBackOff")), waiter()]
LIST = {"apiVersion": "v1", "items": ITEMS, "kind": "List"}
JSON, YAML = json.dumps(LIST, indent=2), yaml.dump(LIST)
STRANGERS = [{"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "a"}}, {"kind": "Service"}]
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.fixture
def read(tmp_path):
    def load(*contents):
        paths = [tmp_path / f"dump{index}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Dump([str(path) for path in paths], RESOURCES).read()

    return load


FORMS = {
    "YAML": [YAML],
    "YAML documents": [yaml.dump_all(ITEMS)],
    "YAML without quotes": [YAML.replace("'", "")],
    "JSON documents": ["\n".join(map(json.dumps, ITEMS))],
    "a JSON array": [json.dumps(ITEMS)],
    "PowerShell": [JSON.replace("\n", "\r\n").encode("utf-16")],
    "UTF-16 without a mark": [YAML.encode("utf-16-le")],
    "Notepad": [YAML.replace("\n", "\r\n").encode("utf-8-sig")],
    "pasted from a ticket": ["```yaml\n" + YAML.replace("  ", "\xa0 ") + "```\n"],
    "typed in the wrong case": [YAML.replace("kind: Pod", "kind: pod").replace("v1", "V1")],
    "several files that overlap": [json.dumps(ITEMS[1]), YAML],
    "other kinds": [json.dumps(LIST | {"items": ITEMS + STRANGERS})],
    "a raw PodList": [
        json.dumps(ITEMS[0]),
        json.dumps({"kind": "PodList", "items": [{k: v for k, v in pod.items() if k != "kind"} for pod in ITEMS[1:]]}),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cluster(read, form):
    assert read(*FORMS[form]) == read(JSON)


WRONG = {
    "it is empty": " \n",
    "it is cut off, or has text after": JSON[:-200],
    "it is cut off, or holds something": YAML[: YAML.index("kind: List")],
    "it is not valid JSON (line 2": '{"a":\n,}',
    "it is kubectl's table": "NAME     STATUS   ROLES\nnode/a   Ready    <none>\n",
    "it is the output of kubectl describe": "Name:    a\nRoles:   <none>\n",
    "there are no nodes": json.dumps(ITEMS[1:]),
    "cannot read the pod 'ml/next': 'nvidia.com/gpu' has the amount 'one'": json.dumps([ITEMS[0], waiter(gpus="one")]),
    "it is not text": b"\x1f\x8b\x08\x00\x00\x00",
    "nested too deeply": "[" * 100_000,
    "nested more than 100 deep": "a: " + "[" * 101 + "]" * 101,
    "nest": "a: " + "[" * 100_000,  # in our words or, if it gets there first, the YAML library's
    "aliases expand": BOMB,
    "aliases expand to more": "&a [*a]",
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_dump_is_refused_with_the_cause_and_the_command(read, message):
    with pytest.raises(LedgerError, match=r"dump0: .*kubectl get nodes,pods -A -o json") as refusal:
        read(WRONG[message])

    assert message in str(refusal.value)


def test_from_standard_input_with_names_that_need_escaping():
    name = 'x"} 1\nforged{a="\\'

    result = run("cluster", "--once", "--from", "-", input=json.dumps([*ITEMS[:2], waiter(name)]))

    metrics = Metrics(result.stdout)
    assert result.returncode == 0
    assert metrics.value("pod_stuck_units", pod="app", state="failing") == 1
    assert metrics.by("node_shortfall_units", "waiting_workload") == {name: 1}


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("cpu", "250m", 250),
        ("cpu", 0.1, 100),
        ("cpu", ".5", 500),
        ("cpu", "100u", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        (NVIDIA, "1k", 1000),
        (NVIDIA, "2000m", 2),
        (NVIDIA, 2, 2),
    ],
)
def test_quantity(resource, quantity, expected):
    assert amount(resource, quantity) == expected


@pytest.mark.parametrize("quantity", ["", "-1", "1K", "1 Gi", "1e999999999", "NaN"])
def test_not_a_quantity(quantity):
    with pytest.raises(ValueError, match="not a quantity"):
        amount("memory", quantity)
