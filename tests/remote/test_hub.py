"""hf:// locations, against a stand-in for the Hub."""

import json
from pathlib import Path

import pytest

from .hub import SIGNATURE, TOKEN, Hub, Storage, refusal
from .servers import Response, first, nth

URL = "hf://org/model"
CONFIG = {"model_type": "made-up", "architectures": ["MadeUp"]}


@pytest.fixture
def hub(serve, monkeypatch, ckpt):
    """It has org/model, which is the local folder `model`."""
    server = serve(Hub(serve(Storage())))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    make_model(ckpt, "model")
    server.commit("model")
    return server


def make_model(ckpt, folder, source="random"):
    items = [f"{name}.weight={source}:f32:8x8" for name in "abc"]
    ckpt("save", f"{folder}/", *items, "--max-shard-size", "256B", "--no-sync")
    Path(folder, "config.json").write_text(json.dumps({**CONFIG, "origin": folder}))


def is_for(route):
    return lambda request: f"/{route}/" in request.target


def test_a_model_is_read_with_one_question_of_each_kind(ckpt, hub):
    ckpt("convert", URL, "copy/", "--to", "hf", "--verify", "--no-sync")
    assert [len(hub.asked(route)) for route in ("revision", "tree", "resolve")] == [1, 1, 5]
    assert Path("copy/config.json").read_text() == Path("model/config.json").read_text()
    ckpt("verify", "model", "copy")
    ckpt("verify", f"{URL}/", f"{URL}/model.safetensors.index.json", "--safe")
    assert list(ckpt.tensors(f"{URL}/model-00002-of-00003.safetensors")) == ["b.weight"]


@pytest.mark.parametrize(
    ("location", "revision", "kind"),
    [
        ("hf://org/other@v1.0", "v1.0", "models"),
        ("hf://models/org/other@refs/pr/1", "refs/pr/1", "models"),
        ("HF://org/other@feature%2Fnew", "feature/new", "models"),
        ("hf://datasets/org/other@refs/convert/parquet", "refs/convert/parquet", "datasets"),
        ("hf://spaces/org/other", "main", "spaces"),
    ],
)
def test_revisions_and_kinds_of_repository(ckpt, hub, location, revision, kind):
    ckpt("save", "other/a b#%41?/w@1.pt", "w=ones:f32:2", "--no-sync")
    hub.commit("other", "org/other", revision, kind)
    assert ckpt.tensors(f"{location}/./a b#%41?//w@1.pt") == {"w": ("float32", [2])}


def test_a_branch_that_moves_is_read_at_one_commit(ckpt, hub):
    make_model(ckpt, "newer", "ones")

    def move_after(request):
        answer = request.forward()
        hub.commit("newer")
        return answer

    Path("model/other.bin").write_bytes(b"left behind")
    old = hub.commit("model")
    hub.hook = first(1, move_after)
    result = ckpt("convert", URL, "copy/", "--to", "hf", "--like", URL, "--no-sync")
    # The library may copy the companions in a later call, so it names them by their commit.
    assert f"not copied from '{URL}@{old}'" in result.stderr
    ckpt("verify", "model", "copy")
    assert json.loads(Path("copy/config.json").read_text())["origin"] == "model"
    assert ckpt.json("verify", URL, f"{URL}@{old}", code=1)["findings"]


def test_listings_are_followed_to_their_last_page(ckpt, hub):
    for name in "xyz":
        ckpt("save", f"model/deep/{name}/w.pt", "w=ones:f32:2", "--no-sync")
    hub.commit("model")
    hub.page_size = 2
    found = [each["path"] for each in ckpt.json("verify", "--each", URL)["checkpoints"]]
    assert found == [URL, *(f"{URL}/deep/{name}/w.pt" for name in "xyz")]


