"""How the end-to-end tests choose an external cluster, and what they change for one. No cluster is contacted."""

import runpy

import pytest

from hack import REPOSITORY, release
from trainmedic.api import constants

SHARED = {"spec": {"accessModes": ["ReadWriteMany"]}}


@pytest.fixture
def load(monkeypatch):
    """Loads the module afresh, since it reads the environment once."""

    def load(**variables):
        names = ("KUBECONFIG", "IMAGE", "TRAINER_IMAGE", "BUSYBOX_IMAGE", "SHARED_STORAGE_CLASS")
        for name in ("CI", *(f"TRAINMEDIC_TEST_{each}" for each in names)):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(str(REPOSITORY / "tests/e2e/clusters.py"))

    return load


def test_the_usual_kubeconfig_chooses_nothing(load, tmp_path):
    clusters = load(KUBECONFIG=str(tmp_path / "config"))

    assert clusters["KUBECONFIG"] is None
    assert clusters["fit_claim"](SHARED) == SHARED


def test_a_kubeconfig_that_does_not_exist_is_refused_before_kubectl_runs(load, tmp_path):
    cluster = load(TRAINMEDIC_TEST_KUBECONFIG=str(tmp_path / "absent"), PATH="")["ExternalCluster"](tmp_path)

    with pytest.raises(pytest.fail.Exception, match="absent, which is not a file"):
        cluster.set_up()
    cluster.tear_down()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_what_an_external_cluster_lacks_is_a_skip_but_in_ci_a_failure(load, ci, outcome):
    clusters = load(TRAINMEDIC_TEST_KUBECONFIG="config", CI=ci)

    with pytest.raises(outcome, match="since it cuts the power"):
        clusters["require_local_cluster"]("it cuts the power")
    with pytest.raises(outcome, match="TRAINMEDIC_TEST_SHARED_STORAGE_CLASS"):
        clusters["fit_claim"](SHARED)


def test_the_images_and_the_storage_class_are_those_given(load):
    clusters = load(
        TRAINMEDIC_TEST_KUBECONFIG="config",
        TRAINMEDIC_TEST_IMAGE="example/medic:1",
        TRAINMEDIC_TEST_TRAINER_IMAGE="example/trainer:1",
        TRAINMEDIC_TEST_SHARED_STORAGE_CLASS="nfs",
    )
    named = "localhost/trainmedic:dev localhost/trainmedic-example:dev localhost/busybox:local localhost/absent:1"

    assert clusters["replace_images"](named) == "example/medic:1 example/trainer:1 busybox:1.37 localhost/absent:1"
    assert clusters["fit_claim"](SHARED)["spec"]["storageClassName"] == "nfs"


def test_the_clean_up_knows_the_operators_marks_on_nodes():
    assert release.NODE_LABELS == (constants.NODE_LABEL, constants.UNTESTED_LABEL)
    assert release.NODE_TAINT == constants.TAINT_KEY
