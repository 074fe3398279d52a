"""A stand-in for torch_npu, over the stand-in runtime. It is no device, and needs only PyTorch and NumPy.

Its tensors are true PrivateUse1 tensors whose `data_ptr()` came from `rtMalloc`. PyTorch cannot undo the
registration of a device, so import this only in a process of its own.
"""

import torch

from torch_npu import _C, _tensors, npu

__version__ = "0.standin"
__all__ = ["_C", "npu"]

torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu", npu)
_tensors.register()


def get_npu_format(tensor):
    """ACL_FORMAT_ND, unless a test has given the tensor another."""
    return getattr(tensor, "standin_format", 2)
