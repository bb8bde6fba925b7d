"""What healthy jobs print must not explain how they ended."""

import pytest

from tests.unit.diagnosis.helpers import GPU_OOM, PEER, SHAPE, alone, chatter, raised, steps

GLOG = "2025-03-01 04:00:01.123456: "
NOISE = {
    "tensorflow": (
        f"{GLOG}E xla/cuda/cuda_dnn.cc:9261] Unable to register cuDNN factory: one has already been registered\n"
        f"{GLOG}W tsl/framework/cpu_allocator_impl.cc:83] Allocation of 1228800000 exceeds 10% of free system memory.\n"
        f"{GLOG}W tsl/framework/bfc_allocator.cc:296] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2GiB. "
        "The caller indicates that this is not a failure, but there could be performance gains.\n"
        f"{GLOG}I core/platform/cpu_feature_guard.cc:182] This TensorFlow binary is optimized to use AVX2 FMA\n"
        f"{GLOG}E core/platform/s3/aws_logging.cc:60] No response body. Response code: 404\n"
        f"{GLOG}I tsl/distributed_runtime/preemption/preemption_notifier.cc:89] SIGTERM handler is installed\n"
    ),
    "nccl": (
        "n1:7:7 [0] NCCL INFO NET/Plugin: Failed to find ncclNetPlugin_v8 symbol.\n"
        "n1:7:7 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]\n"
        "n1:7:7 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct\n"
        "n1:7:7 [0] NCCL INFO NCCL_IB_TIMEOUT set by environment to 22.\n"
        "n1:7:9 [0] NCCL INFO [Service thread] Connection closed by localRank 0\n"
        "n1:7:7 [0] NCCL INFO comm 0x55 rank 0 nranks 2 cudaDev 0 busId 1000 - Abort COMPLETE\n"
    ),
    "open mpi": (
        "WARNING: There was an error initializing an OpenFabrics device.\n"
        "No OpenFabrics connection schemes reported that they were able to be\n"
        "[n1:00041] Read -1, expected 4096, errno = 1\n"
    ),
    "torchrun": (
        "W0301 04:00:01.1 9 torch/distributed/run.py:766] Setting OMP_NUM_THREADS environment variable to be 1\n"
        "[W301 04:00:01.1 socket.cpp:697] [c10d] The client socket has failed to connect to [n1]:29500 (errno: 97).\n"
        "[W301 ProcessGroupGloo.cpp:547] Warning: Unable to resolve hostname to a (local) address. Using the loopback\n"
        "UserWarning: Can't initialize NVML\n"
    ),
    "deepspeed": (
        " [WARNING]  async_io requires the dev libaio .so object and headers but these were not found.\n"
        " [WARNING]  using untested triton version (2.1.0), only 1.0.0 is known to be compatible\n"
        "df: /root/.triton/autotune: No such file or directory\n"
        "[INFO] [loss_scaler.py:190] [deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536\n"
    ),
    "settings": (
        "  check_for_nan_in_loss_and_grad .................. True\n"
        "  exit_signal_handler ............................. False\n"
        "  distributed_timeout_minutes ..................... 10\n"
        "TORCH_NCCL_ASYNC_ERROR_HANDLING=1 NCCL_SOCKET_IFNAME=eth0 NCCL_SHM_DISABLE=0\n"
        "config: {'error_if_nonfinite': False, 'use_shared_memory': True, 'on_error': 'raise', 'backend': 'grpc'}\n"
        "logging_nan_inf_filter=True,\n"
        "stop_on_nan_loss: true\n"
        "heartbeat timeout: 600\n"
        "barrier timeout: 300\n"
    ),
    "the machine": (
        "open files                      (-n) 1048576\n"
        "max user processes              (-u) unlimited\n"
        "shm              64G     0   64G   0% /dev/shm\n"
        "HardwareCorrupted:     0 kB\n"
        "|   0  NVIDIA A100-SXM4-80GB    On   | 00000000:07:00.0 Off |                    0 |\n"
    ),
    "a container's banner": (
        "NOTE: The SHMEM allocation limit is set to the default of 64MB.  This may be\n"
        "   insufficient for PyTorch.  NVIDIA recommends the use of the following flags:\n"
        "NOTE: CUDA Forward Compatibility mode ENABLED.\n"
        "ERROR: ld.so: object 'libtcmalloc.so' from LD_PRELOAD cannot be preloaded (cannot open shared object file): "
        "ignored.\n"
        "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed.\n"
    ),
    "data": (
        "Corrupt JPEG data: premature end of data segment\n"
        "UserWarning: Possibly corrupt EXIF data.  Expecting to read 4 bytes but only got 0.\n"
        "train: Scanning labels... 128 images, 0 backgrounds, 0 corrupt\n"
        "Token indices sequence length is longer than the specified maximum sequence length for this model\n"
        "Some weights of the model checkpoint at bert were not used when initializing BertModel\n"
        "huggingface/tokenizers: The current process just got forked. Disabling parallelism to avoid deadlocks...\n"
    ),
    "ray": (
        "WARNING services.py:2009 -- WARNING: The object store is using /tmp instead of /dev/shm because it is small\n"
        "(autoscaler +9s) Tip: use `ray status` to view detailed cluster status.\n"
    ),
}
ENDINGS = {
    "bug": (raised(SHAPE), "UserError"),
    "vague bug": (raised("ValueError: no such split"), "UserError"),
    "memory": (raised(GPU_OOM), "GpuOutOfMemory"),
    "victim": (raised(PEER), "PeerLost"),
    "crash": ("Segmentation fault (core dumped)\n", "NativeCrash"),
    "mystery": (raised("RuntimeError: the flux is out of phase"), "Unknown"),
    "silence": ("", "Unknown"),
}


