"""Recognise secrets among a user's settings, by their names and by the look of their values.

In doubt, something counts as a secret: a bundle gets passed around.
"""

import re
from itertools import pairwise

# A name's words, however it is spelled: hf-token, hf_token, hfToken, HFToken.
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# These patterns are for a name's words in lower case, joined by `_`.
_ALWAYS_SECRET = re.compile(
    r"secret|pass_?(w|phrase|code)|credential|authori[sz]ation|bearer|cookie|webhook"
    r"|(api|access|private|ssh|licen[sc]e|signing)_?key"
    r"|(api|access|auth|refresh|session|hf|hub)_?token"
    r"|(^|_)(pwd|pw|creds?|jwt|dsn)(_|$)"
)
# Models have tokens, keys and passes too: pad_token, max_tokens, two_pass.
_SECRET_IF_TEXT = re.compile(r"(token|key|(^|_)(o?auth|pat|pass|sig|signature))(_value|_str)?$")
_LONGEST_HARMLESS_NUMBER = 7  # digits, under such a name

_KNOWN_FORMS = re.compile(
    r"(?<![A-Za-z0-9])(hf_|sk_live_|gh[opsur]_|github_pat_|wandb_v1_|xox[a-z]-)[A-Za-z0-9]{8}"
    r"|(?<![A-Za-z0-9])(sk-|glpat-|nvapi-|pypi-|AIza|eyJ)[\w-]{16}"
    r"|\bA[KS]IA[A-Z0-9]{16}"
    r"|PRIVATE KEY|\b(Bearer|Basic) \S{8}"
    r"|://[^\s/:]*:\S*@"  # a URL with a password
    r"|https?://[^\s/]+@"  # or with a token for a user
    r"|^[\w.-]+:[^\s/]+@[\w.-]"  # or without its scheme
)

# A setting within a text, as in a command or a URL: --hf-token X, API_KEY=X, "password": "X".
_FLAG = re.compile(r"(?<!\S)--?([\w.-]{1,80})\s+(?=([^\s-]\S*))")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{1,80})["']?\s*[=:]\s*(?=["']?([^\s"'&,;]+))""")

# A commit or a run's ID looks just like a key, so only its name can clear it.
_LONG_HEXADECIMAL = re.compile(
    r"[0-9a-fA-F]{32}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)
_NAMES_AN_ID = re.compile(
    r"(^|_)(commit|sha|hash|rev|revision|digest|checksum|md|uuid|version|git|image|path|dir"
    r"|checkpoint|ckpt|model|(run|job)_id)(_|$)"
)

# Random letters and digits change between upper case, lower case and digits at 62% of their
# positions. Names such as Qwen3-235B-A22B-Instruct do at 20%.
_LONG_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}")
_LEAST_RANDOM_CHANGES = 0.4


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def is_secret_name(name: str, value: object) -> bool:
    """Say whether a setting's name marks it as a secret. Nested names are joined with dots."""
    if _ALWAYS_SECRET.search(_words(name)):
        return True
    is_harmless = value is None or isinstance(value, (bool, float))
    is_harmless |= bool(re.fullmatch(rf"-?[0-9]{{1,{_LONGEST_HARMLESS_NUMBER}}}", str(value)))
    return not is_harmless and any(_SECRET_IF_TEXT.search(_words(part)) for part in name.split("."))


def _looks_random(run: str) -> bool:
    kinds = [(each.isupper(), each.islower()) if each.isalnum() else None for each in run]
    changes = sum(bool(first and second and first != second) for first, second in pairwise(kinds))
    has_both_cases = run not in (run.lower(), run.upper())
    return (has_both_cases or run.isalnum()) and changes >= _LEAST_RANDOM_CHANGES * len(run)


def holds_secret(name: str, text: str) -> bool:
    """Say whether the text of the setting `name` looks like a key, or has a password in it."""
    settings = [*_FLAG.findall(text), *_ASSIGNMENT.findall(text)]
    if _KNOWN_FORMS.search(text) or any(is_secret_name(*setting) for setting in settings):
        return True
    if _LONG_HEXADECIMAL.search(text):
        return not _NAMES_AN_ID.search(_words(name))
    return any(map(_looks_random, _LONG_RUN.findall(text)))
