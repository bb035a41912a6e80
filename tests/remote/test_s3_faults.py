"""S3's requests, and what becomes of them when the store or the network misbehaves."""

import base64
import email.utils
import hashlib
import itertools
import re
import time
import zlib
from pathlib import Path

import pytest

from .s3_support import interrupt, require_botocores_signature, signer_of, weights
from .servers import DROP, STALL, Proxy, Response, first, lose_answer, s3_error
from .store import SECRET_KEY

TWO_PARTS = (8 << 20) + 100
COPIED_BY_PARTS = (1 << 20) + 1
KEY = "m.safetensors"


def is_put(request):
    return request.method == "PUT" and request.path.endswith(KEY) and not request.query


def is_begin(request):
    return request.method == "POST" and "uploads" in request.query


def is_part(request):
    return "partNumber" in request.query


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def is_complete(request):
    return request.method == "POST" and "uploadId" in request.query


def is_batch(request):
    return "delete" in request.query


def is_listing(request):
    return "list-type" in request.query


def always(answer, when=lambda request: True):
    return lambda request: answer if when(request) else None


def each_of(*hooks):
    return lambda request: next(filter(None, (hook(request) for hook in hooks)), None)


@pytest.fixture
def save(ckpt, s3, proxy):
    """Converts a file of that size into the bucket. boto3 must find what a local save gives."""

    def run(size=16, *flags, key=KEY):
        Path("in.safetensors").write_bytes(weights(size, seed=len(proxy.requests)))
        ckpt("convert", "in.safetensors", "local.safetensors", "--force", "--no-sync")
        report = ckpt.json("convert", "in.safetensors", s3.url(key), *flags)
        assert s3.get(key) == Path("local.safetensors").read_bytes()
        assert (s3.listed(), s3.open_uploads()) == ([key], [])
        return report

    return run


@pytest.fixture
def failed_save(ckpt, s3, proxy):
    def run(size=16, key=KEY):
        Path("in.safetensors").write_bytes(weights(size))
        return ckpt.error("convert", "in.safetensors", s3.url(key))

    return run


@pytest.fixture
def replace_folder(ckpt, s3, proxy):
    """Replaces a folder, which copies and removes objects, while a hook is at work."""

    def run(hook=None, name="f", size=16):
        Path("old.safetensors").write_bytes(weights())
        Path("new.safetensors").write_bytes(weights(size, seed=1))
        ckpt("convert", "old.safetensors", "old", "--to", "oneflow-dir", "--no-sync")
        url = s3.upload("old", name)
        proxy.hook = hook
        ckpt("convert", "new.safetensors", url, "--to", "oneflow-dir", "--force")
        ckpt("verify", "new.safetensors", s3.download(name, "copy"))
        assert ".ckpt-" not in str(s3.listed())

    return run


@pytest.mark.parametrize("name", ["a b+c%2F?x=1&y#z", "é/日本/~*'(),;:@$=<\">", "tab\tand\rreturn"])
def test_odd_keys_are_signed_as_botocore_does(replace_folder, proxy, name):
    replace_folder(name=name, size=COPIED_BY_PARTS)
    for kind in (is_listing, is_copy, is_complete, is_batch):
        assert any(map(kind, proxy.requests))
    for request in proxy.requests:
        require_botocores_signature(request)


def test_keys_that_s3_cannot_hold_are_refused(ckpt, s3, proxy, failed_save):
    long = "/".join(["x" * 200] * 6) + KEY
    assert "S3 allows 1024" in failed_save(key=long)
    assert "control character" in failed_save(key=f"\x01{KEY}")
    assert not [request for request in proxy.requests if request.method not in ("GET", "HEAD")]
    assert "w" in ckpt.tensors(s3.put(f"\x01{KEY}", weights()))


