"""Copies of this project's modules, so that an exported package launches and builds with the same code."""

from __future__ import annotations

import ast
import re
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_OUR_IMPORT = re.compile(r"^( *from )(?=(?:ascend_sim|tilelang_ascend)\b)", re.MULTILINE)


def bundled(module: str, package: str) -> dict[str, bytes]:
    """The files of `module` and of all that it imports at its top, moved into `package`, by their paths."""
    sources: set[Path] = set()
    _gather(module, sources)
    files = {"__init__.py": b""}
    for source in sorted(sources):
        path = source.relative_to(_ROOT)
        for folder in path.parents:
            files.setdefault((folder / "__init__.py").as_posix(), b"")
        files[path.as_posix()] = _OUR_IMPORT.sub(rf"\g<1>{package}.", source.read_text("utf-8")).encode()
        if source.name == "__init__.py":
            files |= {(path.parent / x.name).as_posix(): x.read_bytes() for x in source.parent.glob("*.toml")}
    return {f"{package.replace('.', '/')}/{path}": content for path, content in files.items()}


def _source_of(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


def _gather(module: str, sources: set[Path]) -> None:
    if (source := _source_of(module)) is None or source in sources:
        return
    sources.add(source)
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and _OUR_IMPORT.match(f"from {node.module}"):
            for alias in node.names:
                child = f"{node.module}.{alias.name}"
                _gather(child if _source_of(child) else str(node.module), sources)
