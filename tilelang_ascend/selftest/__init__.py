"""Runs the probes on a card and in the simulator, and reports where they differ. See docs/selftest.md.

supervisor  keeps a child process going through the probes, since a card can hang or fault
worker      that process
findings    what it sends back
report      the file
"""
