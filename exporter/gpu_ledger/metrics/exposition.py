"""Samples in Prometheus's text format, in a stable order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpu_ledger.metrics.catalogue import CATALOGUE
from gpu_ledger.metrics.collect import Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Collector:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._series: defaultdict[str, list[tuple[tuple[str, ...], float]]] = defaultdict(list)
        for metric, labels, value in samples:
            if value is not None:
                self._series[metric.name].append((labels, value))

    def collect(self) -> Iterator[Metric]:
        for metric in CATALOGUE:
            if series := self._series[metric.name]:
                kind = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
                family = kind(metric.name, metric.help, labels=metric.labels)
                # Empty labels are written out: Prometheus would fill a missing one with the exporter's own.
                for labels, value in sorted(series):
                    family.add_metric(labels, round(float(value), 6))
                yield family


def render(samples: Iterable[Sample]) -> bytes:
    return generate_latest(_Collector(samples))
