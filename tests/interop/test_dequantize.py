"""--dequantize, judged by each scheme's producer. These run in the torch environment."""

import copy
import json
from pathlib import Path

import packers
import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
nn = torch.nn

TOKENS = torch.arange(12).reshape(2, 6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def write(tensors, quantization=None, **config):
    Path("in").mkdir(exist_ok=True)
    own = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    safetensors.save_file(own, "in/model.safetensors")
    if quantization:
        config["quantization_config"] = quantization
    if config:
        Path("in/config.json").write_text(json.dumps(config))


def dequantized(ckpt, source="in", dtype="f32"):
    ckpt("convert", source, "out.safetensors", "--dequantize", dtype, "--force", "--verify")
    return {name: each.clone() for name, each in safetensors.load_file("out.safetensors").items()}


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def tiny_llama(transformers):
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config).eval()


def tiny_gpt2(transformers):
    config = transformers.GPT2Config(
        vocab_size=32, n_embd=64, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config).eval()


def plain_model(ckpt, transformers, dtype="f32"):
    """The folder `in`, dequantized and loaded as a plain model."""
    ckpt("convert", "in", "out", "--to", "hf", "--dequantize", dtype, "--cast", dtype)
    assert "quantization_config" not in Path("out/config.json").read_text()
    model, info = transformers.AutoModelForCausalLM.from_pretrained("out", output_loading_info=True)
    assert not any(info.values()), info
    return model


# torch


def test_torchs_tensors(ckpt):
    x = torch.randn(5, 7, 3)
    tensors = {}
    for dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4):
        tensors[f"whole {dtype}"] = torch.quantize_per_tensor(x, 0.1, 2, dtype)
    for axis, size in enumerate(x.shape):
        scales, zeros = torch.rand(size, dtype=torch.float64) / 9, torch.randint(0, 9, (size,))
        tensors[f"axis {axis}"] = torch.quantize_per_channel(x, scales, zeros, axis, torch.qint8)
    for dtype in (torch.quint8, torch.quint4x2):
        scales, zeros = torch.rand(6), torch.rand(6) * 9
        rows = torch.randn(6, 4)
        tensors[f"floats {dtype}"] = torch.quantize_per_channel(rows, scales, zeros, 0, dtype)
    tensors["view"] = tensors["whole torch.qint8"][1:].transpose(0, 2)
    tensors["tied"] = tensors["axis 0"]
    torch.save(tensors, "a.pt")
    expected = {name: tensor.dequantize() for name, tensor in tensors.items()}
    assert_same(dequantized(ckpt, "a.pt"), expected)
    assert_same(dequantized(ckpt, "a.pt", "bf16"), {n: t.bfloat16() for n, t in expected.items()})
    ckpt("convert", "a.pt", "b.pt", "--dequantize", "f32")
    loaded = torch.load("b.pt")
    assert_same(loaded, expected)
    assert loaded["tied"].data_ptr() == loaded["axis 0"].data_ptr()


@pytest.mark.parametrize("flags", [[], ["--tensors-only"]])
@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_a_dynamically_quantized_model_loads_as_the_plain_one(ckpt, dtype, flags):
    quantization = torch.ao.quantization
    net = nn.Sequential(nn.Embedding(12, 8), nn.Linear(8, 6), nn.Linear(6, 4, bias=False))
    layers = {
        nn.Embedding: quantization.float_qparams_weight_only_qconfig,
        nn.Linear: quantization.default_dynamic_qconfig
        if dtype == torch.qint8
        else quantization.float16_dynamic_qconfig,
    }
    small = quantization.quantize_dynamic(net, layers)
    torch.save({"model": small.state_dict(), "epoch": 3}, "a.pt")
    ckpt("convert", "a.pt", "b.pt", "--dequantize", "f32", "--root", "model", *flags)
    net.load_state_dict(torch.load("b.pt"))
    for plain, packed in zip(net, small):
        assert_same(plain.weight.data, packed.weight().dequantize())
    torch.testing.assert_close(net(TOKENS), small(TOKENS), atol=0.03, rtol=0)
    for pattern, names in [("model.1.weight", ["model.1.weight"]), ("*.1.*", None)]:
        found = ckpt.tensors("a.pt", "--dequantize", "f32", "--include", pattern, *flags)
        assert list(found) == (names or ["model.1.weight", "model.1.bias"])
    found = ckpt.tensors("a.pt", "--dequantize", "f32", "--exclude", "model.1.weight", *flags)
    assert list(found) == ["model.0.weight", "model.1.bias", "model.2.weight"]


