"""`refold hadoop jar` and `refold pig`: Java MapReduce jobs on the engine."""
