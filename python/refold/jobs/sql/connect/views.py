"""Lets the host store a view that only refold can bind, such as one on a Delta table."""

from collections.abc import Callable

import duckdb

from refold.jobs.sql.connect.request import HostedRequest
from refold.jobs.sql.duck import lists, statements
from refold.jobs.sql.formats.reference import LAKE_READERS


def bindable(view: HostedRequest, sql: str, can_bind: Callable[[HostedRequest], bool]) -> str:
    """`sql` as it is, or with DuckDB's option not to bind it."""
    host, statement = view.host, view.statement
    try:
        # DuckDB would try to download an extension for those.
        if not view.reach.words & LAKE_READERS.keys() and host.bind(statement.part("query")):
            return sql
    except duckdb.Error:
        pass
    [query] = statements.split(host.parser, statement.part("query"))
    if not can_bind(view._replace(statement=query, is_run=False).expanded()):
        return sql
    *_, before = (one for one in statement.tokens if one.start < statement.spans["query"][0])
    text = f"{statement.text[: before.start]}WITH (defer_binding) {statement.text[before.start :]}"
    return lists.put_back(text, host.lists)
