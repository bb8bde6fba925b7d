"""What each framework's conventions say about a save of several files."""

import argparse
import hashlib
import json
import os
import pickle
import shutil

import pytest

from tests.unit.checkpoints.findings import ORBAX_DATA, assessed, newest, patch
from tests.unit.checkpoints.runs import SAMPLES, copy_sample, put
from tests.unit.checkpoints.saves import cut, save, serialise, uses_torch
from trainmedic.checkpoints.formats import torch_dcp
from trainmedic.checkpoints.verifier import choose, verify_all
from trainmedic.cli.main import main

pytestmark = uses_torch
BINARY = b"\n\x0e\n\x05<unk>\x15\xfa\x00" * 50


def lone(sample, root):
    """Step 300 with no earlier save to compare it with."""
    for path in copy_sample(sample, root).glob("*[12]00*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return root


def summary(root):
    return [(each.path, each.layout, each.resume_from, found.info.verdict) for each, found in assessed(root)]


@pytest.mark.parametrize(
    ("sample", "path"),
    [
        *[("hf_trainer", f"checkpoint-300/{name}") for name in ("optimizer.pt", "scheduler.pt", "trainer_state.json")],
        ("hf_trainer", "checkpoint-300/model.safetensors"),
        ("safetensors_sharded", "step-300/model-00002-of-00002.safetensors"),
        *[("torch_dcp", f"step-300/{name}") for name in (".metadata", "__1_0.distcp")],
        *[("tf_bundle", f"ckpt-300.{suffix}") for suffix in ("index", "data-00000-of-00001")],
        *[("orbax", path) for path in (ORBAX_DATA, "300/default/manifest.ocdbt", "300/default/_METADATA")],
        *[("caffe", f"snap_iter_300.{suffix}") for suffix in ("caffemodel", "solverstate")],
    ],
)
@pytest.mark.parametrize("damage", [os.unlink, cut])
def test_a_first_save_that_lacks_a_part_is_incomplete(tmp_path, sample, path, damage):
    damage(lone(sample, tmp_path) / path)
    entry = newest(tmp_path)
    assert (entry.step, entry.verdict) == (300, "Incomplete")
    assert path.rpartition("/")[2] in entry.reason or "weights" in entry.reason


@pytest.mark.parametrize(
    ("sample", "path"),
    [
        ("hf_trainer", "checkpoint-300/rng_state.pth"),
        ("hf_trainer", "checkpoint-300/generation_config.json"),
        ("tf1_saver", "model.ckpt-300.meta"),
        ("orbax", "300/default/ocdbt.process_0/manifest.ocdbt"),
    ],
)
def test_what_the_loader_does_without_is_not_missed(tmp_path, sample, path):
    (copy_sample(sample, tmp_path) / path).unlink()
    assert choose(tmp_path).chosen.step == 300


@pytest.mark.parametrize(("sample", "folder"), [("torch_dcp", "step-300"), ("torch_zip", ""), ("tf_bundle", "")])
def test_ordinary_neighbours_neither_block_nor_degrade(tmp_path, sample, folder):
    for name in ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "events.out.tfevents.1.a", "README"):
        put(copy_sample(sample, tmp_path) / folder / name, BINARY)
    put(tmp_path / folder / "ckpt_300.index", BINARY)
    chosen = choose(tmp_path).chosen
    assert (chosen.step, chosen.verdict) == (300, "Verified")


def test_trainer_s_folder_is_set_aside_whatever_else_it_holds(tmp_path):
    put(copy_sample("hf_trainer", tmp_path) / "checkpoint-300/sampler.bin", BINARY)
    put(tmp_path / "checkpoint-300/checkpoint-is-incomplete.txt", b"in progress")
    report = choose(tmp_path)
    assert (report.chosen.step, report.set_aside) == (200, ("checkpoint-300",))


@pytest.mark.parametrize(("only_model", "verdict"), [(True, "Unchecked"), (False, "Incomplete")])
def test_save_only_model_tells_whether_an_optimizer_is_missing(tmp_path, only_model, verdict):
    folder = lone("hf_trainer", tmp_path) / "checkpoint-300"
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth"):
        (folder / name).unlink()
    put(folder / "training_args.bin", serialise(argparse.Namespace(save_only_model=only_model)))
    assert newest(tmp_path).verdict == verdict


def test_an_export_beside_trainer_s_checkpoints_is_none_of_them(tmp_path):
    copy_sample("hf_trainer", tmp_path)
    for folder in (tmp_path, tmp_path / "final", tmp_path / "merged"):
        for name in ("model.safetensors", "config.json", "training_args.bin"):
            put(folder / name, (tmp_path / "checkpoint-300" / name).read_bytes())
    shutil.copy(tmp_path / "checkpoint-300/trainer_state.json", tmp_path)
    assert [path for path, *_ in summary(tmp_path)] == ["checkpoint-300", "checkpoint-200", "checkpoint-100"]


