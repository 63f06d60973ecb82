"""The answer for a workload that a quota or a queue holds back."""

from collections.abc import Mapping
from functools import cached_property

from gpu_ledger import words
from gpu_ledger.explain.answer import Answer, QuotaHolderRow, names
from gpu_ledger.explain.exemptions import would_start
from gpu_ledger.explain.finding import reason_of
from gpu_ledger.explain.held_back.evidence import QuotaExplanation, QuotaHolder, QuotaHolders
from gpu_ledger.explain.held_back.explainer import QuotaExplainer
from gpu_ledger.explain.held_back.remedies import held_back_steps
from gpu_ledger.explain.held_back.sentences import quota_details, quota_summary
from gpu_ledger.explain.protected import ProtectedRow, Protections
from gpu_ledger.explain.quota_rows import HeldBackWorkload, QuotaRow, held_back_row, quota_row
from gpu_ledger.explain.situation import Situation
from gpu_ledger.explain.tables import requests
from gpu_ledger.explain.waiting.explainer import WaitExplainer
from gpu_ledger.explain.waiting.sentences import contested, may_go_to
from gpu_ledger.plans.commands import Shell
from gpu_ledger.quotas.held_back import REMOVAL_HELPS
from gpu_ledger.quotas.limits import Limit

_MOST_HOLDERS = 10  # for each of what may be thousands of queued workloads


class HeldBackAnswers:
    def __init__(
        self, situation: Situation, explainer: WaitExplainer, protections: Protections, shell: Shell, limit: int | None
    ) -> None:
        self._situation, self._protections, self._shell = situation, protections, shell
        self._limit = limit and min(limit, _MOST_HOLDERS)
        self._explainer = QuotaExplainer(situation.waiting, situation.plans, explainer)
        self._holder_rows: dict[QuotaHolders, list[QuotaHolderRow]] = {}

    def answer(self, workload: HeldBackWorkload) -> Answer:
        work, row, plans = workload.parts[0], held_back_row(workload, self._situation), self._situation.plans
        explanation = self._explainer.explain(work)
        holders, protected = explanation.holders, self._protected(explanation)
        if holders not in self._holder_rows:
            self._holder_rows[holders] = list(map(_holder_row, holders.workloads[: self._limit]))
        too_early = plans.too_early(work.key)
        details = list(quota_details(explanation))
        if rival := plans.planning.contested.get(work.key):
            details.append(contested(rival))
        elif explanation.plan and explanation.plan.rival:
            details.append(may_go_to(explanation.plan.rival))
        limits = {each: None for option in work.options for limit in option.charges for each in limit.path}
        since = "" if row.waiting_seconds is None else f" ({words.duration(row.waiting_seconds)})"
        reason = row.reason if explanation.plan else reason_of(explanation.findings) or row.reason
        why = words.cause(row.cause, reason)
        return Answer(
            work=workload,
            heading=f"{words.workload(*work.key)} waits for {requests(row)}{since}: {why}",
            cause=row.cause,
            reason=reason,
            summary=f"{quota_summary(explanation, protected=bool(protected))} {would_start(too_early)}".strip(),
            details=details,
            held_back=row,
            quotas=[self._quota_rows[limit] for limit in limits if limit in self._quota_rows],
            quota_holders=self._holder_rows[holders],
            holders_total=len(holders.workloads),
            plan=explanation.plan,
            reclaim=names(explanation.reclaim),
            too_early=names(too_early),
            protected=protected,
            next_steps=held_back_steps(explanation, plans, self._shell),
            figures={
                "ahead": explanation.place or 0,
                "gpus_ahead": explanation.gpus_ahead,
                "not_modelled": explanation.not_modelled,
            },
        )

    def _protected(self, explanation: QuotaExplanation) -> list[ProtectedRow]:
        if explanation.work.reason not in REMOVAL_HELPS:
            return []
        named = {holder.pod.key for holder in explanation.reclaim}
        left_out = (holder for holder in explanation.holders.wasters[: self._limit] if holder.pod.key not in named)
        return list(self._protections.among(left_out, explanation.work).values())

    @cached_property
    def _quota_rows(self) -> Mapping[Limit, QuotaRow]:
        return {use.limit: quota_row(use) for use in self._situation.quota_uses}


def _holder_row(holder: QuotaHolder) -> QuotaHolderRow:
    least = holder.pods[-1].summary if holder.pods else None
    return QuotaHolderRow(
        holder.namespace,
        *holder.workload,
        quota=holder.limit.quota.name,
        resource=holder.limit.key.resource,
        units=holder.amount,
        wasted_units=words.tidy(sum(pod.wasted_units for pod in holder.pods if pod.wastes_all)),
        state=least.assessment.state if least else None,
        reason=least.assessment.reason if least else "",
        state_seconds=words.whole(least.seconds) if least else None,
    )
