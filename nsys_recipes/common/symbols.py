"""Take apart the names of C++ functions, as demanglers write them."""

import re

_ANONYMOUS_NAMESPACE = re.compile(r"\(anonymous namespace\)::|<unnamed>::")
_BRACKET = re.compile(r"([<>()])")
_RETURN_TYPE = re.compile(r"^(void|std::enable_if(::type|_t)) +")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*")
_LENGTH = re.compile(r"[1-9]\d{0,2}(?=[A-Za-z_])")


def _mangled_names(symbol: str) -> list[tuple[int, str]]:
    """List the names in a mangled symbol, each with the position of its end.

    Mangling writes each name after its length, as in `4gemm`.
    """
    names, position = [], 0
    while length := _LENGTH.search(symbol, position):
        position = length.end() + int(length[0])
        names.append((position, symbol[length.end() : position]))
    return names


def readable(name: str) -> str:
    """Demangle roughly, as `a::f<B, C>`, a symbol left mangled (as on ROCm). Keep other names."""
    if not name.startswith("_Z") or not (names := _mangled_names(name)):
        return name
    count = 1
    while name.startswith("_ZN") and _LENGTH.match(name, names[count - 1][0]):
        count += 1
    words = [word for _, word in names]
    return f"{'::'.join(words[:count])}<{', '.join(words[count:])}>"


def template_names(name: str) -> list[str]:
    """List the identifiers after the first `<`, without namespaces: `f<a::B<int>>` gives B, int."""
    arguments = _ANONYMOUS_NAMESPACE.sub("", name).partition("<")[2]
    return [found.rpartition("::")[2] for found in _IDENTIFIER.findall(arguments)]


def qualified(name: str) -> str:
    """Return a function's name with its namespaces: `void a::f<int>(int)` gives `a::f`."""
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
    """Return a function's bare name: `void a::f<int>(int)` gives `f`."""
    return qualified(name).rpartition("::")[2]
