"""Where S3's keys and settings come from. Every service here is a mock on loopback."""

import datetime
import json
import os
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from .s3_support import interrupt, require_botocores_signature, signer_of, weights
from .servers import STALL, Response, Web, first, s3_error

URL = "s3://bucket/m.safetensors"
ROLE = "arn:aws:iam::123456789012:role/trainer"
ROLES = "/latest/meta-data/iam/security-credentials/"


class OneObject(Web):
    """A store that lets anybody read `URL`, and nobody list."""

    def __init__(self):
        super().__init__()
        self.put("bucket/m.safetensors", weights(200_000))

    def answer(self, request):
        is_listing = "list-type" in request.query
        return s3_error(403, "AccessDenied") if is_listing else super().answer(request)


@pytest.fixture
def store(serve, monkeypatch):
    server = serve(OneObject())
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


@pytest.fixture
def identity(ckpt, store):
    """Reads `URL`, and gives the one key id that did. Key `X` has `X-secret` and `X-token`."""

    def run(token=False):
        store.requests.clear()
        ckpt("inspect", URL)
        (signer,) = {signer_of(request) for request in store.requests}
        for request in store.requests if signer else ():
            require_botocores_signature(request, f"{signer[0]}-secret")
            assert request.headers["x-amz-security-token"] == (
                f"{signer[0]}-token" if token else None
            )
        return signer and signer[0]

    return run


@pytest.fixture
def env(monkeypatch):
    """Sets variables that start with AWS_, and unsets those that are None."""

    def change(**variables):
        for name, value in variables.items():
            if value is None:
                monkeypatch.delenv(f"AWS_{name}")
            else:
                monkeypatch.setenv(f"AWS_{name}", str(value))

    return change


def write(name, text, encoding="utf-8"):
    path = Path(os.environ["HOME"], ".aws", name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = {name}-secret\n"


def temporary(name, token_name="Token", lifetime=3600):
    expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=lifetime)
    fields = {"AccessKeyId": name, "SecretAccessKey": f"{name}-secret", token_name: f"{name}-token"}
    return {**fields, "Expiration": expiry.isoformat()}


def program(code):
    return f"credential_process = {sys.executable} -S '{write('my program.py', code)}'\n"


def printing(name):
    return program(f"print({json.dumps({'Version': 1, **temporary(name, 'SessionToken')})!r})")


def form_of(request):
    return dict(parse_qsl(request.body.decode()))


@pytest.fixture
def sts(serve, env):
    """Gives the keys `NAME` for the role `.../NAME`."""

    def answer(request):
        form = form_of(request)
        given = temporary(form["RoleArn"].rpartition("/")[2], "SessionToken")
        body = "".join(f"<{name}>{value}</{name}>" for name, value in given.items())
        for name in ("Credentials", f"{form['Action']}Result", f"{form['Action']}Response"):
            body = f"<{name}>{body}</{name}>"
        return Response(200, body)

    server = serve()
    server.answer = answer
    env(ENDPOINT_URL_STS=server.url)
    return server


@pytest.fixture
def container(serve, env):
    server = serve()
    server.answer = lambda request: Response(200, json.dumps(temporary("container")))
    env(CONTAINER_CREDENTIALS_FULL_URI=f"{server.url}/keys?id=1")
    return server


@pytest.fixture
def instance(serve, env):
    pages = {"/latest/api/token": "ticket", ROLES: "role\n"}
    pages[f"{ROLES}role"] = json.dumps(temporary("instance"))
    server = serve()
    server.answer = lambda request: Response(200, pages[request.path])
    env(EC2_METADATA_SERVICE_ENDPOINT=server.url, METADATA_SERVICE_TIMEOUT=60)
    env(EC2_METADATA_DISABLED=None)
    return server


def test_each_source_gives_way_to_those_before_it(identity, env, sts, container, instance):
    env(CONTAINER_CREDENTIALS_FULL_URI="", EC2_METADATA_DISABLED="TRUE")
    assert identity() is None
    assert not instance.requests
    env(EC2_METADATA_DISABLED=None)
    assert identity(token=True) == "instance"
    env(CONTAINER_CREDENTIALS_FULL_URI=container.url)
    assert identity(token=True) == "container"
    config = f"[default]\n{keys('config')}"
    write("config", config)
    assert identity() == "config"
    write("config", config + printing("program"))
    assert identity(token=True) == "program"
    write("credentials", f"[default]\n{keys('file')}")
    assert identity() == "file"
    env(WEB_IDENTITY_TOKEN_FILE=write("token", "jwt"), ROLE_ARN="arn/web")
    assert identity(token=True) == "web"
    write("config", f"{config}role_arn = {ROLE}\nsource_profile = default\n")
    assert identity(token=True) == "trainer"
    env(ACCESS_KEY_ID="env", SECRET_ACCESS_KEY="env-secret\r", PROFILE="default")
    assert identity() == "env"
    assert [len(server.requests) for server in (instance, container, sts)] == [3, 1, 2]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_files_are_read_as_people_type_them(identity, store, env, encoding, end):
    config = """# My settings

        [ profile  "my work" ]  ; the usual one
        REGION: eu-west-3  # Paris
        s3 =
          region = nested
          ; a comment
          addressing_style = path
        [default]
        region = us-west-1"""
    write("other", config.replace("\n        ", end), encoding)
    write("credentials", f"[my work]\n{keys('work')}".replace("\n", end), encoding)
    env(CONFIG_FILE="~/.aws/other", PROFILE="my work")
    assert identity() == "work"
    assert signer_of(store.requests[0]) == ("work", "eu-west-3")


