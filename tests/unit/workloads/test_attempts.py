"""However an owner restarts its pods, one failure is one incident."""

import pytest

from tests import workloads
from tests.unit.workloads.owner import BUG, ECC, PEER, THREADS, Owner
from tests.workloads import EXAMPLES, SHM
from trainmedic.api.goodput import compute_time_spent
from trainmedic.workloads.reading import read_roles

SHARED_MEMORY = "SharedMemoryExhausted"


def test_a_job_that_succeeds_has_one_attempt_and_no_log_is_read():
    owner = Owner().start("a", "b")
    assert owner.state == ("Running", "Running")
    owner.exit("a", code=0).exit("b", code=0).wait(1).say("Complete")

    assert (owner.state, owner.incidents, owner.asked) == (("Succeeded", "Succeeded"), [], [])
    assert [(each.outcome, each.ran_for(owner.now)) for each in owner.status.history] == [("Succeeded", 61)]


def test_a_failure_is_diagnosed_with_its_log_and_its_cure_and_nothing_is_applied():
    owner = Owner().start("a").exit("a", SHM)
    (incident,) = owner.status.incidents

    assert (incident.failure_class, incident.node, incident.log) == (SHARED_MEMORY, "node-a", "job-train-log-1-abcde")
    assert incident.action == "Nothing was changed. Suggested: Grow /dev/shm from 64Mi to 1Gi"
    assert SHM.strip() in owner.kept[0]
    assert (owner.status.suggested["worker"].shared_memory, owner.status.overrides) == ("1Gi", {})
    assert owner.state == ("Pending", "AwaitingRestart")
    assert [each.reason for each in owner.events] == [SHARED_MEMORY, "Suggestion"]


def test_the_culprit_is_not_the_first_to_exit():
    owner = Owner().start("a", "b").exit("a", PEER).wait(4)
    assert owner.state == ("Pending", "Diagnosing")

    assert owner.exit("b", THREADS).incidents == [(1, "ThreadExhaustion", "b", ["a"])]


def test_a_job_that_replaces_one_pod_at_a_time_has_an_attempt_for_each_failure():
    owner = Owner().start("a", "b").exit("a", SHM).wait(10).start("a2")
    assert (owner.state, owner.status.attempt) == (("Running", "Running"), 2)
    owner.exit("a2", THREADS).wait(1).remove("b").say("Failed", reason="BackoffLimitExceeded")

    assert owner.incidents == [(1, SHARED_MEMORY, "a", []), (2, "ThreadExhaustion", "a2", [])]
    assert owner.state == ("Failed", "WorkloadFailed")
    assert (owner.status.totals.running_seconds, owner.status.totals.down_seconds) == (120, 13)
    cure = owner.status.suggested["worker"]
    assert (cure.shared_memory, "OMP_NUM_THREADS" in cure.env) == ("1Gi", True)


@pytest.mark.parametrize(("delay", "log"), [(5, ""), (600, PEER), (600, SHM)])
def test_a_pod_that_outlives_the_culprit_and_fails_of_it_is_a_victim(delay, log):
    owner = Owner().start("a", "b").exit("a", SHM).wait(delay).exit("b", log).wait(60)

    assert owner.incidents == [(1, SHARED_MEMORY, "a", ["b"])]


@pytest.mark.parametrize(("delay", "log", "found"), [(600, THREADS, "ThreadExhaustion"), (7200, SHM, SHARED_MEMORY)])
def test_a_pod_that_outlives_the_culprit_may_have_a_failure_of_its_own(delay, log, found):
    owner = Owner().start("a", "b").exit("a", SHM).wait(delay).exit("b", log).wait(60)

    assert owner.incidents == [(1, SHARED_MEMORY, "a", []), (2, found, "b", [])]


def test_the_log_is_kept_though_the_owner_deletes_every_pod_at_once():
    owner = Owner().start("a", "b").exit("a", BUG, phase="Running").delete("b").remove("a")
    owner.exit("b", code=143).remove("b").start("a", "b")

    assert owner.incidents == [(1, "UserError", "a", ["b"])]
    assert "KeyError" in owner.kept[0]
    assert (owner.state, owner.status.attempt) == (("Running", "Running"), 2)


