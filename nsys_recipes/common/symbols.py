"""The names of C++ functions, as demanglers write them."""

import re

_ANONYMOUS_NAMESPACE = re.compile(r"\(anonymous namespace\)::|<unnamed>::")
_BRACKET = re.compile(r"([<>()])")
_RETURN_TYPE = re.compile(r"^(void|std::enable_if(::type|_t)) +")


def qualified(name: str) -> str:
    """Namespaces and name alone: `void a::f<int>(int)` gives `a::f`."""
    depth = 0
    outside_brackets = []
    for piece in _BRACKET.split(_ANONYMOUS_NAMESPACE.sub("", name)):
        if piece in ("<", "("):
            depth += 1
        elif depth == 0:
            outside_brackets.append(piece)
        elif piece in (">", ")"):
            depth -= 1
    return _RETURN_TYPE.sub("", "".join(outside_brackets).strip()) or name


def unqualified(name: str) -> str:
    """The name alone: `void a::f<int>(int)` gives `f`."""
    return qualified(name).rpartition("::")[2]
