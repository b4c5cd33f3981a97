"""dbt's adapter `refold`, beside dbt-duckdb, in real dbt."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pytest

from effort import long, rounds
from scripts import python

ROOT = Path(__file__).parent.parent
DBT, SHOP = ROOT / "build" / "dbt", ROOT / "examples" / "shop"

# One of each other kind of node.
_MORE = {
    "seeds/regions.csv": "country,region\nUS,America\nDE,Europe\nFR,Europe\nGB,Europe\nJP,Asia\n",
    "models/by_region.sql": """
        {{ config(materialized='external', location=target.name ~ '.parquet') }}
        SELECT region, sum(amount) AS amount
        FROM {{ ref('sales') }} JOIN {{ ref('regions') }} USING (country) GROUP BY ALL""",
    "models/from_external.sql": "FROM {{ ref('by_region') }}",
    "models/arrivals.sql": """
        {{ config(materialized='incremental', unique_key='order_id') }}
        SELECT order_id, max(ordered_at) AS seen FROM {{ source('export', 'orders') }}
        {% if is_incremental() %} WHERE ordered_at > (SELECT max(seen) FROM {{ this }}) {% endif %}
        GROUP BY ALL""",
    # It comes last: DuckDB cannot list indexes while another thread renames a table that has one.
    "models/hooked.sql": """
        {{ config(post_hook='DELETE FROM {{ this }} WHERE qty = 1') }}
        {{ config(indexes=[{'columns': ['qty']}]) }}
        {% for one in 'channels cohorts daily percentiles sprees from_external arrivals'.split() %}
        -- {{ ref(one) }}
        {% endfor %}
        SELECT qty, count(*) AS n FROM {{ ref('orders') }} GROUP BY ALL""",
    "snapshots/segments.sql": """
        {% snapshot segments %}
        {{ config(unique_key='customer_id', strategy='check', check_cols=['segment']) }}
        SELECT customer_id, segment FROM {{ source('export', 'customers') }}
        {% endsnapshot %}""",
    "models/schema.yml": """
        models:
          - name: orders
            columns: [{name: order_id, data_tests: [unique, not_null]}]""",
    "tests/positive.sql": "FROM {{ source('export', 'orders') }} WHERE amount < 0",
}
# The folders of dbt's adapter tests. The others are about servers, users, or what DuckDB lacks.
_PUBLISHED = """
    aliases basic caching concurrency constraints dbt_clone dbt_show empty ephemeral hooks
    incremental persist_docs python_model query_comment relations simple_seed simple_snapshot
    store_test_failures_tests unit_testing utils
""".split()  # noqa: SIM905
# A snapshot's other columns come from the clock.
_COLUMNS = {"segments": "customer_id, segment, dbt_valid_to IS NULL"}


@pytest.fixture
def with_dbt(shell, require):
    require("dbt (make dbt)", (DBT / "fetched").exists())
    shell.environment |= {"PYTHONPATH": str(DBT), "DO_NOT_TRACK": "1"}
    return shell


def build(shell, target):
    """By its name, each node's message."""
    own = shell / f"dbt-{target}"
    places = {
        "project-dir": "project",
        "profiles-dir": "project",
        "log-path": own,
        "target-path": own,
    }
    flags = [f"--{name}={path}" for name, path in places.items()]
    done = subprocess.run(
        [sys.executable, DBT / "bin" / "dbt", "build", "--target", target, *flags],
        cwd=shell.folder,
        env=shell.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((own / "run_results.json").read_text())["results"]
    return {one["unique_id"].split(".")[2]: one["message"] for one in results}


def tables(path):
    with duckdb.connect(path, read_only=True) as con:
        listed = "SELECT table_name, table_type FROM information_schema.tables"
        return {
            (name, kind): (
                con.sql(f"DESCRIBE {name}").fetchall(),
                con.sql(f"SELECT {_COLUMNS.get(name, '*')} FROM {name} ORDER BY ALL").fetchall(),
            )
            for name, kind in con.sql(listed).fetchall()
        }


@pytest.mark.timeout(300)
def test_the_shop_has_the_same_tables_each_night(with_dbt, monkeypatch):
    shell = with_dbt
    monkeypatch.chdir(shell.folder)
    shutil.copytree(SHOP / "dbt", shell / "project")
    for name, text in _MORE.items():
        shell.write(f"project/{name}", text)
    for night in range(rounds(2, 3)):
        python(shell, SHOP / "export.py", str(night), "30000")
        with ThreadPoolExecutor(2) as threads:
            ours, theirs = threads.map(build, [shell] * 2, ["refold", "duckdb"])

        assert ours.keys() == theirs.keys()
        assert (found := tables("shop.duckdb")) == tables("plain.duckdb")
        assert len(found) == 14
    assert all(", reused " in ours[name] for name in ("orders", "sales", "daily", "arrivals"))
    assert "rows added and" in ours["orders"]
    assert "patched" in ours["cohorts"]


@long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("folder", _PUBLISHED)
def test_it_passes_each_published_test_that_dbt_duckdb_passes(with_dbt, folder):
    """The others assume Postgres, or that an adapter's own suite fills them in."""

    def passed(kind):
        report = with_dbt / f"{kind}.xml"
        suite = shutil.copy(Path(__file__).with_name("dbt_suite.py"), with_dbt / f"{kind}_suite.py")
        subprocess.run(
            [sys.executable, "-m", "pytest", suite, f"--junitxml={report}", f"--basetemp={kind}"],
            cwd=with_dbt.folder,
            env=with_dbt.environment | {"DBT_TYPE": kind, "DBT_FOLDER": folder},
            capture_output=True,
        )
        cases = ElementTree.parse(report).iter("testcase")
        good = (one for one in cases if not len(one))
        return {(one.get("classname").rpartition(".")[2], one.get("name")) for one in good}

    with ThreadPoolExecutor(2) as threads:
        ours, theirs = threads.map(passed, ["refold", "duckdb"])

    assert theirs
    assert theirs - ours == set()
