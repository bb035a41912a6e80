"""What a save leaves in a real bucket, with boto3 as the judge."""

import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .servers import DROP, STALL, files_under, nth, s3_error

SHARDS = ("--to", "safetensors", "--max-shard-size", "40")


def make(ckpt, name, fill, size=8):
    ckpt("save", name, *(f"{key}={fill}:float32:{size}" for key in "ab"))
    return name


def visible(s3):
    return {key: s3.get(key) for key in s3.listed() if ".ckpt-" not in key}


def as_objects(path, key):
    return {name: file.read_bytes() for file, name in files_under(path, key)}


def changes(request):
    return request.method not in ("GET", "HEAD")


def run_until(ckpt, proxy, arguments, number, when=changes, how=signal.SIGKILL):
    """Signals the command at that request, which never arrives. Returns the exit code."""
    started = []

    def stop(request):
        proxy.hook = (lambda request: DROP) if how == signal.SIGKILL else None
        started[0].send_signal(how)
        return STALL

    proxy.hook = nth(number, stop, when)
    started.append(subprocess.Popen([ckpt.binary, *arguments], stdout=subprocess.DEVNULL))
    code = started[0].wait(timeout=120)
    proxy.hook = None
    return code


@pytest.mark.parametrize(
    "flags",
    [("--to", "torch"), ("--to", "torch", "--verify"), ("--to", "oneflow-dir"), SHARDS],
    ids=" ".join,
)
def test_a_bucket_gets_the_bytes_that_a_disk_gets(ckpt, s3, flags):
    flags = (*flags, "--preset", "none")
    for size, force in [(2_200_000, ()), (2_100_000, ("--force",))]:
        ckpt("save", "in.npz", f"w=random:float32:{size}", "b=ones:int8:3", "--force")
        shutil.rmtree("local", ignore_errors=True)
        ckpt("convert", "in.npz", "local/out", *flags)
        ckpt("convert", "in.npz", s3.url("a b+%/out"), *flags, *force)
        assert {key: s3.get(key) for key in s3.listed()} == as_objects("local/out", "a b+%/out")
        assert s3.open_uploads() == []


def test_every_upload_has_a_checksum(ckpt, s3, proxy):
    ckpt("save", s3.url("a.pt"), "w=random:int8:9000000")
    uploads = [each.headers for each in proxy.requests if each.method == "PUT"]
    assert len(uploads) >= 2
    assert all("x-amz-checksum-crc32" in each or "Content-MD5" in each for each in uploads)


def test_force_replaces_only_the_checkpoints_own_objects(ckpt, s3):
    ckpt("save", s3.url("model"), *(f"{key}=zeros:float32:8" for key in "abc"), *SHARDS)
    others = {"model/notes.txt": b"mine", "model/logs/1": b"log", "model2/a": b"near"}
    for key, data in others.items():
        s3.put(key, data)
    before = visible(s3)
    ckpt("save", "new.npz", "a=ones:float32:8", "b=ones:float32:8")
    assert "already exists" in ckpt.error("convert", "new.npz", s3.url("model"), *SHARDS)
    assert "--force" in ckpt.error("convert", "new.npz", s3.url("model2"), "--to", "oneflow-dir")
    assert visible(s3) == before

    ckpt("convert", "new.npz", s3.url("model"), *SHARDS, "--force")
    ckpt("convert", "new.npz", "local", *SHARDS)
    assert visible(s3) == {**as_objects("local", "model"), **others}
    assert len(s3.listed()) == 6


def test_without_the_right_to_list_only_one_plain_file_is_saved(ckpt, s3, proxy):
    source = make(ckpt, "in.npz", "ones")
    ckpt("convert", source, s3.url("model/"), "--to", "safetensors")
    before = s3.listed()
    proxy.hook = lambda request: (
        s3_error(403, "AccessDenied") if "list-type" in request.query else None
    )
    for target, *flags in [("model", *SHARDS), ("a.pt", "--verify")]:
        assert "s3:ListBucket" in ckpt.error("convert", source, s3.url(target), *flags)
        assert s3.listed() == before
    ckpt("convert", source, s3.url("a.pt"))


def test_a_file_that_appears_meanwhile_is_kept(ckpt, s3, proxy):
    def come_first(request):
        s3.put("a.pt", b"theirs")

    for size in (3, 9_000_000):
        proxy.hook = nth(1, come_first, changes)
        assert "already exists" in ckpt.error("save", s3.url("a.pt"), f"w=ones:int8:{size}")
        assert (s3.listed(), s3.get("a.pt"), s3.open_uploads()) == (["a.pt"], b"theirs", [])
        s3.delete("a.pt")


def test_parts_spare_a_checkpoint_that_appears_before_their_commit(ckpt, s3, proxy):
    def come_first(request):
        s3.put("0/model/model.safetensors", b"theirs")

    proxy.hook = nth(1, come_first, lambda request: request.path.endswith("/0/.ckpt-lock"))
    source, parts = make(ckpt, "in.npz", "ones"), s3.url("{rank}/model")
    assert "already exists" in ckpt.error("convert", source, parts, "--ranks", "2", *SHARDS)
    assert s3.listed("0/") == ["0/model/model.safetensors"]


def test_a_damaged_source_never_appears(ckpt, s3):
    ckpt("save", "in.pt", "w=random:int8:9000000")
    data = bytearray(Path("in.pt").read_bytes())
    data[4_000_000] ^= 1
    Path("in.pt").write_bytes(data)
    assert "damaged" in ckpt.error("convert", "in.pt", s3.url("out.safetensors"))
    assert "damaged" in ckpt.error("convert", "in.pt", s3.url("out/"), "--preset", "none")
    assert (s3.listed(), s3.open_uploads()) == ([], [])


