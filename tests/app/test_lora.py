"""Merging adapters, without a framework. PEFT itself is the judge in tests/interop/test_peft.py."""

import json
import math
import os
import shutil
import struct
from array import array
from pathlib import Path

import pytest
from conftest import flip_in_the_middle
from test_manual import ckpt_on_the_path, commands_of, exit_code_for, run_in_shell  # noqa: F401

PREFIX = "base_model.model."
MERGE = ["convert", "base", "out.safetensors", "--lora", "adapter"]


def numbers(*shape, seed=0):
    """Small integers, whose products and sums are exact."""
    return shape, [float((i * 7 + i // 5 + seed * 3) % 9 - 4) for i in range(math.prod(shape))]


def write(path, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        end = len(data) + 4 * len(values)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), end]}
        data += array("f", values).tobytes()
    text = json.dumps(header).encode()
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def read(path="out.safetensors"):
    data = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (tuple(each["shape"]), list(array("f", data[start:][slice(*each["data_offsets"])])))
        for name, each in header.items()
    }


def make_base(tensors, **config):
    write("base/model.safetensors", tensors)
    if config:
        Path("base/config.json").write_text(json.dumps(config))


def make_config(folder="adapter", **settings):
    Path(folder).mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, **settings}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))


def make_adapter(tensors, folder="adapter", **settings):
    make_config(folder, **settings)
    write(f"{folder}/adapter_model.safetensors", {PREFIX + k: v for k, v in tensors.items()})


def pair(module, outputs, inputs, rank=2):
    return {
        f"{module}.lora_A.weight": numbers(rank, inputs, seed=1),
        f"{module}.lora_B.weight": numbers(outputs, rank, seed=2),
    }


def merged(weight, scale=2, rank=2, transposed=False):
    """What `pair` makes of a weight."""
    shape, values = weight
    outputs, inputs = reversed(shape) if transposed else shape
    a, b = numbers(rank, inputs, seed=1)[1], numbers(outputs, rank, seed=2)[1]

    def change(position):
        row, column = divmod(position, shape[1])
        i, j = (column, row) if transposed else (row, column)
        return scale * sum(b[i * rank + k] * a[k * inputs + j] for k in range(rank))

    return shape, [value + change(position) for position, value in enumerate(values)]


def refusal(ckpt, *flags):
    message = ckpt.error(*MERGE, *flags)
    assert not os.path.exists("out.safetensors")
    return message


def decisions(ckpt, *flags):
    listed = ckpt.json(*MERGE, "--dry-run", *flags)["decisions"]
    return [(each["name"], each["action"]) for each in listed]


@pytest.fixture
def simple(ckpt):
    make_base({"fc.weight": numbers(3, 4), "fc.bias": numbers(3)})
    make_adapter(pair("fc", 3, 4))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("shape", "rank"), [((3, 4), 2), ((43, 1100), 3), ((300, 5), 70), ((2, 33000), 5), ((1, 7), 1)]
)
def test_the_scaled_product_is_added(ckpt, shape, rank, transposed):
    make_base({"fc.weight": numbers(*shape)})
    make_adapter(pair("fc", *shape[:: -1 if transposed else 1], rank), r=rank, lora_alpha=2 * rank)
    ckpt(*MERGE, "--verify")
    assert read() == {"fc.weight": merged(numbers(*shape), 2, rank, transposed)}


@pytest.mark.usefixtures("simple")
def test_adapters_apply_in_turn_and_before_renaming(ckpt):
    make_adapter(pair("fc", 3, 4, 4), "second", r=4, lora_alpha=1, use_rslora=True)
    ckpt(*MERGE, "--lora", "second", "--rename", "fc=head")
    assert read()["head.weight"] == merged(merged(numbers(3, 4)), 0.5, 4)


def test_the_first_pattern_that_matches_after_a_dot_wins(ckpt):
    modules = ["h.0.attn.c_attn", "h.1.attn.c_attn", "h.1.mlp.fc"]
    make_base({f"{module}.weight": numbers(3, 4) for module in modules})
    pairs = {k: v for module in modules for k, v in pair(module, 3, 4).items()}
    make_adapter(pairs, alpha_pattern={"attn": 64, r"^h\.1\.attn.*": 6, "c_attn": 2, "c": 64})
    ckpt(*MERGE)
    assert list(read().values()) == [merged(numbers(3, 4), scale) for scale in (1, 3, 2)]


