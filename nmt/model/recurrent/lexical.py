from collections.abc import Callable

import torch
from torch import Tensor, nn

from nmt.model.attention import weighted_average


class LexicalShortcut(nn.Module):
    """Lets the attended source words vote for the output directly, past the LSTMs (after Nguyen and Chiang, 2018).

    With w = Σ αᵢ E·xᵢ, the features f become f + W·tanh(w) + sigmoid(g·f)·w. The second term learns a dictionary. The
    third copies: where the output layer is E too, it raises the logits of the attended tokens themselves.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.W = nn.Linear(width, width, bias=False)
        self.g = nn.Linear(width, 1)
        nn.init.constant_(self.g.bias, -2.0)  # copying starts out rare
        self.average: Callable[[Tensor, Tensor], Tensor] = weighted_average  # an export has a faster way

    def forward(self, features: Tensor, attention: Tensor, embedded: Tensor) -> Tensor:
        words = self.average(attention, embedded)
        return features + self.W(torch.tanh(words)) + self.g(features).sigmoid() * words
