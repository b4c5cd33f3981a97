"""Random scripts of several stages, and three tables for them that change every night.

Every relation has the columns `k, g, n, x`, so that any operator can stand on any other. None
leaves a tie open, and all sums of `x` are exact.
"""

import random

HEADER = "k,g,n,x"
_TYPES = "{'k': 'BIGINT', 'g': 'VARCHAR', 'n': 'BIGINT', 'x': 'DOUBLE'}"
_ALL = "k, g, n, x"
_BOTH = "coalesce(a.k, b.k) AS k, b.g, a.n, a.x + coalesce(b.x, 0) AS x"
_SUMS = "sum(n)::BIGINT % 9 AS n, sum(x) AS x"

# `{a}` and `{b}` stand for relations. Each of these has a rule, or needs none.
OPERATORS = [
    "SELECT k, g, n % 4 AS n, -x AS x FROM {a} WHERE n IS DISTINCT FROM 2",
    "SELECT k, g, unnest([n, n + 1]) AS n, x FROM {a} WHERE k % 3 = 0",
    "SELECT * FROM {a} WHERE n < 4 UNION ALL SELECT * FROM {b} WHERE n > 4",
    "SELECT k, g, n, 0.5::DOUBLE AS x FROM {a} UNION SELECT k, 'u', 1, 0.5 FROM {b}",
    "SELECT k, g, n, x FROM (UNPIVOT (SELECT k, n AS a, -n AS b, x FROM {a}) ON a, b "
    "INTO NAME g VALUE n)",
    "SELECT DISTINCT * REPLACE (abs(x) AS x) FROM {a}",
    "SELECT DISTINCT k // 2 AS k, g, 1::BIGINT AS n, 1::DOUBLE AS x FROM {a}",
    f"SELECT {_BOTH} FROM {{a}} a JOIN {{b}} b ON a.k = b.k AND a.n < b.n",
    f"SELECT {_BOTH} FROM {{a}} a, {{b}} b WHERE a.k = b.k + 1 AND a.g = b.g",
    "SELECT a.* FROM {a} a JOIN {b} b USING (k, g)",
    f"SELECT {_BOTH} FROM {{a}} a LEFT JOIN {{b}} b ON a.k = b.k AND b.n > 5",
    "SELECT k, b.g, a.n, b.x FROM {a} a LEFT JOIN {b} b USING (k, n)",
    f"SELECT {_BOTH} FROM {{a}} a RIGHT JOIN {{b}} b ON b.k = a.k AND a.g = b.g",
    f"SELECT {_BOTH} FROM {{a}} a FULL JOIN {{b}} b ON a.k = b.k AND a.n = b.n",
    "SELECT k, g, a.n, b.x FROM {a} a FULL JOIN {b} b USING (k, g) WHERE a.n IS DISTINCT FROM 1",
    "SELECT a.k, c.g, b.n, a.x FROM {a} a LEFT JOIN {b} b ON a.k = b.k AND a.n = b.n "
    "LEFT JOIN {a} c ON c.k = b.k + 1 AND c.n = 3",
    "SELECT a.k, b.g, a.n, b.x FROM {a} a LEFT JOIN ({b} b JOIN {a} c USING (k, n)) ON a.k = b.k "
    "AND a.g = c.g",
    "SELECT k, c.g, b.n, a.x FROM {a} a FULL JOIN {b} b USING (k) FULL JOIN (FROM {b} "
    "WHERE n = 1) c "
    "USING (k)",
    "SELECT k, g, n, x FROM (SELECT * FROM (SELECT k, g FROM {a}) LEFT JOIN (SELECT k, n FROM {b} "
    "WHERE n < 2) USING (k) RIGHT JOIN (SELECT k, x FROM {b}) USING (k))",
    "SELECT * FROM {a} a SEMI JOIN {b} b ON a.k = b.k AND a.n <> b.n",
    "SELECT * FROM {a} a ANTI JOIN {b} b ON a.k IS NOT DISTINCT FROM b.k AND b.n > 3",
    "SELECT * FROM {a} a ANTI JOIN {b} b ON a.k BETWEEN b.k - 1 AND b.k AND b.n = 3",
    "SELECT * FROM {a} WHERE k IN (SELECT k FROM {b} WHERE n < 5)",
    "SELECT * FROM {a} WHERE k NOT IN (SELECT k FROM {b} WHERE n = 1 AND g = 'a')",
    "SELECT k, (k IN (SELECT k FROM {b} WHERE n = 2 AND g = 'b'))::VARCHAR AS g, n, x FROM {a}",
    "SELECT * FROM {a} a WHERE EXISTS (SELECT 1 FROM {b} b WHERE b.k = a.k AND b.x > a.x)",
    "SELECT * FROM {a} a WHERE n = 1 OR NOT EXISTS (FROM {b} b WHERE a.k = k AND g = 'a')",
    "SELECT * FROM {a} a WHERE x > (SELECT avg(x) FROM {b} b WHERE b.k = a.k)",
    "SELECT k, g, (SELECT count(*) FROM {b} b WHERE b.k = a.k AND b.n > 2) AS n, x FROM {a} a",
    "SELECT k, g, n, (SELECT max(b.x) FROM {b} b WHERE b.k = a.k AND b.n < a.n) AS x FROM {a} a",
    "SELECT * FROM {a} WHERE x < (SELECT max(x) / 2 FROM {b})",
    "SELECT * FROM {a} WHERE k IN (SELECT k FROM {b} GROUP BY k HAVING sum(n) > 6)",
    f"SELECT k, g, {_SUMS} FROM {{a}} GROUP BY ALL",
    "SELECT k // 3 AS k, min(g) AS g, count(n) AS n, max(x) AS x FROM {a} GROUP BY 1 HAVING n > 1",
    "SELECT k, max(g) AS g, count(DISTINCT n) AS n, floor(avg(x)) AS x FROM {a} GROUP BY k",
    "SELECT count(DISTINCT k) AS k, g, count(DISTINCT n) AS n, sum(x) AS x FROM {a} GROUP BY g",
    f"SELECT max(k) AS k, 'all' AS g, {_SUMS} FROM {{a}}",
    "SELECT a.k, b.g, count(*) AS n, sum(a.x) FILTER (b.n > 1) AS x FROM {a} a "
    "LEFT JOIN {b} b ON a.k = b.k GROUP BY ALL",
    "SELECT k, string_agg(g, '' ORDER BY g) AS g, quantile_disc(n, 0.3) AS n, median(x) AS x "
    "FROM {a} GROUP BY k ORDER BY sum(n)",
    "SELECT k, g, rank() OVER w AS n, sum(x) OVER w AS x FROM {a} WINDOW w AS (PARTITION BY k "
    "ORDER BY n)",
    f"SELECT * FROM {{a}} QUALIFY row_number() OVER (PARTITION BY k ORDER BY {_ALL}) <= 2",
    f"SELECT {_ALL} FROM (SELECT *, row_number() OVER (PARTITION BY g, n ORDER BY k, x) AS r "
    "FROM {a}) WHERE r = 1",
    f"SELECT k, min(g) AS g, count(*) AS n, sum(y) AS x FROM (SELECT k, g, x - lag(x) OVER "
    f"(PARTITION BY k ORDER BY {_ALL}) AS y FROM {{a}}) GROUP BY k",
    "SELECT k, g, count(*) OVER (PARTITION BY k, g) AS n, max(x) OVER (PARTITION BY k) "
    "AS x FROM {a}",
    "SELECT k, g, rank() OVER (PARTITION BY g ORDER BY sum(n)) AS n, sum(x) AS x FROM {a} "
    "GROUP BY k, g",
    "SELECT DISTINCT ON (k) * FROM {a} ORDER BY k, n DESC, g, x",
    "WITH c AS (SELECT k, max(n) AS top FROM {a} GROUP BY k) SELECT b.* FROM {b} b JOIN "
    "c USING (k) "
    "WHERE n < top OR top IN (SELECT top FROM c WHERE k < 9)",
    "SELECT k, 'p' AS g, a_n::BIGINT AS n, b_x AS x FROM (FROM (SELECT k, g, n, x FROM {a}) "
    "PIVOT (count(n) AS n, sum(x) AS x FOR g IN ('a', 'b') GROUP BY k))",
]
# These run whole, at least in part.
RULELESS = [
    f"SELECT k % 5 AS k, g, {_SUMS} FROM {{a}} GROUP BY ROLLUP (k % 5, g)",
    "SELECT k, g, count(DISTINCT n) AS n, floor(avg(n)) AS x FROM {a} GROUP BY CUBE (k, g)",
    f"SELECT * FROM {{a}} ORDER BY {_ALL} LIMIT 60",
    "SELECT k, g, dense_rank() OVER (ORDER BY n) AS n, x FROM {a}",
    "SELECT k, g, (SELECT DISTINCT count(*) OVER () FROM {b} b WHERE b.k = a.k) AS n, x FROM {a} a",
    "SELECT * FROM {a} EXCEPT ALL SELECT * FROM {b}",
    "SELECT k, min(g COLLATE NOCASE)[:0] AS g, count(*) AS n, sum(x) AS x FROM {a} GROUP BY k",
    "SELECT a.* FROM {a} a JOIN {b} b ON a.g COLLATE NOCASE = upper(b.g) AND a.k = b.k",
    "SELECT * FROM {a} a WHERE n = (SELECT n FROM {b} b WHERE b.k = a.k ORDER BY n LIMIT 1)",
    "SELECT a.k, l.g, a.n, l.x FROM {a} a, LATERAL (FROM {b} b WHERE b.k = a.k AND b.n = a.n) l",
]
FILES = [f"read_csv('{name}.csv', types={_TYPES})" for name in "pqr"]


