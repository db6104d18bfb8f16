"""Replaces keys, card numbers, email addresses and phone numbers, since adapters memorise them."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gametape.memo import memoize_by_text

# Every repetition is bounded, or cannot start twice in one run of characters, so time is linear.
# Only ASCII joins a match to its neighbours, since some languages put no space around it.
_EMAIL = re.compile(
    r"(?:(?<![0-9A-Za-zÀ-ɏ._%+-])[0-9A-Za-zÀ-ɏ._%+-]{1,64}+|(?<!\w)\w{1,64}+(?<![ -ɏ]))"
    r"@(?:[\w-]{1,63}+\.){1,8}(?:[A-Za-z]{2,24}|[^\W\d_]{2,24})"
)
_START, _END = r"(?<![0-9A-Za-z_+])(?<![0-9][.-])", r"(?![0-9A-Za-z_]|[.-]\d)"
_PEM = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-]|-(?!----))*+(-----END[A-Z ]*-+)?"
)
_KEY_PREFIX = (
    r"[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|gsk_|npm_|AIza|eyJ|SG\.|ya29\."
)
_KEY = re.compile(
    rf"(?a)(?<![\w-])(?:(?:{_KEY_PREFIX})(?=[\w.-]{{0,200}}[0-9A-Z])[\w.-]{{15,}}[\w-]"
    r"|A[KS]IA[0-9A-Z]{16}\b)"
)
_SECRET_NAME = r"(?:(?:api|access|secret|private|licen[cs]e)[ _-]?key|token|secret|passw(?:or)?d)"
_WORD = r"""[^\s"'`,;:<>()\[\]{}\\]{5,200}[^\s"'`,;:<>()\[\]{}\\.?]"""
_NAMED_SECRET = re.compile(
    rf"""(?i:{_SECRET_NAME}(?:\\?["']?\s?[:=]|\sis:?)\s{{0,3}}\\?["'`]?|\bbearer\s)({_WORD})"""
    r"|://[^\s:/@]{1,64}:([^\s/@]{1,128})@"
)
_WORDS = re.compile(_WORD)
_CARD = re.compile(
    _START
    + r"[2-6]\d{3}(?:\d{9,15}|([\s.-])(?:\d{4}\1\d{4}\1\d{4}(?:\1\d{3})??|\d{6}\1\d{4,5}))"
    + _END
)
_PHONE_FORMS = (
    r"(?:\+|00(?=\d{1,3}\s))[1-9]\d{0,2}(?:[\s.-]?\(\d{1,4}\))?(?:[\s.-]?\d){6,12}",  # +44 20 …
    r"(?:1[\s.-]?)?(?:\(\d{3}\)\s?|\d{3}[\s.-])\d{3}[\s.-]\d{4}",  # (415) 555-0132
    r"\(?0[1-9]\d{0,3}\)?[\s/-]\d{3,4}[\s-]?\d{3,4}",  # 020 7946 0958
    r"0[1-9](?:[\s.]\d\d){4}",  # 01 23 45 67 89
)
_PHONE = re.compile(f"{_START}(?:{'|'.join(_PHONE_FORMS)}){_END}")
# Other digit sequences are mostly order ids and amounts, unless a word such as "phone" precedes
# them.
_DIGITS = re.compile(_START + r"\d(?:[\s-]?\d){6,13}" + _END)
_PHONE_WORD = re.compile(
    r"(?i)(?:phone|mobile|\bcell\b|\btel\b|\bfax|whatsapp|\b(?:call|text|reach|ring)\b|my number)"
    r"(?:(?!order|ticket|account|serial|id\b)[^\d\n.]){0,25}\.?\s?$"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4}")
_MANY_DIGITS = re.compile(r"\d(?:[\s()./-]{0,2}\d){6}")
_KEY_HINT = re.compile(rf"key|token|secret|passw|bearer|://|a[ks]ia|{_KEY_PREFIX.lower()}")


@dataclass(frozen=True)
class _Match:
    start: int
    end: int
    kind: str
    value: str
    """A normalised form, equal for all spellings."""
    is_certain: bool = True


def redact_value(value: Any, counts: Counter[str]) -> Any:
    """Return `value`, one episode's nested text, with placeholders such as `[EMAIL_1]`."""
    matches: list[_Match] = []

    def collect_matches(text: str, label: str) -> str:
        matches.extend(_find_matches(text, label))
        return text

    _map_strings(value, collect_matches)
    if not (confirmed := {(match.kind, match.value) for match in matches if match.is_certain}):
        return value
    placeholders: dict[tuple[str, str], str] = {}
    kind_counts = Counter[str]()

    def replace_matches(text: str, label: str) -> str:
        # A value that was recognised once is replaced everywhere, also without its context.
        words = (_Match(*word.span(), "key", word[0]) for word in _WORDS.finditer(text))
        candidates = (
            f for f in (*_find_matches(text, label), *words) if (f.kind, f.value) in confirmed
        )
        parts, end = [], 0
        for match in sorted(candidates, key=lambda match: (match.start, -match.end)):
            if match.start >= end:
                if (key := (match.kind, match.value)) not in placeholders:
                    kind_counts[match.kind] += 1
                    placeholders[key] = f"[{match.kind.upper()}_{kind_counts[match.kind]}]"
                parts += [text[end : match.start], placeholders[key]]
                counts[f"redacted_{match.kind}s"] += 1
            end = max(end, match.end)
        return "".join([*parts, text[end:]])

    return _map_strings(value, replace_matches)


def redact_name(name: str) -> str:
    """Hash an id that contains personal data, so that it stays equal across episodes."""
    if any(match.is_certain for match in _find_matches(name, "")):
        return hashlib.sha256(name.encode()).hexdigest()[:16]
    return name


def _map_strings(value: Any, transform: Callable[[str, str], str], label: str = "") -> Any:
    """Apply `transform` to each string, with the dict key that it is stored under."""
    if isinstance(value, str):
        return transform(value, label)
    if isinstance(value, dict):
        return {transform(str(k), ""): _map_strings(v, transform, str(k)) for k, v in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, transform, label) for item in value]
    if type(value) is int and (changed := transform(str(value), label)) != str(value):
        return changed
    return value


