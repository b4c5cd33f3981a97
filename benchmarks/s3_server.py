"""A real S3 server on loopback, and a relay before it that counts traffic and can play faults.

The tests use these too.
"""

import contextlib
import http.client
import http.server
import json
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from botocore import config, exceptions, session

WEED = shutil.which("weed") or shutil.which(Path(__file__).parent.parent / "build/s3/bin/weed")
KEY, SECRET = "test-key", "test-secret"
BUCKET = "bucket"

_HOST = "127.0.0.1"
_STARTING_SECONDS = 90


class Server:
    """SeaweedFS, with one bucket. Its data outlasts `stop`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        services = ("master", "volume", "filer", "s3")
        flags = [f"-{name}.port{kind}" for name in services for kind in ("", ".grpc")]
        with contextlib.ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in flags]
            self._ports = {f: one.getsockname()[1] for f, one in zip(flags, sockets, strict=True)}
        self.port: int = self._ports["-s3.port"]
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        # Just after its start, the server answers a few requests with an internal error.
        self.client = self._client(attempts=6)
        self.start()

    def start(self) -> None:
        assert WEED
        command = [WEED, "server", f"-dir={self._folder}", f"-ip={_HOST}", f"-ip.bind={_HOST}"]
        command += ["-master.telemetry=false", "-master.peers=none", "-volume.max=100"]
        command += ["-s3", "-s3.config=s3.json", f"-s3.ip.bind={_HOST}", "-s3.port.iceberg=0"]
        command += ["-volume.minFreeSpace=0", *(f"{f}={port}" for f, port in self._ports.items())]
        with open(self._folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        client, deadline = self._client(attempts=1), time.monotonic() + _STARTING_SECONDS
        while True:
            try:
                # An administrator's first object makes its bucket.
                client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 20))
                return
            except (exceptions.BotoCoreError, exceptions.ClientError):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    raise RuntimeError((self._folder / "log").read_text()[-3000:]) from None
                time.sleep(0.1)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _client(self, attempts: int) -> Any:
        return session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=f"http://{_HOST}:{self.port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=config.Config(
                defaults_mode="legacy",
                retries={"mode": "standard", "total_max_attempts": attempts},
                request_checksum_calculation="when_required",
            ),
        )


def variables(port: int) -> dict[str, str]:
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    return {"AWS_ENDPOINT_URL": f"http://{_HOST}:{port}", **keys}


class Request(NamedTuple):
    method: str
    path: str


class Relay(http.server.ThreadingHTTPServer):
    """`before` sees each request first. It may give a status to answer with, or 0 to hang up."""

    request_queue_size = 128

    def __init__(self, server: Server) -> None:
        super().__init__((_HOST, 0), _Handler)
        self.target = server.port
        self.before: Callable[[Request], int | None] = lambda _: None
        # Each with the size of its answer.
        self.log: list[tuple[Request, int]] = []
        # The bytes of the requests' bodies.
        self.sent = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def fetched(self) -> int:
        """The bytes since the last call."""
        log, self.log = self.log, []
        return sum(size for _, size in log)

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Clients get killed, and so does the server."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    def _relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.sent += len(body)
        status = self.server.before(request := Request(self.command, self.path))
        if status == 0:
            self.close_connection = True
            return
        if status:
            body = b"<Error><Code>SlowDown</Code><Message>Not so fast.</Message></Error>"
            headers = [("Content-Length", str(len(body)))]
        else:
            with contextlib.closing(http.client.HTTPConnection(_HOST, self.server.target)) as far:
                far.request(self.command, self.path, body, dict(self.headers))
                answer = far.getresponse()
                status, body = answer.status, answer.read()
            headers = [one for one in answer.getheaders() if one[0] != "Transfer-Encoding"]
            headers += [("Content-Length", str(len(body)))] * answer.chunked
        self.server.log.append((request, len(body)))
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay  # noqa: N815
