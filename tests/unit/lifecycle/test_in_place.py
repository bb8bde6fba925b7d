"""Which pods are kept after a failure, and what their supervisors are told."""

from dataclasses import replace

import pytest

from tests.unit.builders import CLAIM, limits, role, saving
from tests.unit.lifecycle.driver import BUG, ECC, EMPTY, VICTIM, good
from tests.unit.lifecycle.supervisors import SupervisedDriver, supervised
from tests.unit.lifecycle.test_any_sequence import UNLOADABLE
from trainmedic.api.constants import ORDER_ANNOTATION, SUPERVISOR
from trainmedic.api.core import ContainerExit, Resize
from trainmedic.checkpoints.reports import RollbackReport, SidecarReport
from trainmedic.lifecycle.ports import Refusal
from trainmedic.supervisor.messages import Action, Ending, Order

THREADS = "RuntimeError: can't start new thread\n"
SHM = "RuntimeError: unable to write to file </torch_1_2_3>: No space left on device (28)\n"
GPU_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n"
KUEUE = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
FIRST = ["job-worker-0-1", "job-worker-1-1"]


def runs(driver, attempt):
    trainers = {driver.truth[pod.name].attempt for pod in driver.training}
    return (driver.status.phase, driver.status.attempt, trainers) == ("Running", attempt, {attempt})


def in_queue(**fields):
    driver = SupervisedDriver(**fields)
    driver.job = driver.job.replace(metadata=driver.job.metadata.replace(**KUEUE))
    return driver.settle()


def condition(driver):
    return next(each for each in driver.status.conditions if each.type == "RestartsInPlace")


def test_a_crash_keeps_every_pod_and_the_label_follows_the_attempt():
    driver = supervised(replicas=2).crash(THREADS, worker=1)

    assert runs(driver, 2)
    assert [(pod.name, pod.attempt) for pod in driver.pods.values()] == [(name, 2) for name in FIRST]
    assert (driver.status.history[-1].kept_pods, driver.status.history[-1].why_new_pods) == (2, None)
    for rank, name in enumerate(FIRST):
        variables = driver.launches[name][1]
        assert (variables["TRAINMEDIC_ATTEMPT"], variables["RANK"], variables["OMP_NUM_THREADS"]) == (
            "2",
            str(rank),
            "1",
        )
        assert variables["MASTER_ADDR"] == "job-worker-0-1.job-abcde"
    assert driver.finish().status.phase == "Succeeded"


def report_before_status(driver):
    """Makes the trainer fail while the API server still has its pod as it was before the container started."""
    (pod,) = driver.until_created().workers
    driver.obey(pod)
    unstarted = tuple(replace(each, running=False) for each in pod.containers)
    driver.change(pod, phase="Pending", containers=unstarted, report=None)
    driver.stop_trainer(pod, Ending(1), THREADS)
    driver.notify(pod)
    driver.settle()
    driver.change(pod, phase="Running", containers=pod.containers)
    return driver.settle()


def test_a_failure_that_is_reported_before_the_pods_status_shows_a_start_keeps_the_pod():
    driver = report_before_status(SupervisedDriver())
    assert (runs(driver, 2), list(driver.pods)) == (True, FIRST[:1])

    driver = report_before_status(SupervisedDriver(healing={"maxRestarts": 0}))
    assert (driver.status.phase, list(driver.pods)) == ("Failed", FIRST[:1])


def test_the_culprit_of_a_final_failure_stays_although_another_container_keeps_its_pod_pending():
    driver = supervised(healing={"maxRestarts": 0})
    driver.change(driver.workers[0], phase="Pending")

    assert (driver.crash(THREADS).status.phase, list(driver.pods)) == ("Failed", FIRST[:1])


