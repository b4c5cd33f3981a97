"""The word count's first run beside its peers, and its reruns."""

from statistics import median

from benchmarks import corpus, harness
from benchmarks.harness import CACHE, WORK, Row

_ROUNDS = 5


def measure(text: bytes, more: bytes) -> list[Row]:
    edits = {
        "one line inserted at the top": b"one new line at the very top\n" + text,
        "5% appended": text + corpus.whole_lines(more, len(text) // 20),
        "25% appended": text + more,
    }
    firsts, baselines = [], []
    reruns: dict[str, list[float]] = {case: [] for case in edits}
    for _ in range(_ROUNDS):
        firsts.append(harness.first_run(text))
        cache_size = sum(path.stat().st_blocks * 512 for path in CACHE.rglob("*"))
        baselines.append(harness.baseline())
        harness.require_answer(WORK / "baseline")
        for case, edited in edits.items():
            reruns[case].append(harness.rerun(edited))
    harness.baseline()
    harness.require_answer(WORK / "baseline")
    harness.rerun(text)
    hadoop = harness.hadoop()
    harness.require_answer(WORK / "hadoop" / "part-00000")

    first = median(firsts)
    ratios = [ours / theirs for ours, theirs in zip(firsts, baselines, strict=True)]
    rows = [
        Row("GNU parallel, the baseline", f"{median(baselines):.1f} s"),
        Row("Hadoop in local mode", f"{hadoop:.0f} s, {hadoop / first:.1f}× refold's first run"),
        Row("first run", f"{first:.1f} s, {harness.spread(ratios, '.2f')} the baseline's time"),
    ]
    for case in edits:
        gains = [whole / part for whole, part in zip(firsts, reruns[case], strict=True)]
        gain = harness.spread(gains, ".1f")
        measured = f"{median(reruns[case]):.2f} s, {gain} faster than the first run"
        rows.append(Row(case, measured))
    share = cache_size / len(text)
    return [
        *rows,
        harness.idle_row("nothing changed"),
        Row("cache size", f"{cache_size / 1e6:.0f} MB, {share:.1%} of the input"),
    ]
