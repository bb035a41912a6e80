"""http:// and https:// locations: their names, redirects and refusals."""

import base64
import itertools
import json
import os
from pathlib import Path

import pytest

from .servers import Response, Web, first

INDEX = "model.safetensors.index.json"
PAGE = "\n<!DOCTYPE html><html><body>Hello</body></html>"


@pytest.fixture
def model(ckpt):
    """A folder of two shards."""
    items = ["a=random:f32:4", "b=random:f32:4"]
    ckpt("save", "model/", *items, "--max-shard-size", "16B", "--no-sync")
    return "model"


def file_of(ckpt, name, item):
    ckpt("save", name, item, "--no-sync")
    return Path(name).read_bytes()


def put_index(web, name, shard):
    return web.put(name, json.dumps({"weight_map": {"w": shard}}).encode())


def with_login(url, login):
    return url.replace("://", f"://{login}@")


def test_a_model_is_read_by_its_index_with_the_config_beside_it(ckpt, tls_web, model, monkeypatch):
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", tls_web.certificate)
    Path(model, "config.json").write_text('{"model_type": "made-up"}')
    url = f"{tls_web.upload(model)}/{INDEX}"
    result = ckpt("convert", url, "copy/", "--to", "hf", "--no-sync")
    assert "only the config is copied" in result.stderr
    assert "made-up" in Path("copy/config.json").read_text()
    ckpt("verify", url.replace("https", "HTTPS") + "#fragment", "copy", "--safe")
    del tls_web.files["model/model-00002-of-00002.safetensors"]
    assert "a shard is missing" in ckpt("verify", url, code=1).stdout


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("a%20b+c%2B%7E.pt", "a%20b+c%2B%7E.pt"),
        ("a b/é 100%.pt", "a%20b/%C3%A9%20100%25.pt"),
        ("o/a%2Fb.pt?alt=media&x=%2f+", "o/a%2Fb.pt?alt=media&x=%2f+"),
        ("/a//b.pt", "/a//b.pt"),
        ("../a/./b/../c.pt", "a/c.pt"),
    ],
)
def test_a_url_is_sent_as_it_was_spelt(ckpt, web, typed, sent):
    data = file_of(ckpt, "a.pt", "w=ones:f32:2")
    web.hook = lambda request: web.serve(request, data) if request.target == f"/{sent}" else None
    ckpt("verify", "a.pt", f"{web.url}/{typed}", "--safe")


def test_a_name_in_an_index_is_literal_text(ckpt, web):
    shard = "a b/c+d%41?e#f;.safetensors"
    web.put(f"refs/pr/{shard}", file_of(ckpt, "w.safetensors", "w=ones:f32:2"))
    put_index(web, f"refs/pr/{INDEX}", shard)
    url = f"{web.url}/refs%2Fpr/{INDEX}"
    ckpt("verify", "w.safetensors", url, "--safe")
    assert "/refs%2Fpr/a%20b/c%2Bd%2541%3Fe%23f%3B.safetensors" in [r.target for r in web.requests]
    assert len(ckpt.json("verify", "--each", url)["checkpoints"]) == 1


@pytest.mark.parametrize(
    "start", ["../", "/", "//", "%2e%2e/", "%252E.%2f", "..%2F", "..\\", "..;/", "a/../../"]
)
def test_a_name_in_an_index_cannot_leave_its_folder(ckpt, web, start):
    web.put("w.safetensors", file_of(ckpt, "w.safetensors", "w=ones:f32:2"))
    url = put_index(web, f"in/{INDEX}", f"{start}w.safetensors")
    assert "outside" in ckpt("verify", url, "--safe", code=1).stdout
    assert not [request for request in web.requests if "w.safetensors" in request.target]


def test_a_url_in_an_index_is_only_a_name(ckpt, web, serve):
    other = serve(Web())
    shard = other.put("w.safetensors", file_of(ckpt, "w.safetensors", "w=ones:f32:2"))
    assert "is missing" in ckpt.error("inspect", put_index(web, INDEX, shard))
    Path(INDEX).write_bytes(web.files[INDEX])
    ckpt("save", f"./{shard}", "w=zeros:f32:2", "--no-sync")
    ckpt("verify", INDEX, f"./{shard}", "--safe")
    ckpt("verify", "--each", INDEX, "--safe")
    assert other.requests == []


@pytest.mark.parametrize("ranges", [True, False])
def test_queries_that_select_a_file_are_never_mixed_up(ckpt, web, ranges):
    web.ranges, web.etags = ranges, None
    sources = {None: "random", "1": "ones", "2": "zeros"}
    files = {key: file_of(ckpt, f"{name}.pt", f"w={name}:f32:4") for key, name in sources.items()}
    web.hook = first(
        1000,
        lambda request: web.serve(request, files[request.query.get("id")]),
        lambda request: request.path == "/get",
    )
    bare, one, two = (f"{web.url}/get{query}" for query in ("", "?id=1", "?id=2"))
    for pair in ((one, two), (one, bare), (bare, two)):
        ckpt("verify", *pair, code=1)
    ckpt("save", "all.pt", f"a={one}", f"b={bare}", f"c={two}", f"d={one}", "--no-sync")
    ckpt("save", "local.pt", "a=ones.pt", "b=random.pt", "c=zeros.pt", "d=ones.pt", "--no-sync")
    ckpt("verify", "all.pt", "local.pt")
    verdicts = ckpt.json("verify", "--each", one, two, bare, "--nonzero", "w", code=1)
    assert sorted(each["ok"] for each in verdicts["checkpoints"]) == [False, True, True]


