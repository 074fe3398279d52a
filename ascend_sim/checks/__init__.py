"""Events in, findings out: races, deadlocks and misused flags. No check reads modelled time.

`Checker` drives the rest. scan.py and shadow.py are the compiled fast path; flags.py and cross_core.py
take the events that it leaves; races.py words what it found. docs/checks.md gives the rules.
"""

from ascend_sim.checks.checker import Checker

__all__ = ["Checker"]
