"""What models, metrics and tag sets have in common: each is declared under a name, in the module that has it.

A declaration of the user's is plain data, so that tables and plans need not run any code.
"""

import inspect
import pkgutil
import re
from dataclasses import asdict, dataclass, field, replace
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from trainable.errors import InputError
from trainable.plugins.importing import Origin, plugin_modules

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
_LIST = "__capsweep__"


@dataclass(frozen=True, kw_only=True)
class Declaration:
    KIND: ClassVar[str]

    name: str
    origin: Origin | None = None  # None for a built-in one
    target: Any = field(default=None, compare=False)  # a class or function, or "module:name"
    line: int = field(default=0, compare=False)

    @property
    def place(self) -> str:
        return self.origin.place if self.origin else f"the built-in {self.KIND} {self.name}"

    def load(self) -> Any:
        """The declared class or function."""
        target = self.target
        if self.origin is not None:
            found = declared_in(type(self), *plugin_modules(self.origin))
            target = next(each.target for each in found if each.name == self.name)
        return pkgutil.resolve_name(target) if isinstance(target, str) else target

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.KIND} | asdict(replace(self, target=None))


Kind = TypeVar("Kind", bound=Declaration)


def checked_name(name: Any, decorator: str) -> str:
    if not isinstance(name, str):
        raise InputError(f'capsweep.{decorator} needs a name, as in @capsweep.{decorator}("mine").')
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot be a name. Start with a letter, and use at most 40 letters, digits, _ and -."
        )
    return name


def declare(declaration: Declaration) -> None:
    """List it in the module that is being imported. Nothing global changes, so versions cannot collide."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame:
        frame.f_globals.setdefault(_LIST, []).append(replace(declaration, line=frame.f_lineno))


def declared_in(kind: type[Kind], *modules: ModuleType | None) -> list[Kind]:
    return [each for module in modules for each in getattr(module, _LIST, ()) if isinstance(each, kind)]


def required_parameters(function: Any) -> int:
    parameters = inspect.signature(function).parameters.values()
    positional = (
        each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    )
    return sum(each.default is each.empty for each in positional)
