"""The fault campaign: `make campaign STEPS=10000 SEED=1`.

Each step edits an input or a job, runs one front end under one fault, and compares its answer with
one that plain Python works out from the files' contents. All steps share one cache.
Some steps edit a snapshot through a mount instead, on the disk or in S3.
"""

import sys
from pathlib import Path

# The S3 server is started as the benchmarks start it.
sys.path.append(str(Path(__file__).parents[2]))
