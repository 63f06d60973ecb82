import subprocess

import pytest
import yaml

from gpu_ledger.errors import LedgerError
from scripts.fetch_tools import find
from scripts.rules import ALERTS, rule_groups
from tests.rig.exporter import run


def promtool(*arguments, **options):
    result = subprocess.run([find("promtool"), *arguments], capture_output=True, text=True, **options)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.usefixtures("monitoring_programs")
class TestWithPromtool:
    @pytest.mark.parametrize("cases", sorted(ALERTS.glob("tests/*.yaml")), ids=lambda path: path.stem)
    def test_rule_cases(self, cases):
        status, output = promtool("test", "rules", cases)
        assert status == 0, output

    def test_the_rule_file_passes_the_linter(self):
        status, output = promtool("check", "rules", "--lint-fatal", ALERTS / "rules.yaml")
        assert status == 0, output

    def test_the_exposition_passes_the_linter(self):
        assert promtool("check", "metrics", input=run("demo", "--once").stdout) == (0, "")


def test_the_prometheus_rule_holds_the_same_rules_as_the_file():
    resource = yaml.safe_load((ALERTS / "prometheusrule.yaml").read_text())

    assert resource["spec"] == yaml.safe_load((ALERTS / "rules.yaml").read_text())


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"idle_alowance": "1h"}, "Did you mean idle_allowance"), ({"bridge": "2"}, "bridge: bad value '2'")],
)
def test_a_wrong_rule_setting_is_refused_by_name(setting, message):
    with pytest.raises(LedgerError, match=message):
        rule_groups(**setting)


def test_a_pattern_with_a_backslash_is_quoted_for_promql():
    assert r'resource=~"amd\\.com/.+"' in "".join(
        rule["expr"] for rule in rule_groups(agent_resources=r"amd\.com/.+")["groups"][0]["rules"]
    )
