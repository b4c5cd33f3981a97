"""Spark's settings. Few mean anything without a cluster, so they are mostly just kept."""

from collections.abc import Iterable
from typing import Self


class SparkConf:
    """PySpark's settings."""

    def __init__(self, loadDefaults: bool = True) -> None:
        self._settings: dict[str, str] = {}

    def set(self, key: str, value: object) -> Self:
        self._settings[key] = str(value)
        return self

    def setIfMissing(self, key: str, value: object) -> Self:
        return self if self.contains(key) else self.set(key, value)

    def setAll(self, pairs: Iterable[tuple[str, object]]) -> Self:
        self._settings.update((key, str(value)) for key, value in pairs)
        return self

    def setMaster(self, value: str) -> Self:
        return self.set("spark.master", value)

    def setAppName(self, value: str) -> Self:
        return self.set("spark.app.name", value)

    def setSparkHome(self, value: str) -> Self:
        return self.set("spark.home", value)

    def setExecutorEnv(
        self, key: str | None = None, value: object = None, pairs: Iterable[tuple[str, object]] = ()
    ) -> Self:
        given = [(key, value)] if key else pairs
        return self.setAll((f"{EXECUTOR_VARIABLE}{name}", one) for name, one in given)

    def get(self, key: str, defaultValue: str | None = None) -> str | None:
        return self._settings.get(key, defaultValue)

    def getAll(self) -> list[tuple[str, str]]:
        return list(self._settings.items())

    def contains(self, key: str) -> bool:
        return key in self._settings

    def toDebugString(self) -> str:
        return "\n".join(f"{key}={value}" for key, value in self._settings.items())


EXECUTOR_VARIABLE = "spark.executorEnv."


class StorageLevel:
    """PySpark's storage levels. All are the same: what is kept lies in the cache."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    NONE = DISK_ONLY = DISK_ONLY_2 = DISK_ONLY_3 = MEMORY_ONLY = MEMORY_ONLY_2 = OFF_HEAP = "cache"
    MEMORY_AND_DISK = MEMORY_AND_DISK_2 = MEMORY_AND_DISK_DESER = "cache"
