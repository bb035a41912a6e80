"""Reading from servers that fail, stall or misbehave, through proxies, and over TLS."""

import gzip
import os
import select
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from .servers import DROP, STALL, Proxy, Response, Web, first, make_certificate

LOCAL = "w.safetensors"


@pytest.fixture
def model(ckpt):
    """The bytes of LOCAL, which takes more than the request that opens it."""
    ckpt("save", LOCAL, "w=random:float32:300x256")
    return Path(LOCAL).read_bytes()


@pytest.fixture
def url(web, model):
    return web.put(LOCAL, model)


def is_ours(request):
    return request.path.endswith(f"/{LOCAL}")


def start_of(request):
    return int(request.headers.get("Range", "bytes=0-")[6:].split("-")[0])


def is_later(request):
    return is_ours(request) and start_of(request) > 0


def always(hook, when=is_ours):
    return lambda request: hook(request) if when(request) else None


def with_headers(**headers):
    """A hook that changes the usual answer's headers. None removes one."""

    def hook(request):
        answer = request.forward()
        answer.headers.update({name.replace("_", "-"): value for name, value in headers.items()})
        return answer

    return hook


def part(data, start, end):
    headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}
    return Response(206, data[start:end], headers)


def page_without_length(request):
    headers = {"Content-Length": None, "Last-Modified": "Tue, 02 Jan 2024 00:00:00 GMT"}
    return Response(200, "<html>" * 100_000, headers).cut(600_000)


FAULTS = {
    "429": lambda request: Response(429, headers={"Retry-After": "0"}),
    "500": lambda request: Response(500, "<html>"),
    "504": lambda request: Response(504),
    "reset": lambda request: DROP,
    "cut": lambda request: request.forward().cut(1000),
    "no body": lambda request: request.forward().cut(0),
    "cut without a length": lambda request: with_headers(content_length=None)(request).cut(1000),
    "silence": lambda request: STALL,
    "stall": lambda request: request.forward().stall(1000),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_passes_is_retried(ckpt, web, url, monkeypatch, fault):
    monkeypatch.setenv("CKPT_HTTP_TIMEOUT", "0.2" if fault in ("silence", "stall") else "30")
    opening = first(1, FAULTS[fault], is_ours)
    later = first(1, FAULTS[fault], lambda request: is_ours(request) and start_of(request) > 1000)
    web.hook = lambda request: opening(request) or later(request)
    ckpt("verify", url, LOCAL)
    assert sum(map(is_ours, web.requests)) >= 4


def test_a_broken_body_goes_on_where_it_stopped(ckpt, web, url):
    web.hook = first(1, lambda request: request.forward().cut(5), is_later)
    ckpt("verify", url, LOCAL)
    (broken,) = [request for request in web.requests if request.sent == 5]
    assert start_of(broken) + 5 in map(start_of, web.requests)


@pytest.mark.parametrize("status", [200, 206])
def test_a_server_may_send_shorter_ranges(ckpt, web, url, model, status):
    def shorter(request):
        answer = part(model, start_of(request), min(start_of(request) + 9999, len(model)))
        answer.status = status
        return answer

    web.hook = always(shorter)
    ckpt("verify", url, LOCAL)


def test_a_server_may_send_longer_ranges(ckpt, web, url, model):
    web.hook = always(lambda request: part(model, start_of(request), len(model)))
    ckpt("verify", url, LOCAL)


def test_a_server_may_stop_heeding_ranges(ckpt, web, url, model):
    web.hook = always(lambda request: Response(200, model), is_later)
    ckpt("verify", url, LOCAL)


def test_a_server_need_not_know_the_size(ckpt, web, url):
    unknown = with_headers(content_range="bytes 0-65535/*")
    web.hook = always(unknown, lambda request: is_ours(request) and "Range" in request.headers)
    ckpt("verify", url, LOCAL)


def test_a_whole_copy_that_breaks_off_starts_again(ckpt, web, url):
    web.ranges = False
    web.hook = first(1, lambda request: request.forward().cut(300_000), is_ours)
    ckpt("verify", url, LOCAL)
    assert sum(map(is_ours, web.requests)) == 2


def test_an_empty_file_is_called_empty(ckpt, web):
    assert "empty" in ckpt.error("inspect", web.put("a.pt", b""))
    assert web.requests[0].status == 416


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda request: Response(206, b"ab", {"Content-Range": "bytes 0-1/*"}), "from 0 on"),
        (with_headers(content_range=None), "Content-Range '' is wrong"),
        (with_headers(content_range="bytes 9-1/3\x1b[0m"), "Content-Range 'bytes 9-1/3\\"),
        (lambda request: Response(200, "<html>", {"Content-Length": None}).cut(6), "stopped"),
        (page_without_length, "stopped"),
        (lambda request: Response(204), "HTTP 204"),
        (lambda request: Response(418), "HTTP 418"),
        (lambda request: Response(404), "changed while it was read"),
        (lambda request: Response(429, headers={"Retry-After": "3600"}), "again in 3600 s"),
        (with_headers(**{f"x{n}": "x" * 9000 for n in range(40)}), "headers are too long"),
    ],
)
def test_a_wrong_answer_is_an_error_at_once(ckpt, web, url, hook, cause):
    web.hook = always(hook, is_later)
    error = ckpt.error("convert", url, "copy.safetensors")
    assert error.startswith("io: ")
    assert cause in error
    assert "attempts" not in error
    assert not Path("copy.safetensors").exists()


