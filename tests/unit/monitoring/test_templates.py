"""The chart's ServiceMonitor, PrometheusRule and dashboard."""

import json
import os
import shutil

import pytest
import yaml

from hack import localcluster
from hack.kubectl import CHART, CommandFailed, Kubectl
from hack.prometheus import DASHBOARD
from tests.unit.monitoring.scraping import copies
from tests.unit.monitoring.shipped import GROUPS, RULES
from tests.unit.monitoring.test_alerts import gave_up, leader_of
from tests.unit.monitoring.timelines import check, exported, gives

SECTIONS = ("serviceMonitor", "prometheusRule", "grafanaDashboard")
ENABLED = {section: {"enabled": True} for section in SECTIONS}
NAMES = {"ServiceMonitor": "trainmedic", "PrometheusRule": "trainmedic", "ConfigMap": "trainmedic-dashboard"}


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    """Renders the chart without its CRDs, which are large."""
    if missing := localcluster.missing_requirements(0):
        pytest.skip(f"helm cannot be had: {' '.join(missing)}")
    helm = Kubectl({"PATH": str(localcluster.tools_bin()), "KUBECONFIG": os.devnull}, "ops").helm
    chart = shutil.copytree(CHART, tmp_path_factory.mktemp("chart") / "trainmedic", ignore=lambda *_: ["files"])
    defaults = yaml.safe_load((chart / "values.yaml").read_text())

    def render(**values):
        file = chart.parent / "values.json"
        file.write_text(json.dumps(values))
        objects = yaml.safe_load_all(helm("template", "trainmedic", str(chart), f"--values={file}"))
        names = NAMES | {"Service": "trainmedic"}
        return {each["kind"]: each for each in objects if each and names.get(each["kind"]) == each["metadata"]["name"]}

    render.defaults = {section: defaults[section] for section in SECTIONS}
    return render


def rules_of(objects):
    return {rule["alert"]: rule for group in objects["PrometheusRule"]["spec"]["groups"] for rule in group["rules"]}


def test_nothing_is_installed_unless_it_is_enabled(render):
    assert not any(values["enabled"] for values in render.defaults.values())
    assert list(render()) == ["Service"]


def test_the_chart_serves_the_plain_files(render):
    objects = render(**ENABLED)
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]

    assert objects["PrometheusRule"]["spec"]["groups"] == GROUPS
    assert objects["ConfigMap"]["data"]["trainmedic.json"] == DASHBOARD.read_text()
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"] == [
        {"port": service["spec"]["ports"][0]["name"], "interval": "30s", "honorLabels": True}
    ]


def test_values_reach_the_objects(render):
    common = {"enabled": True, "labels": {"release": "kube-prometheus"}}
    alerts = {
        "alertLabels": {"team": "gpu"},
        "disabled": ["TrainmedicControllerDown", "TrainmedicPassesFailing"],
        "runbookUrl": "https://wiki.example/runbooks",
        "checkpointStaleAfter": "300h09m5s",
    }
    objects = render(
        serviceMonitor=common | {"interval": "1m"},
        prometheusRule=common | alerts,
        grafanaDashboard=common | {"namespace": "grafana"},
        agent={"enabled": False},
    )
    rules = rules_of(objects)
    stale = rules["TrainmedicCheckpointStale"]

    assert {objects[kind]["metadata"]["labels"]["release"] for kind in NAMES} == {"kube-prometheus"}
    assert [objects[kind]["metadata"]["namespace"] for kind in NAMES] == ["ops", "ops", "grafana"]
    assert objects["ServiceMonitor"]["spec"]["endpoints"][0]["interval"] == "1m"
    assert set(RULES) - set(rules) == {*alerts["disabled"], *(name for name in RULES if "Agent" in name)}
    assert len(objects["PrometheusRule"]["spec"]["groups"]) == 2
    assert stale["expr"].endswith(f") > {300 * 3600 + 9 * 60 + 5}")
    assert stale["labels"] == {"severity": "warning", "team": "gpu"}
    assert stale["annotations"]["runbook_url"] == "https://wiki.example/runbooks#trainmediccheckpointstale"


def test_disabling_an_alert_that_does_not_exist_is_refused(render):
    with pytest.raises(CommandFailed, match=r'there is no alert "JobGaveUp"\. The alerts are TrainmedicJobGaveUp, '):
        render(prometheusRule={"enabled": True, "disabled": ["JobGaveUp"]})


@pytest.mark.parametrize(("disabled", "for_ada"), [([], "JobsFailAlike"), (["TrainmedicJobsFailAlike"], "JobGaveUp")])
def test_each_owner_gets_the_alerts_of_their_own_jobs(render, promtool, tmp_path, disabled, for_ada):
    key = "example.com/owner"
    objects = render(jobLabels=[key], prometheusRule={"enabled": True, "disabled": disabled})
    (tmp_path / "rules.json").write_text(json.dumps(objects["PrometheusRule"]["spec"]))
    owned = zip(copies(gave_up(), 3), ("ada", "ada", "bob"), strict=True)
    jobs = [job.replace(metadata=job.metadata.replace(labels={key: owner})) for job, owner in owned]
    ada = 2 if disabled else 1
    expected = [
        gives(f'count(ALERTS{{alertname="Trainmedic{for_ada}", label_example_com_owner="ada"}})', 2, ada),
        gives('count(ALERTS{alertname="TrainmedicJobGaveUp", label_example_com_owner="bob"})', 2, 1),
        gives("count(ALERTS)", 2, ada + 1),
    ]
    test = {"input_series": exported("leader", (4, leader_of(*jobs, job_labels=[key]))), "promql_expr_test": expected}

    check(promtool, tmp_path, test, rules=tmp_path / "rules.json")
