"""--dequantize on files made by hand. tests/interop has the producers judge its values."""

import json
import math
import struct
import zipfile
from pathlib import Path

import pytest
from test_manual import ckpt_on_the_path, commands_of, exit_code_for, run_in_shell  # noqa: F401

CODES = {"F32": "f", "F16": "e", "I8": "b", "U8": "B", "F8_E4M3": "B", "I32": "I", "I64": "q"}
ONE = 0x38  # As float8_e4m3fn.
FLAG = ["--dequantize", "f32"]


def tensor(dtype, shape, values=0):
    if not isinstance(values, list):
        values = [values] * math.prod(shape)
    return dtype, shape, struct.pack(f"<{len(values)}{CODES[dtype]}", *values)


def write(tensors, quantization=None, **config):
    header, data = {}, b""
    for name, (dtype, shape, own) in tensors.items():
        offsets = [len(data), len(data) + len(own)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += own
    text = json.dumps(header).encode()
    Path("in").mkdir(exist_ok=True)
    Path("in/model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    if quantization:
        config["quantization_config"] = quantization
    if config:
        Path("in/config.json").write_text(json.dumps(config))


def shown(ckpt, *flags, name="fc.weight"):
    return ckpt.json("inspect", "in", *FLAG, "--show", name, *flags)["value"]


def refusal(ckpt, *flags):
    message = ckpt.error("convert", "in", "out.safetensors", *FLAG, *flags)
    assert not Path("out.safetensors").exists()
    return message


def fp8(shape=(4, 4), grid=(2, 2), module="fc"):
    return {
        f"{module}.weight": tensor("F8_E4M3", shape, ONE),
        f"{module}.weight_scale_inv": tensor("F32", grid, list(range(1, math.prod(grid) + 1))),
    }


def gptq(zeros=0x77777777, module="fc"):
    """Eight inputs in two groups, and eight outputs. The field of input j holds j."""
    return {
        f"{module}.qweight": tensor("I32", [1, 8], 0x76543210),
        f"{module}.qzeros": tensor("I32", [2, 1], zeros),
        f"{module}.scales": tensor("F16", [2, 8], [1] * 8 + [2] * 8),
        f"{module}.g_idx": tensor("I32", [8], [0, 0, 0, 0, 1, 1, 1, 1]),
    }


def packed():
    return {
        "fc.weight_packed": tensor("I32", [1, 1], 0xFEDCBA98),
        "fc.weight_shape": tensor("I64", [2], [1, 8]),
        "fc.weight_scale": tensor("F32", [1, 2], [1, 10]),
    }


def nf4(**changes):
    state = json.dumps({"quant_type": "nf4", "blocksize": 2, "shape": [2, 2]} | changes).encode()
    return {
        "fc.weight": tensor("U8", [2, 1], [0x12, 0x34]),
        "fc.weight.absmax": tensor("F32", [2], [1, 10]),
        "fc.weight.quant_map": tensor("F32", [16], list(range(16))),
        "fc.weight.quant_state.bitsandbytes__nf4": tensor("U8", [len(state)], list(state)),
    }


def without(tensors, name):
    return {key: value for key, value in tensors.items() if key != name}


@pytest.mark.usefixtures("ckpt")
def test_the_commands_of_its_page():
    for line, expected in commands_of("docs/quantized.md"):
        assert run_in_shell(line, exit_code_for(expected)) == expected


def test_short_blocks_need_the_config(ckpt):
    write(fp8([3, 6], [2, 2]))
    assert "--companions" in refusal(ckpt)
    Path("other").mkdir()
    for block, row in [([2, 4], [1, 1, 1, 1, 2, 2]), ([2, 3], [1, 1, 1, 2, 2, 2])]:
        settings = {"quant_method": "fp8", "weight_block_size": block}
        config = {"text_config": {"quantization_config": settings}}
        Path("other/config.json").write_text(json.dumps(config), encoding="utf-16")
        assert shown(ckpt, "--companions", "other") == [row, row, [each + 2 for each in row]]
    write(fp8([3, 6], [2, 2]), {"quant_method": "fp8", "weight_block_size": [128, 128]})
    assert "blocks of 128 x 128" in refusal(ckpt)


def test_gptqs_versions_are_never_mixed_up(ckpt):
    row = [-8, -7, -6, -5, -8, -6, -4, -2]
    for zeros in (0x77777777, 0x88888888):
        write(gptq(zeros))
        assert shown(ckpt) == [row] * 8
    write(gptq(0), model_type="llama")
    assert "gptq_v2" in refusal(ckpt)
    Path("in/quantize_config.json").write_text('{"bits": 4, "group_size": 4}')
    assert shown(ckpt)[0] == [-1, 0, 1, 2, 6, 8, 10, 12]
    write(gptq(0), {"quant_method": "gptq", "checkpoint_format": "gptq_v2"})
    assert shown(ckpt)[0] == [0, 1, 2, 3, 8, 10, 12, 14]


def test_only_the_config_tells_a_conv1d_from_a_linear(ckpt):
    tensors = {name.replace("fc", "c_proj"): each for name, each in nf4().items()}
    write(tensors)
    assert "Conv1D" in refusal(ckpt)
    write(tensors, model_type="gpt_bigcode")
    assert shown(ckpt, name="c_proj.weight") == [[1, 2], [30, 40]]
    write(tensors, model_type="gpt2")
    assert shown(ckpt, name="c_proj.weight") == [[1, 30], [2, 40]]


@pytest.mark.parametrize(
    ("groups", "row"),
    [
        ([-1] * 8, [0, 1, 2, 3, 40, 50, 60, 70]),
        ([0] * 4 + [1] * 4, [0, 1, 2, 3, 40, 50, 60, 70]),
        ([1, 0] * 4, [0, 1, 20, 3, 40, 5, 60, 7]),
    ],
)
def test_packed_integers_follow_their_group_index(ckpt, groups, row):
    index = tensor("I32", [8], [group % 2**32 for group in groups])
    layers = {"all": {"weights": {"num_bits": 4, "group_size": 4}}}
    settings = {"quant_method": "compressed-tensors", "config_groups": layers}
    write(packed() | {"fc.weight_g_idx": index}, settings)
    assert shown(ckpt) == [row]


def test_other_tensors_stay_and_the_scales_of_activations_go(ckpt):
    dropped = ["fc.input_scale", "attn.k_scale"]
    others = {"fc.bias": tensor("F16", [4]), "norm.q_scale": tensor("F32", [4])}
    write(fp8() | others | {name: tensor("F32", []) for name in dropped})
    report = ckpt.json("convert", "in", "out.safetensors", "--dequantize", "bf16", "--verify")
    assert {each["name"]: each["action"] for each in report["decisions"]} == {
        "fc.weight": "dequantize",
        **dict.fromkeys(dropped, "drop"),
    }
    assert report["dropped"] == 2
    assert ckpt.tensors("out.safetensors") == {
        "fc.weight": ("bfloat16", [4, 4]),
        "fc.bias": ("float16", [4]),
        "norm.q_scale": ("float32", [4]),
    }


def test_every_quantization_config_leaves_the_config(ckpt):
    settings = {"quant_method": "fp8", "weight_block_size": [2, 2]}
    write(fp8(), settings, model_type="x", text_config={"quantization_config": settings, "n": 1})
    Path("in/hf_quant_config.json").write_text("{}")
    ckpt("convert", "in", "out", "--to", "hf", *FLAG)
    config = json.loads(Path("out/config.json").read_text())
    assert "quantization_config" not in config
    assert config["text_config"] == {"n": 1}
    assert not Path("out/hf_quant_config.json").exists()


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--include", "*.weight"], ["a.weight", "b.weight"]),
        (["--include", "b.qweight"], ["b.weight"]),
        (["--exclude", "a.weight"], ["b.weight", "b.bias"]),
        (["--exclude", "b.weight"], ["a.weight", "b.bias"]),
        (["--exclude", "*scale*"], ["a.weight", "b.weight", "b.bias"]),
    ],
)
def test_scales_are_selected_with_their_weight(ckpt, flags, names):
    extras = {"a.input_scale": tensor("F32", [1]), "b.bias": tensor("F32", [8])}
    write(fp8(module="a") | gptq(module="b") | extras)
    assert list(ckpt.tensors("in", *FLAG, *flags)) == names


