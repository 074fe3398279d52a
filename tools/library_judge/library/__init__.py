"""The op library that Huawei's wheel ships as LLVM bitcode, made callable on the host."""
