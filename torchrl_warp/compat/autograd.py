"""Whether torch would do more with an op than run it, and record it for `backward`."""

import torch
from torch import nn


def is_plain_call(*tensors: torch.Tensor) -> bool:
    """False while anything traces, transforms or intercepts the ops on these tensors."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch.overrides.has_torch_function(tensors)
        or torch.is_autocast_enabled(tensors[0].device.type)
        or not all(
            type(tensor) in (torch.Tensor, nn.Parameter) and torch._C._has_storage(tensor)
            for tensor in tensors
        )
    )


def has_backward_hooks(module: nn.Module) -> bool:
    every = nn.modules.module
    return bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or every._global_backward_hooks
        or every._global_backward_pre_hooks
    )


def has_gradient_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)
