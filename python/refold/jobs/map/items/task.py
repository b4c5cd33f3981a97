"""One call of the user's function on a batch, in a worker or in this process."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from refold import text
from refold.errors import RefoldError
from refold.functions import values
from refold.functions.shipment import ShipmentMember


def answers_to(function: Callable[[list[Any]], Any], batch: Sequence[object]) -> list[Any]:
    given = function(list(batch))
    is_table = hasattr(given, "columns")
    if (
        is_table
        or isinstance(given, str | bytes | Mapping | set)
        or not isinstance(given, Iterable)
    ):
        raise RefoldError(
            f"the function returned {type(given).__name__}, and must return a list.\n"
            "It gets a list of items, and gives one answer for each, in order."
        )
    if len(answers := list(given)) != len(batch):
        raise RefoldError(
            f"the function gave {text.counted(len(answers), 'answer')} for "
            f"{text.counted(len(batch), 'item')}. None of that batch is kept."
        )
    return answers


def answer_batch(function: ShipmentMember, batch: bytes) -> bytes:
    """The function is loaded first, since it brings the classes of the items."""
    return values.dumps(answers_to(function.kept(), pickle.loads(batch)))
