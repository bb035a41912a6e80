"""The command line beside its peers. Usage: BUILD_FOLDER ROUNDS [GROUP...], in an empty folder."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from contenders import (
    BARE,
    CKPT,
    EMPTY,
    RING,
    SCRIPT,
    SUFFIXES,
    bare,
    convert,
    cp,
    forget_workloads,
    inside_mount,
    made,
    ours,
    saved,
    script_convert,
)
from timing import (
    Command,
    Contender,
    clear,
    cold,
    race,
    run,
    warm_with_free_memory,
    warm_with_fresh_memory,
)
from workloads import FP8_CONFIG, LORA_CONFIG, fp8_items, lora_items

ROUNDS = int(sys.argv[2])


def flushed() -> None:
    for workload in "LM":
        limit = bare("copy", made(workload), target=1.15)
        for first, second in RING:
            source = made(workload, first)
            peers = [limit, cp(source, 1), script_convert(source, second, 0.5)]
            race(f"{workload}, {first} to {second}", convert(source, second), peers, ROUNDS)
        forget_workloads()


def unflushed() -> None:
    for workload in "LM":
        for first, second in RING:
            source = made(workload, first)
            job = f"{workload}, {first} to {second}, --no-sync"
            own, peers = convert(source, second, "--no-sync"), [cp(source, 1, False)]
            race(f"{job}, into fresh memory", own, peers, ROUNDS, warm_with_fresh_memory)
            race(f"{job}, into touched memory", own, peers, ROUNDS, warm_with_free_memory)
        forget_workloads()


def verified() -> None:
    for workload, (first, second) in (("L", RING[0]), ("M", RING[0]), ("M", RING[2])):
        source = made(workload, first)
        own, script = convert(source, second), script_convert(source, second, 0.5)
        own.commands = [*own.commands, [CKPT, "verify", source, own.output]]
        script.commands = [*script.commands, [*SCRIPT, "compare", source, script.output]]
        plain = made(workload)
        loops: list[Command] = [
            [BARE, "copy", "pread", 4, plain, "copy"],
            [BARE, "read", "direct", 2, "copy"],
        ]
        limit = Contender("bare copy, read back", loops, "copy", is_limit=True)
        race(f"{workload}, {first} to {second}, then verify", own, [script, limit], ROUNDS)


def transforms() -> None:
    for workload, flags, target in (
        ("M", ("--cast", "bf16"), 1.2),
        ("M", ("--transpose", "*"), 1.2),
        ("M", ("--transpose", "h.*"), None),
        ("E", ("--transpose", "*"), 4),
    ):
        source = made(workload)
        plain = convert(source, "safetensors", name="the plain convert", target=target)
        race(
            f"{workload}, {' '.join(flags)}",
            convert(source, "safetensors", *flags),
            [plain],
            ROUNDS,
        )


def race_plain_convert(job: str, source: str, flags: Command, plain: str, target: float) -> None:
    own = convert(source, "safetensors", *flags)
    own.check = [CKPT, "verify", source, own.output, *flags]
    peer = convert(plain, "safetensors", name="the plain convert", target=target)
    race(job, own, [peer], ROUNDS)


def surgery() -> None:
    source = made("M")
    split = {"split": "{p}.attn.weight", "to": ["{p}.q", "{p}.k", "{p}.v"]}
    for axis, sizes in ((0, [2, 1, 1]), (1, [1, 1, 1])):
        recipe = {"ckpt_recipe": 1, "steps": [{**split, "axis": axis, "sizes": sizes}]}
        Path("split.json").write_text(json.dumps(recipe))
        job = f"M, split attention along axis {axis}"
        race_plain_convert(job, source, ["--recipe", "split.json"], source, 1.15)

    sources = [source, made("M", stem="second"), made("M", stem="third")]
    average = Contender("ckpt", [[CKPT, "average", "out.safetensors", *sources]], "out.safetensors")
    peer = convert(source, "safetensors", name="the plain convert", target=1.3)
    race("M, average of three", average, [peer], ROUNDS)

    saved("adapter/adapter_model.safetensors", lora_items(rank=16))
    Path("adapter/adapter_config.json").write_text(json.dumps(LORA_CONFIG))
    race_plain_convert("M, --lora of rank 16", source, ["--lora", "adapter"], source, 1.5)

    saved("fp8/model.safetensors", fp8_items())
    Path("fp8/config.json").write_text(json.dumps(FP8_CONFIG))
    narrow = made("M", "safetensors", "--cast", "bf16", stem="narrow")
    race_plain_convert("M, FP8 to bfloat16", "fp8", ["--dequantize", "bf16"], narrow, 1.3)


def small() -> None:
    to_folder = convert(made("S", "pickle"), "folder")
    race("S, pickle to folder", to_folder, [cp(made("S", "folder"), 1)], ROUNDS)
    limit = bare("copy", made("S"))
    for first, second in (("torch", "safetensors"), ("safetensors", "pickle"), ("pickle", "torch")):
        source = made("S", first)
        peers = [script_convert(source, second, 0.1), limit]
        race(f"S, {first} to {second}", convert(source, second), peers, ROUNDS)


def protocol2() -> None:
    source, old = made("M", "pickle"), made("M", "pickle", "--protocol", 2, stem="old")
    peers = [script_convert(source, "pickle", 0.125, 2), bare("copy", old)]
    race("M, writing protocol 2", convert(source, "pickle", "--protocol", 2), peers, ROUNDS)
    peers = [script_convert(old, "safetensors", 0.125), bare("copy", source)]
    race("M, reading protocol 2", convert(old, "safetensors"), peers, ROUNDS)


def listing(path: str, name: str, target: float) -> Contender:
    return Contender(name, [[*SCRIPT, "list", path]], target=target, is_script=True)


def inspect() -> None:
    race(
        "--version", ours("--version"), [Contender("an empty program", [[EMPTY]], target=2)], ROUNDS
    )
    version = Contender("--version", [[CKPT, "--version"]], target=3)
    race(
        "S, inspect --json",
        ours("inspect", "--json", made("S")),
        [listing(made("S"), "safe_open", 0.1)],
        ROUNDS,
    )
    for workload in "LM":
        for form in SUFFIXES:
            path = made(workload, form)
            loading = [listing(path, "pickle.load", 0.01)] if path == "L.pkl" else []
            race(f"{workload}, inspect {form}", ours("inspect", path), [version, *loading], ROUNDS)
        forget_workloads()


def verify() -> None:
    first, second = made("M"), made("M", stem="twin")
    peers = [
        bare("compare", first, second, target=1.25),
        Contender("cmp", [["cmp", first, second]], target=1),
    ]
    race("M, verify", ours("verify", first, second), peers, ROUNDS)
    race("M, verify --rtol, equal", ours("verify", first, second, "--rtol", "1e-2"), peers, ROUNDS)
    near = made("M", "safetensors", "--cast", "bf16", stem="narrow")
    run([CKPT, "convert", near, "near.safetensors", "--cast", "f32", "--no-sync"])
    os.sync()
    race(
        "M, verify --rtol, all differ",
        ours("verify", first, "near.safetensors", "--rtol", "1e-2"),
        peers,
        ROUNDS,
    )
    race(
        "M, verify torch against folder",
        ours("verify", made("M", "torch"), made("M", "folder")),
        [*peers, bare("compare-crc", first, second)],
        ROUNDS,
    )


def scan() -> None:
    path = made("M")
    limit = [bare("read", path, target=1.5)]
    run([CKPT, "verify", path, "--write-manifest", "manifest.json"])
    race("M, inspect --stats", ours("inspect", path, "--stats"), limit, ROUNDS)
    race("M, verify --finite", ours("verify", path, "--finite"), limit, ROUNDS)
    race("M, verify --manifest", ours("verify", path, "--manifest", "manifest.json"), limit, ROUNDS)


def growth() -> None:
    """Linear is a ratio of 10."""
    for workload, second in (("S", "torch"), ("S", "folder"), ("M", "torch")):
        tenfold, source = made(workload + "10"), made(workload)
        once = convert(source, second, name=workload, target=10)
        race(
            f"{workload} x 10, safetensors to {second}",
            convert(tenfold, second),
            [once],
            min(ROUNDS, 3),
        )
    race(
        "S x 10, inspect",
        ours("inspect", made("S10", "torch")),
        [Contender("S", [[CKPT, "inspect", made("S", "torch")]], target=10)],
        ROUNDS,
    )


def conditions() -> None:
    source, twin = made("M"), made("M", stem="twin")
    limit = bare("copy", source, target=1.15, prepare=cold)
    race(
        "M, cold cache, to torch",
        convert(source, "torch"),
        [limit, cp(source, 1)],
        ROUNDS,
        cold,
    )
    peers = [
        bare("compare", source, twin, target=1.25, prepare=cold),
        Contender("cmp", [["cmp", source, twin]], target=1),
    ]
    race("M, cold cache, verify", ours("verify", source, twin), peers, ROUNDS, cold)

    few = convert(made("S", "folder"), "torch")
    few.commands = [["prlimit", "--nofile=256", *few.commands[0]]]
    race(
        "S, folder to torch, ulimit -n 256", few, [convert("S/", "torch", name="no limit")], ROUNDS
    )

    # ramfs is the one file system at hand that refuses O_DIRECT.
    with inside_mount("-t", "ramfs", "ramfs") as is_mounted:
        if is_mounted:
            own, peer = convert(f"../{source}", "torch"), cp(f"../{source}", 1)
            race("M, to torch, without direct I/O", own, [peer], ROUNDS)


def settled_free_space() -> int:
    """XFS frees a removed file's blocks in the background, and a freeze waits for that."""
    run(["fsfreeze", "--freeze", "."])
    run(["fsfreeze", "--unfreeze", "."])
    return shutil.disk_usage(".").free