def test_the_teardown_of_one_attempt_is_not_blamed_for_the_next():
    owner = Owner().start("a", "b").exit("a", SHM).remove("a", "b").create("a").wait(1)
    owner.set_state("a", "Running", {"running": {"startedAt": owner.pods["a"]["metadata"]["creationTimestamp"]}})

    assert owner.wait(2).exit("a", code=1).wait(20).incidents[1:] == [(2, "Unknown", "a", [])]


def test_a_pod_that_has_gone_before_its_log_is_read_is_not_confused_with_its_successor():
    owner = Owner().start("a")
    owner.is_down = True
    owner.exit("a", SHM, code=137, reason="OOMKilled").remove("a").wait(1).start("a")
    owner.is_down = False

    assert owner.settle().incidents == [(1, "HostOutOfMemory", "a", [])]
    assert ([each.container for each in owner.asked], owner.status.incidents[0].log) == ([None], None)


def test_a_container_that_the_kubelet_restarts_is_read_as_it_was_and_counted_once_for_each_run():
    owner = Owner().start("a")
    owner.is_down = True
    owner.exit("a", SHM, phase="Running").wait(1).restart("a").change_controller()
    assert owner.state == ("Running", "Running")
    owner.wait(30).exit("a", THREADS, phase="Running").back_off("a").wait(10)
    assert owner.state == ("Pending", "AwaitingRestart")
    owner.restart("a").change_controller().wait(60)

    assert owner.incidents == [(1, SHARED_MEMORY, "a", []), (2, "ThreadExhaustion", "a", [])]
    assert (owner.state, owner.status.attempt) == (("Running", "Running"), 3)


def test_a_controller_that_was_away_records_each_failure_once_and_counts_no_time_for_its_absence():
    owner = Owner()
    owner.is_down = True
    owner.start("a").exit("a", SHM).wait(10).start("b").exit("b", ECC).wait(1).say("Failed").wait(86400)
    owner.change_controller().change_controller()
    spent = compute_time_spent(owner.status, owner.now)

    assert owner.incidents == [(1, SHARED_MEMORY, "a", []), (2, "GpuMemoryFault", "b", [])]
    assert (owner.state, spent.running, spent.down) == (("Failed", "WorkloadFailed"), 120, 13)
    assert owner.status.suspicion is None


def test_the_owner_s_verdict_may_be_read_before_the_watch_shows_the_failure():
    late = Owner().start("a").say("Failed").wait(1).exit("a", SHM)
    never = Owner().start("a").say("Failed", reason="DeadlineExceeded").remove("a").wait(5)

    assert (late.state, late.incidents) == (("Failed", "WorkloadFailed"), [(1, SHARED_MEMORY, "a", [])])
    assert (never.state, never.incidents) == (("Failed", "DeadlineExceeded"), [])


def test_an_eviction_that_is_reported_just_after_the_exit_decides():
    owner = Owner().start("a").exit("a", code=137, phase="Running")
    state = owner.pods["a"]["status"]["containerStatuses"][0]["state"]
    owner.wait(1).set_state("a", "Failed", state, reason="Evicted", message="Usage of EmptyDir volume exceeds")

    assert owner.incidents == [(1, "DiskFull", "a", [])]


def test_a_preemption_is_a_failure_and_the_exit_that_it_causes_is_not_another():
    owner = Owner().start("a").delete("a", "PreemptionByScheduler").wait(20).exit("a", code=143).change_controller()

    assert owner.incidents == [(1, "Preempted", "a", [])]


def test_a_deletion_with_no_reason_is_a_failure_only_if_a_peer_fails_of_it():
    alone = Owner().start("a", "b").delete("a").exit("a", code=143).remove("a").wait(300)
    missed = Owner().start("a", "b").delete("a").exit("b", PEER).wait(20)

    assert (alone.incidents, alone.state) == ([], ("Running", "Running"))
    assert missed.incidents == [(1, "Preempted", "a", ["b"])]


def test_a_suspension_is_no_failure_and_no_lost_time():
    owner = Owner().start("a", "b")
    owner.body["spec"]["suspend"] = True
    owner.delete("a").exit("b", PEER).remove("a", "b").wait(600)
    assert owner.state == ("Suspended", "Suspended")
    owner.body["spec"]["suspend"] = False
    owner.start("c", "d")

    assert (owner.incidents, owner.state, owner.status.totals.down_seconds) == ([], ("Running", "Running"), 0)
    assert [each.outcome for each in owner.status.history] == ["Suspended", None]


