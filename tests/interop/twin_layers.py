"""Layers that compute the same in torch and in Paddle, once they have the same weights."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

X = np.random.default_rng(0).standard_normal((2, 3, 4), dtype="f4")

CALLS = {
    "x": lambda layer, x: layer(x),
    "image": lambda layer, x: layer(x.reshape([2, 3, 2, 2])),
    "tokens": lambda layer, x: layer((x > 0).sum(2) % 4),
    "pair": lambda layer, x: layer(x[0], x[1]),
    "target": lambda layer, x: layer(x, x * x),
    "attend": lambda layer, x: layer(x, x * x, x + 1),
    "narrow": lambda layer, x: layer(x, x[:, :, :3], x[:, :, :2]),
}


class Twin(NamedTuple):
    """Two expressions in which `nn` is that framework's."""

    torch: str
    paddle: str
    call: str = "x"
    # The frameworks to which it ports without a reference.
    alone: str = "paddle torch"


def same(code, *rest, **more):
    return Twin(code, code, *rest, **more)


def recurrent(kind, torch="", paddle="", **more):
    theirs = "SimpleRNN" if kind == "RNN" else kind
    return Twin(f"nn.{kind}(4, 5, {torch}batch_first=True)", f"nn.{theirs}(4, 5, {paddle})", **more)


def attention(torch="", paddle="", call="attend", alone="paddle"):
    ours = f"nn.MultiheadAttention(4, 2, {torch}batch_first=True)"
    return Twin(ours, f"nn.MultiHeadAttention(4, 2, {paddle})", call, alone)


def compat_attention(arguments, call):
    code = f"MultiheadAttention(4, 2, {arguments}batch_first=True)"
    return Twin(f"nn.{code}", f"compat.{code}", call, alone="torch")


TWO_WAYS = {"torch": "2, bidirectional=True, ", "paddle": "2, direction='bidirect', "}
NO_BIAS = "bias_ih_attr=False, bias_hh_attr=False"
NO_AFFINE = "weight_attr=False, bias_attr=False"
NEW = "nn.utils.parametrizations"

TWINS = {
    "linear": same("nn.Linear(4, 2)"),
    "square": same("nn.Linear(4, 4)"),
    "square_no_bias": Twin(
        "nn.Linear(4, 4, bias=False)", "nn.Linear(4, 4, bias_attr=False)", alone="torch"
    ),
    "one_output": same("nn.Linear(4, 1)"),
    "embedding": same("nn.Embedding(4, 4)", "tokens", alone="torch"),
    "conv": Twin("nn.Conv1d(3, 6, 2, groups=3)", "nn.Conv1D(3, 6, 2, groups=3)"),
    "deconv": Twin("nn.ConvTranspose2d(3, 3, 2)", "nn.Conv2DTranspose(3, 3, 2)", "image"),
    "bilinear": same("nn.Bilinear(4, 4, 2)", "pair", alone="torch"),
    "batch": Twin("nn.BatchNorm2d(3)", "nn.BatchNorm2D(3)", "image"),
    "batch_plain": Twin("nn.BatchNorm1d(3, affine=False)", f"nn.BatchNorm1D(3, {NO_AFFINE})"),
    "group": same("nn.GroupNorm(1, 3)"),
    "instance": Twin("nn.InstanceNorm1d(3, affine=True)", "nn.InstanceNorm1D(3)", alone="torch"),
    "instance_plain": Twin(
        "nn.Sequential(nn.Linear(4, 4), nn.InstanceNorm1d(3))",
        "nn.Sequential(nn.Linear(4, 4), frozen(nn.InstanceNorm1D(3)))",
        alone="",
    ),
    "layer_norm": same("nn.LayerNorm(4)"),
    "layer_norm_2d": same("nn.LayerNorm([3, 4])", alone=""),
    "layer_norm_3d": same("nn.LayerNorm([3, 2, 2])", "image", alone=""),
    "layer_norm_square": same("nn.LayerNorm([2, 2])", "image", alone=""),
    "prelu": same("nn.PReLU(3)", alone="torch"),
    "attention": attention(),
    "attention_no_bias": attention("bias=False, ", "bias_attr=False"),
    "attention_narrow": attention("kdim=3, vdim=2, ", "kdim=3, vdim=2", "narrow"),
    "transformer": Twin(
        "nn.Transformer(4, 2, 2, 2, 8, 0.0, batch_first=True, norm_first=True)",
        "nn.Transformer(4, 2, 2, 2, 8, 0.0, normalize_before=True)",
        "target",
    ),
    "square_decoder": Twin(
        "nn.TransformerDecoderLayer(4, 2, 4, 0.0, batch_first=True)",
        "nn.TransformerDecoderLayer(4, 2, 4, 0.0)",
        "target",
    ),
    "rnn": recurrent("RNN"),
    "gru": recurrent("GRU", "3, ", "3"),
    "lstm": recurrent("LSTM", **TWO_WAYS),
    "projected": recurrent("LSTM", "proj_size=2, ", "proj_size=2"),
    "projected_deep": recurrent("LSTM", "3, proj_size=4, ", "3, proj_size=4"),
    "projected_two_ways": recurrent(
        "LSTM", TWO_WAYS["torch"] + "proj_size=2, ", TWO_WAYS["paddle"] + "proj_size=2"
    ),
    "projected_no_bias": recurrent(
        "LSTM", "2, proj_size=2, bias=False, ", f"2, proj_size=2, {NO_BIAS}", alone="torch"
    ),
    "gru_zero_bias": Twin(
        "nn.GRU(4, 5, 2, bias=False, batch_first=True)", "zero_biases(nn.GRU(4, 5, 2))", alone=""
    ),
    "weight_norm": Twin(
        "nn.utils.weight_norm(nn.Linear(4, 2))", "nn.utils.weight_norm(nn.Linear(4, 2), dim=1)"
    ),
    "weight_norm_square": Twin(
        f"{NEW}.weight_norm(nn.Linear(4, 4))", "nn.utils.weight_norm(nn.Linear(4, 4), dim=1)"
    ),
    "weight_norm_inputs": Twin(
        f"{NEW}.weight_norm(nn.Linear(4, 2), dim=1)", "nn.utils.weight_norm(nn.Linear(4, 2))"
    ),
    "weight_norm_whole": Twin(
        f"{NEW}.weight_norm(nn.Linear(4, 2), dim=None)",
        "nn.utils.weight_norm(nn.Linear(4, 2), dim=None)",
    ),
    "weight_norm_conv": Twin(
        f"{NEW}.weight_norm(nn.Conv1d(3, 3, 2))", "nn.utils.weight_norm(nn.Conv1D(3, 3, 2))"
    ),
    "weight_norm_kernel": Twin(
        "nn.utils.weight_norm(nn.Conv1d(3, 4, 2), dim=2)",
        "nn.utils.weight_norm(nn.Conv1D(3, 4, 2), dim=2)",
    ),
    "weight_norm_embedding": same("nn.utils.weight_norm(nn.Embedding(4, 4))", "tokens", "torch"),
    "spectral": same("nn.utils.spectral_norm(nn.Linear(4, 3))"),
    "spectral_square": Twin(
        f"{NEW}.spectral_norm(nn.Linear(4, 4))",
        "nn.utils.spectral_norm(nn.Linear(4, 4))",
        alone="paddle",
    ),
    "spectral_deconv": Twin(
        f"{NEW}.spectral_norm(nn.ConvTranspose1d(3, 4, 2))",
        "nn.utils.spectral_norm(nn.Conv1DTranspose(3, 4, 2))",
        alone="paddle",
    ),
    "shared": same("nn.Sequential(*[nn.Linear(4, 4)] * 2)"),
    "compat_linear": Twin("nn.Linear(4, 2)", "compat.Linear(4, 2)", alone=""),
    "compat_attention": compat_attention("", "attend"),
    "compat_narrow": compat_attention("kdim=3, vdim=2, ", "narrow"),
    "compat_bias_kv": compat_attention("add_bias_kv=True, ", "attend"),
}

