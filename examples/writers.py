"""Writes to `ferryline serve` from 64 threads, with nothing but the standard library.

    ferryline init --store graph --schema examples/people/schema.toml
    ferryline serve --store graph &
    python3 examples/writers.py http://127.0.0.1:7420

Each write has an idempotency key, so it is safe to send again after any failure, and running the
program twice changes nothing. If the server has tokens, put one in FERRYLINE_TOKEN.
"""

import http.client
import json
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

THREADS = 64
WRITES_PER_THREAD = 10
ATTEMPTS = 8
# Overloaded, unavailable, and in doubt.
WORTH_ANOTHER_TRY = {429, 503, 504}


def write(connection, key, request):
    """Returns the receipt of a request, which takes effect once however often it is sent."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": key}
    if token := os.environ.get("FERRYLINE_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    for attempt in range(ATTEMPTS):
        pause = 0.1 * 2**attempt
        try:
            connection.request("POST", "/v1/write", json.dumps(request), headers)
            response = connection.getresponse()
            body = response.read().decode()
        except (OSError, http.client.HTTPException) as fault:
            connection.close()
            failure = repr(fault)
        else:
            if response.status == 200:
                return json.loads(body)
            failure = f"{response.status} {body}"
            if response.status not in WORTH_ANOTHER_TRY:
                break
            pause = max(pause, float(response.getheader("Retry-After", 0)))
        time.sleep(pause * random.uniform(1, 1.5))
    raise RuntimeError(f"write {key} failed: {failure}")


def run_writer(address, writer):
    connection = http.client.HTTPConnection(address, timeout=120)
    receipts = []
    for number in range(WRITES_PER_THREAD):
        person = {"id": f"writer-{writer}-{number}", "age": number}
        request = {"ops": [{"op": "insert", "type": "Person", "rows": [person]}]}
        receipts.append(write(connection, f"add-{person['id']}", request))
    return receipts


def main():
    address = urlsplit(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:7420").netloc
    with ThreadPoolExecutor(THREADS) as pool:
        by_writer = pool.map(lambda writer: run_writer(address, writer), range(THREADS))
        receipts = [receipt for receipts in by_writer for receipt in receipts]
    replayed = sum(receipt["replayed"] for receipt in receipts)
    commits = len({receipt["commit"] for receipt in receipts})
    print(f"{len(receipts) - replayed} written, {replayed} replayed, in {commits} commits")


if __name__ == "__main__":
    main()
