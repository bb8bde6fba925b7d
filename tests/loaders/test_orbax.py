"""Orbax, in each of its ways to store arrays."""

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorstore

from tests.loaders.judge import cut, damages, loads, newest, resume_from, verdicts

DTYPES = ("float16", "bfloat16", "float32")


def state(rows=700, bad=None):
    values = np.random.default_rng(0).normal(size=(rows, 500))
    params = {dtype: {"kernel": jnp.asarray(values, dtype), "bias": jnp.ones(3, dtype)} for dtype in DTYPES}
    if bad:
        params[bad[0]][bad[1]] = params[bad[0]][bad[1]].at[-1].set(jnp.nan)
    # Their names become folders' names, and look like steps, data and temporary files.
    odd = {name: jnp.ones(3) for name in ("step_5", "best", "cache", "tmp", "x.log")}
    return {"params": params, **odd, "mask": jnp.full(9, -jnp.inf), "step": 3, "name": "run"}


def manager(root, **options):
    return ocp.CheckpointManager(root, item_handlers={"state": ocp.PyTreeCheckpointHandler(**options)})


def save(saves, step, tree):
    saves.save(step, args=ocp.args.Composite(state=ocp.args.PyTreeSave(tree)))
    saves.wait_until_finished()


@pytest.mark.parametrize("options", [{}, {"use_zarr3": True}, {"use_compression": False}])
def test_nan_is_found_in_large_arrays_and_small(tmp_path, options):
    saves = manager(tmp_path, **options)
    bad = [None, *((dtype, name) for dtype in DTYPES for name in ("kernel", "bias"))]
    for step, where in enumerate(bad, 1):
        save(saves, step, state(bad=where))
    # By default only the start of each array is searched, and that covers all of a bias.
    assert verdicts(tmp_path) == dict.fromkeys((1, 2, 4, 6), "Unchecked") | dict.fromkeys((3, 5, 7), "NonFinite")
    assert verdicts(tmp_path, finite=True) == {1: "Unchecked", **dict.fromkeys(range(2, 8), "NonFinite")}
    assert resume_from(tmp_path, finite=True) == str(tmp_path / "1")


@pytest.mark.parametrize(
    "options", [{}, {"use_zarr3": True}, {"use_ocdbt": False}, {"use_ocdbt": False, "use_zarr3": True}]
)
def test_a_cut_is_incomplete(tmp_path, options):
    saves = manager(tmp_path, **options)
    for step in (200, 300):
        save(saves, step, state())
    assert verdicts(tmp_path, finite=True) == {300: "Unchecked", 200: "Unchecked"}
    cut(max((path for path in tmp_path.glob("300/**/*") if path.is_file()), key=lambda path: path.stat().st_size))
    assert loads(lambda: saves.restore(300)) is None
    assert verdicts(tmp_path) == {300: "Incomplete", 200: "Unchecked"}
    assert ocp.PyTreeCheckpointer().restore(f"{resume_from(tmp_path)}/state")["step"] == 3


def test_damage_is_reported_only_where_orbax_fails(tmp_path):
    saves = manager(tmp_path)
    save(saves, 300, state(rows=3))
    found = 0
    for _, what in damages([path for path in tmp_path.rglob("*") if path.is_file()], 300):
        if (entry := newest(tmp_path)).verdict != "Unchecked":
            found += 1
            assert loads(lambda: manager(tmp_path).restore(300)) is None, (what, entry)
    assert found > 30


def test_a_tree_of_several_levels(tmp_path):
    folder = tmp_path / "300"
    config = {"max_decoded_node_bytes": 500, "max_inline_value_bytes": 400}
    base = {"driver": "ocdbt", "base": f"file://{folder}/", "config": config}
    for layer in range(100):
        store = {**base, "path": f"layer{layer}.kernel/"}
        spec = {"driver": "zarr", "kvstore": store, "metadata": {"compressor": None}}
        array = tensorstore.open(spec, create=True, dtype="float32", shape=[300]).result()
        array.write(np.full(300, np.nan if layer == 77 else 1, "float32")).result()
    assert newest(tmp_path).verdict == "Unchecked"
    assert newest(tmp_path, finite=True).reason.endswith("has NaN in layer77.kernel")
