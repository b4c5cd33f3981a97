"""An S3 server in memory, on loopback. It takes any set of keys, as Amazon's does."""

import hashlib
import http.server
import threading
from urllib.parse import parse_qsl, quote, unquote, urlsplit


class PlainS3(http.server.ThreadingHTTPServer):
    """The next requests are answered by `faults`, each a function of the request's handler."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.objects, self.faults = {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


def _tag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for header in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _serve(self):
        objects, url = self.server.objects, urlsplit(self.path)
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        if self.server.faults:
            self.server.faults.pop(0)(self)
        elif self.command == "PUT":
            objects[key] = self.body()
            self.answer(200, headers={"ETag": _tag(objects[key])})
        elif not key:
            self._list(**dict(parse_qsl(url.query)))
        elif key not in objects:
            self.answer(404)
        else:
            # It knows no ranges.
            self.answer(200, objects[key], {"ETag": _tag(objects[key])})

    def _list(self, prefix="", delimiter="", **_):
        entries = {}
        for key, content in sorted(self.server.objects.items()):
            if not key.startswith(prefix):
                continue
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and delimiter:
                folder = quote(f"{prefix}{name}/")
                entries[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
            else:
                entries[key] = (
                    f"<Contents><Key>{quote(key)}</Key><Size>{len(content)}</Size>"
                    f"<ETag>{_tag(content)}</ETag>"
                    "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
                )
        listed = "<EncodingType>url</EncodingType>" + "".join(entries.values())
        self.answer(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())

    do_GET = do_HEAD = do_PUT = _serve  # noqa: N815
