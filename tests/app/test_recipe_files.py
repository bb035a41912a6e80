"""Recipe files: their slips, and what they do to names, nesting and ties. NumPy judges the
elements, in tests/interop/test_recipe_steps.py."""

import json
import struct
from pathlib import Path

import pytest
from conftest import flip_in_the_middle

SPLIT = {"split": "{p}.qkv", "to": ["{p}.q", "{p}.k", "{p}.v"], "sizes": [4, 1, 1]}


def recipe(*steps, name="r.json"):
    """Step N is on line N + 1."""
    lines = ",\n".join(step if isinstance(step, str) else json.dumps(step) for step in steps)
    Path(name).write_text(f'{{"ckpt_recipe": 1, "steps": [\n{lines}\n]}}\n')
    return ["--recipe", name]


def shown(ckpt, path, name):
    return ckpt.json("inspect", path, "--show", name)["value"]


def kinds_of_warnings(report):
    return [warning["kind"] for warning in report["warnings"]]


@pytest.fixture
def model(ckpt):
    tensors = ["h.0.qkv=random:f32:12x2", "h.1.qkv=random:f32:12x2", "count=ones:i64:3"]
    tensors += [f"e.{i}.w=random:f32:2x2" for i in (0, 1, 3)]
    ckpt("save", "m.pt", *tensors, "--set", "epoch=3")
    return "m.pt"