def test_a_workload_whose_pods_are_no_longer_seen_is_not_called_running():
    owner = Owner().start("a")
    owner.members.clear()

    assert owner.settle().wait(61).state == ("Pending", "NoPods")
    assert owner.change_controller().state == ("Running", "Running")
    assert compute_time_spent(owner.status, owner.now).running == 121


def test_a_pod_that_cannot_start_says_why():
    owner = Owner().create("a").set_state("a", "Pending", {"waiting": {"reason": "ImagePullBackOff"}})

    assert (owner.state, owner.incidents) == (("Pending", "StartFailure"), [])


def test_a_hardware_error_only_makes_the_node_suspect_until_it_follows_the_job():
    owner = Owner().start("a").exit("a", ECC)
    suspicion = owner.status.suspicion
    assert (suspicion.node, suspicion.job, suspicion.namespace) == ("node-a", "team/job/train", "team")
    assert owner.status.avoided_nodes == []

    assert owner.wait(10).start("b").exit("b", ECC).status.suspicion.withdrawn


def test_a_crash_that_another_node_does_not_repeat_is_a_strike():
    owner = Owner().start("a").exit("a", code=139).wait(10).start("b").exit("b", code=0).say("Complete")

    assert (owner.status.strike.node, owner.status.strike.failure_class) == ("node-a", "NativeCrash")


def test_a_launcher_s_node_is_not_accused_of_a_rank_s_error():
    example = EXAMPLES["MPIJob"]
    owner = Owner(example.workload)
    for name, (_, labels, container) in example.pods.items():
        owner.start(name, labels=labels, container=container)
    (incident,) = owner.exit(example.culprit, ECC).status.incidents

    assert (incident.failure_class, incident.node, owner.status.suspicion) == ("GpuMemoryFault", None, None)


def test_the_same_bug_again_is_said_to_be_hopeless_and_the_owner_still_decides():
    owner = Owner().start("a").exit("a", BUG).wait(10).start("b").exit("b", BUG)

    assert "A TrainingJob would stop here. The same error came again" in owner.status.incidents[-1].action
    assert owner.state == ("Pending", "AwaitingRestart")


def test_a_workload_that_cannot_be_healed_is_observed_and_says_so():
    owner = Owner(healing="Heal").start("a").exit("a", SHM)
    (healed,) = (each for each in owner.status.conditions if each.type == "Healed")

    assert (healed.status, healed.reason, owner.status.overrides) == ("False", "NotSupported", {})
    assert [each.reason for each in owner.events].count("NotHealed") == 1
    assert "trainmedic only observes this Job, since trainmedic cannot heal a Job." in owner.explain()


def test_explain_gives_the_cure_for_the_trainer_wherever_it_is_in_the_template():
    body = EXAMPLES["PyTorchJob"].workload
    owner = Owner(workloads.make(body["apiVersion"], body["kind"], "train", {"pytorchReplicaSpecs": _beside_a_proxy()}))
    owner.start("a", labels={"training.kubeflow.org/replica-type": "worker"}, container="pytorch").exit("a", SHM)
    containers = "/spec/pytorchReplicaSpecs/Worker/template/spec/containers"

    assert owner.report().permanent.patch[0] == {"op": "test", "path": f"{containers}/1/name", "value": "pytorch"}
    assert "Cure Merge this into the spec.pytorchReplicaSpecs.Worker.template.spec:" in owner.explain()
    assert '-p "$(kubectl trainmedic explain pytorchjob/train --patch -n team)"' in owner.explain()
    assert not {"tj", "retry", "Changed"} & set(owner.explain().split())


def test_an_edit_of_the_template_takes_the_place_of_the_suggestion_for_that_setting():
    owner = Owner().start("a").exit("a", SHM).wait(10).start("b").exit("b", THREADS)
    pod = owner.body["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    roles = list(read_roles(owner.kind, owner.body).values())
    owner.record = owner.record.replace(spec=owner.record.spec.replace(roles=roles))

    assert [each["path"].rpartition("/")[2] for each in owner.settle().report().permanent.patch] == ["name", "env"]


def _beside_a_proxy():
    template = workloads.template("pytorch")
    template["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy"})
    return {"Worker": {"template": template}}
