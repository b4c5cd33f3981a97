"""Under `--snapshot`, refuses what would have DuckDB read a local file in a stored one's place."""

import os
import re
from collections.abc import Sequence, Set

from refold.errors import UsageError
from refold.inputs.places import Places
from refold.jobs.sql.statements import Statement, Token
from refold.jobs.sql.tables.reference import READERS, reader_of

_READS = re.compile(r"read_\w+|parquet_\w+|\w+_scan|glob|sniff_csv|st_read\w*|query_table")


def refuse_reads(tokens: Sequence[Token], known: Set[str] | None, places: Places) -> None:
    """Calls of the `known` functions, and paths with a known ending, are yet to be looked after.

    With None they have been, and no file table must be left.
    """
    for at, token in enumerate(tokens[:-1] if places.snapshot else ()):
        after, word = tokens[at + 1], token.word
        reads = word in READERS if known is None else word not in known and _READS.fullmatch(word)
        if reads and after.text == "(":
            _require_local(token.word, tokens[at + 2 :], places)
        elif token.word in ("from", "join"):
            path = after.string or "".join(later.text for later in tokens[at + 1 : at + 4])
            is_file = "." in path and os.path.isfile(path) and places.is_in_snapshot(path)
            if is_file and (known is None or not reader_of(path)):
                raise _refusal(f"this use of {path}")


def refuse_loads(statement: Statement, places: Places) -> None:
    first, words = statement.tokens[0].word, [token.word for token in statement.tokens]
    is_load = first == "copy" and "from" in words and not {"to", "database"} & {*words}
    if places.snapshot and (is_load or first == "import"):
        start = words.index("from") + 1 if is_load else 2
        _require_local(first.upper(), statement.tokens[start:], places)


def _require_local(what: str, rest: Sequence[Token], places: Places) -> None:
    """`rest` starts with a path, or with a list of them."""
    texts = [token.text for token in rest]
    given = rest[1 : texts.index("]") : 2] if texts[:1] == ["["] else rest[:1]
    if any(token.string is None or places.is_in_snapshot(token.string) for token in given):
        raise _refusal(f"this {what}")


def _refusal(what: str) -> UsageError:
    return UsageError(
        f"DuckDB would carry out {what} on local files, not on the snapshot's.\n"
        "Name an absolute path, or run the script in a folder of `refold snapshot mount`."
    )
