"""Where are my GPUs now?"""

from dashboards.board import Board
from dashboards.panels import NONE, TO_NODE, Label, Value, chart, data_figure, figure, link, listing
from dashboards.queries import (
    MODEL,
    NAMESPACE,
    NODE,
    SEEN,
    if_all,
    none_unless,
    on_nodes,
    or_zero,
    series,
    supply,
    unless_all,
)
from dashboards.waiting import WAITING_PODS

_WORKLOAD = "cluster, namespace, workload_kind, workload"
_RESOURCE = "cluster, resource"
_MOST = 10
_UNITS = "Units of all resources together: a MIG instance or a time slice counts as one."
# The cluster role's own problems have no node, and matter whichever is chosen.
_BLIND = f"""({on_nodes(":blind_spot")} or {series(":blind_spot", 'node=""')})"""


def _held(stage: str, by: str = "") -> str:
    units = on_nodes(":held_units", NAMESPACE, f'stage="{stage}"')
    return f"sum by ({by}) {units}" if by else f"sum{units}"


def _from_agents(stage: str) -> str:
    """With something reserved and no word from an agent, it is not 0."""
    return f"{_held(stage)} or (0 * {SEEN} unless {_held('reserved')})"


_FIGURES = (
    data_figure(),
    figure("Capacity", f"What the nodes have, healthy or not. {_UNITS}", or_zero(f"sum({supply('capacity')})")),
    figure("Offered", f"What they offer to the scheduler. {_UNITS}", or_zero(f"sum({supply('allocatable')})")),
    figure("Reserved", f"What the scheduler counts for bound pods. {_UNITS}", or_zero(_held("reserved"))),
    figure("Allocated", f"What agents saw the kubelets hand over. {_UNITS}", _from_agents("allocated")),
    figure("Active", f"What agents saw doing work lately. {_UNITS}", _from_agents("active")),
    figure(
        "Use unknown",
        f"Reserved by pods whose use cannot be seen in full. They may well be busy. {_UNITS}",
        or_zero(_held("unknown")),
        texts=NONE,
    ),
    WAITING_PODS,
)

_NOW = f"sum by ({_WORKLOAD}) {on_nodes(':pod_wasting_units', NAMESPACE)}"
_HOURS = f"sum by ({_WORKLOAD}) (sum_over_time({series(':wasted_gpu_hours', NAMESPACE, NODE, MODEL)}[$__range]))"
_WASTERS = listing(
    "Who wastes most",
    f"The {_MOST} workloads that have wasted most GPU-hours in this time range, and the {_MOST} that waste most units "
    "now, idle or stuck. 'none seen' means that the use of some GPUs is not known.",
    f"topk({_MOST}, {_HOURS}) or 0 * topk({_MOST}, {_NOW})",
    _WORKLOAD,
    (
        Label("Namespace", "namespace"),
        Label("Workload", "workload", link("node", namespace="Namespace", workload="Workload")),
        Label("Kind", "workload_kind"),
        Value("Units now", _NOW),
        Value("GPU-hours", _HOURS, decimals=1),
    ),
    empty=none_unless(_held("unknown"), "namespace"),
)

_WAIT = f"{_WORKLOAD}, cause"
_PODS = f"max by ({_WAIT}, pod) ({series('pod_waiting_seconds', NAMESPACE)})"
_WAITERS = listing(
    "Who waits",
    f"The {_MOST} workloads that have waited longest. They have no node yet, so Node and Model do not apply.",
    f"topk({_MOST}, max by ({_WAIT}) ({_PODS}))",
    _WAIT,
    (
        Label("Namespace", "namespace", link("waiting", namespace="Namespace")),
        Label("Workload", "workload"),
        Label("Cause", "cause"),
        Value("Pods", f"count by ({_WAIT}) ({_PODS})"),
        Value("For", f"max by ({_WAIT}) ({_PODS})", "s", 1),
    ),
)

_LEDGER = chart(
    "GPU time by state",
    "In whole cards. With all namespaces chosen, the stack is as high as the number of cards that agents see.",
    "none",
    {
        "{{state}}": f"sum by (state) ({series(':state_gpus', NAMESPACE, MODEL, if_all('node'))}"
        f" or rate({series('gpu_seconds_total', NAMESPACE, NODE, MODEL, unless_all('node'))}[$__rate_interval]) > 0)"
    },
    stacked=True,
)

_UNSEEN = listing(
    "What we cannot see",
    "Up to 100 sources that are down and GPU nodes without an agent. Nothing behind them is ever called idle. "
    "The exporter's log and its own page say why.",
    f"topk(100, {_BLIND})",
    "",
    (Label("Problem", "problem"), TO_NODE),
)

_BY_RESOURCE = listing(
    "From capacity to active, by resource",
    "The figures at the top, in each resource's own units. A question mark is unknown, not zero.",
    f"sum by ({_RESOURCE}) ({supply('capacity')})",
    _RESOURCE,
    (
        Label("Resource", "resource"),
        Value("Capacity", f"sum by ({_RESOURCE}) ({supply('capacity')})"),
        Value("Offered", f"sum by ({_RESOURCE}) ({supply('allocatable')})"),
        Value("Reserved", f"{_held('reserved', _RESOURCE)} or 0 * sum by ({_RESOURCE}) ({supply('capacity')})"),
        *(
            Value(
                stage.capitalize(),
                f"{_held(stage, _RESOURCE)}"
                f" or (0 * sum by ({_RESOURCE}) ({supply('capacity')}) unless {_held('reserved', _RESOURCE)})",
                missing="?",
            )
            for stage in ("allocated", "active")
        ),
    ),
)

_TROUBLE = listing(
    "Nodes in trouble",
    "Up to 100 ways in which nodes' hardware, offers and use disagree. `gpu-ledger doctor` there says more.",
    f"topk(100, {on_nodes(':node_trouble')})",
    "",
    (TO_NODE, Label("Problem", "problem")),
    empty=none_unless(_BLIND, "node"),
)

BOARD = Board(
    "overview",
    "Where the GPUs are now, who wastes them, who waits, and what cannot be seen.",
    (
        (3, [(3, panel) for panel in _FIGURES]),
        (7, [(12, _WASTERS), (12, _WAITERS)]),
        (7, [(15, _LEDGER), (9, _UNSEEN)]),
        (9, [(15, _BY_RESOURCE), (9, _TROUBLE)]),
    ),
)
