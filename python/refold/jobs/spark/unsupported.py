"""What is said when a script asks for more of Spark than RDDs."""

from refold.errors import RefoldError


class UnsupportedError(RefoldError, AttributeError):
    """`hasattr` must still work."""


def no_data_frames(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} needs Spark's DataFrames, and refold spark runs only RDDs.\n"
        "For tables use `refold sql`: refold sql \"select ... from 'data/*.csv' group by all\""
    )


def no_method(owner: str, name: str) -> UnsupportedError:
    return UnsupportedError(f"refold's {owner} has no {name}. docs/spark.md lists what it has.")
