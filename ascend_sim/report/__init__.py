"""What a timed launch shows its user: the table, the verdict, the pictures and the files."""

from ascend_sim.report.launches import Launches
from ascend_sim.report.profile import Profile

__all__ = ["Launches", "Profile"]
