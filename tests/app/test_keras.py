"""Keras's files: their layouts, what is left behind, code in them, and refusals."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from conftest import BINARY
from test_manual import commands_of, exit_code_for

LAMBDA = {"config": {"layers": [{"class_name": "Lambda"}, {"module": "mine", "class_name": "A"}]}}


@pytest.fixture(autouse=True)
def samples(ckpt, fixtures):
    shutil.copytree(fixtures / "keras", ".", dirs_exist_ok=True)
    if "needs the module" in ckpt("inspect", "model.keras", code=None).stderr:
        pytest.skip("there is no module for HDF5")


def kinds(report):
    return [each["kind"] for each in report["warnings"]]


def rezip(changes, compression=zipfile.ZIP_STORED):
    """A copy of the model, `changed.keras`. None removes a member."""
    with zipfile.ZipFile("model.keras") as old:
        members = {name: old.read(name) for name in old.namelist()} | changes
    with zipfile.ZipFile("changed.keras", "w", compression) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(name, data)


def test_a_model_reads_the_same_zipped_compressed_unpacked_or_piped(ckpt):
    assert kinds(ckpt.json("convert", "model.keras", "out.safetensors")) == ["program-left-behind"]
    rezip({}, zipfile.ZIP_DEFLATED)
    shutil.unpack_archive("model.keras", "unpacked", "zip")
    for path in ("changed.keras", "unpacked", "unpacked/model.weights.h5"):
        assert kinds(ckpt.json("verify", path, "out.safetensors")) == []
    assert ckpt.json("verify", "unpacked")["unchecked"] == []
    ckpt("verify", "-", "out.safetensors", input=Path("model.keras").read_bytes())


def test_shards_read_as_the_whole_also_in_a_zip(ckpt):
    shards = {file.name: file.read_bytes() for file in Path("sharded").iterdir()}
    rezip({"model.weights.h5": None, **shards})
    for path in ("sharded", "sharded/model.weights.json", "changed.keras"):
        assert kinds(ckpt.json("verify", path, "model.weights.h5")) == []
    assert kinds(ckpt.json("inspect", "sharded/model_00001.weights.h5")) == ["one-shard"]


def test_a_missing_or_wrong_shard_is_named(ckpt):
    shutil.copy("keras2-weights.h5", "sharded/model_00001.weights.h5")
    assert "'/layers/dense_1/vars', which no shard holds" in ckpt.error("inspect", "sharded")
    os.remove("sharded/model_00001.weights.h5")
    [finding] = ckpt.json("verify", "sharded", code=1)["findings"]
    assert "a shard is missing: 'model_00001.weights.h5'" in finding["message"]
    index = {"weight_map": {"/layers/dense/vars": "../model.weights.h5"}}
    Path("sharded/model.weights.json").write_text(json.dumps(index))
    assert "outside the folder" in ckpt.error("inspect", "sharded")


def test_the_shards_of_transformers_are_read_through_their_index(ckpt):
    os.mkdir("hub")
    shutil.copy("keras2-weights.h5", "hub/tf_model-00001-of-00001.h5")
    index = {"weight_map": {"tf_bert/z/z/kernel:0": "tf_model-00001-of-00001.h5"}}
    Path("hub/tf_model.h5.index.json").write_text(json.dumps(index))
    ckpt("verify", "hub/tf_model.h5.index.json", "keras2-weights.h5")
    ckpt("verify", "hub")


def test_weights_come_in_the_order_of_the_model(ckpt):
    expected = ["z.z.kernel:0", "z.z.bias:0", "a.a.kernel:0", "a.a.bias:0"]
    assert list(ckpt.tensors("keras2-weights.h5")) == expected


def test_strings_and_ties_are_kept(ckpt):
    ckpt("convert", "repacked.h5", "out.pt")
    listed = {each["name"]: each for each in ckpt.json("inspect", "out.pt")["tensors"]}
    assert listed["tied"]["same_as"] == "t1"
    for name, text in {"words.0.0": "one", "words.1.1": "four", "fixed.1": "c"}.items():
        assert f'"{text}"' in ckpt("inspect", "out.pt", "--show", name).stdout


def test_what_is_guessed_or_left_behind_is_warned_of(ckpt):
    assert kinds(ckpt.json("inspect", "bfloat16.h5")) == ["dtype-guessed"]
    assert kinds(ckpt.json("inspect", "repacked.h5")) == ["attributes-not-read"]
    rezip({"assets/layers/lookup/vocabulary.txt": "a", "notes.txt": "b"})
    assert kinds(ckpt.json("inspect", "changed.keras")) == ["stray-file", "assets-not-read"]
    with open("model.weights.h5", "ab") as file:
        file.write(b"more")
    assert kinds(ckpt.json("inspect", "model.weights.h5")) == ["trailing-data"]


def test_the_head_of_a_preset_is_not_left_behind_in_silence(ckpt):
    shutil.copy("model.weights.h5", "sharded/task.weights.h5")
    [warning] = ckpt.json("convert", "sharded", "out.pt")["warnings"]
    assert (warning["kind"], warning["name"]) == ("several-checkpoints", "task.weights.h5")


def test_unusual_files_are_not_taken_for_damaged(ckpt):
    assert kinds(ckpt.json("inspect", "unusual/user-block.h5")) == ["user-block"]
    assert "[7 8 9]" in ckpt("inspect", "unusual/user-block.h5", "--show", "w").stdout
    assert '"two"' in ckpt("inspect", "unusual/user-block.h5", "--show", "words.1").stdout
    # Only HDF5 1.10 cannot read the other.
    for skipped in ckpt.json("verify", "unusual")["unchecked"]:
        assert "newer form than HDF5 1.10" in skipped["reason"]


def test_a_flipped_bit_in_a_zip_stops_convert(ckpt):
    ckpt("convert", "model.keras", "kernel.npy", "--root", "layers.dense.vars.0")
    data = bytearray(Path("model.keras").read_bytes())
    data[data.index(Path("kernel.npy").read_bytes()[-24:])] ^= 1
    Path("model.keras").write_bytes(data)
    assert "checksum mismatch" in ckpt.error("convert", "model.keras", "out.pt")


def test_a_cut_file_fails_its_folder_and_hdf5_prints_nothing(ckpt):
    os.mkdir("job")
    whole = Path("model.weights.h5").read_bytes()
    for data, cause in ((whole[:9999], "truncated"), (whole.replace(b"SNOD", b"SNOB"), "HDF5")):
        Path("job/a.weights.h5").write_bytes(data)
        assert cause in ckpt.json("verify", "job", code=1)["findings"][0]["message"]
        assert len(ckpt("inspect", "job/a.weights.h5", code=2).stderr.splitlines()) == 1
    rezip({"model.weights.h5": None})
    assert "there is no model.weights.h5" in ckpt.error("inspect", "changed.keras")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("soft-link", "a soft link"),
        ("external-link", "an external link"),
        ("external-storage", "in another file"),
        ("virtual", "a virtual dataset"),
        ("cycle", "a second path to one group"),
        ("lzf", "filter 32000 (lzf)"),
        ("records", "(compound, 8 bytes)"),
        ("unwritten", "never written"),
        ("half-written", "never written"),
    ],
)
def test_what_is_not_read_is_refused_by_name(ckpt, name, cause):
    error = ckpt.error("inspect", f"refused/{name}.h5")
    assert error.startswith("unsupported")
    assert "'w'" in error
    assert cause in error


def test_code_in_a_config_is_listed_and_is_not_safe(ckpt):
    ckpt("verify", "--safe", "model.keras")
    ckpt("verify", "--safe", "bfloat16.h5")
    ckpt("verify", "--safe", ".", "--allow", "keras.layers.Lambda")
    rezip({"config.json": json.dumps(LAMBDA)})
    shutil.unpack_archive("changed.keras", "unpacked", "zip")
    both = ["keras.layers.Lambda", "mine.A"]
    for path, names in (
        ("keras2-lambda.h5", both[:1]),
        ("changed.keras", both),
        ("unpacked", both),
    ):
        report = ckpt.json("inspect", path)
        assert (report["foreign_classes"], kinds(report)) == (names, ["runs-code"])
        findings = ckpt.json("verify", "--safe", path, code=1)["findings"]
        assert sorted(each["name"] for each in findings) == names
        ckpt("verify", "--safe", path, *(f"--allow={name}" for name in names))


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"class_name": "TensorFlowOpLayer"}, "keras.layers.TensorFlowOpLayer"),
        ({"module": "keras.utils", "class_name": "get_file"}, "keras.utils.get_file"),
        (
            {"module": "keras.src.losses", "class_name": "function", "config": "np.load"},
            "keras.src.losses.np.load",
        ),
        ({"module": "builtins", "class_name": "A", "registered_name": "eval"}, "builtins.eval"),
        (
            {"module": "keras.utils", "class_name": "__typespec__", "spec_name": "get_file"},
            "keras.utils.get_file",
        ),
    ],
)
def test_each_way_in_which_keras_finds_a_name_is_judged(ckpt, config, name):
    rezip({"config.json": json.dumps(config)})
    [finding] = ckpt.json("verify", "--safe", "changed.keras", code=1)["findings"]
    assert finding["name"] == name


def test_the_other_configs_of_a_preset_are_judged(ckpt):
    Path("sharded/task.json").write_text(json.dumps(LAMBDA))
    assert len(ckpt.json("verify", "--safe", "sharded", code=1)["findings"]) == 2


def test_a_missing_module_is_named_and_other_formats_do_not_need_it(ckpt, fixtures, monkeypatch):
    if not Path(BINARY).with_name("libckpt_hdf5.so").exists():
        pytest.skip("the module is built in, or installed")
    monkeypatch.setenv("CKPT_HDF5_MODULE", "/absent/module.so")
    assert "libckpt_hdf5.so" in ckpt.error("inspect", "model.keras")
    ckpt("verify", fixtures / "tensorflow/v1")


def test_the_manual_shows_real_output(fixtures):
    shutil.copytree(fixtures / "tensorflow", ".", dirs_exist_ok=True)
    shutil.copy("keras2-lambda.h5", "old.h5")
    commands = list(commands_of("docs/tensorflow.md"))
    assert commands
    for line, shown in commands:
        command = [BINARY, *line.split()[1:]]
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        assert (result.returncode, result.stdout) == (exit_code_for(shown), shown)
