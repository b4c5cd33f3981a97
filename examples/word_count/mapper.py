"""Writes `word<TAB>1` for each run of letters, in lower case."""

import re
import sys

WORD = re.compile(rb"[a-z]+")


def main() -> None:
    write = sys.stdout.buffer.write
    for line in sys.stdin.buffer:
        for word in WORD.findall(line.lower()):
            write(word + b"\t1\n")


main()
