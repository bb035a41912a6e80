"""Sharded saves, made by the ranks of real gloo jobs. The checks run inside the ranks."""

# ruff: noqa: F811

import ctypes
import gc
import multiprocessing
import os
import resource
import signal
import socket
import threading
import time
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
from remote.conftest import closed_port, isolated, minio, s3  # noqa: F401

torch = pytest.importorskip("torch")
package = pytest.importorskip("ckpt")
dist = pytest.importorskip("torch.distributed")
dcp = pytest.importorskip("torch.distributed.checkpoint")
dtensors = pytest.importorskip("torch.distributed.tensor")
state_dicts = pytest.importorskip("torch.distributed.checkpoint.state_dict")
fsdp_jobs = pytest.importorskip("fsdp_jobs")
pytestmark = pytest.mark.usefixtures("ckpt")

DCP = {"format": "torch-dcp"}
KILLED = -signal.SIGKILL
WRITTEN = 4  # With its fourth message, a rank says that its file is written.

# The ranks are forks of a process that has imported these once, and has computed nothing.
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["pytest", "torch._dynamo", "torch.distributed.fsdp", state_dicts.__name__, "ckpt"]
)


def be_rank(rank, size, address, environment, job, arguments):
    os.environ.clear()
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    warnings.simplefilter("error", package.CheckpointWarning)
    dist.init_process_group("gloo", address, timedelta(seconds=120), world_size=size, rank=rank)
    job(rank, *arguments)


def run_job(size, job, *arguments, codes=None, tcp=False):
    """With `tcp`, rank 0 serves the job's store."""
    address = f"file://{Path.cwd()}/store-{time.time_ns()}"
    if tcp:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    ranks = [
        SERVER.Process(target=be_rank, args=(rank, size, address, dict(os.environ), job, arguments))
        for rank in range(size)
    ]
    try:
        for each in ranks:
            each.start()
        for each in ranks:
            each.join(300)
        assert [each.exitcode for each in ranks] == (codes or [0] * size)
    finally:
        for each in ranks:
            if each.is_alive():
                each.kill()


def before_message(number, action):
    gather = package._saving.link.Link.gather
    sent = []

    def patched(link, own):
        sent.append(link)
        if sent.count(link) == number:
            action()
        return gather(link, own)

    package._saving.link.Link.gather = patched
    return lambda: setattr(package._saving.link.Link, "gather", gather)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hidden(folder="."):
    return [path for path in Path(folder).glob(".ckpt-*") if path.name != ".ckpt-run"]


def rows(whole):
    mesh = dtensors.init_device_mesh("cpu", (dist.get_world_size(),))
    return dtensors.distribute_tensor(whole.clone(), mesh, [dtensors.Shard(0)])


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def train(rank, folder, load="", killed_at=None):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 2)).double()
    mesh = dtensors.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (model[0], model[2], model):
        dist.fsdp.fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)

    def state_at(step):
        weights, moments = state_dicts.get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step}

    run, done = package.Run("run" if load else folder, keep_last=2), 0
    if load:
        state, path = state_at(0), run.latest(verify=True)
        package.load_into(state, path) if load == "ckpt" else dcp.load(state, checkpoint_id=path)
        state_dicts.set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        done = state["step"]
        assert done == 3
        dist.barrier()

    for step in range(done + 1, 7):
        batch = torch.randn(6, 5, generator=torch.Generator().manual_seed(step)).double()
        loss = model(batch.chunk(dist.get_world_size())[rank]).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        for group in optimizer.param_groups:
            group["lr"] *= 0.9
        if step == killed_at:
            package.clear_async_save_task_queue()
            before_message(WRITTEN, die)
        package.Run(folder, keep_last=2).async_save(
            state_at(step), step, metrics={"loss": loss.detach()}, **DCP
        )
    package.clear_async_save_task_queue()


