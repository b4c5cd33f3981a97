"""Finds a run's input files. `--watch` looks at each pattern from here on."""

import functools
import os
from collections.abc import Sequence

from refold.errors import RefoldError, UsageError
from refold.inputs.paths import Selection, SubfolderError
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.run.overwrite import Target, address_of
from refold.watch.watchlist import Watchlist


class Listing:
    """The lister of one run's inputs. That of a run from scratch repeats what the `first` found."""

    def __init__(self, places: Places, watched: Watchlist, first: "Listing | None" = None) -> None:
        self._places, self._watched, self._first = places, watched, first
        self._latest: dict[tuple[str, ...], list[Found]] = {}

    def select(self, selection: Selection) -> list[Found]:
        if self._first and selection.patterns in self._first._latest:
            return self._first._latest[selection.patterns]
        for pattern in selection.patterns:
            alone = selection._replace(patterns=(pattern,))
            files = functools.partial(alone.files, self._places)
            self._watched.add_input(pattern, self._places, files)
        self._latest[selection.patterns] = selection.files(self._places)
        return self._latest[selection.patterns]

    def flat(
        self, pattern: str, own: tuple[str, ...], hidden: tuple[str, ...] = (".",)
    ) -> list[Found]:
        """A folder stands for its files, and must hold no others. `own` paths are passed over."""
        try:
            return self.select(Selection((pattern,), hidden=hidden, own=own))
        except SubfolderError as error:
            deeper = os.path.join(pattern, "**")
            raise RefoldError(f"{error}\nFor subfolders too, name '{deeper}'.") from None

    def beside(self, target: Target | None, pattern: str, own: Sequence[str]) -> list[Found]:
        """As `flat`, for a job that writes `target`, which is left out."""
        found = self.flat(pattern, tuple(p for p in own if not (target and p == target.path)))
        if [one.path for one in found] == [pattern] and address_of(pattern) in own:
            raise UsageError(f"{pattern} is both an input and an output. Name another output.")
        kept = target.without(found, pattern) if target else found
        if target and len(kept) < len(found):
            self._watched.ignore(one.path for one in {*found} - {*kept})
            if not kept and not os.path.isdir(pattern):
                raise target.only_match(pattern)
        return kept
