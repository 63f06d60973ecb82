"""Who waits, why, and who is in their way?"""

from dashboards.board import Board
from dashboards.panels import NONE, TO_NODE, Label, Value, chart, data_figure, figure, listing
from dashboards.queries import HELD, NAMESPACE, SEEN, SUPPLY, joined, labelled, on_nodes, or_zero, series, supply

_MOST = 100
_POD = "cluster, namespace, pod, resource"
_RESOURCE = "cluster, resource"
_NO_NODE = "They have no node yet, so Node and Model do not apply."
_WAITING = series("pod_waiting_seconds", NAMESPACE)
_ASKED = f"""max by ({_POD}) ({series("pod_requested_units", NAMESPACE, 'node=""')})"""
_QUEUE = "cluster, namespace, workload_kind, workload, resource, queue"
_QUEUED = f"max by ({_QUEUE}) ({series('workload_queued_units', NAMESPACE)})"
_FREE = f"clamp_min({supply('allocatable')} - {supply('reserved')}, 0)"

# A node's shortfall names only the workload nearest to fitting. Others that want the same resource wait behind it.
_SHORTFALL = f"({on_nodes(':node_shortfall_units')} and on ({_RESOURCE}) {_WAITING})"
_RECLAIMABLE = f"(max by ({HELD}) ({series(':pod_in_the_way_units')}) and on ({SUPPLY}) {_SHORTFALL})"

WAITING_PODS = figure(
    "Waiting pods",
    f"GPU pods that are queued or cannot be scheduled. {_NO_NODE}",
    or_zero(f"count(group by (cluster, namespace, pod) ({_WAITING}))"),
    texts=NONE,
)
_FIGURES = (
    (4, data_figure()),
    (5, WAITING_PODS),
    (5, figure("Longest wait", f"Among those pods. {_NO_NODE}", or_zero(f"max({_WAITING})"), "s", NONE)),
    (
        5,
        figure(
            "Reclaimable pods in the way",
            "Holders below that are known to waste all their GPUs, past any allowance.",
            or_zero(f"count(group by (cluster, namespace, pod) {_RECLAIMABLE})"),
            texts=NONE,
        ),
    ),
    (
        5,
        figure(
            "Units queued without pods",
            "Held back by Kueue, before any pod exists.",
            or_zero(f"sum({_QUEUED})"),
            texts=NONE,
        ),
    ),
)

_WAITERS = listing(
    "Who waits, and why",
    f"The {_MOST} pods that have waited longest. {_NO_NODE} `gpu-ledger explain NAMESPACE/POD` says what to do.",
    joined(f"topk({_MOST}, max by ({_POD}, cause) ({_WAITING}))", "who", "/", "namespace", "pod"),
    _POD,
    (
        Label("Pod", "who"),
        Label("Cause", "cause"),
        Value("For", f"max by ({_POD}) ({_WAITING})", "s", 1),
        Value("Units", _ASKED),
        Label("Resource", "resource"),
    ),
)

_KEPT_OUT = joined(_SHORTFALL, "waiter", "/", "waiting_namespace", "waiting_workload")
_THERE = f"({series(':pod_state')} * on ({SUPPLY}) group_left (waiter) {_KEPT_OUT} ^ 0)"
_RANKED = " or ".join(
    (
        labelled(f"3 * {_THERE} and on ({HELD}) {_RECLAIMABLE}", "reclaimable", "yes"),
        f"on ({HELD}) 2 * ({_THERE} and on ({HELD}) {series(':pod_wasting_units')})",
        f"on ({HELD}) {_THERE}",
    )
)
_HOLDERS = listing(
    "Holders in their way",
    f"Up to {_MOST} holders, of any namespace and the most wasteful first, on nodes where their leaving would let a "
    "waiting pod in. Only those marked reclaimable are known to be safe to remove. Each node names the one workload "
    "that is nearest to fitting there, which may be of another namespace than the chosen one.",
    joined(f"topk({_MOST}, {_RANKED})", "who", "/", "namespace", "pod"),
    HELD,
    (
        Label("Holder", "who"),
        Label("State", "state"),
        Label("Reclaimable", "reclaimable"),
        Label("Keeps out", "waiter"),
        TO_NODE,
        Value("Units", f"max by ({HELD}) ({series('pod_requested_units')} or {series('pod_stuck_units')})"),
        Label("Reason", "reason"),
    ),
)

_FRAGMENTS = listing(
    "Free, and how scattered",
    "A pod needs all its units on one node. Where enough are free in all and no node has the largest request, "
    "the GPUs are fragmented. Nodes that a pod's selector or tolerations rule out still count here.",
    f"sum by ({_RESOURCE}) ({_ASKED}) or 0 * sum by ({_RESOURCE}) ({_FREE})",
    _RESOURCE,
    (
        Label("Resource", "resource"),
        Value("Free in all", f"sum by ({_RESOURCE}) ({_FREE})", missing="not offered"),
        Value("Most on a node", f"max by ({_RESOURCE}) ({_FREE})"),
        Value("Largest request", f"max by ({_RESOURCE}) ({_ASKED})"),
        Value("Units wanted", f"sum by ({_RESOURCE}) ({_ASKED})"),
    ),
)

_BY_NODE = listing(
    "Free by node",
    f"The {_MOST} nodes with most units that the scheduler takes to be free.",
    f"topk({_MOST}, {_FREE} > 0)",
    SUPPLY,
    (
        TO_NODE,
        Label("Resource", "resource"),
        Value("Free", _FREE),
        Value("Offered", supply("allocatable")),
    ),
)

_HISTORY = chart(
    "Waiting pods by cause",
    f"A gap is a time when the cluster could not be seen. {_NO_NODE}",
    "none",
    {
        "{{cause}}": f"sum by (cause) ({series(':waiting_pods', NAMESPACE)})"
        f" or on () {labelled(f'0 * {SEEN}', 'cause', 'none')}"
    },
    stacked=True,
)

_QUEUES = listing(
    "Queued without pods",
    f"The {_MOST} largest workloads that Kueue has not admitted.",
    joined(f"topk({_MOST}, {_QUEUED})", "who", "/", "namespace", "workload"),
    _QUEUE,
    (Label("Workload", "who"), Label("Queue", "queue"), Value("Units", _QUEUED), Label("Resource", "resource")),
)

BOARD = Board(
    "waiting",
    "Who waits for a GPU, why and for how long, and who is in their way.",
    (
        (3, _FIGURES),
        (8, [(11, _WAITERS), (13, _HOLDERS)]),
        (7, [(13, _FRAGMENTS), (11, _BY_NODE)]),
        (8, [(13, _HISTORY), (11, _QUEUES)]),
    ),
)
