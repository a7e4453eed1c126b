"""An expression as text, written the way it was built."""

from collections import Counter
from typing import Any

# Each operator's sign and how tightly it binds.
_OPERATORS = {"add": ("+", 2), "sub": ("-", 2), "mul": ("*", 3), "div": ("/", 3)}
_OPERATORS |= {"lt": ("<", 1), "le": ("<=", 1), "gt": (">", 1), "ge": (">=", 1)}
_NEGATION, _ATOM = 4, 5
_Text = tuple[str, int]


def signature(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def _within(text: _Text, tightness: int) -> str:
    return text[0] if text[1] >= tightness else f"({text[0]})"


def _step(node: Any, operands: list[_Text]) -> _Text:
    name, setting = node._name, node._setting
    if name == "number":
        return f"{setting:g}", _ATOM if setting >= 0 else _NEGATION
    if name == "neg":
        return "-" + _within(operands[0], _NEGATION), _NEGATION
    if name in _OPERATORS:
        sign, level = _OPERATORS[name]
        return (
            f"{_within(operands[0], max(level, 2))} {sign} {_within(operands[1], level + 1)}",
            level,
        )
    arguments = [text for text, _ in operands] + [signature(own) for own in node._tensors]
    if name == "concat":
        return f"concat([{', '.join(arguments)}])", _ATOM
    if not operands or name in ("where", "linear"):
        return f"{name}({', '.join(arguments)})", _ATOM
    if name == "sum_over":
        name, arguments = "sum", [*arguments, str(setting + 1), "keepdim=True"]
    elif name == "narrow":
        arguments += map(str, (-1, *setting))
    elif setting is not None:
        settings = setting if isinstance(setting, tuple) else (setting,)
        arguments += map(str, settings[:1] if name == "dropout" else settings)
    return f"{_within(operands[0], _ATOM)}.{name}({', '.join(arguments[1:])})", _ATOM


def steps_of(*roots: Any) -> list[Any]:
    """Each step of the expressions once, after its operands."""
    done: dict[int, Any] = {}
    pending = list(roots[::-1])
    while pending:
        node = pending.pop()
        if id(node) not in done:
            unknown = [child for child in node._children if id(child) not in done]
            if unknown:
                pending += [node, *reversed(unknown)]
            else:
                done[id(node)] = node
    return list(done.values())


def describe(expression: Any) -> str:
    """A step that is used twice gets a name, so that the text grows no faster than the steps."""
    steps = steps_of(expression)
    uses = Counter(id(child) for node in steps for child in node._children)
    texts: dict[int, _Text] = {}
    named: list[str] = []
    for node in steps:
        text = _step(node, [texts[id(child)] for child in node._children])
        if node._children and uses[id(node)] > 1:
            named.append(f"x{len(named)} = {text[0]}")
            text = (f"x{len(named) - 1}", _ATOM)
        texts[id(node)] = text
    return "; ".join([*named, texts[id(expression)][0]])
