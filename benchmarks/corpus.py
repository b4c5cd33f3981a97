"""Real text: a dictionary, then the Linux kernel's C files and manuals."""

import gzip
import sys
import tarfile
from pathlib import Path

SIZE = 420_000_000
_DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")


def load(work: Path) -> tuple[bytes, bytes]:
    """About `SIZE` bytes, and a quarter as much that follows them."""
    saved = work / "corpus"
    if not saved.exists():
        saved.write_bytes(_gather(SIZE * 13 // 10))
    text = saved.read_bytes()
    first = whole_lines(text, SIZE)
    return first, whole_lines(text[len(first) :], SIZE // 4)


def whole_lines(text: bytes, size: int) -> bytes:
    return text[: text.index(b"\n", size - 1) + 1]


def _gather(size: int) -> bytes:
    kernels = sorted(Path("/usr/src").glob("linux-source-*.tar.xz"))
    if not kernels or not _DICTIONARY.exists():
        sys.exit("The benchmarks need Debian's packages linux-source and dict-gcide.")
    parts = [gzip.decompress(_DICTIONARY.read_bytes())]
    size -= len(parts[0])
    with tarfile.open(kernels[-1]) as archive:
        for member in archive:
            wanted = member.isfile() and member.name.endswith((".c", ".rst"))
            if wanted and (file := archive.extractfile(member)):
                parts.append(file.read())
                if (size := size - member.size) <= 0:
                    break
    return b"".join(parts)
