"""Follows doubtful columns through a query, and finds the doubts on which its answer rests."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.bind.functions import Functions, Nature
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.bind.scopes import Attribute, Resolved, Scope, Scopes
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.formats.doubts import Doubt, Use

# By table and by column. A table has all its columns here, in order.
Doubts = Mapping[str, Mapping[str, Sequence[Doubt]]]

ORDERING = re.compile(
    "min|max|greatest|least|median|(approx_|reservoir_)?quantile.*|(list|array)_(reverse_)?sort"
    "|list_(min|max|median)|(list_|array_)?grade_up|arg_?(min|max).*|(min|max)_by"
)
_BY_SECOND = re.compile("arg_?(min|max).*|(min|max)_by")
# These give values that they have got, or lists of them.
_HANDING_ON = {
    *("if", "ifnull", "nullif", "trim", "ltrim", "rtrim", "lower", "upper", "any_value", "first"),
    *("last", "arbitrary", "mode", "lag", "lead", "first_value", "last_value", "nth_value"),
    *("unnest", "list", "array_agg", "list_value", "list_extract", "list_distinct", "flatten"),
    "map_values",
}
_COUNTING = {"count", "typeof", "approx_count_distinct"}
# These take a value as the text that it is.
_ON_TEXT = {
    *("strptime", "try_strptime", "replace", "regexp_replace", "translate", "length", "len"),
    *("concat", "concat_ws", "||", "string_agg", "to_json", "hash", "md5", "struct_pack", "row"),
}
_BY_SIZE = re.compile("COMPARE_(LESSTHAN|GREATERTHAN|(NOT_)?BETWEEN).*")


class _Taint(NamedTuple):
    """A doubt on a value, or on its field at `path`."""

    doubt: Doubt
    path: tuple[str, ...]
    is_group_key: bool = False


_Taints = frozenset[_Taint]
_CLEAN: _Taints = frozenset()


class Uses:
    """The uses that one query makes of doubtful columns."""

    def __init__(self, query: Tree, doubts: Doubts, functions: Functions) -> None:
        self._doubts, self._functions = doubts, functions
        self._scopes = Scopes(query, {table: [*columns] for table, columns in doubts.items()})
        self._known: dict[int, _Taints] = {}
        # Those on which the answer rests, in the order in which they were met.
        self.found: dict[Doubt, None] = {}
        for scope in self._scopes.all:
            self._select(scope)
        for node, outputs in self._scopes.queries.values():
            if node["type"] != "SELECT_NODE":
                self._modifiers(node, Scope({"select_list": []}, None), outputs)

    def outputs(self, use: Use) -> dict[str, list[Doubt]]:
        """Notes that the query's own columns are used so, and gives the doubts on each."""
        columns = {one.name: self._of(one) for one in self._scopes.outputs}
        self._use(_joined(map(self._of, self._scopes.outputs)), use)
        return {name: [t.doubt._replace(path=t.path) for t in own] for name, own in columns.items()}

    def _use(self, taints: _Taints, use: Use, is_sort: bool = False) -> _Taints:
        for doubt, path, is_group_key in sorted(taints):
            is_spared = is_sort and is_group_key and doubt.spares_keys
            # What is done with a whole struct only shows its fields.
            if (min(use, Use.SHOWN) if path else use) >= doubt.use and not is_spared:
                self.found[doubt] = None
        return _CLEAN

    def _select(self, scope: Scope) -> None:
        select = scope.select
        for attribute in scope.outputs:
            self._of(attribute)
        clauses = [select[key] for key in ("where_clause", "having", "qualify")]
        for expression in [*filter(None, clauses), *select["group_expressions"]]:
            self._use(self._value(expression, scope), Use.SHOWN)
        self._modifiers(select, scope, scope.outputs)
        self._source(select["from_table"], scope)

    def _source(self, source: Tree, scope: Scope) -> None:
        if source["type"] == "SHOW_REF" and source["show_type"] == "SUMMARY":
            outputs = self._scopes.queries[id(source["query"])][1]
            self._use(_joined(map(self._of, outputs)), Use.ORDERED)
        for name in source.get("using_columns", ()):
            keys = (one.attribute(name) for one in scope.relations)
            is_ordered = source["ref_type"] == "ASOF" and name == source["using_columns"][-1]
            self._use(
                _joined(map(self._of, filter(None, keys))), Use.ORDERED if is_ordered else Use.SHOWN
            )
        for key, value in source.items():
            if key in ("left", "right", "source"):
                self._source(value, scope)
            elif key not in ("subquery", "query"):
                self._use(self._values(syntax.children([value]), scope), Use.SHOWN)

    def _modifiers(self, query: Tree, scope: Scope, outputs: Sequence[Attribute]) -> None:
        by_name = {one.name.lower(): one for one in reversed(outputs)}
        for key in (o["expression"] for one in query["modifiers"] for o in one.get("orders", ())):
            names, position = key.get("column_names", ()), syntax.integer(key)
            if syntax.is_a(key, "STAR") and not key.get("expr"):
                taints = _joined(map(self._of, outputs))
            elif position:
                taints = _joined(map(self._of, outputs[position - 1 : position]))
            elif len(names) == 1 and names[0].lower() in by_name:
                taints = self._of(by_name[names[0].lower()])
            else:
                taints = self._in_group(self._value(key, scope), key, scope)
            self._use(taints, Use.ORDERED, is_sort=True)

    def _of(self, attribute: Attribute) -> _Taints:
        if id(attribute) not in self._known:
            # An alias may be defined by a column of its own name that is not known.
            self._known[id(attribute)] = _CLEAN
            self._known[id(attribute)] = _joined(
                self._in_group(
                    self._column(passed) if passed else self._value(expression, scope),
                    expression,
                    scope,
                )
                for scope, expression, passed in attribute.definitions
            )
        return self._known[id(attribute)]

    def _column(self, found: Resolved) -> _Taints:
        relation, attribute, fields = found
        taints = self._of(attribute)
        if attribute.table:
            doubts = self._doubts[attribute.table][
                relation.renamed.get(attribute.name, attribute.name)
            ]
            taints = frozenset(_Taint(doubt, doubt.path) for doubt in doubts)
        return _within(taints, fields)

    def _in_group(self, taints: _Taints, expression: Tree, scope: Scope) -> _Taints:
        select = scope.select
        is_distinct = any(one["type"] == "DISTINCT_MODIFIER" for one in select.get("modifiers", ()))
        if not taints or "having" not in select or not (is_grouped(select) or is_distinct):
            return taints
        is_key = Nature.AGGREGATE not in self._functions.natures(expression)
        return frozenset(taint._replace(is_group_key=is_key) for taint in taints)

    def _values(self, expressions: Iterable[Tree], scope: Scope) -> _Taints:
        return _joined([self._value(one, scope) for one in expressions])

    def _value(self, node: Tree, scope: Scope) -> _Taints:
        """The doubts on what `node` gives. Those that it rests on are noted."""
        kind = node.get("class")
        if syntax.is_query(node):
            return _joined(map(self._of, self._scopes.queries[id(node)][1]))
        if kind == "COLUMN_REF":
            return self._named(node, scope)
        if kind == "STAR":
            return _joined(map(self._column, scope.starred(node)))
        if kind in ("FUNCTION", "WINDOW"):
            return self._call(node, scope)
        below = self._values(syntax.children(node), scope)
        operator = node.get("comparison_type") if kind == "SUBQUERY" else node.get("type", "")
        if node.get("subquery_type") == "EXISTS" or operator in (
            "OPERATOR_IS_NULL",
            "OPERATOR_IS_NOT_NULL",
        ):
            return _CLEAN
        if node.get("subquery_type") == "SCALAR":
            return below
        if _BY_SIZE.fullmatch(operator or ""):
            return self._use(below, Use.ORDERED)
        if (operator or "").startswith("COMPARE_"):
            has_constant = any(
                not syntax.mentions(one) and "class" in one for one in syntax.children(node)
            )
            return self._use(below, Use.COMPUTED if has_constant else Use.SHOWN)
        if operator in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
            key = node["children"][-1].get("literal", {})
            return _within(below, [key["text"]]) if key.get("kind") == "STRING" else below
        if kind == "CAST":
            is_text = str((node.get("type_expr") or {}).get("type_name")).lower() in (
                "varchar",
                "text",
            )
            # Whoever casts to text means text.
            return self._use(below, Use.SHOWN if is_text else Use.COMPUTED)
        return below

    def _named(self, node: Tree, scope: Scope) -> _Taints:
        if found := scope.resolve(node):
            return self._column(found)
        if relation := scope.relation(node):
            columns = [
                (one.name, self._column(Resolved(relation, one))) for one in relation.attributes
            ]
            return frozenset(t._replace(path=(name, *t.path)) for name, own in columns for t in own)
        first, *fields = node["column_names"]
        aliased = (one for one in scope.outputs if one.name.lower() == first.lower())
        return _within(_joined(map(self._of, aliased)), fields)

    def _call(self, call: Tree, scope: Scope) -> _Taints:
        name, (*owner, _) = call["function_name"].lower(), call["qualified_name"]["path"]
        arguments = [self._value(one, scope) for one in syntax.arguments(call)]
        # `x.trim()` is `trim(x)`.
        if owner and (found := scope.lookup(owner)):
            arguments.insert(0, self._column(found))
        orders = [
            *call.get("order_bys", {}).get("orders", ()),
            *call.get("orders", ()),
            *call.get("arg_orders", ()),
        ]
        self._use(self._values((one["expression"] for one in orders), scope), Use.ORDERED)
        others = [call.get("filter"), call.get("filter_expr"), *call.get("partitions", ())]
        self._use(self._values(filter(None, others), scope), Use.SHOWN)

        given = _joined(arguments)
        if _BY_SECOND.fullmatch(name):
            return self._use(_joined(arguments[1:2]), Use.ORDERED) | _joined(arguments[:1])
        if ORDERING.fullmatch(name) or self._is_ordering_macro(call):
            return self._use(given, Use.ORDERED)
        if name in _HANDING_ON:
            return given
        if name == "struct_extract" and (key := syntax.arguments(call)[-1].get("literal")):
            return _within(given, [key["text"]])
        use = Use.COUNTED if name in _COUNTING and not call["distinct"] else Use.SHOWN
        return self._use(given, use if name in _COUNTING | _ON_TEXT else Use.COMPUTED)

    def _is_ordering_macro(self, call: Tree) -> bool:
        macros = self._functions.definitions(call | {"arguments": []})
        return any(is_ordering({word.lower() for word in words}) for words in macros)


def is_ordering(words: Set[str]) -> bool:
    return bool(words & {"<", ">", "<=", ">=", "between", "order"}) or any(
        map(ORDERING.fullmatch, words)
    )


def _joined(many: Iterable[_Taints]) -> _Taints:
    return _CLEAN.union(*many)


def _within(taints: _Taints, fields: Sequence[str]) -> _Taints:
    """Those on a field of the value."""
    for field in fields:
        taints = frozenset(
            taint._replace(path=taint.path[1:])
            for taint in taints
            if not taint.path or taint.path[0].lower() == field.lower()
        )
    return taints
