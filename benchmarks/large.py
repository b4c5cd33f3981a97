"""Memory, and a run with nothing to do, on one file ten times as large."""

import string

from benchmarks import harness
from benchmarks.harness import CACHE, INPUT, OUTPUT, WORK, Row


def measure(text: bytes, _more: bytes) -> list[Row]:
    # Each copy has its letters shifted, since equal stretches would be computed only once.
    with INPUT.open("wb") as file:
        for shift in range(10):
            lower = (string.ascii_lowercase[shift:] + string.ascii_lowercase[:shift]).encode()
            file.write(
                text.translate(
                    bytes.maketrans(string.ascii_letters.encode(), lower + lower.upper())
                )
            )
    size = INPUT.stat().st_size
    rows = []
    for combiner in (False, True):
        harness.remove(CACHE)
        seconds, peak, _ = harness.refold(combiner, watch_memory=True)
        case = f"memory on {size / 1e9:.1f} GB, {'with' if combiner else 'without'} a combiner"
        rows.append(Row(case, f"{peak / 1e6:.0f} MB, in a run of {seconds:.0f} s"))
        if combiner:
            harness.require_answer(WORK / "uncombined")
        else:
            (WORK / "uncombined").write_bytes((OUTPUT / "part-00000").read_bytes())
    rows.append(harness.idle_row(f"nothing changed in {size / 1e9:.1f} GB"))
    INPUT.unlink()
    return rows
