"""moto's S3 server on loopback, counting the bytes that it sends."""

import logging
import mmap
import threading

import boto3
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import FakeKey, s3_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

KEY, SECRET = "dummy-key", "dummy-secret"


class _KeyOnDisk(FakeKey):
    value = property(lambda self: self.mapped)


def _serve_from_disk(bucket, key, path):
    """moto reads a whole object into memory for each request, so give it a mapped file."""
    stored = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_object(bucket, key)
    with path.open("rb") as file:
        stored.mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    stored.__class__, stored.contentsize = _KeyOnDisk, len(stored.mapped)


class S3Server:
    def __init__(self):
        self.sent, self.authorizations, self._buckets = 0, [], 0
        self._moto = DomainDispatcherApplication(create_backend_app)
        logging.getLogger("werkzeug").disabled = True
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self._client = None

    def environment(self, empty_folder):
        absent = str(empty_folder / "absent")
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            **dict.fromkeys(
                ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), absent
            ),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
        }

    @property
    def client(self):
        """Made on first use, when `environment` is in force."""
        self._client = self._client or boto3.Session().client("s3", endpoint_url=self.url)
        return self._client

    def put(self, files, top=None, **settings):
        """Put files in a new bucket, or under an earlier `top`, and return their folder's URL.

        Each is bytes, or the path of a file that is too large to upload.
        """
        if top is None:
            self._buckets += 1
            top = f"s3://bucket-{self._buckets}/top"
            self.client.create_bucket(Bucket=top.split("/")[2])
        for name, data in files.items():
            bucket, key, is_path = top.split("/")[2], f"top/{name}", not isinstance(data, bytes)
            self.client.put_object(
                Bucket=bucket, Key=key, Body=b"" if is_path else data, **settings
            )
            if is_path:
                _serve_from_disk(bucket, key, data)
        return top

    def _serve(self, environ, start_response):
        self.authorizations.append(environ.get("HTTP_AUTHORIZATION"))
        for chunk in self._moto(environ, start_response):
            self.sent += len(chunk)
            yield chunk

    def close(self):
        self._server.shutdown()
        self._server.server_close()
