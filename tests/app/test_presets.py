"""A preset ports each layer that it recognises, or says that it has not."""

import os
import pickle
from pathlib import Path

import pytest
from test_manual import commands_of, run_in_shell

TO_PADDLE = ["--preset", "torch-to-paddle"]
TO_TORCH = ["--preset", "paddle-to-torch"]


def save(ckpt, path, tensors, internal=None):
    """`tensors` is "NAME:SHAPE ...", and `internal` a name table for Paddle."""
    items = [each.replace(":", "=random:f32:") for each in tensors.split()]
    ckpt("save", path, *items, "--protocol", 2)
    if internal:
        add_name_table(path, internal)


def add_name_table(path, internal):
    # Appends an entry to the dict, in place of the STOP opcode.
    table = pickle.dumps({"StructuredToParameterName@@": internal}, 2)
    entry = table[len(pickle.dumps({}, 2)) - 1 :]
    Path(path).write_bytes(Path(path).read_bytes()[:-1] + entry)


def shapes(ckpt, path):
    listed = ckpt.tensors(path).items()
    return " ".join(f"{name}:{'x'.join(map(str, shape))}" for name, (_, shape) in listed)


def elements(ckpt, path, name):
    return ckpt.json("inspect", path, "--show", name)["value"]


def unported(document):
    return [each["name"] for each in document["warnings"] if each["kind"] == "not-ported"]


def linears(layer, *names):
    return " ".join(f"{layer}.{name}.weight:4x4 {layer}.{name}.bias:4" for name in names)


@pytest.mark.parametrize(
    ("source", "tensors"),
    [
        ("a.pt", "attn.in_proj_weight:12x4 attn.in_proj_bias:12"),
        ("a.pt", "attn.bias_k:1x1x4"),
        ("a.pt", "instance_norm.running_mean:3 instance_norm.running_var:3"),
        ("a.pt", "optimizer.state.0.exp_avg:3"),
        ("a.pdparams", "linear_0.b_0_moment1_0:3"),
        ("a.pt", "act.weight:1"),
        ("a.pt", "norm.weight:2x3 norm.bias:2x3"),
        ("a.pt", "instance_norm.weight:3 instance_norm.bias:3"),
        ("a.pt", "bilinear.bias:4 bilinear.weight:4x2x3"),
        ("a.pt", "conv.parametrizations.weight.original0:4x1x1"),
        ("a.pt", "fc.weight_g:4x1 fc.weight_v:4x4 fc.bias:4"),
        ("a.pdparams", "norm.scale:4 norm.bias:4"),
        ("a.pdparams", "pair.bias:1x4 pair.weight:4x2x3"),
        ("a.pdparams", "rnn.0.cell.weight_ih:8x2"),
        ("a.pdparams", linears("attn", "q_proj", "k_proj", "v_proj", "out_proj")),
    ],
)
def test_a_layer_that_is_not_ported_is_named(ckpt, source, tensors):
    save(ckpt, source, tensors)
    preset = TO_PADDLE if source == "a.pt" else TO_TORCH
    assert unported(ckpt.json("convert", source, "b.npz", *preset)) == [tensors.split(":")[0]]


def test_a_layer_is_named_even_if_the_preset_then_stops(ckpt):
    save(ckpt, "a.pt", "attn.q_proj_weight:4x4")
    document = ckpt.json("convert", "a.pt", "b.pdparams", *TO_PADDLE, code=2)
    assert unported(document) == ["attn.q_proj_weight"]


def test_ordinary_layers_are_ported_in_silence(ckpt):
    tensors = "conv.weight:4x3x2 conv.bias:4 ln.weight:4 ln.bias:4 input_layernorm.weight:4 "
    save(ckpt, "a.pt", tensors + linears("attn", "q_proj", "k_proj", "v_proj", "o_proj"))
    assert ckpt.json("convert", "a.pt", "b.pdparams", *TO_PADDLE)["warnings"] == []
    assert ckpt.json("convert", "b.pdparams", "c.pt", *TO_TORCH)["warnings"] == []
    ckpt("verify", "a.pt", "c.pt")


