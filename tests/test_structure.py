"""Rules for the package's source that no linter holds."""

import ast
from collections import Counter
from pathlib import Path

from internals import Options, Tracing, flags_of, keywords

PACKAGE = Path(__file__).parent.parent / "python" / "refold"
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


def test_each_class_has_a_name_of_its_own_and_says_what_it_is():
    nodes = (node for source in SOURCES.values() for node in ast.walk(ast.parse(source)))
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    names = Counter(one.name.lstrip("_") for one in classes)

    assert len(classes) > 100
    assert [name for name, count in names.items() if count > 1] == []
    assert [one.name for one in classes if not ast.get_docstring(one)] == []


def test_only_the_driver_acts_on_a_dry_run():
    testing = {name for name, source in SOURCES.items() if ".dry_run" in source}

    # A command has its own words for the answer that it did not get.
    assert {n for n in testing if not n.startswith("cli/")} == {"run/driver.py", "run/action.py"}


def test_each_option_is_a_keyword_or_only_for_commands():
    options = {*flags_of(Options), *flags_of(Tracing)}
    named = {*keywords.FileCodeKeywords.__annotations__, "dry_run"}

    assert named == options - {"watch", "report", "quiet"}
