"""A URL's password and query are in no output, wherever the URL is given and whatever happens."""

import json
from pathlib import Path

import pytest

from .servers import Response

# `<name>` is the URL of that file.
WORKING = [
    "inspect <a.pt> --stats --like <a.pt>",
    "inspect <model/model.safetensors.index.json>",
    "inspect <model/model-00001-of-00002.safetensors>",
    "convert <a.pt> out/1.pt --recipe <recipe.json> --allow-unmatched --write-manifest out/m.json",
    "convert <a.pt> out/2.pt --recipe <recipe.json> --allow-unmatched --dry-run",
    "convert <model/model.safetensors.index.json> out/3/ --to hf --verify",
    "convert <part-{rank}.pt> out/4.pt --ranks 2",
    "save out/5.pt <a.pt> x=<a.pt> y=<raw>:u8:2 --set z=@<recipe.json> --items <items.json>",
    "save --run out/run --id 1 <a.pt>",
    "average out/6.pt <a.pt> <a.pt>",
    "average out/7.pt <a.pt>",
    "verify <a.pt> --manifest <m.json> --junit out/1.xml",
    "verify <a.pt> <a.pt> --safe --junit out/2.xml",
    "verify --each <a.pt> <raw> <model/model.safetensors.index.json> --safe --junit out/3.xml",
]
FAILING = [
    "verify <a.pt> <zeros.pt> --finite --nonzero * --junit out/1.xml",
    "verify <cut.pt> --junit out/2.xml",
    "verify <unsafe.pkl> --safe --junit out/3.xml",
    "verify --each <cut.pt> <unsafe.pkl> <empty.pt> <zeros.pt> --nonzero * --safe --junit out/4",
    "verify --each <raw>",
    "verify <none.pt> --junit out/5.xml",
    "verify a.pt --manifest <raw>",
    "verify a.pt --write-manifest <m.json>",
    "verify a.pt --junit <a.xml>",
    "verify a.pt --roundtrip torch --work-dir <work>",
    "inspect <part-{rank}.pt>",
    "inspect <a.pt> --like <part-0.pt>",
    "inspect a.pt --recipe <recipe.json>",
    "inspect a.pt --recipe <raw>",
    "inspect a.pt --lora <a.pt>",
    "inspect a.pt --spec <raw>",
    "inspect a.pt --companions <raw>",
    "convert <a.pt> out/1/ --to hf",
    "convert a.pt out/2 --to paddle-static --program <raw>",
    "convert a.pt <b.pt>",
    "average out/3.pt <a.pt> <part-0.pt>",
    "average out/4.pt --run <run> --last 1",
    "save out/5.pt =<a.pt>",
    "save out/6.pt w=<raw>:f32:100",
    "save out/7.pt w=<raw>:f33:100",
    "save out/8.pt --set v=@<raw>",
    "save out/9.pt --items <raw>",
    "run list <run>",
    "run latest <run>",
]
MISTYPED = [
    "<a.pt>",
    "run <a.pt>",
    "help <a.pt>",
    "completion <a.pt>",
    "inspect a.pt <a.pt> <a.pt>more",
    "inspect a.pt --lik=<a.pt>",
    "inspect a.pt -x<a.pt>",
    "inspect a.pt -1<a.pt>",
    "inspect a.pt --stats=<a.pt>",
    "inspect a.pt --threads <a.pt>",
    "inspect a.pt --from <a.pt>",
    "inspect a.pt --rename <a.pt>",
    "inspect a.pt --show <a.pt>",
    "convert a.pt b.pt --max-shard-size <a.pt>",
    "convert a.pt b.pt --cast <a.pt>",
    "convert a.pt b.safetensors --metadata <a.pt>",
]


