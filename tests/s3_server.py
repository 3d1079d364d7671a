"""An S3 server on loopback. Import the fixtures that you use: `bucket` needs `s3_server`."""

import logging
import uuid
from pathlib import Path

import pytest


class Bucket:
    def __init__(self, endpoint):
        import boto3

        self.endpoint = endpoint
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client = boto3.client("s3", endpoint_url=endpoint)
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data, public=False):
        acl = "public-read" if public else "private"
        self.client.put_object(Bucket=self.name, Key=key, Body=data, ACL=acl)
        return f"{self.url}/{key}"

    def put_directory(self, directory, prefix, public=False):
        for path in Path(directory).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(directory)}", path.read_bytes(), public)
        return f"{self.url}/{prefix}"


@pytest.fixture(scope="session")
def s3_server():
    """The URL of a moto S3 server."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A new private bucket. This process and its new subprocesses can open it as `bucket.url`."""
    from s3fs import S3FileSystem

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    S3FileSystem.clear_instance_cache()
    yield Bucket(s3_server)
    S3FileSystem.clear_instance_cache()
