"""PEFT judges merged adapters: its own merge the weights, and the unmerged model the outputs."""

import copy
import json
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
nn = torch.nn

WORDS = torch.tensor([[1, 5, 9, 2, 17, 3]])


def randomize(parameters):
    with torch.no_grad():
        for parameter in parameters:
            parameter.add_(torch.randn_like(parameter) * 0.1)


def train(model, folder="adapter", saving=None, **settings):
    """A copy of the model with an adapter, whose every parameter has moved."""
    config = peft.LoraConfig(**{"r": 3, "lora_alpha": 5, **settings})
    adapted = peft.get_peft_model(copy.deepcopy(model), config).eval()
    # Tied factors are separate parameters with the same storage.
    randomize({p.data_ptr(): p for p in adapted.parameters() if p.requires_grad}.values())
    adapted.save_pretrained(folder, **(saving or {}))
    return adapted


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.square = nn.Linear(8, 8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm = nn.LayerNorm(8)
        self.line = nn.Conv1d(6, 4, 3, padding=1)
        self.plane = nn.Conv2d(1, 5, (2, 3))
        self.point = nn.Conv2d(5, 2, 1)
        self.cube = nn.Conv3d(1, 4, 2)
        self.head = nn.Linear(5, 7)

    def forward(self, words):
        x = self.square(self.embed(words))
        x = self.line(self.norm(self.attention(x, x, x)[0]))
        return self.head(self.cube(self.point(self.plane(x[:, None]))[:, None]))


LAYERS = ["square", "line", "plane", "point", "cube", "head"]


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": [*LAYERS, "embed", "attention"]},
        {"target_modules": [*LAYERS, "embed"], "use_dora": True},
        {"target_modules": LAYERS, "lora_bias": True, "use_rslora": True},
        {"target_modules": ["square", "attention"], "bias": "all"},
        {"target_modules": ["square", "attention"], "bias": "lora_only"},
        {"target_modules": ["square"], "modules_to_save": ["head", "norm"]},
        {"target_modules": ["square"], "saving": {"safe_serialization": False}},
        {"target_modules": ["square", "head"], "init_lora_weights": "mica"},
        {
            "target_modules": [*LAYERS, "attention"],
            "rank_pattern": {"p.*": 2, "attention": 70},
            "alpha_pattern": {"^plane": 11, "attention": 2, "out_proj": 50, "p.*": 7, "ube": 90},
        },
    ],
    ids=lambda settings: "-".join(list(settings)[1:]) or "plain",
)
def test_every_kind_of_layer(ckpt, settings):
    torch.manual_seed(0)
    model = Layers().eval()
    torch.save(model.state_dict(), "base.pt")
    adapted = train(model, **settings)
    ckpt("convert", "base.pt", "merged.pt", "--lora", "adapter", "--verify")
    before = model(WORDS)
    model.load_state_dict(torch.load("merged.pt"))
    assert not torch.allclose(model(WORDS), before, atol=1e-3)
    torch.testing.assert_close(model(WORDS), adapted(WORDS))
    torch.testing.assert_close(model.state_dict(), adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("use_dora", [False, True])
def test_a_weight_is_rounded_once_to_its_own_dtype(ckpt, dtype, use_dora):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(1100, 70, bias=False)).to(dtype)
    safetensors.save_file(model.state_dict(), "base.safetensors")
    expected = train(model, target_modules=["0"], use_dora=use_dora).merge_and_unload()[0].weight
    ckpt("convert", "base.safetensors", "merged.safetensors", "--lora", "adapter")
    actual = safetensors.load_file("merged.safetensors")["0.weight"]
    if dtype == torch.float64:
        torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-14)
    else:
        torch.testing.assert_close(actual, expected)
        assert (actual != expected).float().mean() < 0.005


def test_two_adapters_are_merged_one_after_the_other(ckpt):
    model = Layers().eval()
    torch.save(model.state_dict(), "base.pt")
    once = train(model, "first", target_modules=LAYERS, use_dora=True).merge_and_unload()
    twice = train(once, "second", target_modules=["square", "embed"], use_dora=True)
    ckpt("convert", "base.pt", "merged.pt", "--lora", "first", "--lora", "second")
    model.load_state_dict(torch.load("merged.pt"))
    torch.testing.assert_close(model(WORDS), twice(WORDS))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (lambda: peft.LoraConfig(target_modules=["square"], init_lora_weights="pissa"), "pissa"),
        (lambda: peft.LoraConfig(target_modules=["square"], init_lora_weights="olora"), "olora"),
        (lambda: peft.LoraConfig(target_parameters=["square.weight"]), "target_parameters"),
        (lambda: peft.LoraConfig(target_modules=["grouped"]), "grouped convolution"),
        (lambda: peft.LoHaConfig(target_modules=["square"]), "LOHA"),
        (
            lambda: peft.LoraConfig(
                target_modules=["square"], trainable_token_indices={"embed": [1]}
            ),
            "trainable_token_indices",
        ),
    ],
)
def test_other_adapters_as_peft_saves_them_are_refused(ckpt, config, named):
    model = Layers()
    model.grouped = nn.Conv2d(4, 4, 3, groups=2)
    torch.save(model.state_dict(), "base.pt")
    peft.get_peft_model(model, config()).save_pretrained("adapter")
    assert named in ckpt.error("convert", "base.pt", "merged.pt", "--lora", "adapter")


