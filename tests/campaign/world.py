"""The files that the jobs read, and the edits to them."""

import contextlib
import mmap
import os
import random
import subprocess
import tempfile
from pathlib import Path

import duckdb

from campaign.lakes import Delta, Iceberg
from edits import Corpus, Records

_MOST_FILES = 7
_EDITIONS = 3


class _Small:
    """A tenth of the usual sizes, since the campaign's chunks are small too."""

    def _text(self, size):
        return super()._text(size and size // 10 + 1)

    def edit(self):
        name = self._rng.choice(sorted(self.files))
        if len(self.files) > _MOST_FILES:
            return self.remove(name, None)
        if self._rng.random() > 0.25:
            return super().edit()
        # Only its ctime may tell.
        before = os.stat(path := self.folder / name)
        self.overwrite(name, self.files[name])
        return os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def plain_file(self):
        """The name of a file that is not compressed, and has some content."""
        names = [name for name, text in self.files.items() if text and not name.endswith(".gz")]
        if not names:
            self._put(name := self._new_name(), self._text(5000))
        return self._rng.choice(sorted(names)) if names else name

    def grow(self, name, least=0):
        """Add to a file's end, which leaves it at least so many bytes of records."""
        text, lacking = self.files[name], least - len(self.files[name]) * self.unit
        self._put(name, text + self._text(10 * max(lacking, 100)))

    def store(self, name, view):
        """Change the start of a file through its mapping, if that leaves its size as it is."""
        new = self._with_other_start(self.files[name])
        if len(data := self._encode(new)) == len(view):
            self.files[name], view[:] = new, data


class _Texts(_Small, Corpus):
    def _with_other_start(self, text):
        return (b"y" if text[:1] == b"x" else b"x") + text[1:]


class _Tables(_Small, Records):
    unit = 60

    def edit(self):
        return self.export(40) if self._rng.random() < 0.4 else super().edit()

    def _with_other_start(self, rows):
        return [rows[0] | {"v": 1099 - rows[0]["v"]}, *rows[1:]]


class _Export(_Tables):
    """One file with so many chunks that its table counts as large. Most edits are all over it."""

    def edit(self):
        [(name, rows)] = self.files.items()
        del rows[15_000:]
        if self._rng.random() < 0.75:
            return self.export(400)
        return self._rng.choice([self.insert, self.overwrite, self.append])(name, rows)


class _Parquet(_Tables):
    def _put(self, name, rows):
        """A name that ends in .gz says nothing of a Parquet file's bytes."""
        self.files[name] = rows
        (self.folder / name).write_bytes(self._encode(rows))
        return len(rows)

    def _encode(self, rows):
        # With no threads of its own, DuckDB leaves nothing behind that a fork would mind.
        with duckdb.connect(config={"threads": 1}) as one, tempfile.NamedTemporaryFile() as file:
            items = "unnest($1::INT[]) AS k, unnest($2::INT[]) AS v, unnest($3::TEXT[]) AS note"
            options = "FORMAT parquet, COMPRESSION uncompressed, USE_TMP_FILE false"
            columns = [[row[name] for row in rows] for name in self._names]
            one.execute(f"COPY (SELECT {items}) TO '{file.name}' ({options})", columns)
            return Path(file.name).read_bytes()


def _row(rng):
    note = rng.choice(["plain", "a, b", 'a "b"', "two\nlines"]) + "." * 30
    return {"k": rng.randrange(9), "v": rng.randrange(100, 1000), "note": note}


class World:
    def __init__(self, folder, seed):
        self.folder, self._rng = folder, random.Random(seed)
        folder.mkdir()
        sizes = [600_000, 200_000, 1000]
        self.inputs = {
            "text": _Texts(folder / "text", seed, sizes),
            **{kind: _Tables(folder / kind, seed, sizes, _row, kind) for kind in ("csv", "jsonl")},
            "export": _Export(folder / "export", seed, [8_000_000], _row, "csv"),
            "parquet": _Parquet(folder / "parquet", seed, sizes, _row, "parquet"),
        }
        self.lakes = {
            "delta": Delta(folder / "delta", folder / "parquet"),
            "iceberg": Iceberg(folder / "iceberg", folder / "parquet"),
        }
        for code in range(_EDITIONS):
            flags = f"-DCODE={code}", "-pthread", "-o", folder / f"sums{code}"
            subprocess.run(["cc", *flags, Path(__file__).with_name("sums.c")], check=True)
        self._write(0, 0)
        self.check_out()

    def edit_input(self, kind):
        corpus = self.inputs[kind]
        corpus.edit()
        while sum(map(len, corpus.texts())) * corpus.unit < 20_000:
            corpus.add(None, None)

    @contextlib.contextmanager
    def mapping(self, kind):
        """Gives a function that edits an input through mmap, or with no `kind` the job's data."""
        corpus = self.inputs.get(kind)
        name = corpus.plain_file() if corpus else "data"

        def store_data():
            self.data = (self.data + 1) % _EDITIONS
            self.tag = b"%d%d" % (self.code, self.data)
            view[:1] = b"%d" % self.data

        with (
            open((corpus or self).folder / name, "r+b") as file,
            mmap.mmap(file.fileno(), 0) as view,
        ):
            yield (lambda: corpus.store(name, view)) if corpus else store_data

    def check_out(self):
        """As CI does, it sets a variable that counts only for a job that names it."""
        os.environ["GITHUB_SHA"] = self.commit = f"commit{self._rng.randrange(_EDITIONS)}"

    def edit_job(self):
        """Earlier editions come back, as they do when a change is reverted."""
        edition = self._rng.randrange(_EDITIONS)
        self._write(*self._rng.choice([(edition, self.data), (self.code, edition)]))

    def _write(self, code, data):
        """Each job has `code` in its source, and finds `data` in a file that it opens."""
        self.code, self.data = code, data
        self.tag = b"%d%d" % (code, data)
        (self.folder / "next").symlink_to(f"sums{code}")
        os.replace(self.folder / "next", self.folder / "sums")
        tag = f'BEGIN {{ getline tag < "data"; tag = "{code}" tag }}\n'
        for name, source in {
            "data": f"{data}\n",
            "words.awk": tag + '{ for (i = 1; i <= NF; i++) print tag $i "\\t1" }',
            "lines.awk": tag + '{ print tag " " $0 }',
            "helper.py": f"def tag():\n    return b'{code}' + open('data', 'rb').read().strip()\n",
        }.items():
            if not (path := self.folder / name).exists() or path.read_text() != source:
                path.write_text(source)