def test_a_killed_fsdp2_loop_resumes_on_other_numbers_of_ranks(ckpt):
    run_job(2, train, "unbroken", tcp=True)
    unbroken = package.Run("unbroken")
    assert [(each.id, [*each.metrics]) for each in unbroken.list()] == [
        ("5", ["loss"]),
        ("6", ["loss"]),
    ]
    run_job(2, train, "run", "", 4, codes=[KILLED, KILLED])
    assert hidden("run")
    for size, load, folder in [(1, "torch", "one"), (3, "torch", "three"), (1, "ckpt", "ours")]:
        run_job(size, train, folder, load)
    run_job(3, train, "run", "ckpt")
    assert not hidden("run")
    for folder in ("one", "three", "ours", "run"):
        resumed = package.Run(folder).latest(verify=True)
        ckpt("verify", unbroken.latest(verify=True), resumed, "--atol", 1e-12)

    # Whole and of the right shapes, so only the manifest's digests can tell.
    ckpt("convert", "run/checkpoint-5", "run/checkpoint-6", "--to", "torch-dcp", "--force")
    with pytest.warns(package.CheckpointWarning, match="passed over: 'model.0"):
        assert package.Run("run").latest(verify=True) == "run/checkpoint-5"


def save_all_placements(rank):
    shard, replicate = dtensors.Shard, dtensors.Replicate()
    mesh = dtensors.DeviceMesh("cpu", [[0, 2], [1, 3]], mesh_dim_names=("dp", "tp"))
    pair = dtensors.DeviceMesh("cpu", [2, 3])
    torch.manual_seed(0)
    layouts = {
        "grid": ((3, 5), mesh, [shard(1), shard(0)]),
        "twice": ((3, 2), mesh, [shard(0), shard(0)]),
        "copied": ((200, 500), mesh, [replicate, shard(1)]),
        "sub": ((3, 5), mesh["tp"], [shard(0)]),
        "pair": ((3, 5), pair, [shard(0)]),
        "scalar": ((), mesh, [replicate, replicate]),
        "nothing": ((0, 3), mesh, [shard(0), shard(1)]),
    }
    whole = {name: torch.randn(shape).bfloat16() for name, (shape, _, _) in layouts.items()}
    state = {
        name: dtensors.distribute_tensor(whole[name].clone(), *where)
        for name, (_, *where) in layouts.items()
    }
    whole["tied"], state["tied"] = whole["grid"], state["grid"]

    model, parallel = fsdp_jobs.network()[:2], dtensors.parallel
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh["tp"], plan)
    state["strided"] = dist.fsdp.fully_shard(model, mesh=mesh["dp"]).state_dict()
    whole["strided"] = fsdp_jobs.network()[:2].state_dict()
    plain = {"plain": [torch.full((50_000,), float(i)) for i in range(4)], "step": 3}
    plain["tuple"] = (torch.ones(2), {"a", "b"})
    whole |= {**plain, "stage": {"late": torch.arange(3)}}
    state |= {**plain, "stage": whole["stage"] if rank == 2 else {}}

    handle = package.async_save(state, "all", verify=True, manifest="all.json", **DCP)
    state["grid"].to_local().zero_()
    assert handle.wait() == os.path.abspath("all")
    package.testing.assert_equal(whole, "all")
    assert package.verify("all", manifest="all.json")["ok"]
    theirs = {name: torch.zeros_like(whole[name]) for name in [*layouts, "tied"]}
    dcp.load(theirs, checkpoint_id="all", no_dist=True)
    assert_same(theirs, {name: whole[name] for name in theirs})
    package.load_into(state, "all", strict=False)
    assert_same(state["grid"].full_tensor(), whole["grid"])

    wrapper = dist.fsdp.FullyShardedDataParallel
    old = wrapper(fsdp_jobs.network(), device_id=torch.device("cpu"))
    with wrapper.state_dict_type(old, dist.fsdp.StateDictType.SHARDED_STATE_DICT):
        package.save(old.state_dict(), "fsdp1", **DCP)
    package.testing.assert_equal(fsdp_jobs.network().state_dict(), "fsdp1")


def test_every_placement_is_saved_and_replicas_only_once():
    run_job(4, save_all_placements)
    sizes = [path.stat().st_size for path in Path("all").glob("*.distcp")]
    assert len(sizes) == 4
    assert 1_000_000 < sum(sizes) < 1_150_000
    assert max(sizes) < 350_000


