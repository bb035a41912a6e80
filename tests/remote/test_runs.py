"""Run folders on MinIO, with real processes and real kills. tests/run tries every request."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import flip_in_the_middle

from .hub import Hub, Storage
from .servers import DROP, first, lose_answer, s3_error


def save_arguments(run, step, *flags):
    items = ["w=random:float32:10000", "b=ones:float32:4", "--seed", str(step)]
    return ["save", "--run", run, "--id", str(step), "--metric", f"loss={step}", *items, *flags]


def listed(ckpt, run):
    """The id and the sequence number of each checkpoint."""
    return [(each["id"], each["sequence"]) for each in ckpt.json("run", "list", run)["checkpoints"]]


def latest(ckpt, run):
    report = ckpt.json("run", "latest", run, "--verify")
    assert report["warnings"] == []
    return report["checkpoint"]["id"]


def entries(s3, prefix="run/"):
    return sorted({key[len(prefix) :].split("/")[0] for key in s3.listed(prefix)})


def is_request(request, method, ending):
    return request.method == method and request.path.endswith(ending)


@pytest.mark.parametrize("form", ["torch", "oneflow-dir"])
def test_a_run_keeps_its_order_and_the_best_and_spares_a_stranger(ckpt, s3, form):
    run = s3.url("run")
    s3.put("run/checkpoint-0", b"mine")
    assert ckpt(*save_arguments(run, 1, "--to", form)).stdout == f"{run}/checkpoint-1\n"
    for step in (30, 20):
        ckpt(*save_arguments(run, step, "--keep-last", "2", "--keep-best", "1:loss:min"))
    report = ckpt.json(*save_arguments(run, 10, "--keep-last", "2"))
    assert (report["pruned"], report["warnings"]) == ([f"{run}/checkpoint-30"], [])
    assert listed(ckpt, run) == [("0", None), ("1", 1), ("20", 3), ("10", 4)]
    assert entries(s3) == [".ckpt-run", *(f"checkpoint-{each}" for each in (0, 1, 10, 20))]
    assert entries(s3, "run/.ckpt-run/") == ["1.json", "3.json", "4.json", "index.json"]
    index = json.loads(s3.get("run/.ckpt-run/index.json"))
    assert (index["ckpt_run"], index["pruned"]) == (1, ["30"])

    largest = "run/" + index["checkpoints"][-1]["witness"]
    flip_in_the_middle(s3.download(largest, "damaged"))
    s3.upload("damaged", largest)
    result = ckpt("run", "latest", run, "--verify")
    assert result.stdout == f"{run}/checkpoint-20\n"
    assert "checkpoint-10' is passed over" in result.stderr


def test_several_processes_save_and_prune_while_another_resumes(ckpt, s3):
    run = s3.url("run")
    ckpt(*save_arguments(run, 0, "--keep-best", "1:loss:min"))

    def saver(number):
        flags = ["--keep-last", "2", "--to", ("torch", "oneflow-dir", "safetensors")[number - 1]]
        return [ckpt.json(*save_arguments(run, number * 10 + i, *flags)) for i in range(2)]

    seen = []
    with ThreadPoolExecutor() as pool:
        savers = [pool.submit(saver, number) for number in (1, 2, 3)]
        while not all(each.done() for each in savers):
            seen.append(ckpt.json("run", "latest", run, "--verify")["checkpoint"]["sequence"])
    reports = [report for each in savers for report in each.result()]
    assert seen == sorted(seen)
    assert [report["warnings"] for report in reports] == [[]] * 6
    kept = listed(ckpt, run)
    assert [sequence for _, sequence in kept] == [1, 6, 7]
    assert entries(s3) == sorted([".ckpt-run", *(f"checkpoint-{name}" for name, _ in kept)])
    assert sum(len(report.get("pruned", [])) for report in reports) == 4


@pytest.mark.parametrize(
    ("form", "method", "ending", "resumed"),
    [
        ("torch", "PUT", "/checkpoint-2", "1"),
        ("torch", "PUT", "/2.json", "2"),
        ("oneflow-dir", "PUT", "/checkpoint-2/snapshot_done", "1"),
        ("oneflow-dir", "DELETE", "/checkpoint-1/w/out", "2"),
    ],
)
def test_a_run_goes_on_after_a_kill(ckpt, s3, proxy, form, method, ending, resumed):
    run = s3.url("run")
    ckpt(*save_arguments(run, 1, "--to", form))
    proxy.hook = lambda request: (
        (process.kill() or DROP) if is_request(request, method, ending) else None
    )
    with subprocess.Popen([ckpt.binary, *save_arguments(run, 2, "--keep-last", "1")]) as process:
        assert process.wait() == -9
    proxy.hook = None
    assert latest(ckpt, run) == resumed
    assert all(sequence for _, sequence in listed(ckpt, run))
    assert ckpt.json(*save_arguments(run, 3, "--keep-last", "1"))["warnings"] == []
    assert entries(s3) == [".ckpt-run", "checkpoint-3"]
    assert entries(s3, "run/.ckpt-run/") == ["3.json", "index.json"]


def test_lost_answers_make_no_second_record(ckpt, s3, proxy):
    run = s3.url("run")
    hooks = [
        first(1, lose_answer, lambda request, end=end: is_request(request, "PUT", end))
        for end in ("/lease", "/1.pending", "/checkpoint-1", "/1.json", "/index.json")
    ]
    proxy.hook = lambda request: next(filter(None, (hook(request) for hook in hooks)), None)
    assert ckpt.json(*save_arguments(run, 1))["warnings"] == []
    assert sum(request.status is None for request in proxy.requests) == len(hooks)
    assert entries(s3, "run/.ckpt-run/") == ["1.json", "index.json"]


def test_a_refused_read_is_not_taken_for_damage(ckpt, s3, proxy):
    run = s3.url("run")
    for step in (1, 2):
        ckpt(*save_arguments(run, step))
    for ending in ("/checkpoint-2", "/2.json", "/index.json"):
        proxy.hook = lambda request, ending=ending: (
            s3_error(403, "AccessDenied") if request.path.endswith(ending) else None
        )
        assert ckpt.error("run", "latest", run, "--verify").startswith("io: ")


def test_pruning_reads_only_the_ends_of_its_own_checkpoints(ckpt, s3, proxy):
    run = s3.url("run")
    ckpt(*save_arguments(run, 1), "large=random:float32:2500000")
    report = ckpt.json(*save_arguments(run, 2, "--keep-last", "1"))
    assert report["pruned"] == [f"{run}/checkpoint-1"]
    assert report["transfer"]["bytes_read"] < 1_000_000


def test_a_store_without_conditions_is_warned_of(ckpt, s3, proxy):
    proxy.hook = lambda request: (
        s3_error(501, "NotImplemented") if "If-None-Match" in request.headers else None
    )
    warnings = ckpt.json(*save_arguments(s3.url("run"), 1))["warnings"]
    assert "no-lock" in [warning["kind"] for warning in warnings]
    assert latest(ckpt, s3.url("run")) == "1"


def test_a_run_that_another_tool_copies_goes_on(ckpt, s3):
    ckpt(*save_arguments("first", 9, "--to", "oneflow-dir"))
    ckpt(*save_arguments("first", 8, "--to", "torch"))
    run = s3.upload("first", "run")
    assert listed(ckpt, run) == [("9", 1), ("8", 2)]
    assert ckpt.json(*save_arguments(run, 7, "--keep-last", "2"))["pruned"] == [
        f"{run}/checkpoint-9"
    ]
    s3.download("run", "second")
    assert listed(ckpt, "second") == [("8", 2), ("7", 3)]
    ckpt(*save_arguments("second", 6, "--keep-last", "1"))
    assert listed(ckpt, "second") == [("6", 4)]


def test_a_run_can_be_a_whole_bucket_and_have_any_id(ckpt, s3):
    run = f"s3://{s3.name}"
    for name in ("a b+c", "é%20?#"):
        ckpt("save", "--run", f"{run}/", "--id", name, "w=ones:f32:4", "--keep-last", "1")
    ckpt("save", "--run", run, "--final", "w=ones:f32:4", "--to", "oneflow-dir")
    assert entries(s3, "") == [".ckpt-run", "checkpoint-é%20?#", "model"]
    assert latest(ckpt, run) == "é%20?#"
    assert ckpt("run", "final", run).stdout == f"{run}/model\n"


def test_a_run_that_is_not_there_is_told_from_an_empty_one(ckpt, s3):
    assert ckpt("run", "latest", s3.url("new"), code=1).stdout == ""
    assert "No such" in ckpt.error("run", "prune", s3.url("new"), "--keep-last", "1")
    assert "bucket" in ckpt.error("run", "latest", "s3://no-such-bucket/run")
    assert "a run is a folder" in ckpt.error(*save_arguments(s3.put("file", b"mine"), 1))
    assert s3.listed() == ["file"]


def test_runs_on_the_hub_are_read(ckpt, serve, monkeypatch):
    for step in (2, 1):
        ckpt(*save_arguments("repo/ours", step))
    for name in ("checkpoint-9", "checkpoint-10"):
        ckpt("save", f"repo/{name}/model.safetensors", "w=random:float32:4")
    Path("repo/checkpoint-11").mkdir()
    ckpt("save", "repo/checkpoint-11/optimizer.pt", "w=random:float32:4")
    hub = serve(Hub(serve(Storage())))
    hub.commit("repo")
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    assert listed(ckpt, "hf://org/model/ours") == [("2", 1), ("1", 2)]
    assert latest(ckpt, "hf://org/model/ours") == "1"
    assert ckpt("run", "latest", "hf://org/model").stdout == "hf://org/model/checkpoint-10\n"
    assert "only be read" in ckpt.error("run", "prune", "hf://org/model/ours", "--keep-last", "1")
    assert "only be read" in ckpt.error(*save_arguments("hf://org/model/ours", 3))


def test_a_web_server_cannot_show_a_run(ckpt, web):
    ckpt(*save_arguments("run", 1))
    assert "listing" in ckpt.error("run", "latest", web.upload("run"))