# One model of nearly all, since those above have no prefix to their names.
TOGETHER = [name for name in TWINS if not name.startswith("compat")]
NAMES = [*TWINS, "together"]


def frozen(layer):
    for parameter in layer.parameters():
        parameter.stop_gradient = True
    return layer


def zero_biases(layer):
    for name, parameter in layer.named_parameters():
        if "bias" in name:
            parameter.set_value(np.zeros(parameter.shape, "f4"))
            parameter.stop_gradient = True
    return layer


class Models:
    """Builds and runs the twins in one framework."""

    def __init__(self, framework):
        self.framework = framework
        self.name = framework.__name__
        self.scope = {"nn": framework.nn, "frozen": frozen, "zero_biases": zero_biases}
        if self.name == "paddle":
            self.scope["compat"] = framework.compat.nn

    def build(self, name):
        if name == "together":
            nn = self.framework.nn
            layers = {each: self.build(each) for each in TOGETHER}
            model = nn.LayerDict(layers) if self.name == "paddle" else nn.ModuleDict(layers)
        else:
            model = eval(getattr(TWINS[name], self.name), self.scope)
        model.eval()
        return model

    def randomise(self, name, model):
        rng = np.random.default_rng(zlib.crc32(f"{self.name} {name}".encode()))
        for key, tensor in model.state_dict().items():
            statistic = key.endswith(("_mean", "_var", "_variance", "weight_u", "weight_v"))
            if key.endswith("tracked") or (
                getattr(tensor, "stop_gradient", False) and not statistic
            ):
                continue
            # Variances must be positive, and spectral norms stay well away from zero if all is.
            positive = "_var" in key or "spectral" in name + key
            values = np.array(rng.uniform(0.3 if positive else -0.8, 0.8, list(tensor.shape)), "f4")
            if self.name == "paddle":
                tensor.set_value(values)
            else:
                tensor.copy_(self.framework.from_numpy(values))

    def run(self, name, model):
        if name == "together":
            return np.concatenate([self.run(each, model[each]) for each in TOGETHER])
        x = self.framework.to_tensor(X) if self.name == "paddle" else self.framework.tensor(X)
        y = CALLS[TWINS[name].call](model, x)
        return (y[0] if isinstance(y, tuple) else y).detach().numpy().ravel()

    def save_all(self, suffix):
        """For each twin a fresh state, a random one, and what the latter computes."""
        for name in NAMES:
            model = self.build(name)
            self.framework.save(model.state_dict(), f"{name}.fresh{suffix}")
            model = self.build(name)
            self.randomise(name, model)
            self.framework.save(model.state_dict(), name + suffix)
            np.save(f"{name}.{self.name}.npy", self.run(name, model))


def load_ported_in_paddle(paddle):
    """Records what Paddle makes of each NAME.*.ported.pdparams."""
    models = Models(paddle)
    for path in Path().glob("*.ported.pdparams"):
        name = path.name.split(".")[0]
        model = models.build(name)
        missing, unexpected = model.set_state_dict(paddle.load(str(path)))
        result = {"missing": missing, "unexpected": unexpected}
        result["output"] = models.run(name, model).tolist()
        path.with_suffix(".json").write_text(json.dumps(result))
        paddle.save(model.state_dict(), str(path.with_suffix(".resaved.pdparams")))