def test_a_listing_that_is_wrong_is_never_taken_for_a_short_one(ckpt, hub):
    def endless(request):
        return Response(200, "[]", {"Link": f'<{request.target}>; rel="next"'})

    for answer in (endless, lambda _: Response(200, "<html>"), lambda _: Response(200, "[{}]")):
        hub.hook = first(10_000, answer, is_for("tree"))
        assert "does not answer as the Hub does" in ckpt.error("verify", URL)
    hub.page_size = 2
    hub.hook = lambda request: refusal(404, "EntryNotFound") if "cursor" in request.query else None
    assert "does not answer as the Hub does" in ckpt.error("verify", URL)
    hub.hook = lambda _: Response(200, '{"sha": "../../other/model/resolve/main"}')
    assert "does not answer as the Hub does" in ckpt.error("inspect", URL)


def test_a_config_that_cannot_be_fetched_is_not_passed_over(ckpt, hub):
    ckpt("save", "model/other.safetensors", "other=ones:f32:2", "--no-sync")
    config = {**CONFIG, "transformers_weights": "other.safetensors"}
    Path("model/config.json").write_text(json.dumps(config))
    hub.commit("model")
    assert list(ckpt.tensors(URL)) == ["other"]
    hub.hook = lambda request: Response(403) if request.path.endswith("config.json") else None
    assert "config.json: cannot read: the Hub refuses it" in ckpt.error("inspect", URL)


def test_a_page_is_not_copied_as_a_file(ckpt, hub):
    Path("model/vocab.txt").write_text("a\nb\n")
    hub.commit("model")
    page = Response(200, "<html>Log in</html>", {"Content-Length": None, "ETag": 'W/"1"'}).cut(19)
    hub.hook = lambda request: page if request.path.endswith("vocab.txt") else None
    assert "more bytes than the file has" in ckpt.error("convert", URL, "copy/", "--to", "hf")


def test_what_is_fetched_ahead_is_not_fetched_again(ckpt, hub):
    ckpt("save", "flow/", *(f"{name}=ones:f32:2" for name in "abc"), "--no-sync")
    hub.commit("flow")
    assert len(ckpt.tensors(URL)) == 3
    fetched = [request.path for request in hub.asked("resolve-cache")]
    assert sum(path.endswith("/meta") for path in fetched) == 3


def test_a_signed_url_is_used_again_until_it_expires(ckpt, hub):
    ckpt("save", "large/w.safetensors", "w=random:u8:200000", "--no-sync")
    hub.commit("large")
    hub.storage.hook = nth(2, lambda _: hub.storage.expire())
    ckpt("verify", "large/w.safetensors", f"{URL}/w.safetensors")
    assert len(hub.asked("resolve")) == 2 < len(hub.storage.requests)
    hub.storage.hook = lambda _: hub.storage.expire()
    result = ckpt("inspect", f"{URL}/w.safetensors", "--json", code=2)
    assert "HTTP 403" in result.stderr
    assert SIGNATURE not in result.stdout + result.stderr


