"""Finds the secrets in a text by their form, or by the key that they stand under.

The text may be in any syntax, and is often a fragment, so nothing here parses a whole document.
Every search is linear in the length of the text: a pattern is either bounded, or the search goes
on from where its match ended.
"""

import csv
import re
from collections.abc import Iterator

from torchmatrix.model.secret_keys import KEY_STEMS, Suspicion, is_secret, suspicion_of

MASK = "***"
Span = tuple[int, int]  # the start and the end of a part of a text

# A password may hold a slash, but a port is followed by one.
USER_IN_URL = re.compile(r"://(?P<secret>[^\s/@:]*:(?!\d+/)[^\s\"]{1,512}|[^\s/@]+)@")
_SELF_EVIDENT = (
    USER_IN_URL,
    re.compile(r"[Bb]earer (?P<secret>(?![a-z]+\b)[\w.~+/=-]{6,})"),
    re.compile(
        r"\b(?P<secret>(?:gh[opsu]_|github_pat_|glpat-|pypi-|xox[abp]-|sk-|hf_)"
        r"(?=[\w-]{,64}[A-Z\d])[\w-]{20,}"
        r"|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,256}\.eyJ[\w.-]+)"
    ),
    re.compile(r"PRIVATE KEY-----(?P<secret>(?:(?!-----)[\w\s+/=\\:,-]){16,})"),
)

_LONGEST_KEY = 64
_KEY_END = re.compile(rf"(?:{KEY_STEMS})[\w-]{{,{_LONGEST_KEY}}}", re.I)
# This one is matched against the reversed text. It also takes the first word of "API key".
_KEY_START = re.compile(r"[\w-]*(?P<owner> [A-Za-z]+)?")
_SEPARATOR = re.compile(
    r"""
      (?P<assigns> (?:\\{,3}["'])? \]? [ \t]{,80}
                   (?: (?::\ ?(?:str|bytes)\ ?)?=>?(?!=) | ==(?=\ ["']) | :=?(?!:) ) [ \t]{,80} )
    | (?P<comma> \\{,3}["'] ,\s{,80} (?=b?\\{,3}["']) )
    | (?P<tag> >(?!=) )
    | (?P<space> ["']? [ \t|│]{1,80} (?:(?:is|was|provided|\.{3,80}):?[ ])? )
    """,
    re.VERBOSE,
)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Digest|Negotiate) +(?=\S)", re.I)
_OPENING_QUOTE = re.compile(r"[bfru]?(?P<quote>\"{3}|'{3}|\\{,3}[\"'])")
_OPENING_BRACKET = re.compile(r"[\w.]{,64}[(\[{]")
_BRACKET_OR_STRING = re.compile(r"""[()\[\]{}]|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?""")
# An unquoted value ends at a space, a cut, a closing quote or tag, or the next key.
_UNQUOTED = r"""(?:(?![,;&][\w-]{1,64}[=:]|\\{,3}["'](?!\w)|</\w)[^\s…])+"""
_WORD = re.compile(_UNQUOTED)
_PHRASE = re.compile(rf"{_UNQUOTED}(?: (?![\w-]{{1,64}} ?[=:]|[#|]){_UNQUOTED})*")
_TAKES_A_PHRASE = re.compile(r"passw|passphrase|secret(?![_-]?key)", re.I)
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_BLOCK_START = re.compile(r"(?:[|>][-+]?)?\r?\n")
_HEADING = re.compile(r"[\w ./-]{,64}")


def secret_spans(text: str) -> list[Span]:
    """Return where the secrets are. The spans may overlap, and are in no particular order."""
    by_form = [match.span("secret") for form in _SELF_EVIDENT for match in form.finditer(text)]
    return [*by_form, *_values_of_secret_keys(text), *_cells_of_secret_columns(text)]


def _values_of_secret_keys(text: str) -> Iterator[Span]:
    position = 0
    while match := _KEY_END.search(text, position):
        position = match.end()
        separator = _SEPARATOR.match(text, position)
        if not separator:
            continue
        before = text[max(match.start() - _LONGEST_KEY, 0) : match.start()]
        prefix = _KEY_START.match(before[::-1])
        assert prefix
        owner = (prefix["owner"] or "")[::-1]
        key_start = match.start() - len(prefix[0]) + len(owner)
        key = text[key_start:position]
        if suspicion_of(owner + key) == Suspicion.CERTAIN:
            key = owner + key
        lead = text[max(key_start - _LONGEST_KEY, 0) : key_start]
        is_host = lead.endswith("://")  # What follows its colon is a port.
        if is_host or suspicion_of(key) == Suspicion.NONE:
            continue
        at_most = _most_suspicion(lead + text[key_start : key_start + 2], separator)
        spans, end = _secret_value(text, separator, key, lead, at_most)
        yield from spans
        # What was read as a value may end in a key, as in "bad credentials: password: …".
        position = max(position, end - _LONGEST_KEY)


