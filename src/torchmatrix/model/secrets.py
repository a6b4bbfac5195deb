"""Which values may be written down, and how the others are masked."""

import hashlib
import re

MASK = "***"
LEAST_LENGTH = 6  # of a value that is looked for in texts; a shorter one is too often a word
_SHORTEST = 4  # of a password in a .env file
_PLAIN = re.compile(r"[A-Za-z][a-z]{,6}|[A-Z]{,7}|[\d.e+-]{,7}|(b?float|fp|bf|cuda:)\d+")

_AFFECTS_SPEED = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|ONEDNN|DNNL|ATEN|(TC|MI)?MALLOC|THP_MEM|CUDA|CUBLAS|CUDNN)_\w+"
    r"|(TORCH_CUDNN|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH)_\w+|\w+_(NUM_THREADS|TF32_\w*OVERRIDE)"
    r"|GLIBC_TUNABLES|LD_PRELOAD|LD_LIBRARY_PATH|PYTHON(HASHSEED|MALLOC|OPTIMIZE|_GIL)"
    r"|TOKENIZERS_PARALLELISM"
    # Those of PyTorch's build.
    r"|(USE|BUILD|CMAKE|TORCH_CUDA)_\w+|\w*FLAGS|CC|CXX|CUDAHOSTCXX|CUDACXX|(WITH_)?BLAS|MAX_JOBS"
    r"|DEBUG|REL_WITH_DEB_INFO"
)
_WORDS = r"token|secret|passw(?:or)?d|credentials?|apikey"
_SHORT_WORDS = r"pass|pwd|pat|key|auth|sig|signature"
_SECRET_NAME = re.compile(
    rf"TOKEN(?!IZER|S)|SECRET|PASSW|CREDENTIAL|APIKEY|(^|_)({_SHORT_WORDS})($|_)", re.I
)
# A password may hold a slash, but a port is followed by one.
_USER_IN_URL = re.compile(r"(?<=://)(?:[^\s/@:]+:(?!\d+/)\S+|[^\s/@]+)(?=@)")
_VALUE = rf"(?![/.*])[^\s&\"',\]]{{{LEAST_LENGTH},}}"
_NAME = rf"(?:{_WORDS}|(?<![a-z])(?:{_SHORT_WORDS}))"
_IN_A_TEXT = (
    _USER_IN_URL,
    re.compile(rf"(?:{_NAME}=[\"']?|--[\w-]*{_NAME} [\"']?|Bearer )(?P<secret>{_VALUE})", re.I),
    re.compile(
        r"\b(?:gh[opsu]_|github_pat_|glpat-|pypi-|xox[abp]-|sk-|hf_)(?=[\w-]*[A-Z\d])[\w-]{20,}"
    ),
)


class FromHost(str):
    """A value that the matrix file takes from a variable of the host. It is never written down."""

    variable: str = ""
    is_set: bool = True


def secrets_in(text: str) -> list[str]:
    """What has the form of one: a URL's password, `token=…`, or a well-known kind of token."""
    found = [_secret(match) for pattern in _IN_A_TEXT for match in pattern.finditer(text)]
    return [*found, *(each.partition(":")[2] for each in found if ":" in each)]


def without_secrets(text: str) -> str:
    for pattern in _IN_A_TEXT:
        text = pattern.sub(lambda match: match[0].removesuffix(_secret(match)) + MASK, text)
    return text


def has_password(url: str) -> bool:
    return bool(_USER_IN_URL.search(url))


def _secret(match: re.Match[str]) -> str:
    return match.groupdict().get("secret") or match[0]


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_shown(name: str, value: str) -> bool:
    """A variable's value is in results only if that variable is known to affect speed."""
    is_suspect = isinstance(value, FromHost) or has_secret_name(name) or secrets_in(value)
    return bool(_AFFECTS_SPEED.fullmatch(name)) and not is_suspect


def affects_speed(name: str) -> bool:
    return bool(_AFFECTS_SPEED.fullmatch(name)) and not has_secret_name(name)


def shown_value(name: str, value: str) -> str:
    return value if is_shown(name, value) or value.startswith(MASK) else masked(value)


def masked(value: str) -> str:
    """Four digits of a hash tell two builds apart, and say next to nothing of a token."""
    if isinstance(value, FromHost):
        return MASK  # a token that was renewed is no other build
    return MASK + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:4]


def may_be_secret(name: str, value: str) -> bool:
    """For files that must carry values to work. A number, a path, a phrase or a short word goes."""
    if isinstance(value, FromHost) or has_secret_name(name) or secrets_in(value):
        return True
    is_opaque = re.fullmatch(r"(?![/.]|\d+$)\S{8,}", value)
    return bool(is_opaque) and not affects_speed(name)


def is_plain_setting(name: str, value: str) -> bool:
    """Of a .env file, where all else is a secret. To mask `1` or `cuda` would garble messages."""
    if len(value) < _SHORTEST or value.lower() in ("true", "false", "none", "null"):
        return True
    return bool(_PLAIN.fullmatch(value)) and not has_secret_name(name)


def shown_param(name: str, value: str) -> str:
    """Params are in a case's name, so they are shown unless something speaks against it."""
    is_named = has_secret_name(name) and len(value) >= LEAST_LENGTH
    is_secret = isinstance(value, FromHost) or is_named or secrets_in(value)
    return masked(value) if is_secret else value