def test_a_statically_quantized_model_loads_as_the_plain_one(ckpt):
    quantization = torch.ao.quantization
    layers = [nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 4)]
    net = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    x = torch.randn(8, 2, 4, 4)
    small = copy.deepcopy(net)
    small.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    quantization.prepare(small, inplace=True)(x)
    quantization.convert(small, inplace=True)
    torch.save(small.state_dict(), "a.pt")
    ckpt("convert", "a.pt", "b.pt", "--dequantize", "f32")
    net.load_state_dict(torch.load("b.pt"))
    assert_same(net[1].weight.data, small[1].weight().dequantize())
    torch.testing.assert_close(net(x), small(x), atol=0.05, rtol=0)


def test_what_only_torch_can_unpack_is_refused(ckpt):
    quantize = torch.ao.quantization.quantize_dynamic
    torch.save(quantize(nn.Sequential(nn.LSTM(4, 4))).state_dict(), "lstm.pt")
    assert "recurrent layers" in ckpt.error("inspect", "lstm.pt", "--dequantize", "f32")
    torch.save(quantize(nn.Sequential(nn.Linear(4, 4))), "whole.pt")
    assert "pickled object" in ckpt.error("inspect", "whole.pt", "--dequantize", "f32")


# FP8 and MXFP4, as transformers reads them


