"""Seeded text, and seeded edits to a set of files. Every front end's property tests use these."""

import csv
import functools
import gzip
import io
import json
import random

_WORDS = [b"w%x" % rank for rank in range(5000)]


@functools.lru_cache(maxsize=64)
def prose(size, seed=0):
    """About `size` bytes of lines whose words repeat as those of a language do."""
    rng = random.Random(seed)
    draw = rng.random
    # Their ranks follow a Pareto distribution.
    words = [_WORDS[int((1.0 - draw()) ** -2.5 % 5000)] for _ in range(size // 3 + 1)]
    lines, total, at = [], 0, 0
    while total < size:
        count = rng.randint(1, 12)
        lines.append(b" ".join(words[at : at + count]) + b"\n")
        total += len(lines[-1])
        at = (at + count) % len(words)
    return b"".join(lines)


class Corpus:
    """Files in a folder, and their contents as a run from scratch would read them."""

    # The bytes in one element of a file's content.
    unit = 1

    def __init__(self, folder, seed, sizes):
        self.folder = folder
        self.files = {}
        self._rng = random.Random(seed)
        folder.mkdir()
        for size in sizes:
            self._put(self._new_name(), self._text(size))

    def texts(self):
        return [self.files[name] for name in sorted(self.files)]

    def edit(self):
        """Make one edit. Gives its name, and how much content it puts in a new place."""
        kinds = [self.insert, self.overwrite, self.delete_lines, self.append, self.truncate]
        kinds += [self.add, self.rename, self.copy, self.compress]
        kind = self._rng.choice(kinds + [self.remove] * (len(self.files) > 2))
        name = self._rng.choice(sorted(self.files))
        return kind.__name__, kind(name, self.files[name])

    def insert(self, name, text):
        at, new = self._place(text), self._text(self._rng.choice([10, 3000, 100_000]))
        self._put(name, text[:at] + new + text[at:])
        return len(new)

    def overwrite(self, name, text):
        at = self._place(text)
        self._put(name, text[:at] + self._odd_one() + text[at + 1 :])
        return 1

    def delete_lines(self, name, text):
        at = self._place(text)
        self._put(name, text[:at] + text[at + self._rng.choice([50, 200_000]) // self.unit + 1 :])
        return 0

    def append(self, name, text):
        new = self._text(self._rng.choice([10, 150_000]))[: self._rng.choice([-3, None])]
        self._put(name, text + new)
        return len(new)

    def truncate(self, name, text):
        self._put(name, text[: self._place(text)])
        return 0

    def add(self, _name, _text):
        return self._put(self._new_name(), self._text(self._rng.choice([0, 500, 300_000])))

    def remove(self, name, _text):
        del self.files[name]
        (self.folder / name).unlink()
        return 0

    def copy(self, _name, text):
        return self._put(self._new_name(), text)

    def rename(self, name, text):
        self.remove(name, text)
        return self.copy(name, text)

    def compress(self, name, text):
        self.remove(name, text)
        return self._put(name.removesuffix(".gz") + ".gz", text)

    def _put(self, name, text):
        self.files[name] = text
        data = self._encode(text)
        (self.folder / name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
        return len(text)

    def _encode(self, text):
        return text

    def _odd_one(self):
        return b"z"

    def _place(self, text):
        return self._rng.randint(0, len(text))

    def _text(self, size):
        return prose(size, self._rng.random())

    def _new_name(self):
        return f"{self._rng.getrandbits(40):x}.txt"


class Records(Corpus):
    """The same edits to a table, a row at a time. `make_row(rng)` gives a dict."""

    unit = 400

    def __init__(self, folder, seed, sizes, make_row, ending):
        self._make_row, self._ending = make_row, ending
        self._names = list(make_row(random.Random(0)))
        super().__init__(folder, seed, sizes)

    def export(self, changes=12):
        """A few rows change all over, and the order may. Gives how many are new."""
        rng, names, new = self._rng, sorted(self.files), 0
        files = {name: [*self.files[name]] for name in names}
        for _ in range(changes):
            rows, other = (files[rng.choice(names)] for _ in range(2))
            kind, at = (
                rng.choice(["update", "update", "insert", "delete", "repeat", "move"]),
                self._place(rows),
            )
            taken = rows[at : at + 1]
            if kind in ("update", "delete", "move"):
                del rows[at : at + 1]
            if kind in ("update", "insert"):
                rows[at:at] = self._text(1)
            elif kind != "delete":
                other[(to := self._place(other)) : to] = taken
            new += kind not in ("delete", "move")
        if rng.random() < 0.3:
            rng.shuffle(everything := [row for rows in files.values() for row in rows])
            files = {name: [everything.pop() for _ in rows] for name, rows in files.items()}
        for name, rows in files.items():
            self._put(name, rows)
        return new

    def _text(self, size):
        return [self._make_row(self._rng) for _ in range(-(-size // self.unit))]

    def _odd_one(self):
        return self._text(1)

    def _encode(self, rows):
        if self._ending == "jsonl":
            return "".join(json.dumps(row) + "\n" for row in rows).encode()
        writer = csv.DictWriter(out := io.StringIO(), self._names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return out.getvalue().encode()

    def _new_name(self):
        return super()._new_name().replace("txt", self._ending)
