"""Run folders from the command line."""

import os
import subprocess


def test_a_run_from_first_save_to_final_snapshot(ckpt):
    assert ckpt("run", "latest", "job", code=1).stdout == ""
    keep = ["--keep-last", 1, "--keep-best", "1:loss:min"]
    for step, loss in [(10, 0.2), (11, "nan"), (9, 0.4)]:
        command = ["save", "--run", "job", "--id", step, "a=ones:f32:2", "b=ones:f32:2", *keep]
        assert ckpt(*command, "--metric", f"loss={loss}").stdout == f"job/checkpoint-{step}\n"
        os.utime(f"job/checkpoint-{step}", (0, 0))
    listed = ckpt.json("run", "list", "job")["checkpoints"]
    assert [(each["id"], each["metrics"]["loss"]) for each in listed] == [("10", 0.2), ("9", 0.4)]
    assert ckpt("run", "latest", "job", "--verify").stdout == "job/checkpoint-9\n"
    assert set(ckpt.tensors("job/checkpoint-9")) == {"a", "b"}

    ckpt("run", "final", "job", code=1)
    ckpt("save", "--run", "job", "--final", "job/checkpoint-9")
    assert ckpt("run", "final", "job").stdout == "job/model.pt\n"
    assert "loss=0.2" in ckpt("run", "list", "job").stdout

    ckpt("save", "--run", "job", "--id", 12, "a=ones:f32:2")
    assert ckpt("run", "prune", "job", "--dry-run").stdout == "would remove job/checkpoint-9\n"
    assert ckpt.json("run", "prune", "job")["pruned"] == ["job/checkpoint-9"]
    assert sorted(os.listdir("job")) == [".ckpt-run", "checkpoint-10", "checkpoint-12", "model.pt"]


def test_bad_run_options_are_usage_errors(ckpt):
    for flags in (
        [],
        ["--id", 1, "--final"],
        ["--id", 1, "--keep-last", 0],
        ["--id", 1, "--keep-best", "loss"],
        ["--id", 1, "--metric", "loss=low"],
    ):
        assert ckpt.error("save", "--run", "job", "a=ones:f32:2", *flags).startswith("usage")
    assert ckpt.error("run").startswith("usage")
    assert ckpt.error("run", "list", "job").startswith("io")
    assert os.listdir() == []


def test_processes_save_into_one_new_run_at_once(ckpt):
    command = [ckpt.binary, "save", "--run", "new/job", "a=random:f32:100000", "--keep-last", "4"]
    processes = [
        subprocess.Popen([*command, "--id", str(i)], stdout=subprocess.DEVNULL) for i in range(8)
    ]
    assert [process.wait() for process in processes] == [0] * 8
    listed = ckpt.json("run", "list", "new/job")["checkpoints"]
    assert [each["sequence"] for each in listed] == [5, 6, 7, 8]


def test_a_device_that_is_absent_is_a_clear_error(ckpt):
    ckpt("save", "a.pt", "w=ones:f32:2")
    command = ["verify", "a.pt", "--roundtrip", "all", "--device"]
    assert "there is no" in ckpt.error(*command, "cuda:999")
    assert "is not a device" in ckpt.error(*command, "gpu")


def test_a_dry_run_of_a_save_lists_what_it_would_prune(ckpt):
    def save(step, loss):
        return "save", "--run", "job", "--id", step, "a=ones:f32:2", "--metric", f"loss={loss}"

    for step, loss in [(1, 2), (2, 3)]:
        ckpt(*save(step, loss))
    rule = ["--keep-best", "1:loss:min"]
    assert ckpt.json(*save(3, 9), *rule, "--dry-run")["pruned"] == ["job/checkpoint-2"]
    assert "would remove job/checkpoint-1" in ckpt(*save(3, 1), *rule, "--dry-run").stdout
    assert sorted(os.listdir("job")) == [".ckpt-run", "checkpoint-1", "checkpoint-2"]
    assert ckpt.json(*save(3, 1), *rule)["pruned"] == ["job/checkpoint-1", "job/checkpoint-2"]
