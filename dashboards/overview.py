"""The source of overview.json."""

from typing import Any

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders.common import ReduceDataOptions, StackingConfig, VizLegendOptions
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from gpu_ledger.model import State
from gpu_ledger.rules.build import DASHBOARD

SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
# Blues are in order, oranges and purple are waste, greys are neither. No meaning rests on red against green.
COLOURS = {
    State.ACTIVE: "#0072B2",
    State.STARTING: "#56B4E9",
    State.TERMINATING: "#8C9EB5",
    State.FAILING: "#D55E00",
    State.INIT_ONLY: "#CC79A7",
    State.NO_POD: "#AA4499",
    State.IDLE_LOADED: "#E69F00",
    State.IDLE_EMPTY: "#F0E442",
    State.UNKNOWN: "#999999",
    State.UNRESERVED_USE: "#882255",
    State.UNAVAILABLE: "#555555",
    State.FREE: "#009E73",
}
_LEAST_WASTEFUL_FIRST = (
    State.ACTIVE,
    State.UNKNOWN,
    State.STARTING,
    State.TERMINATING,
    State.IDLE_LOADED,
    State.IDLE_EMPTY,
    State.FAILING,
    State.INIT_ONLY,
    State.NO_POD,
)
_POD = "namespace, pod, node, resource"
_HOLDING = f"{_POD}, container, gpu, device"
_NODE = 'node=~"$node"'
_NAMESPACE = 'namespace=~"$namespace"'
_HELD = f'{_NAMESPACE}, {_NODE}, node!=""'
# A count is 0 only while the cluster role can see. Otherwise it is missing.
_OR_NONE = 'or 0 * (max(gpuledger_source_up{role="cluster"}) == 1)'


def _query(ref: str, expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ref).expr(expr).datasource(SOURCE)


def _stat(x: int, title: str, description: str, expr: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .grid_pos(model.GridPos(h=4, w=4, x=x, y=0))
        .with_target(_query("A", expr).instant())
        .unit("none")
        .no_value("no data")
        .reduce_options(ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(common.BigValueColorMode.NONE)
    )


def _table(y: int, title: str, description: str, columns: dict[str, str], **queries: str) -> table.Panel:
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(columns)},
        "renameByName": columns,
    }
    return (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .grid_pos(model.GridPos(h=9, w=24, x=0, y=y))
        .targets([_query(ref, expr).instant().format(PromQueryFormat.TABLE) for ref, expr in queries.items()])
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
        .filterable(True)
    )


def _properties(**values: Any) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(id_val=name.replace("__", "."), value=value) for name, value in values.items()]


def _holders() -> table.Panel:
    requested = f"max by ({_POD}, phase) (gpuledger_pod_requested_units{{{_HELD}}})"
    # One state for a pod: that of its least wasteful GPU. Without an agent, the API's word, and failing that unknown.
    ranked = " or ".join(
        f'gpuledger_pod_gpu_state{{{_HELD}, state="{state}"}} * {len(State) - rank}'
        for rank, state in enumerate(_LEAST_WASTEFUL_FIRST)
    )
    state = (
        f"topk by ({_POD}) (1, {ranked} or on ({_POD}) gpuledger_pod_stuck_units{{{_HELD}}}"
        f' or on ({_POD}) label_replace({requested}, "state", "unknown", "", ""))'
    )

    def by_holding(metric: str) -> str:
        return f"max by ({_POD}, container, gpu, device) ({metric}{{{_HELD}}})"

    colours = {name: model.ValueMappingResult(color=colour) for name, colour in COLOURS.items()}
    return (
        _table(
            4,
            "Who holds the GPUs",
            "One row for each bound pod and resource. A pod with several GPUs shows its least wasteful state and its "
            "mean utilization. A question mark is unknown, not zero.",
            {
                "namespace": "Namespace",
                "pod": "Pod",
                "node": "Node",
                "resource": "Resource",
                "phase": "Phase",
                "Value #A": "Requested",
                "Value #B": "Allocated",
                "Value #C": "Utilization",
                "state": "State",
                "Value #D": "Idle for",
            },
            A=f"{requested} * on ({_POD}) group_left (state) ({state} ^ 0)",
            B=f"sum by ({_POD}) ({by_holding('gpuledger_pod_allocated_units')})",
            C=f"avg by ({_POD}) ({by_holding('gpuledger_pod_utilization_ratio')})",
            D=f"min by ({_POD}) (gpuledger_pod_idle_seconds{{{_HELD}}}) > 0",
        )
        .override_by_name("Allocated", _properties(noValue="?"))
        .override_by_name("Utilization", _properties(unit="percentunit", decimals=0, noValue="?"))
        .override_by_name("Idle for", _properties(unit="s"))
        .override_by_name(
            "State",
            _properties(
                mappings=[model.ValueMap(options={str(name): result for name, result in colours.items()})],
                custom__cellOptions={"type": "color-background"},
            ),
        )
    )


