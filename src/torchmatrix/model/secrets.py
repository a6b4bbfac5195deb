"""Which values may be written down, and how the others are masked."""

import hashlib
import re

from torchmatrix.model.masking import LEAST_LENGTH, mask_secrets
from torchmatrix.model.secret_keys import is_plain_value, is_secret, is_switch
from torchmatrix.model.secret_syntax import MASK as MASK
from torchmatrix.model.secret_syntax import USER_IN_URL, secret_spans

_AFFECTS_SPEED = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|ONEDNN|DNNL|ATEN|(TC|MI)?MALLOC|THP_MEM|CUDA|CUBLAS|CUDNN)_\w+"
    r"|(TORCH_CUDNN|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH)_\w+|\w+_(NUM_THREADS|TF32_\w*OVERRIDE)"
    r"|GLIBC_TUNABLES|LD_PRELOAD|LD_LIBRARY_PATH|PYTHON(HASHSEED|MALLOC|OPTIMIZE|_GIL)"
    r"|TOKENIZERS_PARALLELISM"
    # The remaining variables configure the compilation of PyTorch.
    r"|(USE|BUILD|CMAKE|TORCH_CUDA)_\w+|\w*FLAGS|CC|CXX|CUDAHOSTCXX|CUDACXX|(WITH_)?BLAS|MAX_JOBS"
    r"|DEBUG|REL_WITH_DEB_INFO"
)
_SHORT_WORDS = r"pass|pwd|pat|key|auth|sig|signature"
_SECRET_NAME = re.compile(
    rf"TOKEN(?!IZER|S)|SECRET|PASSW|CREDENTIAL|APIKEY|(^|_)({_SHORT_WORDS})($|_)", re.I
)


class FromHost(str):
    """The matrix file takes this value from a variable of the host. It is never written down."""

    variable: str = ""
    is_set: bool = True


def secrets_in(text: str) -> list[str]:
    """Return the values that their key or their form shows to be secrets."""
    values = [text[start:end] for start, end in secret_spans(text)]
    # A program may print the password of `user:password` alone.
    return [*values, *(value.partition(":")[2] for value in values if ":" in value)]


def without_secrets(text: str) -> str:
    """Mask the values that their key or their form shows to be secrets."""
    return mask_secrets(text)


def has_password(url: str) -> bool:
    return bool(USER_IN_URL.search(url))


def has_secret_name(name: str) -> bool:
    """Return whether a variable's name suggests a credential, whatever its value is."""
    return bool(_SECRET_NAME.search(name))


def affects_speed(name: str) -> bool:
    return bool(_AFFECTS_SPEED.fullmatch(name)) and not has_secret_name(name)


def shown_value(name: str, value: str) -> str:
    """Return the value of a build's variable as results show it: masked, unless it is plain."""
    return value if is_plain_setting(name, value) or value.startswith(MASK) else masked(value)


def masked(value: str) -> str:
    """Return a mask for the value, with four digits of its hash unless it is from the host.

    Those digits tell two builds apart, and say next to nothing of a token.
    """
    if isinstance(value, FromHost):
        return MASK  # A hash would make a renewed token look like a different build.
    return MASK + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:4]


def may_be_secret(name: str, value: str) -> bool:
    """Return whether a value may be a secret, for files that must carry values to work.

    A number, a path, a phrase or a short word is let through, unless something else marks it.
    """
    if isinstance(value, FromHost) or has_secret_name(name) or secrets_in(value):
        return True
    is_opaque = re.fullmatch(r"(?![/.]|\d+$)\S{8,}", value)
    return bool(is_opaque) and not affects_speed(name)


def is_plain_setting(name: str, value: str) -> bool:
    """Return whether a variable is an ordinary setting. Any other is treated as a secret.

    Such a setting is a switch, a small number or a short word, or is known to affect speed. To
    mask `1` or `cuda` would garble messages and hide how two builds differ.
    """
    if isinstance(value, FromHost) or is_secret(name, value) or secrets_in(value):
        return False
    if has_secret_name(name):  # `TOKEN_LIMIT=4096` is plain, but `SHOP_PASS=4096` may not be.
        is_count = value.isdigit() and not has_secret_name(name.rpartition("_")[2])
        return is_switch(value) or (is_count and is_plain_value(value))
    return is_plain_value(value) or affects_speed(name)


def shown_param(name: str, value: str) -> str:
    """Return a param's value, masked only if something suggests that it is a secret.

    Params are in a case's name, so they are otherwise shown.
    """
    is_named = is_secret(name, value) or (has_secret_name(name) and len(value) >= LEAST_LENGTH)
    is_hidden = isinstance(value, FromHost) or is_named or secrets_in(value)
    return masked(value) if is_hidden else value
