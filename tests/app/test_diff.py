"""`diff` and `run scan`."""

import json
import math
import pickle
import random
import shutil
import struct
import zipfile
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import flip_in_the_middle
from plain_files import tensor, write_safetensors
from test_gguf import ARRAY, F32, Q8_0, STRING, block, key, text, write

NAN, INF = math.nan, math.inf


def diff(ckpt, before, after, *flags, code=1):
    paths = write_safetensors("a.safetensors", before), write_safetensors("b.safetensors", after)
    return ckpt.json("diff", *paths, *flags, code=code)


def rows_of(report):
    return {row["name"]: row for row in report["tensors"]}


def statuses(report):
    return {row["name"]: row.get("from", row["status"]) for row in report["tensors"]}


def noise(count, scale=1.0, seed=0):
    generator = random.Random(seed)
    values = [generator.uniform(-1, 1) for _ in range(count)]
    return [each * scale for each in struct.unpack(f"{count}f", struct.pack(f"{count}f", *values))]


def dot(first, second):
    return sum(Decimal(a) * Decimal(b) for a, b in zip(first, second))


def one_bit_off(values, code):
    raw = {"f": "I", "d": "Q"}[code]
    bits = struct.unpack(f"{len(values)}{raw}", struct.pack(f"{len(values)}{code}", *values))
    bits = [each ^ (i % 997 == 5) for i, each in enumerate(bits)]
    return list(struct.unpack(f"{len(values)}{code}", struct.pack(f"{len(values)}{raw}", *bits)))


def test_the_figures_are_those_of_exact_arithmetic(ckpt):
    count = 4099
    large = [2**62 + i for i in range(count)]
    cases = {
        "trained": ("F32", noise(count), "F32", noise(count, seed=1)),
        "last bit": ("F32", noise(count), "F32", one_bit_off(noise(count), "f")),
        "last bit of 64": ("F64", noise(count), "F64", one_bit_off(noise(count), "d")),
        "large floats": ("F32", noise(count, 2.0**120), "F32", noise(count, 2.0**120, 1)),
        "huge": ("F64", noise(count, 1e300), "F64", one_bit_off(noise(count, 1e300), "d")),
        "tiny": ("F64", noise(count, 1e-300), "F64", one_bit_off(noise(count, 1e-300), "d")),
        "subnormal": ("F64", noise(count, 1e-318), "F64", noise(count, 1e-318, 1)),
        "tiny change": ("F64", [1.0, 1e-200], "F64", [1.0, 2e-200]),
        "shrunk": ("F64", noise(count, 1e100), "F64", noise(count, 1e-200)),
        "int64": ("I64", large, "I64", [each + i % 2 for i, each in enumerate(large)]),
        "extremes": ("I64", [-(2**63), 5], "U64", [2**64 - 1, 5]),
        "int32": ("I32", [2**31 - 1] * 50, "I32", [2**31 - 2] * 50),
        "int8": ("I8", [-128, 3, 4], "I8", [127, 3, 4]),
        "cast": ("F32", [1 + 2**-20, 0.5] * 40, "F16", [1, 0.5] * 40),
    }
    report = diff(
        ckpt,
        {name: tensor(case[1], case[0]) for name, case in cases.items()},
        {name: tensor(case[3], case[2]) for name, case in cases.items()},
    )
    for name, (_, before, _, after) in cases.items():
        change = [Decimal(b) - Decimal(a) for a, b in zip(before, after)]
        expected = {
            "relative": float((dot(change, change) / dot(before, before)).sqrt()),
            "cosine": float(dot(before, after) / (dot(before, before) * dot(after, after)).sqrt()),
            "max_abs": float(max(map(abs, change))),
            "mismatched": sum(a != b for a, b in zip(before, after)),
        }
        row = rows_of(report)[name]
        assert {key: row[key] for key in expected} == pytest.approx(expected, 1e-9, 0), name


