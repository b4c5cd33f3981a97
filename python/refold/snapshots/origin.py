"""The host and the folder that a snapshot was taken of. Only those of one origin are a series."""

import os
from typing import NamedTuple

_ANY = "*"


class Origin(NamedTuple):
    """A host and a folder."""

    host: str
    folder: str

    def __str__(self) -> str:
        return f"{self.host}:{self.folder}"

    def as_named_by(self, given: str | None) -> "Origin | None":
        """This origin, with a `*` where `given` has one, or None if `given` names another.

        `given` is `FOLDER` or `HOST:FOLDER`. Origins that come out equal count as one.
        """
        if given == _ANY:
            return Origin(_ANY, _ANY)
        if given is None or self._has_folder(given):
            return self
        host, _, folder = given.partition(":")
        if host in (self.host, _ANY) and (folder == _ANY or self._has_folder(folder)):
            return Origin(host, folder if folder == _ANY else self.folder)
        return None

    def _has_folder(self, given: str) -> bool:
        spelt = os.path.expanduser(given)
        return bool(given) and self.folder in (os.path.normpath(spelt), os.path.realpath(spelt))