def test_the_sidecar_verifies_once_every_trainer_has_stopped_and_the_trainer_gets_its_arguments():
    env = [{"name": "LOAD", "value": "--from=$(RESUME_FROM)"}, {"name": "KEPT", "value": "$$(RANK)"}]
    trainer = {"command": ["train"], "args": ["$(LOAD)", "$(KEPT)"], "env": env}
    driver = supervised(replicas=2, **saving(trainer, checkpoint={"resumeArgs": ["--resume", "$(RESUME_FROM)"]}))
    assert driver.launches[FIRST[0]][0] == ["train", "--from=", "$(RANK)"]
    driver.deaf = {FIRST[1]}

    driver.crash(THREADS)
    assert (driver.reason, driver.busy_sidecar) == ("Stopping", None)
    driver.deaf = set()
    assert driver.settle().get_task(driver.busy_sidecar).words[:2] == ("helper", "verify")
    assert (driver.helper, driver.training) == (None, [])

    assert runs(driver.report(replace(good(100), newest_ns=1_700_000_000_123_456_789)), 2)
    path = "/ckpt/run/ckpt_100.pt"
    launch = Order.decode(driver.bodies[FIRST[1]]["metadata"]["annotations"][ORDER_ANNOTATION]).launch
    assert (launch.checkpoint, launch.newest_us) == (path, 1_700_000_000_123_456)
    assert driver.launches[FIRST[0]][0] == ["train", f"--from={path}", "$(RANK)", "--resume", path]
    assert "--resumed=ckpt_100.pt" in driver.get_task(driver.workers[0]).words


@pytest.mark.parametrize(("log", "share"), [(THREADS, ["--share=0/3"]), (ECC, ["--share=1/3"]), (UNLOADABLE, [])])
def test_the_other_sidecars_go_on_reading_shares_unless_it_matters_which_node_reads(log, share):
    driver = supervised(replicas=3, **saving()).crash(log)

    assert [word for word in driver.get_task(driver.busy_sidecar).words if word.startswith("--share")] == share
    assert driver.get_task(driver.workers[-1]).words == ("reader", "/trainer/ckpt/run", "--index=2")


def test_what_the_sidecar_said_of_the_last_attempt_is_not_held_against_the_next():
    driver = supervised(**saving()).crash(THREADS)
    driver.sidecar_reports["job-worker-0-1"] = SidecarReport(behind=good(1).chosen, attempt=1)

    assert runs(driver.report(good(100)), 2)


def test_damage_is_confirmed_on_another_node_and_rolled_back_by_the_sidecar():
    driver = supervised(**saving()).crash(THREADS).report(good(50, 100))
    assert (driver.reason, driver.helper.node) == ("Confirming", "b")

    driver.report(good(50, 100))
    assert driver.get_task(driver.busy_sidecar).words[1] == "set-aside"
    assert runs(driver.report(RollbackReport()), 2)
    assert driver.names == ["job-worker-0-1"]


def test_the_gang_makes_way_for_a_helper_that_cannot_start_beside_it():
    driver = supervised(**saving()).crash(THREADS).report(good(50, 100))
    helper = replace(driver.helper.containers[-1], running=False, waiting_reason="FailedAttachVolume: Multi-Attach")
    driver.change(driver.helper, phase="Pending", containers=(helper,))

    assert driver.settle().wait(10).pods["job-worker-0-1"].is_terminal
    assert "cannot start beside the gang" in driver.status.recovery.why_new_pods


@pytest.mark.parametrize("trouble", ["silence", "failure"])
def test_a_helper_pod_takes_over_from_a_sidecar_only_once_its_pod_has_ended(trouble):
    driver = supervised(**saving())
    driver.deaf = {"job-worker-0-1"} if trouble == "silence" else set()
    driver.crash(THREADS)
    if trouble == "failure":
        driver.task_reports["job-worker-0-1"] = replace(driver.task_reports["job-worker-0-1"], code=-9)

    driver.wait(30).wait(5)
    assert driver.pods["job-worker-0-1"].is_terminal
    assert runs(driver.report(good(100)), 2)
    assert "The sidecar of job-worker-0-1" in driver.status.history[-1].why_new_pods


def test_only_the_pod_on_a_bad_node_is_replaced_and_the_others_wait_for_it():
    driver = supervised(replicas=2).wait(3600)
    driver.full = set(driver.nodes)
    driver.crash(ECC)
    assert (driver.reason, driver.training) == ("Unschedulable", [])
    assert driver.wait(130).pods[FIRST[1]].order.renewed == driver.now.timestamp()

    new = driver.pods.pop("job-worker-0-2")
    driver.full = set()
    driver._create(driver.bodies[new.name])
    assert runs(driver.settle(), 2)
    assert driver.names == ["job-worker-0-2", FIRST[1]]
    assert driver.launches[FIRST[1]][1]["MASTER_ADDR"] == "job-worker-0-2.job-abcde"
    assert driver.status.history[-1].why_new_pods == "job-worker-0-1 must leave a"