def test_a_recipe_of_version_1_keeps_its_meaning(ckpt, fixtures):
    Path("w.raw").write_bytes(struct.pack("<8f", *range(8)))
    ckpt("save", "a.pt", "old.w=w.raw:f32:2x4", "--set", "old.note=1")
    ckpt("convert", "a.pt", "b.pt", "--recipe", fixtures / "recipe-v1/every-step.json")
    assert {name: shown(ckpt, "b.pt", name) for name in ckpt.tensors("b.pt")} == {
        "joined": [[1, 3, 0, 2], [5, 7, 4, 6]],
        "row0": [0, 1, 2, 3, 1.5],
        "scaled": [9, 11, 13, 15],
    }


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            {"splt": "a", "to": ["b"]},
            "step 2, line 3: 'splt' is not a kind of step; did you mean 'split'?",
        ),
        ({"Rename": "a", "to": "b"}, "did you mean 'rename'?"),
        ({"to": "b"}, "it does not say what to do; the steps are rename, split"),
        ({"drop": "a", "cast": "a"}, "it has both 'cast' and 'drop'"),
        (
            {**SPLIT, "axes": 1},
            "step 2 (split), line 3: 'axes' is not a key of this step; did you mean 'axis'?",
        ),
        (
            '{"drop": "a",\n\n "optinal": true}',
            "line 5: 'optinal' is not a key of this step; did you mean 'optional'?",
        ),
        ('{"drop": "a", "drop": "b"}', "line 3: the key 'drop' appears twice"),
        ({"drop": "a", "to": "b"}, "'to' is not a key of this step"),
        ('"drop"', "a step must be an object"),
        ({"rename": "a"}, "the key 'to' is missing"),
        ({"rename": "", "to": "a"}, "a name cannot be empty"),
        ({**SPLIT, "to": "a"}, "'to' must be a list of names"),
        ({**SPLIT, "axis": "0"}, "'axis' must be a whole number, not \"0\""),
        ({**SPLIT, "sizes": [1, 1]}, "'sizes' must be 3 numbers, one for each part"),
        ({**SPLIT, "sizes": [1, 0, 1]}, "a list of whole numbers from 1 up"),
        ({**SPLIT, "sizes": [2**63 - 1, 2**63 - 2, 1]}, "does not divide"),
        (
            {**SPLIT, "sizes": [3, 1, 1]},
            "axis 0 of 'h.0.qkv' (float32 [12, 2]) does not divide into parts",
        ),
        ({**SPLIT, "groups": 5}, "does not divide into 5 groups"),
        ({**SPLIT, "axis": 2}, "has no axis 2"),
        ({**SPLIT, "optional": "yes"}, "must be true or false"),
        ({"rename": "{layer}.qkv", "to": "{layre}.w"}, "did you mean 'layer'?"),
        ({"rename": "{p.qkv", "to": "w"}, "has a '{' without its partner"),
        ({"rename": "{p:float}", "to": "w"}, "is no placeholder"),
        ({"rename": "{p}.qvk", "to": "{p}.w"}, "matches nothing; the nearest names are 'h.0.qkv'"),
        ({"drop": "h.*"}, "{x} stands for any text"),
        ({"rename": "{p}.qkv", "to": "w"}, "two names collide"),
        ({"rename": "count", "to": "epoch"}, "two names collide"),
        ({"rename": "{x}count", "to": "{x}"}, "leaves nothing of the name 'count'"),
        ({"drop": "{x}"}, "leaves nothing of the checkpoint"),
        ({"concat": ["e.{i}.w", "h.{i}.qkv"], "to": "{i}"}, "'h.3.qkv' is missing from the group"),
        ({"concat": ["{p}.qkv", "h.{p}"], "to": "{p}"}, "is missing from the group"),
        ({"concat": ["e.0.w", "h.0.qkv"], "to": "x", "axis": 1}, "only axis 1 may differ"),
        ({"concat": ["e.0.w", "count"], "to": "x"}, "do not fit together"),
        ({"concat": ["e.0.w", "h.0.qkv"], "to": "x", "sizes": [1, 1]}, "not in the proportions"),
        ({"stack": "e.{i}.w", "to": "w"}, "'e.2.w' is missing"),
        ({"stack": "{i}.qkv", "to": "w"}, "{i} is 'h.0', which is no number"),
        ({"stack": "{p}.{i}.w", "to": "w"}, "just one placeholder"),
        ({"unstack": "count", "to": "w"}, "it has none"),
        ({"permute": "count", "axes": [1, 0]}, "'axes' orders 2 axes"),
        ({"permute": "count", "axes": [1, 1]}, "each once"),
        ({"permute": "count", "axes": [1, 0], "view": [2, -1]}, "do not fill 'view'"),
        ({"reshape": "count", "shape": [-1, -1]}, "at most one -1"),
        ({"reshape": "count", "shape": [3, 1], "from": [1, 3]}, "does not have the shape [1, 3]"),
        ({"resize": "count", "size": 4, "fill": "meen"}, "did you mean 'mean'?"),
        ({"resize": "count", "size": 4, "fill": "mean"}, "has no mean"),
        ({"resize": "count", "size": 2**62}, "impossibly large"),
        ({"scale": "count"}, "it needs 'by' or 'add'"),
        ({"scale": "epoch", "by": 2}, "matches no tensor"),
        ({"cast": "count", "dtype": "flaot16"}, "did you mean 'float16'?"),
        ({"cast": "count", "dtype": "float16"}, "never makes floats of integers"),
    ],
)
def test_a_slip_gets_its_step_and_line_and_nothing_is_written(ckpt, model, step, message):
    flags = recipe({"drop": "nothing", "optional": True}, step)
    error = ckpt.error("convert", model, "out.pt", *flags)
    assert error.startswith("usage: r.json: step 2")
    assert message in error
    assert not Path("out.pt").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the recipe is empty"),
        ("[]", "a recipe must be an object"),
        ('{"steps": []}', "does not give its version"),
        ('{"ckpt_recipe": 2, "new": 1}', "of version 2, and this ckpt reads version 1"),
        ('{"ckpt_recipe": 1,\n"step": []}', "line 2: 'step' is not a key of a recipe; did you"),
        ('{"ckpt_recipe": 1, "steps": []}', "at least one step"),
        ('{"ckpt_recipe": 1, "steps": [\n{"drop": "a"}\n{"drop": "b"}]}', "at line 3"),
        ('{"ckpt_recipe": 1, "steps": [\n{"drop": "a"},\n]}', "a comma after the last"),
        pytest.param(" " * 5_000_000, "over the limit of 4.0 MiB", id="large"),
    ],
)
def test_a_file_that_is_no_recipe_is_refused(ckpt, model, text, message):
    Path("r.json").write_text(text)
    assert message in ckpt.error("inspect", model, "--recipe", "r.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_may_be_saved_on_windows(ckpt, model, encoding):
    expected = ckpt.tensors(model, *recipe(SPLIT))
    text = "// für\n\n" + Path("r.json").read_text()
    Path("r.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert ckpt.tensors(model, "--recipe", "r.json") == expected


@pytest.mark.parametrize(
    ("pattern", "to", "name", "result"),
    [
        ("{a}.{b}", "{b}/{a}", "x.y.z", "y.z/x"),
        ("{a}{n:int}{b}", "{b}/{n}/{a}", "h12.3", ".3/12/h"),
        ("{a}w", "{a}v", "w", "v"),
        ("{a}.{a}", "{a}", "x.y.x.y", "x.y"),
        ("{{{a}}}", "{a}", "{x}", "x"),
        ("a.{n}", "b.{n:int}", "a.x", None),
        ("a.w", "b", "axw", None),
    ],
)
def test_what_a_template_matches(ckpt, pattern, to, name, result):
    ckpt("save", "a.pt", f"{name}=ones:f32:1")
    flags = recipe({"rename": pattern, "to": to, "optional": True})
    assert list(ckpt.tensors("a.pt", *flags)) == [result or name]


def test_a_template_with_too_many_ways_to_match_is_refused_quickly(ckpt):
    ckpt("save", "a.pt", "x" * 200 + "=ones:f32:1")
    flags = recipe({"drop": "".join(f"{{p{i}}}" for i in range(20)) + "y{last}"})
    assert "too many ways" in ckpt.error("inspect", "a.pt", *flags)


def test_a_dry_run_shows_each_step_and_name(ckpt, model):
    flags = recipe(SPLIT, {"stack": "h.{i}.q", "to": "q"}, {"drop": "epoch"})
    report = ckpt.json("convert", model, "out.pt", *flags, "--dry-run")
    assert [tuple(each.values()) for each in report["decisions"]] == [
        ("h.0.qkv", "split", "step 1: to h.0.q [8, 2], h.0.k [2, 2], h.0.v [2, 2]"),
        ("h.1.qkv", "split", "step 1: to h.1.q [8, 2], h.1.k [2, 2], h.1.v [2, 2]"),
        ("h.0.q", "stack", "step 2: into q [2, 8, 2]"),
        ("h.1.q", "stack", "step 2: into q [2, 8, 2]"),
        ("epoch", "drop", "step 3"),
    ]
    assert report["dropped"] == 1


def test_recipes_run_after_the_selection_and_before_the_rest(ckpt, model):
    first = recipe({"rename": "0.qkv", "to": "a"}, name="1.json")
    second = recipe({"rename": "a", "to": "b"}, name="2.json")
    flags = ["--add-prefix", "x.", *first, *second, "--root", "h"]
    assert list(ckpt.tensors(model, *flags)) == ["x.b", "x.1.qkv"]
    ckpt("convert", model, "out.pt", *first, *second, "--root", "h")
    assert list(ckpt.tensors("out.pt", *first, *second, "--reverse")) == ["0.qkv", "1.qkv"]


def test_nesting_stays_unless_a_name_leaves_its_dict(ckpt, model):
    ckpt("save", "nested.pt", f"state={model}", "--set", "step=7")
    flags = recipe(SPLIT, {"rename": "state.epoch", "to": "state.epochs"})
    assert ckpt.json("convert", "nested.pt", "out.pt", *flags)["warnings"] == []
    assert {"h.0.q", "epochs"} < set(shown(ckpt, "out.pt", "state"))
    flags = recipe({"rename": "state.{x}", "to": "{x}"})
    assert kinds_of_warnings(ckpt.json("convert", "nested.pt", "flat.pt", *flags)) == ["flattened"]
    ckpt("verify", "nested.pt", "flat.pt", *flags)


def test_a_copy_is_a_tie_that_equal_steps_keep(ckpt, model):
    grow = {"size": 20, "fill": "mean"}
    flags = recipe(
        {"copy": "h.0.qkv", "to": "head"}, {"resize": "h.0.qkv", **grow}, {"resize": "head", **grow}
    )
    ckpt("convert", model, "out.pt", *flags)
    assert ckpt.json("inspect", "out.pt")["tensors"][1]["same_as"] == "h.0.qkv"


def test_a_copy_is_undone_only_while_it_is_equal(ckpt, model):
    flags = recipe({"copy": "{p}.0.qkv", "to": "head"})
    ckpt("convert", model, "a.safetensors", *flags)
    ckpt("verify", "a.safetensors", model, *flags, "--reverse")
    ckpt("convert", "a.safetensors", "b.pt", *recipe({"scale": "head", "by": 2}, name="2.json"))
    assert "no longer equal" in ckpt.error("inspect", "b.pt", *flags, "--reverse")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"drop": "x"}, "cannot undo it"),
        ({"scale": "count", "by": 2}, "cannot undo it"),
        ({"cast": "count", "dtype": "i32"}, "cannot undo it"),
        ({"resize": "count", "size": 3}, "cannot undo it"),
        ({"reshape": "count", "shape": [3]}, "has no 'from'"),
        ({"rename": "{a}.{b}", "to": "{b}"}, "has lost what {a} stood for"),
        ({"rename": "h.{x}", "to": "e.{x}"}, "the step would also take 'h.0.qkv'"),
        ({"rename": "{a}.{b}.y", "to": "{a}.qkv{b}"}, "would not give its input back"),
        ({"split": "x", "to": ["h.0.qkv", "e.0.w"]}, "would not give its input back"),
        ({"copy": "{x}", "to": "ema.{x}"}, "matches no copy"),
    ],
)
def test_reverse_stops_where_it_could_not_be_exact(ckpt, model, step, message):
    assert message in ckpt.error("convert", model, "out.pt", *recipe(step), "--reverse")
    assert not Path("out.pt").exists()