def test_an_adapter_is_left_out_with_its_quantized_weight(ckpt):
    pair = {"lora_A": tensor("F32", [1, 8], 1), "lora_B": tensor("F32", [8, 1], 100)}
    write({f"base_model.model.{m}.{n}.weight": each for m in "ab" for n, each in pair.items()})
    Path("in").rename("adapter")
    Path("adapter/model.safetensors").rename("adapter/adapter_model.safetensors")
    Path("adapter/adapter_config.json").write_text('{"peft_type": "LORA", "r": 1, "lora_alpha": 1}')
    write(gptq(module="a") | gptq(module="b"), model_type="llama")
    merged = shown(ckpt, "--lora", "adapter", "--exclude", "b.qweight", name="a.weight")
    assert merged[0] == [92, 93, 94, 95, 92, 94, 96, 98]


def test_an_unknown_scale_goes_only_if_it_is_named(ckpt):
    write(fp8() | {"fc.smooth": tensor("F32", [4])})
    assert "'fc.smooth'" in refusal(ckpt, "--include", "*.weight")
    assert list(ckpt.tensors("in", *FLAG, "--exclude", "*.smooth")) == ["fc.weight"]


@pytest.mark.parametrize(
    ("tensors", "flags", "warns"),
    [
        (fp8(), ["--cast", "bf16"], True),
        (gptq(), ["--cast", "bf16"], True),
        (nf4(), ["--cast", "bf16"], True),
        (fp8(), ["--cast-dtype", "e4m3=bf16"], True),
        (fp8(), ["--cast", "bf16", "--include", "*.weight"], True),
        (fp8(), ["--cast", "norm=bf16"], False),
        (fp8(), ["--cast", "bf16", *FLAG], False),
        (without(fp8(), "fc.weight_scale_inv"), ["--cast", "bf16"], False),
    ],
)
def test_a_cast_of_a_weight_with_scales_warns(ckpt, tensors, flags, warns):
    write(tensors | {"norm": tensor("F32", [4])})
    warnings = ckpt.json("convert", "in", "out.safetensors", *flags)["warnings"]
    assert ["--dequantize" in each["message"] for each in warnings] == [True] * warns


