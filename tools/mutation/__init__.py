"""Mutation testing of the simulator's checks, against an executor that shares only the parser with it.

mutants.py breaks a kernel's text. pipes.py runs a kernel's pipes in a random legal order, with the
scalar program in program.py (on interpreter.py and data_cache.py), and the meaning of each instruction in
instructions.py and vector_functions.py.
"""