@pytest.mark.parametrize("shape", [(700, 1500), (20, 40000), (70000, 11)])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_bits_do_not_depend_on_how_the_weight_is_read(ckpt, shape, transposed):
    outputs, inputs = shape[:: -1 if transposed else 1]
    ckpt("save", "base.pt", "odd=ones:u8:3", "fc.weight=random:f32:{}x{}".format(*shape))
    make_config(use_dora=True)
    parts = {"A.weight": f"2x{inputs}", "B.weight": f"{outputs}x2", "magnitude_vector": outputs}
    items = [f"{PREFIX}fc.lora_{part}=random:f32:{size}" for part, size in parts.items()]
    ckpt("save", "adapter/adapter_model.safetensors", *items)
    ckpt("convert", "base.pt", "many.npz", "--lora", "adapter", "--threads", 32)
    ckpt("verify", "base.pt", "many.npz", "--lora", "adapter", "--threads", 1)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"peft_type": "IA3"}, "'IA3'"),
        ({"peft_type": "ADALORA"}, "'ADALORA'"),
        *(
            ({"init_lora_weights": start}, f"'{start}'")
            for start in ["pissa", "pissa_niter_4", "OLoRA", "corda", "astra", "loftq", "lora_ga"]
        ),
        ({"init_lora_weights": "next_year"}, "'next_year'"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"use_qalora": True}, "use_qalora"),
        ({"use_bdlora": {"nblocks": 2}}, "use_bdlora"),
        ({"arrow_config": {"top_k": 3}}, "arrow_config"),
        ({"kasa_config": {"beta": 1}}, "kasa_config"),
        ({"target_parameters": ["experts.up"]}, "target_parameters"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"use_magic": True}, "'use_magic' is true"),
        ({"use_rslroa": True}, "did you mean 'use_rslora'"),
        ({"alpha_pattern": {"(?<!x)fc": 1}}, "'(?<!x)fc'"),
        ({"rank_pattern": {"f{,2}c": 2}}, "'f{,2}c'"),
    ],
)
@pytest.mark.usefixtures("simple")
def test_another_kind_of_adapter_is_refused_by_name(ckpt, settings, named):
    make_config(**settings)
    message = refusal(ckpt)
    assert message.startswith("unsupported: adapter/adapter_config.json: ")
    assert named in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.usefixtures("simple")
def test_settings_that_change_nothing_pass(ckpt, encoding):
    make_config(use_magic=False, magic_config=None, magic={}, init_lora_weights="eva", bias="all")
    config = Path("adapter/adapter_config.json")
    config.write_text(config.read_text().replace(", ", ",\r\n"), encoding=encoding)
    ckpt(*MERGE)
    assert read()["fc.weight"] == merged(numbers(3, 4))


@pytest.mark.parametrize(
    ("tensors", "settings", "cause"),
    [
        ({}, {}, "holds no tensors"),
        (pair("fd", 3, 4), {}, "nearest names are 'fc.weight'"),
        (pair("other.fc", 3, 4), {}, "'other.fc.weight', which 'base' does not have"),
        (pair("fc", 3, 5), {}, "is [3, 5], but that weight is [3, 4]"),
        (pair("fc", 3, 4, 3), {}, "has the rank 3"),
        ({"fc.lora_A.weight": numbers(2, 4)}, {}, "lacks its lora_B"),
        ({**pair("fc", 3, 4), "fc.lora_B.weight": numbers(3, 1)}, {}, "do not fit each other"),
        ({**pair("fc", 3, 4), "fc.lora_A.weight": numbers()}, {}, "do not fit each other"),
        (pair("fc", 3, 4, 0), {"r": 0}, "do not fit each other"),
        ({**pair("fc", 3, 4), **pair("model.fc", 3, 4)}, {}, "two of its layers change"),
        ({"fc.lora_A.default.weight": numbers(2, 4)}, {}, "no part of a plain LoRA"),
        ({"fc.token_adapter.trainable_tokens_delta": numbers(1, 4)}, {}, "trainable_tokens_delta"),
        (pair("fc", 3, 4), {"use_dora": True}, "has no lora_magnitude_vector"),
        ({**pair("fc", 3, 4), "fc.lora_magnitude_vector": numbers(3)}, {}, "use_dora is false"),
        ({**pair("fc", 3, 4), "fc.lora_B.bias": numbers(4)}, {"lora_bias": True}, "3 outputs"),
        ({"stray.weight": numbers(3)}, {}, "'stray.weight', which 'base' does not have"),
        ({"h.7.norm.weight": numbers(3)}, {"modules_to_save": ["norm"]}, "does not have"),
        ({"fc.weight": numbers(5, 4)}, {"modules_to_save": ["fc"]}, "the base's is [3, 4]"),
        (pair("fc", 3, 4), {"lora_alpha": "16"}, "lora_alpha is '16', and not a finite number"),
        (pair("fc", 3, 4), {"use_rslora": "no"}, "not true or false"),
        (pair("fc", 3, 4), {"alpha_pattern": ["fc"]}, "not an object"),
        (pair("fc", 3, 4), {"modules_to_save": "fc"}, "not a list of names"),
        (
            {"fc.lora_A.weight": numbers(2, 4, 3), "fc.lora_B.weight": numbers(4, 1, 1)},
            {},
            "grouped convolution",
        ),
    ],
)
@pytest.mark.usefixtures("simple")
def test_an_adapter_that_does_not_fit_is_refused(ckpt, tensors, settings, cause):
    make_adapter(tensors, **settings)
    assert cause in refusal(ckpt)