def test_a_query_is_sent_for_its_own_file_alone(ckpt, web, model):
    url = f"{web.upload(model)}/{INDEX}?signature=1"
    ckpt("verify", model, url)
    assert {each.path for each in web.requests if each.query} == {f"/model/{INDEX}"}
    web.hook = lambda request: None if request.query else Response(403)
    assert "the query is sent only for" in ckpt.error("verify", url)
    ckpt("inspect", f"{web.url}/model/model-00001-of-00002.safetensors?signature=1")


def test_a_presigned_url_of_a_real_store(ckpt, s3):
    s3.put("a b+c.pt", file_of(ckpt, "a.pt", "w=random:f32:100000"))
    url = s3.client.generate_presigned_url("get_object", {"Bucket": s3.name, "Key": "a b+c.pt"})
    ckpt("verify", "a.pt", url, "--safe")
    assert "a signed URL may have expired" in ckpt.error("inspect", url + "0")


def test_a_login_goes_to_every_shard_but_to_no_other_server(ckpt, web, serve, model):
    other = serve(Web())
    other.upload(model)
    url = f"{web.upload(model)}/{INDEX}"
    basic = "Basic " + base64.b64encode(b"me@home:p/ss:").decode()

    def guard(request):
        if request.headers["Authorization"] != basic:
            return Response(401)
        moved = "00002-of" in request.path
        return Response(302, "", {"Location": other.url + request.target}) if moved else None

    web.hook = guard
    right = with_login(url, "me@home:p%2Fss:")
    ckpt("verify", model, right, "--safe")
    assert {each.headers["Authorization"] for each in other.requests} == {None}
    assert "wants a login" in ckpt.error("verify", right, url)
    assert "does not accept the user" in ckpt.error("verify", right, with_login(url, "me:other"))


@pytest.mark.parametrize("cuts", [0, 1])
def test_a_link_that_moves_gives_one_of_its_files_whole(ckpt, web, cuts):
    web.etags = None
    names = ["ones.safetensors", "zeros.safetensors"]
    urls = [web.put(name, file_of(ckpt, name, f"w={Path(name).stem}:u8:300000")) for name in names]
    moving = itertools.cycle(Response(302, "", {"Location": url}) for url in urls)
    cut = first(cuts, lambda request: request.forward().cut(1000), lambda r: r.path[1:] in names)
    web.hook = lambda request: next(moving) if request.path == "/latest" else cut(request)
    ckpt("convert", f"{web.url}/latest", "copy.pt", "--no-sync")
    assert sorted(ckpt("verify", "copy.pt", name, code=None).returncode for name in names) == [0, 1]


def test_the_files_of_ranks_where_the_next_is_refused(ckpt, web):
    for rank in range(2):
        web.put(f"{rank}.pt", file_of(ckpt, f"{rank}.pt", "w=ones:f32:2"))
    web.hook = lambda request: None if request.path[1:] in web.files else Response(403)
    merged = ckpt.tensors(f"{web.url}/{{rank}}.pt", "--ranks", "2", "--split", "w=0")
    assert merged == {"w": ("float32", [4])}


def test_a_server_without_ranges_sends_the_file_once(ckpt, web):
    web.ranges = False
    url = web.put("model.safetensors", file_of(ckpt, "w.safetensors", "w=random:f32:100000"))
    ckpt("verify", url, "w.safetensors", "--safe")
    assert [each.status for each in web.requests].count(200) == 1


@pytest.mark.parametrize("answer", [Response(200, PAGE), Response(400), Response(403)])
def test_what_a_server_says_of_missing_companions_is_no_trouble(ckpt, web, answer):
    url = web.put("model.safetensors", file_of(ckpt, "w.safetensors", "w=ones:f32:2"))
    web.hook = lambda request: None if request.path == "/model.safetensors" else answer
    ckpt("convert", url, "copy.pt", "--no-sync")
    ckpt("verify", "copy.pt", "w.safetensors")
    assert "/config.json" in [request.path for request in web.requests]


def test_folders_and_pages_are_explained(ckpt, web):
    for name in ("folder/", "org/model/blob/main/a.pt", "login"):
        web.put(name, PAGE.encode())
    moves = {"/folder": "/folder/", "/a.pt": "/login?next=1"}
    web.hook = lambda r: Response(301, "", {"Location": moves[r.path]}) if r.path in moves else None
    for path, expected in {
        "": "does not list its folders",
        "/folder/": "does not list its folders",
        "/folder": "does not list its folders",
        "/org/model/blob/main/a.pt": "or hf://ORG/REPO",
        "/a.pt": f"it leads to {web.url}/login, which",
        "/none.pt": "No such file",
    }.items():
        assert expected in ckpt.error("verify", web.url + path, "--safe")
        assert expected in ckpt.error("verify", "--each", web.url + path)


@pytest.mark.parametrize(
    "command",
    [
        "convert a.pt URL",
        "convert a.pt URL --dry-run",
        "convert a.pt URL/",
        "convert a.pt b.pt --write-manifest URL",
        "save URL a.pt",
        "save --run URL --id 1 a.pt",
        "average URL a.pt a.pt",
        "verify a.pt --write-manifest URL",
    ],
)
def test_nothing_is_written_to_a_web_server(ckpt, web, command):
    file_of(ckpt, "a.pt", "w=ones:f32:2")
    error = ckpt.error(*command.replace("URL", f"{web.url}/b.pt").split())
    assert error.startswith("usage")
    assert "only reads from web servers" in error or "can only be read" in error
    assert (web.requests, os.listdir()) == ([], ["a.pt"])