def test_compressed_bytes_are_not_taken_for_the_file(ckpt, web, url, model):
    web.hook = always(lambda _: Response(200, gzip.compress(model), {"Content-Encoding": "gzip"}))
    assert "Content-Encoding 'gzip'" in ckpt.error("inspect", url)
    assert web.requests[0].headers["Accept-Encoding"] == "identity"
    web.hook = always(with_headers(content_encoding="aws-chunked"))
    ckpt("verify", url, LOCAL)


@pytest.mark.parametrize(
    ("etags", "conditions"), [("strong", True), ("strong", False), ("weak", True), (None, True)]
)
def test_a_file_is_read_in_one_version(ckpt, web, url, model, etags, conditions):
    web.etags, web.conditions = etags, conditions
    ckpt("verify", url, LOCAL)
    pinned = {"If-Match" in request.headers for request in web.requests if is_later(request)}
    assert pinned == {etags == "strong"}

    # Again and again, since a command may start over.
    def replace(request):
        web.put(LOCAL, model[:-4] + os.urandom(4))
        return with_headers(last_modified="Tue, 02 Jan 2024 00:00:00 GMT")(request)

    web.hook = always(replace, is_later)
    assert "changed while it was read" in ckpt.error("convert", url, "copy.safetensors")


def test_a_change_of_size_alone_is_noticed(ckpt, web, url, model):
    def grow(request):
        web.put(LOCAL, model + b"more" * is_later(request))
        return with_headers(etag=None, last_modified=None)(request)

    web.hook = always(grow)
    assert "changed while it was read" in ckpt.error("convert", url, "copy.safetensors")


def test_a_server_that_stays_silent_is_given_up(ckpt, web, url, monkeypatch):
    monkeypatch.setenv("CKPT_HTTP_TIMEOUT", "0.1")
    web.hook = lambda request: STALL
    assert "stalled for 0.1 s (after 4 attempts)" in ckpt.error("inspect", url)
    monkeypatch.setenv("CKPT_HTTP_TIMEOUT", "soon")
    assert "CKPT_HTTP_TIMEOUT is 'soon'" in ckpt.error("inspect", url)


def test_a_closed_port_gets_few_attempts(ckpt, closed_port):
    error = ckpt.error("inspect", f"{closed_port}/a.pt")
    assert "connect" in error
    assert "after 4 attempts" in error


def interrupt(ckpt, url, has_begun):
    """Each of these waits would last ten seconds or more."""
    with subprocess.Popen(
        [ckpt.binary, "convert", url, "copy.safetensors"],
        stderr=subprocess.PIPE,
    ) as process:
        try:
            assert has_begun(process)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=8) in (-signal.SIGINT, 128 + signal.SIGINT)
        finally:
            process.kill()
    assert not [name for name in os.listdir() if name != LOCAL]


def test_ctrl_c_ends_a_stall(ckpt, web, url):
    asked = threading.Event()
    web.hook = always(lambda request: asked.set() or STALL, is_later)
    interrupt(ckpt, url, lambda _: asked.wait(30))


def test_a_long_wait_is_announced_and_ctrl_c_ends_it(ckpt, web, url):
    web.hook = always(lambda request: Response(503, headers={"Retry-After": "100"}), is_later)
    notice = b"ckpt: waiting 100 s, as the server asks (HTTP 503)\n"
    interrupt(ckpt, url, lambda process: process.stderr.readline() == notice)


def test_ctrl_c_ends_a_handshake(ckpt):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/a.pt"
        interrupt(ckpt, url, lambda _: select.select([mute], [], [], 30)[0])


