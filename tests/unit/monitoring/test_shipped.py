"""The manual, the alerts and the dashboard agree with the metrics, and with each other."""

import json
import re

import pytest

from hack.prometheus import DASHBOARD
from tests.unit.builders import NOW, limits, node, saving
from tests.unit.lifecycle import test_stalls
from tests.unit.lifecycle.driver import entry, good
from tests.unit.monitoring.scraping import health, running
from tests.unit.monitoring.shipped import MANUAL, RULES, RUNBOOKS, dashboard_queries
from tests.unit.monitoring.test_alerts import gave_up, renamed
from tests.unit.monitoring.timelines import check, gives
from tests.unit.quarantine.builders import finding, report
from trainmedic.api.constants import Verdict
from trainmedic.api.node_report import KnownGpu
from trainmedic.checkpoints.reports import SidecarReport

# Prometheus's own, and a histogram's.
ADDED_LABELS = {"job", "instance", "le"}


@pytest.fixture(scope="module")
def leader():
    """With a series of every metric."""
    driver = running(**saving(trainer=limits(**{"nvidia.com/gpu": 1}))).wait(60).fail().wait(9).report(good(100))
    driver.sidecar_says(SidecarReport(None, (entry(200, Verdict.CORRUPT),)))
    driver.train(10, 100).train(6, 80)
    silent = test_stalls.Watched().go_silent(test_stalls.BUSY, test_stalls.BUSY).pass_minutes(6).job
    driver.leader.reconcile_job(silent.replace(metadata=silent.metadata.replace(name="silent")))
    driver.leader.reconcile_job(renamed(gave_up(), "failed-"))
    faulty = report(finding(symptoms=["Xid48"]), time=NOW).replace(
        gpus=[KnownGpu(uuid="u", pci_address="p", uncorrected=1)]
    )
    driver.leader.reconcile_nodes(health("a", faulty, state="Quarantined"), nodes=[node("b", gpus=1)])
    return driver.leader


def test_promtool_finds_no_fault_in_the_metrics(promtool, leader):
    promtool("check", "metrics", stdin=leader.text())


def test_the_manual_lists_every_metric_with_its_type_and_labels(leader):
    real = {
        family.name + "_total" * (family.type == "counter"): (family.type, set(family.samples[0].labels) - {"le"})
        for family in leader.metrics.registry.collect()
        if family.name.startswith("trainmedic_")
    }
    rows = re.findall(r"^\| `(trainmedic_\w+)(?:\{(.*?)\})?` \| (\w+) \|", MANUAL, re.MULTILINE)
    labels = {name: listed.replace("JOB", "namespace,training_job") for name, listed, _ in rows}

    assert {name: (kind, set(filter(None, labels[name].split(",")))) for name, _, kind in rows} == real


def test_queries_name_only_metrics_and_labels_that_exist(leader):
    labels = {sample.name: set(sample.labels) for sample in leader.samples()}
    labels.setdefault("process_resident_memory_bytes", set())  # On Linux alone.
    for title, query in [*dashboard_queries(), *((name, rule["expr"]) for name, rule in RULES.items())]:
        metrics = set(re.findall(r"\b(?:trainmedic|process)_\w+", query))
        assert metrics and metrics <= set(labels), title
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        matched = re.findall(r'(\w+)[=!]~?=?"', query)
        assert {*grouped, *matched} <= ADDED_LABELS.union(*(labels[each] for each in metrics)), title


def test_each_alert_links_to_its_runbook_and_is_in_the_manual():
    headings = re.findall(r"^## (\w+)$", RUNBOOKS, re.MULTILINE)
    listed = re.findall(r"^\| \[`(\w+)`\]\((\S+)\) \| (\w+) \|", MANUAL, re.MULTILINE)

    assert headings == list(RULES)
    assert [rule["annotations"]["runbook_url"] for rule in RULES.values()] == [
        f"docs/tasks/runbooks.md#{heading.lower()}" for heading in headings
    ]
    assert listed == [(name, f"runbooks.md#{name.lower()}", rule["labels"]["severity"]) for name, rule in RULES.items()]


def test_panels_take_the_chosen_data_source_and_do_not_overlap():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in panels)
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]

    assert {panel["datasource"]["uid"] for panel in panels if panel["type"] != "row"} == {"${datasource}"}
    assert (len(set(cells)), max(cells)[0]) == (len(cells), 23)


@pytest.mark.parametrize(
    ("samples", "bars"),
    [
        pytest.param("0x15 1x29", [None, 1, None], id="just after a bar ends"),
        pytest.param("0x14 1x30", [1, None, None], id="just before a bar ends"),
        pytest.param("7x14 stale 7x4 8x24", [None, 1, None], id="after a failed scrape"),
        pytest.param("7x15 0x4 1x24", [None, 1, None], id="after a restart"),
        pytest.param("_x15 0x4 1x24", [None, 1, None], id="in a new pod"),
    ],
)
def test_a_failure_shows_in_exactly_one_bar(promtool, tmp_path, samples, bars):
    """`increase` alone would miss what is counted between the last scrape of one bar and the first of the next."""
    query = f"round(sum({dict(dashboard_queries())['Failures by class']}))"
    series = [{"series": 'trainmedic_failures_total{class="Hang"}', "values": samples}]
    # Each bar ends between two scrapes, as it nearly always does in Grafana.
    expected = [gives(query, 0, bar) | {"eval_time": f"{15 * number}m30s"} for number, bar in enumerate(bars, 1)]

    check(promtool, tmp_path, {"input_series": series, "promql_expr_test": expected})


def test_every_bar_chart_counts_as_that_of_failures_does():
    bars = {re.sub(r"trainmedic_\w+|by \(.*?\)", "", query) for _, query in dashboard_queries() if "[15m]" in query}

    assert len(bars) == 1


def test_tables_give_each_column_a_heading():
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        if panel["type"] == "table":
            options = panel["transformations"][0]["options"]
            assert {*options["indexByName"]} <= {*options["renameByName"], *options["excludeByName"]}, panel["title"]
