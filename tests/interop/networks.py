"""One network in each framework: Conv, BatchNorm, Embedding, and a square and a wide Linear."""

import numpy as np

IMAGES = np.random.default_rng(0).standard_normal((5, 3, 6, 6), dtype="f4")
TOKENS = np.array([0, 3, 1, 2, 3])


def torch_network():
    import torch
    from torch import nn

    net = nn.ModuleDict(
        {
            "conv": nn.Conv2d(3, 4, 3),
            "norm": nn.BatchNorm2d(4),
            "embed": nn.Embedding(4, 4),
            "square": nn.Linear(4, 4),
            "head": nn.Linear(4, 2),
        }
    )
    return net, lambda: forward(net, torch.from_numpy).detach().numpy()


def paddle_network():
    import paddle
    from paddle import nn

    net = nn.LayerDict(
        {
            "conv": nn.Conv2D(3, 4, 3),
            "norm": nn.BatchNorm2D(4),
            "embed": nn.Embedding(4, 4),
            "square": nn.Linear(4, 4),
            "head": nn.Linear(4, 2),
        }
    )
    return net, lambda: forward(net, paddle.to_tensor).numpy()


def forward(net, as_tensor):
    features = net["norm"](net["conv"](as_tensor(IMAGES))).mean([2, 3])
    return net["head"](net["square"](features + net["embed"](as_tensor(TOKENS))).tanh())


def settled_output(net, run):
    """Moves BatchNorm's statistics off their defaults, and then evaluates."""
    run()
    net.eval()
    return run()
