"""Where requests to S3 go, which are repeated, and what odd keys mean."""

import contextlib
import ssl
import subprocess
import time

import pytest

from effort import every
from internals import (
    Bucket,
    InBucket,
    Repository,
    SubfolderError,
    matches_elsewhere,
    selection,
    settings,
)
from plain_s3 import PlainS3
from refold import RefoldError

PROFILE = "[default]\nendpoint_url = http://localhost:9\nregion = eu-west-1\n"


@pytest.fixture(autouse=True)
def _with_keys(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/none")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


@pytest.fixture
def server(monkeypatch):
    with contextlib.closing(PlainS3()) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.mark.parametrize(
    ("config", "variables", "url", "region"),
    [
        (PROFILE, {"AWS_REGION": "us-west-2"}, "http://localhost:9/bucket/a", "us-west-2"),
        (PROFILE, {"AWS_ENDPOINT_URL": "http://[::1]:9"}, "http://[::1]:9/bucket/a", "eu-west-1"),
        ("", {"AWS_ENDPOINT": "http://localhost:9"}, "http://localhost:9/bucket/a", "us-east-1"),
        (
            "",
            {"AWS_DEFAULT_REGION": "cn-north-1"},
            "https://bucket.s3.cn-north-1.amazonaws.com.cn/a",
            "cn-north-1",
        ),
    ],
)
def test_each_setting_is_resolved_by_itself(tmp_path, monkeypatch, config, variables, url, region):
    (tmp_path / "config").write_text(config)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    client = settings.resolve().client

    # This makes a request's address, and sends nothing.
    signed = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "a"})
    assert (signed.partition("?")[0], client.meta.region_name) == (url, region)


def test_a_private_authority_is_trusted_if_it_is_named(tmp_path, monkeypatch, require):
    require("openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)

    with contextlib.closing(PlainS3(tls)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        with pytest.raises(RefoldError, match=r"(?s)CERTIFICATE_VERIFY_FAILED.*AWS_CA_BUNDLE"):
            Bucket("s3://bucket").write("a", b"one")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        Bucket("s3://bucket").write("a", b"two")

    assert server.objects == {"a": b"two"}


def test_a_timeout_of_the_server_and_an_answer_cut_short_are_tried_again(server):
    def time_out(request):
        request.body()
        request.answer(400, b"<Error><Code>RequestTimeout</Code><Message>Idle.</Message></Error>")

    def cut_short(request):
        request.answer(200, b"0", {"Content-Length": 10, "Connection": "close"})

    bucket = Bucket("s3://bucket")
    server.faults.append(time_out)
    bucket.write("a", b"0123456789")
    server.faults.append(cut_short)

    assert bucket.read("a", 2, 5) == b"234"


def test_a_slow_upload_goes_on_for_as_long_as_it_moves(server, monkeypatch):
    monkeypatch.setattr(settings, "_SILENT_SECONDS", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    sizes = []

    def read_slowly(request):
        for piece in range(16):
            # What the system's buffers hold at the end is read at once.
            time.sleep(0.15 * (piece < 10))
            sizes.append(len(request.rfile.read(4 << 20)))
        request.answer(200)

    server.faults.append(read_slowly)
    Bucket("s3://bucket").write("a", bytes(64 << 20))

    assert sum(sizes) == 64 << 20


def selected(pattern, recursive=True):
    found = selection(f"s3://bucket/{pattern}", recursive=recursive)
    return [one.path.removeprefix("s3://bucket/") for one in found]


def tables(pattern):
    found = matches_elsewhere(f"s3://bucket/{pattern}", InBucket(Bucket("s3://bucket")))
    return [one.path.removeprefix("s3://bucket/") for one in found]


@pytest.mark.parametrize("name", ["AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID"])
@pytest.mark.parametrize("end", every(3, ["\r", "\n", "\r\n"]))
def test_a_credential_with_a_line_break_is_not_quoted(server, monkeypatch, name, end):
    monkeypatch.setenv(name, f"hunter2{end}")

    with pytest.raises(RefoldError, match="line break") as caught:
        Bucket("s3://bucket").level("")
    assert "hunter2" not in str(caught.value)


def test_a_secret_that_the_server_repeats_is_not_quoted(server, monkeypatch, tmp_path):
    keys = "aws_access_key_id = k\naws_secret_access_key = s\naws_session_token = hunter2"
    (tmp_path / "config").write_text(f"[default]\n{keys}\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    said = b"<Error><Code>InvalidToken</Code><Message>hunter2 is bad</Message></Error>"
    server.faults.append(lambda request: request.answer(400, said))

    with pytest.raises(RefoldError, match=r": \.\.\. is bad \(InvalidToken\)"):
        Bucket("s3://bucket").level("")


def test_a_password_in_an_endpoint_is_not_quoted(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "me:hunter2@localhost:9")

    with pytest.raises(RefoldError, match="Invalid endpoint") as caught:
        settings.resolve()
    assert "hunter2" not in str(caught.value)


def test_a_marker_is_a_folder_and_no_file(server):
    markers = dict.fromkeys(["in/", "in/empty/", "in/full/", "in/old", "repo/"], b"")
    server.objects |= markers | {"in/full/a": b"1", "in/old/b": b"2", "in/nothing": b""}
    files = ["in/full/a", "in/nothing", "in/old/b"]

    assert selected("in") == selected("in/**") == sorted(tables("in/**")) == files
    assert selected("in/empty") == []
    assert Repository("s3://bucket/repo", may_make=True).names() == []


def test_an_object_beside_a_folder_of_its_name_hides_neither(server):
    server.objects |= {"in/b": b"1", "in/b/c": b"2", "in/b/d/c": b"3"}
    everything = [*server.objects]

    assert selected("in") == selected("in/*") == selected("in/**") == everything
    assert tables("in/**") == everything
    assert selected("in/b") == tables("in/b") == tables("in/*") == ["in/b"]
    assert selected("in/b/") == selected("in/?/") == ["in/b/c", "in/b/d/c"]
    assert selected("in/*/c") == tables("in/*/c") == ["in/b/c"]
    assert tables("in/??") == []
    with pytest.raises(SubfolderError):
        selected("in", recursive=False)


def test_a_key_that_no_path_can_name_is_an_error(server):
    server.objects |= {"in/a": b"1", "in//b": b"2"}

    for pattern in ("in", "in/**"):
        with pytest.raises(RefoldError, match="in//"):
            selected(pattern)
