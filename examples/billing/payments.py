"""A payment server on loopback that charges for every POST, and lists its charges late."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Payments(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.charges: list[dict[str, object]] = []
        self.listed: list[dict[str, object]] = []
        self.charged = threading.Event()
        self.may_reply = threading.Event()

    def update_listing(self) -> None:
        self.listed = list(self.charges)


class Handler(BaseHTTPRequestHandler):
    server: Payments

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        charge = {"id": f"ch_{len(self.server.charges) + 1}", **body}
        self.server.charges.append(charge)
        self.server.charged.set()
        self.server.may_reply.wait()
        self.reply(charge)

    def do_GET(self) -> None:
        self.reply(self.server.listed)

    def reply(self, document: object) -> None:
        with suppress(ConnectionError):  # the client may have been killed
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments: object) -> None:
        pass