@pytest.mark.parametrize(
    ("torch", "paddle"),
    [
        ("c.weight_g:4x1x1 c.weight_v:4x3x2", "c.weight_g:4 c.weight_v:4x3x2"),
        ("c.weight_g:1x1x2 c.weight_v:4x3x2", "c.weight_g:2 c.weight_v:4x3x2"),
        ("s.bias:4 s.weight_orig:4x3 s.weight_v:3", "s.bias:4 s.weight_orig:3x4 s.weight_v:3"),
        (
            "r.weight_ih_l0:8x3 r.weight_hh_l0:8x1 r.weight_hr_l0:1x2",
            "r.weight_ih_l0:8x3 r.0.cell.weight_ih:8x3 r.weight_hh_l0:8x1 r.0.cell.weight_hh:8x1 "
            "r.0.cell.weight_ho:2x1",
        ),
        (
            "weight_ih_l1_reverse:2x3 weight_hh_l1_reverse:2x2",
            "weight_ih_l1_reverse:2x3 1.cell_bw.weight_ih:2x3 "
            "weight_hh_l1_reverse:2x2 1.cell_bw.weight_hh:2x2",
        ),
    ],
)
def test_a_layer_is_ported_there_and_back(ckpt, torch, paddle):
    save(ckpt, "a.pt", torch)
    assert ckpt.json("convert", "a.pt", "b.pdparams", *TO_PADDLE)["warnings"] == []
    assert shapes(ckpt, "b.pdparams") == paddle
    assert ckpt.json("convert", "b.pdparams", "c.pt", *TO_TORCH)["warnings"] == []
    ckpt("verify", "a.pt", "c.pt")


def test_a_reference_settles_what_names_and_shapes_leave_open(ckpt):
    save(ckpt, "a.pt", "act.weight:1 norm.weight:2x3 norm.bias:2x3 b.weight:4x2x3 b.bias:4")
    save(ckpt, "like.pdparams", "act._weight:1 norm.weight:6 norm.bias:6 b.weight:4x2x3 b.bias:1x4")
    there = ckpt.json("convert", "a.pt", "b.pdparams", *TO_PADDLE, "--like", "like.pdparams")
    assert there["warnings"] == []
    rows = elements(ckpt, "a.pt", "norm.weight")
    assert elements(ckpt, "b.pdparams", "norm.weight") == rows[0] + rows[1]
    ckpt("verify", "b.pdparams", "a.pt", *TO_TORCH, "--like", "a.pt")


def test_two_names_of_a_recurrent_weight_that_differ_are_both_kept(ckpt):
    tensors = "r.weight_ih_l0:8x3 r.0.cell.weight_ih:8x3"
    save(ckpt, "a.pdparams", tensors)
    [warning] = ckpt.json("convert", "a.pdparams", "b.pt", *TO_TORCH)["warnings"]
    assert warning["kind"] == "names-disagree"
    assert shapes(ckpt, "b.pt") == tensors


@pytest.mark.parametrize("internal", ["word_embedding", "embedding_3.w_0", "pos_emb.w_0"])
def test_what_paddle_calls_an_embedding_is_not_transposed(ckpt, internal):
    save(ckpt, "a.pdparams", "head.weight:4x4 head.bias:4", {"head.weight": internal})
    ckpt("convert", "a.pdparams", "b.pt", *TO_TORCH)
    ckpt("verify", "a.pdparams", "b.pt")


def test_a_linear_in_torchs_layout_casts_doubt_on_its_internal_name(ckpt):
    table = {"a.weight": "linear_0.w_0", "b.weight": "linear_1.w_0"}
    save(ckpt, "a.pdparams", "a.weight:2x3 a.bias:2 b.weight:3x3 b.bias:3", table)
    error = ckpt.error("convert", "a.pdparams", "b.pt", *TO_TORCH)
    assert "'a.weight': its bias" in error
    assert "'b.weight': it is a Linear, but" in error


@pytest.mark.parametrize(
    ("source", "tensors", "target", "preset"),
    [
        ("a.pdparams", "w:2", "b.npz", TO_PADDLE),
        ("a.pt", "w:2", "b.npz", TO_TORCH),
        ("a.pkl", "bn._variance:2", "b.npz", TO_PADDLE),
        ("a.pkl", "bn.running_var:2", "b.npz", TO_TORCH),
        ("a.pkl", "w:2", "b.pt", TO_PADDLE),
        ("a.pkl", "w:2", "b.pdparams", TO_TORCH),
    ],
)
def test_a_preset_in_the_wrong_direction_is_told(ckpt, source, tensors, target, preset):
    save(ckpt, source, tensors)
    warnings = ckpt.json("convert", source, target, *preset)["warnings"]
    assert [each["kind"] for each in warnings] == ["preset-direction"]