def _most_suspicion(opening: str, separator: re.Match[str]) -> Suspicion:
    """Return how surely the word after the separator is the key's value, and not just a word.

    `opening` is the text up to the key, and the key's first two characters.
    """
    is_flag = opening.endswith("--")
    is_pair = separator.lastgroup == "comma" and opening[:-2].rstrip("b\\\"'").endswith("(")
    is_element = separator.lastgroup == "tag" and opening[:-2].endswith("<")
    if separator.lastgroup == "assigns" or is_flag or is_pair or is_element:
        return Suspicion.CERTAIN
    return Suspicion.WEAK


def _secret_value(
    text: str, separator: re.Match[str], key: str, lead: str, at_most: Suspicion
) -> tuple[list[Span], int]:
    """Read the value after a key. Return its secret parts, and where the reading ended."""
    start = separator.end()
    is_certain = min(suspicion_of(key), at_most) == Suspicion.CERTAIN
    indentation = lead.rpartition("\n")[2]
    starts_its_line = separator.lastgroup == "assigns" and not indentation.strip(" \t-")
    if block := _BLOCK_START.match(text, start):
        if is_certain and starts_its_line:
            return _indented_block(text, block.end(), len(indentation))
        return [], start
    if quote := _OPENING_QUOTE.match(text, start):
        start, end = quote.end(), _end_of_string(text, quote.end(), quote["quote"])
    elif bracket := _OPENING_BRACKET.match(text, start):
        end, strings = _bracketed(text, bracket.end())
        if not is_certain:  # This is most often source code, such as `key = proj(x)`.
            return [
                span for span in strings if is_secret(key, text[slice(*span)], Suspicion.WEAK)
            ], end
        if rest := _WORD.match(text, end):  # An unquoted password may hold brackets.
            end += len(rest[0].rstrip(",;.)]}"))
    else:
        if scheme := _SCHEME.match(text, start):
            start = scheme.end()
        form = _WORD
        if is_certain and starts_its_line and "cookie" in key.lower():
            form = _REST_OF_LINE
        elif is_certain and starts_its_line and _TAKES_A_PHRASE.search(key):
            form = _PHRASE if separator[0].endswith(" ") else _WORD
        value = form.match(text, start)
        if not value or value[0].startswith("--"):
            return [], start
        end = start + len(value[0].rstrip(",;.)]}"))
        if text.startswith(MASK, start) or not is_secret(key, text[start:end], at_most):
            return [], value.end()
        return [(start, end)], value.end()
    return [(start, end)] if is_secret(key, text[start:end], at_most) else [], end


def _end_of_string(text: str, start: int, quote: str) -> int:
    """Return the place of the closing quote, or the line's end if the string was cut short."""
    character = r"[\s\S]" if quote in ('"""', "'''") else r"[^\n]"
    # A doubled quote is how YAML, CSV and SQL escape one.
    closing = re.escape(quote)
    content = re.compile(rf"(?:{closing}{closing}(?=\w)|(?!{closing})(?:\\.|{character}))*")
    match = content.match(text, start)
    assert match
    return match.end()


def _bracketed(text: str, start: int) -> tuple[int, list[Span]]:
    """Return the end of the brackets that have just opened, and the strings within them."""
    depth, strings = 1, []
    limit = min(start + 4096, len(text))  # A bracket in a log may never be closed.
    for match in _BRACKET_OR_STRING.finditer(text, start, limit):
        if match[0] in "([{":
            depth += 1
        elif match[0] in ")]}":
            depth -= 1
        else:
            strings.append((match.start() + 1, match.end() - 1))
        if not depth:
            return match.end(), strings
    return limit, strings


def _indented_block(text: str, start: int, indentation: int) -> tuple[list[Span], int]:
    """Return the lines of a YAML block whose key is indented so far, and the block's end."""
    line = re.compile(rf"[ \t]{{{indentation}}}(?:[ \t]+|- )(?P<content>[^\r\n]*)\r?\n?")
    spans = []
    while match := line.match(text, start):
        spans.append(match.span("content"))
        start = match.end()
    return spans, start


def _cells_of_secret_columns(text: str) -> Iterator[Span]:
    """Find the secrets in a CSV or TSV table whose first line names its columns."""
    header, newline, rows = text.partition("\n")
    delimiter = "\t" if "\t" in header else ","
    if not newline or delimiter not in header or not _KEY_END.search(header):
        return
    keys = [key.strip('"\r') for key in header.split(delimiter)]
    if not all(map(_HEADING.fullmatch, keys)):
        return
    start = len(header) + 1
    for row in rows.split("\n"):
        try:
            cells = next(csv.reader([row], delimiter=delimiter), [])
        except csv.Error:
            cells = []
        position = 0
        for key, cell in zip(keys, cells, strict=False) if len(cells) == len(keys) else ():
            written = cell if cell in row else cell.replace('"', '""')
            position = max(row.find(written, position), position)
            if is_secret(key, cell):
                yield start + position, start + position + len(written)
            position += len(written)
        start += len(row) + 1
