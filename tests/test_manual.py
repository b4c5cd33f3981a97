"""Every block of the manual that is fenced as `sh` or `python` runs as it is written.

`.ci/run` runs this against an installed wheel, whose `bin` folder it names in REFOLD_TEST_BIN.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BIN = os.environ.get("REFOLD_TEST_BIN", os.path.dirname(sys.executable))
PAGES = {page.name: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
_PROSE = "*.md", "docs/*.md", "python/**/*.md", "crates/**/*.md"
_BLOCK = r"(?ms)^```(sh|python)\n(.*?)^```"

_REQUEST = '10.0.0.1 - - [01/Mar/2026:10:00:00 +0000] "GET / HTTP/1.1" {} 512 "-" "curl"\n'
_ANSWERING = "import sys\nfor line in sys.stdin: print({})\n"
FILES = {
    "flights/3.csv": "month,carrier,dep_delay\n3,AA,10\n3,AA,20\n3,UA,4\n",
    "access.log": _REQUEST.format(200) * 2 + _REQUEST.format(404),
    "daily.sql": "select $day::date as day, count(*) from 'flights/*.csv'",
    "report.sql": "from read_access_log('access.log') where ts between $start and $end",
    "shops.tsv": "1\tHigh Street\n2\tHigh Street\n",
    "geocode.py": _ANSWERING.format("'51.5,-0.1'"),
    "reviews.csv": "id,text\n1,It came late.\n2,Good.\n",
    "label.py": _ANSWERING.format("'late' if 'late' in line else 'fine'"),
    "logs/a.log": "a 500 b\n 500 \n",
    "logs/a.jsonl": '{"status": 500}\n{"status": 200}\n',
    "orders/a.csv": "zip,amount\n02134,1.5\n",
    "data/orders/a.csv": "zip,amount\n02134,1.5\n",
    "readings.tsv": "a\t1\na\t2\n",
    "docs/words.md": "to be or not to be\n",
}

# What each page's blocks must print, among the rest.
PRINTED = {
    "README.md": ["AA,15.0\n", "404,1\n", "51.5,-0.1\n" * 2, "1,It came late.,late\n"],
    "CONTRIBUTING.md": ["2 1\n2 0\n"],
    "sql.md": ["[('AA', 2), ('UA', 1)]", "2026-03-01,200,2\n", "AA,2,"],
    "lakes.md": ["3,AA,15.0\n"],
    "scripts.md": ["table marts.sales: joins"],
    "map.md": ['{"status":500}\n'],
    "exec.md": ["2 be\n2 to\n1 not\n"],
    "python.md": ["2 14\n{'02134': 1.5}\n['late', 'fine'] 2\n"],
    "connect.md": ["[('American', 15.0), ('United', 4.0)]\nreused ", "[(20,)]\nrefold python"],
    "spark.md": ["2\n"],
    "stream.md": ["a\t2\t\na\t1\t\n"],
    "windows.md": ["HTTP/1.1,404,", "near\n2\nname\nBOS\n", "0.6 2\n"],
    "snapshots.md": ["monday", "\n1\n"],
    "recipes.md": ["200,2\n", "2,Good.,fine\n", "[('AA', 15.0)]"],
}


def test_no_page_with_examples_is_left_out():
    assert {name for name, text in PAGES.items() if re.search(_BLOCK, text)} == PRINTED.keys()


@pytest.mark.parametrize("page", PRINTED)
def test_the_examples(shell, require, page):
    require("jq")
    for name, content in FILES.items():
        shell.write(name, content)
    shutil.copytree(ROOT / "examples", shell / "examples")
    variables = {"PATH": f"{BIN}:{os.environ['PATH']}", "HOME": str(shell.folder)}
    printed = ""
    for language, source in re.findall(_BLOCK, PAGES[page]):
        argv = ["bash", "-eo", "pipefail"] if language == "sh" else [f"{BIN}/python"]
        done = subprocess.run(
            [*argv, "-c", source],
            cwd=shell.folder,
            env=shell.environment | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, source + done.stderr
        printed += done.stdout
    assert [part for part in PRINTED[page] if part not in printed] == [], printed


def test_every_link_leads_somewhere():
    def anchors(text):
        titles = re.findall(r"(?m)^#+ (.*)", text)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (page for place in _PROSE for page in ROOT.glob(place)):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (target := page.parent / (path or page.name)).exists(), (page.name, path)
            assert not anchor or anchor in anchors(target.read_text()), (page.name, path, anchor)