@pytest.mark.usefixtures("simple")
def test_what_is_no_adapter_is_named(ckpt):
    assert refusal(ckpt, "--lora", "nowhere").startswith("io: nowhere: ")
    assert "and not a file" in refusal(ckpt, "--lora", "adapter/adapter_model.safetensors")
    assert "it has no adapter_config.json" in refusal(ckpt, "--lora", "base")
    weights = Path("adapter/adapter_model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4])
    assert refusal(ckpt).startswith(f"damaged: {weights}: truncated")
    write(weights, pair("fc", 3, 4))
    assert "does not start with 'base_model.model.'" in refusal(ckpt)
    weights.unlink()
    assert "neither adapter_model.safetensors nor" in refusal(ckpt)
    Path("adapter/adapter_config.json").write_text('{"r": 2,}')
    assert "line 1" in refusal(ckpt)


def test_a_flipped_bit_in_the_adapter_is_found(ckpt):
    make_base({"fc.weight": numbers(3, 4000)})
    make_adapter(pair("fc", 3, 4000))
    ckpt(
        "convert", "adapter/adapter_model.safetensors", "adapter/adapter_model.bin", "--to", "torch"
    )
    flip_in_the_middle("adapter/adapter_model.bin")
    ckpt("convert", "base", "good.safetensors", "--lora", "adapter")
    os.remove("adapter/adapter_model.safetensors")
    assert "'adapter/adapter_model.bin' does not match its CRC" in refusal(ckpt)
    findings = ckpt.json("verify", "base", "--lora", "adapter", code=1)["findings"]
    assert [(each["kind"], each["name"]) for each in findings] == [("checksum", "fc.weight")]


@pytest.mark.usefixtures("simple")
def test_a_result_that_is_not_finite_stops_the_merge(ckpt):
    make_adapter({**pair("fc", 3, 4), "fc.lora_B.weight": ((3, 2), [math.nan] * 6)})
    assert "gives a NaN" in refusal(ckpt)
    make_adapter(pair("fc", 3, 4), lora_alpha=1e6)
    ckpt("convert", "base/model.safetensors", "base/model.safetensors", "--cast", "f16", "--force")
    assert "overflows the weight's dtype" in refusal(ckpt)
    ckpt(*MERGE, "--allow-overflow")


@pytest.mark.parametrize(
    "items",
    [
        ["fc.weight=zeros:float8_e4m3fn:3x4", "fc.weight_scale_inv=ones:f32:1x1"],
        ["fc.weight=zeros:u8:6x1", "fc.weight.absmax=ones:f32:1"],
        ["fc.weight=zeros:bf16:3x1", "fc.weight.absmax=ones:f32:1"],
        ["fc.qweight=zeros:i32:1x3", "fc.scales=ones:f16:1x3"],
    ],
)
def test_a_quantized_base_points_to_dequantize(ckpt, items):
    ckpt("save", "base/model.safetensors", *items)
    make_adapter(pair("fc", 3, 4))
    assert "--dequantize" in refusal(ckpt)


@pytest.mark.parametrize(
    ("on_disk", "in_memory"),
    [
        ("h.fc", "transformer.h.fc"),
        ("bert.h.fc", "h.fc"),
        ("language_model.model.h.fc", "model.language_model.h.fc"),
    ],
)
def test_the_base_prefix_may_be_on_either_side(ckpt, on_disk, in_memory):
    make_base({f"{on_disk}.weight": numbers(3, 4)})
    make_adapter(pair(in_memory, 3, 4))
    ckpt(*MERGE)
    assert read() == {f"{on_disk}.weight": merged(numbers(3, 4))}


def test_no_other_prefix_is_guessed(ckpt):
    make_adapter(pair("fc", 3, 4))
    make_base({"model.fc.weight": numbers(3, 4), "backbone.fc.weight": numbers(3, 4)})
    assert "could be any of" in refusal(ckpt)
    make_base({"teacher.fc.weight": numbers(3, 4)})
    assert "--root 'teacher'" in refusal(ckpt)
    ckpt(*MERGE, "--root", "teacher")


BLOCK = {
    "attn.c_attn.weight": numbers(3, 9),
    "attn.c_attn.bias": numbers(9),
    "attn.c_proj.weight": numbers(3, 3),
    "lm_head.weight": numbers(5, 3),
}


@pytest.mark.parametrize(
    ("others", "flag", "model_type", "transposed"),
    [
        ({}, True, None, True),
        (pair("attn.c_attn", 9, 3), True, None, True),
        (pair("attn.c_attn", 9, 3), False, "gpt2", True),
        (pair("lm_head", 5, 3), False, "gpt2", True),
        (pair("attn.c_attn", 9, 3), False, None, None),
        (pair("lm_head", 5, 3), False, None, None),
    ],
)
def test_a_square_weight_is_never_guessed(ckpt, others, flag, model_type, transposed):
    make_base(BLOCK, **({"model_type": model_type} if model_type else {}))
    make_adapter({**pair("attn.c_proj", 3, 3), **others}, fan_in_fan_out=flag)
    if transposed is None:
        assert "'attn.c_proj.weight' is square" in refusal(ckpt)
    else:
        ckpt(*MERGE)
        assert read()["attn.c_proj.weight"] == merged(numbers(3, 3), transposed=transposed)


def test_a_flag_that_only_a_square_layer_can_have_set_is_not_passed_over(ckpt):
    make_base({"up.weight": numbers(4, 6), "proj.weight": numbers(4, 4)}, model_type="toy")
    make_adapter({**pair("up", 4, 6), **pair("proj", 4, 4)}, fan_in_fan_out=True)
    assert "'proj.weight' is square" in refusal(ckpt)
    make_adapter(pair("proj", 4, 4), fan_in_fan_out=True)
    ckpt(*MERGE)
    assert read()["proj.weight"] == merged(numbers(4, 4), transposed=True)


def test_a_selection_does_not_hide_the_doubt(ckpt):
    make_base(BLOCK)
    make_adapter({**pair("attn.c_proj", 3, 3), **pair("attn.c_attn", 9, 3)})
    assert "'attn.c_proj.weight' is square" in refusal(ckpt, "--include", "*c_proj*")


def test_the_selection_takes_an_adapters_tensors_along(ckpt):
    make_base({"a.weight": numbers(3, 4), "b.weight": numbers(3, 4), "b.bias": numbers(3)})
    saved = {"b.base_layer.bias": numbers(3, seed=1), "score.weight": numbers(2, 3)}
    make_adapter({**pair("a", 3, 4), **pair("b", 3, 4), **saved})
    assert decisions(ckpt) == [
        ("a.weight", "merge"),
        ("b.weight", "merge"),
        ("b.bias", "replace"),
        ("score.weight", "add"),
    ]
    ckpt(*MERGE, "--include", "a.*")
    assert read() == {"a.weight": merged(numbers(3, 4))}
    make_adapter(pair("c", 3, 4))
    assert "'c.weight'" in ckpt.error(*MERGE, "--force", "--include", "a.*")


EMBEDDING = "model.embed_tokens.weight"
TIED = {"model_type": "llama", "tie_word_embeddings": True, "vocab_size": 5}


def test_a_tied_head_that_the_file_omits_is_written(ckpt):
    make_base({EMBEDDING: numbers(5, 3)})
    make_adapter(pair("lm_head", 5, 3))
    assert "config.json must lie beside" in refusal(ckpt)
    make_base({EMBEDDING: numbers(5, 3)}, **TIED)
    assert ("config.json", "replace") in decisions(ckpt)
    assert "has to change too, in 'tie_word_embeddings'" in ckpt(*MERGE).stderr
    assert read() == {EMBEDDING: numbers(5, 3), "lm_head.weight": merged(numbers(5, 3))}


def test_a_selection_that_keeps_a_tie_is_warned_of(ckpt):
    make_base({EMBEDDING: numbers(5, 3)}, **TIED)
    module = "model.embed_tokens.lora_embedding_"
    make_adapter({module + "A": numbers(2, 5), module + "B": numbers(3, 2)})
    assert "stays tied" in ckpt(*MERGE, "--include", "model.*").stderr


def test_the_tokenizer_may_come_from_the_adapters_folder(ckpt):
    make_base({EMBEDDING: numbers(5, 3)}, **TIED)
    make_adapter(pair("lm_head", 5, 3))
    Path("adapter/tokenizer.json").write_text("{}")
    ckpt("convert", "base", "out", "--to", "hf", "--lora", "adapter", "--companions", "adapter")
    files = {each.name for each in Path("out").iterdir()}
    assert files == {"config.json", "model.safetensors", "tokenizer.json"}
    assert json.loads(Path("out/config.json").read_text())["tie_word_embeddings"] is False


def test_the_flag_of_t5_stays_since_it_scales_the_outputs(ckpt):
    make_base({"shared.weight": numbers(5, 3), "encoder.norm.weight": numbers(3)}, model_type="t5")
    make_adapter(pair("lm_head", 5, 3))
    assert ("config.json", "replace") not in decisions(ckpt)
    assert [each["kind"] for each in ckpt.json(*MERGE)["warnings"]] == ["untied"]


def test_a_tie_to_unknown_names_is_not_undone(ckpt):
    make_base({"lm_head.weight": numbers(5, 3)}, **TIED)
    make_adapter(pair("lm_head", 5, 3))
    assert "tied to names that the base omits" in refusal(ckpt)


def test_a_new_vocabulary_must_reach_the_head(ckpt):
    tensors = {EMBEDDING: numbers(5, 3), "lm_head.weight": numbers(5, 3, seed=1)}
    make_base(tensors, **{**TIED, "tie_word_embeddings": False})
    make_adapter({EMBEDDING: numbers(7, 3)}, task_type="CAUSAL_LM")
    assert "leaves 'lm_head.weight' at 5" in refusal(ckpt)
    make_config(task_type="SEQ_CLS")
    assert [each["kind"] for each in ckpt.json(*MERGE)["warnings"]] == [
        "vocabulary-differs",
        "config-not-written",
    ]


def test_many_layers_of_a_high_rank_stay_inside_the_memory_bound(ckpt):
    layers = range(300)
    ckpt("save", "base.pt", *(f"h.{i}.weight=zeros:f32:4x320" for i in layers))
    make_config(r=256)
    shapes = {"A": "256x320", "B": "4x256"}
    items = [
        f"{PREFIX}h.{i}.lora_{k}.weight=ones:f32:{v}" for i in layers for k, v in shapes.items()
    ]
    ckpt("save", "adapter/adapter_model.safetensors", *items, "--no-sync")
    ckpt.bounded("convert", "base.pt", "out.safetensors", "--lora", "adapter", tensors=900)
    assert read()["h.299.weight"] == ((4, 320), [4.0] * 1280)


@pytest.mark.parametrize("dora_by_columns", [False, True])
@pytest.mark.usefixtures("large_disk")
def test_one_large_weight_stays_inside_the_memory_bound(ckpt, dora_by_columns):
    wide = 1 << 26
    ckpt("save", "base.pt", f"w.weight=ones:f32:10x{wide}", "--no-sync")
    make_config(r=1, lora_alpha=2, use_dora=dora_by_columns)
    outputs, inputs = (wide, 10) if dora_by_columns else (10, wide)
    parts = {"A.weight": f"1x{inputs}", "B.weight": f"{outputs}x1"}
    parts |= {"magnitude_vector": outputs} if dora_by_columns else {}
    items = [f"{PREFIX}w.lora_{part}=ones:f32:{size}" for part, size in parts.items()]
    ckpt("save", "adapter/adapter_model.safetensors", *items, "--no-sync")
    ckpt.bounded("convert", "base.pt", "out.pt", "--lora", "adapter", "--threads", 32, "--no-sync")
    stats = ckpt.json("inspect", "out.pt", "--stats")["tensors"][0]["stats"]
    assert stats["min"] == stats["max"] == pytest.approx(10**-0.5 if dora_by_columns else 3)


def test_the_commands_of_the_manual(ckpt):
    make_base({EMBEDDING: numbers(5, 4), "model.proj.weight": numbers(3, 4)}, **TIED)
    make_adapter(pair("model.proj", 3, 4))
    make_adapter(pair("lm_head", 5, 4), "head-adapter")
    shutil.copytree("adapter", "pissa-adapter")
    make_config("pissa-adapter", init_lora_weights="pissa")
    scaled = [
        "model.proj.weight=ones:float8_e4m3fn:3x4",
        "model.proj.weight_scale_inv=ones:f32:1x1",
    ]
    ckpt("save", "base-fp8/model.safetensors", *scaled)
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    Path("base-fp8/config.json").write_text(json.dumps({**TIED, "quantization_config": config}))
    commands = list(commands_of("docs/adapters.md"))
    assert len(commands) > 2
    for line, shown in commands:
        output = run_in_shell(line, exit_code_for(shown or ""))
        assert shown in (None, output), f"{line}\n{output}"
