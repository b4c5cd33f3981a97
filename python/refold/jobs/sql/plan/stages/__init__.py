"""From a query to stages: stored parts of it, each with a delta rule if there is one."""
