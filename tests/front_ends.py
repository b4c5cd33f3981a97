"""Jobs for each front end that reads splits, with the answers that plain Python gives."""

import functools
from collections import Counter
from collections.abc import Callable
from operator import add
from typing import NamedTuple

import refold
from edits import Corpus, Records
from project import HIDE_PATHS, MAP_ONLY, SUM, WORD_COUNT, WORDS, counted, echoed, word_counts
from refold.spark import SparkContext


class Job(NamedTuple):
    """A job on one front end."""

    # From a shell, a pattern and the keywords of `refold.fold`, to the answer and the report.
    run: Callable
    # From the contents of the files, to the answer.
    expected: Callable
    # From a folder, a seed and the sizes of the files, to the input.
    corpus: Callable = Corpus
    # Whether content that moves to another file is reused.
    ignores_paths: bool = False


def _flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def _lines(texts):
    return [line for text in texts for line in text.splitlines()]


def _stream(*flags):
    def run(shell, pattern, options):
        done = shell.stream(*flags, *_flags(options), input=pattern)
        return done.output, done.report

    return run


def _grep(shell, pattern, options):
    done = shell.map(pattern, *_flags(options), "--allow-exit", "1", "--", "grep", "w1")
    return done.output.splitlines(), done.report


def _fold(map, merge):
    def run(shell, pattern, options):
        done = refold.fold(pattern, map, merge, cache_dir=shell.cache, **options)
        return done.value, done.report

    return run


def words(data):
    return Counter(data.split())


def update(left, right):
    """A merge may change its arguments."""
    left.update(right)
    right.clear()
    return left


def _ends(data):
    """With `_outer`, each word's first and last line: associative, and not commutative."""
    found = {}
    for line in data.splitlines():
        for word in line.split():
            found[word] = found.get(word, [line])[0], line
    return found


def _outer(left, right):
    return left | {word: (left.get(word, pair)[0], pair[1]) for word, pair in right.items()}


def _spark(script):
    def run(shell, pattern, options):
        with SparkContext(cache_dir=shell.cache, **options) as context:
            each = context.textFile(pattern, use_unicode=False).flatMap(bytes.split)
            return script(each.map(lambda word: (word, 1)).reduceByKey(add)), context.report

    return run


def _by_class(counts):
    classes = counts.context.parallelize([(b"w%x" % n, n % 7) for n in range(3000)], 2)
    groups = counts.join(classes).map(lambda pair: pair[1][::-1]).groupByKey()
    return groups.mapValues(sum).sortByKey(False).collect()


def _plainly_by_class(*texts):
    found = word_counts(*texts)
    return [(c, sum(found[b"w%x" % n] for n in range(c, 3000, 7))) for c in reversed(range(7))]


def _row(rng):
    note = "two\nlines, " + rng.randbytes(190).hex()
    return {"k": rng.randrange(9), "v": rng.randrange(1000), "note": note}


def _sql(shell, pattern, options):
    query = f"SELECT k, sum(v), count(*) FROM read_csv('{pattern}') GROUP BY k ORDER BY k"
    done = refold.sql(query, cache_dir=shell.cache, **options)
    return done.value.fetchall(), done.report


def _sums(*tables):
    groups = ([row["v"] for rows in tables for row in rows if row["k"] == k] for k in range(9))
    return [(k, sum(values), len(values)) for k, values in enumerate(groups) if values]


JOBS = {
    "stream": Job(_stream(*WORD_COUNT), counted),
    "stream, no combiner": Job(_stream("-mapper", WORDS, "-reducer", SUM), counted),
    "stream, paths hidden": Job(_stream(*WORD_COUNT, *HIDE_PATHS), counted, ignores_paths=True),
    "stream, map only": Job(_stream(*MAP_ONLY), echoed),
    "stream, map only, paths hidden": Job(
        _stream(*MAP_ONLY, *HIDE_PATHS), echoed, ignores_paths=True
    ),
    "map": Job(
        _grep, lambda *texts: [one for one in _lines(texts) if b"w1" in one], ignores_paths=True
    ),
    "fold": Job(_fold(words, update), word_counts),
    "fold, in order": Job(_fold(_ends, _outer), lambda *texts: _ends(b"\n".join(texts))),
    "fold, growing": Job(_fold(bytes.split, add), lambda *texts: b"\n".join(texts).split()),
    "spark": Job(_spark(lambda counts: counts.collectAsMap()), word_counts),
    "spark, three stages": Job(_spark(_by_class), _plainly_by_class),
    "sql": Job(_sql, _sums, functools.partial(Records, make_row=_row, ending="csv")),
}