def _waiting() -> table.Panel:
    pod = "namespace, pod, resource, workload_kind, workload"
    waiting = f"gpuledger_pod_waiting_seconds{{{_NAMESPACE}}}"
    return _table(
        13,
        "Who waits",
        "GPU pods that have no node yet. The Node variable does not apply here.",
        {
            "namespace": "Namespace",
            "pod": "Pod",
            "workload_kind": "Kind",
            "workload": "Workload",
            "resource": "Resource",
            "Value #B": "Requested",
            "cause": "Cause",
            "Value #A": "Waiting for",
        },
        A=f"max by ({pod}, cause) ({waiting})",
        B=f"max by ({pod}) (gpuledger_pod_requested_units and on ({pod}) {waiting})",
    ).override_by_name("Waiting for", _properties(unit="s"))


def _ledger() -> timeseries.Panel:
    expr = f"sum by (state) (rate(gpuledger_gpu_seconds_total{{{_NAMESPACE}, {_NODE}}}[$__rate_interval]))"
    panel = (
        timeseries.Panel()
        .title("GPUs by state")
        .description("The ledger. With all namespaces chosen, the stack is the number of GPUs that agents see.")
        .datasource(SOURCE)
        .grid_pos(model.GridPos(h=9, w=24, x=0, y=22))
        .with_target(_query("A", expr).legend_format("{{state}}"))
        .unit("none")
        .min(0)
        .fill_opacity(70)
        .legend(VizLegendOptions().show_legend(True))
        .stacking(StackingConfig().mode(common.StackingMode.NORMAL))
    )
    for state, colour in COLOURS.items():
        panel.override_by_name(state, _properties(color={"mode": "fixed", "fixedColor": colour}))
    return panel


def _stats() -> list[stat.Panel]:
    def total(selector: str, by: str = "node, resource") -> str:
        return f"sum(max by ({by}) ({selector})) {_OR_NONE}"

    stats = {
        "Offered": ("Units that nodes offer.", total(f"gpuledger_node_allocatable_units{{{_NODE}}}")),
        "Reserved": ("Units held by pods of any namespace.", total(f"gpuledger_node_reserved_units{{{_NODE}}}")),
        "Stuck": (
            "Units held by pods that are failing, init-only or overdue.",
            total(f"gpuledger_pod_stuck_units{{{_HELD}}}", _POD),
        ),
        "Idle": (
            "GPUs whose holder has done no work lately, of those that agents can see.",
            f"sum(max by ({_HOLDING}) (gpuledger_pod_allocated_gpus) and on ({_HOLDING})"
            f' gpuledger_pod_gpu_state{{{_HELD}, state=~"idle_loaded|idle_empty"}})'
            f' or 0 * (max(gpuledger_source_up{{source=~"nvml|dcgm|amdgpu|intel", {_NODE}}}) == 1)',
        ),
        "Waiting pods": (
            "GPU pods that have no node yet.",
            f"count(count by (namespace, pod) (gpuledger_pod_waiting_seconds{{{_NAMESPACE}}})) {_OR_NONE}",
        ),
        "Blind spots": (
            "Sources that are down, and GPU nodes without an agent.",
            "count(max by (role, node, source) (gpuledger_source_up) == 0"
            ' or count by (node) (gpuledger_node_capacity_units > 0) unless on (node) gpuledger_source_up{role="node"})'
            f" {_OR_NONE}",
        ),
    }
    return [_stat(4 * index, title, *rest) for index, (title, rest) in enumerate(stats.items())]


def _variable(label: str, metric: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({metric}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def overview_json() -> str:
    board = (
        dashboard.Dashboard("GPU Ledger: overview")
        .uid(DASHBOARD)
        .tags(["gpu-ledger"])
        .refresh("30s")
        .time("now-3h", "now")
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("namespace", "gpuledger_pod_requested_units"))
        .with_variable(_variable("node", "gpuledger_node_capacity_units"))
    )
    panels: list[stat.Panel | table.Panel | timeseries.Panel] = [*_stats(), _holders(), _waiting(), _ledger()]
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"
