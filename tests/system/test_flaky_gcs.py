"""GCS answers some requests with 429 or 503, and carries others out but loses the reply."""

import contextlib
import http.client
import itertools
import os
import random
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest
from google.api_core.retry import retry_unary

import tftflow
from output_support import emulated_bucket
from speeds import slow_except
from support import column, manifest_of, read_examples, run_job
from tftflow.output import locking
from tftflow.system import storage

LOST = "lost"


class _Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            fault = server.fault(_kind(self.command, self.path))
            if fault not in (None, LOST):
                return self._answer(fault, {"Content-Type": "application/json"}, b'{"error": {"message": "later"}}')
            answer = server.uploaded.get(self.path) or self._forward(body)
            if self.command == "PUT" and answer[0] == 200:  # GCS repeats this answer, where the emulator forgets it
                server.uploaded[self.path] = answer
        return None if fault else self._answer(*answer)

    do_POST = do_PUT = do_DELETE = do_GET

    def _forward(self, body):
        with contextlib.closing(http.client.HTTPConnection(self.server.target)) as emulator:
            emulator.request(self.command, self.path, body, dict(self.headers))
            reply = emulator.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in (
            {name.title(): value for name, value in headers.items()} | {"Content-Length": len(body)}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _kind(method, url):
    if method == "GET":
        return "read" if "alt=media" in url else "list" if urlsplit(url).path.endswith("/o") else "stat"
    if method == "POST":
        return "copy" if "/rewriteTo/" in url else "swap" if "ifGenerationMatch" in url else "start"
    return {"PUT": "upload", "DELETE": "delete"}[method]


@pytest.fixture
def proxy(monkeypatch):
    monkeypatch.setattr(retry_unary, "exponential_sleep_generator", lambda *_, **__: iter([0] * 100))
    with emulated_bucket(), ThreadingHTTPServer(("127.0.0.1", 0), _Proxy) as server, monkeypatch.context() as patch:
        server.target = urlsplit(os.environ["STORAGE_EMULATOR_HOST"]).netloc
        server.lock, server.uploaded, server.fault = threading.Lock(), {}, lambda _: None
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.job
@pytest.mark.parametrize("seed", slow_except([0, 1], [0]))
def test_an_overwrite_ends_with_the_whole_new_result(proxy, tmp_path, seed):
    def run(prices, *more):
        storage.write_bytes("gs://bucket/in.csv", "".join(["price,shop\n", *(f"{n},s{n}\n" for n in prices)]).encode())
        return run_job("--input=gs://bucket/in.csv", "--output=gs://bucket/out", "--overwrite=true", *more)

    def fault(kind):
        """The first of each kind is certain, so that a rare kind of request has its turn."""
        faults = [429, 503, LOST]
        chosen = draw.choice(faults + [None] * 6 * any(kind == other for other, _ in met))
        met[kind, chosen] += 1
        return chosen

    assert run(range(5), "--num_shards=3") == 0
    draw, met, prices, proxy.fault = random.Random(seed), Counter(), np.arange(40) ** 2, fault
    assert run(prices, "--num_shards=2") == 0

    proxy.fault = lambda _: None
    storage.copy_tree("gs://bucket/out", str(out := tmp_path / "out"))
    present = sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file())
    assert present == manifest_of(out)["files"] and "_SUCCESS" in present
    scaled = sorted(column(read_examples(out), "price"))
    np.testing.assert_allclose(scaled, (prices - prices.mean()) / prices.std(), atol=1e-5)
    assert tftflow.load(str(out)).transform([{"price": 4, "shop": "s4"}])["price"] == pytest.approx([scaled[2]])
    assert len({kind for kind, fault in met if fault}) == 8 and {fault for _, fault in met} == {429, 503, LOST, None}


@pytest.mark.slow
def test_a_lease_outlives_renewals_whose_replies_are_lost(proxy, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 3.0)
    replies = itertools.cycle([LOST, None])
    proxy.fault = lambda kind: next(replies) if kind == "swap" else None
    with locking.Lease("gs://bucket/out").held() as confirm:
        time.sleep(2)
        confirm()
    assert storage.list_files("gs://bucket/out") == []