def test_a_larger_shared_memory_replaces_the_pods_of_that_role_alone():
    driver = supervised(replicas=2, roles=[role("ps")]).crash(SHM)

    assert runs(driver, 2)
    assert driver.names == ["job-worker-0-2", "job-worker-1-2", "job-ps-0-1"]


def test_memory_is_resized_before_the_next_attempt():
    driver = supervised(replicas=2, trainer=limits(memory="1Gi")).crash(code=137, oom_kills=1)
    assert (driver.status.last_failure, driver.reason) == ("HostOutOfMemory", "Preparing")
    assert driver.workers[0].container("trainer").resources.limits == {"memory": 2 << 30}

    driver.change(driver.workers[0], resize=Resize.NONE)
    driver.change(driver.workers[1], resize=Resize.REFUSED)
    assert runs(driver.settle(), 2)
    assert driver.names == [FIRST[0], "job-worker-1-2"]
    # The runtime remembers the kill when the container ends, two attempts later.
    driver.stop_trainer(driver.workers[0], Ending(0, oom_kills=0))
    driver.end_container(
        replace(
            driver.workers[0],
            containers=driver.workers[0].containers[:1]
            + tuple(replace(each, exit=None) for each in driver.workers[0].containers[1:]),
        ),
        0,
        "OOMKilled",
    )
    assert driver.finish().status.phase == "Succeeded"


def test_a_cluster_that_cannot_resize_gets_new_pods():
    driver = supervised(trainer=limits(memory="1Gi"))
    driver.resize_refusal = Refusal("that needs Kubernetes 1.33")

    assert runs(driver.crash(code=137, oom_kills=1), 2)
    assert driver.status.history[-1].why_new_pods.endswith("that needs Kubernetes 1.33")


def test_kills_that_the_cgroup_did_not_count_add_no_memory():
    driver = supervised(trainer=limits(memory="1Gi"))
    for _ in range(3):
        driver.crash(code=137, signal="SIGKILL", process="python").wait(60)

    assert driver.status.overrides == {}
    assert driver.status.incidents[-1].evidence.startswith("python was killed by SIGKILL")
    assert "counted no OOM kill" in driver.status.incidents[-1].advice


def test_the_pid_counter_explains_a_crash_that_the_log_does_not():
    assert supervised().crash(code=134, refused_forks=3).status.last_failure == "ThreadExhaustion"


def test_remedies_add_to_what_the_image_sets():
    driver = SupervisedDriver()
    driver.image_variables = {"JAVA_TOOL_OPTIONS": "-Xss1m", "PYTORCH_ALLOC_CONF": "garbage_collection_threshold:0.6"}
    driver.settle().crash(THREADS).crash(GPU_OOM).crash(SHM)

    variables = driver.launches["job-worker-0-4"][1]
    assert variables["JAVA_TOOL_OPTIONS"] == "-Xss1m -XX:ActiveProcessorCount=1"
    assert variables["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True,garbage_collection_threshold:0.6"


def test_two_restarts_in_place_without_progress_lead_to_a_full_one():
    driver, names = supervised(), []
    for log in ("", "", "", "", "step 5 loss 1\n", ""):
        names += driver.crash(log + VICTIM).wait(300).names

    assert [name[-1] for name in names] == ["1", "1", "4", "4", "4", "4"]
    assert driver.status.history[3].why_new_pods == "2 restarts in place have brought no progress"


def test_an_error_that_leftovers_may_cause_gets_new_pods_before_it_stops_the_job():
    driver = supervised(healing={"maxRestarts": 1}).crash(VICTIM)
    driver.crash("FileExistsError: [Errno 17] File exists: '/tmp/work'\n").wait(20)

    assert runs(driver, 3)
    assert driver.names == ["job-worker-0-3"]
    assert driver.crash(VICTIM).reason == "BudgetExhausted"


def exit_quietly(driver, log):
    for pod in driver.training:
        driver.stop_trainer(pod, Ending(0, oom_kills=0), log)
    return driver.settle().wait(20)


@pytest.mark.parametrize(
    "log",
    [
        "mkdir: can't create directory '/tmp/work': File exists\n",
        "mkdir: cannot create directory \u2018work\u2019: File exists\ndone\n",
        "fatal: destination path 'nanoGPT' already exists and is not an empty directory.\n",
        "ln: failed to create symbolic link 'data': File exists\n",
        "mv: cannot stat 'data.tar': No such file or directory\n",
        "\nCondaValueError: prefix already exists: /opt/conda/envs/train\n\n",
    ],
)
def test_a_command_that_cannot_be_repeated_is_no_success_although_a_pipe_hides_its_exit_code(log):
    driver = exit_quietly(supervised(healing={"maxRestarts": 1}).crash(THREADS), log)

    assert runs(driver, 3)
    assert driver.status.incidents[-1].evidence in log
    assert "can be repeated" in driver.status.incidents[-1].advice
    assert driver.launches["job-worker-0-3"][1]["OMP_NUM_THREADS"] == "1"
    assert exit_quietly(driver, log).status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("minutes", "log"),
    [
        (0, "done\n"),
        (0, "mkdir: cannot create directory 'out': File exists\nstep 1 loss 2\n"),
        (0, "2020-01-01T00:00:00Z mkdir: cannot create directory 'out': File exists\n"),
        (31, "rm: cannot remove 'scratch': No such file or directory\n"),
    ],
)
def test_a_command_that_went_on_in_a_used_container_has_succeeded(minutes, log):
    driver = exit_quietly(supervised().crash(THREADS).wait(60 * minutes), log)

    assert (driver.status.phase, driver.status.attempt) == ("Succeeded", 2)


