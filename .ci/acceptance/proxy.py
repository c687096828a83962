"""A TCP proxy on loopback, for tests to come between icebrew and a server of their own."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def proxy(relay):
    """Yields its port. `relay` gets each client's socket, on a thread of its own."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError, EOFError):
                relay(self.request)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def connect(address):
    return socket.create_connection(("127.0.0.1", int(address.rsplit(":", 1)[1])))
