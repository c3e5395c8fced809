"""Ships spans to one `graphtape serve` on ClickHouse, and then times its answers.

    python benchmarks/clickhouse.py [SPANS] [--store URL]

Without a URL, the engine runs inside the server's process. A store that has the spans already
is not filled again. The rate is that of the last 200,000, which are made before the clock starts.
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import million
import seeding
import zstandard

from graphtape.store.opening import store_at
from graphtape.tape.frames import HEADER, encode_frame
from support.viewers import team_server

SENDERS = 8
TIMED_SPANS = 200_000
REQUEST_BYTES = 2**20


def requests(conversations):
    body = bytearray(HEADER)
    for frames in conversations:
        body += b"".join(map(encode_frame, frames))
        if len(body) >= REQUEST_BYTES:
            yield zstandard.compress(body, 1)
            body = bytearray(HEADER)
    yield zstandard.compress(body, 1)


def ship(server, bodies):
    def send(number, body):
        response = server.post(
            f"/v1/tapes/w{number % SENDERS}", body, **{"Content-Encoding": "zstd"}
        )
        assert response.status == 200 and not json.loads(response.body)["refused"], response.body

    with ThreadPoolExecutor(SENDERS) as pool:
        while some := list(islice(bodies, 256)):
            list(pool.map(send, range(len(some)), some))


def count_spans(server):
    body = json.dumps({"query": "SELECT sum(span_count) FROM runs", "seconds": 60})
    return json.loads(server.post("/api/sql", body, server.token).body)["rows"][0][0]


def cpu_seconds(server):
    lines = server.request("/metrics", Authorization=f"Bearer {server.token}").body.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(b"process_cpu"))


def main(url, spans):
    # A store that is kept must get new runs each time, or they would count as repeats.
    copier = seeding.Copier()
    seeding.chance.seed(os.urandom(8))
    with team_server(url) as server:
        if (missing := spans - count_spans(server)) > 0:
            ship(server, requests(copier.frames(missing)))
        bodies = list(requests(copier.frames(TIMED_SPANS, days=0.3)))
        before, cpu, began = count_spans(server), cpu_seconds(server), time.perf_counter()
        ship(server, iter(bodies))
        seconds, cpu = time.perf_counter() - began, cpu_seconds(server) - cpu
        stored = count_spans(server)
        million.print_row("Spans", [f"{stored:,}"])
        million.print_row("Ingest", [f"{(stored - before) / seconds:,.0f} spans/s"])
        million.print_row("The server's CPU a span", [f"{cpu / (stored - before) * 1e6:.0f} µs"])
        million.print_row("Sent a span", [f"{sum(map(len, bodies)) / (stored - before):.0f} B"])
        million.print_medians([server])
    query = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = database()"
    [on_disk] = store_at(url).database.column(query)
    million.print_row("Disk a span", [f"{on_disk / stored:,.0f} B"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spans", nargs="?", type=int, default=10_000_000)
    parser.add_argument("--store", help="clickhouse://..., or chdb:///a/folder to keep the store.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.store or f"chdb://{scratch}", arguments.spans)
