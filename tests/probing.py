"""The input and the server that the probe's tests share."""

import socket
import subprocess
import threading

ROWS = 30_000
SPLIT = 150_000
SPLITS = "--split-size", str(SPLIT)
# One row in ten is of the kind k3, and only those around 15,000 are rare.
TABLE = b"id,kind,n\n" + b"".join(
    b"%d,%b,%d\n"
    % (n, b"rare" if 14_000 < n < 20_000 and n % 700 == 0 else b"k%d" % (n % 10), n % 97)
    for n in range(1, ROWS + 1)
)


def in_a_pipe(script, data=TABLE):
    return subprocess.run(["sh", "-c", script], input=data, stdout=subprocess.PIPE).stdout


class Server:
    """A server on loopback that tells each client its `price`."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port, self.price, self.calls = self._socket.getsockname()[1], b"1", 0
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            try:
                client, _ = self._socket.accept()
            except OSError:
                return
            with client:
                self.calls += 1
                client.sendall(self.price)

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
