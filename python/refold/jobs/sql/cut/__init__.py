"""From a parsed query to the steps that run for each split, and the query that runs last."""
