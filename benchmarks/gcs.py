"""Counts the requests that tftflow makes of GCS, and weighs the graphs that it stages. Usage: python -m benchmarks.gcs

It runs against gcp-storage-emulator on loopback, and exits with 1 when a figure is over its limit.
"""

from __future__ import annotations

import base64
import contextlib
import datetime
import io
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import unquote

import google_crc32c
from gcp_storage_emulator import server

from benchmarks import flights

BUCKET = "bench"
ROWS = b"x,shop\n" + b"1.5,a\n2.5,b\n" * 800  # about 10 KB


class Emulator:
    """One bucket. ``requests`` has the method and the path of each that was made."""

    def __init__(self, storage: Any, requests: list[str]) -> None:
        self._storage, self.requests = storage, requests
        self._contents: dict[str, bytes] = {}
        stored = storage.get_file
        storage.get_file = lambda bucket, name, *more, **options: (
            self._contents.get(name) or stored(bucket, name, *more, **options)
        )

    def put(self, contents: Mapping[str, bytes]) -> None:
        """Without a request each, which for 100,000 objects would take minutes."""
        self._contents.update(contents)
        for name, content in contents.items():
            checksum = base64.b64encode(google_crc32c.value(content).to_bytes(4, "big")).decode()
            facts = {
                "bucket": BUCKET,
                "generation": "1",
                "contentType": "text/csv",
                "crc32c": checksum,
                "md5Hash": "",
                "size": str(len(content)),
            }
            self._storage.objects.setdefault(BUCKET, {})[name] = {"name": name, **facts}

    def sizes(self) -> dict[str, int]:
        return {name: int(blob["size"]) for name, blob in self._storage.objects[BUCKET].items()}


@contextlib.contextmanager
def emulator() -> Iterator[Emulator]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    requests: list[str] = []
    variables = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}", "NO_GCE_CHECK": "true"}
    variables |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"], "127.0.0.1:9")

    def note(handler: Any, *_: Any) -> None:
        requests.append(f"{handler.command} {unquote(handler.path)}")

    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(server.RequestHandler, "log_request", note),
        mock.patch.object(server.server.HTTPServer, "request_queue_size", 128),
        server.create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET) as running,
    ):
        yield Emulator(running._storage, requests)


def _run(*flags: str) -> None:
    from tftflow.cli.main import main

    with contextlib.redirect_stdout(io.StringIO()):
        if main(["run", *flags]):
            raise RuntimeError(f"tftflow run {flags} failed")


def requests_for_a_small_file(gcs: Emulator, files: int) -> float:
    """In each pass of a job. The median leaves out the few files that are also sampled at launch."""
    gcs.put({f"small/{number:06}.csv": ROWS for number in range(files)})
    _run(f"--input=gs://{BUCKET}/small/*.csv", f"--output=gs://{BUCKET}/out/small")
    counts = sorted(sum(f"small/{number:06}.csv" in request for request in gcs.requests) for number in range(files))
    return counts[files // 2] / 2


def requests_for_latest(gcs: Emulator, below: int) -> int:
    """With so many objects below each of three fits, of which the last has not finished."""
    from tftflow.config.paths import Placeholders

    gcs.put({f"fits/{day}/{number}": b"x" for day in (1, 2, 3) for number in range(below)})
    gcs.put({f"fits/{day}/_SUCCESS": b"x" for day in (1, 2)})
    gcs.requests.clear()
    latest = Placeholders(datetime.date.today(), "run").earlier_output(f"gs://{BUCKET}/fits/{{latest}}", ())
    if latest != f"gs://{BUCKET}/fits/2" or not all("delimiter=/" in url for url in gcs.requests if "prefix=" in url):
        raise RuntimeError(f"{latest} came from {gcs.requests}")
    return len(gcs.requests)


def staged_bytes(gcs: Emulator, name: str, *flags: str) -> int:
    """Of the graph that the Flex launcher would hand to Dataflow."""
    folder = f"gs://{BUCKET}/{name}"
    _run(
        *flags,
        *(f"--{flag}={folder}/{flag}" for flag in ("output", "template_location", "staging_location", "temp_location")),
        *("--runner=DataflowRunner", "--project=demo-project", "--region=us-central1", "--no_auth"),
        *("--dataflow_endpoint=http://127.0.0.1", "--sdk_container_image=tftflow"),
    )
    return next(size for path, size in gcs.sizes().items() if path.startswith(name) and path.endswith("pipeline.pb"))


def graph_of_many_files(gcs: Emulator, files: int) -> int:
    gcs.put({f"many/part-{number:06}.csv": ROWS for number in range(files)})
    return staged_bytes(gcs, "staged-many", f"--input=gs://{BUCKET}/many/*.csv")


def graph_of_flights(gcs: Emulator, rows: int) -> int:
    with tempfile.TemporaryDirectory() as work:
        folder = flights.job_folder(Path(work), rows)
        gcs.put({f"flights/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.*")})
    return staged_bytes(gcs, "staged-flights", f"--config=gs://{BUCKET}/flights/job.yaml")


def main() -> int:
    figures = {
        "Requests for a small file, in a pass": (requests_for_a_small_file, 1000, 3),
        "Requests for {latest}, above 30,000 objects": (requests_for_latest, 10_000, 5),
        "Bytes of the graph for 100,000 files": (graph_of_many_files, 100_000, 1_000_000),
        "Bytes of the graph for the flights example": (graph_of_flights, flights.ROWS, 10_000_000),
    }
    print("| Figure | Measured | Limit | Seconds |\n| --- | --- | --- | --- |")
    are_met = True
    for title, (measure, size, limit) in figures.items():
        with emulator() as gcs:
            started, figure = time.monotonic(), measure(gcs, size)
        print(f"| {title} | {figure:,.0f} | {limit:,} | {time.monotonic() - started:.0f} |", flush=True)
        are_met &= figure <= limit
    return int(not are_met)


if __name__ == "__main__":
    sys.exit(main())
