"""What the chart makes of its values. Each run of helm is slow, so each test asks much of one."""

import json
import re
import shutil

import pytest
import yaml

from hack import REPOSITORY
from hack.kubectl import CHART, CommandFailed
from trainmedic.api.crds import build_crds

pytestmark = pytest.mark.integration

FIRST_RELEASE = """
    image: {repository: example/medic, tag: 20240101, pullPolicy: Always}
    imagePullSecrets: [{name: registry}]
    quarantine: {mode: Off, maxNodes: 3, suspectTTL: 1h30m}
    rules: [{pattern: 'fabric \\d+ down', class: NetworkFault}]
    helper: {timeout: 10m, resources: {limits: {cpu: 0.5, ephemeral-storage: 1G, example.com/fuse: 1}}}
    logLevel: debug
    resources: {requests: {cpu: "1", memory: 1e9}, limits: null}
    nodeSelector: {pool: system}
    tolerations: [{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 5}, {key: b, value: , effect: ""}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: DoesNotExist}]}]
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 1, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {a: b}}}}
    priorityClassName: system-cluster-critical
"""
MISTAKES = """
    replicaCount: 1
    image: {tags: x}
    helper: {timeOut: 1h, resources: {limits: {memory: 1GB}}}
    resources: {limit: {}, requests: {memroy: 1Gi}}
    replicas: two
    watchNamespaces: [Team_A]
    imagePullSecrets: [registry]
    nodeSelector: {gpu: true}
    tolerations: [{efect: NoSchedule}]
    affinity: {nodeAffinity: {requiredDuringScheduling: {}}}
    logFormat: yaml
    rules: [{class: Hang}]
    quarantine:
      mode: Sometimes
      maxNodes: 150%
      suspectTTL: 1day
      retest: {podSpec: {containers: [{name: a, comand: []}]}}
    agent: {enabled: "no", extraEnv: [{name: A, value: 1}]}
    networkPolicy: {metricsFrom: [{namespaceSelector: {matchLabel: {}}}], apiServer: [{}]}
    prometheusRule: {disabled: JobFailed}
"""
NAMED = """
    replicaCount tags timeOut /helper/resources/limits/memory limit memroy /replicas /watchNamespaces/0
    /imagePullSecrets/0 /nodeSelector/gpu efect requiredDuringScheduling /logFormat /rules/0 /quarantine/mode
    /quarantine/maxNodes /quarantine/suspectTTL comand /agent/enabled /agent/extraEnv/0/value matchLabel
    /networkPolicy/apiServer/0 /prometheusRule/disabled
"""


@pytest.fixture
def render(admin, tmp_path):
    def render(values="", chart=CHART):
        (tmp_path / "given.yaml").write_text(values)
        objects = yaml.load_all(
            admin.helm("template", "trainmedic", str(chart), f"--values={tmp_path / 'given.yaml'}"), yaml.CSafeLoader
        )
        return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects if each}

    return render


def pod_of(objects, name="Deployment/trainmedic"):
    return objects[name]["spec"]["template"]


def flags_of(objects, name="Deployment/trainmedic"):
    return set(pod_of(objects, name)["spec"]["containers"][0]["args"])


def accept(admin, *objects):
    admin("apply", "--dry-run=server", "--filename=-", stdin="\n".join(map(json.dumps, objects)))


def test_the_chart_passes_lint(admin):
    assert "0 chart(s) failed" in admin.helm("lint", "--strict", str(CHART))


def test_values_for_the_first_release_reach_the_controller(admin, render):
    objects, given = render(FIRST_RELEASE), yaml.safe_load(FIRST_RELEASE)

    assert {"--image=example/medic:20240101", "--quarantine-mode=Off", "--quarantine-max-nodes=3"} <= flags_of(objects)
    assert yaml.safe_load(objects["ConfigMap/trainmedic"]["data"]["rules.yaml"]) == given["rules"]
    for field in ("imagePullSecrets", "nodeSelector", "affinity", "priorityClassName"):
        assert pod_of(objects)["spec"][field] == given[field]
    accept(admin, objects["Deployment/trainmedic"])


def test_empty_values_of_the_wrong_kind_mean_none(render):
    pod = pod_of(render("{tolerations: {}, nodeSelector: [], affinity: , imagePullSecrets: {}, rules: , resources: }"))

    assert not {"tolerations", "nodeSelector", "affinity", "imagePullSecrets"} & pod["spec"].keys()


def test_every_mistake_is_refused_and_named(render):
    with pytest.raises(CommandFailed, match="schema") as refusal:
        render(MISTAKES)

    assert set(NAMED.split()) - set(re.findall(r"'([^' ]+)'", str(refusal.value))) == set()


