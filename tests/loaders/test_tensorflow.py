"""TensorFlow's bundles, and Keras's files."""

import subprocess
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.loaders.judge import RESUMABLE, cut, damages, judged, loads, newest, resume_from, verdicts

FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
KILLED = """
import h5py, numpy, os, sys
file = h5py.File(sys.argv[1], "w", libver=sys.argv[2])
for index in range(20):
    file[f"layers/{index}/vars/0"] = numpy.ones(100_000)
os._exit(0)
"""


def checkpoint(rows):
    iterator = iter(tf.data.Dataset.range(100).shuffle(10))
    next(iterator)
    return tf.train.Checkpoint(
        **{dtype.name: tf.Variable(tf.cast(tf.random.normal([rows, 33]), dtype)) for dtype in FLOATS},
        many=[tf.Variable([float(index)]) for index in range(rows)],
        words=tf.Variable([["", "é" * 300], ["a", "b"]]),
        no_words=tf.Variable(tf.constant([], tf.string)),
        empty=tf.Variable(tf.zeros([0, 3])),
        best_loss=tf.Variable(np.inf),
        iterator=iterator,
    )


def read_all(prefix):
    reader = tf.train.load_checkpoint(prefix)
    names = [name for name, dtype in reader.get_variable_to_dtype_map().items() if dtype != tf.variant]
    return {name: repr(np.asarray(reader.get_tensor(name)).tolist()) for name in names}


@pytest.mark.parametrize("shard_bytes", [None, 300_000])
def test_large_bundles_with_every_kind_of_tensor(tmp_path, shard_bytes):
    state = checkpoint(rows=5000)
    policy = shard_bytes and tf.train.experimental.MaxShardSizePolicy(shard_bytes)
    if policy:
        del state.iterator, state.many, state.empty, state.words, state.no_words  # it cannot size these, or is slow to
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    manager = tf.train.CheckpointManager(state, tmp_path, max_to_keep=None)
    manager.save(1, options=options)
    for step, dtype in enumerate(FLOATS, 2):
        variable = getattr(state, dtype.name)
        variable[4999, 32].assign(np.nan)
        manager.save(step, options=options)
        variable[4999, 32].assign(0)
    if not policy:  # By default only the start of each slice is searched, and a policy may begin one anywhere.
        assert set(verdicts(tmp_path).values()) == {"Verified"}
    assert verdicts(tmp_path, finite=True) == {1: "Verified", **dict.fromkeys((2, 3, 4, 5), "NonFinite")}
    reader = tf.train.load_checkpoint(resume_from(tmp_path, finite=True))
    assert np.isfinite(reader.get_tensor("float32/.ATTRIBUTES/VARIABLE_VALUE")).all()
    max(tmp_path.glob("ckpt-5.data-*")).unlink()
    assert newest(tmp_path).verdict == "Incomplete"


def test_a_bundle_is_verified_only_if_tensorflow_reads_the_same(tmp_path):
    prefix = checkpoint(rows=3).write(str(tmp_path / "ckpt-300"))
    saved = read_all(prefix)
    for kind, what in damages(list(tmp_path.iterdir()), 1000):
        verdict = newest(tmp_path).verdict
        assert verdict in ("Corrupt", "Incomplete") or (kind, verdict, read_all(prefix)) == (
            "flip",
            "Verified",
            saved,
        ), what


def test_a_saved_model_is_a_folder_and_beside_checkpoints_only_an_export(tmp_path):
    state = tf.train.Checkpoint(w=tf.Variable([1.0, 2.0]))
    tf.saved_model.save(state, tmp_path / "export/1700000000")
    assert tf.saved_model.load(resume_from(tmp_path)).w.numpy().tolist() == [1, 2]
    state.write(str(tmp_path / "ckpt-7"))
    tf.saved_model.save(state, tmp_path / "export/1700000001")
    assert [each.path for each, _ in judged(tmp_path)] == ["ckpt-7"]


def model(dtype="float32"):
    layers = [keras.layers.Dense(200, dtype=dtype) for _ in range(40)]
    net = keras.Sequential([keras.Input((8,)), *layers, keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    net.compile("adam", "mse")
    return net


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("suffix", "verdict"), [("keras", "Verified"), ("weights.h5", "Unchecked"), ("h5", "Unchecked")]
)
def test_keras(tmp_path, suffix, verdict, dtype):
    net = model(dtype)
    save = net.save_weights if suffix == "weights.h5" else net.save
    save(tmp_path / f"ckpt-100.{suffix}")
    kernel = net.layers[37].kernel
    kernel.assign(np.where(np.eye(200), np.nan, 0))
    save(tmp_path / f"ckpt-200.{suffix}")
    save(tmp_path / f"ckpt-300.{suffix}")
    cut(tmp_path / f"ckpt-300.{suffix}")
    assert loads(lambda: net.load_weights(tmp_path / f"ckpt-300.{suffix}") or True) is None
    assert verdicts(tmp_path, finite=True) == {300: "Incomplete", 200: "NonFinite", 100: verdict}
    assert resume_from(tmp_path, finite=True) == str(tmp_path / f"ckpt-100.{suffix}")
    if (suffix, dtype) != ("h5", "bfloat16"):  # Keras cannot read back what it writes for this pair
        net.load_weights(resume_from(tmp_path, finite=True))
        assert np.isfinite(np.asarray(kernel, "float32")).all()


@pytest.mark.parametrize("options", [{"libver": "latest"}, {"libver": "v108"}, {"userblock_size": 1024}, {}])
def test_other_kinds_of_hdf5_are_resumable_and_say_that_they_were_not_scanned(tmp_path, options):
    with h5py.File(tmp_path / "ckpt-300.h5", "w", **options) as file:
        file.create_dataset("kernel", data=np.ones((500, 500)), compression="gzip")
    entry = newest(tmp_path, finite=True)
    assert (entry.verdict, entry.reason.endswith("was not scanned for NaN")) == ("Unchecked", True)
    cut(tmp_path / "ckpt-300.h5")
    assert newest(tmp_path).verdict == "Incomplete"


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_hdf5_whose_writer_was_killed(tmp_path, version):
    path = tmp_path / "ckpt-300.h5"
    subprocess.run([sys.executable, "-c", KILLED, path, version], check=True)
    assert loads(lambda: h5py.File(path)["layers/19/vars/0"][:]) is None
    assert newest(tmp_path).verdict not in RESUMABLE
