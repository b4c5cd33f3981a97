"""`read_lines` and `read_access_log`, beside their macros in plain DuckDB."""

import gzip
import random

import pytest

from desk import TINY, assert_same, from_scratch
from effort import rounds

COMBINED = (
    '10.0.0.1 - ann [01/Mar/2026:10:00:00 +0100] "GET /a?b=\\"c HTTP/1.1" 200 512 "-" "curl/8"\n'
)
COMMON = '::1 - - [01/Mar/2026:23:30:00 -0200] "-" 400 -\n'


def test_an_access_log_has_typed_columns_and_keeps_what_does_not_parse(desk):
    desk.write("access.log", COMBINED + COMMON + "\nnot a request")

    run = desk.agrees(
        """SET TimeZone = 'UTC';
           SELECT * EXCLUDE line REPLACE ts::VARCHAR AS ts FROM read_access_log('access.log')""",
        ordered=True,
        incremental=None,
    )

    request = ("GET", '/a?b=\\"c', "HTTP/1.1")
    assert run.rows == [
        ("10.0.0.1", "ann", "2026-03-01 09:00:00+00", *request, 200, 512, None, "curl/8", None),
        ("::1", None, "2026-03-02 01:30:00+00", None, None, None, 400, 0, None, None, None),
        *[(None,) * 11] * 2,
    ]
    assert run.report.warnings == [
        "1 line that refold cannot parse was kept with NULL in all columns but line: "
        "access.log, line 4"
    ]


REQUEST = '[01/Mar/2026:10:00:00 +0100] "GET /é HTTP/1.1" 200 51 "-" "a (b; c)"'
CLIENTS = {
    "shop.example:443 192.0.2.1 - -": ("shop.example:443", "192.0.2.1", None),
    "shop.example 2001:db8::1 - ann lee": ("shop.example", "2001:db8::1", "ann lee"),
    "192.0.2.1, 10.0.0.1 - ann": (None, "192.0.2.1", "ann"),
    "192.0.2.1,10.0.0.1 10.0.0.2 - -": (None, "192.0.2.1", None),
    "192.0.2.1 10.0.0.2 - -": (None, "192.0.2.1", None),
    "- 10.0.0.2 - -": (None, "10.0.0.2", None),
    "crawler.example ident ann": (None, "crawler.example", "ann"),
    "Mar 1 10:00:00 web nginx: 192.0.2.1 - -": (None, None, None),
}


def test_no_field_is_shifted_by_what_stands_before_the_client(desk):
    for at, client in enumerate(CLIENTS):
        desk.write(f"{at}.log", f"{client} {REQUEST}\n")

    run = desk.sql("SELECT host, ip, remote_user FROM read_access_log('*.log')", check=True)

    assert run.rows == [*CLIENTS.values()]


def test_an_address_is_a_host_where_other_lines_have_hosts(desk):
    desk.write("a.log", f"10.0.0.9 192.0.2.1 - - {REQUEST}\nshop 192.0.2.2 - - {REQUEST}\n")

    run = desk.sql("SELECT host, ip FROM read_access_log('a.log')", check=True)

    assert run.rows == [("10.0.0.9", "192.0.2.1"), ("shop", "192.0.2.2")]


def test_times_in_any_spelling(desk):
    times = ["2026-03-01T10:00:00+01:00", "2026-03-01T09:00:00.000Z", "2026-03-01 04:00:00", "soon"]
    desk.write("a.log", "".join(f'::1 - - [{time}] "-" 200 1\n' for time in times))

    run = desk.sql(
        "SET TimeZone = 'America/New_York'; SELECT hour(ts), status FROM read_access_log('a.log')",
        check=True,
    )

    assert run.rows == [(4, 200)] * 3 + [(None, 200)]
    assert "a.log, line 4" in run.report.warnings[0]


def test_a_log_in_another_format_stops(desk):
    desk.write("a.log", '\n{"status": 500}\n')

    assert "a.log, line 2" in desk.error("SELECT count(*) FROM read_access_log('a.log')")


def test_a_stray_byte_or_cr_leaves_its_line_whole(desk):
    desk.write("a.log", b"\xef\xbb\xbfcaf\xe9\r\na\rb\nlast")

    assert desk.sql("FROM read_lines('a.log')", check=True).rows == [
        ("caf\ufffd",),
        ("a\rb",),
        ("last",),
    ]
    assert desk.sql("FROM read_lines('a.log') LIMIT 1 OFFSET 1").rows == [("a\rb",)]


def test_the_core_parses_what_the_macro_does(desk):
    rng, lines = random.Random(0), []
    for _ in range(rounds(4000, 100_000)):
        line = f"{rng.choice([*CLIENTS])} {REQUEST}"
        for _ in range(rng.randrange(3)):
            at, new = rng.randrange(len(line) + 1), rng.choice(["", *' "\\[]-é\t7A,', ' "x"'])
            line = line[:at] + new + line[at + rng.randrange(2) :]
        lines.append(line + "\n")
    desk.write("access.log", "".join(lines))
    query = "SELECT * EXCLUDE ts FROM read_access_log('access.log', virtual_hosts := false)"

    assert_same(desk.sql(query), from_scratch(query), ordered=True)


def test_a_rotated_log_costs_only_its_new_day(desk):
    days = [COMBINED.replace("512", str(day)).encode() * 500 for day in range(5)]
    query = "SELECT status, sum(bytes) FROM read_access_log('access.log*') GROUP BY ALL"

    def rotate(newest):
        desk.write("access.log", days[newest])
        for age in (1, 2, 3):
            desk.write(f"access.log.{age}.gz", gzip.compress(days[newest - age]))

    rotate(3)
    desk.agrees(query)
    rotate(4)

    assert desk.agrees(query).report.computed_bytes == len(days[4])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_read_lines_gives_each_line_as_it_is(desk, end):
    lines = ['"open', "a,b\tc", "", " x ", "# note"] * 400
    desk.write("t.log", end.join(lines))

    run = desk.agrees("SELECT line || '' FROM read_lines('t.log')", ordered=True, **TINY)

    assert [line for (line,) in run.rows] == lines


def test_a_line_may_be_very_long(desk):
    desk.write("t.log", "short\n" + "x" * 33_000_000 + "\nshort\n")

    assert desk.sql("SELECT max(length(line)) FROM read_lines('t.log')").rows == [(33_000_000,)]