def test_nothing_quantized_is_like_a_pattern_that_matches_nothing(ckpt):
    write(without(fp8(), "fc.weight_scale_inv"))
    assert "--allow-unmatched" in refusal(ckpt)
    report = ckpt.json("convert", "in", "out.safetensors", *FLAG, "--allow-unmatched")
    assert [each["kind"] for each in report["warnings"]] == ["unmatched"]
    assert "floating-point" in ckpt.error("inspect", "in", "--dequantize", "int8")


@pytest.mark.parametrize(("scale", "dtype"), [(1e3, "float16"), (3e38, "float32")])
def test_an_overflow_stops_it(ckpt, scale, dtype):
    write({"weight": tensor("I8", [1, 1], 100), "weight_scale": tensor("F32", [], scale)})
    command = ["convert", "in", "out.safetensors", "--dequantize", dtype]
    assert f"overflows {dtype}" in ckpt.error(*command)
    ckpt(*command, "--allow-overflow")
    assert ckpt.json("inspect", "out.safetensors", "--show", "weight")["value"] == [["inf"]]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        *(({"quant_method": name}, name) for name in ["hqq", "aqlm", "quanto", "torchao", "exl2"]),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "is_marlin_format": True}, "Marlin"),
        ({"quant_method": "gptq", "bits": 5}, "bits"),
        ({"quant_method": "awq", "version": "GEMV"}, "gemv"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "w4a8_awq"),
        ({"quant_method": "compressed-tensors", "format": "marlin-24"}, "marlin-24"),
        ({"quant_method": "compressed-tensors", "sparsity_config": {"format": "x"}}, "sparse"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "rotated"),
        ({"quant_method": "fp8", "weight_block_size": [0, 2]}, "weight_block_size"),
        ({"quant_method": "fp8", "weight_block_size": 2}, "weight_block_size"),
    ],
)
def test_other_configs_are_refused_by_name(ckpt, settings, named):
    write(fp8(), settings)
    assert named in refusal(ckpt)


def named(*names):
    return {f"x.{name}": tensor("U8", [2, 2]) for name in names}


