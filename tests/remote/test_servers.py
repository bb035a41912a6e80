"""The test servers do what other tests count on, as seen by clients that are not ours."""

import http.client
import ssl
import urllib.request

import pytest

from .servers import DROP, first, lose_answer, s3_error
from .store import ACCESS_KEY, SECRET_KEY


def test_signed_requests_pass_the_proxy_and_meet_its_faults(s3, proxy):
    s3.put("old", b"1")
    boto3 = pytest.importorskip("boto3")
    config = boto3.session.Config(retries={"total_max_attempts": 1})
    client = boto3.Session(ACCESS_KEY, SECRET_KEY).client(
        "s3", endpoint_url=proxy.url, config=config
    )
    client.put_object(Bucket=s3.name, Key="a b+c", Body=b"data")
    assert client.head_object(Bucket=s3.name, Key="a b+c")["ContentLength"] == 4
    faults = {"dropped": lambda _: DROP, "lost": lose_answer, "slow": lambda _: s3_error(503, "X")}
    for key, fault in faults.items():
        proxy.hook = first(1, fault)
        with pytest.raises(Exception, match="closed|X"):
            client.put_object(Bucket=s3.name, Key=key, Body=b"data")
    assert s3.listed() == ["a b+c", "lost", "old"]
    assert [request.status for request in proxy.requests] == [200, 200, None, None, 503]
    client.create_multipart_upload(Bucket=s3.name, Key="in/open")
    assert s3.open_uploads() == ["in/open"]


def test_the_web_server_gives_ranges_and_cuts_them(tls_web):
    request = urllib.request.Request(tls_web.put("a", b"012345"), headers={"Range": "bytes=2-9"})
    trust = ssl.create_default_context(cafile=tls_web.certificate)
    with urllib.request.urlopen(request, context=trust) as answer:
        assert (answer.headers["Content-Range"], answer.read()) == ("bytes 2-5/6", b"2345")
    tls_web.hook = lambda request: request.forward().cut(1)
    answer = urllib.request.urlopen(request, context=trust)
    with answer, pytest.raises(http.client.IncompleteRead):
        answer.read()