def test_what_could_not_be_noticed_later_is_warned_of(ckpt, model):
    flags = recipe({"concat": ["h.0.qkv", "e.0.w"], "to": "x"})
    assert kinds_of_warnings(ckpt.json("inspect", model, *flags)) == ["unequal-parts"]
    ckpt("save", "a.pt", *(f"{name}=ones:f32:2" for name in ("a.0", "a.1", "b.0")))
    flags = recipe({"stack": "{p}.{i}", "to": "{p}"})
    assert kinds_of_warnings(ckpt.json("inspect", "a.pt", *flags)) == ["uneven-stacks"]


def test_a_cast_of_a_weight_that_has_scales_is_warned_of(ckpt):
    ckpt("save", "a.pt", "fc.weight=ones:float8_e4m3fn:2x2", "fc.weight_scale=ones:f32:1")
    flags = recipe({"cast": "{x}", "dtype": "bf16"})
    assert "--dequantize" in ckpt("convert", "a.pt", "b.pt", *flags).stderr


@pytest.mark.parametrize(
    ("scale", "steps", "kinds"),
    [
        ("4x1", [{"permute": "fc.weight", "axes": [1, 0]}], ["scales-left"]),
        ("4x1", [{"permute": "fc.{x}", "axes": [1, 0]}], []),
        ("1", [{"permute": "fc.weight", "axes": [1, 0]}], []),
        ("1", [{"split": "fc.weight", "to": ["a.weight", "b.weight"]}], ["scales-left"]),
    ],
)
def test_a_weight_that_changes_without_its_scales_is_warned_of(ckpt, scale, steps, kinds):
    ckpt("save", "a.pt", "fc.weight=ones:float8_e4m3fn:4x2", f"fc.weight_scale=ones:f32:{scale}")
    assert kinds_of_warnings(ckpt.json("inspect", "a.pt", *recipe(*steps))) == kinds


