"""A real Prometheus, with the shipped rules, scrapes the running controller."""

import base64
import json
import time
from urllib.parse import urlsplit

import pytest

from hack import prometheus
from hack.kubectl import eventually
from tests.e2e.clusters import require_local_cluster
from tests.jobs import apply, manifest
from tests.unit.monitoring.shipped import RULES, dashboard_queries, manuals_prometheus_config

pytestmark = pytest.mark.e2e
CONTROLLERS = "--selector=app.kubernetes.io/name=trainmedic,app.kubernetes.io/component=controller"
BUG = r"""
    sleep 3
    printf '%s\n' 'Traceback (most recent call last):' '  File "train.py", line 9, in <module>' "KeyError: 'labels'"
    exit 1
"""
# Those that have nothing to show until there is a checkpoint, a GPU or a bad node.
MAY_BE_EMPTY = {
    "Checkpoint verdicts",
    "Oldest checkpoints of running jobs",
    "Step",
    "Steps a second",
    "Stalled or straggling",
    "Most GPU-hours lost",
    "Accused nodes",
    "Repairs",
    "Confirmed faults and re-tests",
    "New Xids",
    "ECC errors",
    "Xids by node",
    "Unobserved nodes",
    "Errors",
    "Time lost",  # A restart may take under a second.
}


def configuration(kubectl, folder):
    """The manual's, but for how pods are found: Debian's build has no Kubernetes discovery."""
    kubeconfig = json.loads(kubectl("config", "view", "--flatten", "--minify", "--output=json"))
    cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    (folder / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    (folder / "alerts.yaml").write_bytes(prometheus.ALERTS.read_bytes())
    pods = kubectl.within("trainmedic").items("pods", CONTROLLERS, "--field-selector=status.phase=Running")
    targets = [
        {
            "targets": [urlsplit(cluster["server"]).netloc],
            "labels": {
                "__metrics_path__": f"/api/v1/namespaces/trainmedic/pods/{name}:8080/proxy/metrics",
                "__meta_kubernetes_pod_name": name,
                "namespace": "trainmedic",  # As the Prometheus operator adds it.
            },
        }
        for name in (pod["metadata"]["name"] for pod in pods)
    ]
    config = manuals_prometheus_config()
    (scrape,) = config["scrape_configs"]
    del scrape["kubernetes_sd_configs"]
    scrape |= {"static_configs": targets, "scheme": "https", "tls_config": {"ca_file": "ca.crt"}}
    scrape["authorization"] = {"credentials": user["token"]}
    return config | {"global": {"scrape_interval": "3s", "evaluation_interval": "3s"}}


def test_a_job_that_gives_up_raises_its_alert_shows_on_the_dashboard_and_leaves_no_series(kubectl, tmp_path):
    require_local_cluster("it gives Debian's Prometheus the administrator's token")
    ours = f'namespace="{kubectl.namespace}", training_job="bug"'
    with prometheus.running(configuration(kubectl, tmp_path), tmp_path) as server:

        def answer(query):
            """A scrape that times out on a busy machine leaves the gauges empty until the next."""
            return eventually(lambda: server.query(query), 60)

        answer("trainmedic_jobs")
        assert apply(kubectl, manifest("bug", BUG)).until_over()["phase"] == "Failed"

        answer(f'ALERTS{{alertname="TrainmedicJobGaveUp", alertstate="firing", {ours}}}')
        (alert,) = (each for each in server.ask("alerts")["alerts"] if kubectl.namespace in each["labels"].values())
        assert (alert["labels"]["reason"], alert["labels"]["class"]) == ("UserError", "UserError")
        assert f"kubectl trainmedic explain bug -n {kubectl.namespace}" in alert["annotations"]["description"]
        rules = [rule for group in server.ask("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule.get("lastError") for rule in rules} == dict.fromkeys(RULES)
        assert server.query('sum(increase(trainmedic_failures_total{class="UserError"}[1h])) > 1')
        assert server.query('sum(increase(trainmedic_api_requests_total{code="201"}[1h])) > 0')

        queries, now = dashboard_queries(kubectl.namespace), time.time()
        for title, query in queries:
            print(title)
            server.ask("query_range", query=query, start=now - 60, end=now, step=15)
            if title not in MAY_BE_EMPTY:
                answer(query)
        (row,) = answer(dict(queries)["Healing or failed"])
        assert (row["metric"]["training_job"], row["metric"]["phase"]) == ("bug", "Failed")

        kubectl("delete", "tj", "bug")
        eventually(
            lambda: not server.query(f'{{__name__=~"trainmedic_.+", {ours}}}') and server.query("trainmedic_jobs")
        )
