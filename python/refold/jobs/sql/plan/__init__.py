"""From a bound query to an immutable `QueryPlan`. It reads no file and runs no task."""
