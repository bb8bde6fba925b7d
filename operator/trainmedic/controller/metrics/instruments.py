"""Declares metrics."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric

PREFIX = "trainmedic_"
OTHER = "Other"


def name_metric_labels(keys: Sequence[str]) -> list[str]:
    """Names Kubernetes labels as kube-state-metrics does. The chart's PrometheusRule follows the same rule."""
    names = [f"label_{re.sub('[^A-Za-z0-9]', '_', key)}" for key in keys]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two job labels would both be called {repeated}")
    return names


def make_counter(
    registry: CollectorRegistry, name: str, meaning: str, labels: Mapping[str, Iterable[str]] = {}
) -> Counter:
    """Creates every series at once, since Prometheus sees no increase in a series that is born at 1."""
    made = Counter(PREFIX + name, meaning, list(labels), registry=registry)
    for values in product(*labels.values()) if labels else ():
        made.labels(*values)
    return made


def make_gauge(
    name: str, meaning: str, labels: Sequence[str], rows: Iterable[tuple[Sequence[str], float | None]]
) -> Metric:
    """A row with no value gives no series."""
    family = GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
    for values, amount in rows:
        if amount is not None:
            family.add_metric(values, amount)
    return family


def make_total(name: str, meaning: str, amount: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, meaning, amount)
