"""Kernels that put questions to a card, for `selftest` and `calibrate`. The library judge shares some.

statements, ops   single ops on awkward operands
other_ops         the ops that those may miss
examples          the project's examples
assumptions       one for each thing that the manual takes on trust
benchmarks        each takes a time that one rate of the chip decides
differences       compares two results
card              runs and times a kernel on the card
"""