def test_the_token_goes_only_to_the_hub(ckpt, hub, serve, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.private.add("org/model")
    ckpt("verify", "model", URL)
    assert {each.headers["Authorization"] for each in hub.requests} == {f"Bearer {TOKEN}"}
    elsewhere = serve()
    elsewhere.hook = lambda _: Response(200, "[]")

    def link_elsewhere(request):
        answer = request.forward()
        answer.headers["link"] = f'<{elsewhere.url}/next>; rel="next"'
        return answer

    hub.hook = first(1, link_elsewhere, is_for("tree"))
    ckpt("verify", "model", URL)
    for server in (hub.storage, elsewhere):
        assert {each.headers["Authorization"] for each in server.requests} == {None}


def test_a_renamed_repository_keeps_the_token(ckpt, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.private.add("org/model")
    hub.hook = first(
        100,
        lambda request: Response(307, "", {"Location": request.target.replace("/old/", "/org/")}),
        is_for("old"),
    )
    ckpt("verify", "model", "hf://old/model")


@pytest.mark.parametrize(
    ("variable", "value", "file", "text"),
    [
        (None, None, "~/.cache/huggingface/token", f"{TOKEN}\n".encode()),
        ("XDG_CACHE_HOME", "cache", "cache/huggingface/token", f" {TOKEN} \r\n".encode()),
        ("HF_HOME", "~/hf", "~/hf/token", f"\r\n# Mine\r\n{TOKEN}".encode("utf-8-sig")),
        ("HF_TOKEN_PATH", "secret", "secret", f"{TOKEN}\r\n".encode("utf-16")),
    ],
)
def test_the_token_is_found_in_its_file(ckpt, hub, monkeypatch, variable, value, file, text):
    hub.private.add("org/model")
    if variable:
        monkeypatch.setenv(variable, value)
    path = Path(file).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
    ckpt("verify", URL, "--safe")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert "private" in ckpt.error("inspect", URL)


@pytest.mark.parametrize(
    ("location", "token", "expected"),
    [
        (
            "hf://org/none",
            "",
            "no model 'org/none', or it is private; for a private one, set HF_TOKEN",
        ),
        (
            "hf://datasets/org/model",
            TOKEN,
            "no dataset 'org/model', or it is private and the token",
        ),
        (URL, "hf_Wrong0Token", "does not accept the token in HF_TOKEN"),
        (URL, "hf_Two0Token\nX: y", "the token in HF_TOKEN holds a space"),
        (f"{URL}@v9", "", "has no branch, tag or commit 'v9'"),
        (f"{URL}/none.pt", "", f"{URL}/none.pt: cannot open: No such file"),
        (f"{URL}/no/such.pt", "", "No such file"),
        ("hf://org/gated", "", "/org/gated, and set HF_TOKEN"),
        ("hf://org/gated", TOKEN, "/org/gated, with the account of the token in HF_TOKEN"),
    ],
)
def test_each_refusal_says_which_it_is(ckpt, hub, monkeypatch, location, token, expected):
    hub.commit("model", "org/gated")
    hub.gated.add("org/gated")
    monkeypatch.setenv("HF_TOKEN", token)
    error = ckpt.error("verify", location)
    assert error.startswith("io: ")
    assert expected in error
    assert "0Token" not in error


def test_the_limit_on_requests_is_waited_for_within_a_bound(ckpt, hub):
    hub.hook = first(1, lambda _: Response(429, "", {"RateLimit": '"api";r=0;t=0'}))
    ckpt("inspect", URL)
    hub.hook = lambda _: Response(429, "", {"RateLimit": '"api";r=0;t=9999'})
    assert "limit on requests is used up" in ckpt.error("inspect", URL)


def test_nothing_is_asked_offline_or_to_write(ckpt, hub, monkeypatch):
    for flags in ([], ["--dry-run"]):
        error = ckpt.error("convert", "model", f"{URL}/a.pt", *flags)
        assert error.startswith(f"usage: {URL}/a.pt: ckpt only reads from the Hub")
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert "HF_HUB_OFFLINE is set" in ckpt.error("inspect", URL)
    assert hub.requests == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("HF_ENDPOINT", f"{hub.url}/")
    ckpt("inspect", URL)
    monkeypatch.setenv("HF_ENDPOINT", "nonsense")
    assert "HF_ENDPOINT is not a URL" in ckpt.error("inspect", URL)


def test_adapters_recipes_and_manifests_may_be_on_the_hub(ckpt, hub):
    factors = [
        f"base_model.model.a.lora_{each}=ones:f32:{shape}"
        for each, shape in (("A.weight", "2x8"), ("B.weight", "8x2"))
    ]
    ckpt("save", "more/lora/adapter_model.safetensors", *factors, "--no-sync")
    adapter = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["a"]}
    Path("more/lora/adapter_config.json").write_text(json.dumps(adapter))
    recipe = {"ckpt_recipe": 1, "steps": [{"rename": "b.weight", "to": "d.weight"}]}
    Path("more/recipe.json").write_text(json.dumps(recipe))

    def steps(place):
        return ["--lora", f"{place}/lora", "--recipe", f"{place}/recipe.json"]

    ckpt("convert", "model", "a.pt", *steps("more"), "--write-manifest", "more/m.json", "--no-sync")
    hub.commit("more", "org/more")
    ckpt("convert", URL, "b.pt", *steps("hf://org/more"), "--no-sync")
    ckpt("verify", "b.pt", "--manifest", "hf://org/more/m.json")
    assert "d.weight" in ckpt.tensors("b.pt")
    ckpt("verify", URL, "--manifest", "hf://org/more/m.json", code=1)