def test_a_name_that_only_looks_as_if_it_were_in_another_dict_is_warned_of(ckpt, model):
    ckpt("save", "a.pt", f"model={model}", "head=ones:f32:1")
    report = ckpt.json("inspect", "a.pt", *recipe({"rename": "head", "to": "model.head"}))
    assert kinds_of_warnings(report) == ["key-beside-dict"]


def test_a_copy_does_not_share_paddles_internal_name(ckpt, fixtures):
    source = fixtures / "paddle/protocol4.pdparams"
    first = ckpt.json("inspect", source)["tensors"][0]
    ckpt("convert", source, "a.pdparams", *recipe({"copy": first["name"], "to": "second"}))
    names = [each.get("internal_name") for each in ckpt.json("inspect", "a.pdparams")["tensors"]]
    assert names.count(first["internal_name"]) == 1


def test_a_rule_for_ranks_has_to_match_only_before_or_after_a_recipe(ckpt, model):
    ckpt("convert", model, "a{rank}.pt", "--ranks", 2, "--split", "*.qkv=0:4,1,1")
    recut = ["a{rank}.pt", "b{rank}.pt", "--ranks", 2, "--to-ranks", 1, *recipe(SPLIT)]
    recut += ["--split", "*.qkv=0:4,1,1"]
    assert kinds_of_warnings(ckpt.json("convert", *recut, "--dry-run")) == ["new-replicas"]
    assert "--split 'x' matches no tensor" in ckpt.error("convert", *recut, "--split", "x=0")
    assert ckpt.json("convert", *recut, "--split", "h.?.?=0")["warnings"] == []
    ckpt("verify", *recut, "--split", "h.?.?=0")
    ckpt("verify", model, "b0.pt", *recipe(SPLIT))