def test_pods_that_are_taken_away_do_not_count_against_the_containers_that_are_left():
    driver = supervised(replicas=2).crash(THREADS)
    for _ in range(3):
        del driver.pods[driver.names[1]]
        driver.settle().wait(300)

    assert runs(driver, 5)
    assert driver.names[0] == FIRST[0]


def test_an_error_is_not_lost_when_the_log_of_a_pod_that_holds_is_rotated():
    driver = supervised(replicas=2)
    driver.crash(BUG, ended=driver.now.timestamp())
    assert driver.reason == "Diagnosing"
    driver.logs[FIRST[0]] = ""

    assert "KeyError" in driver.wait(15).status.incidents[0].evidence


@pytest.mark.parametrize(("is_shown", "expected"), [(True, "ThreadExhaustion"), (False, "PeerLost")])
def test_a_victim_waits_for_a_culprit_whose_kubelet_has_not_yet_shown_its_start(is_shown, expected):
    driver = SupervisedDriver(replicas=2).until_created()
    for pod in driver.workers:
        driver.obey(pod)
    culprit = driver.workers[1]
    copied, trainer = culprit.containers
    driver.stop_trainer(culprit, Ending(1, oom_kills=0), THREADS)
    driver.change(
        driver.pods[culprit.name], phase="Pending", containers=(copied, replace(trainer, running=False)), report=None
    )
    assert driver.crash(VICTIM).status.incidents == []

    if is_shown:
        driver.change(driver.pods[culprit.name], phase="Running", containers=culprit.containers)
    assert driver.wait(15).status.incidents[0].failure_class == expected


def test_status_says_why_a_peer_behind_a_pipe_is_replaced():
    driver = supervised(replicas=2)
    driver.stop_trainer(driver.workers[1], Ending(0, oom_kills=0), VICTIM)

    assert "pipefail" in driver.crash(THREADS).status.history[-1].why_new_pods


@pytest.mark.parametrize(("has_no_sandbox", "attempt"), [(False, 1), (True, 2)])
def test_a_pod_whose_node_rebooted_between_its_containers_is_replaced_at_no_cost(has_no_sandbox, attempt):
    driver = SupervisedDriver().until_created()
    copied, trainer = (pod := driver.workers[0]).containers
    waiting = (copied, replace(trainer, running=False))
    driver.change(pod, phase="Pending", containers=waiting, has_no_sandbox=has_no_sandbox)

    assert (driver.wait(600).status.attempt, driver.status.incidents) == (attempt, [])


def test_a_bug_stops_the_job_and_its_pod_ends_with_the_trainer_s_code():
    driver = supervised(replicas=2).crash(BUG, code=3).wait(15).crash(BUG, code=3).wait(15)

    assert (driver.reason, driver.status.attempt, list(driver.pods)) == ("UserError", 2, FIRST[:1])
    assert driver.pods[FIRST[0]].container("trainer").exit.code == 3


def test_an_earlier_attempt_s_error_is_not_diagnosed_again():
    assert supervised().crash(THREADS).crash().status.last_failure == "Unknown"


