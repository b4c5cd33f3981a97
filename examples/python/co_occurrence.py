"""The products that are most often bought together, with pandas.

    python co_occurrence.py 'baskets/*.csv' [COUNT]

Each row is a basket. Its column `products` has product codes, with spaces between them.
"""

import sys

import pandas

import refold


def pairs_in(baskets: pandas.DataFrame) -> pandas.Series:
    bought = baskets["products"].str.split().explode().dropna().reset_index().drop_duplicates()
    pairs = bought.merge(bought, on="index")
    pairs = pairs[pairs["products_x"] < pairs["products_y"]]
    return pairs.groupby(["products_x", "products_y"]).size()


def add(left: pandas.Series, right: pandas.Series) -> pandas.Series:
    return pandas.concat([left, right]).groupby(level=[0, 1]).sum()


def main(pattern: str, count: int) -> None:
    as_text = {"types": {"products": "VARCHAR"}}
    run = refold.fold(pattern, pairs_in, add, table="pandas", columns=["products"], read=as_text)
    for (one, other), baskets in run.value.nlargest(count).items():
        print(one, other, baskets)
    print(f"computed {run.report.computed_bytes:,} bytes of baskets", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 10)
