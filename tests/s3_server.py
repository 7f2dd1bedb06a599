"""moto's S3 server on loopback, counting the bytes that it sends."""

import logging
import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

KEY, SECRET = "dummy-key", "dummy-secret"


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
        """Put files in a new bucket, or under an earlier `top`, and return their folder's URL."""
        if top is None:
            self._buckets += 1
            top = f"s3://bucket-{self._buckets}/top"
            self.client.create_bucket(Bucket=top.split("/")[2])
        for name, data in files.items():
            self.client.put_object(
                Bucket=top.split("/")[2], Key=f"top/{name}", Body=data, **settings
            )
        return top

    def _serve(self, environ, start_response):
        self.authorizations.append(environ.get("HTTP_AUTHORIZATION"))
        for chunk in self._moto(environ, start_response):
            self.sent += len(chunk)
            yield chunk

    def close(self):
        self._server.shutdown()
        self._server.server_close()