@pytest.mark.parametrize(("dtype", "by"), [("f16", 1e6), ("f64", 1.7e308), ("i8", 200)])
def test_an_overflow_stops_a_scale(ckpt, dtype, by):
    ckpt("save", "a.pt", f"w=ones:{dtype}:4")
    flags = recipe({"scale": "w", "by": by, "add": by})
    assert "overflows" in ckpt.error("convert", "a.pt", "b.pt", *flags)
    ckpt("convert", "a.pt", "b.pt", *flags, "--allow-overflow")


@pytest.mark.parametrize(
    "step",
    [
        {"split": "w", "to": ["a", "b"], "axis": 1},
        {"resize": "w", "size": 1},
        {"resize": "w", "size": 300, "fill": "mean"},
        {"scale": "w", "by": 0.5},
    ],
)
def test_damage_does_not_pass_through_a_step(ckpt, step):
    ckpt("save", "a.pt", "w=random:f32:256x256")
    flip_in_the_middle("a.pt")
    assert "checksum" in ckpt.error("convert", "a.pt", "b.pt", *recipe(step))


def test_a_generated_recipe_of_thousands_of_steps_is_within_the_memory_bound(ckpt):
    count = 3000
    ckpt("save", "a.pt", *(f"w{i}=ones:f32:1" for i in range(count)))
    flags = recipe(*({"rename": f"w{i}", "to": f"v{i}"} for i in range(count)))
    ckpt.bounded("convert", "a.pt", "b.pt", *flags, tensors=count)
    assert list(ckpt.tensors("b.pt")) == [f"v{i}" for i in range(count)]


@pytest.mark.usefixtures("large_disk")
def test_a_large_tensor_goes_through_a_recipe_within_the_memory_bound(ckpt):
    ckpt("save", "a.safetensors", "w=random:f32:10x67108864", "--no-sync")
    flags = recipe(
        {"split": "w", "to": ["a", "b"], "axis": 1, "groups": 4},
        {"resize": "a", "size": 11, "fill": "mean"},
        {"scale": "b", "by": 0.5},
        {"concat": ["a", "b"], "to": "w", "sizes": [11, 10]},
    )
    ckpt.bounded("convert", "a.safetensors", "b.pt", *flags, "--no-sync", "--threads", 32)
    assert ckpt.tensors("b.pt") == {"w": ("float32", [21, 33554432])}
