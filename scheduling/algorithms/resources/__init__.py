"""Cores, memory and GPUs: what is free now, and what will be later."""
