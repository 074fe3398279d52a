"""`torch.compile(model, backend="ascend")`, and kernels as PyTorch custom ops."""