@pytest.mark.parametrize("size", [16, TWO_PARTS])
def test_damage_on_the_way_is_caught_by_the_store(save, s3, proxy, size):
    def damage(request):
        crc = zlib.crc32(request.body).to_bytes(4, "big")
        assert request.headers["x-amz-checksum-crc32"] == base64.b64encode(crc).decode()
        request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])

    def carries_data(request):
        return is_put(request) or request.query.get("partNumber") == "1"

    proxy.hook = first(1, damage, carries_data)
    save(size)
    assert [request.status for request in filter(carries_data, proxy.requests)] == [400, 200]
    assert s3.client.head_object(Bucket=s3.name, Key=KEY)["Metadata"]["ckpt-writer"]


@pytest.mark.parametrize(
    "refusal",
    [None, s3_error(501, "NotImplemented"), s3_error(400, "InvalidArgument", "Unknown Checksum")],
)
def test_without_a_crc_the_body_is_signed(save, proxy, monkeypatch, refusal):
    if refusal is None:
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_REQUIRED")
    proxy.hook = always(refusal, lambda request: "x-amz-checksum-crc32" in request.headers)
    assert save(100_000)["warnings"] == []
    put = list(filter(is_put, proxy.requests))[-1]
    assert put.headers["x-amz-content-sha256"] == hashlib.sha256(put.body).hexdigest()
    assert put.headers["If-None-Match"] == "*"


def test_each_step_of_an_upload_is_tried_again(save, proxy):
    late_error = Response(200, b" \n " + s3_error(200, "InternalError").body)
    proxy.hook = each_of(
        first(1, always(s3_error(503, "SlowDown")), is_begin),
        first(1, always(s3_error(400, "ThrottlingException")), is_part),
        first(1, always(DROP), is_part),
        first(1, always(s3_error(400, "RequestTimeout")), is_part),
        first(1, always(late_error), is_complete),
        first(1, always(Response(200, "<CompleteMultipartUploadResult><ETag>")), is_complete),
    )
    save(TWO_PARTS)
    assert len(list(filter(is_complete, proxy.requests))) == 3


def test_each_step_of_a_read_is_tried_again(ckpt, s3, proxy, monkeypatch):
    Path(KEY).write_bytes(weights(300_000))
    monkeypatch.setenv("CKPT_HTTP_TIMEOUT", "0.5")
    faults = [s3_error(400, "RequestTimeout"), s3_error(500, "InternalError"), STALL]
    proxy.hook = each_of(
        *(first(1, always(fault), lambda r: "Range" in r.headers) for fault in faults)
    )
    ckpt("verify", KEY, s3.upload(KEY))
    assert [request.status for request in proxy.requests if "Range" in request.headers][0] == 400


