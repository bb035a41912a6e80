"""Open MPI ranks on three hosts that share a network and a store, but none of their files."""

import contextlib
import json
import shutil
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import BINARY

from .hosts import SWITCH, Host, launcher, private_network
from .servers import DROP, Proxy, Response, Web, first, s3_error
from .store import Minio

has_mpi = shutil.which("mpirun") and Path(BINARY).with_name("libckpt_mpi.so").exists()
pytestmark = pytest.mark.skipif(not has_mpi, reason="there is no MPI")

MODEL = [f"layer{index}.weight=random:f32:{100 + index}x1000" for index in range(6)]
SHARDS = ["--max-shard-size", "500KB"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, disk = tmp_path_factory.mktemp("cluster"), tmp_path_factory.mktemp("disk")
    with private_network(), contextlib.ExitStack() as stack:
        minio = stack.enter_context(contextlib.closing(Minio(folder)))
        hosts = [stack.enter_context(contextlib.closing(Host(each, disk))) for each in range(3)]
        yield SimpleNamespace(minio=minio, hosts=hosts, mpirun=launcher(hosts, folder, disk))


@pytest.fixture
def s3(cluster, isolated, monkeypatch):
    """In the place of the usual one, which cannot be reached from here."""
    for name, value in cluster.minio.environment().items():
        monkeypatch.setenv(name, value)
    return cluster.minio.new_bucket()


@pytest.fixture
def proxy(s3, serve, monkeypatch):
    server = serve(Proxy(s3.endpoint, host=SWITCH))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


@pytest.fixture
def job(ckpt, cluster, proxy):
    """Runs a command on all the hosts, and gives its report. The proxy logs only that."""

    def run(*arguments, code=0):
        proxy.requests.clear()
        result = ckpt(*arguments, "--mpi", "--json", code=code, prefix=cluster.mpirun)
        return json.loads(result.stdout)

    return run


def by_host(cluster, requests, measure):
    return [sum(measure(r) for r in requests if r.client == host.address) for host in cluster.hosts]


def contents(s3, prefix):
    return {key[len(prefix) :]: s3.get(key) for key in s3.listed(prefix)}


def test_the_hosts_share_no_files_and_have_no_way_out(cluster):
    script = "touch $(hostname) && echo $(ls) $(ip route)"
    output = subprocess.check_output([*cluster.mpirun, "sh", "-c", script], text=True)
    assert sorted(output.splitlines()) == [
        f"node{number} 192.0.2.0/24 dev eth0 proto kernel scope link src {host.address}"
        for number, host in enumerate(cluster.hosts)
    ]
    for number, host in enumerate(cluster.hosts):
        (host.disk / f"node{number}").unlink()


def test_ranks_share_a_conversion_and_a_comparison_between_buckets(ckpt, cluster, s3, proxy, job):
    ckpt("save", "model.pt", *MODEL)
    source, other = s3.upload("model.pt"), cluster.minio.new_bucket()
    ckpt("convert", "model.pt", other.url("alone/"), *SHARDS)
    report = job("convert", source, other.url("shared/"), *SHARDS)
    assert contents(other, "shared/") == contents(other, "alone/")
    assert min(by_host(cluster, proxy.requests, lambda request: len(request.body))) > 800_000
    assert report["transfer"] == {
        "requests": len(proxy.requests),
        "bytes_read": sum(request.sent for request in proxy.requests),
        "bytes_written": sum(len(request.body) for request in proxy.requests),
    }
    assert not any(request.headers["x-amz-copy-source"] for request in proxy.requests)

    replace = ["--force", "--verify", "--cast", "layer4.*=f16", "--max-shard-size", "1MB"]
    job("convert", source, other.url("shared/"), *replace)
    ckpt("convert", "model.pt", other.url("alone/"), *replace)
    assert contents(other, "shared/") == contents(other, "alone/")
    assert other.open_uploads() == []

    report = job("verify", source, other.url("shared/"), "--junit", s3.url("report.xml"), code=1)
    assert [each["name"] for each in report["findings"]] == ["layer4.weight"]
    assert min(by_host(cluster, proxy.requests, lambda request: request.sent)) > 400_000
    assert b'failures="1"' in s3.get("report.xml")


def test_parts_go_to_each_hosts_disk_and_are_gathered_into_a_bucket(ckpt, cluster, s3, job):
    ckpt("save", "model.pt", *MODEL)
    job("convert", s3.upload("model.pt"), "part-{rank}.pt", "--split", "*=0")
    names = [[path.name for path in host.disk.glob("part-*")] for host in cluster.hosts]
    assert names == [["part-0.pt"], ["part-1.pt"], ["part-2.pt"]]
    job("convert", "part-{rank}.pt", s3.url("whole.pt"), "--split", "*=0")
    ckpt("verify", "model.pt", s3.download("whole.pt", "whole.pt"))


def test_each_rank_writes_and_reads_its_own_object(ckpt, cluster, s3, proxy, job):
    ckpt("save", "model.pt", *MODEL)
    parts = s3.url("parts/{rank}.pt")
    job("convert", s3.upload("model.pt"), parts, "--split", "*=0")
    assert s3.listed("parts") == ["parts/0.pt", "parts/1.pt", "parts/2.pt"]
    report = job("verify", "--split", "*=0", s3.url("model.pt"), parts)
    assert min(by_host(cluster, proxy.requests, lambda request: request.sent)) > 800_000
    assert report["transfer"]["requests"] == len(proxy.requests)


def test_nothing_changes_if_one_host_may_not_write(ckpt, cluster, s3, proxy, job):
    ckpt("save", "model.pt", *MODEL)
    ckpt("convert", "model.pt", s3.url("out/"), *SHARDS, "--cast", "f16")
    source, before = s3.upload("model.pt"), contents(s3, "")

    def deny(request):
        if request.client == cluster.hosts[2].address and request.method != "GET":
            return s3_error(403, "AccessDenied")
        return None

    proxy.hook = deny
    for target in ("out/", "new/"):
        error = job("convert", source, s3.url(target), *SHARDS, "--force", code=2)["error"]
        assert "rank 2" in error["message"]
        assert contents(s3, "") == before
        assert s3.open_uploads() == []


def test_the_old_checkpoint_stays_if_a_rank_is_killed(ckpt, cluster, s3, proxy):
    ckpt("save", "model.pt", *MODEL)
    ckpt("save", s3.url("out/"), *MODEL, "--seed", 1, *SHARDS)
    before, host = contents(s3, "out/"), cluster.hosts[2]
    arguments = ["convert", s3.upload("model.pt"), s3.url("out/"), *SHARDS, "--force"]
    proxy.hook = first(
        1,
        lambda request: host.kill(BINARY) or DROP,
        lambda request: request.client == host.address and request.method == "PUT",
    )
    assert ckpt(*arguments, "--mpi", code=None, prefix=cluster.mpirun).returncode != 0
    after = contents(s3, "out/")
    assert {key: after[key] for key in after if not key.startswith(".ckpt-tmp-")} == before
    ckpt(*arguments)
    ckpt("verify", "model.pt", s3.url("out/"))


def test_a_source_that_is_replaced_while_ranks_open_it_is_not_mixed(ckpt, cluster, s3, proxy, job):
    ckpt("save", "old.safetensors", *MODEL)
    ckpt("save", "new.safetensors", *MODEL, "--seed", 1)
    source, has_old = s3.upload("old.safetensors", "in.safetensors"), threading.Event()

    def replace(request):
        assert has_old.wait(60)
        s3.upload("new.safetensors", "in.safetensors")

    replace_once = first(1, replace, lambda request: request.client == cluster.hosts[2].address)

    def hook(request):
        replace_once(request)
        answer = request.forward()
        if request.path.endswith("in.safetensors"):
            has_old.set()
        return answer

    proxy.hook = hook
    job("convert", source, s3.url("out/"), *SHARDS)
    ckpt("verify", "new.safetensors", s3.url("out/"))


def test_hosts_that_reach_different_copies_write_nothing(ckpt, cluster, s3, serve, job):
    ckpt("save", "old.safetensors", *MODEL)
    ckpt("save", "new.safetensors", *MODEL, "--seed", 1)
    web, stale = serve(Web(host=SWITCH)), Path("old.safetensors").read_bytes()
    behind = cluster.hosts[1].address
    web.hook = lambda request: web.serve(request, stale) if request.client == behind else None
    report = job("convert", web.upload("new.safetensors"), s3.url("out/"), *SHARDS, code=2)
    assert "ranks 0 and 1 found different versions" in report["error"]["message"]
    assert s3.listed() == []


def test_all_ranks_read_one_commit_of_the_hub(ckpt, cluster, s3, serve, job, monkeypatch):
    hub = serve(Web(host=SWITCH))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    commits = ["a" * 40, "b" * 40]
    for seed, commit in enumerate(commits):
        ckpt("save", f"{seed}.safetensors", *MODEL, "--seed", seed)
        hub.upload(f"{seed}.safetensors", f"org/model/resolve/{commit}/w.safetensors")
        size = Path(f"{seed}.safetensors").stat().st_size
        tree = [{"type": "file", "path": "w.safetensors", "size": size, "oid": commit}]
        hub.put(f"api/models/org/model/tree/{commit}", json.dumps(tree).encode())
    late = []

    def branch(request):
        if "/revision/" not in request.path:
            return None
        return Response(200, json.dumps({"sha": commits[request.client in late]}))

    hub.hook = branch
    job("convert", "hf://org/model/w.safetensors", s3.url("out/"), *SHARDS)
    ckpt("verify", "0.safetensors", s3.url("out/"))
    late.append(cluster.hosts[2].address)
    report = job("convert", "hf://org/model/w.safetensors", s3.url("mixed/"), *SHARDS, code=2)
    assert "ranks 0 and 2 found different commits" in report["error"]["message"]
    assert s3.listed("mixed") == []
