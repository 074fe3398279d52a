"""Kernels that put questions to a card, for `selftest` and `calibrate`. The library judge shares some.

statements, ops   single ops on awkward operands
examples          the project's examples
assumptions       one for each thing that the manual takes on trust
benchmarks        each takes a time that one rate of the chip decides
card              runs and times a kernel on the card
"""
