"""Fixtures for remote locations. servers.py shows how to inject faults."""

import contextlib
import os
import socket

import pytest

from .servers import Proxy, Server, Web, make_certificate
from .store import Minio


@pytest.fixture(scope="session")
def closed_port():
    """The URL of a loopback port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory, closed_port):
    """No keys, tokens or proxies, an empty HOME, and S3 and the Hub at a closed port."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_", "HUGGING_FACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_port)
    monkeypatch.setenv("HF_ENDPOINT", closed_port)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with contextlib.closing(Minio(tmp_path_factory.mktemp("minio"))) as server:
        yield server


@pytest.fixture
def s3(minio, isolated, monkeypatch):
    """A fresh `store.Bucket`, with the endpoint and the keys in the environment."""
    for name, value in minio.environment().items():
        monkeypatch.setenv(name, value)
    return minio.new_bucket()


@pytest.fixture
def serve():
    """Closes a server after the test: `serve(Proxy(web.url))`, or `serve()` for a bare `Server`."""
    with contextlib.ExitStack() as stack:
        yield lambda server=None: stack.enter_context(contextlib.closing(server or Server()))


@pytest.fixture
def proxy(s3, serve, monkeypatch):
    """A `servers.Proxy` between the command and `s3`."""
    server = serve(Proxy(s3.endpoint))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


@pytest.fixture
def web(serve):
    """A `servers.Web`."""
    return serve(Web())


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The file of a self-signed certificate for 127.0.0.1 and localhost."""
    return make_certificate(tmp_path_factory.mktemp("tls") / "server.pem")


@pytest.fixture
def tls_web(serve, certificate):
    """A `servers.Web` with TLS. It is trusted only once SSL_CERT_FILE names its `certificate`."""
    return serve(Web(certificate))