def test_like_chooses_between_paddles_two_names(ckpt):
    table = {"fc.weight": "linear_0.w_0", "tied": "linear_0.w_0", "fc.bias": "linear_0.b_0"}
    save(ckpt, "like.pdparams", "fc.weight:2x3 tied:2x3 fc.bias:3", table)
    save(ckpt, "a.pdparams", "linear_0.b_0:3 linear_0.w_0:2x3")
    ckpt("convert", "a.pdparams", "b.pdparams", "--like", "like.pdparams")
    for name, internal in table.items():
        assert elements(ckpt, "b.pdparams", name) == elements(ckpt, "a.pdparams", internal)
    ckpt("verify", "b.pdparams", "a.pdparams", "--like", "a.pdparams")


def test_the_manual_shows_what_the_commands_do(ckpt, monkeypatch):
    Path("ckpt").symlink_to(ckpt.binary)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    commands = list(commands_of("docs/porting.md"))
    assert len(commands) > 5
    for line, shown in commands:
        output = run_in_shell(line, 2 if "error:" in (shown or "") else 0)
        assert shown in (None, output), f"{line}\n{output}"


def packed(layer):
    return f"{layer}.in_proj_weight:12x4 {layer}.in_proj_bias:12 " + linears(layer, "out_proj")


def decoder_layer():
    others = linears("d", "linear1", "linear2") + " d.norm1.bias:4 d.norm2.bias:4 d.norm3.bias:4"
    return f"{packed('d.self_attn')} {packed('d.multihead_attn')} {others}"


def test_a_decoder_layer_is_ported_there_and_back_without_a_reference(ckpt):
    save(ckpt, "a.pt", decoder_layer())
    there = ckpt.json("convert", "a.pt", "b.pdparams", *TO_PADDLE, "--verify")
    assert there["warnings"] == []
    keys = elements(ckpt, "a.pt", "d.multihead_attn.in_proj_weight")[4:8]
    ported = elements(ckpt, "b.pdparams", "d.cross_attn.k_proj.weight")
    assert ported == [list(column) for column in zip(*keys)]
    assert ckpt.json("convert", "b.pdparams", "c.pt", *TO_TORCH)["warnings"] == []
    ckpt("verify", "a.pt", "c.pt")


def test_a_dry_run_accounts_for_every_name_that_comes_or_goes(ckpt):
    save(ckpt, "a.pt", decoder_layer() + " r.weight_ih_l0:8x3 r.weight_hh_l0:8x2")
    plan = ckpt("convert", "a.pt", "b.pdparams", *TO_PADDLE, "--dry-run").stdout
    ckpt("convert", "a.pt", "b.pdparams", *TO_PADDLE)
    changed = ckpt.tensors("a.pt").keys() ^ ckpt.tensors("b.pdparams").keys()
    assert len(changed) > 20
    assert changed <= set(plan.replace(",", " ").split())


def test_an_attention_that_is_merely_called_multihead_attn_keeps_that_name(ckpt):
    save(ckpt, "a.pt", packed("multihead_attn"))
    assert ckpt.json("convert", "a.pt", "b.pdparams", *TO_PADDLE)["warnings"] == []
    assert all(name.startswith("multihead_attn.") for name in ckpt.tensors("b.pdparams"))


def test_an_attention_that_is_not_to_be_transposed_stays_packed(ckpt):
    save(ckpt, "a.pt", packed("attn"))
    ckpt("convert", "a.pt", "b.pdparams", *TO_PADDLE, "--no-transpose", "attn.*")
    ckpt("verify", "a.pt", "b.pdparams")


def test_a_reference_with_three_linears_keeps_them_apart(ckpt):
    tensors = linears("attn", "q_proj", "k_proj", "v_proj", "out_proj")
    save(ckpt, "a.pdparams", tensors)
    save(ckpt, "like.pt", tensors)
    document = ckpt.json("convert", "a.pdparams", "b.pt", *TO_TORCH, "--like", "like.pt")
    assert document["warnings"] == []
    ckpt("verify", "a.pdparams", "b.pt", "--transpose", "*.weight")


