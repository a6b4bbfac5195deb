"""NVIDIA's cards, and which CUDA builds can run on them."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.releases import driver_for, numbers

Capability = tuple[int, ...]


@dataclass(frozen=True)
class Card:
    index: int  # This is the number that nvidia-smi gives the card.
    uuid: str
    name: str
    driver: str
    capability: Capability | None = None  # None where the driver is too old to say
    free_memory: int | None = None

    @property
    def arch(self) -> str:
        return ".".join(map(str, self.capability or ()))


def runs_on(archs: str, capability: Capability) -> bool:
    """Return whether code for these architectures, such as 8.0;9.0+PTX, runs on such a card."""
    for arch in archs.split(";"):
        built = numbers(arch)
        if "a" in arch:  # Code for an architecture such as 9.0a runs on no other.
            is_served = capability == built
        elif arch.endswith("+PTX"):  # The driver compiles PTX for any later card.
            is_served = capability >= built
        else:
            is_served = capability[0] == built[0] and capability >= built
        if is_served:
            return True
    return False


def can_target(cuda: str, capability: Capability) -> bool:
    """Return whether this toolkit's compiler knows the architecture."""
    toolkit = numbers(cuda)
    oldest = {11: (3, 5), 12: (5, 0)}.get(toolkit[0], (7, 5))
    if len(toolkit) > 1 and toolkit < (12, 8):
        return oldest <= capability <= ((9, 0) if toolkit >= (11, 8) else (8, 7))
    return capability >= oldest and (toolkit[0] > 11 or capability <= (9, 0))


def unknown_archs(cuda: str, archs: str) -> list[str]:
    return [arch for arch in archs.split(";") if not can_target(cuda, numbers(arch))]


def cuda_for(capability: Capability) -> str:
    """Return a CUDA version whose usual builds run on such a card."""
    if capability < (7, 5):
        return "12.6"
    return "12.8" if capability >= (10, 0) else "12"


def driver_problem(cuda: str, card: Card) -> MachineError | None:
    needed = driver_for(cuda)
    if numbers(card.driver)[0] >= needed:
        return None
    return MachineError(
        f"CUDA {cuda} needs driver {needed} or newer and this host has {card.driver}",
        "upgrade it, choose an older CUDA, or pass --gpus none to run on the CPU only",
    )


def granted_gpus(asked: str | None, mask: str | None, cards: Sequence[Card]) -> str | None:
    """Return the cards that --gpus selects within CUDA_VISIBLE_DEVICES.

    A scheduler hands out cards by that variable.
    """
    if asked is None or mask is None:
        return asked
    # CUDA ends the list at the first entry that names no card, such as -1, so we do too.
    words = (word.strip() for word in mask.split(","))
    allowed = list(itertools.takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, words))
    allowed_uuids = [_uuid(word, cards) for word in allowed]
    if asked == "all":
        return ",".join(allowed_uuids) or None
    chosen = []
    for word in asked.split(","):
        if word.isdigit() and int(word) < len(allowed):
            chosen.append(allowed_uuids[int(word)])
        elif _uuid(word, cards) in allowed_uuids:
            chosen.append(_uuid(word, cards))
        else:
            cause = f"--gpus: {word} is not within CUDA_VISIBLE_DEVICES={mask}"
            raise InputError(cause, "count from 0 within that list, or unset it")
    return ",".join(chosen)


def first_card(gpus: str | None, cards: Sequence[Card]) -> Card | None:
    """Return the card that cases run on, or None if there is none."""
    if gpus is None or not cards:
        return None
    if gpus == "all":
        return cards[0]
    uuid = _uuid(gpus.partition(",")[0], cards)
    return next((card for card in cards if card.uuid == uuid), None)


def _uuid(word: str, cards: Sequence[Card]) -> str:
    """Return the UUID of the card that the word names, or else the word itself.

    A job may number the cards differently from Docker, but a UUID is the same everywhere.
    """
    matching_uuids = (
        card.uuid for card in cards if word == str(card.index) or card.uuid.startswith(word)
    )
    return next(matching_uuids, word)