@pytest.mark.parametrize(("size", "step"), [(16, is_put), (TWO_PARTS, is_complete)])
@pytest.mark.parametrize("attempts", [1, 2])
def test_a_write_whose_answer_is_lost_is_found(save, proxy, monkeypatch, size, step, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    proxy.hook = first(1, lose_answer, step)
    save(size)


@pytest.mark.parametrize(
    ("size", "step", "answer"),
    [
        (16, is_put, DROP),
        (16, is_put, s3_error(409, "ConditionalRequestConflict")),
        (TWO_PARTS, is_complete, s3_error(409, "ConditionalRequestConflict")),
        (TWO_PARTS, is_complete, s3_error(200, "PreconditionFailed")),
    ],
)
def test_another_writers_object_is_not_taken_for_ours(failed_save, s3, proxy, size, step, answer):
    proxy.hook = first(1, lambda request: s3.put(KEY, b"theirs") and answer, step)
    assert "exists" in failed_save(size)
    assert (s3.get(KEY), s3.open_uploads()) == (b"theirs", [])


def test_an_error_inside_a_200_is_no_success(failed_save, s3, proxy):
    proxy.hook = always(s3_error(200, "InvalidPart", "A part is missing."), is_complete)
    assert "cannot write: InvalidPart: A part is missing" in failed_save(TWO_PARTS)
    assert (s3.listed(), s3.open_uploads()) == ([], [])


def test_a_store_without_conditions_is_written_with_a_warning(save, proxy):
    proxy.hook = always(s3_error(501, "NotImplemented"), lambda r: "If-None-Match" in r.headers)
    (warning,) = save()["warnings"]
    assert "condition" in warning["message"]


def test_attempts_are_bounded(failed_save, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy.hook = always(s3_error(503, "SlowDown", "Slower."), is_put)
    assert failed_save().endswith("cannot write: SlowDown: Slower (after 2 attempts)")
    assert len(list(filter(is_put, proxy.requests))) == 2


@pytest.mark.parametrize("answer", [STALL, s3_error(503, "SlowDown", headers={"Retry-After": 200})])
def test_ctrl_c_ends_a_wait(ckpt, s3, proxy, answer):
    Path(KEY).write_bytes(weights(TWO_PARTS))
    proxy.hook = always(answer, is_part)
    interrupt(ckpt, ["convert", KEY, s3.url(KEY)], lambda: any(map(is_part, proxy.requests)))
    assert (s3.listed(), s3.open_uploads()) == ([], [])


def test_copies_and_removals_that_fail_inside_a_200_are_made_again(replace_folder, proxy):
    failure = "<DeleteResult><Error><Key>?</Key><Code>InternalError</Code></Error></DeleteResult>"
    late_error = first(1, always(s3_error(200, "InternalError")), is_copy)
    replace_folder(
        each_of(late_error, always(Response(200, failure), is_batch)), size=COPIED_BY_PARTS
    )
    assert len(list(filter(is_copy, proxy.requests))) == 2
    assert any(map(is_batch, proxy.requests))


def test_a_store_that_refuses_batches_gets_single_removals(replace_folder, proxy):
    replace_folder(always(s3_error(400, "MissingContentMD5"), is_batch))
    assert len(list(filter(is_batch, proxy.requests))) == 1


def test_etags_need_not_be_spelled_alike(replace_folder):
    def without_quotes(request):
        answer = request.forward()
        if is_listing(request):
            answer.body = answer.body.replace(b"&#34;", b"")
            answer.headers["content-length"] = len(answer.body)
        elif "etag" in answer.headers:
            answer.headers["etag"] = f"W/{answer.headers['etag']}"
        return answer

    replace_folder(without_quotes)


def page(entries="", token=None):
    end = f"<IsTruncated>{'true' if token else 'false'}</IsTruncated>"
    end += f"<NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    return Response(200, f"<ListBucketResult>{entries}{end}</ListBucketResult>")


def entry(key):
    return f"<Contents><Key>{key}</Key><Size>1</Size></Contents>"


@pytest.fixture
def folder(ckpt, s3, proxy):
    """The URL of a OneFlow folder that equals the local `KEY`."""
    Path(KEY).write_bytes(weights())
    ckpt("convert", KEY, "f", "--to", "oneflow-dir", "--no-sync")
    return s3.upload("f")


def test_listings_go_on_past_short_and_empty_pages(ckpt, s3, proxy, folder):
    def by_ones(request):
        token = request.query.get("continuation-token")
        if token is None:
            return page(token="an empty/page+=")
        require_botocores_signature(request)
        more = {} if " " in token else {"ContinuationToken": token}
        if "delimiter" in request.query:
            more["Delimiter"] = "/"
        found = s3.client.list_objects_v2(
            Bucket=s3.name, Prefix=request.query["prefix"], MaxKeys=1, **more
        )
        fields = "<Contents><Key>{Key}</Key><Size>{Size}</Size><ETag>{ETag}</ETag></Contents>"
        entries = [fields.format(**each) for each in found.get("Contents", [])]
        for each in found.get("CommonPrefixes", []):
            entries.append(f"<CommonPrefixes><Prefix>{each['Prefix']}</Prefix></CommonPrefixes>")
        return page("".join(entries), found.get("NextContinuationToken"))

    proxy.hook = lambda request: by_ones(request) if is_listing(request) else None
    ckpt("verify", KEY, folder)


def test_a_bad_listing_is_never_taken_for_a_short_one(ckpt, proxy, folder, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    numbers = itertools.count()

    def circle(request):
        number = next(numbers)
        return page(entry(f"{request.query['prefix']}{number % 3}"), f"fresh{number}")

    def edited(old, new):
        return lambda request: Response(200, re.sub(old, new, request.forward().body))

    for hook, cause in [
        (edited(b"</ListBucketResult>", b""), "cut off"),
        (edited(b"ListBucketResult", b"html"), "not an S3 store's"),
        (edited(b"<IsTruncated>false", b"<IsTruncated>true"), "malformed"),
        (edited(b"<IsTruncated>false</IsTruncated>", b""), "malformed"),
        (edited(b"<Size>", b"<Size>x"), "malformed"),
        (edited(b"<Key>", b"<Key>elsewhere/"), "malformed"),
        (always(page(token="same")), "never come to an end"),
        (circle, "never come to an end"),
        (always(s3_error(403, "AccountProblem")), "AccountProblem"),
    ]:
        proxy.hook = lambda request, hook=hook: hook(request) if is_listing(request) else None
        assert cause in ckpt.error("inspect", folder)


@pytest.mark.parametrize(
    "refusal",
    [
        Response(301, "", {"x-amz-bucket-region": "eu-west-3", "Location": "/elsewhere"}),
        Response(400, "<Error><Code>Malformed</Code><Region>eu-west-3</Region></Error>"),
    ],
)
def test_the_buckets_region_is_learnt_once(ckpt, proxy, folder, refusal):
    proxy.hook = always(refusal, lambda request: signer_of(request)[1] != "eu-west-3")
    ckpt("verify", KEY, folder)
    regions = [signer_of(request)[1] for request in proxy.requests]
    assert regions == ["us-east-1"] + ["eu-west-3"] * (len(regions) - 1)


def test_messages_say_what_is_wrong(ckpt, s3, proxy, failed_save, monkeypatch, closed_port):
    url = s3.put(KEY, weights())

    def check(cause, url=url):
        for command in (["inspect", url], ["convert", "in.safetensors", url]):
            assert cause in ckpt.error(*command)

    Path("in.safetensors").write_bytes(weights())
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    check(f"no such bucket at the endpoint {proxy.url}", f"s3://no-such-bucket/{KEY}")
    for variable, value, cause in [
        ("AWS_ACCESS_KEY_ID", "nobody", "the access key id from the environment is not known"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "the secret access key from the environment is wrong"),
        ("AWS_SECRET_ACCESS_KEY", f'"{SECRET_KEY}"', "a key from the environment is in quotes"),
        ("AWS_SESSION_TOKEN", "wrong", "the session token from the environment is not valid"),
        ("AWS_ENDPOINT_URL", closed_port, f"{closed_port} set by AWS_ENDPOINT_URL"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            check(cause)

    later = {"Date": email.utils.formatdate(time.time() + 3600, usegmt=True)}
    for answer, cause in [
        (s3_error(403, "RequestTimeTooSkewed", headers=later), "minutes behind the store's"),
        (s3_error(403, "AccessDenied"), "permission denied to the keys from the environment"),
        (s3_error(400, "InvalidRegion"), "the region us-east-1 is wrong"),
        (Response(301, "", {"x-amz-bucket-region": "a.b/"}), "does not serve this bucket"),
        (Response(400, "<html>What?</html>"), "does not answer as an S3 store does"),
    ]:
        proxy.hook = always(answer)
        check(cause)

    proxy.hook = None
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    check("no AWS credentials were found")


def test_a_store_that_quotes_the_request_leaks_nothing(ckpt, s3, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hush/hush")

    def quoting(request):
        words = f"&#155;2J {SECRET_KEY} hush/hush hush%2Fhush {request.headers['Authorization']}"
        return Response(400, f"<Error><Code>X</Code><Message>{words}</Message><A>hush</A></Error>")

    proxy.hook = quoting
    printed = ckpt("inspect", s3.url(KEY), code=2).stderr
    assert "*** *** ***" in printed
    assert not re.search(f"hush|{SECRET_KEY}|\x9b|[0-9a-f]{{64}}", printed)


def test_the_ca_bundle_is_heeded(ckpt, s3, serve, certificate, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(Proxy(s3.endpoint, certificate)).url)
    url = s3.put(KEY, weights())
    assert "certificate is not trusted" in ckpt.error("inspect", url)
    monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
    assert "w" in ckpt.tensors(url)
