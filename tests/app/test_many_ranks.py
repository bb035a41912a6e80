"""The memory that more ranks cost, for 1,000 parameters. The files are put together here."""

import os
import shutil
import struct
import zipfile

import pytest

NAMES = [f"model.layers.{index}.weight" for index in range(1000)]
SHARE = 16


def pickled(value):
    """Bytes stand for themselves, as opcodes."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value)) + value.encode()
    if isinstance(value, int):
        return b"J" + struct.pack("<i", value)
    if isinstance(value, dict):
        return b"}(" + b"".join(pickled(key) + pickled(each) for key, each in value.items()) + b"u"
    return b"(" + b"".join(map(pickled, value)) + b"t"


def symbol(module, name):
    return f"c{module}\n{name}\n".encode()


def instance(module, name, **state):
    return symbol(module, name) + b")\x81" + pickled(state) + b"b"


def vector(key, length):
    storage = pickled(("storage", symbol("torch", "FloatStorage"), str(key), "cpu", length)) + b"Q"
    arguments = (storage, 0, [length], [1], b"\x89", {})
    return symbol("torch._utils", "_rebuild_tensor_v2") + pickled(arguments) + b"R"


def write_storages(path, count, length):
    with zipfile.ZipFile(path, "w") as archive:
        for key in range(count):
            archive.writestr(f"a/data/{key}", b"\x01" * 4 * length)


def add_pickle(path, opcodes):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + opcodes + b".")


def write_zero3(ranks, frozen):
    shapes = dict.fromkeys(NAMES, (ranks * SHARE,))
    model = {"module": {}, "dp_world_size": ranks, "param_shapes": [] if frozen else [shapes]}
    if frozen:
        fragments = {name: vector(key, SHARE) for key, name in enumerate(NAMES)}
        model.update(frozen_param_shapes=shapes, frozen_param_fragments=fragments)
    write_storages("model", len(NAMES) if frozen else 0, SHARE)
    add_pickle("model", pickled(model))
    flats = [] if frozen else [vector(0, len(NAMES) * SHARE)]
    write_storages("optim", len(flats), len(NAMES) * SHARE)
    state = {"partition_count": ranks, "fp32_flat_groups": flats}
    add_pickle("optim", pickled({"optimizer_state_dict": state}))
    for rank in range(ranks):
        for kind in ("model", "optim"):
            os.link(kind, f"job/zero_pp_rank_{rank}_mp_rank_00_{kind}_states.pt")


def write_dtensors(ranks):
    package = "torch.distributed.tensor"
    mesh = instance(
        package,
        "DeviceMesh",
        _layout=instance(package, "_MeshLayout", shape=[ranks]),
        _coordinate_on_dim=[-7],
    )
    spec = instance(
        package, "DTensorSpec", mesh=mesh, placements=[instance(package, "Shard", dim=0)]
    )
    kind = symbol(package, "DTensor")
    whole = (kind, symbol("torch", "float32"), [ranks * SHARE])
    rebuild = symbol("torch._utils", "_rebuild_wrapper_subclass")

    def piece(key):
        state = {"_local_tensor": vector(key, SHARE), "_spec": spec}
        call = symbol("torch._tensor", "_rebuild_from_type_v2")
        return call + pickled((rebuild, kind, whole, state)) + b"R"

    opcodes = pickled({name: piece(key) for key, name in enumerate(NAMES)})
    write_storages("storages", len(NAMES), SHARE)
    for rank in range(ranks):
        path = shutil.copy("storages", f"job/model_world_size_{ranks}_rank_{rank}.pt")
        add_pickle(path, opcodes.replace(pickled(-7), pickled(rank)))


@pytest.mark.parametrize(("kind", "cost"), [("trained", 0), ("frozen", 512), ("dtensors", 512)])
def test_a_piece_costs_no_more_than_the_manual_says(ckpt, kind, cost):
    def peak_with(ranks):
        os.makedirs(f"{ranks}/job")
        os.chdir(str(ranks))
        write_dtensors(ranks) if kind == "dtensors" else write_zero3(ranks, kind == "frozen")
        command = ["convert", "job", "out.safetensors", "--no-sync", "--threads", 1]
        peak = int(ckpt.bounded(*command, tensors=len(NAMES)).stderr.split()[-1]) * 1024
        assert ckpt.tensors("out.safetensors") == dict.fromkeys(NAMES, ("float32", [ranks * SHARE]))
        os.chdir("..")
        return peak

    growth = peak_with(14) - peak_with(2)
    assert growth <= 12 * len(NAMES) * cost + 2**21
