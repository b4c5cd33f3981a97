"""Seeded rows of two tables, and seeded queries over them that have only one right answer."""

WORDS = ["ash", "Ash", "elm, red", 'the "oak"', "two\nlines", "5'11\"", "żubr", " pine"]


def _maybe(rng, value):
    return None if rng.random() < 0.12 else value


def sale(rng):
    return {
        "id": rng.getrandbits(62),
        "k": _maybe(rng, rng.randrange(30)),
        "g": _maybe(rng, rng.choice("abcd")),
        "n": _maybe(rng, rng.randrange(-50, 50)),
        "x": _maybe(rng, rng.randrange(-4000, 4000) / 8),
        "s": _maybe(rng, rng.choice(WORDS)),
        "d": _maybe(rng, f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"),
    }


def shop(rng):
    return {
        "k": _maybe(rng, rng.randrange(10, 400)),
        "name": _maybe(rng, rng.choice(WORDS)),
        "w": _maybe(rng, rng.randrange(5)),
    }


KEYS = ["g", "k", "s", "k % 3", "month(d)", "n > 0", "upper(s)", "coalesce(g, 'none')"]
CONDITIONS = [
    *("n > 10", "x < 0", "s IS NULL", "g IN ('a', 'b')", "d >= DATE '2024-06-01'", "k IS NOT NULL"),
    *("s LIKE '%sh'", "n > 1000", "n < 0 OR g = 'c'", "n IS NULL OR x > n", "NOT (k = 12)"),
]
SHOP_CONDITIONS = ["w > 1", "name IS NULL", "w IS NULL OR w < 3", "name <> 'ash'", "w > 9"]
BOTH_CONDITIONS = ["n > w", "(g = 'a' AND w = 1) OR (g = 'b' AND w = 2)", "s = name OR w IS NULL"]
AGGREGATES = [
    *(
        "count(*)",
        "count(s)",
        "sum(n)",
        "sum(id)",
        "sum(x)",
        "avg(x)",
        "avg(n)",
        "min(d)",
        "max(s)",
    ),
    *("count(DISTINCT k)", "sum(DISTINCT n)", "median(n)", "quantile_disc(x, 0.9)", "stddev(x)"),
    *("covar_pop(x, n)", "bool_and(n > -49)", "bit_xor(id)", "arg_max(s, id)", "arg_min(x, id)"),
    *("count(*) FILTER (WHERE n > 20)", "sum(n) FILTER (WHERE g = 'z')", "count_if(x > 0)"),
    *("string_agg(g, '' ORDER BY id, g)", "max(n, 3)", "histogram(g)", "sum(n) / count(*)"),
    *("count(DISTINCT g) FILTER (WHERE n < 0)", "max(x) - min(x)", "list(DISTINCT g ORDER BY g)"),
]
JOINS = ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]


def query(rng, sales, shops):
    """SQL, and whether the order of its rows is promised."""
    return rng.choice(_SHAPES)(rng, _source(rng, sales), shops)


def _where(rng, *kinds):
    chosen = [f"({rng.choice(kind)})" for kind in kinds or [CONDITIONS] if rng.random() < 0.6]
    return " WHERE " + " AND ".join(chosen) if chosen else ""


def _source(rng, table):
    return rng.choice(
        [
            *[table] * 4,
            f"(SELECT * FROM {table}{_where(rng)})",
            f"(SELECT * REPLACE (n * 2 AS n) FROM {table})",
            f"(SELECT id, k, g, unnest([n, k]) AS n, x, s, d FROM {table})",
            f"(FROM {table}{_where(rng)} UNION ALL FROM {table}{_where(rng)})",
            f"(WITH c AS (FROM {table}{_where(rng)}) FROM c)",
            f"(SELECT DISTINCT * FROM {table})",
        ]
    )


def _aggregates(rng):
    return ", ".join(rng.sample(AGGREGATES, rng.randint(1, 3)))


def _rows(rng, sales, _):
    items = rng.choice(["id, s", "n + k AS total, lower(s), d", "* EXCLUDE (x), -x"])
    is_scan = "UNION" not in sales and "DISTINCT" not in sales
    limit = rng.choice(["", " LIMIT 7", " LIMIT 5 OFFSET 300"]) if is_scan else ""
    return f"SELECT {items} FROM {sales}{_where(rng)}{limit}", is_scan


