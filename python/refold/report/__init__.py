"""What a run tells its user: figures, reasons and `refold why`. The report only receives."""