def test_trainer_with_fsdp(tmp_path):
    folder = lone("hf_trainer", tmp_path) / "checkpoint-300"
    for old, new in (("model.safetensors", "pytorch_model_fsdp_0"), ("optimizer.pt", "optimizer_0")):
        (folder / old).unlink()
        copy_sample("torch_dcp/step-300", folder / new)
    assert summary(tmp_path) == [("checkpoint-300", "hf-trainer", "checkpoint-300", "Verified")]
    (folder / "optimizer_0/.metadata").unlink()
    assert newest(tmp_path).reason == "checkpoint-300 has optimizer_0, which lacks .metadata, which is written last"


def deepspeed(folder, step, replicas=2, parts=2):
    for part in range(parts):
        counts = {"global_steps": step, "dp_world_size": replicas, "mp_world_size": parts, "param_shapes": [{}]}
        save(folder / f"mp_rank_{part:02}_model_states.pt", **counts)
        for replica in range(replicas):
            save(folder / f"bf16_zero_pp_rank_{replica}_mp_rank_{part:02}_optim_states.pt")
    put(folder.parent / "latest", folder.name.encode())


def test_trainer_with_deepspeed_is_one_checkpoint_though_their_steps_differ(tmp_path):
    folder = lone("hf_trainer", tmp_path) / "checkpoint-300"
    for name in ("model.safetensors", "optimizer.pt", "scheduler.pt"):
        (folder / name).unlink()
    deepspeed(folder / "global_step299", 299)
    assert summary(tmp_path) == [("checkpoint-300", "hf-trainer", "checkpoint-300", "Verified")]


def test_deepspeed_is_loaded_from_the_parent_whatever_the_tag_and_the_count_of_ranks(tmp_path):
    deepspeed(tmp_path / "run/phase_9", 100, replicas=3)
    deepspeed(tmp_path / "run/global_step200", 200, replicas=3)
    deepspeed(tmp_path / "run/global_step300", 300)
    tags = ("global_step300", "global_step200", "phase_9")
    assert summary(tmp_path) == [(f"run/{tag}", "deepspeed", "run", "Verified") for tag in tags]
    assert assessed(tmp_path / "run")[2][0].resume_from == ""
    assert assessed(tmp_path)[2][1].info.step == 100


@pytest.mark.parametrize("name", ["mp_rank_01_model_states.pt", "bf16_zero_pp_rank_1_mp_rank_01_optim_states.pt"])
def test_deepspeed_s_first_save_is_counted(tmp_path, name):
    deepspeed(tmp_path / "global_step300", 300)
    (tmp_path / "global_step300" / name).unlink()
    assert newest(tmp_path).reason == f"global_step300 lacks {name.removeprefix('bf16_')}"


def test_megatron_s_ranks_are_counted(tmp_path):
    arguments = argparse.Namespace(tensor_model_parallel_size=2, pipeline_model_parallel_size=2)
    for rank in ("00_000", "00_001", "01_000", "01_001"):
        save(tmp_path / f"iter_0000300/mp_rank_{rank}/model_optim_rng.pt", args=arguments)
    save(tmp_path / "release/mp_rank_00/model_optim_rng.pt")
    put(tmp_path / "latest_checkpointed_iteration.txt", b"300")
    assert summary(tmp_path) == [(name, "megatron", "", "Verified") for name in ("iter_0000300", "release")]
    shutil.rmtree(tmp_path / "iter_0000300/mp_rank_01_001")
    assert newest(tmp_path).reason == "iter_0000300 lacks 1 of its 4 mp_rank folders"


@pytest.fixture
def torch_dist(tmp_path):
    folder = copy_sample("torch_dcp/step-300", tmp_path / "iter_0000300")
    put(folder / "common.pt", serialise({"iteration": 300}, "no-crc"))
    put(folder / "metadata.json", b'{"sharded_backend": "torch_dist", "sharded_backend_version": 1}')
    return folder


def test_megatron_s_metadata_is_written_after_its_shards(tmp_path, torch_dist):
    assert summary(tmp_path) == [("iter_0000300", "megatron", "", "Unchecked")]
    (torch_dist / "metadata.json").unlink()
    assert newest(tmp_path).verdict == "Incomplete"


