"""Inputs and repositories on a real S3 server."""

import collections
import http.server
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import s3_server
from edits import prose
from effort import every, long
from folders import noise, state, varied
from shell import eventually, numbered


@pytest.fixture(autouse=True)
def _in_s3(keeper, bucket):
    keeper.use(bucket)


def test_an_unchanged_object_is_not_read(keeper, bucket):
    # The large one comes in several parts, which must not move its cuts.
    texts = {"in/large": prose(200_000) * 50 + numbered(900_000), "in/a [%20]?é": b"one\n"}
    for key, content in texts.items():
        bucket.put(key, content)
        keeper.write(key, content)
    command = "--split-size", "2MB", "-o", "out", "--", "cat"
    keeper.map("in", *command)

    run = keeper.map(f"{bucket.url}/in/", *command)
    assert (run.report.computed_bytes, run.report.scanned_bytes) == (0, run.report.input_bytes)
    assert bucket.relay.fetched() < run.report.input_bytes + 10_000

    bucket.put("in/a [%20]?é", b"two\n")
    run = keeper.map(f"{bucket.url}/in/", *command)
    assert (keeper / "out").read_bytes() == b"two\n" + texts["in/large"]
    assert run.report.scanned_bytes == 4
    assert bucket.relay.fetched() < 10_000


def test_a_listing_of_several_pages(keeper, bucket):
    with ThreadPoolExecutor(8) as threads:
        [*threads.map(lambda n: bucket.put(f"in/{n:04}", b"x\n" * (n % 500 == 1)), range(1010))]

    for pattern in ("in/*", "**"):
        run = keeper.map(f"{bucket.url}/{pattern}", "--", "cat")

        assert run.output == b"x\n" * 3
        pages = [request for request, _ in bucket.relay.log if "continuation-token" in request.path]
        assert pages
        assert len(bucket.relay.log) < 12
        bucket.relay.fetched()


def test_an_object_replaced_in_mid_run_makes_it_start_again(keeper, bucket):
    bucket.put("a", b"old\n" * 3_000_000)
    reads = itertools.count()

    def replace(request):
        if request.method == "GET" and next(reads) == 1:
            eventually(lambda: any(size > 100_000 for _, size in bucket.relay.log))
            bucket.put("a", b"new\n" * 3_000_000)

    bucket.relay.before = replace
    keeper.map(f"{bucket.url}/a", "-o", "out", "--", "uniq")

    assert set((keeper / "out").read_text().split()) == {"new"}


def test_throttling_errors_and_lost_connections_are_tried_again(keeper, bucket):
    varied(keeper / "data")
    tries, faults = collections.Counter(), itertools.cycle([503, 500, 0])

    def fail_once(request):
        tries[request] += 1
        return next(faults) if tries[request] == 1 else None

    bucket.relay.before = fail_once

    assert keeper.restored(keeper.create()) == state(keeper / "data")
    bucket.relay.before = lambda _: 503
    assert "(SlowDown)" in keeper.snapshot("list", status=1, AWS_MAX_ATTEMPTS="2").errors
    bucket.relay.before = lambda _: 0
    assert "does not answer" in keeper.snapshot("list", status=1, AWS_MAX_ATTEMPTS="2").errors


@long
def test_a_server_that_goes_away_and_comes_back(keeper, bucket):
    keeper.write("data/a", noise(1_000_000))
    before, first = state(keeper / "data"), keeper.create()
    keeper.write("data/b", noise(1_000_000, 1))
    has_gone = threading.Event()

    def go_away(request):
        if request.method == "PUT" and "/packs/" in request.path and not has_gone.is_set():
            bucket.server.stop()
            has_gone.set()

    bucket.relay.before = go_away
    writer = keeper.begin("snapshot", "create", "data", AWS_MAX_ATTEMPTS="30")
    assert has_gone.wait(30)
    try:
        assert "does not answer" in keeper.snapshot("list", status=1, AWS_MAX_ATTEMPTS="2").errors
    finally:
        bucket.server.start()

    assert keeper.restored(keeper.end(writer).text.strip()) == state(keeper / "data")
    assert keeper.restored(first) == before


