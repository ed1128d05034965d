"""Choosing nodes for a job that has room to start."""