def test_odd_numbers(ckpt):
    before = {"zero": [0.0, 1.0], "mask": [-INF, NAN, 3.0], "nan": [1.0, 2.0], "inf": [1.0]}
    after = {"zero": [-0.0, 1.0], "mask": [-INF, NAN, 6.0], "nan": [1.0, NAN], "inf": [INF]}
    before |= {"grown": [0.0], "payload": ("F32", [1], b"\1\0\xc0\x7f"), "kept": [NAN]}
    after |= {"grown": [2.0], "payload": ("F32", [1], b"\2\0\xc0\x7f"), "kept": [NAN]}
    before |= {"complex": tensor([3 + 4j, 0j], "C64"), "wider": tensor([1, NAN])}
    after |= {"complex": tensor([3 + 4j, 6 + 8j], "C64"), "wider": tensor([1, NAN], "F64")}
    report = diff(ckpt, before, after)
    keys = ["relative", "cosine", "max_abs", "mismatched"]
    assert {name: [row.get(key) for key in keys] for name, row in rows_of(report).items()} == {
        "zero": [0, 1, 0, 1],
        "mask": [1, 1, 3, 1],
        "nan": ["nan", "nan", "nan", 1],
        "inf": ["inf", "nan", "inf", 1],
        "grown": ["inf", "nan", 2, 1],
        "payload": ["nan", "nan", "nan", 1],
        "kept": [None] * 4,
        "complex": [2, pytest.approx(0.2**0.5), 10, 1],
        "wider": [0, 1, 0, 0],
    }
    assert report["summary"]["relative"] == "nan"
    printed = ckpt("diff", "a.safetensors", "b.safetensors", code=1).stdout
    assert "2 tensors have new NaN or infinite values, such as 'nan'" in printed


def test_every_status_and_the_sums(ckpt):
    matrix, turned = [1, 2, 3, 4, 5, 6], [1, 4, 2, 5, 3, 6]
    before = {"a.same": [3.0, 0.0], "a.moved": [0.0, 4.0], "b.old": [0.0, 12.0], "gone": [1.0]}
    after = {"a.same": [3.0, 0.0], "a.moved": [1.0, 4.0], "b.new": [0.0, 12.0], "come": [2.0]}
    before |= {"c.fc": tensor(matrix, shape=[2, 3]), "c.flat": tensor(matrix, shape=[2, 3])}
    after |= {"c.fc": tensor(turned, shape=[3, 2]), "c.flat": tensor(matrix, shape=[3, 2])}
    before |= {"square": tensor([1, 2, 3, 4], "I32", [2, 2])}
    after |= {"square": tensor([1, 3, 2, 4], "I32", [2, 2])}
    report = diff(ckpt, before, after, "--depth", 1)
    assert statuses(report) == {
        **{"a.same": "same", "a.moved": "changed", "b.new": "b.old", "square": "changed"},
        **{"gone": "removed", "come": "added", "c.fc": "reshaped", "c.flat": "reshaped"},
    }
    assert [row["name"] for row in report["tensors"] if "transposed" in row] == ["c.fc", "square"]
    counts = {"same": 1, "changed": 2, "added": 1, "removed": 1, "renamed": 1, "reshaped": 2}
    assert report["summary"] == {**counts, "relative": pytest.approx(1 / 13)}
    modules = {each["name"]: each["relative"] for each in report["modules"]}
    assert modules == {"a": 0.2, "b": 0, "gone": None, "c": None, "square": None, "come": None}


def test_constant_tensors_are_renamed_only_along_with_their_names(ckpt):
    zeros, tied = [0.0] * 4, noise(4, seed=9)
    before = {"lone.bias": zeros, "wrapped.norm": [1.0] * 4, "embed": tied, "head": tied}
    after = {"other.bias": zeros, "module.wrapped.norm": [1.0] * 4, "x.embed": tied, "out": tied}
    for layer in range(3):
        before |= {f"h.{layer}.w": noise(4, seed=layer), f"h.{layer}.b": zeros}
        after |= {f"layers.{2 - layer}.b": zeros, f"layers.{layer}.w": noise(4, seed=layer)}
    assert statuses(diff(ckpt, before, after)) == {
        **{"lone.bias": "removed", "other.bias": "added", "module.wrapped.norm": "wrapped.norm"},
        **{"x.embed": "embed", "out": "head"},
        **{f"layers.{i}.{kind}": f"h.{i}.{kind}" for i in range(3) for kind in "wb"},
    }