def make_mistakes(rank):
    good = {"w": rows(torch.arange(6.0)), "step": 1}
    package.save(good, "a", **DCP)
    mesh = good["w"].device_mesh
    partial = dtensors.DTensor.from_local(torch.ones(2), mesh, [dtensors.Partial()])
    mistakes = [
        ({"w": torch.ones(2 + rank)}, r"disagree on 'w': rank 0 has float32 \[2\], and rank 1"),
        ({"w": [1, torch.ones(1)][rank]}, "rank 0 has a plain value"),
        ([{"a.b": 1}, {"a": {"b": 1}}][rank], "under different keys"),
        ([{"a": 1}, {"a": {"b": 1}}][rank], "a value above it"),
        ([good, {}][rank], "pieces of 'w' do not make one tensor"),
        ([{}, good][rank], "pieces of 'w' do not make one tensor"),
        ([good, {"w": torch.arange(6.0)}][rank], "pieces of 'w' do not make one tensor"),
        ({"w": partial}, r"'w': .*Partial.*redistribute\(\)"),
        ({"t": (good["w"],)}, "not in a tuple"),
        ({**good, "t": (good["w"],)}, "not in a tuple"),
        ([good, {"hook": lambda: 0}][rank], "'hook'"),
        ([{"hook": lambda: 0}, good][rank], "'hook'"),
    ]
    for state, words in mistakes:
        with pytest.raises(package.Error, match=words):
            package.async_save(state, "a", **DCP).wait()
    with pytest.raises(package.Error, match=r"rank 0 names '.*/a', and rank 1 '.*/b'"):
        package.save(good, "ab"[rank], **DCP)
    with pytest.raises(package.Error, match=r"checkpoint-0', and rank 1 '.*checkpoint-1'"):
        package.Run("run").save(good, rank, **DCP)
    with pytest.raises(package.Error, match="force=True"):
        package.save(good, "a", force=False, **DCP)
    with pytest.raises((package.Error, TypeError)[rank], match="'colour' is not an option"):
        package.save(good, "a", **DCP, **[{}, {"colour": 1}][rank])

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for full in (0, 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limit[1]) if rank == full else limit)
        with pytest.raises(package.Error, match="too large") as caught:
            package.save({"w": rows(torch.ones(100_000))}, "a", **DCP)
        assert (f"rank {full} failed" in str(caught.value)) == (rank != full)
    resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    del caught
    gc.collect()
    assert not any(type(each) is package._saving.link.Link for each in gc.get_objects())
    dist.barrier()
    assert not hidden()
    assert_same(package.load("a", "torch"), {"w": torch.arange(6.0), "step": 1})

    with pytest.warns(package.CheckpointWarning, match="values for 'seed'.*'noise'"):
        package.save({**good, "seed": rank, "noise": torch.full((9,), rank)}, "a", **DCP)
    assert package.load("a")["seed"] == package.load("a")["noise"].max() == 0

    # Only rank 1 has not heard of this failure when the next save comes, which must still be made.
    failing = package.async_save({"w": torch.ones(1 + rank)}, "a", **DCP)
    if rank == 0:
        pytest.raises(package.Error, failing.wait)
        package.save({"step": 2}, "a", **DCP)
    else:
        pytest.raises(package.Error, package.save, {"step": 2}, "a", **DCP).match("disagree")
    assert package.load("a") == {"step": 2}

    package.save(good, "gathered", global_dst_rank=1, **DCP)
    dist.barrier()
    assert sorted(os.listdir("gathered")) == [".metadata", "__0_0.distcp"]
    assert_same(package.load("gathered", "torch")["w"], torch.arange(6.0))


def test_a_mistake_of_one_rank_reaches_all_and_changes_nothing():
    run_job(2, make_mistakes, tcp=True)


def be_slow_and_die(rank):
    store = dist.distributed_c10d._get_default_store()
    package._saving.link._LARGEST_VALUE = 100
    state = {"w": rows(torch.arange(6.0))}
    # The call must return although the other rank has not begun, and the store is kept busy.
    if rank == 0:
        handle = package.async_save(state, "a", **DCP)
        assert not handle.done()
        store.set("returned", "")
        store.wait(["saved"] if hasattr(store, "clone") else [])
        handle.wait()
    else:
        store.wait(["returned"])
        package.save(state, "a", **DCP)
        store.set("saved", "")

    state = {"w": rows(torch.zeros(6))}
    if rank == 1:
        store.wait(["given up"])
    with pytest.raises(package.Error, match="rank 1 has not begun"):
        package.save(state, "a", timeout=[0.2, 60][rank], **DCP)
    store.set("given up", "")

    dist.barrier()
    undo = before_message(WRITTEN, lambda: rank == 1 and store.wait(["awake"]))
    with pytest.raises(package.Error, match="rank 1 has died or hangs"):
        package.save(state, "a", timeout=[2, 60][rank], **DCP)
    store.set("awake", "")
    undo()

    # Both hold the GIL for longer than a rank may be silent, and rank 0 is the first to wake.
    package._saving.link._SILENCE, package._saving.link._BEAT = 0.8, 0.05
    woken = threading.Event()
    undo = before_message(2, lambda: rank == 1 and woken.wait())
    handle = package.async_save(state, "b", **DCP)
    dist.barrier()
    time.sleep(0.1)
    ctypes.PyDLL(None).usleep([900_000, 1_000_000][rank])
    woken.set()
    handle.wait()
    undo()

    dist.barrier()
    if rank == 1:
        before_message(WRITTEN, die)
    with pytest.raises(package.Error, match="rank 1 has died: it has been silent"):
        package.save(state, "a", **DCP)


