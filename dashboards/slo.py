"""Are the objectives met, and what did the GPUs cost?"""

from grafana_foundation_sdk.builders import dashboard

from dashboards.board import Board
from dashboards.panels import Label, Panel, Value, chart, data_figure, figure, link, listing
from dashboards.queries import MODEL, NAMESPACE, if_all, series, unless_all
from gpu_ledger.rules.promql import span
from gpu_ledger.rules.slo import BURNS

_MOST = 100
_NAMESPACE = "cluster, namespace"
_ACCOUNT = f"{_NAMESPACE}, model"
_MEANINGS = {
    "use": "the share of reserved GPU time that was active, where that could be seen",
    "wait": "the share of GPU pods that were scheduled within the target. Model does not apply",
    "coverage": "the share of reserved time whose use could be seen. The rest counts neither way",
}


def _attainment(slo: str, window: str) -> str:
    """From the coarsest recorded series that the variables allow."""

    def total(side: str) -> str:
        which, coarse, fine = f'slo="{slo}"', f":slo_{side}:rate", f":sli_{side}:rate"
        if slo == "wait":  # its models are spelt as node labels have them, not as drivers do
            choices = [
                series(coarse, which, 'scope="cluster"', if_all("namespace")),
                series(fine, which, NAMESPACE, unless_all("namespace")),
            ]
        else:
            choices = [
                series(coarse, which, 'scope="cluster"', if_all("namespace", "model")),
                series(coarse, which, 'scope="model"', MODEL, if_all("namespace"), unless_all("model")),
                series(fine, which, NAMESPACE, MODEL, unless_all("namespace")),
            ]
        return f"sum({' or '.join(f'sum_over_time({choice}[{window}])' for choice in choices)})"

    return f"clamp_max({total('good')} / ({total('total')} > 0), 1)"


def _objective(slo: str) -> str:
    """It has no cluster where one set of rules serves several."""
    return f'max(gpuledger:slo_objective:ratio{{slo="{slo}", cluster=~"$cluster|"}})'


def _burn(slo: str, window: str) -> str:
    return f"(1 - {_attainment(slo, window)}) / (1 - {_objective(slo)})"


def _figures(slo: str) -> list[Panel]:
    name, unit = slo.capitalize(), "percentunit"
    return [
        figure(f"{name}: attained", f"In this time range, {_MEANINGS[slo]}.", _attainment(slo, "$__range"), unit),
        figure(f"{name}: objective", "As the rules were given it.", _objective(slo), unit),
        figure(
            f"{name}: budget left",
            "Of the failure that the objective allows in this time range. Below zero, the objective is missed.",
            f"1 - {_burn(slo, '$__range')}",
            unit,
        ),
    ]


def _burn_chart(slo: str) -> Panel:
    windows = [span(burn.long) for burn in BURNS[slo]]
    return chart(
        f"{slo.capitalize()}: burn rate",
        f"At 1, the budget lasts exactly its window. The measure is {_MEANINGS[slo]}.",
        "none",
        {f"over {window}": _burn(slo, window) for window in windows},
    ).max_data_points(200)


def _hours(of: str, by: str = _NAMESPACE) -> str:
    return f"""sum by ({by}) (sum_over_time({series(":gpu_hours", NAMESPACE, MODEL, f'of="{of}"')}[$__range]))"""


def _cost(of: str) -> str:
    """Missing, and not too low, where any of a namespace's models has no price."""
    hours, priced = _hours(of, _ACCOUNT), f"last_over_time({series(':model_price')}[$__range])"
    each = f"{hours} * on (cluster, model) group_left () max by (cluster, model) ({priced})"
    each += f" or {hours} * on () group_left () (vector($price + 0) > 0)"
    unpriced = f"({hours} > 0 unless on (cluster, model) {priced}) unless on () vector($price + 0) > 0"
    return f"sum by ({_NAMESPACE}) ({each}) unless on ({_NAMESPACE}) ({unpriced})"


_TO_WASTE = Label("Namespace", "namespace", link("overview", namespace="Namespace"))
_COSTS = listing(
    "GPU-hours and cost by namespace",
    f"The {_MOST} that reserved most in this time range. Prices are those given to `gpu-ledger rules --price`, or "
    "else the one at the top. `gpu-ledger report` gives the same from the counters themselves, for invoices.",
    f"topk({_MOST}, {_hours('reserved')} > 0)",
    _NAMESPACE,
    (
        _TO_WASTE,
        *(Value(of.capitalize(), _hours(of), "suffix:h", 1) for of in ("reserved", "active", "wasted", "unknown")),
        Value("Cost", _cost("reserved"), "none", 2, "no price"),
        Value("Wasted cost", _cost("wasted"), "none", 2, "no price"),
    ),
    empty="vector(0) > 0",  # no hours may as well be no agents
)


def _over_window(name: str, slo: str) -> str:
    """Budgets are recorded only for the SLOs' own window, and attainment for others too."""
    scoped = series(name, NAMESPACE, 'scope="namespace"', f'slo="{slo}"')
    return f"max by ({_NAMESPACE}) ({scoped} and on (cluster, window) {series(':slo_budget_remaining:ratio')})"


_USE, _WAIT = (_over_window(":slo_budget_remaining:ratio", slo) for slo in BURNS)
_OBJECTIVES = listing(
    "Objectives by namespace",
    f"The {_MOST} with least budget left, over the SLOs' own window, whatever the time range and the model.",
    f"topk({_MOST}, -1 * {_USE} > -1 * {_WAIT} or -1 * {_WAIT} or -1 * {_USE})",
    _NAMESPACE,
    (
        _TO_WASTE,
        Value("Use", _over_window(":slo_attainment:ratio", "use"), "percentunit", 0, "?"),
        Value("Use budget", _USE, "percentunit", 0),
        Value("On time", _over_window(":slo_attainment:ratio", "wait"), "percentunit", 0),
        Value("Wait budget", _WAIT, "percentunit", 0),
        Value("Coverage", _over_window(":slo_attainment:ratio", "coverage"), "percentunit", 0),
    ),
    empty="vector(0) > 0",
)

_COVERAGE = figure(
    "Coverage", f"In this time range, {_MEANINGS['coverage']}.", _attainment("coverage", "$__range"), "percentunit"
)
_COVERAGE_CHART = chart(
    "Coverage over time",
    f"By the hour, {_MEANINGS['coverage']}.",
    "percentunit",
    {"seen": _attainment("coverage", "1h")},
).max(1)

BOARD = Board(
    "slo",
    "Attainment, budget and burn of the objectives for use and waiting, with GPU-hours, cost and coverage.",
    (
        (3, [(3, panel) for panel in (data_figure(), *_figures("use"), *_figures("wait"), _COVERAGE)]),
        (7, [(9, _burn_chart("use")), (9, _burn_chart("wait")), (6, _COVERAGE_CHART)]),
        (10, [(12, _COSTS), (12, _OBJECTIVES)]),
    ),
    [
        dashboard.TextBoxVariable("price")
        .label("Price of a GPU-hour")
        .description("Such as 2.50, for models that the rules have no price for.")
        .default_value("")
    ],
    unused="node",
    period="7d",
    refresh="15m",
)
