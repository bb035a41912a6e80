"""Recipes, averages and fused splits, judged by torch and by the outputs of real models."""

import json
from pathlib import Path

import pytest
from conftest import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLES = ROOT / "docs" / "examples"
SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
TOKENS = torch.tensor([[3, 9, 27, 31, 5]])


def tiny(family, seed=0, **settings):
    torch.manual_seed(seed)
    config = getattr(transformers, f"{family}Config")(**SIZES, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def loaded(folder):
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(info.values()), info
    return model


def assert_same_outputs(one, other):
    with torch.no_grad():
        torch.testing.assert_close(one(TOKENS).logits, other(TOKENS).logits, atol=1e-4, rtol=1e-4)


def recipe(*steps):
    Path("r.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": steps}))
    return ["--recipe", "r.json"]


def as_family(name):
    architecture = f'architectures=["{name}ForCausalLM"]'
    return ["--to", "hf", "--config", f"model_type={name.lower()}", "--config", architecture]


def test_phi3_becomes_llama_and_phi3_again(ckpt):
    model = tiny("Phi3", num_key_value_heads=2)
    model.save_pretrained("phi3")
    flags = ["--recipe", EXAMPLES / "phi3-to-llama.json"]
    ckpt("convert", "phi3/", "llama/", *flags, *as_family("Llama"))
    llama = loaded("llama")
    assert isinstance(llama, transformers.LlamaForCausalLM)
    assert_same_outputs(llama, model)
    ckpt("convert", "llama/", "back/", *flags, "--reverse", *as_family("Phi3"))
    ckpt("verify", "phi3", "back")
    assert_same_outputs(loaded("back"), model)


def test_mixtrals_experts_are_stacked_as_transformers_stacks_them(ckpt):
    settings = {"num_key_value_heads": 2, "num_local_experts": 11}
    model = tiny("Mixtral", **settings)
    model.save_pretrained("mixtral")
    assert "model.layers.1.block_sparse_moe.experts.10.w3.weight" in ckpt.tensors("mixtral")
    flags = ["--recipe", EXAMPLES / "stack-experts.json"]
    ckpt("convert", "mixtral", "stacked.pt", *flags)
    fresh = tiny("Mixtral", seed=1, **settings)
    fresh.load_state_dict(torch.load("stacked.pt"))
    assert_same_outputs(fresh, model)
    ckpt("verify", "stacked.pt", "mixtral", *flags, "--reverse")


def test_distilgpt2_gets_a_larger_vocabulary(ckpt, published):
    folder = published("distilbert/distilgpt2")
    flags = ["--recipe", EXAMPLES / "grow-vocabulary.json", "--config", "vocab_size=50304"]
    ckpt("convert", folder, "grown", "--to", "hf", "--no-sync", *flags)
    models = [transformers.GPT2LMHeadModel.from_pretrained(each) for each in (folder, "grown")]
    with torch.no_grad():
        before, after = (model(TOKENS).logits for model in models)
    torch.testing.assert_close(after[..., :50257], before)
    # The head is linear, so a row that is the mean of the others scores their mean.
    mean = before.double().mean(-1, keepdim=True).expand(-1, -1, 47).float()
    torch.testing.assert_close(after[..., 50257:], mean, atol=1e-3, rtol=1e-4)


def test_groups_split_a_weight_that_is_stored_head_by_head(ckpt):
    attention = tiny("GPTNeoX").gpt_neox.layers[0].attention
    torch.save({"w": attention.query_key_value.weight}, "a.pt")
    ckpt("convert", "a.pt", "b.pt", *recipe({"split": "w", "to": ["q", "k", "v"], "groups": 8}))
    x = torch.randn(5, 32)
    expected = attention.query_key_value(x).view(5, 8, -1).chunk(3, dim=-1)
    parts = torch.load("b.pt")
    for part, wanted in zip(parts.values(), expected):
        torch.testing.assert_close((x @ part.T).view(5, 8, -1), wanted)
    assert len({part.untyped_storage().data_ptr() for part in parts.values()}) == 3


def test_a_renamed_module_keeps_its_version(ckpt):
    def network(name):
        return torch.nn.ModuleDict({name: torch.nn.utils.spectral_norm(torch.nn.Linear(3, 3))})

    torch.save(network("old").state_dict(), "a.pt")
    ckpt("convert", "a.pt", "b.pt", *recipe({"rename": "old.{x}", "to": "new.{x}"}))
    network("new").load_state_dict(torch.load("b.pt"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.complex64])
def test_an_average_has_the_bits_that_torch_computes(ckpt, dtype):
    torch.manual_seed(0)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    tensors = [torch.randn(700, 300, dtype=wide), torch.randn(300, 700, dtype=dtype).T]
    tensors.append(torch.randn(700, 300, dtype=dtype))
    for index, tensor in enumerate(tensors):
        torch.save({"w": tensor, "tied": tensor}, f"{index}.pt")
    for weights in ([1 / 3] * 3, [0.7, -0.2, 1.1]):
        flags = [] if weights[0] == 1 / 3 else ["--weights", ",".join(map(str, weights))]
        ckpt("average", "avg.pt", "0.pt", "1.pt", "2.pt", "--force", *flags)
        found = torch.load("avg.pt")
        assert torch.equal(
            found["w"], sum(w * t.to(wide) for w, t in zip(weights, tensors)).to(dtype)
        )
        assert found["tied"].data_ptr() == found["w"].data_ptr()


def test_the_average_of_a_trainers_last_checkpoints_is_a_model(ckpt):
    models = {step: tiny("Llama", seed=step) for step in (9, 10, 100)}
    for step, model in models.items():
        model.save_pretrained(f"run/checkpoint-{step}")
    ckpt("average", "avg", "--run", "run", "--last", 2, "--to", "hf")
    first, second = models[10].state_dict(), models[100].state_dict()
    models[9].load_state_dict({name: (first[name] + second[name]) / 2 for name in first})
    assert_same_outputs(loaded("avg"), models[9])


def test_tensor_parallel_parts_compute_what_the_whole_does_after_a_new_cut(ckpt):
    whole = tiny("Phi3", num_key_value_heads=4).model.layers[0]
    torch.save({k: v for k, v in whole.state_dict().items() if "proj" in k}, "whole.pt")
    rules = ["*qkv_proj.*=0:8,4,4", "*gate_up_proj.*=0:2", "*o_proj.*=1", "*down_proj.*=1"]
    rules = [word for rule in rules for word in ("--split", rule)]
    ckpt("convert", "whole.pt", "four-{rank}.pt", "--ranks", 4, *rules)
    ckpt("convert", "four-{rank}.pt", "two-{rank}.pt", "--ranks", 4, "--to-ranks", 2, *rules)
    x = torch.randn(1, 5, 32)
    rotation = (torch.rand(1, 5, 4), torch.rand(1, 5, 4))

    def outputs(layer):
        return torch.stack([layer.self_attn(x, rotation, None)[0], layer.mlp(x)])

    config = whole.mlp.config.to_dict()
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24}
    half = transformers.Phi3Model(transformers.Phi3Config(**config, head_dim=4)).eval().layers[0]
    total = 0
    for rank in range(2):
        assert not half.load_state_dict(torch.load(f"two-{rank}.pt"), strict=False).unexpected_keys
        total = total + outputs(half)
    torch.testing.assert_close(total, outputs(whole), atol=1e-4, rtol=1e-4)
