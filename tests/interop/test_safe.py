"""`verify --safe` on what the real frameworks write, with torch's own check as the judge."""

import argparse
import collections
import pickle
from fractions import Fraction
from pathlib import Path

import pytest


def unsafe(ckpt, path):
    result = ckpt.json("verify", path, "--safe", code=1)
    assert {finding["kind"] for finding in result["findings"]} == {"unsafe"}
    return {finding["name"] for finding in result["findings"]}


def trained(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(4, 2)).sum().backward()
    optimizer.step()
    return model, optimizer


def test_what_torch_loads_with_weights_only_passes(ckpt, torch):
    model, optimizer = trained(torch)
    noted = torch.ones(2)
    noted.note = "an attribute"
    state = {
        "model": model.state_dict(keep_vars=True),
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [1]).state_dict(),
        "tensors": [noted, torch.eye(2).to_sparse(), torch.empty(2, device="meta")],
        "plain": [torch.Size([1]), torch.device("cpu"), torch.bfloat16, {1}, 1j, b"x"],
    }
    torch.save(state, "zip.pt")
    assert torch.serialization.get_unsafe_globals_in_checkpoint("zip.pt") == []
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(state, "protocol5.pt", pickle_protocol=5)
    for protocol in range(1, 6):
        Path(f"plain{protocol}.pkl").write_bytes(pickle.dumps(model.state_dict(), protocol))
    assert len(ckpt.json("verify", "--each", ".", "--safe")["checkpoints"]) == 8


def test_every_global_that_torch_allows_passes(ckpt, torch):
    allowed = torch._weights_only_unpickler._get_allowed_globals()
    named = "".join("c{}\n{}\n0".format(*name.rsplit(".", 1)) for name in allowed)
    Path("all.pkl").write_bytes(b"\x80\2" + named.encode() + b"}.")
    ckpt("verify", "all.pkl", "--safe")


def test_the_findings_are_the_globals_that_torch_refuses(ckpt, torch):
    state = {"module": trained(torch)[0], "more": [argparse.Namespace(), Fraction(1), Path(), len]}
    torch.save(state, "zip.pt")
    refused = set(torch.serialization.get_unsafe_globals_in_checkpoint("zip.pt"))
    assert len(refused) == 7
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(state, "protocol4.pt", pickle_protocol=4)
    for path in ("zip.pt", "legacy.pt", "protocol4.pt"):
        assert unsafe(ckpt, path) == refused
        ckpt("verify", path, "--safe", *(f"--allow={name}" for name in refused))


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_code(ckpt, torch):
    torch.jit.save(torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)), "script.pt")
    assert "TorchScript" in unsafe(ckpt, "script.pt")
    ckpt("verify", "script.pt", "--safe", "--allow", "TorchScript", "--allow", "__torch__.*")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_safetensors", [False, True])
def test_a_distributed_checkpoint(ckpt, torch, as_safetensors):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.filesystem import SerializationFormat

    def save(path, **more):
        kind = SerializationFormat.SAFETENSORS if as_safetensors else SerializationFormat.TORCH_SAVE
        writer = dcp.FileSystemWriter(path, serialization_format=kind)
        dcp.save({"model": trained(torch)[0].state_dict(), **more}, storage_writer=writer)

    save("plain", step=3)
    ckpt("verify", "plain", "--safe")
    save("foreign", step=Fraction(3))
    assert unsafe(ckpt, "foreign") == {"fractions.Fraction"}


def test_a_trainers_folder(ckpt, torch):
    numpy = pytest.importorskip("numpy")
    model, optimizer = trained(torch)
    folder = Path("checkpoint-1")
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")
    generators = {"numpy": numpy.random.get_state(), "cpu": torch.random.get_rng_state()}
    torch.save(generators, folder / "rng_state.pth")
    ckpt("verify", folder, "--safe")
    torch.save(argparse.Namespace(lr=1), folder / "training_args.bin")
    assert unsafe(ckpt, folder) == {"argparse.Namespace"}
    found = ckpt.json("verify", "--each", "--safe", ".", code=1)["checkpoints"]
    assert {Path(each["path"]).name: each["ok"] for each in found} == {
        "checkpoint-1": True,
        "optimizer.pt": True,
        "rng_state.pth": True,
        "training_args.bin": False,
    }


def test_numpys_object_arrays(ckpt):
    numpy = pytest.importorskip("numpy")
    plain = collections.OrderedDict(a=numpy.ones(2), b=numpy.float32(1), c=numpy.array(["x"]))
    numpy.save("plain.npy", plain)
    numpy.savez_compressed("plain.npz", a=numpy.ones(2), b=plain)
    ckpt("verify", "--each", "--safe", ".")
    numpy.savez_compressed("foreign.npz", a=numpy.ones(2), b=numpy.array([Fraction(1)]))
    assert unsafe(ckpt, "foreign.npz") == {"fractions.Fraction"}


def test_what_paddle_writes(ckpt, run_in):
    run_in(
        "paddle",
        """
import fractions, numpy, paddle
model = paddle.nn.Linear(2, 3)
rate = paddle.optimizer.lr.StepDecay(1.0, 1)
optimizer = paddle.optimizer.Adam(rate, parameters=model.parameters())
model(paddle.ones([1, 2])).sum().backward()
optimizer.step()
for protocol in (2, 3, 4):
    paddle.save(model.state_dict(), f"plain/{protocol}.pdparams", protocol)
paddle.save(optimizer.state_dict(), "plain/adam.pdopt")
dense = paddle.base.core.DenseTensor()
dense.set(numpy.ones(2, "float32"), paddle.CPUPlace())
paddle.save({"model": model.state_dict(), "dense": [dense, dense]}, "plain/nested.pdparams")
paddle.save({"model": model.state_dict(), "lr": fractions.Fraction(1)}, "foreign.pdparams")
""",
    )
    assert len(ckpt.json("verify", "--each", "--safe", "plain")["checkpoints"]) == 5
    assert unsafe(ckpt, "foreign.pdparams") == {"fractions.Fraction"}
