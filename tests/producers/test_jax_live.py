"""Flax loads our files, and we read what Orbax saves today."""

import os
from pathlib import Path

import pytest

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
jax = pytest.importorskip("jax")
np = pytest.importorskip("numpy")
ocp = pytest.importorskip("orbax.checkpoint")
serialization = pytest.importorskip("flax.serialization")


def restored(path):
    return serialization.msgpack_restore(Path(path).read_bytes())


def assert_same(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(wanted)):
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert np.array_equal(one, other)


def sharded(array, *axes):
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    return jax.device_put(
        array, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    )


def test_a_train_state_comes_back_through_from_bytes(ckpt):
    optax = pytest.importorskip("optax")
    from flax.training.train_state import TrainState

    params = {"dense": {"kernel": np.arange(6, dtype=np.float32).reshape(2, 3)}}
    state = TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1))
    with ocp.CheckpointManager(os.path.abspath("run")) as manager:
        manager.save(1, args=ocp.args.StandardSave(state))
    assert "--set 'opt_state.1={}'" in ckpt("convert", "run", "first.msgpack").stderr
    assert ckpt("save", "state.msgpack", "run", "--set", "opt_state.1={}").stderr == ""
    blank = jax.tree.map(np.zeros_like, state)
    assert_same(serialization.from_bytes(blank, Path("state.msgpack").read_bytes()), state)


def test_flat_names_come_back_nested(ckpt):
    ckpt("save", "a.safetensors", "layers.0.w=ones:bf16:2x3", "layers.1.w=zeros:i8:1")
    ckpt("convert", "a.safetensors", "a.msgpack")
    wanted = {"layers": [{"w": np.ones((2, 3), "bfloat16")}, {"w": np.zeros(1, "int8")}]}
    blank = jax.tree.map(np.zeros_like, wanted)
    assert_same(serialization.from_bytes(blank, Path("a.msgpack").read_bytes()), wanted)


@pytest.mark.parametrize("zarr3", [False, True])
@pytest.mark.parametrize("ocdbt", [False, True])
def test_chunks_of_megabytes_are_read_right(ckpt, ocdbt, zarr3):
    array = np.random.default_rng(0).normal(size=(1024, 1500)).astype(np.float32)
    tree = {"whole": array, "columns": sharded(array, None, ("x", "y")), "zeros": array * 0 + 0}
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt, use_zarr3=zarr3)
    ocp.Checkpointer(handler).save(os.path.abspath("tree"), tree)
    ckpt.bounded("convert", "tree", "a.msgpack", "--threads", 16)
    assert_same(restored("a.msgpack"), tree)
    ckpt.bounded("verify", "tree", "a.msgpack", "--threads", 16)


def test_the_v1_interface_is_read(ckpt):
    from orbax.checkpoint import v1

    tree = {"w": np.arange(3), "key": jax.random.key(1), "step": 3, "name": "x"}
    v1.save_checkpointables(os.path.abspath("save"), {"state": tree, "config": {"lr": 0.5}})
    assert ckpt("convert", "save", "a.msgpack").stderr == ""
    tree["key"] = jax.random.key_data(tree["key"])
    assert_same(restored("a.msgpack"), {"state": tree, "config": {"lr": 0.5}})


def test_names_that_orbax_mixes_up_are_refused(ckpt):
    tree = {"a.b": np.zeros(2), "a": {"b": np.ones(2)}}
    ocp.PyTreeCheckpointer().save(os.path.abspath("tree"), tree)
    assert "two values are named 'a.b'" in ckpt.error("inspect", "tree")
