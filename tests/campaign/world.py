"""The files that the jobs read, and the edits to them."""

import os
import random
import subprocess
from pathlib import Path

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


class _Texts(_Small, Corpus):
    pass


class _Tables(_Small, Records):
    unit = 60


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
        }
        for code in range(_EDITIONS):
            flags = f"-DCODE={code}", "-pthread", "-o", folder / f"sums{code}"
            subprocess.run(["cc", *flags, Path(__file__).with_name("sums.c")], check=True)
        self._write(0, 0)

    def edit_input(self, kind):
        corpus = self.inputs[kind]
        corpus.edit()
        while sum(map(len, corpus.texts())) * corpus.unit < 20_000:
            corpus.add(None, None)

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