def test_results_do_not_depend_on_threads(ckpt):
    ckpt("save", "a.pt", "w=random:f32:1100x1000", "old=random:f32:1100x1000")
    ckpt("convert", "a.pt", "b.pt", "--rename", "old=new", "--cast", "w=bf16")
    flags = ["--transpose", "*", "--both"]
    one, many = (ckpt.json("diff", "a.pt", "b.pt", *flags, "--threads", n, code=1) for n in (1, 9))
    assert one == many
    assert statuses(one) == {"w": "changed", "new": "old"}


def test_plain_values_old_beside_new(ckpt):
    long = "x" * 5000
    sides = [
        {"lr": 0.1, "n": 1, "big": 2**70, "gone": None, "text": long + "a", "keys": {1: 0}, "k": 0},
        {"lr": 0.2, "n": 1.0, "big": 2**70 + 1, "text": long + "b", "keys": {"1": 0}, "k": 0},
    ]
    for name, side in zip(["a.pkl", "b.pkl"], sides):
        Path(name).write_bytes(pickle.dumps(side))
    values = ckpt.json("diff", "a.pkl", "b.pkl", code=1)["values"]
    assert [[each[key] for key in ("name", "status", "before", "after")] for each in values] == [
        ["lr", "changed", 0.1, 0.2],
        ["n", "changed", 1, 1.0],
        ["big", "changed", 2**70, 2**70 + 1],
        ["gone", "removed", None, None],
        ["text", "changed", long + "a", long + "b"],
        ["keys.1#key", "changed", None, None],
    ]
    printed = ckpt("diff", "a.pkl", "b.pkl", code=1).stdout
    assert all(part in printed for part in ['xxa"', 'xxb"', "1.0", "of type str, not int"])


def test_it_agrees_with_verify_on_real_files(ckpt, fixtures):
    files = [*(fixtures / "torch").glob("*.pt"), *(fixtures / "numpy").glob("*.np?")]
    pairs = [(fixtures / "torch/dtypes.pt", fixtures / "torch/dtypes.safetensors")]
    for i, file in enumerate(sorted(files)):
        pairs.append((file, file))
        if ckpt("convert", file, f"{i}.safetensors", "--tensors-only", code=None).returncode == 0:
            pairs.append((file, f"{i}.safetensors"))
    codes = [
        (ckpt("verify", *pair, code=None).returncode, ckpt("diff", *pair, code=None).returncode)
        for pair in pairs
    ]
    assert [pair for pair, (verify, own) in zip(pairs, codes) if verify != own] == []
    assert {(0, 0), (1, 1)} <= set(codes)