@pytest.mark.parametrize(("disruption", "patience"), [("", 5), ("EvictionByEvictionAPI", 600)])
def test_peers_get_their_whole_grace_period_only_where_the_gang_can_still_save(disruption, patience):
    driver = supervised(replicas=2, pod={"terminationGracePeriodSeconds": 600})
    driver.deaf = {FIRST[1]}
    driver.change(driver.workers[0], deleting=bool(disruption), disruption=disruption)
    order = (driver.settle() if disruption else driver.crash(THREADS)).pods[FIRST[1]].order

    assert (order.action, order.grace, order.patience) == (Action.HOLD, 600, patience)


def test_a_lost_order_is_given_again_and_a_pod_that_never_answers_is_replaced():
    driver = supervised(replicas=2)
    driver.deaf = {FIRST[1]}
    driver.crash(THREADS)
    del driver.bodies[FIRST[1]]["metadata"]["annotations"][ORDER_ANNOTATION]
    driver.change(driver.pods[FIRST[1]], order=None)
    assert driver.settle().pods[FIRST[1]].order.action is Action.HOLD

    assert runs(driver.wait(30), 2)
    assert driver.names == [FIRST[0], "job-worker-1-2"]


def test_a_log_that_cannot_be_read_for_a_moment_costs_no_pod():
    driver = supervised(replicas=2)
    driver.deaf = driver.unreadable = {FIRST[1]}
    driver.change(driver.workers[1], report=None)
    driver.crash(THREADS).wait(10)
    driver.deaf = driver.unreadable = set()

    assert (runs(driver.settle(), 2), driver.names) == (True, FIRST)


@pytest.mark.parametrize("trouble", ["deaf", "ended"])
def test_a_kept_pod_that_does_not_start_costs_no_budget(trouble):
    driver = supervised()
    driver.deaf = {FIRST[0]}
    driver.crash(THREADS)
    if trouble == "ended":
        driver.end_container(driver.workers[0], 1)

    assert runs(driver.wait(5).wait(25), 3)
    assert (len(driver.status.incidents), driver.status.history[1].outcome) == (1, "Withdrawn")


def test_an_edit_gets_new_pods():
    driver = supervised().edit(trainer={"image": "mended"}).crash(THREADS)

    assert (driver.names, driver.status.history[-1].why_new_pods) == (["job-worker-0-2"], "The spec has been edited")


def test_a_supervisor_that_the_chart_turns_off_goes_at_the_next_restart():
    driver = supervised()
    driver.settings = replace(driver.settings, supervisor=None)

    assert [pod.is_supervised for pod in driver.crash(THREADS).workers] == [False]


