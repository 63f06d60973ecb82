"""The rule file and the PrometheusRule, from alerts/rules.yaml.in and alerts/settings.yaml."""

import json
import re
import string
from typing import Any

import yaml

from gpu_ledger.cli.settings import suggest
from gpu_ledger.cli.values import duration
from gpu_ledger.errors import LedgerError
from gpu_ledger.metrics.catalogue import HOLDING
from gpu_ledger.sources.documents import parse_yaml, read_text
from scripts import ROOT

ALERTS = ROOT / "alerts"
HEADER = "# Generated from rules.yaml.in and settings.yaml by: python3 dev.py generate\n"
# Mostly how an annotation's query finds the series of its own alert. %q keeps a name from being read as PromQL.
_SNIPPETS = {
    "this_workload": "cluster=%q, namespace=%q, workload_kind=%q, workload=%q",
    "its_labels": "$labels.cluster $labels.namespace $labels.workload_kind $labels.workload",
    "this_node": "cluster=%q, node=%q",
    "its_node": "$labels.cluster $labels.node",
    "holding": ", ".join(("cluster", *HOLDING)),
}
_DURATION = re.compile(r"(?=.)([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?")


class _Template(string.Template):
    delimiter = "@"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def rule_groups(**overrides: str) -> dict[str, Any]:
    source = (ALERTS / "rules.yaml.in").read_text()
    template = _Template(source[source.index("groups:") :])
    wanted = set(template.get_identifiers()) - {*_SNIPPETS, "idle_allowance_seconds"}
    try:
        documents = parse_yaml(read_text(str(ALERTS / "settings.yaml"), 1))
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise LedgerError("expected lines of `key: value`")
        settings = documents[0] | overrides
        _check(settings, wanted)
    except LedgerError as error:
        raise LedgerError(f"alerts/settings.yaml: {error}") from None
    as_promql = {
        "idle_allowance_seconds": f"{duration(settings['idle_allowance']):.0f}",
        "agent_resources": json.dumps(settings["agent_resources"]),
    }
    return dict(yaml.safe_load(template.substitute(settings | _SNIPPETS | as_promql)))


def _check(settings: dict[str, Any], wanted: set[str]) -> None:
    for key, value in settings.items():
        if key not in wanted:
            raise LedgerError(f"unknown key {key!r}.{suggest(str(key), wanted)}")
        if not isinstance(value, str):
            raise LedgerError(f"{key}: expected a single value")
        if key != "agent_resources" and not _DURATION.fullmatch(value):
            raise LedgerError(f"{key}: bad value {value!r}: expected a duration such as 90s, 5m or 1h30m")
    if missing := wanted - settings.keys():
        raise LedgerError(f"{min(missing)} is missing")


def rule_file(**overrides: str) -> str:
    return _dump(rule_groups(**overrides))


def prometheus_rule() -> str:
    return _dump(
        {
            "apiVersion": "monitoring.coreos.com/v1",
            "kind": "PrometheusRule",
            "metadata": {
                "name": "gpu-ledger",
                "namespace": "gpu-ledger",
                "labels": {"app.kubernetes.io/name": "gpu-ledger"},
            },
            "spec": rule_groups(),
        }
    )


def _dump(content: dict[str, Any]) -> str:
    return HEADER + yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=120)
