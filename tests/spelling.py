"""A table of known values, and the many ways in which a file may spell it."""

import csv
import datetime
import io
import json
from decimal import Decimal
from typing import NamedTuple

MISSING = ["", "NA", "N/A", "#N/A", "\\N", "NULL", "null", "None"]
WORDS = [
    "red",
    "NA",
    "'tis",
    "Forli'",
    "#1",
    "a;b",
    "a, b",
    "5'11\"",
    '"hi"',
    "a\nb",
    "é|€",
    "a\tb",
    "C:\\",
]
DATES = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d-%b-%Y",
    "%B %d, %Y",
]
NAMES = ["id", "n", "price", "day", "moment", "flag", "word", "long"]


class Odd(str):
    """A value that is not of its column's kind, and must stay the text that it is."""


def row(rng, odd=0.0):
    day = datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2000))
    values = {
        "n": rng.randrange(-50, 3000),
        "price": Decimal(rng.randrange(-9999, 300_000)) / 100,
        "day": day,
        "moment": datetime.datetime.combine(
            day, datetime.time(rng.randrange(24), rng.randrange(60))
        ),
        "flag": rng.random() < 0.5,
        "long": 2**60 + rng.randrange(999),
    }
    values = {name: None if rng.random() < 0.05 else value for name, value in values.items()}
    if rng.random() < odd:
        name, value = rng.choice(
            [
                *(("n", one) for one in (Odd("007"), Odd("many"), Decimal("2.5"))),
                *(("long", one) for one in (Decimal("5.5"), 2**70)),
                *(("day", one) for one in (Odd("soon"), values["moment"])),
                ("price", Odd("12 EUR")),
                ("flag", Odd("maybe")),
            ]
        )
        values[name] = value
    return values | {
        "id": rng.randrange(10**5, 10**6),
        "word": rng.choice(WORDS) + rng.choice("xyz"),
    }


class Style(NamedTuple):
    """How one program saves a table."""

    is_json: bool
    delimiter: str
    quoting: int
    ends: list[str]
    title: str
    has_header: bool
    point: str
    has_groups: bool
    date: str
    missing: list[str]
    booleans: tuple[str, str]
    encoding: str

    @classmethod
    def of(cls, rng):
        is_json, delimiter, has_header = (
            rng.random() < 0.3,
            rng.choice(",,;\t|"),
            rng.random() < 0.8,
        )
        titles = [
            "",
            "",
            "\ufeff",
            "Sales, 2026\n\n",
            f"sep={delimiter}\n",
            f"Sales{delimiter * 7}\n",
        ]
        encoding = rng.choice(["utf-8"] * 4 + ["windows-1252", "utf-16"])
        return cls(
            is_json,
            delimiter,
            rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"]]),
            rng.choice(titles[: 3 if is_json or not has_header else None]).strip(
                "\ufeff" * (encoding != "utf-8")
            ),
            has_header or is_json,
            "." if is_json else rng.choice(".,"),
            rng.random() < 0.4 and not is_json,
            rng.choice(DATES),
            rng.sample(MISSING, rng.choice([1, 3])),
            rng.choice([("true", "false"), ("TRUE", "FALSE"), ("yes", "no")]),
            encoding,
        )

    def table(self, path):
        options = "" if self.encoding == "utf-8" else f", encoding='{self.encoding}'"
        return (
            f"read_{'json' if self.is_json else 'csv'}('{path}'{options}) AS t({', '.join(NAMES)})"
        )

    def text(self, value, seed):
        """`seed` is its row's, so that a row is always spelt alike."""
        match value:
            case None:
                return self.missing[seed % len(self.missing)]
            case bool():
                return self.booleans[not value]
            case datetime.datetime():
                return value.strftime(f"{self.date} %H:%M")
            case datetime.date():
                return value.strftime(self.date)
            case int() | Decimal():
                plain = f"{value:,}" if self.has_groups and abs(value) < 10**5 else str(value)
                return plain if self.point == "." else plain.translate({44: ".", 46: ","})
        return value

    def content(self, rows):
        lines = [self._line(NAMES, 0)] * (self.has_header and not self.is_json)
        for one in rows:
            texts, seed = [self.text(one[name], one["id"]) for name in NAMES], one["id"]
            lines.append(self._record(one, texts) if self.is_json else self._line(texts, seed))
            lines += [self.ends[0]] * (seed % 97 == 0)
        return (self.title + "".join(lines)).encode(self.encoding)

    def _line(self, texts, seed):
        csv.writer(line := io.StringIO(), delimiter=self.delimiter, quoting=self.quoting).writerow(
            texts
        )
        return line.getvalue().removesuffix("\r\n") + self.ends[seed % len(self.ends)]

    def _record(self, values, texts):
        def spelt(value, text):
            if isinstance(value, bool) or (value is None and not text):
                return json.dumps(value)
            is_bare = isinstance(value, int | Decimal) and values["id"] % 50
            return text if is_bare else json.dumps(text, ensure_ascii=False)

        members = (f'"{n}": {spelt(values[n], text)}' for n, text in zip(NAMES, texts, strict=True))
        return f"{{{', '.join(members)}}}{self.ends[0]}"
