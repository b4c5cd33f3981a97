"""The probe, which finds out on a small sample whether a job may be split and reused.

`probe.py` is what front ends call. It takes a `sample`, has a `trial` run the job on that in a
`sandbox`, and keeps the `verdict`. `recheck.py` says when the stored sample is run again.
"""
