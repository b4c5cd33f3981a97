"""`make bench`. `docs/benchmarks.md` gives the method and holds the figures."""