def test_variables_outrank_the_profile(identity, store, env, closed_port):
    write("config", f"[default]\nregion = one\nendpoint_url = {closed_port}\n{keys('a')}")
    env(SHARED_CREDENTIALS_FILE="/dev/null", ENDPOINT_URL=closed_port, ENDPOINT_URL_S3=store.url)
    for variable, region in [("DEFAULT_REGION", "two"), ("REGION", "three")]:
        env(**{variable: region})
        identity()
        assert signer_of(store.requests[0]) == ("a", region)


EXPORT = "aws configure export-credentials"
WITH_ROLE = f"role_arn = {ROLE}\n"


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("sso_session = work\nsso_account_id = 1\n" + keys("other"), EXPORT),
        ("sso_start_url = https://example.invalid", EXPORT),
        ("login_session = arn", EXPORT),
        (WITH_ROLE + "source_profile = default\nmfa_serial = 1\n" + keys("other"), EXPORT),
        (WITH_ROLE, "needs either source_profile or credential_source"),
        (WITH_ROLE + "source_profile = default", "leads in a circle"),
        (WITH_ROLE + "source_profile = gone", "'gone', the source_profile of"),
        (WITH_ROLE + "credential_source = Environment", "gives no keys"),
        (WITH_ROLE + "credential_source = Moon", "not 'Moon'"),
        (WITH_ROLE + "web_identity_token_file = gone", "names 'gone'"),
        ("web_identity_token_file = gone", "neither AWS_ROLE_ARN nor role_arn"),
        ("aws_secret_access_key = hush", "lack the access key id"),
        (keys("a") + "aws_session_token = hush hush", "has a space, a line break"),
        ("region = one\n aws_secret_access_key = hush", "region in [default] goes on in an"),
        ("aws_secret_access_key hush", ".aws/config: line 2: expected NAME = VALUE"),
        ("credential_process = no-such-program hush", "cannot run 'no-such-program'"),
        ("credential_process = echo 'hush", "a quote that is not closed"),
        ("credential_process = echo hush", "is not a JSON object"),
        ("credential_process = sh -c 'echo hush; echo hush >&2; exit 3'", "with exit code 3"),
        ("credential_process = yes hush", "prints far too much"),
        ("""credential_process = echo '{"Version": 2}'""", "a Version other than 1"),
        ("region = a/b", "is not the name of a region"),
        ("max_attempts = 0", "max_attempts of the profile 'default' must be a whole number"),
        ("s3 =\n  addressing_style = both", "must be auto, path or virtual"),
    ],
)
def test_a_broken_profile_never_leads_to_another_identity(ckpt, store, container, profile, cause):
    write("config", f"[default]\n{profile}\n")
    result = ckpt("inspect", URL, code=2)
    assert cause in result.stderr
    assert "hush" not in result.stdout + result.stderr
    assert not store.requests + container.requests


