"""How a gang's pods find each other."""

import json

from trainmedic.api.base import Json, Metadata
from trainmedic.api.constants import JOB_LABEL, WORKER
from trainmedic.api.pod_template import DEFAULT_GRACE_SECONDS, Template, read_template
from trainmedic.api.trainingjob import Framework, TrainingJob
from trainmedic.manifests.names import get_suffix, name_host, name_service, render_owned_metadata

PYTORCH_PORT, TENSORFLOW_PORT, JAX_PORT, MXNET_PORT = "29500", "2222", "6666", "9091"
_TENSORFLOW_CLUSTER = ("chief", WORKER, "ps")


def render_headless_service(job: Metadata) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": render_owned_metadata(job, name_service(job), {JOB_LABEL: job.name}),
        # Workers look each other up before any of them is ready.
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: job.name}},
    }


def list_rendezvous_variables(job: TrainingJob, template: Template, role: str, index: int) -> dict[str, str]:
    """The addresses are those of the attempt in the job's status."""
    match job.spec.framework:
        case Framework.PYTORCH:
            return _list_for_pytorch(job, template, role, index)
        case Framework.TENSORFLOW:
            return _list_for_tensorflow(job, role, index)
        case Framework.JAX:
            return _list_for_jax(job, role, index)
        case Framework.MXNET:
            return _list_for_mxnet(job, role, index)
        case Framework.NONE:
            return {}


def _get_address(job: TrainingJob, role: str, index: int) -> str:
    if job.spec.replicas == 1 and not job.spec.roles:
        return "localhost"
    return f"{name_host(job.metadata, role, get_suffix(job.status, role, index))}.{name_service(job.metadata)}"


def _list_for_pytorch(job: TrainingJob, template: Template, role: str, index: int) -> dict[str, str]:
    workers = template if role == WORKER else read_template(job.spec.template)
    written_port = workers.trainer.variable("MASTER_PORT")
    port = written_port.value if written_port and written_port.value.isdecimal() else PYTORCH_PORT
    master = {"MASTER_ADDR": _get_address(job, WORKER, 0), "MASTER_PORT": port}
    if role != WORKER:
        return master
    stated, pods = job.spec.processes_per_pod, job.spec.replicas
    processes = template.processes(stated)
    # torchrun takes its flags' defaults from the PET_ variables, and so does `accelerate launch` on several GPUs.
    variables = {
        "PET_NNODES": str(pods),
        "PET_NPROC_PER_NODE": "gpu" if template.has_uncounted_gpus and not stated else str(processes),
        "PET_NODE_RANK": str(index),
        **{f"PET_{name}": value for name, value in master.items()},
        **master,
        "NODE_RANK": str(index),
        **_list_ranks(pods, processes, index),
    }
    if pods * processes > 1 and template.has_only_cpus:
        variables["ACCELERATE_USE_CPU"] = "true"  # Without it, Accelerate on the CPU ignores the other processes.
    if (grace := template.spec.termination_grace_period_seconds) > DEFAULT_GRACE_SECONDS:
        variables["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = str(grace)  # Otherwise torchrun kills its workers after 30 s.
    return variables


def _list_ranks(pods: int, processes: int, index: int) -> dict[str, str]:
    """A bare `python train.py` reads these. A launcher replaces them in its own children.

    Scripts take RANK to mean that they are one rank of several, and then need LOCAL_RANK too. Lightning takes
    LOCAL_RANK to mean that it must not start the pod's other processes. So only a pod that is one rank gets either.
    """
    if pods == 1:
        return {}
    if processes > 1:
        return {"WORLD_SIZE": str(pods)}
    return {"WORLD_SIZE": str(pods), "RANK": str(index), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}


def _list_for_tensorflow(job: TrainingJob, role: str, index: int) -> dict[str, str]:
    """An evaluator is told of the cluster but is no part of it, and TensorFlow refuses any other task type."""
    if role not in (*_TENSORFLOW_CLUSTER, "evaluator"):
        return {}
    cluster = {
        each.name: [f"{_get_address(job, each.name, number)}:{TENSORFLOW_PORT}" for number in range(each.replicas)]
        for each in job.spec.all_roles
        if each.name in _TENSORFLOW_CLUSTER
    }
    config = {"cluster": cluster, "task": {"type": role, "index": index}}
    return {"TF_CONFIG": json.dumps(config, separators=(",", ":"))}


def _list_for_jax(job: TrainingJob, role: str, index: int) -> dict[str, str]:
    """JAX itself reads only the address. The script passes the other two to jax.distributed.initialize."""
    if role != WORKER:
        return {}
    return {
        "JAX_COORDINATOR_ADDRESS": f"{_get_address(job, WORKER, 0)}:{JAX_PORT}",
        "JAX_NUM_PROCESSES": str(job.spec.replicas),
        "JAX_PROCESS_ID": str(index),
    }


def _list_for_mxnet(job: TrainingJob, role: str, index: int) -> dict[str, str]:
    counts = {each.name: each.replicas for each in job.spec.all_roles}
    if role not in (WORKER, "scheduler", "server") or "scheduler" not in counts:
        return {}  # With DMLC_ROLE set, MXNet would wait for a scheduler.
    return {
        "DMLC_ROLE": role,
        "DMLC_PS_ROOT_URI": _get_address(job, "scheduler", 0),
        "DMLC_PS_ROOT_PORT": MXNET_PORT,
        "DMLC_NUM_SERVER": str(counts.get("server", 0)),
        "DMLC_NUM_WORKER": str(job.spec.replicas),
        "DMLC_USE_KUBERNETES": "1",  # It then binds to every address.
    } | ({"DMLC_WORKER_ID": str(index)} if role == WORKER else {})
