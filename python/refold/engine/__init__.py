"""From a tree and a job to results: plan, evaluate, report."""
