"""The pickers at the top of the dashboards."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from dashboards.panels.base import SOURCE
from dashboards.queries import CLUSTER, MODEL, series

_WITH_NAMESPACES = "_reserved_unit_seconds_total", ":state_gpus", ":waiting_pods", "_workload_held_back_seconds"
# All but the nodes are among the series that a central store gets.
CHOICES = {
    "cluster": "gpuledger:cluster_seen",
    "namespace": f'{{__name__=~"gpuledger({"|".join(_WITH_NAMESPACES)})", {CLUSTER}}}',
    "model": series(":state_gpus"),
    "node": series(":node_info", MODEL),
}


def data_source() -> dashboard.DatasourceVariable:
    """Unless both the text and the value are `default`, Grafana opens on the first data source by name."""
    default = model.VariableOption(text="default", value="default")
    return dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus").current(default)


def one_of(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def some_of(name: str, query: str) -> dashboard.QueryVariable:
    return (
        one_of(name, query)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .current(model.VariableOption(text="All", value="$__all"))
    )


def choice(label: str, selector: str) -> dashboard.QueryVariable:
    """A variable whose All also matches series without the label, as a single cluster's series have no `cluster`."""
    return some_of(label, f"label_values({selector}, {label})").all_value(".*")
