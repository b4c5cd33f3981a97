"""What is said when a script asks for more of Spark than RDDs."""

from refold.errors import RefoldError


class SparkFeatureError(RefoldError, AttributeError):
    """A use of something that refold lacks. `hasattr` must still work."""


def no_data_frames(what: str) -> SparkFeatureError:
    return SparkFeatureError(
        f"{what} needs Spark's DataFrames, and refold spark runs only RDDs.\n"
        "For tables use `refold sql`: refold sql \"select ... from 'data/*.csv' group by all\""
    )


def no_method(owner: str, name: str) -> SparkFeatureError:
    return SparkFeatureError(f"refold's {owner} has no {name}. docs/spark.md lists what it has.")


class Jvm:
    """A stand-in for Java.

    Many scripts reach into Java just to quiet its logs. Anything else must not pass unseen.
    """

    def __init__(self, path: str = "_jvm") -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Jvm":
        if name.startswith("_"):
            raise AttributeError(name)
        return Jvm(f"{self._path}.{name}")

    def __call__(self, *_: object) -> "Jvm":
        if ".log4j." not in self._path:
            raise SparkFeatureError(f"the script calls {self._path}, and refold runs no Java")
        return self
