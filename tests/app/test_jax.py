"""What a user sees of Flax's files and Orbax's folders."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from conftest import flip_in_the_middle


@pytest.fixture
def copy(ckpt, fixtures):
    return lambda name: Path(shutil.copytree(fixtures / name, Path(name).name))


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def kinds(document):
    return [warning["kind"] for warning in document["warnings"]]


@pytest.mark.parametrize("name", ["orbax/ocdbt", "orbax/best", "orbax-0.4/no-metadata"])
def test_a_whole_save_has_no_warning_and_no_file_left_over(ckpt, fixtures, name):
    result = ckpt("verify", fixtures / name)
    assert (result.stdout.count("\n"), result.stderr) == (1, "")


def test_plain_values_are_read(ckpt, fixtures):
    shown = {"epoch": 7, "rate": 0.5, "mlp/linear_0.note": "text", "opt.1": None, "opt.3": []}
    for name, value in shown.items():
        assert json.loads(ckpt("inspect", fixtures / "orbax/ocdbt", "--show", name).stdout) == value


def test_a_manager_means_its_newest_committed_step(ckpt, copy):
    run = copy("orbax/run")
    assert "read '10'" in ckpt("convert", run, "a.msgpack").stderr
    ckpt("verify", run / "10", "a.msgpack")
    (run / "10").rename(run / "10.orbax-checkpoint-tmp-17")
    assert "read '9'" in ckpt("convert", run, "b.msgpack").stderr
    ckpt("verify", run / "9", "b.msgpack")
    shutil.rmtree(run / "9")
    assert "none of its steps is committed" in ckpt.error("inspect", run)


def test_a_damaged_newest_step_is_not_passed_over(ckpt, copy):
    run = copy("orbax/run")
    (run / "11").mkdir()
    assert "run/11: the folder holds no tree" in ckpt.error("inspect", run)


@pytest.mark.parametrize("renames", [True, False])
def test_an_uncommitted_save_needs_a_flag(ckpt, copy, renames):
    step = copy("orbax/run/9")
    if renames:
        step = step.rename("9.orbax-checkpoint-tmp")
    else:
        (step / "commit_success.txt").unlink()
        metadata = json.loads((step / "_CHECKPOINT_METADATA").read_text())
        metadata["commit_timestamp_nsecs"] = None
        (step / "_CHECKPOINT_METADATA").write_text(json.dumps(metadata))
    assert "unfinished" in ckpt("verify", step, code=1).stdout
    assert "--allow-unfinished" in ckpt.error("convert", step, "a.msgpack")
    assert kinds(ckpt.json("convert", step, "a.msgpack", "--allow-unfinished")) == ["unfinished"]


@pytest.mark.parametrize(
    ("name", "piece", "message"),
    [
        ("orbax/files", "grid/0.1", "a chunk is missing: 'grid/0.1'"),
        ("orbax/files", "grid", "its array is missing"),
        ("orbax/files", "_METADATA", "_METADATA, which lists the tree, is missing"),
        ("orbax/ocdbt", "manifest.ocdbt", "missing: 'manifest.ocdbt'"),
        ("orbax/ocdbt", "ocdbt.process_0", "missing: 'ocdbt.process_0/d/"),
        ("orbax/ocdbt", "_strings.json", "its text is missing"),
        ("orbax/run/9", "config", "an item is missing: 'config'"),
        ("orbax/run/9", "config/metadata", "the item is empty"),
        ("orbax-0.4/ocdbt", "checkpoint", "it is missing from the file 'checkpoint'"),
    ],
)
def test_a_missing_piece_is_named(ckpt, copy, name, piece, message):
    folder = copy(name)
    (folder / piece).rename("elsewhere")
    assert message in ckpt("verify", folder, code=1).stdout


def test_an_absent_chunk_is_zeros_only_where_orbax_may_have_left_it_out(ckpt, copy):
    old = copy("orbax-0.4/zarr3")
    assert kinds(ckpt.json("convert", old, "a.msgpack")) == ["missing-chunk"]
    files = copy("orbax/files")
    replace(files / "_METADATA", '"store_array_data_equal_to_fill_value": true, ', "")
    (files / "grid/0.0").unlink()
    assert "a chunk is missing" in ckpt.error("inspect", files)


def test_the_indexes_crcs_are_checked(ckpt, copy):
    tree = copy("orbax/ocdbt")
    flip_in_the_middle(next((tree / "d").iterdir()))
    assert "the CRC-32C of the index is wrong" in ckpt.error("inspect", tree)
    shard = copy("orbax/raw-zarr3") / "a/b/c/0"
    flip_in_the_middle(shard)
    assert f"{shard}: 'a/b': the CRC-32C of the shard's" in ckpt.error("inspect", "raw-zarr3")


def test_opening_decompresses_no_tensor(ckpt, copy):
    tree = copy("orbax/files")
    (tree / "grid/0.0").write_bytes(b"this is not zstd")
    assert "grid" in ckpt.tensors(tree)
    assert "grid/0.0" in ckpt.error("convert", tree, "a.msgpack")
    assert not Path("a.msgpack").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("files/grid/.zarray", '"zstd"', '"blosc"', "Zarr's compressor 'blosc' is not supported"),
        ("files/grid/.zarray", '"C"', '"F"', "Zarr's order 'F'"),
        ("files/grid/.zarray", "<f4", ">f4", "the dtype '>f4'"),
        ("files/grid/.zarray", "[4,6]", "[4000000,6000000]", "more than 65536 chunks"),
        ("raw/grid/.zarray", "<f4", "<f2", "which is not float16"),
        ("raw-zarr3/grid/zarr.json", '"bytes"', '"transpose"', "Zarr's codec 'transpose'"),
        ("files/_METADATA", '"key": "grid"', '"key": "../grid"', "lies outside the folder"),
        ("ocdbt/_METADATA", '"key": "big"', '"key": "opt.0.count"', "two values are named"),
    ],
)
def test_refusals(ckpt, copy, file, old, new, message):
    folder = copy("orbax/" + file.split("/")[0])
    replace(Path(file), old, new)
    assert message in ckpt.error("inspect", folder)


def test_what_is_left_behind_is_named(ckpt, copy):
    step = copy("orbax/run/9")
    (step / "iter").mkdir()
    (step / "iter/process_0-of-1.bin").write_text("state")
    assert kinds(ckpt.json("inspect", step)) == ["unlisted-item"]
    for name, kind in (("files", "stray-file"), ("ocdbt", "unlisted-tensor")):
        path = copy(f"orbax/{name}") / "_METADATA"
        metadata = json.loads(path.read_text())
        del metadata["tree_metadata"]["('grid',)"]
        metadata["custom_metadata"] = {"by": "me"}
        path.write_text(json.dumps(metadata))
        assert kinds(ckpt.json("inspect", name)) == [kind, "metadata-left-behind"]


@pytest.mark.parametrize("item", ["metrics", "descriptor"])
def test_an_item_may_be_named_like_orbaxs_own(ckpt, copy, item):
    step = copy("orbax/run/9")
    (step / "state").rename(step / item)
    replace(step / "_CHECKPOINT_METADATA", '"state"', f'"{item}"')
    assert list(ckpt.tensors(step)) == [f"{item}.w"]


def test_what_lies_beside_a_lone_step_is_warned_of(ckpt, copy):
    run = copy("orbax/run")
    (run / "10").rename(run / "v1.5_10")
    (run / "9").rename(run / "best")
    (run / "metadata").mkdir()
    (run / "metadata/_ROOT_METADATA").write_text('{"custom_metadata": {"by": "me"}}')
    assert kinds(ckpt.json("inspect", run)) == ["several-checkpoints", "metadata-left-behind"]


def test_a_save_that_has_only_begun_is_unfinished(ckpt):
    Path("1").mkdir()
    Path("1/_CHECKPOINT_METADATA").write_text(
        '{"item_handlers": null, "commit_timestamp_nsecs": null}'
    )
    assert "unfinished" in ckpt("verify", "1", code=1).stdout


def test_a_lone_array_is_read(ckpt, fixtures):
    tree = Path(shutil.copytree(fixtures / "orbax/files/grid", "tree"))
    leaf = {"key_metadata": [], "value_metadata": {"value_type": "np.ndarray"}}
    (tree / "_METADATA").write_text(json.dumps({"tree_metadata": {"()": leaf}}))
    assert kinds(ckpt.json("convert", tree, "a.npy")) == []
    ckpt("verify", fixtures / "orbax/files", "a.npy", "--root", "grid")


def test_the_tree_file_of_an_old_save_is_not_read_alone(ckpt, fixtures):
    assert "name its folder" in ckpt.error("inspect", fixtures / "orbax-0.4/ocdbt/checkpoint")


def test_a_cut_flax_file_fails_the_check_of_its_folder(ckpt, fixtures):
    Path("run").mkdir()
    for name in ("checkpoint_1000", "dtypes.msgpack"):
        Path("run", name).write_bytes((fixtures / "flax" / name).read_bytes()[:-3])
    assert ckpt("verify", "run", code=1).stdout.count("truncated") == 2


def test_the_shards_of_transformers_are_joined(ckpt):
    shards = {
        f"dense/{key}": f"flax_model-0000{i}-of-00002.msgpack"
        for i, key in ((1, "kernel"), (2, "bias"))
    }
    for name, shard in shards.items():
        ckpt("save", shard, name.replace("/", ".") + "=ones:f32:2")
    Path("flax_model.msgpack.index.json").write_text(json.dumps({"weight_map": shards}))
    ckpt("convert", "flax_model.msgpack.index.json", "whole.msgpack")
    assert list(ckpt.tensors("whole.msgpack", "--root", "dense")) == ["kernel", "bias"]
    assert b"dense." not in Path("whole.msgpack").read_bytes()


def test_dots_are_levels_unless_jax_saved_them(ckpt, fixtures):
    ckpt("convert", fixtures / "flax/checkpoint_1000", "own.msgpack", "--root", "mlp/~/linear_0")
    assert b"w.x" in Path("own.msgpack").read_bytes()
    ckpt("convert", fixtures / "flax/checkpoint_1000", "flat.msgpack", "--tensors-only")
    assert b"dense.kernel" not in Path("flat.msgpack").read_bytes()


def test_keys_become_the_text_that_from_bytes_looks_for(ckpt):
    Path("a.pkl").write_bytes(pickle.dumps({1: {b"k": 2}}))
    assert kinds(ckpt.json("convert", "a.pkl", "a.msgpack")) == ["keys-lost"]
    assert Path("a.msgpack").read_bytes() == b"\x81\xa11\x81\xa1k\x02"
    ckpt("verify", "a.pkl", "a.msgpack")
    for keys, message in (((1, "1"), "two would be '1'"), ((0.5,), "one of type float")):
        Path("b.pkl").write_bytes(pickle.dumps(dict.fromkeys(keys, 0)))
        assert message in ckpt.error("convert", "b.pkl", "b.msgpack")


def test_other_programs_messagepack_is_not_claimed(ckpt, copy):
    folder = copy("flax")
    others = {
        "log.msgpack": b"\x81\xa4loss\x01" * 3,
        "numpy.msgpack": b"\x81\xa1w\x82\xc4\x02nd\xc3\xc4\x04data\xc4\x02ab",
        "times.msgpack": b"\x81\xaacreated_at\xd6\xff\0\0\0\1",
        "arrays": b"\x81\xa1w\xc7\x0b\1\x93\x91\2\xa3|u1\xc4\2\0\1",
    }
    for name, data in others.items():
        (folder / name).write_bytes(data)
        assert "not a checkpoint in any known format" in ckpt.error("inspect", folder / name)
    ckpt("verify", folder)
    (folder / "zeroed.msgpack").write_bytes(bytes(100))
    (folder / "flax_model.msgpack").write_bytes(others["log.msgpack"])
    assert ckpt("verify", folder, code=1).stdout.count("damaged") == 2


def test_a_none_from_orbax_is_warned_of_until_it_is_set(ckpt, fixtures):
    tree = fixtures / "orbax/ocdbt"
    assert kinds(ckpt.json("convert", tree, "a.msgpack")) == ["none-or-empty"]
    assert kinds(ckpt.json("save", "b.msgpack", tree, "--set", "opt.1={}")) == []


def test_a_managers_folder_lists_as_a_run(ckpt, copy):
    run = copy("orbax/run")
    assert ckpt("run", "latest", run).stdout == "run/10\n"
    (run / "10").rename(run / "10.orbax-checkpoint-tmp")
    assert ckpt("run", "latest", run).stdout == "run/9\n"