@pytest.mark.parametrize(
    ("internal", "transposed", "doubted"),
    [
        ({"attn.in_proj_weight": "multihead_attention_0.w_0"}, [], []),
        ({"attn.in_proj_weight": "my_attention_0.w_0"}, ["--transpose", "*out_proj*"], []),
        ({}, ["--transpose", "*out_proj*"], ["attn.out_proj.weight"]),
    ],
)
def test_paddles_packed_attention_is_told_by_its_class(ckpt, internal, transposed, doubted):
    save(ckpt, "a.pdparams", packed("attn"), {"attn.out_proj.weight": "linear_0.w_0", **internal})
    assert unported(ckpt.json("convert", "a.pdparams", "b.pt", *TO_TORCH)) == doubted
    ckpt("verify", "a.pdparams", "b.pt", *transposed)


FC = ["fc.bias=ones:f32:2"]
FRESH_NORM = ["norm.scale=ones:f32:3", "norm.bias=zeros:f32:3"]
GATES = ["r.weight_ih_l0=ones:f32:2x3", "r.weight_hh_l0=ones:f32:2x2"]


@pytest.mark.parametrize(
    ("paddle", "torch", "message"),
    [
        ([FRESH_NORM[0], "norm.bias=ones:f32:3"], [], "'norm.bias' is not all zeros"),
        (["norm.scale=random:f32:3", FRESH_NORM[1]], [], "affine=True"),
        (FRESH_NORM, ["norm.running_mean=zeros:f32:3"], "track_running_stats=False"),
        ([*GATES, "r.0.cell.bias_ih=ones:f32:2"], GATES, "bias=True"),
    ],
)
def test_values_that_the_torch_model_has_no_place_for_stop_the_port(ckpt, paddle, torch, message):
    ckpt("save", "a.pdparams", *FC, *paddle)
    ckpt("save", "like.pt", *FC, *torch)
    assert message in ckpt.error("convert", "a.pdparams", "b.pt", *TO_TORCH, "--like", "like.pt")
    assert not Path("b.pt").exists()


def test_another_layers_scale_is_not_made_up(ckpt):
    ckpt("save", "a.pt", *FC)
    save(ckpt, "like.pdparams", "fc.bias:2 n.scale:3 n.bias:3", {"n.scale": "affine_0.w_0"})
    error = ckpt.error("convert", "a.pt", "b.pdparams", *TO_PADDLE, "--like", "like.pdparams")
    assert "'n.scale': expected, but not there" in error


def test_a_name_that_the_reference_ties_is_added(ckpt):
    tied = ["embed.weight=zeros:f32:9x4", "head.weight=zeros:f32:9x4"]
    ckpt("save", "two.pdparams", *tied, "--protocol", 2)
    add_name_table(
        "two.pdparams", dict.fromkeys(["embed.weight", "head.weight"], "embedding_0.w_0")
    )
    save(ckpt, "a.pt", "embed.weight:9x4")
    ckpt("convert", "a.pt", "b.pdparams", *TO_PADDLE, "--like", "two.pdparams")
    assert elements(ckpt, "b.pdparams", "head.weight") == elements(ckpt, "a.pt", "embed.weight")


def test_weights_under_a_prefix_get_the_flag_that_helps(ckpt):
    save(ckpt, "a.pt", "module.fc.weight:2x3")
    save(ckpt, "like.pdparams", "fc.weight:3x2")
    port = ["convert", "a.pt", "b.pdparams", *TO_PADDLE, "--like", "like.pdparams"]
    assert "--strip-prefix 'module.'" in ckpt.error(*port)
    ckpt(*port, "--strip-prefix", "module.")


def test_attention_is_split_and_joined_within_the_memory_bound(ckpt):
    weights = ["in_proj_weight=random:f32:9216x3072", "out_proj.weight=zeros:f32:3072x3072"]
    ckpt("save", "a.pt", *weights)
    ckpt.bounded("convert", "a.pt", "b.pdparams", *TO_PADDLE, tensors=4)
    ckpt.bounded("verify", "b.pdparams", "a.pt", *TO_TORCH, "--like", "a.pt", tensors=4)
