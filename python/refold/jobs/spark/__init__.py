"""PySpark's RDD interface, as stages of the engine."""
