"""Every command takes a remote location wherever it takes a path."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import flip_in_the_middle

from .servers import STALL, Response, first, s3_error

ITEMS = ["fc.weight=random:f32:8x6", "fc.bias=random:f32:8"]


@pytest.fixture
def model(ckpt, s3):
    """The URL of a copy of the local `a.pt`."""
    ckpt("save", "a.pt", *ITEMS, "--no-sync")
    return s3.upload("a.pt")


def seen_by(server):
    return {
        "requests": len(server.requests),
        "bytes_read": sum(request.sent for request in server.requests),
        "bytes_written": sum(len(request.body) for request in server.requests),
    }


@pytest.mark.skipif(not shutil.which("strace"), reason="there is no strace")
def test_only_a_remote_command_opens_a_socket_or_loads_the_module(ckpt, model):
    def reaches_for_the_network(*command):
        strace = ["strace", "-f", "-o", "log", "-e", "%network,openat"]
        result = ckpt(*command, "--json", prefix=strace)
        log = Path("log").read_text()
        return {
            "socket" in log,
            "libckpt_net" in log,
            "libcurl" in log,
            "transfer" in result.stdout,
        }

    assert reaches_for_the_network("inspect", model) == {True}
    for command in (
        "inspect a.pt --stats",
        "convert a.pt out/ --verify --write-manifest m.json",
        "verify a.pt out/ --safe --junit r.xml",
        "save --run run --id 1 a.pt --keep-last 1",
        "run latest run --verify",
    ):
        assert reaches_for_the_network(*command.split()) == {False}, command


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("inspect @/a.pt --stats", 0),
        ("inspect @/large.safetensors --show w", 0),
        ("convert a.pt @/out/ --verify", 0),
        ("average @/mean.pt @/a.pt @/a.pt", 0),
        ("verify a.pt --junit @/report.xml", 0),
        ("verify @/a.pt @/large.safetensors", 1),
        ("save --run @/run --id 1 a.pt", 0),
        ("run latest @/run", 1),
        ("inspect @/missing.pt", 2),
    ],
)
def test_the_transfer_is_what_the_server_saw(ckpt, s3, model, proxy, command, code):
    ckpt("save", "large.safetensors", "w=ones:i64:20000", "--no-sync")
    s3.upload("large.safetensors")
    proxy.hook = first(1, lambda request: s3_error(500, "InternalError"))
    report = ckpt.json(*command.replace("@/", s3.url()).split(), code=code)
    assert report["transfer"] == seen_by(proxy)


def test_inspect_says_the_same_of_a_bucket_a_web_server_and_a_disk(ckpt, model, web):
    local = ckpt.json("inspect", "a.pt", "--stats")
    for url in (model, web.upload("a.pt")):
        remote = ckpt.json("inspect", url, "--stats")
        del remote["transfer"]
        assert remote == local


def test_every_input_of_a_save_may_be_remote(ckpt, s3, model, web):
    ckpt("save", "b.npy", "b=random:f32:3", "--root", "b")
    Path("c.raw").write_bytes(bytes(range(8)))
    Path("value.json").write_text('{"lr": 0.5}')

    def save(target, place):
        Path("items.json").write_text(json.dumps({"listed": place("b.npy")}))
        items = [place("a.pt"), f"nested={place('a.pt')}", f"b={place('b.npy')}"]
        items += [f"c={place('c.raw')}:u8:2x4", "--set", f"options=@{place('value.json')}"]
        ckpt("save", target, *items, "--items", place("items.json"))
        return Path(target).read_bytes()

    assert save("1.pkl", str) == save("2.pkl", s3.upload) == save("3.pkl", web.upload)
    assert f"{web.url}/none.npy" in ckpt.error("save", "x.pt", f"w={web.url}/none.npy")


def test_the_files_of_transforms_may_be_remote(ckpt, s3, model):
    pair = [
        f"base_model.model.fc.lora_{name}.weight=random:f32:{shape}"
        for name, shape in (("A", "2x6"), ("B", "8x2"))
    ]
    ckpt("save", "adapter/adapter_model.safetensors", *pair, "--no-sync")
    Path("adapter/adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 4}')
    steps = [{"rename": "fc.{rest}", "to": "head.{rest}"}]
    Path("recipe.json").write_text(json.dumps({"ckpt_recipe": 1, "steps": steps}))
    ckpt("save", "like.pt", "head.weight=ones:f32:8x6", "head.bias=ones:f32:8", "--no-sync")

    def flags(place):
        files = {"--lora": "adapter", "--recipe": "recipe.json", "--like": "like.pt"}
        return [word for flag, file in files.items() for word in (flag, place(file))]

    ckpt("convert", "a.pt", "local.safetensors", *flags(str))
    ckpt("convert", model, s3.url("out.safetensors"), *flags(s3.upload))
    assert s3.get("out.safetensors") == Path("local.safetensors").read_bytes()


def test_a_models_folder_keeps_its_companions(ckpt, s3):
    ckpt("save", "model/model.safetensors", *ITEMS, "--no-sync")
    Path("model/config.json").write_text('{"model_type": "made-up", "torch_dtype": "float32"}')
    Path("model/tokenizer.json").write_text("{}")
    ckpt("convert", "model", "local", "--to", "hf", "--cast", "bf16")
    ckpt("convert", s3.upload("model"), s3.url("out"), "--to", "hf", "--cast", "bf16", "--verify")
    written = {key.removeprefix("out/"): s3.get(key) for key in s3.listed("out/")}
    assert written == {path.name: path.read_bytes() for path in Path("local").iterdir()}
    assert "tokenizer.json" in written


def test_manifests_are_written_to_a_bucket_and_read_from_it(ckpt, s3, model):
    ckpt("convert", model, s3.url("out/"), "--write-manifest", s3.url("out/checks/1.json"))
    ckpt("verify", model, "--write-manifest", s3.url("2.json"))
    ckpt("save", "other.pt", *ITEMS, "--seed", 1, "--no-sync")
    for key in ("out/checks/1.json", "2.json"):
        ckpt("verify", s3.url("out"), "--manifest", s3.url(key))
        ckpt("verify", "other.pt", "--manifest", s3.url(key), code=1)
    assert "not a manifest" in ckpt.error("verify", "other.pt", "--write-manifest", model)
    assert s3.get("a.pt") == Path("a.pt").read_bytes()


def test_junit_goes_to_a_bucket_and_replaces_only_a_report(ckpt, s3, model, web):
    for actual, code, outcome in ((model, 0, "0"), (s3.url("missing.pt"), 2, "1")):
        ckpt("verify", "a.pt", actual, "--junit", s3.url("ci/report.xml"), code=code)
        assert ElementTree.fromstring(s3.get("ci/report.xml")).get("errors") == outcome
    assert "not a JUnit report" in ckpt.error("verify", "a.pt", "--junit", model)
    assert "folder" in ckpt.error("verify", "a.pt", "--junit", s3.url("ci"))
    assert "only reads" in ckpt.error("verify", "a.pt", "--junit", f"{web.url}/report.xml")
    assert web.requests == []
    assert s3.listed() == ["a.pt", "ci/report.xml"]


def test_each_and_safe_judge_a_bucket_as_they_do_a_disk(ckpt, s3):
    ckpt("save", "all/good.pt", *ITEMS, "--no-sync")
    ckpt("save", "all/deep/bad.pt", "w=random:f32:5000", "--no-sync")
    flip_in_the_middle("all/deep/bad.pt")
    ckpt("convert", "all/good.pt", "all/shards/", "--max-shard-size", "100B", "--no-sync")
    ckpt("convert", "all/good.pt", "all/variables/", "--no-sync")
    Path("all/unsafe.pkl").write_bytes(b"\x80\x02cargparse\nNamespace\n)R.")
    Path("all/notes.txt").write_text("notes")
    url = s3.upload("all")
    for flags in (["--each", "--safe"], ["--safe"], []):
        remote = json.loads(
            ckpt("verify", url, *flags, "--json", code=1).stdout.replace(url, "all")
        )
        del remote["transfer"]
        assert remote == ckpt.json("verify", "all", *flags, code=1)


def test_each_expands_the_patterns_that_no_shell_can(ckpt, s3, model):
    for key in ("r/1/last.pt", "r/2/last.pt", "r/2/best.pt", "r/.3/last.pt", "r/4", "r/[1]/b.pt"):
        s3.upload("a.pt", key)

    def found(pattern):
        report = ckpt.json("verify", "--each", s3.url(pattern))
        return [each["path"].removeprefix(s3.url()) for each in report["checkpoints"]]

    assert found("r/*/last.pt") == ["r/1/last.pt", "r/2/last.pt"]
    assert found("r/[2-4]/") == ["r/2/best.pt", "r/2/last.pt"]
    assert found("?.pt") == ["a.pt"]
    assert found("r/[1]") == ["r/[1]/b.pt"]
    assert "r/*.bin" in ckpt.error("verify", "--each", model, s3.url("r/*.bin"))


def test_each_does_not_pass_a_checkpoint_that_it_may_not_read(ckpt, s3, model, proxy):
    s3.upload("a.pt", "secret.pt")
    proxy.hook = lambda r: s3_error(403, "AccessDenied") if r.path.endswith("secret.pt") else None
    report = ckpt.json("verify", "--each", s3.url(), code=1)
    verdicts = {each["path"]: each["ok"] for each in report["checkpoints"]}
    assert verdicts == {model: True, s3.url("secret.pt"): False}


def test_parts_of_ranks_are_cut_and_merged_in_a_bucket(ckpt, s3, model, web):
    rules, parts = ["--split", "*=0"], s3.url("tp=4/part-{rank:02}.pt")
    ckpt("convert", model, parts, "--ranks", 4, *rules)
    assert s3.listed("tp") == [f"tp=4/part-0{rank}.pt" for rank in range(4)]
    ckpt("convert", parts, s3.url("two/{rank}.pt"), "--ranks", 4, "--to-ranks", 2, *rules)
    ckpt("verify", "a.pt", s3.url("two/{rank}.pt"), "--ranks", 2, *rules)
    warnings = ckpt.json("inspect", parts, "--ranks", 3, *rules)["warnings"]
    assert [each["kind"] for each in warnings] == ["more-ranks"]
    assert "several ranks" in ckpt.error("inspect", parts)

    # As a bucket behind a web server does, for a file that it lacks.
    web.hook = lambda request: None if request.path[1:] in web.files else Response(403)
    url = web.upload(s3.download("two", "two"))
    ckpt("verify", "a.pt", url + "/{rank}.pt", "--ranks", 2, *rules)


def test_an_average_of_a_remote_run(ckpt, s3):
    for step in (1, 2, 3):
        ckpt("save", f"{step}.pt", *ITEMS, "--seed", step, "--no-sync")
        ckpt("save", "--run", s3.url("run"), "--id", step, f"{step}.pt")
    ckpt("average", "mean.pt", "2.pt", "3.pt")
    report = ckpt.json("average", s3.url("mean.pt"), "--run", s3.url("run"), "--last", 2)
    assert report["sources"] == [s3.url(f"run/checkpoint-{step}") for step in (2, 3)]
    assert s3.get("mean.pt") == Path("mean.pt").read_bytes()
    assert "is a run folder" in ckpt.error("average", "x.pt", s3.url("run"), "1.pt")


def test_a_dry_run_only_reads(ckpt, s3, model, proxy):
    ckpt("convert", model, s3.url("out/"), "--max-shard-size", "100B")
    before = set(s3.listed())
    proxy.requests.clear()
    command = ["convert", model, s3.url("out/"), "--max-shard-size", "1GB", "--force"]
    plan = ckpt.json(*command, "--dry-run", "--write-manifest", s3.url("m.json"))
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}
    ckpt(*command)
    assert (
        sorted(plan["removed"]) == [s3.url(key) for key in sorted(before - set(s3.listed()))] != []
    )
    assert [each["path"] for each in plan["files"]] == list(map(s3.url, s3.listed("out/")))


def test_pipes_lead_to_a_bucket_and_from_it(ckpt, s3, model):
    piped = ckpt("convert", model, "-", "--to", "safetensors", text=False).stdout
    ckpt("convert", "-", s3.url("b.safetensors"), input=piped)
    assert s3.get("b.safetensors") == piped


def test_round_trips_of_a_remote_checkpoint_are_made_on_a_disk(ckpt, s3, model):
    trips = ckpt.json("verify", model, "--roundtrip", "torch,safetensors")["roundtrips"]
    assert [trip["status"] for trip in trips] == ["passed", "passed"]
    error = ckpt.error("verify", model, "--roundtrip", "torch", "--work-dir", s3.url("work"))
    assert "--work-dir must be a local folder" in error
    assert s3.listed() == ["a.pt"]


@pytest.mark.parametrize(
    ("command", "stalls"),
    [
        ("inspect @/a.pt", "GET"),
        ("convert @/a.pt b.pt", "GET"),
        ("convert a.pt @/b.pt", "GET"),
        ("convert a.pt @/b.pt", "PUT"),
        ("verify --each @/", "GET"),
        ("verify a.pt --manifest @/m.json", "GET"),
        ("verify a.pt --junit @/r.xml", "PUT"),
        ("save --run @/run --id 1 a.pt", "GET"),
        ("run prune @/run --keep-last 1", "GET"),
    ],
)
def test_ctrl_c_ends_a_wait_for_the_store(ckpt, s3, model, proxy, command, stalls):
    waiting = threading.Event()
    proxy.hook = first(1, lambda _: waiting.set() or STALL, lambda r: r.method == stalls)
    words = command.replace("@/", s3.url()).split()
    with subprocess.Popen([ckpt.binary, *words], stderr=subprocess.PIPE, text=True) as process:
        assert waiting.wait(60)
        process.send_signal(signal.SIGINT)
        # Well before it would give up on the stalled request.
        assert process.wait(15) == -signal.SIGINT
    assert s3.listed() == os.listdir() == ["a.pt"]
