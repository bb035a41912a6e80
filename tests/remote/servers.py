"""HTTP servers for tests: a proxy, and a web server. Each logs its requests and can misbehave.

A server calls its `hook` with each request, on that request's thread. The hook returns None for
the usual answer, a `Response` to send instead, or `DROP`:

    proxy.hook = lambda request: time.sleep(0.03)                       # latency
    proxy.hook = first(2, lambda request: Response(503))                # its own answer
    proxy.hook = first(1, lambda request: DROP)                         # never passed on
    proxy.hook = first(1, lose_answer, lambda r: r.method == "POST")    # passed on, not answered
    proxy.hook = first(1, lambda request: request.forward().cut(100))   # a body that breaks off
    proxy.hook = lambda request: request.forward().stall(100)           # or that stops coming
    proxy.hook = nth(5, lambda request: process.kill())                 # any callback
"""

import contextlib
import hashlib
import http.client
import itertools
import re
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

DROP = object()  # Close the connection without an answer.
STALL = object()  # Keep it open without an answer, until the client leaves.


class Response:
    """`headers` is a dict with names in lower case. The length is added unless it is there."""

    def __init__(self, status=200, body=b"", headers=None):
        self.status = status
        self.body = body.encode() if isinstance(body, str) else body
        self.headers = {name.lower(): value for name, value in dict(headers or {}).items()}
        self.sent = None
        self.ending = None

    def cut(self, size):
        """Closes the connection after that much of the body."""
        self.sent, self.ending = size, DROP
        return self

    def stall(self, size=0):
        """Sends that much of the body, and then nothing until the client leaves."""
        self.sent, self.ending = size, STALL
        return self


def s3_error(status, code, message="injected", headers=None):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(status, body, headers)


class Request:
    """`target` is as it was sent; `path` and the dict `query` are decoded. `headers` ignores case.

    `status` and `sent`, the size of the answer's body, are set just before the answer goes out.
    """

    def __init__(self, server, method, target, headers, body):
        self.method, self.target, self.headers, self.body = method, target, headers, body
        path, _, query = target.partition("?")
        self.path = unquote(path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.client = None  # Its address.
        self.status = None
        self.sent = 0
        self._server = server

    def forward(self):
        """The usual answer, which the hook may change before it returns it."""
        return self._server.answer(self)

    def __repr__(self):
        return f"<{self.method} {self.target} {self.headers.get('Range', '')} {self.status}>"


def lose_answer(request):
    request.forward()
    return DROP


def _counting(hook, when, chosen):
    numbers = itertools.count(1)
    return lambda request: hook(request) if when(request) and chosen(next(numbers)) else None


def first(count, hook, when=lambda request: True):
    """A hook for only the first `count` requests that satisfy `when`."""
    return _counting(hook, when, lambda number: number <= count)


def nth(wanted, hook, when=lambda request: True):
    """A hook for only one of the requests that satisfy `when`, counting from 1."""
    return _counting(hook, when, lambda number: number == wanted)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        owner = self.server.owner
        owner.connections.append(self.connection)
        # Clients are killed, and refuse certificates.
        with contextlib.suppress(OSError):
            super().handle()

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            size = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(size)
            if len(body) < size:
                raise ConnectionResetError
            return body
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline() or b"0", 16)))
            self.rfile.readline()
        return b"".join(chunks)

    def serve(self):
        owner = self.server.owner
        target = self.requestline.split()[1]  # `self.path` has lost any second slash.
        request = Request(owner, self.command, target, self.headers, self.read_body())
        request.client = self.client_address[0]
        owner.requests.append(request)
        try:
            answer = (owner.hook and owner.hook(request)) or request.forward()
        except (OSError, http.client.HTTPException):
            answer = DROP
        except BaseException as error:
            owner.errors.append(error)
            answer = DROP
        if isinstance(answer, Response):
            self.send(request, answer)
            answer = answer.ending
        if answer is STALL:
            self.rfile.read(1)
        if answer is not None:
            self.close_connection = True

    def send(self, request, response):
        body = b"" if request.method == "HEAD" else response.body[: response.sent]
        request.status, request.sent = response.status, len(body)
        self.send_response_only(response.status)
        for name, value in {"content-length": len(response.body), **response.headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = serve

    def log_message(self, *arguments):
        pass


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        # The base class would look up the host's name.
        self.socket.bind(self.server_address)


class Server:
    """Listens at `url`, and answers 404 unless the hook or a subclass does better.

    `requests` is the log, which a test may clear. What a hook raises fails the test at its end.
    """

    def __init__(self, certificate=None, host="127.0.0.1"):
        self.hook = None
        self.requests = []
        self.connections = []
        self.errors = []
        self._listener = _Listener((host, 0), _Handler)
        self._listener.owner = self
        self.port = self._listener.socket.getsockname()[1]
        self.url = f"{'https' if certificate else 'http'}://{host}:{self.port}"
        self.certificate = certificate
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, Path(certificate).with_suffix(".key"))
            self._listener.socket = context.wrap_socket(
                self._listener.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self._listener.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, request):
        return Response(404)

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self.errors:
            raise self.errors[0]


