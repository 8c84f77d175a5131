"""The C++ `Rules` that call compiled Python, and the files that are linked with them."""

import warnings
from dataclasses import dataclass

from torchrl_warp.kernels.codegen import CSRC, Source
from torchrl_warp.kernels.layout import Layout
from torchrl_warp.kernels.toolchain import BuildError, Recipe
from torchrl_warp.python_rules.fingerprint import Fingerprint
from torchrl_warp.python_rules.rules import RULES, Phase, Rules, phases


@dataclass(frozen=True)
class _Linker:
    rules: type[Rules]
    layout: Layout
    digest: str

    def __call__(self, backend: str, recipe: Recipe) -> dict[str, bytes]:
        # Numba takes long to import, and a start from the cache does without it.
        from torchrl_warp.python_rules.compiler import machine_code

        # Otherwise new code would be cached under the old code's key.
        if Fingerprint(self.rules, self.layout).digest != self.digest:
            raise BuildError(
                f"{self.rules.__qualname__} or a value that it uses has changed since this "
                "environment was made, and another kernel is needed: make the environment again"
            )
        return machine_code.link_inputs(self.rules, self.layout, backend, recipe)


def _call(phase: Phase, layout: Layout) -> str:
    if layout.lanes:
        return f"tw::lane_phase<{phase.symbol}, TW_ALL_LANES({phase.symbol})>(lane, count, tables);"
    kind = "agent_phase" if phase.per_agent else "row_phase"
    return f"tw::{kind}<{phase.symbol}>(*this);"


def rules_source(rules: type[Rules], layout: Layout) -> Source:
    layout.keep_for_linked_rules()
    every = phases(rules)
    for phase in every:
        if phase.per_agent and not layout.declaration.groups:
            raise TypeError(
                f"{phase.function.__qualname__} takes an agent, but the declaration has no groups. "
                "A single agent's action is self.action"
            )
    fingerprint = Fingerprint(rules, layout)
    for name in fingerprint.globals & {"print", "breakpoint"}:
        warnings.warn(
            f"{name}() does nothing in the compiled {rules.__qualname__}. "
            "It works in the environment class's uncompiled(), and under the checker",
            stacklevel=4,
        )
    calls = {r: " ".join(_call(p, layout) for p in every if p.rule == r) for r in RULES}
    if layout.lanes:
        members = [
            "template <tw::Rule kRule>",
            "static TW_FN void apply_to_lanes(tw::Word* lane, int count, const void* tables) {",
            *(f"  if (kRule == tw::Rule::k{r.title()}) {{ {calls[r]} }}" for r in RULES),
            "}",
        ]
    else:
        members = [f"TW_FN void {rule}() {{ {calls[rule]} }}" for rule in RULES]
    lines = [
        f"// {fingerprint.digest}",
        '#include "engine/linked_rules.h"',
        *(f"TW_DECLARE_PHASE({phase.symbol});" for phase in every),
        "struct Rules : tw::LinkedRow {",
        *members,
        "};",
    ]
    linker = _Linker(rules, layout, fingerprint.digest)
    return Source("\n".join(lines), CSRC / "<python rules>", linker)
