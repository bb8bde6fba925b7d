"""safetensors, DCP and Lightning."""

import shutil
import subprocess
import sys

import lightning
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat

from tests.loaders.judge import cut, damages, loads, newest, resume_from, verdicts

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
RANK = """
import sys, torch, torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
rank, ranks, root, step, collectives = int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]
torch.distributed.init_process_group("gloo", f"file://{root}/.store{step}", rank=rank, world_size=ranks)
mesh = init_device_mesh("cpu", (ranks,))
state = {f"layer{i}.weight": distribute_tensor(torch.ones(64, 64), mesh, [Shard(0)]) for i in range(5)}
dcp.save({"model": state, "step": 1}, checkpoint_id=f"{root}/step-{step}", use_collectives=collectives == "True")
torch.distributed.barrier()
"""


def tensors():
    torch.manual_seed(0)
    others = (torch.bool, torch.int8, torch.int64, torch.float8_e4m3fn, torch.complex64)
    return {
        **{f"{dtype}.weight": torch.randn(701, 601).to(dtype) for dtype in FLOATS},
        **{f"{dtype}.other": torch.ones(7).to(dtype) for dtype in others},
        "attention.bias": torch.full((9, 9), -torch.inf).triu(1),
        "empty": torch.zeros(0, 3),
        "scalar": torch.tensor(torch.nan),
    }


def same(loaded, saved):
    return all(torch.equal(*(each[name].flatten().view(torch.uint8) for each in (loaded, saved))) for name in saved)


def test_safetensors_is_called_damaged_only_when_its_loader_refuses_it(tmp_path):
    path = tmp_path / "model-300.safetensors"
    safetensors.torch.save_file(
        {name: value[:3].clone() if value.dim() else value for name, value in tensors().items()}, path
    )
    assert newest(tmp_path, finite=True).verdict == "Unchecked"
    for kind, what in damages([path], 600):
        verdict = newest(tmp_path).verdict
        assert verdict == "Unchecked" or loads(lambda: safetensors.torch.load(path.read_bytes())) is None, what
        assert kind == "flip" or verdict == "Incomplete", what


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_one_bad_weight_is_found(tmp_path, dtype, value):
    state = tensors()
    state[f"{dtype}.weight"][700, 600] = value
    (weights := tmp_path / "weights").mkdir()  # Beside DCP's save, they would be a side file.
    safetensors.torch.save_file(state, weights / "model-300.safetensors")
    dcp.save(state, checkpoint_id=tmp_path / "dcp/step-300")
    for root, verdict in ((weights, "Unchecked"), (tmp_path / "dcp", "Verified")):
        assert (verdicts(root, finite=True), verdicts(root)) == ({300: "NonFinite"}, {300: verdict})


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({}, "Verified"),
        ({"thread_count": 3}, "Verified"),
        ({"single_file_per_rank": False}, "Verified"),
        ({"_extensions": [ZStandard()]}, "Unchecked"),
        ({"serialization_format": SerializationFormat.SAFETENSORS}, "Unchecked"),
    ],
)
def test_every_way_to_write_dcp_is_resumable_until_it_is_cut(tmp_path, options, verdict):
    dcp.save(
        {**tensors(), "notes": {"a": [1, 2]}}, storage_writer=dcp.FileSystemWriter(tmp_path / "step-300", **options)
    )
    assert newest(tmp_path, finite=True).verdict == verdict
    cut(max(tmp_path.rglob("*.distcp"), key=lambda path: path.stat().st_size))
    assert newest(tmp_path).verdict == "Incomplete"


def test_dcp_that_is_verified_never_loads_other_values(tmp_path):
    saved = {f"layer{index}.weight": torch.randn(20, 20) for index in range(6)}
    dcp.save(saved, storage_writer=dcp.FileSystemWriter(tmp_path / "step-300", thread_count=2))

    def load():
        state = {name: torch.zeros_like(value) for name, value in saved.items()}
        dcp.load(state, checkpoint_id=tmp_path / "step-300")
        return state

    assert resume_from(tmp_path) == str(tmp_path / "step-300")
    for kind, what in damages(list(tmp_path.rglob("*.distcp")), 400):
        verdict = newest(tmp_path).verdict
        assert verdict != "Verified" or same(load(), saved), what
        assert kind == "flip" or verdict == "Incomplete", what


@pytest.mark.parametrize("collectives", [True, False])
def test_dcp_from_several_ranks(tmp_path, collectives):
    for step, count in ((200, 3), (300, 2 if collectives else 3)):
        arguments = [str(each) for each in (count, tmp_path, step, collectives)]
        ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(rank), *arguments]) for rank in range(count)]
        assert [rank.wait() for rank in ranks] == [0] * count
    assert verdicts(tmp_path) == {300: "Verified", 200: "Verified"}
    for path in sorted((tmp_path / "step-300").iterdir()):
        shutil.move(path, tmp_path / ".away")
        assert newest(tmp_path).verdict == "Incomplete", path.name
        shutil.move(tmp_path / ".away", path)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 256), torch.nn.BatchNorm1d(256), torch.nn.Linear(256, 1))
        self.register_buffer("causal", torch.full((4, 4), -torch.inf).triu(1))
        self.watcher = torch.ao.quantization.PerChannelMinMaxObserver()
        self.range = torch.ao.quantization.MinMaxObserver()

    def training_step(self, batch, _):
        return self.net(batch).square().mean() * (torch.nan if self.global_step >= 25 else 1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def test_lightning_resumes_from_before_it_diverged(tmp_path):
    def fit(steps, **options):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=10, save_top_k=-1, save_last=True)
        trainer = lightning.Trainer(default_root_dir=tmp_path, max_steps=steps, callbacks=saving, accelerator="cpu")
        trainer.fit(module := Module(), torch.utils.data.DataLoader(torch.randn(400, 8), batch_size=4), **options)
        return trainer, module

    fit(30)
    assert verdicts(tmp_path) == verdicts(tmp_path, finite=True) == {30: "NonFinite", 20: "Verified", 10: "Verified"}
    trainer, module = fit(21, ckpt_path=resume_from(tmp_path, finite=True))
    assert trainer.global_step == 21
    assert module.net[0].weight.isfinite().all()
