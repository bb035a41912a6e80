"""What the tests of S3's requests and credentials share."""

import json
import random
import re
import signal
import struct
import subprocess
import time
from urllib.parse import quote

import pytest

from .store import SECRET_KEY


def weights(size=16, seed=0):
    """A safetensors file with one tensor of that many bytes."""
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header + random.Random(seed).randbytes(size)


def signer_of(request):
    """The key id and the region that a request names. None if it is unsigned."""
    found = re.search(r"Credential=([^/]*)/\d+/([^/]*)/", request.headers.get("Authorization", ""))
    return found and found.groups()


def require_botocores_signature(request, secret=SECRET_KEY, service="s3"):
    """Has botocore encode the request's path and query anew, and sign it."""
    auth = pytest.importorskip("botocore.auth")
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    header = request.headers["Authorization"]
    names = re.search(r"SignedHeaders=([^,]*)", header)[1].split(";")
    sent = {name.lower() for name in request.headers}
    assert {name for name in sent if name.startswith("x-amz-")} | {"host"} <= set(names)
    path = quote(request.path, safe="/~")
    assert request.target.partition("?")[0] == path
    again = AWSRequest(
        request.method,
        f"http://{request.headers['Host']}{path}",
        {name: request.headers[name] for name in names},
        request.body,
        request.query,
    )
    again.context["timestamp"] = request.headers["x-amz-date"]
    key_id, region = signer_of(request)
    kind = auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth
    signer = kind(Credentials(key_id, secret), service, region)
    text = signer.string_to_sign(again, signer.canonical_request(again))
    assert header.endswith(f"Signature={signer.signature(text, again)}"), request


def interrupt(ckpt, arguments, is_ready):
    """Sends Ctrl-C once `is_ready()`. The command must end long before any of its waits would."""
    with subprocess.Popen([ckpt.binary, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready():
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) in (130, -signal.SIGINT)
        finally:
            process.kill()