def test_two_writers_a_kill_forget_and_damage(keeper, bucket):
    keeper.write("data/a", noise(900_000))
    writers = [keeper.begin("snapshot", "create", "data") for _ in range(2)]
    first, second = (keeper.end(writer).text.strip() for writer in writers)
    keeper.write("data/a", noise(900_000, 1))

    def kill(request):
        if request.method == "PUT" and "/indexes/" in request.path:
            doomed.kill()
            return 0
        return None

    bucket.relay.before = kill
    doomed = keeper.begin("snapshot", "create", "data")
    keeper.end(doomed, status=-9)
    bucket.relay.before = lambda _: None
    keeper.snapshot("forget", first)

    assert keeper.restored(second)[b"./a"][2] == noise(900_000)
    assert sum(bucket.sizes("repo").values()) < 910_000
    packs = bucket.sizes("repo/packs")
    bucket.put(max(packs, key=packs.get), b"cut short")
    assert f"lost    {second}" in keeper.snapshot("verify", status=1).text
    keeper.snapshot("restore", second, "out", status=1)


def test_restore_joins_the_reads_of_neighbours(keeper, bucket):
    for number in range(300):
        keeper.write(f"data/{number}", noise(10_000, number))
    keeper.create()
    bucket.relay.fetched()

    assert keeper.restored("latest") == state(keeper / "data")
    assert len([one for one, _ in bucket.relay.log if "/packs/" in one.path]) <= 3


def test_a_profile_gives_the_keys_and_the_endpoint(keeper, bucket):
    bucket.put("a", b"one\n")
    keeper.write(
        "config",
        f"[profile work]\nendpoint_url = {keeper.environment.pop('AWS_ENDPOINT_URL')}\n"
        f"aws_access_key_id = {keeper.environment.pop('AWS_ACCESS_KEY_ID')}\n"
        f"aws_secret_access_key = {keeper.environment.pop('AWS_SECRET_ACCESS_KEY')}\n",
    )
    command = f"{bucket.url}/a", "--", "cat"

    assert keeper.map(*command, AWS_CONFIG_FILE="config", AWS_PROFILE="work").output == b"one\n"
    run = keeper.map(*command, AWS_CONFIG_FILE="config", AWS_PROFILE="play", status=1)
    assert "profile (play) could not be found" in run.errors


def test_instance_metadata_is_asked_only_on_request(keeper, bucket):
    asked = []

    class Metadata(http.server.BaseHTTPRequestHandler):
        def log_error(self, *_):
            asked.append(self.path)

    service = http.server.HTTPServer(("127.0.0.1", 0), Metadata)
    threading.Thread(target=service.serve_forever, args=[0.01]).start()
    address = f"http://127.0.0.1:{service.server_port}"
    del keeper.environment["AWS_ACCESS_KEY_ID"], keeper.environment["AWS_SECRET_ACCESS_KEY"]
    keeper.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = address
    keeper.write("config", "[default]\nregion = eu-west-1\ndefaults_mode = auto\n")
    try:
        for settings in ({}, {"AWS_CONFIG_FILE": "config"}):
            assert "No credentials" in keeper.snapshot("list", status=1, **settings).errors
        assert not asked
        keeper.snapshot("list", status=1, AWS_EC2_METADATA_DISABLED="false")
        assert asked
    finally:
        service.shutdown()
        service.server_close()


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    every(
        3,
        [
            (f"s3://{s3_server.BUCKET}/none", {}, "/none does not exist"),
            (f"s3://{s3_server.BUCKET}/none/*", {}, "matches no file"),
            ("s3://no-such-bucket/a", {}, "NoSuchBucket"),
            (f"s3://{s3_server.BUCKET}/", {"AWS_SECRET_ACCESS_KEY": "x"}, "SignatureDoesNotMatch"),
            ("s3:///a", {}, "does not name a bucket"),
        ],
    ),
)
def test_errors_name_their_cause(keeper, path, settings, message):
    assert message in keeper.map(path, "--", "cat", status=1, **settings).errors
