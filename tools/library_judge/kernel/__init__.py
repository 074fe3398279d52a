"""Runs the code between the library calls. It shares only the parser with the simulator."""
