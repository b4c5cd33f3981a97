"""Hadoop's `-D` properties: their old names, and which are obeyed, ignored or refused."""

from collections.abc import Sequence

from refold.errors import UsageError

_RENAMED = {
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.output.value.groupfn.class": "mapreduce.job.output.group.comparator.class",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.input.dir.recursive": "mapreduce.input.fileinputformat.input.dir.recursive",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.input.pathFilter.class": "mapreduce.input.pathFilter.class",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.linerecordreader.maxlength": "mapreduce.input.linerecordreader.line.maxlength",
    "mapred.max.map.failures.percent": "mapreduce.map.failures.maxpercent",
    "mapred.max.reduce.failures.percent": "mapreduce.reduce.failures.maxpercent",
    "mapred.skip.map.max.skip.records": "mapreduce.map.skip.maxrecords",
    "mapred.skip.reduce.max.skip.groups": "mapreduce.reduce.skip.maxgroups",
    "mapred.cache.files": "mapreduce.job.cache.files",
    "mapred.cache.archives": "mapreduce.job.cache.archives",
    "fs.default.name": "fs.defaultFS",
}

# These would change the answer. Each maps to the one value that leaves it alone, if there is one.
_REFUSED = {
    "fs.defaultFS": "file:///",
    "io.compression.codecs": None,
    "mapred.combiner.class": None,
    "mapred.input.format.class": None,
    "mapred.mapper.class": None,
    "mapred.output.format.class": None,
    "mapred.reducer.class": None,
    "mapreduce.aggregate.max.num.unique.values": None,
    "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs": "false",
    "mapreduce.input.linerecordreader.line.maxlength": None,
    "mapreduce.input.pathFilter.class": None,
    "mapreduce.job.cache.archives": None,
    "mapreduce.job.cache.files": None,
    "mapreduce.job.combiner.group.comparator.class": None,
    "mapreduce.job.output.group.comparator.class": None,
    "mapreduce.map.failures.maxpercent": "0",
    "mapreduce.map.skip.maxrecords": "0",
    "mapreduce.output.fileoutputformat.compress": "false",
    "mapreduce.reduce.failures.maxpercent": "0",
    "mapreduce.reduce.skip.maxgroups": "0",
    "stream.io.identifier.resolver.class": None,
    "stream.map.input": "text",
    "stream.map.output": "text",
    "stream.map.streamprocessor": None,
    "stream.combine.streamprocessor": None,
    "stream.recordreader.class": None,
    "stream.reduce.input": "text",
    "stream.reduce.output": "text",
    "stream.reduce.streamprocessor": None,
    "textinputformat.record.delimiter": None,
    "tmparchives": None,
    "tmpfiles": None,
}
_ENVIRONMENT = ("mapred.child.env", "mapreduce.map.env", "mapreduce.reduce.env")
# A property tunes a cluster if its name starts with one of the first, or starts with `mapred` and
# holds one of the second. Any other may mean something to the job's own code.
_CLUSTER = ("yarn.", "dfs.", "fs.", "io.", "ipc.", "hadoop.")
_TUNING = """
    acl attempts buffer compress cpu java.opts job.maps job.name job.tags jobhistory jvm log.level
    map.tasks memory percent priority queue running shuffle slowstart sort speculative split
    timeout uber
""".split()  # noqa: SIM905


def _is_tuning(name: str) -> bool:
    if name.startswith(("mapred.", "mapreduce.")):
        return any(word in name for word in _TUNING)
    return name.startswith(_CLUSTER)


class Properties:
    """A job's properties, under their new names."""

    def __init__(self, definitions: Sequence[str]) -> None:
        self._values: dict[str, str] = {}
        self._obeyed: set[str] = set()
        for definition in definitions:
            given, equals, value = definition.partition("=")
            if not (given and equals):
                raise UsageError(f"-D takes NAME=VALUE, not {definition!r}")
            name = _RENAMED.get(given, given)
            if name.startswith(_ENVIRONMENT):
                raise UsageError(f"-D {given} is not supported. Use -cmdenv NAME=VALUE.")
            if name in _REFUSED and value.strip().lower() != _REFUSED[name]:
                raise UsageError(f"-D {definition} would change the answer, and is not supported")
            self._values[name] = value

    def define(self, name: str, value: str) -> None:
        self._obeyed.add(name)
        self._values[name] = value

    def text(self, name: str, default: str = "") -> str:
        self._obeyed.add(name)
        return self._values.get(name, default)

    def separator(self, name: str) -> bytes:
        if not (value := self.text(name, "\t")):
            raise UsageError(f"-D {name} must not be empty")
        return value.encode(errors="surrogateescape")

    def number(self, name: str, default: int, most: int = 1_000_000) -> int:
        return whole_number(self.text(name, str(default)), f"-D {name}", most)

    def flag(self, name: str, default: bool) -> bool:
        value = self.text(name, str(default)).strip().lower()
        if value not in ("true", "false"):
            raise UsageError(f"-D {name} must be true or false, not {value!r}")
        return value == "true"

    def environment(self) -> dict[str, str]:
        """What commands see of the properties: those obeyed so far, and any unknown ones.

        Tuning properties are left out, so that changing one costs nothing.
        """
        names = {name: name for name in self._values} | _RENAMED
        return {
            "".join(c if c.isascii() and c.isalnum() else "_" for c in spelt): self._values[name]
            for spelt, name in sorted(names.items())
            if name in self._values and (name in self._obeyed or not _is_tuning(name))
        }


def whole_number(value: str, setting: str, most: int) -> int:
    digits = value.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and int(digits) <= most):
        raise UsageError(f"{setting} must be a whole number from 0 to {most:,}, not {value!r}")
    return int(digits)
