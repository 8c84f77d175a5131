"""A `MultiCategorical` spec that stays cheap for large batches."""

from typing import Any

import torch
from torchrl import data
from torchrl.data.tensor_specs import BoxList, CategoricalBox


class MultiCategorical(data.MultiCategorical):
    """TorchRL's own makes a Python object, and a call when sampling, for every agent of every
    row: seconds for one batch. This shares one object among agents that have the same choices."""

    def __init__(self, nvec: Any, shape: Any = None, *args: Any, **options: Any) -> None:
        nvec = torch.atleast_1d(nvec if torch.is_tensor(nvec) else torch.tensor(nvec))
        shape = torch.Size(nvec.shape if shape is None else shape)
        sizes = nvec[(0,) * (nvec.ndim - 1)] if nvec.numel() else nvec
        if len(shape) < 2 or min(shape) < 1 or not (nvec == sizes).all():
            super().__init__(nvec, shape, *args, **options)
            return
        mask = options.pop("mask", None)
        super().__init__(sizes, shape[-1:], *args, **options)
        boxes = [CategoricalBox(size) for size in sizes.tolist()]
        for size in shape[:-1]:  # TorchRL nests the last dimension outermost
            boxes = [BoxList([box] * size) for box in boxes]
        self.shape, self.nvec, self.space = shape, sizes.expand(shape), BoxList(boxes)
        self.update_mask(mask)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, data.MultiCategorical):
            return False
        if (self.shape, self.device, self.dtype) != (other.shape, other.device, other.dtype):
            return False
        if self.mask is None or other.mask is None:
            same_mask = self.mask is other.mask
        else:
            same_mask = torch.equal(self.mask, other.mask)
        return same_mask and torch.equal(self.nvec, other.nvec.to(self.nvec.device))

    def rand(self, shape: Any = None) -> torch.Tensor:
        if self.mask is not None or len(self.shape) < 2:
            return super().rand(shape)
        draws = torch.randint(2**62, (*(shape or ()), *self.shape), device=self.device)
        return (draws % self.nvec.to(self.device)).to(self.dtype)
