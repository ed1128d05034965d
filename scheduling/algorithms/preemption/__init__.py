"""Clearing nodes for a more important job, or for a pinned one."""
