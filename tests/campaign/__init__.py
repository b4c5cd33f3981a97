"""The fault campaign: `make campaign STEPS=10000 SEED=1`.

Each step edits an input or a job, runs one front end under one fault, and compares its answer with
one that plain Python works out from the files' contents. All steps share one cache.
"""