def test_it_serves_as_a_subchart(render, tmp_path):
    parent = tmp_path / "platform"
    shutil.copytree(CHART, parent / "charts/trainmedic")
    dependency = {"name": "trainmedic", "version": "*", "condition": "trainmedic.enabled"}
    (parent / "Chart.yaml").write_text(
        json.dumps({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]})
    )
    objects = render("{global: {team: ml}, other: 1, trainmedic: {enabled: true, replicas: 3}}", parent)

    assert objects["Deployment/trainmedic"]["spec"]["replicas"] == 3
    assert "CustomResourceDefinition/trainingjobs.trainmedic.io" in objects


def test_as_argo_cd_renders_it_the_crds_are_there_and_never_deleted(render):
    crds = [each["metadata"]["annotations"] for name, each in render().items() if name.startswith("CustomResource")]

    assert [each["argocd.argoproj.io/sync-options"] for each in crds] == ["Prune=false,Delete=false"] * len(
        build_crds()
    )


def test_what_is_optional_can_be_left_out(render):
    objects = render("{replicas: 1, crds: {install: false}, rbac: {aggregate: false}, webhook: {enabled: false}}")

    assert [name for name in objects if name.startswith(("PodDisruption", "CustomResource", "NetworkPolicy"))] == []
    assert not re.findall("(?i)aggregate-to|webhookconfiguration|--webhook", json.dumps(objects))


def test_job_defaults_become_the_crds_defaults_and_reach_the_controller(admin, render):
    healing = {"maxRestarts": 0, "remember": False, "limits": {"memory": "9Gi"}, "hang": {"progressPattern": "(.)$"}}
    objects = render(json.dumps({"jobDefaults": {"healing": healing}}))
    crd = objects["CustomResourceDefinition/trainingjobs.trainmedic.io"]
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["healing"]
    fields, limits = fields["properties"], fields["properties"]["limits"]["properties"]

    assert [fields[name]["default"] for name in ("maxRestarts", "remember", "mode")] == [0, False, "Heal"]
    assert [limits[name]["default"] for name in ("memory", "sharedMemory")] == ["9Gi", "64Gi"]
    (flag,) = (each for each in flags_of(objects) if each.startswith("--job-defaults="))
    assert json.loads(flag.partition("=")[2].replace("$$", "$")) == {"healing": healing}
    accept(admin, crd)
    with pytest.raises(CommandFailed, match="must own it"):
        render("{jobDefaults: {healing: {maxRestarts: 1}}, crds: {install: false}}")


def test_labels_and_annotations_are_added_and_replace_none_of_the_charts(render):
    added = {"podLabels": {"team": "1", "app.kubernetes.io/name": "x"}, "podAnnotations": {"scrape": "true"}}
    objects = render(json.dumps(added | {"agent": added}))

    for name in ("Deployment/trainmedic", "DaemonSet/trainmedic-agent"):
        metadata = pod_of(objects, name)["metadata"]
        assert {"team": "1", "app.kubernetes.io/name": "trainmedic"}.items() <= metadata["labels"].items()
        assert metadata["annotations"]["scrape"] == "true"
    assert "checksum/rules" in pod_of(objects)["metadata"]["annotations"]


def test_network_policies_admit_only_those_named(admin, render):
    peers, server = [{"namespaceSelector": {"matchLabels": {"a": "b"}}}], [{"ipBlock": {"cidr": "10.0.0.0/28"}}]
    closed = render("networkPolicy: {enabled: true}")["NetworkPolicy/trainmedic"]["spec"]
    objects = render(json.dumps({"networkPolicy": {"enabled": True, "metricsFrom": peers, "apiServer": server}}))
    controller, agent = objects["NetworkPolicy/trainmedic"], objects["NetworkPolicy/trainmedic-agent"]

    for_anyone = [{"ports": [{"protocol": "TCP", "port": port}]} for port in ("notify", "webhook")]
    assert (closed["ingress"], "ingress" in agent["spec"]) == (for_anyone, False)
    assert controller["spec"]["ingress"] == [
        *for_anyone,
        {"from": peers, "ports": [{"protocol": "TCP", "port": "metrics"}]},
    ]
    for policy, owner in ((controller, "Deployment/trainmedic"), (agent, "DaemonSet/trainmedic-agent")):
        assert policy["spec"]["podSelector"] == objects[owner]["spec"]["selector"]
        egress = [(rule.get("to"), {port["port"] for port in rule["ports"]}) for rule in policy["spec"]["egress"]]
        assert (policy["spec"]["policyTypes"], egress) == (["Ingress", "Egress"], [(server, {443, 6443}), (None, {53})])
    accept(admin, controller, agent)


def test_the_values_in_the_page_on_operating_are_accepted(render):
    snippets = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/tasks/operating.md").read_text(), re.DOTALL)
    objects = render("".join(snippets))

    assert {"--namespace=research", "--helper-pull-secret=registry"} <= flags_of(objects)
    assert objects["NetworkPolicy/trainmedic"]["spec"]["ingress"]
