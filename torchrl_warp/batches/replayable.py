"""Which policies and transforms a CUDA graph may repeat, and what it then takes as fixed.

A replay runs no Python. So every object that a step can reach must be of a type whose Python is
known to depend on its attributes alone, and the graph is dropped when one of those changes.
"""

import dataclasses
import enum
from collections.abc import Hashable, Mapping
from types import FunctionType
from typing import Any

import tensordict.nn as tensordict_nn
import torch
from tensordict import TensorDictBase
from tensordict.nn.utils import biased_softplus, expln
from torch import distributions, nn
from torchrl import modules
from torchrl.data import Composite, TensorSpec
from torchrl.envs import exploration_type
from torchrl.modules.models.utils import SquashDims

from torchrl_warp.compat import pytorch
from torchrl_warp.transforms.pipeline import Pipeline

_KNOWN_NAMES = {
    nn: """AdaptiveAvgPool2d AvgPool2d BatchNorm1d BatchNorm2d Conv1d Conv2d Conv3d Dropout ELU
        Embedding Flatten GELU GroupNorm GRU GRUCell Identity LayerNorm LeakyReLU Linear LogSoftmax
        LSTM LSTMCell MaxPool2d Mish ModuleDict ModuleList ReLU RMSNorm SELU Sequential Sigmoid SiLU
        Softmax Softplus Tanh Unflatten""",
    distributions: "Bernoulli Beta Categorical Normal OneHotCategorical",
    tensordict_nn: """AddStateIndependentNormalScale CompositeDistribution NormalParamExtractor
        ProbabilisticTensorDictModule ProbabilisticTensorDictSequential TensorDictModule
        TensorDictSequential""",
    modules: """Actor AdditiveGaussianModule ConvNet Delta EGreedyModule GRU GRUCell GRUModule
        IndependentNormal LSTM LSTMCell LSTMModule MaskedCategorical MLP MultiAgentConvNet
        MultiAgentMLP OneHotCategorical ProbabilisticActor QValueActor QValueModule SafeModule
        SafeProbabilisticModule SafeProbabilisticTensorDictSequential SafeSequential
        TanhNormal ValueOperator""",
}
_known: set[Any] = {
    *(getattr(library, name) for library, names in _KNOWN_NAMES.items() for name in names.split()),
    *(
        SquashDims,
        biased_softplus,
        expln,
        torch.exp,
        torch.relu,
        nn.functional.softplus,
        bool,
        int,
        float,
    ),
}
_PLAIN = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device, torch.Size)
_MOST_HOST_VALUES = 1024


def know(*classes: type) -> None:
    """Declares that the Python of these classes depends on nothing but their attributes."""
    _known.update(classes)


class _UnknownError(Exception):
    pass


def frozen(pipeline: Pipeline, policy: Any, vouched: bool) -> list[Any] | str:
    """Addresses, shapes and settings, or the reason why a replay might go wrong."""
    engine = pipeline.engine
    walk = _Walk(engine.device, vouched)
    if pytorch.has_global_hooks() and not vouched:
        return "there are global forward hooks"
    try:
        walk.visit([engine.store.words, engine.pool, policy])
    except _UnknownError as error:
        return f"the policy contains {error}, which may do something else on each call"
    for stage in pipeline.stages:
        if not (stage.is_known or vouched):
            name = type(stage.transform).__name__
            return f"the transform {name} may do something else on each call"
    walk.vouched = True
    walk.visit(pipeline.transforms)
    modes = (
        *(exploration_type(), modules.recurrent_mode(), tensordict_nn.composite_lp_aggregate(True)),
        *(torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")),
        *(torch.backends.cuda.matmul.fp32_precision, torch.is_inference_mode_enabled()),
    )
    return [pipeline, *modes, *walk.traits]


class _Walk:
    def __init__(self, device: torch.device, vouched: bool) -> None:
        self.device, self.vouched = device, vouched
        self.traits: list[Any] = []
        self._classes: set[Any] = set()
        self._seen: dict[int, Any] = {}

    def visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self.traits.append(value)
        elif isinstance(value, torch.Tensor):
            self._visit_tensor(value)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            parts = self._parts(value)
            self.traits.append(len(parts))
            for part in parts:
                self.visit(part)

    def _visit_tensor(self, tensor: torch.Tensor) -> None:
        if nn.parameter.is_lazy(tensor):
            return self.traits.append(None)
        self.traits += [tensor.shape, tensor.dtype]
        if tensor.device == self.device or tensor.is_meta:
            self.traits += [tensor.data_ptr(), tensor.stride()]
        elif tensor.numel() <= _MOST_HOST_VALUES:  # a launch takes host scalars by value
            self.traits.append(tensor.tolist())
        else:
            self._refuse(f"a large tensor on {tensor.device}", tensor)

    def _parts(self, value: Any) -> list[Any]:
        value = pytorch.uncompiled(value)
        if isinstance(value, TensorDictBase | Composite | Mapping):
            return [part for item in value.items() for part in item]
        if isinstance(value, list | tuple | set | frozenset):
            return list(value)
        if isinstance(value, nn.Module):
            self._require_known(type(value))
            if pytorch.is_hooked(value):
                self._refuse("a hook", value)
            return list(pytorch.attributes(value).values())
        is_spec = type(value).__module__ == TensorSpec.__module__  # or the box of one
        if is_spec or (dataclasses.is_dataclass(value) and type(value) in _known):
            return [each for each in vars(value).values() if not (is_spec and callable(each))]
        if self._is_known_method(value):
            return [getattr(value, "__self__", None), value.__qualname__]
        self._require_known(value if callable(value) else type(value))
        return []

    def _is_known_method(self, value: Any) -> bool:
        function = getattr(value, "__func__", value)
        return isinstance(function, FunctionType) and any(
            getattr(kind, function.__name__, None) is function for kind in self._classes
        )

    def _require_known(self, what: Any) -> None:
        if isinstance(what, Hashable) and what in _known:
            self._classes.add(what)
            self.traits.append(what)
        else:
            self._refuse(getattr(what, "__name__", type(what).__name__), what)

    def _refuse(self, name: str, what: Any) -> None:
        if not self.vouched:
            raise _UnknownError(name)
        self.traits.append(id(getattr(what, "__func__", what)))