def test_requests_share_a_connection_and_are_counted(ckpt, web, url, model):
    def short(request):
        end = int(request.headers["Range"].split("-")[1]) + 1
        return part(model, start_of(request), min(start_of(request) + 10_000, end, len(model)))

    web.hook = always(short)
    transfer = ckpt.json("verify", url, LOCAL, "--threads", "1")["transfer"]
    assert transfer["requests"] == len(web.requests)
    assert transfer["bytes_read"] == sum(request.sent for request in web.requests)
    assert len(web.connections) < len(web.requests) / 2


class ForwardProxy(Proxy):
    def answer(self, request):
        request.target = "/" + request.target.split("/", 3)[3]
        return super().answer(request)


def test_the_proxy_variables_are_heeded(ckpt, web, url, serve, monkeypatch):
    proxy = serve(ForwardProxy(web.url))
    monkeypatch.setenv("http_proxy", proxy.url)
    ckpt("verify", url, LOCAL)
    assert len(proxy.requests) == len(web.requests)
    proxy.requests.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ckpt("verify", url, LOCAL)
    assert not proxy.requests


def test_a_proxy_that_refuses_is_named_without_its_password(ckpt, serve, closed_port, monkeypatch):
    proxy = serve()
    proxy.hook = lambda request: Response(407)
    url = closed_port.replace("http", "https") + "/a.pt"
    for scheme, cause in [("http", "proxy refused to connect, with HTTP 407"), ("odd", "a proxy")]:
        monkeypatch.setenv("https_proxy", f"{scheme}://me:hunter2@127.0.0.1:{proxy.port}")
        error = ckpt.error("inspect", url)
        assert cause in error
        assert "hunter2" not in error
    assert [request.method for request in proxy.requests] == ["CONNECT"]


@pytest.fixture
def tls_url(tls_web, model, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    return tls_web.put(LOCAL, model)


def test_an_unknown_certificate_is_refused(ckpt, tls_web, tls_url):
    error = ckpt.error("inspect", tls_url)
    assert "certificate is not trusted" in error
    assert "SSL_CERT_FILE" in error
    assert not tls_web.requests
    assert len(tls_web.connections) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"])
def test_a_certificate_can_be_trusted(ckpt, tls_url, certificate, monkeypatch, variable):
    os.mkdir("certificates")
    file = shutil.copy(certificate, "certificates")
    subprocess.run(["openssl", "rehash", "certificates"], check=True)
    monkeypatch.setenv(variable, "certificates" if variable == "SSL_CERT_DIR" else file)
    ckpt("verify", tls_url, LOCAL)


def test_a_file_of_other_certificates_or_none_is_named(ckpt, tls_url, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", make_certificate("other.pem"))
    assert "it was checked against other.pem" in ckpt.error("inspect", tls_url)
    for name in ("absent.pem", LOCAL):
        monkeypatch.setenv("SSL_CERT_FILE", name)
        assert f"no certificates can be read from {name}" in ckpt.error("inspect", tls_url)


def test_a_certificate_for_another_host_is_refused(ckpt, serve, model, monkeypatch):
    server = serve(Web(make_certificate("other.pem", "DNS:other.test")))
    monkeypatch.setenv("SSL_CERT_FILE", "other.pem")
    assert "certificate is not trusted" in ckpt.error("inspect", server.put(LOCAL, model))
    assert not server.requests


def test_faults_are_retried_over_tls_too(ckpt, tls_web, tls_url, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    tls_web.hook = first(2, lambda request: request.forward().cut(1000), is_later)
    ckpt("verify", tls_url, LOCAL)


def test_a_redirect_cannot_leave_tls(ckpt, web, url, tls_web, tls_url, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    for target, cause in [
        (f"{url}?key=hunter2", f"{url}, which is not encrypted"),
        (Path(LOCAL).resolve().as_uri(), "which is not HTTP or HTTPS"),
        (LOCAL, "more than 10 times"),
    ]:
        tls_web.hook = lambda request, target=target: Response(302, "moved", {"Location": target})
        assert cause in ckpt.error("inspect", tls_url)
    assert not web.requests


def test_a_missing_module_is_named_and_local_commands_need_none(ckpt, url, tmp_path):
    if not Path(ckpt.binary).with_name("libckpt_net.so").exists():
        pytest.skip("this program has the module inside")
    alone = shutil.copy(ckpt.binary, tmp_path)
    subprocess.run([alone, "verify", LOCAL], check=True)
    result = subprocess.run([alone, "verify", url], capture_output=True, check=False)
    assert result.returncode == 2
    assert b"needs the module libckpt_net.so" in result.stderr
