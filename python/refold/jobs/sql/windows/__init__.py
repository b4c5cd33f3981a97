"""Conditions whose bounds move from run to run, on values by which the rows are clustered."""