def test_the_parts_of_special_tensors_count_for_them(ckpt, fixtures):
    source = fixtures / "torch/special.pt"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("b.pt", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(
                name, bytes([data[0] ^ 1]) + data[1:] if "/data/" in name and data else data
            )
    found = {each["name"] for each in ckpt.json("verify", source, "b.pt", code=1)["findings"]}
    rows = ckpt.json("diff", source, "b.pt", code=1)["tensors"]
    changed = {row["name"]: row for row in rows if row["status"] == "changed"}
    assert set(changed) == {name.split("#details")[0] for name in found}
    special = [row for row in changed.values() if "layout" in row]
    assert any(row.get("details_changed") for row in special)
    assert all(row["relative"] is None for row in special)


@pytest.mark.parametrize(
    "pair",
    [
        "deepspeed/stage2 deepspeed/stage3",
        "gguf/model-00002-of-00003.gguf gguf/rare.gguf",
        "orbax/run/9 orbax/run/10",
        "tensorflow/training/ckpt-1 tensorflow/training/ckpt-2",
        "keras/model.keras flax/dtypes.msgpack",
        "megatron/gpt wrappers/old.nemo",
    ],
)
def test_it_names_what_verify_names_in_other_formats(ckpt, fixtures, pair):
    before, after = (fixtures / name for name in pair.split())
    ckpt("diff", after, after)
    found = {each["name"] for each in ckpt.json("verify", before, after, code=1)["findings"]}
    report = ckpt.json("diff", before, after, code=1)
    rows = [row for row in report["tensors"] + report["values"] if row["status"] != "same"]
    names = {row[field] for row in rows for field in ("name", "from") if field in row}
    assert names == {name.split("#details")[0] for name in found}


def test_parts_of_ranks(ckpt):
    diff(ckpt, {"w": [3.0, 0.0, 0.0, 4.0]}, {"w": [3.0, 0.0, 1.0, 4.0]})
    ckpt("convert", "a.safetensors", "a{rank}.pt", "--ranks", 2, "--split", "w=0")
    ckpt("convert", "b.safetensors", "b{rank}.pt", "--ranks", 4, "--split", "w=0")
    flags = ["--ranks", 2, "--split", "w=0"]
    report = ckpt.json("diff", "a{rank}.pt", "b{rank}.pt", *flags, "--to-ranks", 4, code=1)
    assert report["summary"]["relative"] == 0.2
    flags += ["--split", "typo=0", "--allow-unmatched"]
    assert "'typo' matches no" in ckpt("diff", "a{rank}.pt", "a.safetensors", *flags).stderr


def test_quantized_blocks_are_measured_by_their_values(ckpt):
    many = 33_000  # More than one task's worth.
    plain = struct.pack("<32f", 3, 4.5, *[0] * 30)
    sides = {
        "same": [(Q8_0, block(1, 3, 4))] * 2,
        "tuned": [(Q8_0, block(1, 3, 4) * many), (Q8_0, block(1, 3, 4) * (many - 1) + block(1, 3))],
        "recoded": [(Q8_0, block(1, 6, 8)), (Q8_0, block(2, 3, 4))],
        "widened": [(Q8_0, block(1, 3, 4)), (F32, plain)],
    }
    for side, path in enumerate(["a.gguf", "b.gguf"]):
        shapes = {name: [many if name == "tuned" else 1, 32] for name in sides}
        write([], [(name, shapes[name], *each[side]) for name, each in sides.items()], path)
    report = ckpt.json("diff", "a.gguf", "b.gguf", code=1)
    keys = ["status", "relative", "mismatched", "details_changed"]
    assert {name: [row.get(each) for each in keys] for name, row in rows_of(report).items()} == {
        "same": ["same", None, None, None],
        "tuned": ["changed", pytest.approx(0.8 / many**0.5), 1, None],
        "recoded": ["changed", 0, 0, True],
        "widened": ["changed", 0.1, 1, None],
    }
    assert report["summary"]["relative"] == pytest.approx((16.25 / (25 * many + 150)) ** 0.5)
    assert report["values"] == []


def test_a_scan_sees_the_values_of_blocks(ckpt, fixtures):
    Path("run").mkdir()
    for step, scale in enumerate([1, 2, NAN]):
        write([], [("w", [32], Q8_0, block(scale, 3, 4))], f"run/checkpoint-{step}")
    shutil.copy(fixtures / "gguf/rare.gguf", "run/checkpoint-3")
    report = ckpt.json("run", "scan", "run", code=1)
    found = [(each["norm"], each["relative"]) for each in report["checkpoints"]]
    assert found == [(5, None), (10, 1), (0, "nan"), (None, None)]
    assert "does not dequantize iq1_s" in report["checkpoints"][3]["problem"]


def test_a_vocabulary_takes_one_row(ckpt):
    def tokens(name, prefix, count):
        items = b"".join(text(f"{prefix}{i}") for i in range(count))
        return key(name, ARRAY, struct.pack("<IQ", STRING, count) + items)

    write([tokens("tokens", "a", 300), tokens("merges", "a", 200)], path="a.gguf")
    write([tokens("tokens", "b", 400)], path="b.gguf")
    assert [
        list(row.values()) for row in ckpt.json("diff", "a.gguf", "b.gguf", code=1)["values"]
    ] == [
        ["metadata.tokens.0", "changed", "a0", "b0", "and 399 more in this array"],
        ["metadata.merges.0", "removed", "a0", None, "and 199 more in this array"],
    ]


def test_damage_is_no_change(ckpt):
    ckpt("save", "a.pt", "w=random:f32:5000")
    ckpt("save", "other.pt", "v=ones:f32:1")
    shutil.copy("a.pt", "b.pt")
    flip_in_the_middle("b.pt")
    for pair in [("a.pt", "b.pt"), ("b.pt", "b.pt"), ("b.pt", "other.pt")]:
        assert ckpt.error("diff", *pair).startswith("damaged: b.pt")
    ckpt("convert", "a.pt", "folder/")
    Path("folder/snapshot_done").unlink()
    assert "--allow-unfinished" in ckpt.error("diff", "a.pt", "folder")
    ckpt("diff", "a.pt", "folder", "--allow-unfinished")
    empty = write_safetensors("empty.safetensors", {})
    assert "both checkpoints are empty" in ckpt.error("diff", empty, empty)


def test_the_selection_applies_to_both_and_the_rest_to_before(ckpt):
    before, after = {"m.w": [1.0], "o": [1.0]}, {"m.w": [1.0], "o": [2.0], "head": [1.0]}
    assert statuses(diff(ckpt, before, after, "--root", "m", code=0)) == {"w": "same"}
    chosen = diff(ckpt, before, after, "--include", "head", "--include", "m.*")
    assert statuses(chosen) == {"m.w": "same", "head": "added"}
    assert (
        diff(ckpt, before, after, "--exclude", "head", "--exclude", "o", code=0)["warnings"] == []
    )
    paths = ["a.safetensors", "b.safetensors"]
    for flags in [["--exclude", "x"], ["--root", "x"], ["--view-dtype", "u16=bf16"]]:
        assert "--allow-unmatched" in ckpt.error("diff", *paths, *flags)
    assert "--allow-unmatched" in ckpt.error("diff", *paths, "--strip-prefix", "x")
    cast = ["--root", "m", "--cast", "f16"]
    assert rows_of(diff(ckpt, before, after, *cast))["w"]["dtype_before"] == "float16"
    diff(ckpt, before, after, *cast, "--both", code=0)
    [warning] = diff(ckpt, before, {"w": [1.0]}, "--root", "m", code=0)["warnings"]
    assert warning["message"] == "'b.safetensors' has no 'm', so all of it is compared"


def test_a_changed_config_is_only_warned_of(ckpt):
    for folder, eps in [("a", 1), ("b", 2)]:
        write_safetensors(f"{folder}/model.safetensors", {"w": [1.0]})
        Path(folder, "config.json").write_text(json.dumps({"model_type": "x", "eps": eps}))
    assert "it differs: 'eps' is 2, not 1" in ckpt("diff", "a", "b").stderr


def test_the_answer_comes_first_and_long_tables_fold(ckpt):
    before = {f"h.{i}.{kind}": [1.0, 2.0] for i in range(24) for kind in ("q.w", "v.w")}

    def lines(after, *flags):
        diff(ckpt, before, before | after)
        return ckpt("diff", "a.safetensors", "b.safetensors", *flags, code=1).stdout.splitlines()

    last = {name: [1.0, 3.0] for name in before if name.startswith("h.23.")}
    assert lines(last)[0] == "2 of 48 tensors changed, all under 'h.23'; 46 are identical"
    queries = {f"h.{i}.q.w": [1.0, 3.0 + i] for i in range(24)}
    folded = lines(queries)
    assert "all under 'h.{0..23}.q';" in folded[0]
    assert [line.split()[:2] for line in folded[4:]] == [["h.{0..23}.q.w", "×24"]]
    assert [line.split()[0] for line in lines(queries, "--top", 2)[4:]] == [
        *("h.23.q.w", "h.22.q.w", "and")
    ]
    assert len(lines(queries, "--all")) == 4 + 24


def test_a_prefix_on_changed_tensors_is_pointed_out(ckpt):
    diff(ckpt, {"w": [1.0, 2.0]}, {"bert.w": [1.0, 3.0]})
    paths = ["a.safetensors", "b.safetensors"]
    assert "--add-prefix 'bert.' compares them" in ckpt("diff", *paths, code=1).stdout
    assert "--strip-prefix 'bert.' compares them" in ckpt("diff", *paths[::-1], code=1).stdout


def test_very_many_renamed_tensors_fit_the_memory_bound(ckpt):
    count = 100_000
    for path, prefix in [("a.safetensors", "old"), ("b.safetensors", "new")]:
        names = (f"{prefix}.layers.{i}.mlp.experts.down_proj.weight" for i in range(count))
        write_safetensors(path, {name: [0.0, i % 2 * i] for i, name in enumerate(names)})
    result = ckpt.bounded("diff", "a.safetensors", "b.safetensors", tensors=count, code=1)
    assert result.stdout.startswith("100,000 of 100,000 tensors were renamed\n")


def make_trainers_run():
    log = []
    for step, weight in [(5, [3.0, 4.0]), (10, [3.0, 5.0]), (100, [3.0, NAN]), (200, [NAN, NAN])]:
        tensors = {"step": tensor([step], "I64"), "fine": [0.0], "w": weight}
        write_safetensors(f"run/checkpoint-{step}/model.safetensors", tensors)
        log += [{"step": step, "loss": 10 / step, "epoch": 1}] if step != 10 else []
        state = json.dumps({"global_step": step, "log_history": log}, indent=1)
        Path(f"run/checkpoint-{step}/trainer_state.json").write_text(state, "utf-8-sig")


def test_the_scan_of_another_trainers_run(ckpt):
    make_trainers_run()
    report = ckpt.json("run", "scan", "run")
    keys = ["id", "norm", "relative", "non_finite", "metrics"]
    assert [[each[key] for key in keys] for each in report["checkpoints"]] == [
        ["5", 5, None, 0, {"loss": 2}],
        ["10", pytest.approx(34**0.5), 0.2, 0, {}],
        ["100", 3, "nan", 1, {"loss": 0.1}],
        ["200", 0, "nan", 2, {"loss": 0.05}],
    ]
    assert report["first_non_finite"] == {"id": "100", "name": "w"}
    assert ckpt.json("run", "scan", "run", "--exclude", "w")["first_non_finite"] is None


def test_the_scan_of_deepspeed_under_the_trainer(ckpt, fixtures):
    make_trainers_run()
    for step, stage in [(5, 2), (10, 3), (100, 3), (200, 3)]:
        folder = Path(f"run/checkpoint-{step}")
        shutil.copytree(fixtures / f"deepspeed/stage{stage}", folder, dirs_exist_ok=True)
        (folder / "model.safetensors").unlink()
    report = ckpt.json("run", "scan", "run")
    updates = [each["relative"] for each in report["checkpoints"]]
    assert updates == [None, pytest.approx(8.7e-9, 0.01), 0, 0]
    assert report["checkpoints"][0]["metrics"] == {"loss": 2}
    assert [each["kind"] for each in report["warnings"]] == ["left-behind"]


def test_the_scan_of_orbaxs_manager(ckpt, fixtures):
    steps = ckpt.json("run", "scan", fixtures / "orbax/run")["checkpoints"]
    assert [(each["id"], each.get("most_changed")) for each in steps] == [
        ("9", None),
        ("10", "state.w"),
    ]
    [step] = ckpt.json("run", "scan", fixtures / "orbax/best")["checkpoints"]
    assert step["metrics"] == {"loss": 1}


def test_a_scan_goes_on_after_what_it_cannot_read(ckpt):
    for step, fill in [(1, "ones"), (2, "random"), (3, "zeros")]:
        ckpt("save", "--run", "run", "--id", step, f"w={fill}:f32:2500", "--metric", f"x={step}")
    flip_in_the_middle("run/checkpoint-2")
    Path("run/checkpoint-0").mkdir()
    report = ckpt.json("run", "scan", "run", code=1)
    found = [(each["norm"], each["relative"], "problem" in each) for each in report["checkpoints"]]
    assert found == [(None, None, True), (50, None, False), (None, None, True), (0, 1, False)]
    assert report["checkpoints"][3]["metrics"] == {"x": 3}
    assert ckpt.json("run", "scan", "run/checkpoint-0", code=1)["checkpoints"] == []
    assert ckpt.error("run", "scan", "nowhere").startswith("io: ")
