"""`refold keys`."""

import argparse
import contextlib
import os
import shlex
import sys
import time
from collections.abc import Callable
from typing import Any

from refold import machine, text
from refold.cli import job, tables
from refold.errors import RefoldError, UsageError

_ACTIONS = {
    "list": ("show each key with its command and its answers", "refold keys list"),
    "export": ("write a key's answers as JSON Lines", "refold keys export labels-v1 -o kept.jsonl"),
    "import": ("add the answers in an exported file", "refold keys import kept.jsonl"),
    "remove": ("delete a key's answers for good", "refold keys remove labels-v1"),
}


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    description = "Look after the answers kept under a --key. They lie in REFOLD_DATA_DIR, if set."
    parser = add_parser("keys", help="look after answers kept under a key", description=description)
    actions = job.add_actions(parser, _ACTIONS)
    for name, run in zip(_ACTIONS, (_list, _export, _import, _remove), strict=True):
        actions[name].set_defaults(run=run)
    actions["list"].add_argument("--json", action="store_true", help="print JSON")
    add = actions["export"].add_argument
    add("key", metavar="NAME", help="the key")
    job.add_output(add)
    add = actions["import"].add_argument
    add("file", metavar="FILE", nargs="?", default="-", help="default: standard input")
    add("--key", metavar="NAME", help="keep them under this key, not the file's own")
    add = actions["remove"].add_argument
    add("keys", metavar="NAME", nargs="+", help="the keys")
    add("--yes", action="store_true", help="do not ask, even on a terminal")


def _list(arguments: argparse.Namespace) -> None:
    from refold.answers import folders

    found: list[dict[str, Any]] = []
    for keyed in folders.listed(job.warn):
        with contextlib.closing(keyed.open(job.warn)) as answers:
            count = max(0, answers.index.count() - (keyed.header is not None))
            figures = {"answers": count, "size": answers.size(), "folder": keyed.folder}
            found.append(keyed._asdict() | figures | {"changed": os.path.getmtime(keyed.folder)})
    if arguments.json:
        return tables.print_json(found)
    if not found:
        return print(f"there are no keys in {text.printable(machine.data_folder())}")
    rows = [
        (
            one["key"],
            f"{one['answers']:,}",
            text.size(one["size"]),
            text.ago(time.time() - one["changed"]),
            shlex.join(one["command"]),
        )
        for one in found
    ]
    return tables.print_table(("key", "answers", "size", "changed", "command"), rows, right=[1, 2])


def _export(arguments: argparse.Namespace) -> None:
    from refold.answers import exchange, folders
    from refold.run.output import standard_output, writing

    found = folders.named(arguments.key, job.warn)
    with writing(arguments.output, standard_output()) as sink:
        for keyed in found:
            with contextlib.closing(keyed.open(job.warn)) as answers:
                exchange.export(keyed, answers.each, sink.write)


def _import(arguments: argparse.Namespace) -> None:
    from refold.answers import exchange

    name = "standard input" if arguments.file == "-" else arguments.file
    try:
        with open(0 if arguments.file == "-" else arguments.file, "rb") as file:
            added, known = exchange.import_(file, name, arguments.key, job.warn)
    except OSError as error:
        raise RefoldError(f"cannot read {name}: {error.strerror}") from None
    kept = f"; {text.counted(known, 'line')} already had one, which stays" if known else ""
    print(f"imported {text.counted(added, 'answer')}{kept}")


def _remove(arguments: argparse.Namespace) -> None:
    from refold.answers import folders

    found = [keyed for key in arguments.keys for keyed in folders.named(key, job.warn)]
    names = text.printable(", ".join(arguments.keys))
    if sys.stdin.isatty() and not arguments.yes:
        print(f"Delete the answers under {names} for good? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UsageError("nothing was removed")
    for keyed in found:
        keyed.remove()
    print(f"removed {names}")
