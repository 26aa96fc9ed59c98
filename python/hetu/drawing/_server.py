"""Serves some pages from memory, on loopback."""

import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .._attributes import Guarded
from ..errors import HetuOSError

_LOOPBACK = "127.0.0.1"


class DrawingServer(Guarded):
    """Serves a drawing at `url` until `close`, the end of a `with` block, or the program's end."""

    def __init__(self, pages: Mapping[str, tuple[str, bytes]], port: int) -> None:
        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                # A web site could point a name of its own at loopback, and read the page through the user's browser.
                if self.headers.get("Host", _LOOPBACK).partition(":")[0] not in (_LOOPBACK, "localhost"):
                    return self.send_error(HTTPStatus.FORBIDDEN)
                if (page := pages.get(self.path.partition("?")[0])) is None:
                    return self.send_error(HTTPStatus.NOT_FOUND)
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", page[0])
                self.send_header("Content-Length", str(len(page[1])))
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(page[1])

            def log_message(self, format: str, *arguments: Any) -> None:
                pass

        try:
            self._server = ThreadingHTTPServer((_LOOPBACK, port), Handler)
        except (OSError, OverflowError) as error:
            raise HetuOSError(f"cannot serve on port {port}: {error}. Give another, or 0 for any free one") from None
        self.url = f"http://{_LOOPBACK}:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="hetu-drawing", daemon=True).start()

    def close(self) -> None:
        """Stops serving, and frees the port."""
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> "DrawingServer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
