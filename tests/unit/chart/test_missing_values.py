"""The chart refuses values that lack a key which it needs, and says what to do."""

import json
import os
import shutil

import pytest
import yaml

from hack import localcluster
from hack.chart.schema import VALUES
from hack.kubectl import CHART, CommandFailed, Kubectl

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
MAY_BE_NULL = {"quarantine.mode", "resources", "helper.resources", "sidecar.resources", "agent.resources"}
MAY_BE_NULL |= {"quarantine.conditions"}


def list_defaults(values=DEFAULTS, schema=VALUES, prefix=""):
    for key, value in values.items():
        if "properties" in schema["properties"][key] and (value or not prefix.startswith("repair")):
            yield from list_defaults(value, schema["properties"][key], f"{prefix}{key}.")
        else:
            yield prefix + key, value


REQUIRED = {path for path, value in list_defaults() if value not in ("", [], {})} - MAY_BE_NULL
OPTIONAL = dict(list_defaults()).keys() - REQUIRED


@pytest.fixture
def render(tmp_path):
    if missing := localcluster.missing_requirements(0):
        pytest.skip(f"helm cannot be had: {' '.join(missing)}")
    helm = Kubectl({"PATH": str(localcluster.tools_bin()), "KUBECONFIG": os.devnull}).helm
    chart = shutil.copytree(CHART, tmp_path / "trainmedic", ignore=lambda *_: ["files"])

    def render(*settings, defaults=DEFAULTS):
        (chart / "values.yaml").write_text(json.dumps(defaults))
        return helm("template", "trainmedic", str(chart), *(f"--set={each}" for each in settings))

    return render


def find_missing(render, *settings, **options):
    with pytest.raises(CommandFailed, match="Upgrade with --reset-then-reuse-values") as refusal:
        render(*settings, **options)
    return set(str(refusal.value).partition("They have no value: ")[2].splitlines()[0].split(", "))


def test_reusing_the_values_of_an_older_chart_is_refused(render):
    """`helm upgrade --reuse-values` puts the old chart's defaults in the place of the new chart's."""
    older = {key: value for key, value in DEFAULTS.items() if key not in ("sidecar", "crds")}

    assert find_missing(render, defaults=older) == {
        "sidecar.enabled",
        "sidecar.maxBandwidth",
        "sidecar.pollInterval",
        "crds.install",
    }


def test_every_key_that_has_a_default_is_checked(render):
    assert find_missing(render, defaults={}) == REQUIRED


def test_a_required_key_that_is_set_to_null_is_named_but_false_and_zero_are_values(render):
    assert find_missing(render, "logFormat=null", "replicas=0", "agent.enabled=false") == {"logFormat"}


def test_every_other_key_may_be_null(render):
    switches = [f"{path}=true" for path in REQUIRED if path.endswith(".enabled") and path != "repair.enabled"]
    rendered = render(*switches, *(f"{path}=null" for path in OPTIONAL))

    assert "--quarantine-mode=Off" in rendered
    assert {"DaemonSet", "PrometheusRule"} <= {each["kind"] for each in yaml.safe_load_all(rendered) if each}