def tiny(kind, **more):
    """Saves it as `base`, and loads it from there, so that PEFT can see a change of vocabulary."""
    sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    name, own = {
        "gpt2": ("GPT2LMHeadModel", {"bos_token_id": 0, "eos_token_id": 0}),
        "llama": ("LlamaForCausalLM", {"intermediate_size": 12}),
        "neox": ("GPTNeoXForCausalLM", {"intermediate_size": 12}),
        "bert": ("BertForMaskedLM", {"intermediate_size": 12}),
        "roberta": ("RobertaForMaskedLM", {"intermediate_size": 12}),
        "bart": (
            "BartForConditionalGeneration",
            {"decoder_layers": 1, "decoder_attention_heads": 2},
        ),
        "t5": ("T5ForConditionalGeneration", {"d_ff": 12, "d_kv": 4, "num_decoder_layers": 1}),
    }[kind]
    architecture = getattr(transformers, name)
    torch.manual_seed(0)
    model = architecture(architecture.config_class(**{**sizes, **own, **more}))
    randomize(model.parameters())
    model.save_pretrained("base")
    return architecture.from_pretrained("base")


def merge_and_load(ckpt, architecture, *flags, base="base"):
    ckpt("convert", base, "merged", "--to", "hf", "--lora", "adapter", *flags)
    ckpt("verify", base, "merged", "--lora", "adapter", *flags)
    model, loading = architecture.from_pretrained("merged", output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["mismatched_keys"]
    return model


def assert_same_outputs(merged, adapted, **tolerance):
    inputs = {"input_ids": WORDS}
    if merged.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = WORDS
    with torch.no_grad():
        torch.testing.assert_close(merged(**inputs).logits, adapted(**inputs).logits, **tolerance)


def merged_config():
    return json.loads(Path("merged/config.json").read_text())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {"target_modules": "all-linear"}),
        ("gpt2", {"target_modules": ["attn.c_proj"], "use_dora": True}),
        ("llama", {"target_modules": ["q_proj", "up_proj", "embed_tokens", "lm_head"]}),
        ("neox", {"target_modules": r".*(dense|lm_head|embed_out)"}),
        ("bert", {"target_modules": ["query", "dense"], "bias": "all"}),
    ],
)
def test_a_model_folder_equals_the_merge_of_peft(ckpt, kind, settings):
    model = tiny(kind)
    adapted = train(model, **settings)
    merged = merge_and_load(ckpt, type(model))
    assert_same_outputs(merged, adapted)
    torch.testing.assert_close(merged.state_dict(), adapted.merge_and_unload().state_dict())
    assert merged_config()["tie_word_embeddings"] == model.config.tie_word_embeddings


