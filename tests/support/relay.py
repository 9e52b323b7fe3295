"""Passes connections on to a server on loopback, slowly if asked."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, target, delay=0, bytes_per_second=0):
        self.target, self.delay, self.bytes_per_second = target, delay, bytes_per_second
        self._door = socket.create_server(("127.0.0.1", 0))
        self.port, self._lines = self._door.getsockname()[1], [self._door]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for line in self._lines:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
            line.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._door.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                self._lines += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                time.sleep(
                    self.delay + (self.bytes_per_second and len(data) / self.bytes_per_second)
                )
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
