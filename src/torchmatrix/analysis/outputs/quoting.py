"""Quotes the part in which two texts differ, with its label and without their secrets.

A judge compares the texts as they are, and comes here only to word a difference that it has found.
The rest of a line is left out because it may hold a secret that nothing marks as one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher

from torchmatrix.analysis.outputs.texts import blank_incidental
from torchmatrix.model.masking import LEAST_LENGTH, mask_secrets
from torchmatrix.model.secret_keys import is_secret_at
from torchmatrix.model.secret_syntax import MASK, Span
from torchmatrix.model.secrets import secrets_in

Mask = Callable[[str], str]  # A mask takes the secrets out of a text.

_LONGEST_QUOTE = 120  # characters
_LONGEST_CONTEXT = 40  # characters of a list or a long word, on each side of its difference
_ALIGNED_TOKENS = 200  # Aligning two texts takes quadratic time.
_TOKEN = re.compile(r"[\w.+*/@-]+|\s+|\S")
_WORD = r"(?:[A-Z]?[a-z]{1,16}|[A-Z]{1,8})\d{,2}"
_LABEL = re.compile(
    rf"""
    (?:
        (?:(?:^|(?<=[,;|\d]\ )|(?<=[(\[{{]))[A-Z]?[a-z]{{1,12}}\ )?  # "val" in "val loss 0.5"
        (?<![\w.+/@-]) ["']?
        (?: [\w./@-]{{1,40}} ["']?\ ?[:=]                     # a key
          | {_WORD} (?:[_./@-](?:{_WORD}|\d\d?)){{,4}} ["']?  # or a word that does not look random
        )
      | ^ | (?=[(\[])
    )
    (?<!\w(?=\w)) [\W\d]{{,{_LONGEST_CONTEXT}}} \Z            # the numbers before it in a list
    """,
    re.VERBOSE,
)
_CLOSING = re.compile(rf"[-+\d.,\s]{{,{_LONGEST_CONTEXT}}}[\])]|[\"'%]")
_UNIT = re.compile(r" [a-z]{1,16}\b")


def differing_parts(
    ours: str,
    theirs: str,
    mask: Mask = mask_secrets,
    *,
    numbers: tuple[str, str] | None = None,
    is_exact: bool = False,
) -> tuple[str, str]:
    """Return the first part in which the texts differ, as each has it. "…" marks what is cut.

    The two parts are equal if the texts differ only in what is masked. `numbers` picks the part
    in which those two stand. Spaces, times, paths and the like count only with `is_exact`.
    """
    texts = mask(ours), mask(theirs)  # A secret that was cut first would not be recognised.
    changes = list(_changes(texts, is_exact=is_exact))
    if numbers:
        holding = [change for change in changes if _holds(texts, change, numbers)]
        # Numbers that cannot be found are within a secret, if anything was masked.
        changes = holding if holding or MASK in texts[0] else changes
    if not changes:
        mask_start = max(texts[0].find(MASK), 0)
        part = (
            _labelled(texts[0], (mask_start, mask_start + len(MASK))) if MASK in texts[0] else "…"
        )
        return part, part
    spans = changes[0]
    our_part, their_part = (text[slice(*span)] for text, span in zip(texts, spans, strict=True))
    pairs = enumerate(zip(our_part, their_part, strict=False))
    shared = next(
        (index for index, (our_char, their_char) in pairs if our_char != their_char),
        min(len(our_part), len(their_part)),
    )
    skipped = max(shared - _LONGEST_CONTEXT, 0)
    our_part, their_part = (
        _labelled(text, (start + skipped, end))
        for text, (start, end) in zip(texts, spans, strict=True)
    )
    return our_part, their_part


def whole_line(text: str, mask: Mask = mask_secrets) -> str:
    """Return the start of a line that only one side has, since all of that line differs."""
    masked = mask(text)
    return _excerpt(masked, 0, len(masked))


def mask_within(document: str, mask: Mask = mask_secrets) -> Mask:
    """Return a mask for a line of the document, whose secrets may have their keys on other lines.

    That happens in a table with a header, in a YAML block, or where a setting is printed again
    later.
    """
    lines = {line.strip() for secret in secrets_in(document) for line in secret.splitlines()}
    known = [line for line in lines if len(line) >= LEAST_LENGTH]
    return lambda text: mask_secrets(mask(text), known)


def mask_at(path: str, mask: Mask = mask_secrets) -> Mask:
    """Return a mask for the value at a key path, such as `[db][password]`."""
    return lambda value: MASK if is_secret_at(path, value) else mask(value)


def _changes(texts: tuple[str, str], *, is_exact: bool) -> Iterator[tuple[Span, Span]]:
    """Yield each run of tokens that differ, as its span in each of the texts."""
    tokens = [_tokens(text, is_exact=is_exact) for text in texts]
    our_tokens, their_tokens = ([token[0] for token in side] for side in tokens)
    for start, end, their_start, their_end in _unequal_ranges(our_tokens, their_tokens):
        yield _span(tokens[0], start, end), _span(tokens[1], their_start, their_end)


def _tokens(text: str, *, is_exact: bool) -> list[re.Match[str]]:
    if is_exact:
        return list(_TOKEN.finditer(text))
    return [token for token in _TOKEN.finditer(blank_incidental(text)) if not token[0].isspace()]


def _unequal_ranges(ours: list[str], theirs: list[str]) -> list[tuple[int, int, int, int]]:
    """Return the ranges of tokens that differ. Those with only punctuation between are joined."""
    pairs = enumerate(zip(ours, theirs, strict=False))
    ranges = [
        (index, index + 1, index, index + 1)
        for index, (our_token, their_token) in pairs
        if our_token != their_token
    ]
    if len(ours) != len(theirs):
        first = ranges[0][0] if ranges else min(len(ours), len(theirs))
        window = slice(first, first + _ALIGNED_TOKENS)
        matcher = SequenceMatcher(None, ours[window], theirs[window], autojunk=False)
        ranges = [
            (first + our_from, first + our_to, first + their_from, first + their_to)
            for tag, our_from, our_to, their_from, their_to in matcher.get_opcodes()
            if tag != "equal"
        ]
    joined = ranges[:1]
    for start, end, their_start, their_end in ranges[1:]:
        previous = joined[-1]
        if re.search(r"[\w*]", "".join(ours[previous[1] : start])):
            joined.append((start, end, their_start, their_end))
        else:
            joined[-1] = previous[0], end, previous[2], their_end
    return joined


def _span(tokens: Sequence[re.Match[str]], start: int, end: int) -> Span:
    if start < end:
        return tokens[start].start(), tokens[end - 1].end()
    gap = tokens[start - 1].end() if start else 0
    return gap, gap


def _holds(texts: tuple[str, str], spans: tuple[Span, Span], numbers: tuple[str, str]) -> bool:
    sides = zip(texts, spans, numbers, strict=True)
    return all(number in text[slice(*span)] for text, span, number in sides)


def _labelled(text: str, span: Span) -> str:
    """Return that part of the text with the label before it, or else with its unit."""
    start, end = span
    if label := _LABEL.search(text, max(start - _LONGEST_QUOTE, 0), start):
        start = label.start()
    has_word = any(map(str.isalpha, text[start:end]))
    if suffix := _CLOSING.match(text, end) or (not has_word and _UNIT.match(text, end)):
        end = suffix.end()
    return _excerpt(text, start, end)


def _excerpt(text: str, start: int, end: int) -> str:
    end = min(end, start + _LONGEST_QUOTE)
    before = "…" if text[:start].strip() else ""
    after = "…" if text[end:].strip() else ""
    part = text[start:end]
    return before + (part.strip() or part) + after
