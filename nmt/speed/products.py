"""Matrix products through the faster of torch's two CPU libraries."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available()
_SMALLEST = 2**24  # multiplications; below this, oneDNN's set-up costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without autograd. In fp32 torch always picks MKL, which is slow on wide products on AMD's cores."""
    large = x.numel() * len(weight) >= _SMALLEST
    if large and _ONEDNN and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)