@pytest.mark.parametrize("has_old", [False, True], ids=["new", "replacing"])
def test_a_kill_at_any_request_leaves_one_whole_checkpoint(ckpt, s3, proxy, has_old):
    old, new = make(ckpt, "old.npz", "zeros"), make(ckpt, "new.npz", "ones")
    ckpt("convert", old, "old", *SHARDS)
    ckpt("convert", new, "new", *SHARDS)
    outcomes = set()
    for number in range(1, 100):
        key = f"{number}/model"
        versions = [as_objects(name, key) for name in ("old", "new")]
        if has_old:
            s3.upload("old", key)
        arguments = ["convert", new, s3.url(key), *SHARDS, "--force"]
        if run_until(ckpt, proxy, arguments, number) == 0:
            break
        is_new = ckpt("verify", new, s3.url(key), code=None).returncode == 0
        outcomes.add(is_new)
        if not is_new and has_old:
            ckpt("verify", old, s3.url(key))
        elif not is_new:
            assert "No such file" in ckpt.error("inspect", s3.url(key))
        # Other programs may miss files, but never find a mixture, or an index without its shards.
        seen = {name: s3.get(name) for name in s3.listed(f"{key}/model")}
        assert any(seen.items() <= version.items() for version in versions)
        assert seen in versions or not any(name.endswith(".json") for name in seen)

        ckpt(*arguments)
        assert s3.listed(f"{number}/") == sorted(versions[1])
    assert outcomes == {False, True}


def test_a_file_is_not_lost_to_a_journal_in_the_folder_above(ckpt, s3, proxy):
    def is_move(request):
        return request.method == "PUT" and "/job/0/model-" in request.path

    parts = ["convert", make(ckpt, "in.npz", "ones"), s3.url("job/{rank}"), "--ranks", "2", *SHARDS]
    assert run_until(ckpt, proxy, parts, 1, is_move) == -signal.SIGKILL
    ckpt("convert", "in.npz", s3.url("job/0/extra.pt"))
    ckpt("convert", "in.npz", s3.url("job/next.pt"))
    assert "job/0/extra.pt" in s3.listed()
    assert s3.listed() == sorted(visible(s3))


def test_the_next_save_aborts_the_upload_of_a_killed_one(ckpt, s3, proxy):
    stranger = s3.client.create_multipart_upload(Bucket=s3.name, Key="run/theirs")
    arguments = ["save", s3.url("run/1.pt"), "w=ones:int8:9000000"]
    run_until(ckpt, proxy, arguments, 1, lambda request: "partNumber" in request.query)
    assert s3.open_uploads() == ["run/1.pt", stranger["Key"]]
    ckpt("save", s3.url("run/2.pt"), "w=ones:int8:3")
    assert (s3.listed(), s3.open_uploads()) == (["run/2.pt"], [stranger["Key"]])


def test_ctrl_c_leaves_nothing(ckpt, s3, proxy):
    arguments = ["save", s3.url("model"), "a=ones:int8:99", "w=ones:int8:9000000", *SHARDS]
    code = run_until(
        ckpt, proxy, arguments, 1, lambda request: "partNumber" in request.query, signal.SIGINT
    )
    assert (code, s3.listed(), s3.open_uploads()) == (-signal.SIGINT, [], [])


def test_ctrl_c_removes_a_file_that_arrives_while_it_clears_up(ckpt, s3, proxy):
    late = []

    def hook(request):
        if request.method == "PUT" and "/model-0000" in request.path:
            if "/model-00001-" in request.path:
                late.append(request)
                process.send_signal(signal.SIGINT)
            return STALL
        answer = request.forward()
        if late and "list-type" in request.query:
            assert late.pop().forward().status == 200
        return answer

    proxy.hook = hook
    arguments = ["convert", make(ckpt, "in.npz", "ones"), s3.url("model"), *SHARDS]
    with subprocess.Popen([ckpt.binary, *arguments]) as process:
        assert process.wait(timeout=120) == -signal.SIGINT
    assert (late, s3.listed()) == ([], [])


def test_ctrl_c_after_the_commit_says_so(ckpt, s3, proxy, capfd):
    ckpt("convert", make(ckpt, "old.npz", "zeros"), s3.url("model"), *SHARDS)
    arguments = ["convert", make(ckpt, "new.npz", "ones"), s3.url("model"), *SHARDS, "--force"]

    def is_move(request):
        return request.method == "PUT" and "/model/model-" in request.path

    assert run_until(ckpt, proxy, arguments, 1, is_move, signal.SIGINT) == -signal.SIGINT
    assert "interrupted; the new checkpoint is committed" in capfd.readouterr().err
    ckpt("verify", "new.npz", s3.url("model"))


def test_savers_at_once_leave_the_checkpoint_of_one(ckpt, s3):
    names = [f"{size}.npz" for size in range(6, 10)]
    for name in names:
        make(ckpt, name, "ones", name[0])
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: ckpt("convert", name, s3.url("m"), *SHARDS, "--force"), names))
    s3.download("m", "down")
    assert [ckpt("verify", name, "down", code=None).returncode for name in names].count(0) == 1
    assert s3.listed() == sorted(visible(s3))


@pytest.mark.parametrize("state", ["journal", "claim"])
def test_what_an_earlier_version_left_is_read_and_settled(ckpt, s3, fixtures, state):
    url = s3.upload(fixtures / "bucket-v1" / state)
    if state == "journal":
        ckpt("verify", make(ckpt, "ones.npz", "ones"), url)
    else:
        assert "No such file" in ckpt.error("inspect", url)
    ckpt("convert", make(ckpt, "new.npz", "zeros"), url, *SHARDS, "--force")
    ckpt("verify", "new.npz", url)
    assert s3.listed() == sorted(visible(s3))