@memoize_by_text
def _find_matches(text: str, label: str) -> tuple[_Match, ...]:
    prefix = f"{label[-40:]}: " if label not in ("", "content") else ""
    shift = len(prefix)
    return tuple(
        _Match(start - shift, end - shift, kind, value, is_certain)
        for start, end, kind, value, is_certain in _scan_text(prefix + text)
        if start >= shift
    )


def _scan_text(text: str) -> Iterator[tuple[int, int, str, str, bool]]:
    if _KEY_HINT.search(text.lower()):
        for match in (*_PEM.finditer(text), *_KEY.finditer(text)):
            yield *match.span(), "key", match[0], True
        for match in _NAMED_SECRET.finditer(text):
            if match[2] or _is_secret(match):
                yield *match.span(match.lastindex or 0), "key", match[1] or match[2], True
    if "@" in text:
        for match in _EMAIL.finditer(text):
            yield *match.span(), "email", match[0].casefold(), True
    if _MANY_DIGITS.search(text):
        for match in _CARD.finditer(text):
            if _passes_luhn(digits := re.sub(r"\D", "", match[0])):
                yield *match.span(), "card", digits, True
        for match in (*_PHONE.finditer(text), *_DIGITS.finditer(text)):
            digits, start = re.sub(r"\D", "", match[0]), match.start()
            phone_word = _PHONE_WORD.search(text, max(0, start - 50), start)
            if not _DATE.match(match[0]):
                # The last nine digits are equal with and without the country code.
                yield *match.span(), "phone", digits[-9:], match.re is _PHONE or bool(phone_word)


def _is_secret(match: re.Match[str]) -> bool:
    """An ordinary word, as in "my password is incorrect", counts only in `password: word`."""
    if re.search(r"[^A-Za-z_!-]|.[A-Z]", match[1]):
        return True
    stands_alone = not match.string.startswith(" ", match.end())
    return stands_alone and bool(re.match(r"(?i)passw\w+\W*[:=]", match[0]))


def _passes_luhn(digits: str) -> bool:
    doubled = (int(digit) * (1 + i % 2) for i, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(value, 10)) for value in doubled) % 10 == 0
