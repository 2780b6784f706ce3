"""The gradient of a soft table of CPU tensors that was summed outside autograd."""

from typing import Any, override

import torch


class AttachRowGradient(torch.autograd.Function):
    """Mark `sums`, of shape (n_rows, n_clusters), as the sums of the rows of `probabilities`.

    `probabilities` has shape (..., n_clusters). The int64 `row_index`, of shape (n_samples,), gives
    each sample's row of `sums`, or n_rows for a dropped sample. Cells of 0 have no gradient.
    """

    @staticmethod
    @override
    def forward(
        context: Any, probabilities: torch.Tensor, sums: torch.Tensor, row_index: torch.Tensor
    ) -> torch.Tensor:
        context.save_for_backward(sums > 0, row_index)
        context.input_shape, context.input_dtype = probabilities.shape, probabilities.dtype
        return sums.clone()

    @staticmethod
    @override
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        is_positive, row_index = context.saved_tensors
        rows = torch.where(is_positive, gradients[0], 0.0).to(context.input_dtype)
        rows = torch.nn.functional.pad(rows, (0, 0, 0, 1))
        return rows.index_select(0, row_index).reshape(context.input_shape), None, None
