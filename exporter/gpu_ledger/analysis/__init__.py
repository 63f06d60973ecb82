"""What decides: pure functions of records and a time."""
