"""How much UB an op will need once it is legalised, for those who choose tile sizes before that."""

from __future__ import annotations

_HIDDEN_TILES = {
    **dict.fromkeys(
        ("reduce", "transpose", "gather", "select", "cmp", "sigmoid", "rsqrt", "exp2", "log2"), 1
    ),
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "rint", "nearbyint"), 2),
    **dict.fromkeys(("tanh", "erf", "sin", "cos", "pow", "mod", "fmod", "floordiv", "floormod"), 4),
}


def hidden_tiles(name: str) -> int:
    """About how many float32 tiles of its own size a tile op, or TVM's function of that name, keeps alive."""
    return _HIDDEN_TILES.get(name, 0)
