"""`verify --safe` and `verify --each`. The pickles name harmless globals, and are never loaded."""

import bz2
import gzip
import io
import os
import pickle
import shutil
import struct
import subprocess
import tarfile
import warnings
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import flip_in_the_middle
from test_manual import ckpt_on_the_path, commands_of, exit_code_for, run_in_shell  # noqa: F401
from test_mpi import MPIRUN, has_mpi

CALL = b"cmath\nsqrt\nK\4\x85R"
PLAIN = b"\x80\2}X\1\0\0\0aK\1s."
FOREIGN = b"\x80\2}X\1\0\0\0a" + CALL + b"s."
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def text(value):
    data = value.encode()
    return b"X" + struct.pack("<I", len(data)) + data


def blob(data):
    return b"B" + struct.pack("<I", len(data)) + data


def after(opcodes):
    """A pickle of a dict that runs these first."""
    return b"\x80\4" + opcodes + PLAIN[2:]


def legacy(foreign=None):
    """The stream of one storage, with a dropped call in the pickle of that number."""
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("7") + text("cpu")
    parts = [pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {})]
    parts += [b"\x80\2" + storage + b"K\2NtQ.", pickle.dumps(["7"], 2)]
    if foreign is not None:
        parts[foreign] = parts[foreign][:-1] + CALL + b"0."
    return b"".join(parts) + struct.pack("<q2f", 2, 1, 2)


def npy(descr, data):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': (1,)}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def zip_of(*records):
    stream = io.BytesIO()
    with warnings.catch_warnings(), zipfile.ZipFile(stream, "w") as archive:
        warnings.simplefilter("ignore")
        for name, data in records:
            archive.writestr(name, data)
    return stream.getvalue()


def torch_zip(data, *more):
    return zip_of(("a/data.pkl", data), ("a/version", "3\n"), *more)


def tar_of(name):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        archive.addfile(tarfile.TarInfo(name))
    return stream.getvalue()


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def names_in(findings):
    return {finding["name"] for finding in findings if finding["kind"] == "unsafe"}


def unsafe(ckpt, *arguments):
    return names_in(ckpt.json("verify", *arguments, "--safe", code=1)["findings"])


def verdicts(ckpt, *arguments, code=0):
    """The kinds of each checkpoint's findings."""
    found = ckpt.json("verify", "--each", *arguments, code=code)["checkpoints"]
    assert all(each["ok"] == (not each["findings"]) for each in found)
    kinds = {each["path"]: {finding["kind"] for finding in each["findings"]} for each in found}
    assert len(kinds) == len(found)
    return kinds


def save(ckpt, path, *flags):
    ckpt("save", path, "w=random:f32:64x64", "b=ones:f32:64", *flags)


FROM_BYTES = b"ctorch.storage\n_load_from_bytes\n"
EVAL = b"cbuiltins\neval\n"
HIDING_PLACES = {
    "value.pkl": FOREIGN,
    "dropped.pkl": after(CALL + b"0"),
    "left-on-the-stack.pkl": after(CALL),
    "overwritten.pkl": FOREIGN[:-1] + text("a") + b"Ns.",
    "only-named.pkl": after(b"cmath\nsqrt\n0"),
    "inst.pkl": after(b"(K\4imath\nsqrt\n0"),
    "stack-global.pkl": after(text("math") + b"\x940" + text("x") + b"0h\0Vsqr\\u0074\n\x930"),
    "argument.pkl": after(b"ccollections\ndefaultdict\ncmath\nsqrt\n\x85R0"),
    "second.pkl": PLAIN + FOREIGN,
    "second.pdparams": PLAIN + b"cmath\nsqrt\n.",
    "cut.pkl": FOREIGN[:-2],
    **{f"legacy-{i}.pt": legacy(i) for i in range(5)},
    "after-legacy.pt": legacy() + legacy(3),
    "embedded.pkl": after(FROM_BYTES + blob(legacy(1)) + b"\x85R0"),
    "embedded-as-text.pkl": after(
        FROM_BYTES
        + b"c_codecs\nencode\n"
        + text(legacy(4).decode("latin1"))
        + text("latin1")
        + b"\x86R\x85R0"
    ),
    "embedded-zip.pkl": after(FROM_BYTES + blob(torch_zip(FOREIGN)) + b"\x85R0"),
    "objects.npy": npy("'|O'", FOREIGN),
    "odd-objects.npy": npy("'M8[s],O'", FOREIGN),
    "second.npy": npy("'|u1'", b"\0") + npy("'|O'", FOREIGN),
    "objects.npz": zip_of(("a.npy", npy("'|u1'", b"\0")), ("b", npy("'|O'", FOREIGN))),
    "zip.pt": torch_zip(FOREIGN),
    "second-in-zip.pt": torch_zip(PLAIN + FOREIGN),
    "repeated.pt": torch_zip(PLAIN, ("a/data.pkl", FOREIGN)),
    "cased.pt": torch_zip(PLAIN, ("a/DATA.PKL", FOREIGN)),
    "other-root.pt": torch_zip(PLAIN, ("b/data.pkl", FOREIGN)),
    "nested.pt": torch_zip(PLAIN, ("a/extra/inner", torch_zip(FOREIGN))),
    "after-zip.pt": torch_zip(PLAIN) + FOREIGN,
    # A header of 85 bytes: to an unpickler, an empty string.
    "weights.bin": b"U\0" + FOREIGN,
}


