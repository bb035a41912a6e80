"""MinIO as a real S3 server, and boto3 as the judge of what is in it."""

import functools
import http.client
import importlib.util
import os
import shutil
import socket
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from .servers import files_under

ACCESS_KEY = "ckpt-test-key"
SECRET_KEY = "ckpt-test-secret-0123456789"


def lacking(what):
    """Skips the test, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what}: run scripts/test")


def find_program(name):
    """`minio` or `s5cmd`: from $CKPT_MINIO or $CKPT_S5CMD, PATH, or the scripts' cache."""
    found = os.environ.get(f"CKPT_{name.upper()}") or shutil.which(name)
    return found or shutil.which(name, path=_CACHE / "s3/bin") or lacking(f"there is no {name}")


# Found at import, before a test changes HOME.
_CACHE = Path(
    os.environ.get("CKPT_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ckpt")
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Minio:
    """A server at `url` with its data in `folder`."""

    def __init__(self, folder):
        self.data = Path(folder, "data")
        self.data.mkdir(parents=True)
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.log = Path(folder, "log")
        settings = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CI_CD": "1",  # It then reserves little memory.
        }
        command = [find_program("minio"), "server", "--quiet", "--address", self.address, self.data]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=settings, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"MinIO did not start: {self.log.read_text()}")
            time.sleep(0.05)

    def _is_ready(self):
        connection = http.client.HTTPConnection(self.address, timeout=10)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    @functools.cached_property
    def client(self):
        if importlib.util.find_spec("boto3") is None:
            lacking("there is no boto3")
        import boto3
        from botocore.handlers import add_expect_header

        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
        config = boto3.session.Config(signature_version="s3v4")
        client = session.client("s3", endpoint_url=self.url, config=config)
        # After an empty body with `Expect`, boto3 misreads MinIO's next answer, and waits 30 s.
        client.meta.events.unregister("before-call.s3", add_expect_header)
        return client

    def environment(self):
        """The variables that lead a client here."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    def new_bucket(self):
        name = f"b-{uuid.uuid4().hex[:12]}"
        # To MinIO on one drive, each folder is a bucket. So this works without boto3.
        (self.data / name).mkdir()
        return Bucket(self, name)

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.data, ignore_errors=True)


class Bucket:
    """The bucket `name` at `endpoint`. Its methods go straight to MinIO, past any proxy."""

    def __init__(self, minio, name):
        self.minio = minio
        self.name = name
        self.endpoint = minio.url

    @property
    def client(self):
        return self.minio.client

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def listed(self, prefix=""):
        """Sorted, whole, and with the hidden ones."""
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return sorted(each["Key"] for page in pages for each in page.get("Contents", []))

    def put(self, key, data):
        """Returns its URL."""
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def upload(self, path, key=None):
        """Copies a local file or folder. Returns its URL."""
        key = key or Path(path).name
        for file, file_key in files_under(path, key):
            self.put(file_key, file.read_bytes())
        return self.url(key)

    def download(self, key, path):
        """Copies an object, or all under `key/`, to a local path. Returns that."""
        for each in self.listed(key):
            if each == key or each.startswith(f"{key}/"):
                file = Path(path, each[len(key) + 1 :])
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self.get(each))
        return Path(path)

    def open_uploads(self):
        """The keys of multipart uploads that were neither completed nor aborted."""
        uploads = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        # MinIO also lists those of other buckets.
        return sorted(each["Key"] for each in uploads if self._has_upload(each))

    def _has_upload(self, upload):
        try:
            self.client.list_parts(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        except self.client.exceptions.NoSuchUpload:
            return False
        return True
