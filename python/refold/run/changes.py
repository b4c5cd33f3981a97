"""How the input differs from that of a job's last run, in the user's terms."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold import text
from refold.inputs.source import Source, codec_of

# For each path, the name of its content.
Contents = Mapping[str, str]


def contents(sources: Sequence[Source]) -> Contents:
    return {source.path: source.content for source in sources}


class Changes(NamedTuple):
    edited: Sequence[str] = ()
    new: Sequence[str] = ()
    # The content of these stood under another path.
    renamed: Sequence[str] = ()
    left: Sequence[str] = ()
    # Parts of the job itself.
    code: Sequence[str] = ()

    @classmethod
    def between(cls, before: Contents, now: Contents) -> "Changes":
        gone = {content for path, content in before.items() if now.get(path) != content}
        differing = [path for path, content in now.items() if before.get(path) != content]
        renamed = [path for path in differing if now[path] in gone]
        moved = {now[path] for path in renamed}
        return cls(
            edited=[path for path in differing if path in before and now[path] not in gone],
            new=[path for path in differing if path not in before and now[path] not in gone],
            renamed=renamed,
            left=[path for path in before if path not in now and before[path] not in moved],
        )

    def reasons(self) -> list[str]:
        kinds = (
            (self.code, "{} changed"),
            (self.edited, "{} changed"),
            (self.new, "{} joined the input"),
            (self.renamed, "{} had another path last time"),
            (self.left, "{} left the input"),
        )
        return [sentence.format(text.some(paths)) for paths, sentence in kinds if paths]


def twins(now: Contents) -> list[str]:
    """Files that are there both plain and compressed, as they are halfway through a rotation."""
    packed = ((os.path.splitext(path)[0], path) for path in now if codec_of(path))
    return [f"{plain} and {path}" for plain, path in packed if now.get(plain) == now[path]]