def test_a_spare_takes_a_lost_pod_s_rank_and_is_then_replaced():
    index = {"name": "INDEX", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['trainmedic.io/index']"}}}
    driver = supervised(replicas=2, spares=1, **saving({"env": [index]}))
    assert ([pod.name for pod in driver.spares], len(driver.training)) == (["job-worker-2-1"], 2)

    driver.lose("a").wait(300)
    assert (driver.busy_sidecar.name, driver.helper) == ("job-worker-2-1", None)
    driver.report(good(100))
    assert [(pod.name, pod.index) for pod in driver.workers] == [("job-worker-2-1", 0), (FIRST[1], 1)]
    variables = driver.launches["job-worker-2-1"][1]
    assert (variables["RANK"], variables["INDEX"], variables["MASTER_ADDR"]) == ("0", "0", "job-worker-2-1.job-abcde")
    assert driver.get_task(driver.workers[0]).words[0] == "sidecar"
    assert (driver.status.phase, [pod.name for pod in driver.spares]) == ("Running", ["job-worker-2-2"])
    assert driver.told("SpareUsed") == ["The spare job-worker-2-1 becomes worker 0"]


def test_a_spare_that_fits_nowhere_gets_a_node_that_has_been_released():
    driver = supervised(spares=1)
    faulty = driver.workers[0].node
    driver.full = set(driver.nodes) - {faulty}
    driver.crash(ECC).wait()
    assert [bool(pod.unschedulable) for pod in driver.spares] == [True]
    driver.released[faulty] = driver.now
    driver.wait(60).wait(60)

    assert ([pod.node for pod in driver.spares], driver.status.avoided_nodes) == ([faulty], [])
    assert runs(driver, 2)


def test_a_spare_s_end_is_no_failure_and_spares_go_when_the_job_ends():
    driver = supervised(spares=1)
    driver.end_container(driver.spares[0], 137)

    assert (runs(driver.settle(), 1), driver.spares) == (True, [])
    assert len(driver.wait().spares) == 1
    assert list(driver.finish().pods) == ["job-worker-0-1"]


def test_under_kueue_the_gang_keeps_its_group_unless_it_needs_more_memory():
    driver = in_queue(replicas=2, spares=1, trainer=limits(memory="1Gi"))
    counts = {
        body["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] for body in driver.bodies.values()
    }
    assert (len(driver.pods), counts) == (3, {"3"})

    assert driver.crash(THREADS).crash(ECC).status.gang.group.name == "job-1-abcde"
    assert driver.crash(code=137, oom_kills=1).status.gang.group.name == "job-4-abcde"


def test_kueue_gives_no_place_to_the_replacement_of_a_pod_on_a_lost_node():
    driver = in_queue(replicas=2).lose("b").wait(300)

    assert driver.status.history[-1].why_new_pods == "Kueue would admit no pod in place of job-worker-1-1"
    assert driver.status.gang.group.name == "job-2-abcde"


MOUNT = {"name": "other", "image": "i", "volumeMounts": [{"name": CLAIM["name"], "mountPath": "/d"}]}


@pytest.mark.parametrize(
    ("fields", "reason", "is_supervised"),
    [
        ({"supervisor": False}, "Disabled", False),
        ({"trainer": {"command": None}}, "NoCommand", False),
        ({"pod": {"hostPID": True}}, "SharedProcesses", False),
        ({"trainer": {"tty": True}}, "Terminal", False),
        ({"trainer": limits(memory="20Mi")}, "LimitTooLow", False),
        ({"script": "x" * 70_000}, "CommandTooLong", False),
        ({"healing": {"restart": "Recreate"}}, "Disabled", True),
        ({"trainer": {"livenessProbe": {"tcpSocket": {"port": 1}}}}, "Probe", True),
        ({"trainer": {"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}}, "LifecycleHook", True),
        ({"pod": {"activeDeadlineSeconds": 99}}, "PodDeadline", True),
        (saving(pod={"initContainers": [MOUNT]}), "InitContainer", True),
        (saving(pod={"initContainers": [MOUNT | {"restartPolicy": "Always"}]}), "OtherWriter", True),
    ],
)
def test_status_says_why_pods_are_recreated(fields, reason, is_supervised):
    driver = supervised(**fields)

    assert (condition(driver).status, condition(driver).reason) == ("False", reason)
    assert driver.workers[0].is_supervised == is_supervised
    assert not is_supervised or driver.workers[0].order.hold == 0


def test_without_restarts_in_place_the_supervisor_still_reports():
    driver = supervised(healing={"restart": "Recreate"})
    driver.stop_trainer(driver.workers[0], Ending(134, refused_forks=1))

    assert (driver.settle().names, driver.status.last_failure) == (["job-worker-0-2"], "ThreadExhaustion")
    assert driver.status.history[-1].why_new_pods.endswith("spec.healing.restart is Recreate")


@pytest.mark.parametrize("trouble", ["refused", "unpulled", "not executable"])
def test_a_supervisor_that_cannot_start_is_left_out(trouble):
    driver = SupervisedDriver(**saving())
    driver.deaf = {FIRST[0]}
    if trouble == "refused":
        driver.refuse = lambda pod: "no such image" * (SUPERVISOR in str(pod["spec"].get("initContainers")))
    driver.settle().look_up_user("1000")
    driver.end(driver.helper, 0, message=EMPTY.encode())
    while trouble != "refused" and not driver.workers:
        driver.reconcile()
    if trouble != "refused":
        copied, trainer = driver.workers[0].containers
        failed = ContainerExit(128, "StartError", "exec: /trainmedic/runtime/supervisor: permission denied")
        unpulled = (replace(copied, exit=None, waiting_reason="ErrImagePull: x"), replace(trainer, running=False))
        containers = unpulled if trouble == "unpulled" else (copied, replace(trainer, running=False, exit=failed))
        driver.change(driver.workers[0], containers=containers, phase="Pending" if trouble == "unpulled" else "Failed")

    driver.settle().wait(30).report(EMPTY)
    assert (driver.status.phase, driver.status.incidents, driver.workers[0].is_supervised) == ("Running", [], False)
    assert condition(driver).reason == "SupervisorLeftOut"
