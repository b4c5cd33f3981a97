"""Results, and what is known of each file. Losing any of it costs only time."""
