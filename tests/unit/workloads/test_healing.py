"""A workload whose label says Heal, under a simulated owner. tests/e2e has the real Job controller."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import workloads
from tests.unit.builders import limits, node, required_terms
from tests.unit.lifecycle.driver import good
from tests.unit.workloads.healed import INDEX, SAVING, Healed, indexed, template
from tests.unit.workloads.owner import BUG, ECC, THREADS
from tests.workloads import SHM
from trainmedic.api.base import format_time
from trainmedic.api.constants import NODE_LABEL, ORDER_ANNOTATION, UNTESTED_LABEL
from trainmedic.api.core import Pod
from trainmedic.api.status import Overrides, Remembered
from trainmedic.checkpoints.reports import SidecarReport, VerifierReport
from trainmedic.diagnosis.progress import StepCount
from trainmedic.explain.logs import list_replicas_by_rank
from trainmedic.lifecycle.ports import Refusal
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.supervisor.launch import build_variables
from trainmedic.supervisor.messages import Order, TaskReport
from trainmedic.workloads.healing.injection import Choices

SEGFAULT = "Segmentation fault (core dumped)\n"


def running(*arguments, **fields):
    owner = Healed(indexed(*arguments, **fields)).settle()
    assert owner.training == [1] * len(owner.places)
    return owner


def shared_memory(owner):
    volumes = (each for name in owner.gang for each in owner.pods[name]["spec"]["volumes"])
    return [each["emptyDir"]["sizeLimit"] for each in volumes if each["name"] == "trainmedic-shm"]


def told(owner, reason):
    return [each.message for each in owner.events if each.reason == reason]


def test_a_restart_in_place_is_unseen_by_the_owner_and_sets_no_rank_variable():
    owner = running(pod=template(annotations=SAVING), backoffLimit=0)
    before, owner.verdict = owner.gang, good(100)
    owner.crash(THREADS, place=1)

    assert (owner.training, owner.gang, owner.lost) == ([2, 2], before, 0)
    command, variables = owner.launches[before[0]]
    assert (command[-1], variables["OMP_NUM_THREADS"]) == ("--resume=/data/run/ckpt_100.pt", "1")
    assert not variables.keys() & {"RANK", "WORLD_SIZE", "MASTER_ADDR", "PET_NNODES"}
    assert (owner.finish().state, owner.locks, owner.status.incidents[0].result) == (("Succeeded",) * 2, {}, "Worked")
    assert "only observes" not in owner.explain()


def test_a_larger_shared_memory_comes_with_the_owners_next_pods():
    owner = running().crash(SHM)

    assert (owner.training, shared_memory(owner), owner.lost) == ([2, 2], ["1Gi", "1Gi"], 2)
    assert owner.classes == ["SharedMemoryExhausted"]
    assert "trainmedic-shm" in json.dumps(owner.report().permanent.patch)


def test_pods_that_the_owner_would_not_replace_exit_with_their_logs():
    owner = running(backoffLimit=1).crash(SHM)

    assert (owner.state, owner.status.incidents[0].pod in owner.pods) == (("Failed", "WorkloadFailed"), True)
    assert "leaves no room to replace 2 of its pods" in told(owner, "BackoffLimitReached")[0]


def test_a_move_on_a_guess_is_made_only_if_the_owner_would_replace_the_pod():
    moved, kept = (running(backoffLimit=limit).crash(SEGFAULT, code=139).wait(60) for limit in (1, 0))

    assert [(each.training, each.lost) for each in (moved, kept)] == [([2, 2], 1), ([2, 2], 0)]
    assert moved.pods[moved.gang[0]]["spec"]["nodeName"] != moved.status.incidents[0].node


def test_only_the_pod_on_a_faulty_node_is_replaced():
    owner = running(3)
    before = owner.gang
    owner.crash(ECC, place=1)

    assert (owner.training, owner.lost, owner.gang[::2]) == ([2, 2, 2], 1, before[::2])
    assert owner.pods[owner.gang[1]]["spec"]["nodeName"] != owner.status.suspicion.node == "b"


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_a_bug_ends_at_the_owners_limit_and_each_of_its_retries_gets_the_checkpoint(policy):
    owner = running(pod=template(annotations=SAVING, restartPolicy=policy), backoffLimit=2)
    owner.verdict = good(100)
    while owner.status.phase != "Failed":
        assert owner.status.attempt < 9
        assert owner.status.attempt == 1 or owner.launches[owner.gang[0]][1]["RESUME_STEP"] == "100"
        owner.crash(BUG).wait(120)

    assert (owner.state, set(owner.classes), len(told(owner, "LeftToOwner"))) == (
        ("Failed", "UserError"),
        {"UserError"},
        3,
    )


def test_no_trainer_starts_from_zero_beside_damaged_checkpoints():
    owner = running(pod=template(annotations=SAVING), backoffLimit=3)
    owner.verdict = VerifierReport.blocked("No checkpoint is good.")

    assert (owner.crash(THREADS).wait(60).state, owner.status.attempt) == (("Failed", "NoUsableCheckpoint"), 1)


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
@pytest.mark.parametrize("refusal", [None, Refusal("that needs Kubernetes 1.33")])
def test_a_container_that_was_killed_whole_is_diagnosed_after_its_owner_has_restarted_it(policy, refusal):
    owner = running(pod=template(trainer=limits(memory="1Gi"), restartPolicy=policy))
    owner.resize_refusal = refusal
    owner.kill_container(1).wait(30)

    assert (owner.classes, owner.training) == (["HostOutOfMemory"], [2, 2])
    assert [owner.pods[name]["spec"]["containers"][0]["resources"]["limits"] for name in owner.gang] == [
        {"memory": "2Gi"}
    ] * 2


def test_peers_that_the_owner_deletes_for_a_failure_are_not_taken_for_its_cause():
    owner = running(pod=template(trainer=limits(memory="1Gi")), backoffLimit=99)
    first, second = owner.gang
    owner.kill_container(1).take_away(second, first).wait(30)

    assert [(each.failure_class, each.pod) for each in owner.status.incidents] == [("HostOutOfMemory", second)]
    assert owner.training == [2, 2]


def test_a_failure_that_ends_the_workload_is_still_diagnosed():
    owner = running(pod=template(trainer=limits(memory="1Gi")), backoffLimit=0).kill_container(1).wait(30)

    assert (owner.state, owner.classes) == (("Failed", "WorkloadFailed"), ["HostOutOfMemory"])


def test_pods_that_are_deleted_just_before_the_owner_gives_up_were_not_preempted():
    ended, preempted = running(), running()
    for owner in (ended, preempted):
        owner.is_idle = True
        owner.take_away(*owner.gang).settle()
    ended.say("Failed", reason="DeadlineExceeded")

    assert (ended.wait(30).state, ended.classes) == (("Failed", "DeadlineExceeded"), [])
    assert preempted.wait(30).classes == ["Preempted"]


def test_no_memory_is_added_to_what_a_queue_has_admitted():
    body = indexed(pod=template(trainer=limits(memory="1Gi")))
    body["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    owner = Healed(body).settle().kill_container().wait(30)

    assert (owner.status.overrides, "Kueue" in told(owner, "LeftToOwner")[0]) == ({}, True)


def test_a_suspension_is_no_failure_and_the_checkpoint_is_verified_after_it():
    owner = running(pod=template(annotations=SAVING))
    owner.body["spec"]["suspend"] = True
    assert owner.take_away(*owner.gang).settle().state == ("Suspended", "Suspended")
    owner.body["spec"]["suspend"], owner.verdict = False, good(100)

    assert (owner.settle().training, owner.classes, owner.status.checkpoint.step) == ([2, 2], [], 100)


def test_pods_that_come_before_the_owner_has_withdrawn_its_word_of_a_suspension_are_healed():
    owner = Healed()
    owner.is_down = True
    owner.settle().body["status"] |= workloads.condition("Suspended")
    owner.is_down = False
    assert owner.settle().training == []
    del owner.body["status"]["conditions"]

    assert owner.settle().training == [1, 1]


def test_the_gang_starts_without_a_slow_pod_which_joins_it_later():
    owner = Healed()
    owner.slow = {1}
    assert (owner.wait(100).training, owner.wait(600).training) == ([], [1])
    owner.slow = set()

    assert (owner.wait(5).training, owner.state) == ([1, 1], ("Running", "Running"))


@pytest.mark.parametrize(
    ("has_karpenter", "keys", "labelled"),
    [(False, ["metadata.name", UNTESTED_LABEL], []), (True, [NODE_LABEL, UNTESTED_LABEL], ["b"])],
)
def test_the_webhook_keeps_a_pod_off_avoided_and_untested_nodes(has_karpenter, keys, labelled):
    owner = Healed()
    owner.settings = replace(owner.settings, placement=PlacementSettings(has_karpenter, preflight=True))
    (term,) = required_terms(owner.pods[owner.settle().crash(ECC, place=1).gang[1]])

    assert [rule["key"] for rules in term.values() for rule in rules] == keys
    assert [name for name, each in owner.nodes.items() if NODE_LABEL in each.labels] == labelled


def waiting_for_preflight():
    owner = Healed()
    owner.slow, owner.settings = {1}, replace(owner.settings, placement=PlacementSettings(preflight=True))
    name, owner.nodes["b"] = owner.settle().gang[1], node("b", labels={UNTESTED_LABEL: "HostMemory"})
    del owner.pods[name]["spec"]["nodeName"]
    unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    owner.set_state(name, "Pending", {}, conditions=[unplaced]).wait(20 * 60)
    assert owner.training == []
    assert any("Preflight has yet to pass on b" in each.message for each in owner.status.conditions)
    return owner, name


def test_the_gang_waits_for_a_pod_whose_node_is_in_preflight_and_then_for_its_image():
    owner, name = waiting_for_preflight()
    owner.nodes["b"], owner.pods[name]["spec"]["nodeName"] = node("b"), "b"
    placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(owner.now)}
    assert owner.set_state(name, "Pending", {}, conditions=[placed]).wait(100).training == []
    owner.slow = set()

    assert (owner.wait(5).training, owner.lost) == ([1, 1], 0)


def test_the_gang_does_not_wait_for_ever_for_preflight():
    assert waiting_for_preflight()[0].wait(13 * 60).training == [1]


def test_a_rank_that_has_finished_is_not_waited_for_until_its_owner_makes_it_again():
    owner = running().finish(0).crash(THREADS)
    assert owner.training == [2]

    assert (owner.remove(min(owner.pods)).wait(5).training, owner.classes) == ([3, 3], ["ThreadExhaustion"])


def test_pods_do_not_wait_for_ever_for_an_owner_that_makes_no_more():
    owner = running()
    owner.is_idle = True
    owner.take_away(owner.gang[1]).wait(500)
    assert (owner.state, owner.classes, len(owner.gang)) == (("Healing", "AwaitingRestart"), ["Preempted"], 1)

    assert (owner.wait(200).gang, owner.healed[0], owner.classes) == ([], "PodMissing", ["Preempted"])


def test_pods_whose_logs_cannot_be_read_are_not_held_for_ever(monkeypatch):
    monkeypatch.setattr(Pod, "with_report", lambda pod, _: pod)
    owner = Healed().wait(150)

    assert (owner.training, owner.healed[0]) == ([None, None], "LogUnreadable")


def test_a_pod_that_slipped_past_the_webhook_is_noticed_and_its_peers_run_as_written():
    owner = Healed()
    owner._make_pod(0)
    owner.is_webhook_up = False
    owner.wait(10)

    assert (owner.training, owner.state, owner.healed[0]) == ([None, None], ("Running", "Running"), "NotInjected")
    assert len(told(owner, "NotHealed")) == 1
    owner.is_webhook_up = True
    assert (owner.take_away(*owner.gang).wait(10).training, owner.healed[0]) == ([2, 2], "Supervised")


def test_a_failure_during_an_outage_is_not_blamed_on_the_pod_that_slipped_past():
    owner = running()
    lost, owner.is_down, owner.is_webhook_up = owner.gang[1], True, False
    owner.take_away(lost).wait(10).crash("RuntimeError: Connection reset by peer\n").wait(50)
    owner.is_webhook_up = True
    owner.change_controller().wait(60)

    assert [(each.failure_class, each.pod) for each in owner.status.incidents] == [("Preempted", lost)]
    assert (owner.training, owner.healed[0]) == ([None, None], "NotInjected")


def test_a_trainer_that_did_not_resume_is_not_run_again_until_its_settings_change():
    async def counts_from_zero(_):
        return StepCount(50)

    def stop(owner):
        owner.verdict = good(100)
        owner.crash(THREADS).is_idle = True
        owner.read_counts, owner.is_log_check_due = counts_from_zero, True
        owner.sidecar_reports = {owner.gang[0]: SidecarReport(watched=True)}
        owner.wait(10).is_log_check_due = False
        owner.is_idle = False
        return owner

    unchanged, edited = (stop(running(1, template(annotations=SAVING))) for _ in range(2))
    edited.record = edited.record.replace(metadata=edited.record.metadata.replace(generation=99))

    assert (unchanged.wait(30).state, unchanged.status.attempt) == (("Failed", "DidNotResume"), 2)
    assert "the annotation trainmedic.io/resume-args" in unchanged.status.incidents[-1].advice
    assert edited.wait(30).training == [3]


def test_with_no_controller_pods_start_by_themselves_and_are_left_alone_once_it_is_back():
    owner = Healed()
    owner.is_down = True
    assert owner.wait(100).training == [None, None]
    before = owner.gang

    assert (owner.change_controller().wait(60).training, owner.gang) == ([None, None], before)
    assert "got no order in time" in owner.healed[1]


def test_what_the_owner_restarted_while_there_was_no_controller_is_not_stopped():
    owner = running(pod=template(restartPolicy="OnFailure"))
    owner.is_down = True
    owner.crash(THREADS).wait(200)

    assert (owner.change_controller().wait(60).training, owner.lost) == ([None, 1], 1)


def test_a_helper_has_the_labels_that_give_access_and_none_by_which_the_owner_finds_its_pods():
    access, mounting = {"azure.workload.identity/use": "true", "team": "nlp"}, {"gke-gcsfuse/volumes": "true"}
    owners = dict.fromkeys(("job-name", "controller-uid", "batch.kubernetes.io/controller-uid"), "train")
    pod = template(annotations=SAVING | mounting | {"example.com/note": "x"})
    pod["metadata"]["labels"] |= access | owners
    owner, helpers = Healed(indexed(pod=pod)), []
    owner.choices, play = Choices(has_sidecar=False), owner._play_helper
    owner._play_helper = lambda name: (helpers.append(owner.pods[name]["metadata"]), play(name))

    assert owner.settle().training == [1, 1]
    labels, annotations = helpers[0]["labels"], helpers[0]["annotations"]
    assert access.items() <= labels.items()
    assert mounting.items() <= annotations.items()
    assert not labels.keys() & {*owners, workloads.LABEL}
    assert "example.com/note" not in annotations


@pytest.mark.parametrize("trouble", ["helper", "folder"])
def test_a_workload_whose_checkpoints_cannot_be_verified_is_not_held_for_ever(trouble):
    owner = Healed(indexed(pod=template(annotations=SAVING)))
    owner.choices = Choices(has_sidecar=False)
    if trouble == "helper":
        owner.refusal = Refusal("exceeded quota: pods")
    else:
        owner.locks["rival"] = "persistentVolumeClaim:data:/run/"

    assert (owner.wait(150).training, owner.wait(60).training, owner.lost) == ([], [None, None], 0)
    assert "could not start" in owner.healed[1]


def test_a_pod_that_is_stuck_terminating_does_not_hold_the_gang_for_ever():
    owner = running()
    stuck = owner.pods[owner.gang[1]]
    stuck["metadata"] |= {"deletionTimestamp": format_time(owner.now), "deletionGracePeriodSeconds": 0}
    owner._show(stuck)

    assert (owner.wait(200).training, owner.wait(100).training) == ([], [None, None])
    assert owner.healed[0] == "StuckTerminating"


@pytest.mark.parametrize(("limit", "training", "lost"), [(2, [None, None], 2), (1, [1, 1], 0)])
def test_pods_in_which_trainmedics_image_cannot_start_are_made_again_if_the_owner_would(limit, training, lost):
    owner = Healed(indexed(backoffLimit=limit))
    owner.slow = {0, 1}
    for name in owner.wait(300).gang:
        waiting = {"name": "trainmedic-supervisor", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        owner.pods[name]["status"]["initContainerStatuses"] = [waiting]
    assert owner.wait(100).lost == 0
    owner.wait(30).slow = set()

    assert (owner.wait(10).training, owner.lost) == (training, lost)


def test_a_sidecar_that_fails_does_not_cost_the_workload_its_last_pod():
    async def killed(pod, _):
        return pod.task and TaskReport(pod.task.name, 137, "")

    owner = Healed(indexed(1, template(annotations=SAVING), backoffLimit=0))
    owner.read_task_report = killed

    assert (owner.wait(10).training, owner.lost) == ([None], 0)
    assert "failed with exit code 137" in owner.healed[1]


def test_a_doubt_about_leftover_files_does_not_cost_the_workload_more_pods_than_it_has_room_for():
    owner = running(8)
    for error in ("KeyError: 'x'", "ValueError: bad row"):
        owner.crash(f'Traceback (most recent call last):\n  File "a.py", line 3, in f\n{error}\n').wait(60)

    assert (owner.training, owner.lost) == ([3] * 8, 0)


def test_an_exit_code_that_the_jobs_policy_would_not_retry_is_run_only_once():
    rules = [
        {"action": "Count", "onExitCodes": {"operator": "In", "values": [1]}},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [7]}},
    ]
    owner = running(1, podFailurePolicy={"rules": rules}, backoffLimit=0).crash(THREADS)
    assert owner.training == [2]

    assert (owner.crash(code=42).wait(60).state, owner.status.attempt) == (("Failed", "WorkloadFailed"), 2)
    assert "no retry after exit code 42" in told(owner, "LeftToOwner")[0]
    assert len(told(owner, "Remedy")) == 1


def test_a_rank_that_exits_0_after_a_traceback_has_finished_since_its_owner_says_so():
    owner = running()
    owner.logs[owner.gang[1], False] += BUG

    assert (owner.finish(1).wait(60).training, owner.classes) == ([1], [])


def test_a_container_that_is_restarted_after_a_stop_is_told_again_and_never_starts_from_zero():
    owner = running(1, template(annotations=SAVING, restartPolicy="OnFailure"), backoffLimit=3)
    owner.verdict = VerifierReport.blocked("No checkpoint is good.")

    assert (owner.crash(THREADS).wait(10).state, len(told(owner, "LeftToOwner"))) == (
        ("Failed", "NoUsableCheckpoint"),
        4,
    )


@pytest.mark.parametrize(
    ("annotations", "own", "fresh", "resumed"),
    [
        ({}, {}, None, None),
        ({}, {"RESUME_FROM": "/mine"}, "/mine", "/mine"),
        (SAVING, {}, "", "/data/run/ckpt_100.pt"),
        (SAVING, {"RESUME_FROM": "/mine"}, "/mine", "/data/run/ckpt_100.pt"),
    ],
)
def test_only_a_checkpoint_replaces_a_variable_that_the_container_has(annotations, own, fresh, resumed):
    def get_value():
        order = Order.decode(owner.pods[owner.gang[0]]["metadata"]["annotations"][ORDER_ANNOTATION])
        return build_variables(order.launch, own).get("RESUME_FROM")

    owner = running(pod=template(annotations=annotations))
    assert get_value() == fresh
    owner.verdict = good(100)
    owner.crash(THREADS)

    assert get_value() == resumed


def test_a_jobset_has_not_succeeded_while_one_of_its_roles_trains():
    pod, role = template(annotations=SAVING), "jobset.sigs.k8s.io/replicatedjob-name"
    jobs = [{"name": name, "template": {"spec": indexed(1, pod)["spec"]}} for name in ("leader", "worker")]
    places = [(pod, {role: each["name"], INDEX: "0"}) for each in jobs]
    body = workloads.make("jobset.x-k8s.io/v1alpha2", "JobSet", "train", {"replicatedJobs": jobs})
    owner = Healed(body, places).settle()

    assert owner.finish(1).wait(10).state == ("Running", "Running")
    assert owner.finish(0).wait(10).state == ("Succeeded", "Succeeded")


def test_what_the_webhook_has_recalled_is_recorded_and_costs_no_pod():
    owner, remedies = Healed(), Overrides(shared_memory="1Gi", env={"OMP_NUM_THREADS": "1"})
    owner.choices = Choices(remembered=Remembered(role="worker", job="job/old", record="r", overrides=remedies))

    assert (owner.settle().training, shared_memory(owner), owner.lost) == ([1, 1], ["1Gi", "1Gi"], 0)
    assert (owner.launches[owner.gang[0]][1]["OMP_NUM_THREADS"], len(told(owner, "Remembered"))) == ("1", 1)


def test_a_master_and_its_workers_share_remedies_and_resume_arguments():
    pod, prefix = template("pytorch", SAVING), "training.kubeflow.org/replica"
    specs = {"Master": {"template": pod}, "Worker": {"replicas": 2, "template": pod}}
    roles = (("master", "0"), ("worker", "0"), ("worker", "1"))
    places = [(pod, {f"{prefix}-type": role, f"{prefix}-index": index}) for role, index in roles]
    owner = Healed(workloads.make("kubeflow.org/v1", "PyTorchJob", "train", {"pytorchReplicaSpecs": specs}), places)
    owner.settle().verdict = good(100)
    owner.crash(SHM)

    assert (owner.training, shared_memory(owner)) == ([2, 2, 2], ["1Gi"] * 3)
    assert [owner.launches[name][0][-1] for name in owner.gang] == ["--resume=/data/run/ckpt_100.pt"] * 3
    assert [each.role for each in list_replicas_by_rank(owner.job)] == ["master", "worker", "worker"]
    assert owner.finish(0).state == ("Succeeded", "Succeeded")


def test_each_job_of_a_jobset_has_its_own_places():
    job = {"name": "ranks", "replicas": 2, "template": {"spec": indexed()["spec"]}}
    labels = {"jobset.sigs.k8s.io/replicatedjob-name": "ranks"}
    places = [
        (template(), labels | {"jobset.sigs.k8s.io/job-index": first, INDEX: second})
        for first in "01"
        for second in "01"
    ]
    owner = Healed(workloads.make("jobset.x-k8s.io/v1alpha2", "JobSet", "train", {"replicatedJobs": [job]}), places)

    assert owner.settle().crash(THREADS, place=3).training == [2] * 4


def toggle(owner, name):
    setattr(owner, name, not getattr(owner, name))


def crash_with(log, code=1):
    def crash(owner, place):
        report = owner.truth.get(owner.gang[place])
        if not (report and report.holds):
            owner.crash(log, place, code)

    return crash


FAULTS = {
    **{
        name: crash_with(*each)
        for name, each in {"shm": [SHM], "threads": [THREADS], "bug": [BUG], "ecc": [ECC]}.items()
    },
    "segfault": crash_with(SEGFAULT, 139),
    "kill": lambda owner, place: owner.kill_container(place),
    "delete": lambda owner, place: owner.take_away(owner.gang[place]),
    "webhook": lambda owner, _: toggle(owner, "is_webhook_up"),
    "controller": lambda owner, _: owner.change_controller() if owner.is_down else toggle(owner, "is_down"),
    "wait": lambda owner, _: owner.wait(100),
}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["Never", "OnFailure"]),
    st.lists(st.tuples(st.sampled_from(sorted(FAULTS)), st.integers(0, 1)), max_size=6),
)
def test_after_any_faults_every_pod_trains_and_the_record_says_so(policy, faults):
    owner = running(
        pod=template(annotations=SAVING, trainer=limits(memory="1Gi"), restartPolicy=policy), backoffLimit=99
    )
    for name, place in faults:
        FAULTS[name](owner, place)
        owner.wait(5)
        if owner.status.ledger.is_healing and not owner.is_down:
            assert set(owner.training) <= {owner.status.attempt}
    owner.change_controller()
    for _ in range(40):
        if len(owner.wait(20).training) == 2 and owner.status.phase == "Running":
            break

    assert (len(owner.training), owner.status.phase) == (2, "Running")
    assert (owner.finish().wait(10).status.phase, owner.locks) == ("Succeeded", {})
