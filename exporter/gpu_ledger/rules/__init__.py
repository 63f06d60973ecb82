"""The recording and alert rules, for a user's settings."""
