"""Answers as JSON Lines, to export and import. `docs/formats.md` describes the file."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from refold import _core
from refold.answers.folders import Keyed
from refold.answers.log import PendingLog, Visit
from refold.errors import RefoldError
from refold.machine import data_folder, data_folder_errors

_VERSION = 1
_MARK = "refold_answers"
_BATCH_BYTES = 4 << 20


def export(keyed: Keyed, each: Callable[[Visit], None], write: Callable[[bytes], object]) -> None:
    write(_line({_MARK: _VERSION, **keyed._asdict()}))
    each(lambda question, answer: write(_pair(question, answer)))


def set_aside(
    keyed: Keyed, each: Callable[[Visit], None], rest: Iterable[tuple[bytes | None, bytes | None]]
) -> str:
    """Save answers that may not be kept. `rest` are unpaired. Gives the file's path."""
    folder = os.path.join(data_folder(), "withdrawn")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    path = os.path.join(folder, time.strftime(f"%Y%m%d-%H%M%S-{os.urandom(3).hex()}.jsonl"))
    with open(path, "xb") as file:
        export(keyed, each, file.write)
        file.writelines(_pair(*pair) for pair in rest)
    return path


def text_of(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _pair(question: bytes | None, answer: bytes | None) -> bytes:
    texts = (None if data is None else text_of(data) for data in (question, answer))
    return _line(dict(zip(("input", "output"), texts, strict=True)))


def _line(fields: dict[str, Any]) -> bytes:
    # A byte that is not UTF-8 is a lone surrogate here, which this writes as JSON's escape.
    return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def import_(
    file: IO[bytes], name: str, key: str | None, warn: Callable[[str], None]
) -> tuple[int, int]:
    """Add a file's answers, under `key` if one is given. Those already kept stay as they are.

    Gives how many were added and how many were known. A faulty file adds none.
    """
    added = known = 0
    with data_folder_errors(), contextlib.ExitStack() as stack:
        opened: dict[Keyed, tuple[_core.AnswerIndex, PendingLog]] = {}
        try:
            for keyed, pairs in _batches(file, name, key):
                if keyed not in opened:
                    answers = stack.enter_context(contextlib.closing(keyed.open(warn)))
                    answers.describe(**keyed._asdict())
                    pending = stack.enter_context(contextlib.closing(answers.begin()))
                    opened[keyed] = answers.index, pending
                index, pending = opened[keyed]
                if new := {q: answer for q, answer in pairs if index.get(q) is None}:
                    pending.add(list(new), list(new.values()))
                added, known = added + len(new), known + len(pairs) - len(new)
        except RefoldError:
            for _, pending in opened.values():
                pending.cut(0)
            raise
    return added, known


def _batches(
    file: IO[bytes], name: str, key: str | None
) -> Iterator[tuple[Keyed, list[tuple[bytes, bytes]]]]:
    keyed: Keyed | None = None
    pairs: list[tuple[bytes, bytes]] = []
    size = 0
    for number, line in enumerate(file, start=1):
        try:
            fields = json.loads(line) if line.strip() else None
            starts = isinstance(fields, dict) and _MARK in fields
            if keyed and pairs and (starts or size > _BATCH_BYTES):
                yield keyed, pairs
                pairs, size = [], 0
            if starts or (fields is not None and not keyed):
                keyed = _keyed(fields, key)
            elif keyed and fields is not None:
                pairs += _entry(fields, keyed)
                size += len(line)
        except (ValueError, RecursionError) as error:
            problem = "it is not JSON" if isinstance(error, json.JSONDecodeError) else error
            raise RefoldError(f"{name}, line {number}: {problem}. Nothing was imported.") from None
    if not keyed:
        raise RefoldError(f"{name} is empty")
    if pairs:
        yield keyed, pairs


def _keyed(fields: Any, key: str | None) -> Keyed:
    if not isinstance(fields, dict) or _MARK not in fields or not (keyed := Keyed.of(fields)):
        raise ValueError("it is not the line that `refold keys export` starts with")
    if fields[_MARK] != _VERSION:
        raise ValueError("a newer refold wrote this file")
    if not (key or keyed.key):
        raise ValueError("these answers had no key, so name one with --key")
    return keyed._replace(key=key or keyed.key)


def _entry(fields: Any, keyed: Keyed) -> list[tuple[bytes, bytes]]:
    match fields:
        case {"input": str(question), "output": str(answer)}:
            if keyed.header is None and "\n" in question + answer:
                raise ValueError("its input or output is more than one line")
            return [(_bytes(question), _bytes(answer))]
        case {"input": str(), "output": None}:
            return []
        case {"input": None}:
            raise ValueError("this output has no input, so those above it may be shifted")
    raise ValueError('it needs an "input" and an "output", both strings')


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