@pytest.mark.parametrize(
    ("kind", "settings", "stays_tied"),
    [
        ("gpt2", {"target_modules": ["c_attn", "c_proj", "lm_head"]}, False),
        ("gpt2", {"target_modules": ["attn.c_proj", "lm_head"]}, False),
        ("gpt2", {"target_modules": ["wte"]}, False),
        ("llama", {"target_modules": ["embed_tokens", "lm_head"]}, False),
        ("llama", {"target_modules": ["embed_tokens"], "use_dora": True}, False),
        ("llama", {"modules_to_save": ["lm_head"]}, False),
        ("llama", {"modules_to_save": ["embed_tokens"]}, False),
        ("llama", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ("bert", {"target_modules": ["word_embeddings"]}, False),
        ("bert", {"target_modules": ["query"], "modules_to_save": ["decoder"]}, False),
        ("roberta", {"target_modules": ["word_embeddings"]}, False),
        ("neox", {"target_modules": ["embed_in"]}, False),
        ("t5", {"target_modules": ["q", "lm_head"]}, True),
        ("bart", {"target_modules": ["lm_head"]}, False),
        ("bart", {"target_modules": ["decoder.embed_tokens"]}, False),
    ],
)
def test_tied_names_compute_what_the_unmerged_model_did(ckpt, kind, settings, stays_tied):
    model = tiny(kind, tie_word_embeddings=True)
    adapted = train(model, **settings)
    assert_same_outputs(merge_and_load(ckpt, type(model)), adapted)
    assert merged_config()["tie_word_embeddings"] == stays_tied


@pytest.mark.parametrize("stored", ["shared", "copies"])
def test_a_file_with_both_tied_names_is_untied(ckpt, stored):
    model = tiny("llama", tie_word_embeddings=True)
    adapted = train(model, target_modules=["lm_head"])
    Path("base/model.safetensors").unlink()
    state = {k: v.clone() if stored == "copies" else v for k, v in model.state_dict().items()}
    torch.save(state, "base/pytorch_model.bin")
    assert_same_outputs(merge_and_load(ckpt, type(model)), adapted)
    assert merged_config()["tie_word_embeddings"] is False


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (24, {}),
        (18, {}),
        (24, {"target_modules": ["embed_tokens", "lm_head"]}),
        (24, {"modules_to_save": ["embed_tokens"]}),
        (24, {"modules_to_save": ["embed_tokens", "lm_head"]}),
    ],
)
def test_the_config_follows_a_new_vocabulary(ckpt, is_tied, size, settings):
    model = tiny("llama", tie_word_embeddings=is_tied)
    model.resize_token_embeddings(size, mean_resizing=False)
    adapted = train(model, task_type="CAUSAL_LM", **settings)
    assert_same_outputs(merge_and_load(ckpt, type(model)), adapted)
    assert merged_config()["vocab_size"] == size
    assert merged_config()["tie_word_embeddings"] == (is_tied and not settings)


@pytest.mark.parametrize(("kind", "saved"), [("llama", None), ("bert", ["pooler"])])
def test_a_classifier_brings_its_own_head(ckpt, kind, saved):
    tiny(kind, pad_token_id=0)
    architecture = transformers.AutoModelForSequenceClassification
    model = architecture.from_pretrained("base", num_labels=3)
    adapted = train(model, task_type="SEQ_CLS", modules_to_save=saved)
    assert_same_outputs(merge_and_load(ckpt, architecture), adapted)


def test_a_file_without_the_base_prefix(ckpt):
    model = tiny("gpt2")
    adapted = train(model, target_modules=["c_attn", "c_proj", "lm_head"])
    model.transformer.save_pretrained("bare")
    assert "wte.weight" in ckpt.tensors("bare")
    assert_same_outputs(merge_and_load(ckpt, type(model), base="bare"), adapted)


def test_an_adapter_without_the_base_prefix(ckpt):
    model = tiny("gpt2")
    adapted = train(model.transformer, target_modules=["c_attn", "c_proj"])
    merged = merge_and_load(ckpt, type(model)).transformer
    torch.testing.assert_close(merged(WORDS)[0], adapted(WORDS)[0])


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_language_model_that_has_other_names_on_disk(ckpt, is_tied):
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1}
    config = transformers.LlavaConfig(
        text_config={
            "vocab_size": 20,
            "num_attention_heads": 2,
            "tie_word_embeddings": is_tied,
            **sizes,
        },
        vision_config={"num_attention_heads": 2, "image_size": 4, "patch_size": 2, **sizes},
        tie_word_embeddings=is_tied,
    )
    model = transformers.LlavaForConditionalGeneration(config)
    model.save_pretrained("base")
    assert "language_model.model.embed_tokens.weight" in ckpt.tensors("base")
    adapted = train(model, target_modules=r".*language_model.*(q|up)_proj|lm_head")
    assert_same_outputs(merge_and_load(ckpt, type(model)), adapted)


def test_an_adapter_that_was_trained_on_nf4_weights(ckpt):
    pytest.importorskip("bitsandbytes")
    architecture = type(tiny("llama", hidden_size=64, intermediate_size=128))
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = architecture.from_pretrained("base", quantization_config=nf4, device_map="cpu")
    model.save_pretrained("nf4")
    # In evaluation, bitsandbytes computes in bfloat16 on some processors.
    adapted = train(model, target_modules="all-linear").train()
    assert "--dequantize" in ckpt.error(
        "convert", "nf4", "merged", "--to", "hf", "--lora", "adapter"
    )
    merged = merge_and_load(ckpt, architecture, "--dequantize", "f32", base="nf4")
    assert_same_outputs(merged, adapted, atol=1e-3, rtol=1e-3)


def test_the_published_distilgpt2(ckpt, published):
    Path("base").symlink_to(published("distilbert/distilgpt2"))
    model = transformers.GPT2LMHeadModel.from_pretrained("base")
    adapted = train(model, target_modules="all-linear", task_type="CAUSAL_LM", r=8)
    merged = merge_and_load(ckpt, type(model))
    assert_same_outputs(merged, adapted, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(merged.state_dict(), adapted.merge_and_unload().state_dict())
