"""A loopback relay in front of an HTTP server, which counts its traffic and can simulate an outage."""

import re
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

_REQUEST_PATTERN = re.compile(rb"^(?:GET|PUT|HEAD|POST|DELETE) /\S* HTTP/1\.1\r\n")


class Relay(socketserver.ThreadingTCPServer):
    """Forwards connections to the port of the URL `target` on 127.0.0.1."""

    daemon_threads = True

    def __init__(self, target: str) -> None:
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.target = ("127.0.0.1", urlsplit(target).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_disconnected = False
        self.requests: list[bytes] = []
        self.transfer_sizes: list[int] = []
        """The byte count of each piece of data that was forwarded, in either direction."""
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _RelayHandler(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with socket.create_connection(self.server.target) as upstream:
            reply_thread = threading.Thread(
                target=self._forward_bytes, args=(upstream, self.request), daemon=True
            )
            reply_thread.start()
            self._forward_bytes(self.request, upstream)
            reply_thread.join()

    def _forward_bytes(self, source: socket.socket, sink: socket.socket) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.server.is_disconnected:
                self.server.requests += _REQUEST_PATTERN.findall(data)
                self.server.transfer_sizes.append(len(data))
                sink.sendall(data)
        for endpoint in (source, sink):
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)
