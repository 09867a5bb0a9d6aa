"""What of a plugin's source counts in a key.

Comments, docstrings and layout never count. One file may declare a model, a metric and a tag set, so each
leaves out the statements that serve only the others. Whatever might have a side effect always counts.
"""

import ast
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from trainable.keys import key_of
from trainable.plugins.source import Source

# With these, code can reach a definition without spelling its name.
_DYNAMIC = {"globals", "vars", "locals", "eval", "exec", "modules", "__subclasses__", "__init_subclass__"}
# Calls that build a constant, and change nothing.
_HARMLESS = re.compile(
    r"(frozen)?set|dict|list|tuple|sorted|open|(pathlib\.)?Path|re\.compile|json\.loads?|os\.path\.\w+"
    r"|.*\.(read|read_text|split|splitlines|strip|lower|resolve|with_name)"
)
_SCRIPT_GUARD = "__name__ == '__main__'"


@dataclass(frozen=True, eq=False)
class _Statement:
    text: str
    lines: range
    binds: frozenset[str]  # empty if it may do more than bind names
    mentions: frozenset[str]


def fingerprint(source: Source, line: int, other_lines: Collection[int]) -> str:
    """Of the declaration at `line` of the plugin's file, which has other declarations at `other_lines`."""
    texts = {name: _text(source, name) for name in source.files if name != source.path.name}
    if source.path.name not in source.files:  # a package counts as a whole
        return key_of({name.removeprefix(f"{source.path.name}/"): text for name, text in texts.items()})
    tree = _without_docstrings(source.parsed(source.path.name))
    statements = list(_statements(tree, {name.partition("/")[0].removesuffix(".py") for name in texts}))
    if not _is_dynamic(tree):
        others = [each for each in statements if each.binds and any(at in each.lines for at in other_lines)]
        spare = {each for each in _needed(others, statements) if each.binds and line not in each.lines}
        statements = _needed([each for each in statements if each not in spare], statements)
        code = [*(each.text for each in statements), *(texts[name] for name in texts if name.endswith(".py"))]
        spelled = {name for text in code for name in re.split(r"""['"/]""", text)}
        texts = {name: texts[name] for name in texts if _may_be_read(name, spelled)}
    return key_of([each.text for each in statements], texts)


def _may_be_read(file: str, spelled: set[str]) -> bool:
    """A data file that lies beside the plugin is there because some text names it."""
    return file.endswith(".py") or "/" in file or file in spelled


def _text(source: Source, name: str) -> str:
    if name.endswith(".py"):
        return ast.unparse(_without_docstrings(source.parsed(name)))
    return hashlib.sha256(source.files[name]).hexdigest()


def _without_docstrings(tree: ast.Module) -> ast.Module:
    def is_idle(node: ast.stmt) -> bool:
        if isinstance(node, ast.If):
            return ast.unparse(node.test) == _SCRIPT_GUARD and not node.orelse
        return isinstance(node, ast.Pass) or (
            isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        )

    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not is_idle(each)]
    return tree


def _is_dynamic(tree: ast.Module) -> bool:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            name = node.attr if node.attr.startswith("__") or ast.unparse(node.value) == "sys" else ""
        else:
            name = getattr(node, "id", None) or getattr(node, "name", None) or ""
        if name in _DYNAMIC:
            return True
    return False


def _statements(tree: ast.Module, beside: set[str]) -> Iterator[_Statement]:
    own = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node in tree.body:
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
        lines = range(first, (node.end_lineno or first) + 1)
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in list(node.names):  # each apart, so that the metric's imports are not the model's
                node.names = [alias]
                module = getattr(node, "module", None) or alias.name
                is_users = module.partition(".")[0] in beside
                bound = (alias.asname or alias.name).partition(".")[0]
                own |= {bound} if is_users else set()
                yield _Statement(ast.unparse(node), lines, frozenset([bound] * (not is_users)), frozenset())
        else:
            binds = _bound(node, own)
            own |= _names([node], ast.Store) if isinstance(node, ast.Assign | ast.AnnAssign) else set()
            yield _Statement(ast.unparse(node), lines, binds, _names([node]))


def _bound(node: ast.stmt, own: set[str]) -> frozenset[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        # A decorator or a metaclass of the user's may put it in a table that others read.
        makers = [each.func if isinstance(each, ast.Call) else each for each in node.decorator_list]
        is_listed = not own.isdisjoint(_names([*makers, *getattr(node, "keywords", ())]))
        return frozenset([node.name] * (not is_listed))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        calls = [ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
        is_harmless = all(_HARMLESS.fullmatch(call) and call not in own for call in calls)
        if is_harmless and all(isinstance(target, ast.Name) for target in targets):
            return _names(targets)
    return frozenset()


def _names(nodes: Iterable[ast.AST], use: type[ast.expr_context] = ast.expr_context) -> frozenset[str]:
    found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return frozenset(each.id for each in found if isinstance(each.ctx, use))


def _needed(roots: list[_Statement], statements: list[_Statement]) -> list[_Statement]:
    """`roots`, and all that they name directly or not, in the file's order."""
    found = set(roots)
    while True:
        named = {name for each in found for name in each.mentions}
        if not (more := {each for each in statements if not named.isdisjoint(each.binds)} - found):
            return [each for each in statements if each in found]
        found |= more