def _total(rng, sales, _):
    return f"SELECT {_aggregates(rng)} FROM {sales}{_where(rng)}", True


def _groups(rng, sales, _):
    keys = ", ".join(rng.sample(KEYS, rng.randint(1, 2)))
    by = rng.choice(["ALL", keys, f"ROLLUP ({keys})", f"CUBE ({keys})"])
    having = rng.choice(["", "", " HAVING count(*) > 3", " HAVING sum(n) > 0"])
    return (
        f"SELECT {keys}, {_aggregates(rng)} FROM {sales}{_where(rng)} GROUP BY {by}{having}",
        False,
    )


def _distinct(rng, sales, _):
    keys = ", ".join(rng.sample(KEYS, rng.randint(1, 3)))
    return f"SELECT DISTINCT {keys} FROM {sales}{_where(rng)} ORDER BY ALL", True


def _top(rng, sales, _):
    order = rng.choice(["x DESC, id, n", "s NULLS FIRST, id DESC, n", "3, 1, 2", "abs(n), id, n"])
    limit = rng.choice(["LIMIT 1", "LIMIT 20", "LIMIT 5 OFFSET 9"])
    return f"SELECT id, n, x FROM {sales}{_where(rng)} ORDER BY {order} {limit}", True


def _join(rng, sales, shops):
    extra = rng.choice([*CONDITIONS[:4], *SHOP_CONDITIONS, *BOTH_CONDITIONS])
    on = rng.choice(["USING (k)", "ON a.k = b.k", f"ON a.k = b.k AND ({extra})"])
    sides = [f"{sales} AS a", f"{shops} AS b"][:: rng.choice([1, -1])]
    where = _where(rng, CONDITIONS[:5], SHOP_CONDITIONS, BOTH_CONDITIONS)
    if on == "USING (k)" and rng.random() < 0.5:
        where = rng.choice([" WHERE k > 20", " WHERE k IS NULL"])
    source = f"{sides[0]} {rng.choice(JOINS)} {sides[1]} {on}{where}"
    key = rng.choice(["g, w", "a.k, name", "b.k", "b.w + a.n", "k" if "USING" in on else "s"])
    totals = rng.choice(
        ["count(*), sum(n)", "avg(x * w), count(DISTINCT b.k)", "max(name), min(d)"]
    )
    shapes = [
        f"SELECT id, name FROM {source}",
        f"SELECT {totals} FROM {source}",
        f"SELECT {key}, {totals} FROM {source} GROUP BY {rng.choice(['ALL', f'ROLLUP ({key})'])}",
        f"SELECT name, sum(y) FROM (SELECT name, n * w AS y FROM {source}) GROUP BY name",
    ]
    return rng.choice(shapes), False


def _subquery(rng, sales, shops):
    inner = f"FROM {shops} AS b{_where(rng, SHOP_CONDITIONS)}"
    condition = rng.choice(
        [
            f"k IN (SELECT k {inner})",
            f"k NOT IN (SELECT k {inner})",
            f"NOT EXISTS (FROM {shops} AS b WHERE b.k = a.k AND w > 1)",
            f"n > (SELECT avg(w) FROM {shops} AS b WHERE b.k = a.k)",
            f"n < (SELECT count(*) {inner})",
        ]
    )
    return f"SELECT g, {_aggregates(rng)} FROM {sales} AS a WHERE {condition} GROUP BY g", False


def _window(rng, sales, _):
    window = rng.choice(["rank() OVER (PARTITION BY g ORDER BY n)", "sum(n) OVER (ORDER BY d)"])
    return f"SELECT id, {window} AS r FROM {sales}{_where(rng)} QUALIFY r < 9", False


def _twice(rng, sales, _):
    totals = f"SELECT {rng.choice(KEYS)} AS key, sum(n) AS t FROM {sales}{_where(rng)} GROUP BY key"
    return f"WITH u AS ({totals}) FROM u WHERE t >= (SELECT median(t) FROM u)", False


_SHAPES = [
    _rows,
    _total,
    _groups,
    _groups,
    _distinct,
    _top,
    _join,
    _join,
    _subquery,
    _window,
    _twice,
]
