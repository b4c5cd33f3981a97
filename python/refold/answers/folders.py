"""Where keyed answers lie: one folder for each key, command and header."""

import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from refold import _core
from refold.answers.log import Answers, IsStale, read_about
from refold.cache.scratch import remove_if_abandoned
from refold.errors import RefoldError
from refold.machine import data_folder, data_folder_errors


def keys_folder() -> str:
    return os.path.join(data_folder(), "keys")


class Keyed(NamedTuple):
    """All that keyed answers depend on, beside their questions."""

    key: str
    command: tuple[str, ...]
    header: str | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Keyed | None":
        match fields:
            case {"key": str(key), "command": [*words], "header": None | str() as header} if all(
                isinstance(word, str) for word in words
            ):
                return cls(key, tuple(words), header)
        return None

    @property
    def folder(self) -> str:
        return os.path.join(keys_folder(), _core.digest(json.dumps(self).encode())[:16].hex())

    def open(self, warn: Callable[[str], None], is_stale: IsStale | None = None) -> Answers:
        with data_folder_errors():
            answers = Answers(self.folder, is_durable=True, is_stale=is_stale)
        if answers.is_damaged:
            warn(
                f"some answers under the key {self.key} in {self.folder} are damaged, and left out"
            )
        return answers

    def remove(self) -> None:
        remove_if_abandoned(self.folder)
        if os.path.exists(self.folder):
            raise RefoldError(f"cannot remove {self.folder}: a run is using it, or it is read-only")


def listed(warn: Callable[[str], None]) -> list[Keyed]:
    found = []
    with data_folder_errors():
        for name in os.listdir(keys_folder()) if os.path.exists(keys_folder()) else ():
            folder = os.path.join(keys_folder(), name)
            if keyed := Keyed.of(read_about(folder)):
                found.append(keyed)
            elif os.path.exists(os.path.join(folder, "answers")):
                warn(f"{folder} does not say which key it is. The next run of its job mends that.")
    return sorted(found, key=json.dumps)


def named(key: str, warn: Callable[[str], None]) -> list[Keyed]:
    if not (found := [keyed for keyed in listed(warn) if keyed.key == key]):
        raise RefoldError(f"there is no key {key} in {data_folder()}. See `refold keys list`.")
    return found