@pytest.fixture
def run_all(ckpt, web):
    """Runs commands as text and as JSON, and gives all that they printed and wrote."""
    for path, item in (("a.pt", "w=random"), ("zeros.pt", "w=zeros"), ("part-0.pt", "v=ones")):
        ckpt("save", path, f"{item}:f32:4", "--no-sync")
    ckpt("save", "model/", "a=ones:f32:4", "b=ones:f32:4", "--max-shard-size", "16B", "--no-sync")
    ckpt("verify", "a.pt", "--write-manifest", "m.json")
    Path("model/config.json").write_text('{"model_type": "made-up"}')
    for path in Path().iterdir():
        web.upload(path)
    recipe = {"ckpt_recipe": 1, "steps": [{"rename": "absent", "to": "v"}]}
    web.files.update({f"part-{rank}.pt": web.files["part-0.pt"] for rank in (1, 2)})
    web.files.update({"raw": b"\1\2", "empty.pt": b"", "cut.pt": web.files["a.pt"][:200]})
    web.files.update({"recipe.json": json.dumps(recipe).encode(), "unsafe.pkl": b"\x80\2cos\nx\n."})

    def spelt(text):
        start = web.url.replace("://", "://Secret1:Secret2@")
        return text.replace("<", f"{start}/").replace(">", "?Secret3=Secret4&Secret5")

    web.put("items.json", spelt('{"more": "<a.pt>"}').encode())

    def run(commands, codes):
        for command in commands:
            for output, flags in (("text", []), ("json", ["--json"])):
                words = spelt(command).replace("out/", f"out/{output}-").split()
                result = ckpt(*words, *flags, code=None)
                printed = result.stdout + result.stderr
                assert result.returncode in codes, f"{command}\n{printed}"
                assert "secret" not in printed.lower().replace("test_secrets", ""), command
                assert "***" not in printed, command
        for file in filter(Path.is_file, Path().glob("out/**/*")):
            assert b"Secret" not in file.read_bytes(), file

    return run


def test_commands_that_work(run_all):
    run_all(WORKING, [0])


def test_commands_that_fail(run_all):
    run_all(FAILING, [1, 2])


def test_mistyped_commands(run_all):
    run_all(MISTYPED, [2])


def test_a_server_that_repeats_the_request(run_all, web):
    answers = [
        lambda request: Response(403, f"{request.target} {request.headers}"),
        lambda request: Response(302, "", {"Location": request.target}),
        lambda request: Response(302, "", {"Location": f"none://Secret6@x{request.target}"}),
    ]
    for web.hook in answers:
        run_all(["verify <a.pt> --junit out/1.xml"], [2])


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("http://me:Secret/Secret@127.0.0.1/a.pt", "in a password, write"),
        ("http://me:Secret#Secret@127.0.0.1/a.pt", "in a password, write"),
        ("http://me:Secret@/a.pt?Secret", "the host is missing"),
        ("http://127.0.0.1:0/a.pt?Secret", "the port is not"),
        ("http://***@127.0.0.1/a.pt", "give the whole URL"),
        ("http:/me:Secret@127.0.0.1/a.pt?Secret", "has lost a slash of http://"),
        ("az://me:Secret@container/a.pt?Secret", "a kind that ckpt does not know"),
        ("s3://Secret:Secret@bucket/a.pt", "AWS_ACCESS_KEY_ID"),
        ("s3://Secret:Secret/Secret@bucket/a.pt", "AWS_ACCESS_KEY_ID"),
        ("http://127.0.0.1:1/a.pt http://me:Secret@127.0.0.1:1/b.pt", "two URLs"),
        ("s3://bucket/a.pt\nhttp://127.0.0.1:1/b.pt?Secret", "two URLs"),
        ("hf://Secret@org/model", "HF_TOKEN"),
    ],
)
def test_malformed_urls(ckpt, location, expected):
    for command in (["inspect", location], ["save", "a.pt", f"w={location}"]):
        result = ckpt(*command, "--json", code=2)
        assert expected in result.stderr
        assert "Secret" not in result.stdout + result.stderr