def query(rng: random.Random, relations, depth=2):
    def below():
        is_nested = depth > 1 and rng.random() < 0.4
        return f"({query(rng, relations, depth - 1)})" if is_nested else rng.choice(relations)

    operator = rng.choice(RULELESS if rng.random() < 0.1 else OPERATORS)
    return operator.format(a=below(), b=below())


def script(rng: random.Random, size=4):
    """Statements that make tables and views, and the relations that are there afterwards."""
    statements, relations = ["CREATE SCHEMA s", "ATTACH ':memory:' AS d"], [*FILES]
    tables = []
    for number in range(size):
        name = rng.choice(["", "s.", "d.", "D.main."]) + f"t{number}"
        body, choice = query(rng, [*relations, *relations[3:] * 3]), rng.random()
        if tables and choice < 0.15:
            statements.append(f"INSERT INTO {rng.choice(tables)} {body}")
        elif tables and choice < 0.22:
            statements.append(f"UPDATE {rng.choice(tables)} SET n = n + 1 WHERE k % 2 = 0")
        elif tables and choice < 0.3:
            statements.append(f"CREATE OR REPLACE TABLE {rng.choice(tables)} AS {body}")
        elif choice < 0.45 and name[0] not in "dD":
            statements.append(f"CREATE VIEW {name} AS {body}")
            relations.append(name)
        else:
            statements.append(f"CREATE TABLE {name} AS {body}")
            relations.append(name)
            tables.append(name)
    return statements, relations[3:]


