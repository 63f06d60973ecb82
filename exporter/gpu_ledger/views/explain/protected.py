"""Why a holder that wastes its GPUs is not in a workload's plan."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from gpu_ledger import words
from gpu_ledger.analysis.cluster.pipeline import ClusterAnalysis
from gpu_ledger.analysis.diagnosis.cause import Wait
from gpu_ledger.analysis.owners.index import OwnerKey
from gpu_ledger.analysis.plans.candidates import UNREAD_BUDGET, Candidate, Disruptions
from gpu_ledger.analysis.plans.plan import PlanKey
from gpu_ledger.analysis.plans.reclaimable import Holder, Protection
from gpu_ledger.analysis.quotas.held_back import HeldBack
from gpu_ledger.analysis.quotas.templates import UNKNOWN_PRIORITY
from gpu_ledger.model.owners import DisruptionBudget
from gpu_ledger.views.explain.weak_evidence import weak_evidence_text

PodKey = tuple[str, str]

_TEXTS = {
    Protection.STARTING: "It is still starting, and may be downloading an image or a model.",
    Protection.OPTED_OUT: "It has opted out, with the annotation gpu-ledger/idle-allowance.",
    Protection.SHARED_CLAIM: "Other pods share its ResourceClaim, so removing it would free nothing.",
    Protection.RESERVATION: "It is KAI's reservation pod, and holds the GPU for other pods that share it.",
    Protection.WORKING_ELSEWHERE: "It uses a GPU that is not allocated to it.",
    Protection.OWN_WORKLOAD: "It belongs to the waiting workload itself.",
}


class ProtectedRow(Struct, frozen=True):
    namespace: str
    pod: str
    node: str
    reason: Protection
    text: str


class Protections:
    def __init__(self, analysis: ClusterAnalysis) -> None:
        self._analysis = analysis
        self._planned = {holder.pod.key: key for key, plan in analysis.plans.items() for holder in plan.holders}
        # Thousands of waits can list the same holders.
        self._rows: dict[tuple[PodKey, Protection, str], ProtectedRow] = {}

    def of(self, holder: Holder, wait: Wait | HeldBack | None) -> ProtectedRow | None:
        """Without a wait, only what protects the holder whoever waits."""
        return self.among([holder], wait).get(holder.pod.key)

    def among(self, holders: Iterable[Holder], wait: Wait | HeldBack | None) -> dict[PodKey, ProtectedRow]:
        plan, family = (wait.key, self._analysis.owners.family(wait.pod)) if wait else (None, None)
        rows = {}
        for holder in holders:
            key = holder.pod.key
            if not holder.wastes_all or (plan and self._planned.get(key) == plan):
                continue
            if why := self._why(self._analysis.candidates.of(holder), wait, family):
                row = ProtectedRow(*key, holder.pod.node, why[0], why[1] or _TEXTS[why[0]])
                rows[key] = self._rows.setdefault((key, *why), row)
        return rows

    def _why(
        self, candidate: Candidate, wait: Wait | HeldBack | None, family: OwnerKey | None
    ) -> tuple[Protection, str] | None:
        holder, pod, owners = candidate.holder, candidate.pod, self._analysis.owners
        if (wait and wait.gang and pod in wait.gang.bound) or candidate.family == family:
            return Protection.OWN_WORKLOAD, ""
        if holder.protection is Protection.WEAK_EVIDENCE and holder.evidence:
            return holder.protection, weak_evidence_text(holder.evidence)
        if holder.protection:
            return holder.protection, ""
        if working := len(candidate.working) + candidate.unseen:
            owner, example = owners.owner(pod), "".join(f", such as {p.name}" for p in candidate.working[:1])
            return Protection.OTHER_PODS, (
                f"Removing it from {owner.kind} {owner.name} would also stop {words.count(working, 'pod')} that may be "
                f"working{example}."
            )
        if wait and candidate.priority > wait.pod.priority == UNKNOWN_PRIORITY:
            return Protection.PRIORITY, "The waiting workload's PriorityClass was not read, and may be the lower one."
        admitted = owners.kueue_workload(pod) if holder.in_service else None
        if isinstance(wait, HeldBack) and admitted and admitted.priority > wait.priority:
            text = (
                f"Its priority in Kueue is {admitted.priority:,}, and the waiting workload's is only {wait.priority:,}."
            )
            return Protection.PRIORITY, text
        if wait and candidate.priority > wait.pod.priority:
            text = f"Its priority is {candidate.priority:,}, and the waiting pod's is only {wait.pod.priority:,}."
            return Protection.PRIORITY, text
        if wait and (key := self._planned.get(pod.key)):
            return Protection.OTHER_PLAN, f"It is already in the plan for {words.workload(*key)}."
        if budget := self._short_budget(candidate) if wait else Disruptions().exceeded([candidate]):
            return Protection.BUDGET, _budget_text(budget)
        if wait and (key := self._served.get(candidate.family)):
            return Protection.OTHER_PLAN, f"{words.workload(*key)} also waits, and has a plan of its own."
        return None

    def _short_budget(self, candidate: Candidate) -> DisruptionBudget | None:
        """One that does not allow all its reclaimable pods to be removed."""
        if not candidate.guarded:
            return None
        short = (budget for budget, _ in candidate.guarded if self._guarded[budget] > budget.allowed)
        return min(short, key=str, default=None)

    @cached_property
    def _guarded(self) -> Counter[DisruptionBudget]:
        reclaimable = (holder for holder in self._analysis.holders.notable if holder.reclaimable)
        guarded = {entry for holder in reclaimable for entry in self._analysis.candidates.of(holder).guarded}
        return Counter(budget for budget, _ in guarded)

    @cached_property
    def _served(self) -> dict[OwnerKey, PlanKey]:
        analysis = self._analysis
        waiting: list[Wait | HeldBack] = [*analysis.waits, *analysis.held_back]
        return {analysis.owners.family(each.pod): each.key for each in waiting if each.key in analysis.plans}


def _budget_text(budget: DisruptionBudget) -> str:
    if budget is UNREAD_BUDGET:
        return "PodDisruptionBudgets cannot be read, and one may forbid stopping it."
    allowed = f"only {words.count(budget.allowed, 'disruption')}" if budget.allowed else "no disruption"
    return f"The PodDisruptionBudget {budget.name} allows {allowed}."