@pytest.mark.parametrize(
    ("tensors", "said"),
    [
        (named("W_q", "zero", "scale"), "HQQ"),
        (named("codes", "codebooks"), "AQLM"),
        (named("weight._data", "weight._scale"), "Quanto"),
        (named("weight", "scales", "biases"), "MLX"),
        (named("B", "s"), "Marlin"),
        (named("weight"), "looks quantized"),
        (named("w_scales"), "there is no 'x.w_blocks'"),
        (named("weight") | {"x.weight_scale": tensor("F32", [1])}, "BitNet"),
        (without(fp8(), "fc.weight"), "there is no 'fc.weight'"),
        (without(fp8(), "fc.weight_scale_inv"), "looks quantized"),
        (fp8() | {"fc.weight": tensor("F16", [4, 4])}, "float16 already"),
        (fp8() | {"fc.weight": tensor("I8", [4, 4])}, "pairs of 4-bit floats"),
        (fp8() | {"fc.v_input.weight": tensor("F32", [4, 4])}, "may bear on its values"),
        (fp8(grid=[5, 2]), "does not fit"),
        (fp8(grid=[2]), "does not fit"),
        (fp8(grid=[0, 2]), "does not fit"),
        (without(gptq(), "fc.qzeros"), "lacks its zero points"),
        (without(gptq(), "fc.qweight"), "there is no 'fc.qweight'"),
        (gptq() | {"fc.g_idx": tensor("I32", [8], 2)}, "names the group 2"),
        (gptq() | {"fc.qzeros": tensor("I32", [2, 3])}, "fit no packing"),
        (gptq() | {"fc.weight": tensor("F32", [8, 8])}, "collide"),
        (without(packed(), "fc.weight_shape"), "lacks its weight_shape"),
        (packed() | {"fc.weight_shape": tensor("I64", [2], [1, 2**62])}, "impossibly large"),
        (packed() | {"fc.weight_shape": tensor("I64", [2], [2, 8])}, "does not fit"),
        (without(nf4(), "fc.weight.absmax"), "lacks its scales"),
        (nf4(blocksize=0), "blocksize"),
        (nf4(blocksize=4), "does not fit"),
        (nf4(shape=[9, 9]), "4 bits for each element"),
    ],
)
def test_nothing_that_looks_quantized_passes(ckpt, tensors, said):
    write(fp8(module="good") | tensors)
    assert said in refusal(ckpt)


@pytest.mark.parametrize("record", range(4))
def test_damage_in_any_part_is_found(ckpt, record):
    write(gptq(), {"quant_method": "gptq"})
    ckpt("convert", "in", "a.pt")
    with zipfile.ZipFile("a.pt") as archive:
        name = next(each for each in archive.namelist() if each.endswith(f"data/{record}"))
        original = archive.read(name)
    data = Path("a.pt").read_bytes()
    at = data.rindex(original)
    Path("a.pt").write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    flags = [*FLAG, "--companions", "in"]
    assert "checksum" in ckpt.error("convert", "a.pt", "out.safetensors", *flags)


@pytest.mark.usefixtures("large_disk")
def test_one_large_weight_stays_inside_the_memory_bound(ckpt):
    items = ["fc.weight=random:e4m3:20000x16400", "fc.weight_scale_inv=random:f32:157x129"]
    ckpt("save", "in/model.safetensors", *items, "--no-sync")
    Path("in/config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    flags = ["--dequantize", "bf16"]
    ckpt.bounded("convert", "in", "out.safetensors", *flags, "--no-sync", "--threads", "32")
    ckpt.bounded("verify", "in", "out.safetensors", *flags, "--threads", "3")


def test_the_weights_own_config_counts_beside_other_companions_and_in_a_pipeline(ckpt):
    Path("s.raw").write_bytes(struct.pack("<2f", 1, 2))
    items = ["fc.weight=ones:e4m3:1x8", "fc.weight_scale_inv=s.raw:f32:1x2"]
    ckpt("save", "pipe/text/model.safetensors", *items)
    settings = {"quant_method": "fp8", "weight_block_size": [6, 6]}
    Path("pipe/text/config.json").write_text(json.dumps({"quantization_config": settings}))
    Path("pipe/model_index.json").write_text('{"text": ["transformers", "Model"]}')
    Path("plain").mkdir()
    Path("plain/config.json").write_text("{}")
    for source, name in (
        (["pipe/text", "--companions", "plain"], "fc.weight"),
        (["pipe"], "text.fc.weight"),
    ):
        found = ckpt.json("inspect", *source, "--dequantize", "f32", "--show", name)["value"]
        assert found == [[1] * 6 + [2] * 2]