class Nights:
    """The three files, with NULL and repeated keys, and rows that are there twice."""

    def __init__(self, desk, seed, sizes=(240, 120, 40)):
        self.desk, self.rng = desk, random.Random(seed)
        self.rows = {
            n: [self.row() for _ in range(size)] for n, size in zip("pqr", sizes, strict=True)
        }
        for name in self.rows:
            self.write(name)

    def row(self):
        rng = self.rng
        values = (
            rng.randrange(80),
            rng.choice("aabbcA"),
            rng.randrange(9),
            rng.randrange(-40, 99) / 4,
        )
        return ["" if rng.random() < 0.04 else str(value) for value in values]

    def write(self, name):
        lines = [HEADER, *map(",".join, self.rows[name])]
        self.desk.write(f"{name}.csv", "".join(f"{line}\n" for line in lines if line != ",,,"))

    def edit(self, name, count=4):
        rng, rows = self.rng, self.rows[name]
        for _ in range(count):
            at, kind = rng.randrange(len(rows) or 1), rng.randrange(5) if rows else 0
            if kind < 2:
                rows.insert(at, [*rng.choice(rows)] if kind else self.row())
            elif kind == 2:
                del rows[at]
            else:
                column = rng.randrange(4)
                rows[at][column] = self.row()[column]
        self.write(name)

    def night(self):
        rng = self.rng
        for name, rows in self.rows.items():
            if (choice := rng.random()) < 0.04:
                rows.clear()
            elif choice < 0.15:
                rng.shuffle(rows)
            elif choice < 0.3:
                rows += (self.row() for _ in range(9))
            if choice < 0.8:
                self.edit(name, 4 * (choice >= 0.04))
