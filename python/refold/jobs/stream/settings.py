"""From Hadoop Streaming's flags to what the job does. Whatever cannot be honoured is refused."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from refold.errors import UsageError
from refold.jobs.stream import key_fields
from refold.jobs.stream.key_fields import KeyFields, KeySpec
from refold.jobs.stream.properties import Properties, whole_number
from refold.s3.url import is_s3

RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"
HIDE_PATHS = (
    "-D stream.map.input.ignoreKey=true "
    "-inputformat org.apache.hadoop.mapred.lib.CombineTextInputFormat"
)
_MOST_REDUCERS = 100_000

# A separator, and how many fields make the key.
Layout = tuple[bytes, int]
Argv = tuple[str, ...]


class Flags(NamedTuple):
    """The flags as the user gave them."""

    inputs: Sequence[str]
    output: str
    mapper: str
    combiner: str | None = None
    reducer: str | None = None
    reduces: str | None = None
    partitioner: str | None = None
    input_format: str | None = None
    output_format: str | None = None
    lazy_output: bool = False
    files: Sequence[str] = ()
    variables: Sequence[str] = ()
    properties: Sequence[str] = ()


class CommandSettings(NamedTuple):
    """What every command of the job gets, and how its end is judged."""

    variables: tuple[tuple[str, str], ...]
    # Each name in the working folder, with the path of the file that it stands for.
    shipped: tuple[tuple[str, str], ...]
    exit_is_failure: bool
    reporter_prefix: bytes


class MapSide(NamedTuple):
    """All that a map result depends on, beside the surroundings."""

    mapper: Argv
    combiner: Argv | None
    aggregate: bool
    sees_paths: bool
    layout: Layout
    comparator: KeyFields | None
    combiner_separator: bytes
    combiner_layout: Layout
    # Set in a job with no reducer, whose map results are lines of the output.
    output_separator: bytes | None


class ReduceSide(NamedTuple):
    """All that a part file depends on, beside the map results."""

    # None for the identity reducer and for `aggregate`.
    reducer: Argv | None
    partitions: int
    partitioner: KeyFields | None
    input_separator: bytes
    layout: Layout
    output_separator: bytes


class StreamSettings(NamedTuple):
    """A Hadoop Streaming job, as refold runs it."""

    inputs: tuple[str, ...]
    recursive: bool
    # Hadoop promises a mapper all of a file up to this size.
    min_split: int
    output: str
    lazy_output: bool
    surroundings: CommandSettings
    map: MapSide
    reduce: ReduceSide


def settings(flags: Flags) -> StreamSettings:
    properties = Properties(flags.properties)
    if flags.output_format:
        _java_class("-outputformat", flags.output_format, "TextOutputFormat")
    reduce = _reduce_side(flags, properties)
    map_side = _map_side(flags, properties, reduce)
    recursive = properties.flag(RECURSIVE, False)
    min_split = properties.number("mapreduce.input.fileinputformat.split.minsize", 0, 2**63 - 1)
    surroundings = _surroundings(flags, properties)
    paths = (path for given in flags.inputs for path in _split_list(given))
    inputs = tuple(path if is_s3(path) else _local(path) for path in paths)
    output = _local(flags.output)
    return StreamSettings(
        inputs, recursive, min_split, output, flags.lazy_output, surroundings, map_side, reduce
    )


def _map_side(flags: Flags, properties: Properties, reduce: ReduceSide) -> MapSide:
    formats = "TextInputFormat", "CombineTextInputFormat"
    sees_paths = (
        _java_class("-inputformat", flags.input_format or formats[0], *formats) == formats[0]
    )
    if not properties.flag("stream.map.input.ignoreKey", sees_paths):
        raise UsageError(
            "the mapper would get each line's byte offset, which is not supported: an insert "
            "changes every later one.\nAdd -D stream.map.input.ignoreKey=true."
        )
    layout = (
        properties.separator("stream.map.output.field.separator"),
        properties.number("stream.num.map.output.key.fields", 1),
    )
    # Hadoop reads a combiner's output as it reads a reducer's, which cuts a key of several fields
    # short unless told otherwise. With one separator throughout, the text is the same either way.
    alike = layout[0] == reduce.input_separator == reduce.layout[0]
    reduces = reduce.partitions > 0
    aggregate = reduces and (flags.reducer or "").lower() == "aggregate"
    combines = reduces and not aggregate and flags.combiner is not None
    return MapSide(
        mapper=_command("-mapper", flags.mapper),
        combiner=_reducing_command("-combiner", flags.combiner) if combines else None,
        aggregate=aggregate,
        sees_paths=sees_paths,
        layout=layout,
        comparator=_comparator(properties),
        combiner_separator=reduce.input_separator,
        combiner_layout=layout if alike else reduce.layout,
        output_separator=None if reduces else reduce.output_separator,
    )


def _reduce_side(flags: Flags, properties: Properties) -> ReduceSide:
    count = flags.reduces or properties.text("mapreduce.job.reduces", "1")
    partitions = whole_number(count, "-numReduceTasks", _MOST_REDUCERS)
    if flags.reducer == "NONE":
        partitions = 0
    # Some mappers choose their keys by it.
    properties.define("mapreduce.job.reduces", str(partitions))
    runs_reducer = partitions > 0 and (flags.reducer or "").lower() != "aggregate"
    output_separator = properties.text("mapreduce.output.textoutputformat.separator", "\t")
    return ReduceSide(
        reducer=_reducing_command("-reducer", flags.reducer) if runs_reducer else None,
        partitions=partitions,
        partitioner=_partitioner(flags, properties),
        input_separator=os.fsencode(properties.text("stream.reduce.input.field.separator", "\t")),
        layout=(
            properties.separator("stream.reduce.output.field.separator"),
            properties.number("stream.num.reduce.output.key.fields", 1),
        ),
        output_separator=os.fsencode(output_separator),
    )


def _comparator(properties: Properties) -> KeyFields | None:
    if not (name := properties.text("mapreduce.job.output.key.comparator.class")):
        return None
    _java_class("the comparator", name, "KeyFieldBasedComparator")
    return _key_fields(properties, "mapreduce.partition.keycomparator.options")


def _partitioner(flags: Flags, properties: Properties) -> KeyFields | None:
    known = "HashPartitioner", "KeyFieldBasedPartitioner"
    name = flags.partitioner or properties.text("mapred.partitioner.class", known[0])
    if _java_class("-partitioner", name, *known) == known[0]:
        return None
    separator, specs = _key_fields(properties, "mapreduce.partition.keypartitioner.options")
    if properties.text("num.key.fields.for.partition"):
        count = properties.number("num.key.fields.for.partition", 0)
        specs = (KeySpec(end_field=count),) if count else ()
    return separator, specs


def _key_fields(properties: Properties, setting: str) -> KeyFields:
    separator = properties.separator("mapreduce.map.output.key.field.separator")
    return separator, key_fields.parse(properties.text(setting), setting)


def _surroundings(flags: Flags, properties: Properties) -> CommandSettings:
    exit_is_failure = properties.flag("stream.non.zero.exit.is.failure", True)
    prefix = os.fsencode(properties.text("stream.stderr.reporter.prefix", "reporter:"))
    variables = properties.environment()
    for given in flags.variables:
        name, equals, value = given.partition("=")
        if not (name and equals):
            raise UsageError(f"-cmdenv takes NAME=VALUE, not {given!r}")
        variables[name] = value
    shipped: dict[str, str] = {}
    for given in (item for listed in flags.files for item in _split_list(listed)):
        path, _, name = (given, "", "") if os.path.exists(given) else _local(given).partition("#")
        name = name or os.path.basename(os.path.abspath(path))
        if "/" in name or os.path.abspath(shipped.setdefault(name, path)) != os.path.abspath(path):
            raise UsageError(f"cannot ship {path} as {name}: each file needs a name of its own")
    return CommandSettings(
        tuple(variables.items()), tuple(shipped.items()), exit_is_failure, prefix
    )


def _java_class(setting: str, given: str, *supported: str) -> str:
    package, _, name = given.strip().rpartition(".")
    if name not in supported or (package and not package.startswith("org.apache.hadoop.")):
        raise UsageError(f"{setting} {given} is not supported. Use {' or '.join(supported)}.")
    return name


def _reducing_command(flag: str, given: str | None) -> Argv | None:
    identity = given in (None, "org.apache.hadoop.mapred.lib.IdentityReducer")
    return None if identity else _command(flag, given or "")


def _command(flag: str, given: str) -> Argv:
    """Hadoop's rule: spaces part words, quotes group and also part them, and nothing escapes."""
    if given.startswith("org.apache.hadoop."):
        raise UsageError(
            f"{flag} {given} is a Java class, which is not supported. Give a command, "
            "or run the job with `refold hadoop jar`."
        )
    words = re.findall(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""", given)
    if not (argv := tuple(filter(None, map("".join, words)))):
        raise UsageError(f"{flag} is empty")
    return argv


def _split_list(given: str) -> list[str]:
    """Commas part paths, except inside a glob's braces or in the name of a file that exists."""
    if os.path.lexists(given):
        return [given]
    paths, depth = [""], 0
    for character in given:
        depth += (character == "{") - (character == "}")
        if character == "," and depth <= 0:
            paths.append("")
        else:
            paths[-1] += character
    return paths


def _local(path: str) -> str:
    if not path:
        raise UsageError("a path is empty")
    if path.startswith("file:/"):
        return "/" + path.removeprefix("file:").lstrip("/")
    if "://" in path:
        raise UsageError(f"{path} is not a local path. Only -input takes others, and only s3://.")
    return path