@pytest.mark.parametrize("name", HIDING_PLACES)
def test_a_global_is_found_wherever_it_stands(ckpt, name):
    assert "math.sqrt" in unsafe(ckpt, write(name, HIDING_PLACES[name]))


@pytest.mark.parametrize(
    ("opcodes", "name"),
    [
        (b"\x82\x070", "<extension>.7"),
        (b"ccollections\nOrderedDict.fromkeys\n0", "collections.OrderedDict.fromkeys"),
        (b"ctorch._utils\n_rebuild_anything\n0", "torch._utils._rebuild_anything"),
        (b"cmine\nFloatStorage\n0", "mine.FloatStorage"),
        (b"ctorch.nn\nparameter.Parameter\n0", "torch.nn.parameter.Parameter"),
        (b"cpathlib\nPosixPath\n0", "pathlib.PosixPath"),
        (b"c__builtin__\nlen\n0", "builtins.len"),
        (EVAL + b"0", "builtins.eval"),
        (EVAL + text("1") + b"}\x86R0", "builtins.eval"),
        (EVAL + text("data") + b"}\x94\x86R0h\0" + b"0", "builtins.eval"),
        (FROM_BYTES + b"cbuiltins\nbytes\n]\x85R\x85R0", "torch.storage._load_from_bytes"),
        (b"cbuiltins\nlist\n" + FROM_BYTES + b"\x85R0", "torch.storage._load_from_bytes"),
    ],
)
def test_only_exact_names_and_known_arguments_pass(ckpt, opcodes, name):
    assert unsafe(ckpt, write("a.pkl", after(opcodes))) == {name}


