"""PyTorch's operator samples, run through the "ascend" backend. `tools/op_db_sweep.py` is the command.

samples     the samples as graphs, and their variants with special values
verdicts    running one, compiled and eagerly
comparison  when two results count as the same
"""