@pytest.mark.parametrize("between", ["", chatter(300), steps(50)], ids=["at once", "chatter", "training"])
@pytest.mark.parametrize("termination", ENDINGS)
@pytest.mark.parametrize("noise", NOISE)
def test_start_up_noise_is_not_the_cause(noise, termination, between):
    last_words, expected = ENDINGS[termination]
    assert alone(NOISE[noise] + between + last_words).failure_class == expected


@pytest.mark.parametrize(
    "remark",
    [
        "E cuda_driver.cc:268] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n",
        "(raylet) file_system_monitor.cc:111: /tmp/ray is over 95% full, available space: 9; capacity: 400.\n",
        "UserWarning: Too many open files\n",
    ],
)
@pytest.mark.parametrize("termination", ENDINGS)
def test_a_complaint_that_much_output_followed_is_not_the_cause(remark, termination):
    last_words, expected = ENDINGS[termination]
    assert alone(remark * 8 + chatter(300) + last_words).failure_class == expected


@pytest.mark.parametrize(("more_steps", "expected"), [(5, "Preempted"), (50, "Unknown")])
def test_a_trainer_may_go_on_briefly_after_the_schedulers_notice(more_steps, expected):
    notice = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-01T04:00:11 DUE TO TIME LIMIT ***\n"
    assert alone(steps(3) + notice + steps(more_steps), 137).failure_class == expected


def test_a_frame_counts_only_if_the_exception_was_raised_there():
    reader = raised("", file="/opt/gcsfs/core.py").rstrip() + "\n"
    deeper = '  File "model.py", line 3, in build\n    build()\n' * 3
    error = "RuntimeError: the flux is out of phase\n"
    assert [alone(reader + more + error).failure_class for more in ("", deeper)] == ["StorageError", "Unknown"]


@pytest.mark.parametrize(
    ("before", "first", "expected"),
    [("", 1, "Unknown"), ("", -11, "NativeCrash"), ("", -9, "HostOutOfMemory"), (raised(PEER), 1, "HostOutOfMemory")],
)
def test_ranks_that_torchrun_killed_are_not_the_cause(before, first, expected):
    others = "Failures:\n[1]:\n  exitcode  : -9 (pid: 41)\n[2]:\n  exitcode  : -15 (pid: 42)\n"
    root = f"Root Cause (first observed failure):\n[0]:\n  exitcode  : {first} (pid: 40)\n"
    assert alone(before + others + root).failure_class == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('config: {"lr": 0.1, "oom": "skip"}', "Unknown"),
        ("{'on_failure': 'retry', 'oom': 0, 'OutOfMemory': 2}", "Unknown"),
        ('{"max_errors": 3, "shm": "1g", "nfs": "on"}', "Unknown"),
        ('{"step": 3, "error": "OOM"}', "GpuOutOfMemory"),
        ('{"level": "fatal", "msg": "not enough device memory"}', "GpuOutOfMemory"),
    ],
)
def test_the_keys_of_a_mapping_are_no_error_but_its_values_may_be(line, expected):
    assert alone(f"{line}\n").failure_class == expected


def test_a_rank_that_exits_without_a_word_has_its_exit_code_shown():
    report = "Root Cause (first observed failure):\n[0]:\n  rank      : 1 (local_rank: 0)\n  exitcode  : 3 (pid: 13)\n"
    found = alone(steps(3) + raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + report)
    assert (found.rank, found.evidence.splitlines()[-1]) == (1, "The first rank to fail exited with code 3")