def fp8(*shape):
    return (torch.randn(shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_layouts_of_fp8(ckpt, transformers, dtype):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    exponents = random_bytes(6, 4, low=120, high=130)
    fp4 = random_bytes(6, 64)
    pairs = {
        "blocks.weight": (fp8(256, 384), torch.rand(2, 3)),
        "whole.weight": (fp8(9, 7), torch.rand(())),
        "mx.weight": (fp8(6, 128), exponents),
        "e8m0.weight": (fp8(6, 128), exponents.view(torch.float8_e8m0fnu)),
        "fp4.weight": (fp4.view(torch.int8), exponents),
        "float4.weight": (fp4.view(torch.float4_e2m1fn_x2), exponents),
        "experts.down_proj": (fp8(3, 256, 256), torch.rand(3, 2, 2).bfloat16()),
        "experts.gate_up_proj": (fp8(3, 64, 256), torch.rand(3, 2, 2)),
    }
    tensors = {"blocks.activation_scale": torch.rand(())}
    tensors["experts.down_proj_activation_scale"] = torch.rand(3)
    for name, (values, scales) in pairs.items():
        tensors |= {name: values, f"{name}_scale_inv": scales}
    write(tensors, {"quant_method": "fp8", "weight_block_size": [128, 128]})
    judge = Fp8Dequantize(None)._dequantize_one
    expected = {name: judge(*pair, getattr(torch, dtype)) for name, pair in pairs.items()}
    assert_same(dequantized(ckpt, dtype=dtype), expected)


def test_an_fp8_model_gives_the_same_outputs(ckpt, transformers):
    model = tiny_llama(transformers)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        rows, columns = tensors[name].shape
        tensors[name] = fp8(rows, columns)
        tensors[f"{name}_scale_inv"] = torch.rand(rows // 32, columns // 16) / 1000
    settings = {"quant_method": "fp8", "weight_block_size": [32, 16]}
    write(tensors, settings, **model.config.to_dict())
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        "in",
        dtype=torch.float32,
        quantization_config=transformers.FineGrainedFP8Config(dequantize=True),
    )
    assert_same(plain_model(ckpt, transformers)(TOKENS).logits, theirs(TOKENS).logits)


def test_an_mxfp4_model_gives_the_same_outputs(ckpt, transformers):
    config = transformers.GptOssConfig(
        vocab_size=32,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        num_local_experts=4,
        num_experts_per_tok=2,
    )
    tensors = transformers.GptOssForCausalLM(config).bfloat16().state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = random_bytes(experts, outputs, inputs // 32, 16)
        tensors[f"{name}_scales"] = random_bytes(experts, outputs, inputs // 32, low=119, high=123)
    write(tensors, {"quant_method": "mxfp4"}, **config.to_dict())
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        "in", dtype=torch.bfloat16, quantization_config=transformers.Mxfp4Config(dequantize=True)
    )
    assert_same(plain_model(ckpt, transformers, "bf16")(TOKENS).logits, theirs(TOKENS).logits)


def test_mxfp4_experts_that_are_too_large_to_swap_in_memory(ckpt, transformers):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = random_bytes(2, 1100, 33, 16), random_bytes(2, 1100, 33, low=90, high=160)
    write({"w_blocks": blocks, "w_scales": scales})
    assert_same(dequantized(ckpt, dtype="bf16"), {"w": convert_moe_packed_tensors(blocks, scales)})


# compressed-tensors

SCHEMES = {
    "float-quantized": [
        {"type": "float", "strategy": "tensor"},
        {"type": "float", "strategy": "channel"},
        {"type": "float", "strategy": "block", "block_structure": [32, 128]},
    ],
    "int-quantized": [
        {"strategy": "channel"},
        {"strategy": "tensor", "symmetric": False},
        {"strategy": "group", "group_size": 48, "symmetric": False},
    ],
    "pack-quantized": [
        {"num_bits": 4, "strategy": "channel", "symmetric": False},
        {"num_bits": 4, "strategy": "tensor", "symmetric": False},
        {"num_bits": 4, "group_size": 32},
        *({"num_bits": bits, "group_size": 48, "symmetric": False} for bits in range(1, 9)),
    ],
    "nvfp4-pack-quantized": [
        {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
    ],
    "mxfp4-pack-quantized": [
        {"type": "float", "num_bits": 4, "group_size": 32, "scale_dtype": torch.uint8}
    ],
    "mxfp8-quantized": [{"type": "float", "group_size": 32, "scale_dtype": torch.uint8}],
}


def compress(layout, arguments, shape):
    """A layer's tensors, its weight as compressed-tensors reads them, and its config."""
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    weights = QuantizationArgs(**arguments)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights, format=layout)
    *stack, rows, columns = shape
    block = weights.block_structure or [1, weights.group_size or columns]
    grid = [*stack, -(-rows // block[0]), -(-columns // block[1])]
    grid = [1] if weights.strategy == "tensor" else grid
    layer = {"weight": torch.randn(shape), "weight_scale": torch.rand(grid) / 4 + 0.1}
    if not weights.symmetric:
        half = 2 ** min(weights.num_bits - 1, 3)
        layer["weight_zero_point"] = torch.randint(-half, half, grid, dtype=torch.int8)
    if weights.strategy == "tensor_group":
        layer["weight_global_scale"] = torch.tensor([0.7])
    compressor = BaseCompressor.get_value_from_registry(layout)
    layer = compressor.compress(layer, scheme)
    return layer, compressor.decompress(layer, scheme)["weight"], scheme.model_dump(mode="json")


@pytest.mark.parametrize("layout", SCHEMES)
def test_the_layouts_of_compressed_tensors(ckpt, layout):
    cases = [(arguments, (50, 288)) for arguments in SCHEMES[layout]]
    if layout == "pack-quantized":
        cases.append(({"num_bits": 3, "group_size": 48, "symmetric": False}, (3, 50, 288)))
        cases.append(({"num_bits": 5, "strategy": "channel"}, (7, 45)))
    tensors, expected, groups = {}, {}, {}
    for i, (arguments, shape) in enumerate(cases):
        layer, expected[f"{i}.weight"], groups[str(i)] = compress(layout, arguments, shape)
        tensors |= {f"{i}.{name}": tensor for name, tensor in layer.items()}
    write(tensors, {"quant_method": "compressed-tensors", "config_groups": groups})
    dtype = str(expected["0.weight"].dtype).removeprefix("torch.")
    assert_same(dequantized(ckpt, dtype=dtype), expected)


def test_modelopts_nvfp4(ckpt):
    layout = "nvfp4-pack-quantized"
    layer, _, scheme = compress(layout, SCHEMES[layout][0], (50, 288))
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.entrypoints.convert import ModelOptNvfp4Converter
    from compressed_tensors.quantization import QuantizationScheme

    tensors = {
        "fc.weight": layer["weight_packed"],
        "fc.weight_scale": layer["weight_scale"],
        "fc.weight_scale_2": torch.tensor(0.25),
        "fc.input_scale": torch.tensor(3.0),
    }
    write(tensors, {"quant_method": "modelopt", "quant_algo": "NVFP4"})
    converted = ModelOptNvfp4Converter(targets=["fc"]).process(dict(tensors))
    expected = BaseCompressor.get_value_from_registry(layout).decompress(
        {name.removeprefix("fc."): tensor for name, tensor in converted.items()},
        QuantizationScheme(**scheme),
    )
    assert_same(dequantized(ckpt, dtype="bf16"), {"fc.weight": expected["weight"]})


def test_a_compressed_model_gives_the_same_outputs(ckpt, transformers):
    model = tiny_llama(transformers)
    tensors = model.state_dict()
    arguments = {"num_bits": 4, "group_size": 32, "symmetric": False}
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        layer, _, scheme = compress("pack-quantized", arguments, tensors.pop(name).shape)
        tensors |= {name.removesuffix("weight") + part: each for part, each in layer.items()}
    settings = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme},
        "ignore": ["lm_head"],
    }
    write(tensors, settings, **model.config.to_dict())
    theirs = transformers.AutoModelForCausalLM.from_pretrained("in", dtype=torch.float32)
    assert_same(plain_model(ckpt, transformers)(TOKENS).logits, theirs(TOKENS).logits)


# bitsandbytes


def test_the_layouts_of_bitsandbytes(ckpt):
    bnb = pytest.importorskip("bitsandbytes").functional
    cases = {
        "nf4": ((50, 64), {"quant_type": "nf4"}),
        "fp4": ((50, 64), {"quant_type": "fp4", "blocksize": 128}),
        "odd": ((7, 45), {"quant_type": "nf4"}),
        "nested": ((300, 128), {"quant_type": "nf4", "compress_statistics": True}),
        "stored": ((50, 64), {"quant_type": "nf4", "quant_storage": torch.bfloat16}),
    }
    tensors, expected = {}, {}
    for name, (shape, options) in cases.items():
        tensors[f"{name}.weight"], state = bnb.quantize_4bit(torch.randn(shape), **options)
        tensors |= {f"{name}.weight.{key}": part for key, part in state.as_dict(True).items()}
        expected[f"{name}.weight"] = bnb.dequantize_4bit(tensors[f"{name}.weight"], state)
    values, scales, _ = bnb.int8_vectorwise_quant(torch.randn(50, 64).half())
    tensors |= {"int8.weight": values, "int8.SCB": scales}
    tensors["int8.weight_format"] = torch.tensor(0, dtype=torch.uint8)
    expected["int8.weight"] = bnb.int8_vectorwise_dequant(values, scales)
    write(tensors)
    found = dequantized(ckpt)
    # Its own table of FP4 values has fewer digits in one place than in another.
    torch.testing.assert_close(found.pop("fp4.weight"), expected.pop("fp4.weight"))
    assert_same(found, expected)


@pytest.mark.parametrize("bits", [4, 8])
def test_gpt2_from_bitsandbytes_gives_the_same_outputs(ckpt, transformers, bits):
    pytest.importorskip("bitsandbytes")
    tiny_gpt2(transformers).save_pretrained("plain")
    settings = transformers.BitsAndBytesConfig(
        **{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        "plain", quantization_config=settings, device_map="cpu"
    )
    theirs.save_pretrained("in")
    # Its kernels round the activations.
    torch.testing.assert_close(
        plain_model(ckpt, transformers)(TOKENS).logits, theirs(TOKENS).logits, atol=0.01, rtol=0
    )


# GPTQ and AWQ


def gptq_layer(layer, bits, group_size, shuffled=False):
    """Gives `layer` weights that fit in so many bits, and returns it as AutoGPTQ packs it."""
    is_linear = isinstance(layer, nn.Linear)
    outputs, inputs = layer.weight.shape if is_linear else layer.weight.T.shape
    module = packers.load("auto_gptq.nn_modules.qlinear.qlinear_cuda")
    packed = module.QuantLinear(bits, group_size, inputs, outputs, layer.bias is not None)
    groups = packed.g_idx[torch.randperm(inputs)] if shuffled else packed.g_idx
    scales = torch.rand(packed.scales.T.shape) / 2**bits / 8 + 1e-4
    zeros = torch.randint(1, 2**bits, scales.shape).float()
    weight = (torch.randint(0, 2**bits, (outputs, inputs)) - zeros[:, groups]) * scales[:, groups]
    layer.weight.data = weight if is_linear else weight.T
    packed.pack(layer, scales, zeros, groups)
    return packed


@pytest.mark.usefixtures("transformers")
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("group_size", "shuffled"), [(64, False), (64, True), (-1, False)])
def test_gptq(ckpt, bits, group_size, shuffled):
    packed = gptq_layer(nn.Linear(160, 96, bias=False), bits, group_size, shuffled)
    expected = {"fc.weight": packed(torch.eye(160)).T}
    tensors = packed.state_dict(prefix="fc.")
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size}
    write(tensors, settings | {"desc_act": shuffled})
    assert_same(dequantized(ckpt), expected)
    if not shuffled:
        del tensors["fc.g_idx"]
        write(tensors, settings)
        assert_same(dequantized(ckpt), expected)


@pytest.mark.parametrize("make", [tiny_llama, tiny_gpt2])
def test_a_gptq_model_gives_the_same_outputs(ckpt, transformers, make):
    model = make(transformers)
    for name, layer in list(model.named_modules()):
        if name.endswith(("_proj", "c_attn", "c_fc")):
            model.set_submodule(name, gptq_layer(layer, 4, 32, shuffled=True))
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    write(model.state_dict(), settings, **model.config.to_dict())
    torch.testing.assert_close(plain_model(ckpt, transformers)(TOKENS).logits, model(TOKENS).logits)


def awq_layer(kind, inputs, outputs, group_size):
    layer = getattr(packers.load(f"awq.modules.linear.{kind}"), f"WQLinear_{kind.upper()}")
    packed = layer(4, group_size, inputs, outputs, False, "cpu")
    for words in (packed.qweight, packed.qzeros):
        words.random_(-(2**31), 2**31)
    packed.scales.uniform_(0, 0.01)
    return packed


def test_awq(ckpt):
    unpack = packers.load("awq.utils.packing_utils").dequantize_gemm
    tensors, expected = {}, {}
    for name, sizes in {"small": (96, 40, 48), "large": (1056, 1000, 48)}.items():
        packed = awq_layer("gemm", *sizes)
        tensors |= packed.state_dict(prefix=f"{name}.")
        expected[f"{name}.weight"] = unpack(packed.qweight, packed.qzeros, packed.scales, 4, 48).T
    write(tensors)
    assert_same(dequantized(ckpt, dtype="f16"), expected)
    write(tensors, {"quant_method": "awq", "bits": 4, "group_size": 48, "version": "GEMM"})
    assert_same(dequantized(ckpt, dtype="f16"), expected)


def test_awqs_gemv_layout_is_refused_without_a_config_too(ckpt):
    write(awq_layer("gemv", 256, 256, 128).state_dict(prefix="fc."))
    assert "gemv" in ckpt.error("inspect", "in", "--dequantize", "f16")
