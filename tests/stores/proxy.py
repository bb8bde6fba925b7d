"""Stands between a client and a test's own server on loopback, to count what passes and to inject faults."""

import http.client
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

HANG_UP = "hang up"  # The request does not reach the server.
BREAK_OFF = "break off"  # Half of the reply's body arrives.
LOSE_REPLY = "lose the reply"

Fault = str | tuple[int, str]  # A tuple is a status and the store's name for the error.


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    received: int = 0  # The reply's body had this many bytes.

    @property
    def is_listing(self) -> bool:
        return "list-type=" in self.target or "comp=list" in self.target

    @property
    def is_read(self) -> bool:
        return self.method == "GET" and not self.is_listing


@dataclass
class Proxy:
    port: int = 0
    requests: list[Request] = field(default_factory=list)
    # It sees each request before the server does, and may change its headers.
    intercept: Callable[[Request], Fault | None] = lambda _: None


@contextmanager
def start_proxy(upstream: int, tls: ssl.SSLContext | None = None) -> Iterator[Proxy]:
    proxy = Proxy()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            proxy.requests.append(request := Request(self.command, unquote(self.path), headers))
            fault = proxy.intercept(request)
            if isinstance(fault, tuple):
                # S3 quotes the key and the token that it has refused.
                text = f"<Error><Code>{fault[1]}</Code><Message>{self.path} {headers}</Message></Error>".encode()
                return self.reply(fault[0], [("content-length", str(len(text)))], text)
            self.close_connection = fault is not None
            if fault == HANG_UP:
                return None
            with closing(http.client.HTTPConnection("127.0.0.1", upstream, timeout=60)) as connection:
                connection.request(self.command, self.path, body, headers)
                answer = connection.getresponse()
                data = answer.read()
            request.received = len(data)
            kept = [(name, value) for name, value in answer.getheaders() if name.lower() not in _OWN_HEADERS]
            kept.append(("content-length", answer.getheader("content-length") or str(len(data))))
            if fault != LOSE_REPLY:
                self.reply(answer.status, kept, data[: len(data) // 2] if fault == BREAK_OFF else data)
            return None

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

        def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def handle(self) -> None:
            with suppress(ConnectionError):  # A reader abandons what it has asked for ahead.
                super().handle()

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        proxy.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()


_OWN_HEADERS = ("connection", "content-length", "keep-alive", "transfer-encoding")
