"""Telling users, by mail and webhook, what has become of their jobs."""