@pytest.mark.parametrize("name", ["common.pt", ".metadata", "metadata.json"])
def test_integrity_json_covers_what_has_no_checksum_of_its_own(tmp_path, torch_dist, name):
    digests = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in torch_dist.iterdir()}
    put(torch_dist / "integrity.json", json.dumps({"algorithm": "sha256", "files": digests}).encode())
    assert newest(tmp_path).verdict == "Verified"
    word = {"common.pt": b"iteration", ".metadata": b"model.w", "metadata.json": b"torch_dist"}[name]
    patch(torch_dist / name, (torch_dist / name).read_bytes().index(word), b"X")
    assert newest(tmp_path).reason == f"iter_0000300/{name} fails its SHA-256 in integrity.json"


@pytest.mark.parametrize(
    ("sample", "layout", "verdict"),
    [
        ("torch_dcp/step-300", "torch-dcp", "Verified"),
        ("safetensors_sharded/step-300", "sharded", "Unchecked"),
        ("hf_trainer/checkpoint-300", "hf-trainer", "Unchecked"),
        ("orbax/300", "orbax", "Unchecked"),
    ],
)
@pytest.mark.parametrize("folder", ["", "nested/mine"])
def test_a_folder_is_known_by_its_files_even_if_it_is_the_root(tmp_path, sample, layout, verdict, folder):
    copy_sample(sample, tmp_path / folder)
    assert [each[1:] for each in summary(tmp_path)] == [(layout, folder, verdict)]


def test_a_bundle_in_a_step_folder_is_loaded_by_its_prefix(tmp_path):
    for suffix in ("index", "data-00000-of-00001"):
        put(tmp_path / f"step-300/weights.{suffix}", (SAMPLES / f"tf_bundle/ckpt-300.{suffix}").read_bytes())
    assert summary(tmp_path) == [("step-300", "", "step-300/weights", "Verified")]


def test_tensorflow_s_and_orbax_s_temporary_folders_are_passed_over_and_an_empty_step_is_not(tmp_path):
    copy_sample("orbax", tmp_path)
    copy_sample("orbax/300", tmp_path / "500.orbax-checkpoint-tmp-1700000000")
    put(tmp_path / "ckpt-600_temp/part-00000-of-00001.data-00000-of-00001", BINARY)
    (tmp_path / "400").mkdir()
    assert choose(tmp_path).set_aside == ("400",)


def test_a_flip_in_an_orbax_node_is_charged_to_the_file_that_holds_it(tmp_path):
    (node,) = copy_sample("orbax", tmp_path).glob("300/default/d/*")
    patch(node, 100, b"?")
    assert newest(tmp_path).reason == f"{node.relative_to(tmp_path)} fails its CRC-32C"


def test_a_caffe_model_that_is_cut_between_layers_is_incomplete(tmp_path):
    model = copy_sample("caffe", tmp_path) / "snap_iter_300.caffemodel"
    os.truncate(model, model.read_bytes().rindex(b"\xa2\x06"))  # the tag of a layer
    assert "where the save before has" in newest(tmp_path).reason


def test_mxnet_s_optimizer_state_goes_with_its_parameters(tmp_path):
    states = put(copy_sample("mxnet", tmp_path) / "model-0300.states", pickle.dumps({0: b"x" * 999}))
    assert summary(tmp_path)[0] == ("model-0300.params", "mxnet", "model-0300.params", "Unchecked")
    cut(states)
    assert choose(tmp_path).set_aside == ("model-0300.params", "model-0300.states")


def test_dcp_data_that_is_all_newer_than_its_metadata_is_not_verified(tmp_path):
    for path in copy_sample("torch_dcp", tmp_path).glob("step-300/*.distcp"):
        os.utime(path)
    entry = newest(tmp_path)
    assert (entry.verdict, "newer than the metadata" in entry.reason) == ("Unchecked", True)


def save_dcp(folder, steps, optimizer_name):
    import torch
    import torch.distributed.checkpoint as dcp

    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4)))
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), lr=0.1)
    for _ in range(steps):
        model(torch.ones(8)).sum().backward()
        optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, thread_count=2), no_dist=True)
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("optimizer", "steps", "seconds", "verdict"),
    [
        ("Adam", 3, 0.5, "Incomplete"),
        ("Adam", 2, 0.5, "Verified"),
        ("Adam", 2, 3600, "Unchecked"),
        ("SGD", 3, 3600, "Incomplete"),
        ("SGD", 2, 20, "Verified"),
    ],
)
def test_a_dcp_save_that_was_half_overwritten_is_told_from_a_copy(tmp_path, optimizer, steps, seconds, verdict):
    folder, other = save_dcp(tmp_path / "run/latest", 2, optimizer), save_dcp(tmp_path / "other", steps, optimizer)
    os.utime(shutil.copy(other / "__0_1.distcp", folder), (1e9, 1e9 + seconds))

    assert verify_all(tmp_path / "run").results[0].info.verdict == verdict