def race_no_clone(job: str, source: str, form: str, flags: Command, target: float | None) -> None:
    own = convert(source, form, *flags)
    own.check = [CKPT, "verify", source, own.output, *(flags if "--add-prefix" in flags else [])]
    peer = convert(source, form, *flags, "--no-clone", name="--no-clone", target=target)
    peer.check = own.check
    race(job, own, [peer], ROUNDS)
    free = settled_free_space()
    run(own.commands[0])
    taken = (free - settled_free_space()) / Path(source).stat().st_size
    print(f"  new space: {taken:.4%} of the source", flush=True)
    clear(own)


def cloning() -> None:
    run(["truncate", "-s", "8G", "xfs.img"])
    run(["mkfs.xfs", "-q", "xfs.img"])
    with inside_mount("-o", "loop", "xfs.img") as is_mounted:
        if not is_mounted:
            return
        # Otherwise every write would fill the page cache too, which no real disk makes it do.
        device = subprocess.check_output(["findmnt", "-no", "SOURCE", "-T", "."], text=True)
        run(["losetup", "--direct-io=on", device.strip()])
        source, rename = made("M"), ["--add-prefix", "model."]
        race_no_clone("M on XFS, new names", source, "safetensors", rename, 0.05)
        race_no_clone("M on XFS, new metadata", source, "safetensors", ["--metadata", "a=b"], 0.05)
        race_no_clone("M on XFS, to shards", source, "folder", ["--max-shard-size", "500MB"], 0.05)
        race_no_clone("M on XFS, torch with new names", made("M", "torch"), "torch", rename, None)


GROUPS = [
    flushed,
    unflushed,
    verified,
    transforms,
    surgery,
    small,
    protocol2,
    inspect,
    verify,
    scan,
    growth,
    conditions,
    cloning,
]


def main() -> None:
    by_name = {group.__name__: group for group in GROUPS}
    for name in sys.argv[3:] or by_name:
        if name not in by_name:
            sys.exit(f"{name} is not one of: diff readers loading stall remote {' '.join(by_name)}")
        by_name[name]()
        forget_workloads()


if __name__ == "__main__":
    main()
