"""The parts of the web page that only the cluster role has."""

from collections.abc import Sequence

from gpu_ledger.analysis.cluster.pipeline import ClusterAnalysis
from gpu_ledger.analysis.plans.commands import Shell
from gpu_ledger.views.explain import subject
from gpu_ledger.views.explain.answers import Answers
from gpu_ledger.views.explain.text import write_explanation
from gpu_ledger.views.quota_rows import quota_row
from gpu_ledger.views.text.tables import quota_table
from gpu_ledger.views.web.nodes import MOST_NODES
from gpu_ledger.views.web.writer import Block, BlockWriter

MOST_ANSWERS = 10


def explanation(analysis: ClusterAnalysis, shell: Shell) -> Sequence[Block]:
    answers = Answers(analysis, subject.in_namespaces(analysis, ()), shell, MOST_ANSWERS)
    write_explanation(writer := BlockWriter(), answers, MOST_ANSWERS, most_listed=MOST_ANSWERS)
    return writer.blocks


def quotas(analysis: ClusterAnalysis) -> Sequence[Block]:
    """Those that the most work waits for, and then the most wasted."""
    uses, writer = sorted(analysis.quota_uses, key=lambda use: (-use.waiting, -use.wasted)), BlockWriter()
    if uses:
        quota_table(writer, list(map(quota_row, uses[:MOST_NODES])))
    if more := len(uses[MOST_NODES:]):
        writer.paragraph(f"To see the other {more:,}, run gpu-ledger status.")
    return writer.blocks
