"""Submitting, holding and cancelling jobs, and keeping their history."""
