"""Every sample and every scene gets the same verdicts, for the same reasons, in a bucket as in a folder."""

import os
import warnings

import pytest

from tests.unit.checkpoints.discovery import test_common_trainers, test_other_trainers
from tests.unit.checkpoints.runs import TENSORS, copy_sample, cut_to, flip_bit, seal
from tests.unit.checkpoints.saves import torch
from tests.unit.checkpoints.scenes import Folder
from trainmedic.checkpoints.verifier import choose, verify_all


class Mirror:
    """Keeps a bucket like a folder, with the files' times. An empty folder becomes a console's marker."""

    def __init__(self, minio, run, folder):
        self.minio, self.prefix, self.folder, self.known = minio, f"{run.bucket}/run", folder, {}
        folder.mkdir(exist_ok=True)

    def update(self):
        paths = {path.relative_to(self.folder).as_posix(): path for path in self.folder.rglob("*")}
        paths = {name: path for name, path in paths.items() if not name.startswith((".trainmedic", "_trainmedic"))}
        now = {name: (path.read_bytes(), path.stat().st_mtime) for name, path in paths.items() if path.is_file()}
        now |= {f"{name}/": (b"", None) for name, path in paths.items() if path.is_dir() and not any(path.iterdir())}
        for name in self.known.keys() - now.keys():
            self.minio.request("DELETE", f"{self.prefix}/{name}")
        for name, file in now.items() - self.known.items():
            self.minio.put(f"{self.prefix}/{name}", *file)
        self.known = now


def judge(root):
    found, report = verify_all(root), choose(root)
    rows = [
        (each.info.path, each.info.step, each.format, each.info.verdict, each.info.reason) for each in found.results
    ]
    chosen = report.chosen and (report.chosen.path, report.chosen.resume_from, report.chosen.verdict)
    return rows, report.outcome, chosen, report.set_aside, report.rival, report.reason, found.stale_pointers


@pytest.fixture
def mirror(minio, s3, use, tmp_path):
    use(minio.get_variables())  # The proxy would only slow these down.
    return Mirror(minio, s3, tmp_path / "run")


@pytest.mark.parametrize("sample", TENSORS)
def test_a_sample_whole_sealed_flipped_cut_and_lost(s3, mirror, sample):
    folder, (name, start, end) = copy_sample(sample, mirror.folder), TENSORS[sample]
    steps = [
        (lambda: None, 300),
        (lambda: (seal(folder), seal(s3.url)), 300),
        (lambda: flip_bit(folder / name, (start + end) // 2), 200),
        (lambda: cut_to(folder / name, end // 2), 200),
        ((folder / name).unlink, 200),
    ]
    for change, step in steps:
        change()
        mirror.update()
        assert judge(s3.url) == judge(folder)
        assert choose(s3.url).chosen.step == step


@pytest.mark.parametrize("build", [*test_common_trainers.LAYOUTS, *test_other_trainers.LAYOUTS])
def test_a_trainers_scenes(s3, mirror, build):
    compared = 0
    writer = Folder if build in test_common_trainers.LAYOUTS else test_other_trainers.Run
    for expect in build(writer(mirror.folder)):
        for link in [path for path in mirror.folder.rglob("*") if path.is_symlink()]:
            link.unlink()  # A bucket has none.
        mirror.update()
        assert judge(s3.url) == judge(mirror.folder), expect.scene
        compared += 1
    assert compared


@pytest.mark.parametrize("scheme", ["az", "gs"])
@pytest.mark.parametrize("sample", ["torch_dcp", "tf_bundle", "safetensors_sharded", "orbax"])
def test_the_other_clouds(request, scheme, sample):
    run, (name, start, end) = request.getfixturevalue(scheme), TENSORS[sample]
    run.upload_sample(sample)
    assert {each.result for each in seal(run.url).values()} == {"Sealed"}
    assert list(run.verdicts().values()) == list(run.verdicts(full=True).values()) == ["Verified"] * 3
    run.flip_bit(name, (start + end) // 2)
    assert list(run.verdicts().values()) == ["Corrupt", "Verified", "Verified"]


def test_what_pytorch_saves_with_dcp_falls_back_to_a_save_that_loads(s3, tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    generator = torch.Generator().manual_seed(0)
    shapes = {"embedding.weight": (2500, 1024), **{f"layers.{index}.weight": (64, 64) for index in range(40)}}
    states = {step: {name: torch.randn(shapes[name], generator=generator) for name in shapes} for step in (100, 200)}
    with warnings.catch_warnings(action="ignore"):
        for step, state in states.items():
            writer = checkpoint.FileSystemWriter(tmp_path / f"saved/step-{step}", thread_count=2)
            checkpoint.save(state, storage_writer=writer, no_dist=True)
        s3.upload(tmp_path / "saved")
        assert s3.verdicts() == {"step-200": "Verified", "step-100": "Verified"}
        largest = max((tmp_path / "saved/step-200").iterdir(), key=os.path.getsize)
        s3.flip_bit(f"step-200/{largest.name}", 9_000_000)
        s3.put("step-300/__0_0.distcp", largest.read_bytes())  # A kill leaves whole objects, and no .metadata.

        report = s3.helper("verify")
        assert [(each.path, each.verdict) for each in report.rejected] == [
            ("step-300", "Incomplete"),
            ("step-200", "Corrupt"),
        ]
        (tmp_path / "loaded").mkdir()
        for path in s3.list_objects():
            if path.startswith(f"{report.chosen.path}/"):
                (tmp_path / "loaded" / path.partition("/")[2]).write_bytes(s3.get(path))
        loaded = {name: torch.zeros(shape) for name, shape in shapes.items()}
        checkpoint.load(loaded, checkpoint_id=tmp_path / "loaded", no_dist=True)
    assert all(torch.equal(loaded[name], states[100][name]) for name in shapes)
