"""Matrix products through the faster of torch's two CPU libraries."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CPU_NAME = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
_MKL_IS_SLOW = torch.backends.cpu.get_cpu_capability() == "AVX512" and "Intel" not in _CPU_NAME
_SMALLEST = 2**24  # multiplications; below this, oneDNN's set-up costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without autograd. In fp32 torch always picks MKL, which leaves AVX-512 unused on AMD's cores."""
    large = x.numel() * len(weight) >= _SMALLEST
    if large and _MKL_IS_SLOW and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        with suppress(AttributeError, RuntimeError, TypeError):  # a private operator, which may go or change
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")  # noqa: SLF001
    return F.linear(x, weight, bias)


class FasterProducts(TorchFunctionMode):
    """Sends the linear maps of whatever runs inside it through `linear`. For use without gradients."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs and args[1].dim() == 2 and not torch.is_grad_enabled():
            return linear(*args)
        return func(*args, **(kwargs or {}))