def test_a_rank_that_is_late_hangs_or_dies_leaves_the_checkpoint_whole():
    run_job(2, be_slow_and_die, codes=[0, KILLED], tcp=True)
    assert_same(package.load("a", "torch"), {"w": torch.arange(6.0)})
    assert not hidden()


def lose_the_store(rank):
    if rank == 0:
        before_message(WRITTEN, die)
    with pytest.raises(package.Error, match="store is out of reach"):
        package.async_save({"w": rows(torch.zeros(6))}, "a", **DCP).wait()


def save_and_leave(rank):
    package.async_save({"w": rows(torch.ones(6))}, "a", **DCP)
    dist.destroy_process_group()


def test_rank_0_dies_and_the_next_job_ends_without_waiting():
    package.save({"w": torch.arange(6.0)}, "a", **DCP)
    run_job(2, lose_the_store, codes=[KILLED, 0], tcp=True)
    assert_same(package.load("a", "torch"), {"w": torch.arange(6.0)})
    assert hidden()
    run_job(2, save_and_leave, tcp=True)
    assert_same(package.load("a", "torch"), {"w": torch.ones(6)})
    assert not hidden()


def start_again(rank):
    store = dist.distributed_c10d._get_default_store()
    # The late rank hears why the very first save has failed.
    if rank == 1:
        store.wait(["failed"])
    with pytest.raises(package.Error, match="'hook'"):
        package.save([{"hook": lambda: 0}, {}][rank], "a", **DCP)
    store.set("failed", "")
    dist.barrier()

    # As after a restart by torchrun: the same store, and each node has its own count.
    for late in (0, 1):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(rank * late)
        package._saving.job._jobs.clear()
        time.sleep(0.05 * (rank == late))
        package.save({"attempt": late}, "a", timeout=20, **DCP)
        dist.barrier()

    # Ctrl-C is not lost while the ranks take leave of each other.
    close = package._saving.link.Link.close

    def interrupted(link, *ending):
        package._saving.link.Link.close = close
        close(link, *ending)
        raise KeyboardInterrupt

    package._saving.link.Link.close = interrupted
    pytest.raises(KeyboardInterrupt, package.save, {"attempt": 2}, "a", **DCP)

    # At exit, it ends the wait for a rank that will never come.
    if rank == 0:
        package.async_save({}, "a", **DCP)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        pytest.raises(package.Error, package._pending._finish).match("given up")
    dist.barrier()


def test_restarts_and_interrupts():
    run_job(2, start_again, tcp=True)
    assert package.load("a") == {"attempt": 2}


def save_into_a_bucket(rank, url):
    run = package.Run(f"{url}/run", keep_last=2)
    for step in range(3):
        state = {"w": rows(torch.arange(6.0) + step), "step": step}
        run.async_save(state, step, metrics={"loss": -step}, **DCP)
        package.save(state, f"{url}/a", verify=step == 1, **DCP)
    assert [each.id for each in run.list()] == ["1", "2"]
    for path in (run.latest(verify=True), f"{url}/a"):
        assert_same(package.load(path, "torch"), {"w": torch.arange(6.0) + 2, "step": 2})
    dist.barrier()
    if rank == 1:
        before_message(WRITTEN, lambda: 1 / 0)
    for save in (lambda: run.save(state, 3, **DCP), lambda: package.save({}, f"{url}/a", **DCP)):
        pytest.raises(package.Error, save).match("ZeroDivisionError")
    dist.barrier()
    assert run.latest(verify=True) == f"{url}/run/checkpoint-2"
    assert package.load(f"{url}/a")["step"] == 2


def test_a_bucket_takes_sharded_saves_and_runs(s3):
    run_job(2, save_into_a_bucket, s3.url("job"))