UNREADABLE = {
    "cut.pkl": PLAIN[:-1],
    "junk.pkl": PLAIN + b"\xffjunk",
    "computed.pkl": after(b"cbuiltins\nstr\n)R2\x930"),
    "straddles-a-frame.pkl": b"\x80\4\x95" + struct.pack("<Q", 3) + PLAIN[2:],
    "changes-a-class.pkl": after(b"ccollections\nOrderedDict\n}b0"),
    "two-zips.pt": torch_zip(PLAIN) * 2,
    "joblib.pkl": after(b"cjoblib.numpy_pickle\nNumpyArrayWrapper\n0"),
    "tar.pt": tar_of("pickle"),
    "pickle-and-tar.pkl": tar_of("}."),
    "compressed.pkl": bz2.compress(PLAIN),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_followed_never_passes(ckpt, name):
    assert unsafe(ckpt, write(name, UNREADABLE[name]), "--allow", "*")


def test_the_spellings_of_plain_data_pass(ckpt):
    values = {"a": [{1}, frozenset(), b"", b"\xff", bytearray(3), 1j, range(2), "x" * 70000]}
    files = {f"{protocol}.pkl": pickle.dumps(values, protocol) for protocol in range(6)}
    files["legacy.pt"] = legacy() * 2
    files["two.pkl"] = PLAIN + PLAIN + b"\n"
    files["paddle.pkl"] = after(EVAL + text("data") + b"}" + text("data") + b"Ns\x86R0")
    files["embedded.pkl"] = after(FROM_BYTES + blob(legacy()) + b"\x85R0")
    files["bytes-of-a-pickle.npy"] = npy(f"'|S{len(FOREIGN)}'", b"x" + FOREIGN[1:])
    for name, data in files.items():
        assert " and safe to load;" in ckpt("verify", write(name, data), "--safe").stdout


def unsafe_in(ckpt, folder):
    found = ckpt.json("verify", "--each", "--safe", folder, code=1)["checkpoints"]
    names = {os.path.relpath(each["path"], folder): names_in(each["findings"]) for each in found}
    assert len(names) > 20
    return {path: found for path, found in names.items() if found}


def test_of_the_frameworks_files_only_those_with_foreign_objects_fail(ckpt, fixtures):
    for name in ("torch", "paddle", "paddle-legacy", "oneflow", "numpy"):
        shutil.copytree(fixtures / name, f"all/{name}")
    found = unsafe_in(ckpt, "all")
    assert found.pop("torch/lightning.ckpt") == {"argparse.Namespace"}
    for protocol in range(6):
        assert found.pop(f"numpy/protocol{protocol}.pkl") == {"fractions.Fraction"}
    assert set(found) == {"torch/module.pt", "torch/script", "oneflow/module"}


def test_likewise_in_the_corpus(ckpt, corpus):
    found = unsafe_in(ckpt, corpus)
    assert "TorchScript" in found["torch/torchscript.jit"]
    assert {path for path in found if "deepspeed" not in path and "sharded-t" not in path} == {
        "sharded/megatron",
        "numpy/joblib.pkl",
        "sharded/export.pt2",
        "sharded/export-torch2.6.pt2",
        "oneflow/external-module",
        "tensorflow/saved-model",
        "torch/legacy-module.pkl",
        "torch/torchscript.jit",
    }


def test_the_selection_hides_nothing_and_both_sides_count(ckpt):
    write("a.pkl", PLAIN)
    write("b.pkl", PLAIN[:-1] + text("b") + CALL + b"s.")
    assert unsafe(ckpt, "b.pkl", "--include", "a") == {"math.sqrt"}
    assert unsafe(ckpt, "a.pkl", "b.pkl", "--both", "--include", "a") == {"math.sqrt"}
    assert unsafe(ckpt, "b.pkl", "a.pkl", "--include", "a") == {"math.sqrt"}
    assert "safe to load" in ckpt("verify", "a.pkl", "a.pkl", "--safe").stdout
    unsafe(ckpt, "b.pkl", "--write-manifest", "m.json")
    assert not Path("m.json").exists()


def test_every_part_of_a_checkpoint_counts(ckpt, fixtures):
    save(ckpt, "shards", "--to", "torch", "--max-shard-size", "1KB")
    save(ckpt, "static", "--to", "paddle-static", "--optimizer", "b")
    shutil.copytree(fixtures / "oneflow/external", "flow")
    shutil.copytree(fixtures / "torch/dcp", "dcp")
    shutil.copytree(fixtures / "paddle/dcp", "pdcp")
    shutil.copytree(fixtures / "paddle-legacy/jit", "jit")
    for path, part in [
        ("shards/pytorch_model.bin.index.json", "shards/pytorch_model-00002-of-00002.bin"),
        ("static", "static.pdopt"),
        ("flow", "flow/pickled_data"),
        ("dcp", "dcp/.metadata"),
        ("pdcp/0.metadata", "pdcp/1_0.distcp"),
        ("jit/model.pdiparams", "jit/model.pdiparams.info"),
    ]:
        ckpt("verify", path, "--safe")
        write(part, Path(part).read_bytes() + FOREIGN)
        assert unsafe(ckpt, path) == {"math.sqrt"}


def test_the_items_of_a_distributed_checkpoint_count(ckpt, fixtures):
    data = Path(shutil.copytree(fixtures / "torch/dcp", "dcp"), "__1_0.distcp")
    write(data, data.read_bytes().replace(b"\nOrderedDict\n", b"\nUserStrings\n", 1))
    assert "collections.UserStrings" in unsafe(ckpt, "dcp")
    assert "collections.UserStrings" in unsafe(ckpt, "dcp/.metadata")


@pytest.mark.parametrize("mpi", [False, True])
def test_every_rank_counts(ckpt, mpi):
    if mpi and not has_mpi:
        pytest.skip("there is no MPI")
    write("r0.pkl", PLAIN)
    write("r1.pkl", after(CALL + b"0"))
    flags, prefix = (["--mpi"], [*MPIRUN, "-n", "2"]) if mpi else (["--ranks", "2"], [])
    result = ckpt("verify", "r{rank}.pkl", "--safe", *flags, prefix=prefix, code=1)
    assert "loading r1.pkl could call it" in result.stdout


def test_the_ranks_of_the_other_side_count(ckpt):
    for name in ("a0", "b0", "b1"):
        write(f"{name}.pkl", after(CALL + b"0") if name == "b1" else PLAIN)
    flags = ["--ranks", "1", "--to-ranks", "2"]
    assert unsafe(ckpt, "a{rank}.pkl", "b{rank}.pkl", *flags) == {"math.sqrt"}


def test_a_pipe_is_judged_too(ckpt):
    ckpt("verify", "-", "--safe", input=PLAIN)
    assert b"math.sqrt" in ckpt("verify", "-", "--safe", input=FOREIGN, code=1).stdout
    assert b"math.sqrt" in ckpt("verify", "/dev/stdin", "--safe", input=FOREIGN, code=1).stdout


@pytest.mark.parametrize(
    ("name", "data", "finding"),
    [
        ("training_args.bin", torch_zip(FOREIGN), "math.sqrt"),
        ("notes.txt", b"(K\4imath\nsqrt\n.", "math.sqrt"),
        (".hidden/deep/x", FOREIGN, "math.sqrt"),
        ("modeling_mine.py", b"", "modeling_mine.py"),
        ("scaler.joblib", b"\x78\x9c\0\0", ""),
        ("old.tar.bz2", bz2.compress(b""), "old.tar.bz2"),
        ("labels.txt.gz", gzip.compress(FOREIGN), "math.sqrt"),
        ("cut.dat", pickle.dumps(list(range(20)), 2)[:-3], ""),
    ],
)
def test_all_that_lies_in_a_folder_counts(ckpt, name, data, finding):
    save(ckpt, "m/model.safetensors")
    write("m/config.json", "{}")
    write("m/labels.txt", "cat\ndog\nIsland\nbird\n")
    write("m/README.md", "Introduction\n.\n")
    write("m/merges.txt.gz", gzip.compress(b"a b"))
    write("m/.git/lfs/objects/00", FOREIGN)
    write("m/.cache/huggingface/download/model.safetensors.metadata", "0\n")
    os.symlink("..", "m/up")
    ckpt("verify", "m", "--safe")
    write(f"m/{name}", data)
    assert unsafe(ckpt, "m") == {finding}
    os.chdir("m")
    assert {"unsafe"} <= set().union(*verdicts(ckpt, ".", "--safe", code=1).values())


def test_files_that_an_interrupted_save_hides_do_not_pass(ckpt, fixtures):
    shutil.copytree(fixtures / "ckpt-v1/journal", "j")
    for path in ("j", "j/model", "j/model.pdparams"):
        assert "interrupted" in ckpt("verify", path, "--safe", code=1).stdout


def test_allow(ckpt):
    write("a.pkl", after(CALL + b"0cmine\nOuter.Inner\n0"))
    assert unsafe(ckpt, "a.pkl", "--allow", "math.sqrt") == {"mine.Outer.Inner"}
    flags = ["--safe", "--allow", "math.*", "--allow", "mine.*"]
    assert "with what is allowed" in ckpt("verify", "a.pkl", *flags).stdout
    assert "--safe" in ckpt.error("verify", "a.pkl", "--allow", "*")
    assert "'x.*' matches nothing" in ckpt.error("verify", "a.pkl", *flags, "--allow", "x.*")
    ckpt("verify", "a.pkl", *flags, "--allow", "x.*", "--allow-unmatched")
    slip = ckpt("verify", "a.pkl", "--safe", "--allow", "math.sqr", code=1)
    assert "did you mean 'math.sqrt'" in slip.stderr


def test_a_wildcard_does_not_reach_further_than_it_seems_to(ckpt):
    write("walks.pkl", after(b"cmine\nmath.sqrt\n0"))
    assert unsafe(ckpt, "walks.pkl", "--allow", "mine.*") == {"mine.math.sqrt"}
    ckpt("verify", "walks.pkl", "--safe", "--allow", "mine.math.sqrt")
    write("inner.pkl", after(b"cbuiltins\ngetattr\ncmine\nOuter\n" + text("Inner") + b"\x86R0"))
    assert unsafe(ckpt, "inner.pkl", "--allow", "mine.Outer") == {"builtins.getattr"}
    ckpt("verify", "inner.pkl", "--safe", "--allow", "mine.*")
    write("script.pt", torch_zip(PLAIN, ("a/CONSTANTS.pkl", b"\x80\2).")))
    assert unsafe(ckpt, "script.pt", "--allow", "*") == {"TorchScript"}
    ckpt("verify", "script.pt", "--safe", "--allow", "TorchScript")
    save(ckpt, "m/model.safetensors")
    write("m/mine.py", "")
    assert unsafe(ckpt, "m", "--allow", "mine.*") == {"mine.py"}
    ckpt("verify", "m", "--safe", "--allow", "*.py")


def test_each_lists_every_checkpoint_once(ckpt, fixtures):
    for path in ("t/a.pt", "t/loose/model.safetensors", "t/loose/b.npz", "t/x/y/flow/"):
        save(ckpt, path)
    save(ckpt, "t/hf/model.safetensors")
    save(ckpt, "t/hf/optimizer.pt")
    write("t/hf/config.json", "{}")
    save(ckpt, "t/shards", "--max-shard-size", "1KB")
    shutil.copytree(fixtures / "paddle/static", "t/static")
    shutil.copytree(fixtures / "torch/dcp", "t/dcp")
    for step in "12":
        ckpt("save", "--run", "t/run", "--id", step, "t/a.pt")
    write("t/README.md", "hello")
    write("t/train.py", "")
    os.symlink("..", "t/x/up")
    os.symlink("loop", "t/loop")
    expected = "a.pt loose/model.safetensors loose/b.npz x/y/flow hf hf/optimizer.pt shards"
    expected += " static/model dcp run/checkpoint-1 run/checkpoint-2"
    clean = {f"t/{name}": set() for name in expected.split()}
    assert verdicts(ckpt, "t") == clean
    assert verdicts(ckpt, "t/", "--safe", "--finite") == clean
    assert verdicts(ckpt, "t/a.pt", "t/README.md", "t", "t/hf", "t/static/model") == clean
    assert len(verdicts(ckpt, *Path("t/shards").iterdir())) == 1
    assert set(verdicts(ckpt, "t/static/model")) == {"t/static/model"}
    os.chdir("t/x")
    assert len(verdicts(ckpt, "..")) == len(clean)
    assert len(verdicts(ckpt, ".")) == 1


def test_pipelines_adapters_and_variants(ckpt):
    write("t/pipe/model_index.json", '{"unet": ["diffusers", "U"], "vae": ["diffusers", "V"]}')
    for folder in ("pipe/unet", "pipe/vae", "half"):
        write(f"t/{folder}/config.json", '{"_class_name": "U", "_diffusers_version": "1"}')
    write("t/lora/adapter_config.json", "{}")
    variant = "diffusion_pytorch_model.fp16.safetensors"
    variants = [f"pipe/unet/{variant}", f"half/{variant}"]
    plain = [f"pipe/{name}/diffusion_pytorch_model.bin" for name in ("unet", "vae")]
    for name in [*plain, *variants, "lora/adapter_model.bin"]:
        save(ckpt, f"t/{name}")
    expected = {f"t/{name}": set() for name in ["pipe", "lora", *variants]}
    assert verdicts(ckpt, "t", "--safe") == expected
    assert ckpt.json("verify", "--each", "t")["warnings"] == []
    write(f"t/{plain[1]}", torch_zip(FOREIGN))
    write("t/lora/mine.py", "")
    failed = {"t/pipe": {"unsafe"}, "t/lora": {"unsafe"}}
    assert verdicts(ckpt, "t", "--safe", code=1) == {**expected, **failed}
    assert unsafe(ckpt, "t/pipe", "--variant", "fp16") == {"math.sqrt"}


def test_damage_fails_its_own_checkpoint_and_stops_nothing(ckpt):
    for path in ("t/cut.pt", "t/flipped.pt", "t/flow/", "t/z.pt"):
        save(ckpt, path)
    save(ckpt, "t/shards", "--max-shard-size", "1KB")
    os.truncate("t/cut.pt", 500)
    flip_in_the_middle("t/flipped.pt")
    os.remove("t/flow/snapshot_done")
    os.remove("t/shards/model-00002-of-00002.safetensors")
    write("t/empty.safetensors", "")
    write("t/pointer/model.safetensors", LFS)
    found = verdicts(ckpt, "t", code=1)
    assert found.pop("t/z.pt") == set()
    assert found.pop("t/flipped.pt") == {"checksum"}
    assert found.pop("t/flow") == {"unfinished"}
    names = ["cut.pt", "empty.safetensors", "pointer/model.safetensors", "shards"]
    assert found == {f"t/{name}": {"damaged"} for name in names}
    quiet = ckpt("verify", "--each", "t", "--quiet", code=1).stdout
    assert "z.pt" not in quiet
    assert quiet.endswith("FAILED: 6 of 7 checkpoints\n")
    assert ckpt("verify", "--each", "t/z.pt", "t/flow", "--allow-unfinished", "-q").stdout == ""


def test_a_checkpoint_that_cannot_be_read_does_not_pass(ckpt):
    save(ckpt, "t/a.pt")
    os.symlink("b.pt", "t/b.pt")
    assert verdicts(ckpt, "t", code=1) == {"t/a.pt": set(), "t/b.pt": {"unreadable"}}


def test_finding_nothing_is_no_success(ckpt):
    write("t/README.md", "hello")
    report = ckpt.json("verify", "--each", "t", code=1)
    assert (report["checkpoints"], report["findings"][0]["kind"]) == ([], "empty")
    save(ckpt, "a.pt")
    assert "'t'" in ckpt("verify", "--each", "a.pt", "t").stderr
    assert ckpt.error("verify", "--each", "a.pt", "missing").startswith("io: missing")


def test_a_pattern_has_to_match_in_just_one_checkpoint(ckpt):
    ckpt("save", "t/zero.pt", "z=zeros:f32:2")
    ckpt("save", "t/nan.pt", "n=" + write("nan.raw", b"\xff" * 4) + ":f32:1")
    write("t/foreign.pkl", FOREIGN)
    flags = ["--nonzero", "z", "--finite", "--safe", "--allow", "math.sqrt"]
    assert verdicts(ckpt, "t", *flags, code=1) == {
        "t/zero.pt": {"all-zero"},
        "t/nan.pt": {"non-finite"},
        "t/foreign.pkl": set(),
    }
    assert "'q' matches no tensor" in ckpt.error("verify", "--each", "t", "--nonzero", "q")
    assert "matches nothing" in ckpt.error("verify", "--each", "t/zero.pt", *flags[3:])
    ckpt("verify", "--each", "t/zero.pt", *flags[3:], "--allow-unmatched")


@pytest.mark.parametrize(
    "flags",
    ["--include w", "--cast f16", "--rtol 1", "--manifest m", "--roundtrip all", "--from torch"],
)
def test_each_refuses_what_needs_one_checkpoint(ckpt, flags):
    save(ckpt, "a.pt")
    paths = ["a.pt"] * (2 if "rtol" in flags else 1)
    error = ckpt.error("verify", "--each", *paths, *flags.split())
    assert f"{flags.split()[0]} does not go with --each" in error
    assert "--each" in ckpt.error("verify", "a.pt", "a.pt", "a.pt")


def test_junit(ckpt):
    def cases(*arguments, code):
        ckpt("verify", *arguments, "--safe", "--junit", "report.xml", code=code)
        root = ElementTree.parse("report.xml").getroot()
        found = {each.get("name"): each.find("failure") for each in root.iter("testcase")}
        assert int(root.get("failures")) == sum(each is not None for each in found.values())
        return found

    save(ckpt, "t/a.pt")
    write("t/<b>.pkl", after(CALL + b"0cmine\nClass\n0"))
    assert cases("t/a.pt", code=0) == {"(safe to load)": None, "w": None, "b": None}
    assert cases("t/<b>.pkl", code=1)["mine.Class"].get("type") == "unsafe"
    each = cases("--each", "t", code=1)
    assert each.pop("t/a.pt") is None
    assert [line.split(": ")[1] for line in each.pop("t/<b>.pkl").text.splitlines()] == [
        "math.sqrt",
        "mine.Class",
    ]
    assert not each


def test_memory_does_not_grow_with_the_files(ckpt):
    ckpt("save", "t/0.pdparams", "w=zeros:u8:100000000", "--no-sync")
    ckpt("save", "t/1.pt", "w=zeros:u8:9", "--no-sync")
    for number in range(2, 300):
        os.link("t/1.pt", f"t/{number}.pt")
    # To an unpickler, this is one long line.
    subprocess.run(["truncate", "-s", "200M", write("t/data", "I")], check=True)
    assert "300 checkpoints" in ckpt.bounded("verify", "--each", "t", "--safe").stdout


def test_the_commands_of_the_page(ckpt, fixtures):
    shutil.copy(fixtures / "torch/lightning.ckpt", "last.ckpt")
    commands = list(commands_of("docs/gates.md"))
    assert len(commands) > 5
    for line, shown in commands:
        assert shown in (None, run_in_shell(line, exit_code_for(shown or ""))), line
