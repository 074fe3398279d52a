"""Runs a Python function and records a kernel. It knows no dialect."""
