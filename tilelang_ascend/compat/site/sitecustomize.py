"""Python imports this at start-up when `tilelang-ascend run` has put its folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    # The program may start another Python, which need not have this project.
    if importlib.util.find_spec("tilelang_ascend"):
        from tilelang_ascend.compat import imports

        imports.install()
    elsewhere = [path for path in sys.path if path != os.path.dirname(__file__)]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


_start()