def test_broken_variables_are_named(ckpt, store, monkeypatch):
    write("config", "[work]\n")
    write("credentials", "[profile home]\n")
    host = f"127.0.0.1:{store.port}"
    for name, value, cause in [
        ("AWS_PROFILE", "gone", "'gone', which is in neither"),
        ("AWS_PROFILE", "work", "must be [profile work]"),
        ("AWS_PROFILE", "home", "must be [home]"),
        ("AWS_ACCESS_KEY_ID", "a", "AWS_SECRET_ACCESS_KEY is not set"),
        ("AWS_ENDPOINT_URL", host, "AWS_ENDPOINT_URL must start with https://"),
        ("AWS_ENDPOINT_URL", f"http://me:hush@{host}", "without a user, a password"),
        ("AWS_REQUEST_CHECKSUM_CALCULATION", "never", "when_supported or when_required"),
        # This spelling of loopback is not on the list.
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://127.1:{store.port}", "without HTTPS"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            message = ckpt.error("inspect", URL)
        assert cause in message
        assert "hush" not in message
    assert not store.requests


def test_roles_are_assumed_in_a_chain(identity, sts, env):
    write("credentials", f"[base]\n{keys('base')}")
    outer = "source_profile = inner\nexternal_id = a+b&c\nduration_seconds = 900\n"
    inner = "role_arn = arn/inner\nsource_profile = base\nrole_session_name = me\n"
    write("config", f"[profile outer]\n{WITH_ROLE}{outer}[profile inner]\n{inner}")
    env(PROFILE="outer")
    sts.hook = first(1, lambda request: s3_error(400, "Throttling"))
    assert identity(token=True) == "trainer"
    _, to_inner, to_outer = sts.requests
    require_botocores_signature(to_inner, "base-secret", "sts")
    require_botocores_signature(to_outer, "inner-secret", "sts")
    assert form_of(to_inner)["RoleSessionName"] == "me"
    assert (form_of(to_outer)["ExternalId"], form_of(to_outer)["DurationSeconds"]) == (
        "a+b&c",
        "900",
    )


def test_a_web_identity_is_sent_unsigned_and_never_shown(ckpt, identity, sts, env):
    env(WEB_IDENTITY_TOKEN_FILE=write("token", "hush.hush\r\n", "utf-8-sig"), ROLE_ARN=ROLE)
    assert identity(token=True) == "trainer"
    assert form_of(sts.requests[0])["WebIdentityToken"] == "hush.hush"
    assert signer_of(sts.requests[0]) is None
    error = s3_error(400, "ExpiredTokenException", "hush.hush is old").body.decode()
    sts.hook = lambda request: Response(400, f"<ErrorResponse>{error}</ErrorResponse>")
    message = ckpt.error("inspect", URL)
    assert f"'{ROLE}' with the web identity token: ExpiredTokenException: *** is old" in message


def test_minio_honours_the_keys_of_its_own_role(ckpt, s3, env):
    write("config", f"[default]\n{WITH_ROLE}source_profile = default\n")
    pair = [
        f"{name.lower()}={os.environ[name]}" for name in s3.minio.environment() if "KEY" in name
    ]
    write("credentials", "\n".join(["[default]", *pair]))
    env(ACCESS_KEY_ID=None, SECRET_ACCESS_KEY=None)
    assert ckpt.tensors(s3.put("m.safetensors", weights())) == {"w": ("uint8", [16])}


def test_the_container_gets_its_token_and_no_proxy(
    ckpt, identity, store, container, env, monkeypatch
):
    env(CONTAINER_AUTHORIZATION_TOKEN="Bearer one")
    assert identity(token=True) == "container"
    env(CONTAINER_AUTHORIZATION_TOKEN_FILE=write("token", "two\n"))
    container.hook = first(1, lambda request: Response(500))
    assert identity(token=True) == "container"
    tokens = [request.headers["Authorization"] for request in container.requests]
    assert tokens == ["Bearer one", "two", "two"]
    assert container.requests[0].target == "/keys?id=1"

    store.requests.clear()
    monkeypatch.setenv("http_proxy", store.url)
    container.hook = lambda request: Response(403, "hush")
    assert ckpt.error("inspect", URL).endswith(f"{container.url} gives no keys: HTTP status 403")
    assert not store.requests


def test_the_instance_is_asked_with_a_token_if_it_gives_one(ckpt, identity, instance, env):
    def tokens():
        return [request.headers["x-aws-ec2-metadata-token"] for request in instance.requests[-2:]]

    assert (identity(token=True), tokens()) == ("instance", ["ticket", "ticket"])
    instance.hook = lambda request: Response(405) if request.method == "PUT" else None
    assert (identity(token=True), tokens()) == ("instance", [None, None])
    for no_role in (Response(404), Response(200, "<html>Log in</html>")):
        instance.hook = lambda request, answer=no_role: answer if request.path == ROLES else None
        assert identity() is None
    instance.hook = lambda request: Response(404) if request.path == f"{ROLES}role" else None
    assert "gives no keys: HTTP status 404" in ckpt.error("inspect", URL)

    env(METADATA_SERVICE_TIMEOUT=None, EC2_METADATA_V1_DISABLED="true")
    instance.hook = lambda request: STALL
    assert identity() is None


def test_keys_are_renewed_ahead_of_their_expiry(ckpt, store, container):
    container.hook = first(1, lambda _: Response(200, json.dumps(temporary("brief", lifetime=3))))
    store.hook = first(1, lambda request: time.sleep(1.05))
    ckpt("verify", URL, URL)
    assert [signer_of(store.requests[at])[0] for at in (0, -1)] == ["brief", "container"]
    assert len(container.requests) == 2


def test_expired_keys_are_replaced_once(ckpt, store):
    write("credentials", f"[default]\n{keys('old')}")

    def refuse_old(request):
        if signer_of(request)[0] != "old":
            return None
        write("credentials", f"[default]\n{keys('new')}")
        return s3_error(400, "ExpiredToken")

    store.hook = refuse_old
    ckpt("inspect", URL)
    assert [signer_of(request)[0] for request in store.requests[:2]] == ["old", "new"]
    store.hook = lambda request: s3_error(400, "ExpiredToken")
    assert "the session token from the profile 'default' has expired" in ckpt.error("inspect", URL)


def test_ctrl_c_ends_a_credential_process(ckpt, store):
    write("config", "[default]\ncredential_process = sh -c 'echo $$ > id; exec sleep 600'\n")
    written = Path("id")
    Path("in.safetensors").write_bytes(weights())
    interrupt(
        ckpt, ["convert", "in.safetensors", URL], lambda: written.exists() and written.read_text()
    )
    assert not Path("/proc", written.read_text().strip()).exists()
