"""Samples in Prometheus's text format, in a stable order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from prometheus_client import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from gpu_ledger.metrics import catalogue
from gpu_ledger.metrics.catalogue import CATALOGUE
from gpu_ledger.metrics.collect import Sample
from gpu_ledger.model import Tags

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Series = list[tuple[tuple[str, ...], Tags, float]]


class _Collector:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._series: defaultdict[str, _Series] = defaultdict(list)
        for metric, labels, value, tags in samples:
            if value is not None:
                self._series[metric.name].append((labels, tags, round(float(value), 6)))

    def collect(self) -> Iterator[Metric]:
        for metric in CATALOGUE:
            if series := sorted(self._series[metric.name]):
                yield _histogram(metric, series) if metric.type == "histogram" else _plain(metric, series)


def _plain(metric: catalogue.Metric, series: _Series) -> Metric:
    kind = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
    family = kind(metric.name, metric.help, labels=metric.labels)
    # Empty labels are written out: Prometheus would fill a missing one with the exporter's own.
    for labels, tags, value in series:
        family.add_sample(metric.name, dict((*zip(metric.labels, labels, strict=True), *tags)), value)
    return family


def _histogram(metric: catalogue.Metric, series: _Series) -> Metric:
    family = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels[:-1])
    for labels, parts in groupby(series, key=lambda part: part[0][:-1]):
        values = {with_bound[-1]: value for with_bound, _, value in parts}
        total = values.pop("")
        # As 60.0, which Prometheus 2 and 3 store alike.
        family.add_metric(
            labels, [(str(float(le)).replace("inf", "+Inf"), values[le]) for le in sorted(values, key=float)], total
        )
    return family


def render(samples: Iterable[Sample]) -> bytes:
    return generate_latest(_Collector(samples))
