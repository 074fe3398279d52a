"""What the chip's instructions do to memory. The fields of their words are as the library packs them.

This is our reading of each instruction. It shares no code with the simulator's ops.
"""

from tools.library_judge.instructions import (  # noqa: F401  They register the models.
    casts,
    copies,
    copies_950,
    cube,
    cube_950,
    elementwise,
    fixpipe,
    reductions,
    registers_950,
    shuffles,
    system,
)
from tools.library_judge.instructions.table import model_of

__all__ = ["model_of"]
