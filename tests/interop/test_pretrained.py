"""transformers, PEFT and diffusers load what `--to hf` writes, in the torch environment."""

import json
import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOKENS = torch.tensor([[1, 5, 9, 3]])
SMALL = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def llama(**settings):
    config = transformers.LlamaConfig(**SMALL, intermediate_size=24, **settings)
    return transformers.LlamaForCausalLM(config).eval()


def bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(**SMALL, intermediate_size=8))


def t5():
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=32, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config)


def gpt2():
    config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config)


def tied_llama():
    return llama(tie_word_embeddings=True)


def logits(model):
    more = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model.eval()(TOKENS, **more).logits


def load(kind, folder, **options):
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def save_with_torch(model, folder):
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), f"{folder}/pytorch_model.bin")


def convert(ckpt, source, *transforms, writing=()):
    report = ckpt.json("convert", source, "out", "--to", "hf", "--verify", *transforms, *writing)
    ckpt("verify", source, "out", *transforms)
    return {each["kind"] for each in report["warnings"]}


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


@pytest.mark.parametrize("make", [llama, tied_llama, gpt2, bert, t5])
def test_a_torch_folder_becomes_shards_that_load_in_the_new_dtype(ckpt, make):
    model = make()
    save_with_torch(model, "m")
    kinds = convert(ckpt, "m", "--cast", "bf16", writing=["--max-shard-size", "2KB"])
    assert kinds <= {"stored-form"}
    loaded = load(type(model), "out")
    assert loaded.dtype == torch.bfloat16
    assert torch.equal(logits(loaded), logits(load(type(model), "m", dtype=torch.bfloat16)))
    model.save_pretrained("theirs")
    # BERT's tied bias is small, and stays.
    assert set(ckpt.tensors("out")) - {"cls.predictions.decoder.bias"} == {
        name.replace(".gamma", ".weight").replace(".beta", ".bias")
        for name in ckpt.tensors("theirs")
    }


@pytest.mark.parametrize("make", [tied_llama, gpt2, bert, t5])
def test_a_head_that_was_trained_apart_survives(ckpt, make):
    model = make()
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(torch.randn_like(head.weight))
    save_with_torch(model, "m")
    assert convert(ckpt, "m") == {"untied"}
    assert torch.equal(logits(load(type(model), "out")), logits(model))


def test_a_trainers_file_with_a_grown_vocabulary_takes_its_config_from_the_base(ckpt):
    model = tied_llama()
    model.save_pretrained("base", variant="old", max_shard_size="2KB")
    assert ckpt.json("inspect", "base", "--variant", "old")["warnings"] == []
    model.save_pretrained("base")
    model.resize_token_embeddings(40, mean_resizing=False)
    torch.save({"state_dict": model.state_dict(), "epoch": 3}, "last.ckpt")
    convert(ckpt, "last.ckpt", "--root", "state_dict", "--companions", "base")
    assert config_of("out")["vocab_size"] == 40
    assert torch.equal(logits(load(type(model), "out")), logits(model))


def test_nested_configs_get_the_new_dtype(ckpt):
    vision = {**SMALL, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.CLIPConfig(
        text_config={**SMALL, "intermediate_size": 8}, vision_config=vision, projection_dim=4
    )
    transformers.CLIPModel(config).save_pretrained("first")
    load(transformers.CLIPModel, "first").save_pretrained("m")
    assert config_of("m")["text_config"]["dtype"] == "float32"
    assert convert(ckpt, "m", "--cast", "f16") == set()
    assert {each.dtype for each in load(transformers.CLIPModel, "out").parameters()} == {torch.half}
    assert transformers.CLIPTextModel.from_pretrained("out").dtype == torch.half


def test_peft_loads_a_converted_adapter(ckpt):
    peft = pytest.importorskip("peft")
    llama().save_pretrained("base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(load(transformers.LlamaForCausalLM, "base"), config)
    tuned.save_pretrained("adapter", safe_serialization=False)
    assert convert(ckpt, "adapter") == set()
    assert "adapter_model.safetensors" in os.listdir("out")
    loaded = peft.PeftModel.from_pretrained(load(transformers.LlamaForCausalLM, "base"), "out")
    assert torch.equal(logits(loaded), logits(tuned))
    assert not torch.equal(logits(loaded), logits(load(transformers.LlamaForCausalLM, "base")))


def unet(diffusers):
    return diffusers.UNet2DModel(
        sample_size=4,
        block_out_channels=(4,),
        norm_num_groups=2,
        layers_per_block=1,
        attention_head_dim=2,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
    ).eval()


@pytest.mark.parametrize("writing", [[], ["--max-shard-size", "4KB"]])
def test_diffusers_loads_a_sharded_variant_as_the_plain_model(ckpt, writing):
    diffusers = pytest.importorskip("diffusers")
    unet(diffusers).save_pretrained("m")
    ema = unet(diffusers)
    ema.save_pretrained("m", variant="ema", max_shard_size="4KB")
    unet(diffusers).save_pretrained("out", max_shard_size="3KB")
    assert convert(ckpt, "m", "--variant", "ema", writing=[*writing, "--force"]) == {"left-behind"}
    noise = torch.randn(1, 3, 4, 4)
    assert torch.equal(load(type(ema), "out")(noise, 1).sample, ema(noise, 1).sample)


def test_a_converted_pipeline_draws_the_same_picture(ckpt):
    diffusers = pytest.importorskip("diffusers")

    def picture(pipeline):
        seed = torch.Generator().manual_seed(0)
        return pipeline(generator=seed, num_inference_steps=2, output_type="np").images

    vae = diffusers.VQModel(block_out_channels=(4,), norm_num_groups=2, num_vq_embeddings=8).eval()
    pipeline = diffusers.LDMPipeline(vae, unet(diffusers), diffusers.DDIMScheduler())
    pipeline.save_pretrained("m", safe_serialization=False, variant="ema")
    assert convert(ckpt, "m", "--variant", "ema") == set()
    loaded = diffusers.LDMPipeline.from_pretrained("out", use_safetensors=True)
    assert (picture(loaded) == picture(pipeline)).all()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("distilbert/distilbert-base-uncased", "AutoModelForMaskedLM"),
    ],
)
def test_a_published_model_in_the_hub_cache_converts_with_its_tokenizer(
    ckpt, published, name, kind
):
    source = published(name, "tokenizer.json", "tokenizer_config.json")

    def answer(folder, **options):
        words = transformers.AutoTokenizer.from_pretrained(folder)("A fox", return_tensors="pt")
        model, report = getattr(transformers, kind).from_pretrained(
            folder, output_loading_info=True, **options
        )
        assert not report["missing_keys"]
        return model(words.input_ids).logits

    kinds = convert(ckpt, source, "--cast", "bf16", writing=["--max-shard-size", "100MB"])
    assert kinds <= {"left-behind"}
    converted = answer("out")
    assert converted.dtype == torch.bfloat16
    assert torch.equal(converted, answer(source, dtype=torch.bfloat16))


def test_a_published_model_on_the_hub_is_what_its_own_client_downloads(ckpt, published):
    name = "distilbert/distilgpt2"
    source = published(name, "tokenizer.json")
    commit = Path(source).name
    ckpt("convert", f"hf://{name}@{commit}", "out", "--to", "hf", "--no-sync")
    ckpt("verify", source, "out")
    for file in ("config.json", "tokenizer.json"):
        assert Path("out", file).read_bytes() == Path(source, file).read_bytes()
