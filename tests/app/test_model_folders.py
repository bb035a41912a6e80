"""Folders of transformers, PEFT, diffusers and PaddleNLP: what is read, and what `hf` writes."""

import json
import os
import shutil
from pathlib import Path

import pytest
from test_manual import ckpt_on_the_path, commands_of, exit_code_for, run_in_shell  # noqa: F401

EMBEDDING = "model.embed_tokens.weight"
LLAMA = {"model_type": "llama", "dtype": "float32", "vocab_size": 9, "tie_word_embeddings": True}
PADDLENLP = {"model_type": "bert", "paddlenlp_version": None}
UNET = {"_class_name": "UNet2DModel", "_diffusers_version": "0.43.0"}
ADAPTER = "base_model.model.q.lora_A.weight"


def write(path, content=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def read(path):
    return json.loads(Path(path).read_text())


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def said(document, kind):
    return " ".join(each["message"] for each in document["warnings"] if each["kind"] == kind)


def weights(ckpt, path, name):
    """Writes a file or an index of that name, whose one tensor is `name`."""
    path = Path(path)
    kind = {".bin": "torch", ".pdparams": "paddle"}.get(path.suffix, "safetensors")
    if path.suffix == ".json":
        suffix = next(each for each in (".safetensors", ".bin", ".pdparams") if each in path.name)
        weights(ckpt, path.with_name(f"part_{name}{suffix}"), name)
        write(path, {"weight_map": {name: f"part_{name}{suffix}"}})
    else:
        ckpt("save", path, f"{name}=ones:f32:2x2", "--to", kind, "--no-sync")


def model(ckpt, folder="m", *items, file="model.safetensors", **config):
    layers = [f"{EMBEDDING}=ones:f32:9x4", "model.q.weight=random:f32:4x4", *items]
    ckpt("save", f"{folder}/{file}", *layers, "--no-sync")
    write(f"{folder}/config.json", {**LLAMA, **config})


def to_hf(ckpt, *flags, source="m", target="out"):
    return ckpt.json("convert", source, target, "--to", "hf", "--no-sync", "--verify", *flags)


def refusal(ckpt, *flags, source="m"):
    error = ckpt.error("convert", source, "refused", "--to", "hf", *flags)
    assert not os.path.exists("refused")
    return error


@pytest.fixture
def pipeline(ckpt):
    index = {
        "_class_name": "Pipeline",
        "unet": ["diffusers", "UNet2DModel"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "scheduler": ["diffusers", "DDIMScheduler"],
        "safety_checker": [None, None],
    }
    write("pipe/model_index.json", index)
    write("pipe/unet/config.json", UNET)
    write("pipe/text_encoder/config.json", {"model_type": "clip", "dtype": "float32"})
    write("pipe/scheduler/scheduler_config.json", {})
    write("pipe/scheduler/more/deeper/notes.txt")
    weights(ckpt, "pipe/unet/diffusion_pytorch_model.bin", "plain")
    weights(ckpt, "pipe/unet/diffusion_pytorch_model.fp16.safetensors", "half")
    weights(ckpt, "pipe/text_encoder/model.safetensors", "text")
    weights(ckpt, "pipe/all-in-one.safetensors", "all")


@pytest.mark.parametrize(
    ("config_file", "config", "order"),
    [
        (
            "config.json",
            LLAMA,
            "model.safetensors model.safetensors.index.json pytorch_model.bin "
            "pytorch_model.bin.index.json",
        ),
        ("adapter_config.json", {}, "adapter_model.safetensors adapter_model.bin"),
        (
            "config.json",
            UNET,
            "diffusion_pytorch_model.safetensors.index.json diffusion_pytorch_model.safetensors "
            "diffusion_pytorch_model.bin",
        ),
        (
            "config.json",
            PADDLENLP,
            "model.safetensors.index.json model.safetensors model_state.pdparams.index.json "
            "model_state.pdparams pytorch_model.bin.index.json pytorch_model.bin",
        ),
    ],
)
def test_a_folder_gives_the_weights_that_its_loader_takes(ckpt, config_file, config, order):
    write(f"m/{config_file}", config)
    names = order.split()
    for number, name in enumerate(names):
        weights(ckpt, f"m/{name}", f"w{number}")
    for number, name in enumerate(names):
        listing = ckpt.json("inspect", "m")
        assert [each["name"] for each in listing["tensors"]] == [f"w{number}"]
        hidden = said(listing, "several-checkpoints")
        assert names[number + 1] in hidden if name != names[-1] else not hidden
        os.remove(f"m/{name}")


def test_the_config_can_name_the_weights(ckpt):
    write("m/config.json", {**LLAMA, "transformers_weights": "own.safetensors"})
    assert "'own.safetensors', which are not in the folder" in ckpt.error("inspect", "m")
    weights(ckpt, "m/model.safetensors", "stale")
    assert "the config names" in said(ckpt.json("inspect", "m"), "several-checkpoints")
    weights(ckpt, "m/own.safetensors", "meant")
    to_hf(ckpt)
    assert list(ckpt.tensors("out")) == ["meant"]
    assert (files("out"), read("out/config.json")) == (["config.json", "model.safetensors"], LLAMA)
    write("m/config.json", {"transformers_weights": "../out/model.safetensors"})
    assert list(ckpt.tensors("m")) == ["stale"]


def test_a_config_that_cannot_be_read_stops_only_hf(ckpt):
    model(ckpt)
    write("m/config.json", "{broken")
    assert ckpt.json("inspect", "m")["format"] == "safetensors"
    trips = ckpt.json("verify", "m", "--roundtrip", "all")["roundtrips"]
    assert {each["format"]: each["status"] for each in trips}["hf"] == "skipped"
    assert "m/config.json" in refusal(ckpt)
    write("m/config.json", LLAMA)
    ckpt("verify", "m", "--roundtrip", "hf")


@pytest.mark.parametrize(
    "file",
    [
        "diffusion_pytorch_model.fp16.safetensors",
        "diffusion_pytorch_model.fp16.bin",
        "diffusion_pytorch_model.safetensors.index.fp16.json",
        "diffusion_pytorch_model.safetensors.fp16.index.json",
    ],
)
def test_a_variant_is_read_on_request_and_written_under_the_plain_name(ckpt, file):
    write("m/config.json", UNET)
    weights(ckpt, "m/diffusion_pytorch_model.ema.safetensors", "ema")
    assert "only as the variant 'ema'; use --variant ema" in ckpt.error("inspect", "m")
    ckpt("verify", "m")
    weights(ckpt, "m/diffusion_pytorch_model.safetensors", "plain")
    weights(ckpt, f"m/{file}", "half")
    assert list(ckpt.tensors("m")) == ["plain"]
    assert "'ema', 'fp16'; did you mean 'fp16'?" in ckpt.error("inspect", "m", "--variant", "f16")
    to_hf(ckpt, "--variant", "fp16")
    assert files("out") == ["config.json", "diffusion_pytorch_model.safetensors"]
    assert list(ckpt.tensors("out")) == ["half"]
    ckpt("verify", "m", "out", "--variant", "fp16")
    ckpt("verify", "m", "m", "--variant", "fp16")
    ckpt("verify", "m", "out", code=1)


def test_no_flag_of_model_folders_is_ignored(ckpt):
    model(ckpt)
    assert "has no variants" in ckpt.error("inspect", "m", "--variant", "fp16")
    assert "this is not one" in ckpt.error("inspect", "m/model.safetensors", "--variant", "fp16")
    assert "no item" in ckpt.error("save", "a.pt", "w=ones:f32:1", "--variant", "fp16")
    assert "--config is for hf" in ckpt.error("convert", "m", "a.pt", "--config", "a=1")
    assert "none of this name" in refusal(ckpt, "--companions", "nowhere")
    assert "--to hf" in ckpt("convert", "m", "a.pt", "--companions", "m", code=None).stderr


def test_the_parts_of_paddlenlp_ranks_are_no_model_until_they_are_merged(ckpt):
    write("m/config.json", {**PADDLENLP, "tensor_parallel_degree": 2})
    for rank in (0, 1):
        weights(ckpt, f"m/model_state.tp0{rank}.pdparams", "w")
    assert "the ranks 'tp00', 'tp01'" in ckpt.error("inspect", "m")
    assert said(ckpt.json("inspect", "m", "--variant", "tp01"), "one-rank")
    assert "one rank's part" in refusal(ckpt, "--variant", "tp01")
    parts, merge = "m/model_state.tp0{rank}.pdparams", ["--ranks", "2", "--split", "w=0"]
    assert "--config tensor_parallel_degree=1" in refusal(ckpt, *merge, source=parts)
    to_hf(ckpt, *merge, "--config", "tensor_parallel_degree=1", source=parts)
    listing = ckpt.json("inspect", "out")
    assert (listing["metadata"], listing["tensors"][0]["shape"]) == ({"format": "np"}, [4, 2])


def test_paddlenlp_gets_bfloat16_as_uint16(ckpt):
    write("m/config.json", {"model_type": "bert", "dtype": "float32"})
    weights(ckpt, "m/model_state.pdparams", "w")
    assert "uint16" in said(to_hf(ckpt, "--cast", "bf16"), "stored-form")
    assert ckpt.tensors("out") == {"w": ("uint16", [2, 2])}
    assert read("out/config.json") == {**PADDLENLP, "dtype": "bfloat16"}
    ckpt("verify", "m", "out", "--cast", "bf16")
    ckpt("verify", "m", "out", "--cast", "f16", code=1)


def test_a_mixture_of_dtypes_loads_as_it_did_or_as_it_was_dequantized(ckpt):
    model(ckpt, "mixed", "big.weight=ones:bf16:99x99")
    to_hf(ckpt, source="mixed")
    assert read("out/config.json") == LLAMA
    layer = ["k.weight=ones:float8_e4m3fn:2x2", "k.weight_scale_inv=ones:f32:1x1"]
    scheme = {"quant_method": "fp8", "weight_block_size": [2, 2]}
    model(ckpt, "m", *layer, quantization_config=scheme)
    assert to_hf(ckpt, "--dequantize", "bf16", "--force")["warnings"] == []
    assert read("out/config.json") == {**LLAMA, "dtype": "bfloat16"}


def test_memory_stays_bounded_for_many_tensors(ckpt):
    items = {f"model.layers.{number}.weight": "ones:f32:1" for number in range(30_000)}
    write("items.json", items)
    model(ckpt, "m", "lm_head.weight=ones:f32:9x4", "--items", "items.json")
    flags = ["--to", "hf", "--max-shard-size", "50KB", "--verify", "--no-sync"]
    ckpt.bounded("convert", "m", "out", *flags, tensors=len(items))


def test_weights_of_the_other_framework_need_a_preset(ckpt):
    model(ckpt, transformers_version="5.0.0")
    ckpt("convert", "m", "a.pdparams")
    assert "--preset paddle-to-torch" in refusal(ckpt, "--companions", "m", source="a.pdparams")
    to_hf(ckpt, "--companions", "m", "--preset", "none", source="a.pdparams")
    assert ckpt.json("inspect", "out")["metadata"] == {"format": "pt"}


@pytest.mark.usefixtures("pipeline")
def test_a_pipeline_is_its_components_and_is_written_back_as_one(ckpt):
    assert list(ckpt.tensors("pipe")) == ["unet.plain", "text_encoder.text"]
    assert list(ckpt.tensors("pipe", "--root", "unet")) == ["plain"]
    assert "the folder has 'fp16'" in ckpt.error("inspect", "pipe", "--variant", "ema")
    flags = ["--variant", "fp16", "--cast", "bf16"]
    report = to_hf(ckpt, *flags, "--config", "unet.sample_size=8", source="pipe")
    assert "all-in-one.safetensors" in said(report, "left-behind")
    assert files("out") == [
        "model_index.json",
        "scheduler/more/deeper/notes.txt",
        "scheduler/scheduler_config.json",
        "text_encoder/config.json",
        "text_encoder/model.safetensors",
        "unet/config.json",
        "unet/diffusion_pytorch_model.safetensors",
    ]
    assert read("out/unet/config.json") == {**UNET, "sample_size": 8}
    assert read("out/text_encoder/config.json")["dtype"] == "bfloat16"
    ckpt("verify", "pipe", "out", *flags)
    old = files("pipe")
    to_hf(ckpt, "--force", source="pipe", target="pipe")
    assert files("pipe") == sorted([*old, "unet/diffusion_pytorch_model.safetensors"])


@pytest.mark.usefixtures("pipeline")
def test_a_pipeline_needs_every_component_that_it_names(ckpt):
    without = ["--exclude", "text_encoder"]
    assert "'text_encoder' would have no weights" in refusal(ckpt, *without, source="pipe")
    assert "belongs to no component" in refusal(ckpt, "--root", "unet", source="pipe")
    assert "'unte'" in refusal(ckpt, "--config", "unte.a=1", source="pipe")
    to_hf(ckpt, *without, "--config", "text_encoder=[null,null]", source="pipe")
    assert not os.path.exists("out/text_encoder")
    os.remove("pipe/text_encoder/model.safetensors")
    assert "text_encoder" in said(ckpt.json("inspect", "pipe"), "missing-component")
    write("pipe/text_encoder/model.safetensors", "version https://git-lfs.github.com/spec/v1\n")
    assert "LFS" in str(ckpt.json("verify", "pipe", code=1)["findings"])
    write("pipe/model_index.json", {"../out/unet": ["diffusers", "UNet2DModel"]})
    assert "no folder's name" in ckpt.error("inspect", "pipe")


def test_companions_are_all_but_weights_state_and_hidden_files(ckpt):
    model(ckpt)
    taken = [
        "1_Pooling/config.json",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
        "README.md",
        "additional_chat_templates/tools.jinja",
        "modeling_mine.py",
        "odd.tiktoken",
        "tokenizer.model",
    ]
    left = [
        ".gitattributes",
        "2_Dense/pytorch_model.bin",
        "adapter_config.json",
        "checkpoint-5/config.json",
        "model.safetensors.index.fp16.json",
        "onnx/config.json",
        "onnx/model.onnx",
        "optimizer.pt",
        "quantize_config.json",
        "rng_state_0.pth",
        "tf_model.h5",
        "trainer_state.json",
        "training_args.bin",
    ]
    for name in taken + left:
        write(f"m/{name}", name)
    write("m/modules.json", [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}])
    os.symlink("..", "m/up")
    os.mkfifo("m/pipe")
    named = said(to_hf(ckpt), "left-behind")
    assert files("out") == sorted([*taken, "config.json", "model.safetensors", "modules.json"])
    assert all(Path("out", name).read_text() == name for name in taken)
    assert [name for name in [*left, "up", "pipe"] if name.split("/")[0] not in named] == []
    os.symlink("gone", "m/tokenizer.json")
    assert "m/tokenizer.json: this link leads nowhere" in refusal(ckpt)


def test_links_of_a_hub_cache_become_files_in_constant_memory(ckpt):
    model(ckpt, "blobs")
    with open("blobs/tokenizer.model", "wb") as file:
        file.truncate(100 << 20)
    os.mkdir("snapshot")
    for name in files("blobs"):
        os.symlink(f"../blobs/{name}", f"snapshot/{name}")
    ckpt.bounded("convert", "snapshot", "out", "--to", "hf", "--no-sync")
    assert not any(path.is_symlink() for path in Path("out").iterdir())
    assert os.path.getsize("out/tokenizer.model") == 100 << 20


def test_a_config_goes_only_with_weights_that_are_named_for_it(ckpt):
    model(ckpt)
    ckpt("convert", "m", "a.pt")
    shutil.copy("a.pt", "m/other.pt")
    assert "the source has none; use --companions DIR" in refusal(ckpt, source="a.pt")
    assert "another model's; use --companions m" in refusal(ckpt, source="m/other.pt")
    assert "'.' has none" in refusal(ckpt, "--companions", ".")
    to_hf(ckpt, source="m/model.safetensors", target="one")
    to_hf(ckpt, "--companions", "m", source="a.pt", target="two")
    ckpt("verify", "a.pt", "two", "--companions", "m")
    ckpt("save", "three", "m", "extra=ones:f32:1", "--to", "hf")
    ckpt("save", "four", "w=ones:f32:1", "--to", "hf", "--companions", "m")
    for folder in ("one", "two", "three", "four"):
        assert Path(folder, "config.json").read_bytes() == Path("m/config.json").read_bytes()


def test_an_adapter_keeps_its_own_names(ckpt):
    write("m/adapter_config.json", {"r": 2})
    ckpt("save", "m/adapter_model.bin", f"{ADAPTER}=ones:f32:2x4", f"{ADAPTER}2=ones:f32:2x4")
    to_hf(ckpt, "--cast", "f16", "--config", "lora_alpha=4")
    assert files("out") == ["adapter_config.json", "adapter_model.safetensors"]
    assert read("out/adapter_config.json") == {"r": 2, "lora_alpha": 4}
    assert "only from one file" in refusal(ckpt, "--max-shard-size", "1B")
    model(ckpt, "base")
    assert "not that adapter's tensors" in refusal(ckpt, "--companions", "m", source="base")
    assert "as PEFT names it" in refusal(ckpt, "--companions", "base")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"dtype": "bfloat16"}),
        ({"torch_dtype": None}, {"torch_dtype": "bfloat16"}),
        (
            {"torch_dtype": "float32", "text_config": {"dtype": "float32"}, "v": {"dtype": None}},
            {"torch_dtype": "bfloat16", "text_config": {"dtype": "bfloat16"}, "v": {"dtype": None}},
        ),
        ({"dtype": "float16", "quantization_config": {"bits": 4}}, {"dtype": "bfloat16"}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_follows_the_tensors(ckpt, before, after, encoding):
    model(ckpt)
    rest = {"name": "模型", "eps": 1e-12, "theta": 1e4, "limit": [0.0, float("inf")], "n": 1 << 70}
    Path("m/config.json").write_text(json.dumps({**rest, **before}), encoding=encoding)
    to_hf(ckpt, "--cast", "bf16")
    assert repr(read("out/config.json")) == repr({**rest, **after})


def test_a_quantized_model_keeps_its_scheme_and_must_have_one(ckpt):
    scheme = {"quant_method": "fp8", "dtype": "float16"}
    layer = ["k.weight=ones:float8_e4m3fn:64x64", "k.weight_scale_inv=ones:f64:64x64"]
    model(ckpt, "m", *layer, quantization_config=scheme)
    assert to_hf(ckpt)["warnings"] == []
    assert read("out/config.json") == read("m/config.json")
    assert "--dequantize" in said(to_hf(ckpt, "--force", "--cast", "bf16"), "quantization")
    write("m/config.json", LLAMA)
    assert "will ignore it" in said(to_hf(ckpt, "--force"), "quantization")


def test_config_sets_entries_and_has_the_last_word(ckpt):
    model(ckpt, torch_dtype="float32", rope_theta=1)
    settings = ["dtype=float16", 'a.b={"c": [1]}', "rope_tehta=2", "x=null", 'y="true"']
    report = to_hf(ckpt, "--cast", "bf16", *(f"--config={each}" for each in settings))
    assert "did you mean 'rope_theta'?" in said(report, "new-config-key")
    new = {"dtype": "float16", "torch_dtype": "float16", "a": {"b": {"c": [1]}}, "y": "true"}
    assert read("out/config.json") == {**read("m/config.json"), **new, "rope_tehta": 2, "x": None}
    for setting, cause in {
        "x=True": "write true, false or null",
        "x={bad": "is not valid JSON",
        "vocab_size=many": "is not valid JSON",
        "a..b=1": "is not a key",
        "vocab_size.x=1": "is not an object",
        "transformers_weights=w": "usual names",
    }.items():
        assert cause in refusal(ckpt, "--config", setting)


def test_a_tied_head_is_left_out_and_still_compared(ckpt):
    model(ckpt, "m", "lm_head.weight=ones:f32:9x4", file="pytorch_model.bin")
    assert "lm_head.weight" in said(to_hf(ckpt, "--cast", "f16"), "stored-form")
    assert "lm_head.weight" not in ckpt.tensors("out")
    assert ckpt.json("verify", "m", "out", "--cast", "f16")["compared"] == 3
    model(ckpt, "other", "lm_head.weight=zeros:f32:9x4")
    [finding] = ckpt.json("verify", "other", "out", "--cast", "f16", code=1)["findings"]
    assert (finding["kind"], finding["name"]) == ("value", "lm_head.weight")
    write("out/config.json", {**LLAMA, "tie_word_embeddings": False})
    assert (
        ckpt.json("verify", "m", "out", "--cast", "f16", code=1)["findings"][0]["kind"] == "missing"
    )
    for config in ({"tie_word_embeddings": False}, {}):
        write("m/config.json", config)
        to_hf(ckpt, "--force")
        assert "lm_head.weight" in ckpt.tensors("out")


def test_a_head_of_its_own_unties_the_config(ckpt):
    model(ckpt, "m", "lm_head.weight=random:f32:9x4", text_config={"tie_word_embeddings": True})
    assert "is set to false" in said(to_hf(ckpt), "untied")
    config = read("out/config.json")
    assert config["tie_word_embeddings"] is config["text_config"]["tie_word_embeddings"] is False
    ckpt("verify", "m", "out")
    report = to_hf(ckpt, "--force", "--config", "tie_word_embeddings=true")
    assert "overwrite the head" in said(report, "untied")
    model(ckpt, "headless", architectures=["LlamaForCausalLM"], tie_word_embeddings=False)
    assert said(to_hf(ckpt, "--force", source="headless"), "missing-head")


def test_a_resized_vocabulary_reaches_the_config(ckpt):
    model(ckpt, "m", "lm_head.weight=random:f32:9x4", tie_word_embeddings=False)
    grown = [f"{EMBEDDING}=ones:f32:12x4", "model.q.weight=ones:f32:4x4"]
    command = ["save", "out", *grown, "--to", "hf", "--companions", "m", "--force"]
    report = ckpt.json(*command, "lm_head.weight=ones:f32:12x4")
    assert [each["kind"] for each in report["warnings"]] == ["vocab-size"]
    assert read("out/config.json")["vocab_size"] == 12
    assert "resize it too" in said(ckpt.json(*command, "lm_head.weight=ones:f32:9x4"), "vocab-size")
    os.remove("m/model.safetensors")
    assert "--config vocab_size=12" in said(ckpt.json(*command), "vocab-size")


def test_names_that_the_loader_would_not_find_are_refused_or_named(ckpt):
    model(ckpt)
    ckpt("save", "last.ckpt", "state_dict=m", "--set", "epoch=3")
    from_trainer = {"source": "last.ckpt"}
    assert "not tensors ('epoch')" in refusal(ckpt, "--companions", "m", **from_trainer)
    assert "--root state_dict" in refusal(ckpt, "--companions=m", "--tensors-only", **from_trainer)
    assert "--strip-prefix module." in refusal(ckpt, "--add-prefix", "module.")
    assert "--rename '_orig_mod.='" in refusal(ckpt, "--add-prefix", "_orig_mod.")
    assert to_hf(ckpt, "--strip-prefix", "model.")["warnings"] == []
    for flags in (["--add-prefix", "model."], ["--exclude", "*.q.*"], ["--rename", "q=k"]):
        assert "'model.q.weight'" in said(to_hf(ckpt, "--force", *flags), "missing-weights")
    assert said(to_hf(ckpt, "--force", "--transpose", EMBEDDING), "changed-shapes")


def test_force_replaces_the_models_files_and_leaves_none_that_hides_them(ckpt):
    model(ckpt)
    write("m/extra/a.txt", "new")
    to_hf(ckpt)
    mine = ["extra/mine.txt", "model.fp16.safetensors", "notes.txt", "tokenizer.json"]
    for name in mine:
        write(f"out/{name}", "mine")
    assert "already exists" in ckpt.error("convert", "m", "out", "--to", "hf")
    before = files("out")
    shards = ["--force", "--max-shard-size", "100B"]
    planned = to_hf(ckpt, *shards, "--dry-run")
    assert files("out") == before
    report = to_hf(ckpt, *shards)
    assert report["removed"] == planned["removed"] == ["out/model.safetensors"]
    assert "'tokenizer.json'" in said(report, "old-companions")
    assert len(read("out/model.safetensors.index.json")["weight_map"]) == 2
    assert len(to_hf(ckpt, "--force", "--cast", "f16", source="out")["removed"]) == 3
    assert files("out") == before
    assert all(Path("out", name).read_text() == "mine" for name in mine)
    ckpt("verify", "m", "out", "--cast", "f16")


def test_nothing_in_the_target_is_overwritten_unasked(ckpt):
    model(ckpt)
    write("out/config.json", "mine")
    assert "already exists" in ckpt.error("convert", "m", "out", "--to", "hf")
    write("taken/config.json/mine")
    assert "in the way" in ckpt.error("convert", "m", "taken", "--to", "hf", "--force")
    assert "cannot go to a pipe" in ckpt("convert", "m", "-", "--to", "hf", code=2).stderr


def test_a_run_folder_saves_and_prunes_model_folders(ckpt):
    model(ckpt)
    for step in (1, 2):
        ckpt("save", "--run", "run", "--id", step, "m", "--to", "hf", "--keep-last", "1")
    assert ckpt("run", "latest", "run", "--verify").stdout == "run/checkpoint-2\n"
    assert not os.path.exists("run/checkpoint-1")


@pytest.mark.usefixtures("pipeline")
def test_every_command_of_the_page_does_what_the_page_shows(ckpt):
    model(ckpt, "llama", "lm_head.weight=ones:f32:9x4", file="pytorch_model.bin")
    for name in ("tokenizer.json", "optimizer.pt"):
        write(f"llama/{name}", "{}")
    ckpt("save", "last.ckpt", "state_dict=llama", "--set", "epoch=3")
    write("ernie/config.json", {**PADDLENLP, "tensor_parallel_degree": 2})
    for rank in (0, 1):
        weights(ckpt, f"ernie/model_state.tp0{rank}.pdparams", "layer.linear1.weight")
    commands = list(commands_of("docs/model-folders.md"))
    assert len(commands) > 5
    for line, shown in commands:
        output = run_in_shell(line, exit_code_for(shown or ""))
        assert shown in (None, output), f"{line}\n{output}"
