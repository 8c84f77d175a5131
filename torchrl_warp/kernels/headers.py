"""Says in one line what a header lacks. The compiler would blame the engine, at length."""

import contextlib
import re
from collections.abc import Iterator

from torchrl_warp.kernels.codegen import Source, inline_includes
from torchrl_warp.kernels.toolchain import BuildError

_NOT_CODE = re.compile(r"//[^\n]*|/\*.*?\*/|^#line[^\n]*", re.DOTALL | re.MULTILINE)
_NEEDED = {
    "struct Rules : tw::Row": r"\bRules\b",
    **{f"TW_FN void {rule}()": rf"\b{rule}\s*\(" for rule in ("reset", "step", "observe")},
}


@contextlib.contextmanager
def explaining(rules: Source) -> Iterator[None]:
    """Puts the line in front of a `BuildError`. It never refuses a header that compiles."""
    try:
        yield
    except BuildError as error:
        code = _NOT_CODE.sub("", inline_includes([rules]))
        lacking = [f"`{name}`" for name, pattern in _NEEDED.items() if not re.search(pattern, code)]
        if not lacking:
            raise
        raise BuildError(f"{rules.path} must define {', '.join(lacking)}\n{error}") from None
