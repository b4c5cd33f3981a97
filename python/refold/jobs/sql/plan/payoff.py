"""The rules that store nothing where stored results cannot pay for themselves."""

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.cutter import Cut
from refold.jobs.sql.plan.operators import FileRows, Operator, ParsedRows, Rows
from refold.jobs.sql.plan.statistics import Statistics

STORES_NOTHING = "so refold stores nothing for it"
# For a smaller table it makes no difference what is stored.
SMALL_TABLE = 4 << 20
MANY_GROUPS = 1_000_000
# A stored row is several times as large as one in a Parquet file.
_WORTH_STORING = 0.1
_AS_QUICK_AS_COLUMNS = {None, "COLUMN_REF", "STAR", "CONSTANT", "CAST", "TYPE"}


def is_a_copy(query: Tree, cut: Cut) -> str | None:
    if len(cut.steps) != 1 or query["type"] != "SELECT_NODE":
        return None
    [step] = cut.steps.values()
    is_plain = all(
        not (node["where_clause"] or node["qualify"] or node["from_table"]["type"] == "JOIN")
        and all(modifier["type"] == "ORDER_MODIFIER" for modifier in node["modifiers"])
        and all(item["class"] == "STAR" for item in node["select_list"])
        and node["from_table"]["type"] in ("BASE_TABLE", "SUBQUERY")
        for node in syntax.selects(query)
    )
    if not isinstance(step, Rows) or not is_plain:
        return None
    name = next(iter(step.scans.values())).table.name
    return f"the answer is all of {name}, and writing it out is most of the work, {STORES_NOTHING}"


def without_copy(step: Operator, statistics: Statistics) -> Operator:
    """The same step, unless its results would only repeat what a large table has already."""
    tree = step.tree
    if type(step) is not Rows or tree["type"] != "SELECT_NODE":
        return step
    if len(step.scans) == 1 and _repeats_files(step, statistics):
        scans = {stub: scan._replace(window=None) for stub, scan in step.scans.items()}
        return FileRows(tree, step.sql, step.columns, scans)
    if tree["where_clause"]:
        return step
    scan = step.scans.get(syntax.stub_of(tree["from_table"], "t") or "")
    are_columns = all(len(item.get("column_names", ())) == 1 for item in tree["select_list"])
    if not (scan and are_columns and scan.table.files.parsed and scan.table.size > SMALL_TABLE):
        return step
    return ParsedRows(tree, step.sql, step.columns, step.scans)


def _repeats_files(step: Operator, statistics: Statistics) -> bool:
    """Whether it only picks columns of a table that is quick to read, and keeps many rows."""
    [(stub, (table, *_))], selects = step.scans.items(), syntax.selects(step.tree)
    items = syntax.walk([item for select in selects for item in select["select_list"]])
    if not (table.is_quick_to_read and table.size > SMALL_TABLE):
        return False
    if not {node.get("class") for node in items} <= _AS_QUICK_AS_COLUMNS:
        return False
    has_filter = any(select["where_clause"] for select in selects)
    return not has_filter or statistics.kept_share(step, stub) > _WORTH_STORING


def too_many_groups(groups: float, table: Table) -> str:
    count = f"about {groups / 1e6:.0f} million groups"
    return f"{table.name} has {count}, and combining them is most of the work, {STORES_NOTHING}"