def test_a_sealed_dcp_file_that_was_restored_much_later_is_whole(tmp_path):
    assert main(["seal", str(copy_sample("torch_dcp", tmp_path))]) == 0
    os.utime(tmp_path / "step-300/__1_0.distcp")

    assert (choose(tmp_path).chosen.step, choose(tmp_path).chosen.verdict) == (300, "Verified")


def save_nested_dcp(folder, prefixes):
    """Writes each rank's file below a prefix, as the prefix strategies of s3torchconnector do."""
    shutil.copytree(SAMPLES / "torch_dcp/step-300", folder, dirs_exist_ok=True)
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    for info in metadata.storage_data.values():
        info.relative_path = f"{prefixes[int(info.relative_path[2])]}/{info.relative_path}"
    for rank, prefix in enumerate(prefixes):
        os.renames(folder / f"__{rank}_0.distcp", folder / prefix / f"__{rank}_0.distcp")
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


PREFIXES = [("0000000000", "1000000000"), ("shard1/epoch_2", "shard2/epoch_2"), ("0000/epoch_1",) * 2, ("a0f3", "00b1")]


@pytest.mark.parametrize("prefixes", PREFIXES)
@pytest.mark.parametrize("fault", ["metadata", "shard", "flip"])
def test_dcp_data_in_subfolders_belongs_to_the_metadata_above(tmp_path, prefixes, fault):
    for step in (100, 200):
        save_nested_dcp(tmp_path / f"step_{step}", prefixes)
    assert summary(tmp_path) == [(f"step_{step}", "torch-dcp", f"step_{step}", "Verified") for step in (200, 100)]
    shard = tmp_path / "step_200" / prefixes[1] / "__1_0.distcp"
    if fault == "flip":
        patch(shard, 1000, b"????")
    else:
        (shard if fault == "shard" else tmp_path / "step_200/.metadata").unlink()
    report = choose(tmp_path)
    assert (report.chosen.path, report.set_aside) == ("step_100", ("step_200",))


@pytest.mark.parametrize("prefixes", PREFIXES)
def test_a_dcp_save_with_subfolders_may_fill_the_root(tmp_path, prefixes, capsys):
    save_nested_dcp(tmp_path, prefixes)
    assert [row[1:] for row in summary(tmp_path)] == [("torch-dcp", "", "Verified")]
    assert main(["verify", str(tmp_path)]) == 0
    assert f"Resume from {tmp_path} (" in capsys.readouterr().out


def test_metadata_in_the_root_hides_no_torn_save_that_it_does_not_name(tmp_path):
    save_nested_dcp(tmp_path, PREFIXES[3])
    (copy_sample("torch_dcp", tmp_path) / "step-300/.metadata").unlink()
    assert ("step-300", "torch-dcp", "step-300", "Incomplete") in summary(tmp_path)
    assert choose(tmp_path).chosen.path != "step-300"


def test_dcp_metadata_of_another_save_is_not_resumed(tmp_path):
    folder = copy_sample("torch_dcp", tmp_path) / "step-300"
    put(folder / "__0_0.distcp", (folder / "__1_0.distcp").read_bytes(), at=0)
    assert choose(tmp_path).chosen.step == 200


def test_past_the_limit_on_metadata_dcp_s_checksums_are_still_read(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_dcp, "MAX_SLICES", 3)
    assert newest(copy_sample("torch_dcp", tmp_path)).verdict == "Unchecked"
    patch(tmp_path / "step-300/__1_0.distcp", 1000, b"????")
    assert newest(tmp_path).verdict == "Corrupt"


@pytest.mark.parametrize("way", ["../../outside.safetensors", "{outside}", "link/outside.safetensors"])
def test_no_path_in_an_index_leads_out_of_the_folder(tmp_path, monkeypatch, way):
    outside = put(tmp_path / "outside.safetensors", b"")
    index = copy_sample("safetensors_sharded", tmp_path / "run") / "step-300/model.safetensors.index.json"
    (index.parent / "link").symlink_to(tmp_path)
    index.write_text(json.dumps({"weight_map": {"w": way.format(outside=outside)}}))
    opened, real = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *rest, **at: opened.append(str(path)) or real(path, *rest, **at))
    found = assessed(tmp_path / "run")[0][1]
    assert "step-300/model.safetensors.index.json" in found.not_read
    assert opened
    assert not any("outside" in path for path in opened)
