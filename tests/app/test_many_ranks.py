"""The memory bound for a job of 64 ranks and 1,000 parameters. The files are put together here."""

import os
import shutil
import struct
import zipfile

import pytest

RANKS = 64
NAMES = [f"model.layers.{index}.weight" for index in range(1000)]
SHARE = 256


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


def write_zero3(frozen):
    shapes = dict.fromkeys(NAMES, (RANKS * SHARE,))
    model = {"module": {}, "dp_world_size": RANKS, "param_shapes": [] if frozen else [shapes]}
    if frozen:
        fragments = {name: vector(key, SHARE) for key, name in enumerate(NAMES)}
        model.update(frozen_param_shapes=shapes, frozen_param_fragments=fragments)
    write_storages("model", len(NAMES) if frozen else 0, SHARE)
    add_pickle("model", pickled(model))
    flats = [] if frozen else [vector(0, len(NAMES) * SHARE)]
    write_storages("optim", len(flats), len(NAMES) * SHARE)
    state = {"partition_count": RANKS, "fp32_flat_groups": flats}
    add_pickle("optim", pickled({"optimizer_state_dict": state}))
    for rank in range(RANKS):
        for kind in ("model", "optim"):
            os.link(kind, f"job/zero_pp_rank_{rank}_mp_rank_00_{kind}_states.pt")


def write_dtensors():
    package = "torch.distributed.tensor"
    mesh = instance(
        package,
        "DeviceMesh",
        _layout=instance(package, "_MeshLayout", shape=[RANKS]),
        _coordinate_on_dim=[-7],
    )
    spec = instance(
        package, "DTensorSpec", mesh=mesh, placements=[instance(package, "Shard", dim=0)]
    )
    kind = symbol(package, "DTensor")
    whole = (kind, symbol("torch", "float32"), [RANKS * SHARE])
    rebuild = symbol("torch._utils", "_rebuild_wrapper_subclass")

    def piece(key):
        state = {"_local_tensor": vector(key, SHARE), "_spec": spec}
        call = symbol("torch._tensor", "_rebuild_from_type_v2")
        return call + pickled((rebuild, kind, whole, state)) + b"R"

    opcodes = pickled({name: piece(key) for key, name in enumerate(NAMES)})
    write_storages("storages", len(NAMES), SHARE)
    for rank in range(RANKS):
        path = shutil.copy("storages", f"job/model_world_size_{RANKS}_rank_{rank}.pt")
        add_pickle(path, opcodes.replace(pickled(-7), pickled(rank)))


@pytest.mark.parametrize("kind", ["trained", "frozen", "dtensors"])
def test_many_ranks_stay_inside_the_memory_bound(ckpt, kind):
    os.mkdir("job")
    write_dtensors() if kind == "dtensors" else write_zero3(kind == "frozen")
    # Each piece that is a zip record of its own counts for a quarter of a tensor.
    records = 0 if kind == "trained" else RANKS * len(NAMES)
    flags = ["--no-sync", "--threads", 16]
    ckpt.bounded("convert", "job", "out.safetensors", *flags, tensors=len(NAMES) + records // 4)
    assert ckpt.tensors("out.safetensors") == {name: ("float32", [RANKS * SHARE]) for name in NAMES}
