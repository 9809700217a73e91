import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that cuts each 64-bit random number into four. On CPU, torch's draws one for every entry, slowly.

    The recurrent models keep torch's, so that a run stopped under the first release resumes with the same draws.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
        return x * draws.float().ge_((self.p - 0.5) * 2**16).mul_(1 / (1 - self.p)).to(x.dtype)
