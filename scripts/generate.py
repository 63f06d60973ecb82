"""Write every generated file. A test fails when a committed one differs from what this gives."""

import sys

from dashboards.overview import overview_json
from gpu_ledger.errors import LedgerError
from scripts import ROOT, example, reference, rules


def generated() -> dict[str, str]:
    tables = {"docs/metrics.md": reference.metrics_table(), "docs/configuration.md": reference.options_table()}
    return {
        "alerts/rules.yaml": rules.rule_file(),
        "alerts/prometheusrule.yaml": rules.prometheus_rule(),
        "dashboards/overview.json": overview_json(),
        example.DUMP: example.dump(),
    } | {name: reference.with_table((ROOT / name).read_text(), table) for name, table in tables.items()}


if __name__ == "__main__":
    try:
        for name, content in generated().items():
            (ROOT / name).write_text(content)
    except LedgerError as error:
        sys.exit(str(error))
