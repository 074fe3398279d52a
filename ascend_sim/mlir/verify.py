from ascend_sim.mlir.ir import Op


def verify(module: Op) -> None: ...