class Proxy(Server):
    """Passes requests to a plain HTTP server, with the path and `Host` that were signed."""

    def __init__(self, upstream, certificate=None, host="127.0.0.1"):
        self.upstream = urlsplit(upstream).netloc
        super().__init__(certificate, host)

    def answer(self, request):
        with contextlib.closing(http.client.HTTPConnection(self.upstream)) as connection:
            connection.putrequest(request.method, request.target, True, True)
            for name, value in request.headers.items():
                if name.lower() not in ("expect", "transfer-encoding"):
                    connection.putheader(name, value)
            if "Transfer-Encoding" in request.headers:
                connection.putheader("Content-Length", len(request.body))
            connection.endheaders()
            # A server may refuse a request without waiting for its body.
            with contextlib.suppress(ConnectionError):
                connection.send(request.body)
            answer = connection.getresponse()
            response = Response(answer.status, answer.read(), answer.getheaders())
        for name in ("connection", "transfer-encoding"):
            response.headers.pop(name, None)
        return response


class Web(Server):
    """Serves `files`, a dict from names to bytes. Its attributes choose how well:

    `ranges`: False ignores `Range`. `etags`: "strong", "weak" or None. `conditions`: False ignores
    `If-Match`.
    """

    def __init__(self, certificate=None, host="127.0.0.1"):
        self.files = {}
        self.ranges = True
        self.etags = "strong"
        self.conditions = True
        super().__init__(certificate, host)

    def put(self, name, data):
        """Returns its URL."""
        self.files[name] = data
        return f"{self.url}/{name}"

    def upload(self, path, name=None):
        """Serves a local file, or the files of a folder. Returns its URL."""
        name = name or Path(path).name
        for file, key in files_under(path, name):
            self.put(key, file.read_bytes())
        return f"{self.url}/{name}"

    def answer(self, request):
        if request.method not in ("GET", "HEAD"):
            return Response(405)
        data = self.files.get(request.path[1:])
        return Response(404, "not found") if data is None else self.serve(request, data)

    def serve(self, request, data):
        """The answer for a file with these bytes."""
        headers = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        etag = f'"{hashlib.md5(data).hexdigest()}"'
        if self.etags:
            headers["ETag"] = etag if self.etags == "strong" else f"W/{etag}"
        expected = request.headers.get("If-Match")
        if self.conditions and expected and (self.etags != "strong" or expected != etag):
            return Response(412)
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if not (self.ranges and asked):
            return Response(200, data, headers)
        size = len(data)
        start = int(asked[1]) if asked[1] else max(size - int(asked[2]), 0)
        end = min(int(asked[2]) + 1, size) if asked[1] and asked[2] else size
        if start >= size:
            return Response(416, b"", {**headers, "Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        return Response(206, data[start:end], headers)


def files_under(path, key):
    """Each file of a folder, or the one file, with its key."""
    path = Path(path)
    if path.is_file():
        return [(path, key)]
    files = sorted(file for file in path.rglob("*") if file.is_file())
    return [(file, f"{key}/{file.relative_to(path)}".lstrip("/")) for file in files]


def make_certificate(path, names="IP:127.0.0.1,DNS:localhost"):
    """Writes a self-signed certificate, and beside it a key with the suffix `.key`."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-out", path, "-keyout", Path(path).with_suffix(".key")]
    extension = ["-addext", f"subjectAltName={names}"]
    subprocess.run([*command.split(), *files, *extension], check=True, capture_output=True)
    return str(path)
