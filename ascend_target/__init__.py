"""What the compiler and the simulator both need to know: the chips, MLIR text and Huawei's tools.

Nothing here says what an op computes or how it is synchronised. Each side decides that by itself.
"""
