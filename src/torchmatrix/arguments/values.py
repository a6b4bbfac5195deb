"""The values that flags take. Each function raises ValueError with the cause."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from torchmatrix.matrix import document
from torchmatrix.model.errors import unknown


def seconds(text: str) -> float:
    return document.seconds(text)


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,9}", text):
        raise ValueError(f'"{text}" is not a whole number above 0')
    return int(text)


def shard(text: str) -> str:
    match = re.fullmatch(r"([1-9]\d{0,3})/([1-9]\d{0,3})", text)
    if not match or int(match[1]) > int(match[2]):
        raise ValueError(f'"{text}" is not a shard such as 2/4; they count from 1')
    return text


def gpus(text: str) -> str | None:
    if not re.fullmatch(r"all|none|(\d+|(GPU|MIG)-[\w-]+)(,(\d+|(GPU|MIG)-[\w-]+))*", text):
        raise ValueError(f'"{text}" is not all, none, or GPUs such as 0,1')
    return None if text == "none" else text


def variable(text: str) -> str:
    name = text.partition("=")[0]
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f'"{name}" is not the name of a variable; write NAME or NAME=VALUE')
    return text


def percent(text: str) -> float:
    return document.share(text)


def one_of(noun: str, known: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in known:
            raise ValueError(unknown(noun, text, known))
        return text

    return parse


def folder_or_latest(text: str) -> Path | bool:
    return Path(text) if text else True
