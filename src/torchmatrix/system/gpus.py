"""The GPUs of this host, without starting a worker."""

import os
import subprocess
from collections.abc import Sequence

from torchmatrix.model.cards import Card, granted_gpus
from torchmatrix.model.releases import numbers


def host_cards() -> tuple[Card, ...]:
    fields = "index,uuid,name,driver_version,memory.free"
    rows = _query(f"{fields},compute_cap") or _query(fields)  # Old drivers lack that field.
    return tuple(
        Card(
            index=int(index),
            uuid=uuid,
            name=name,
            driver=driver,
            capability=numbers("".join(capability)) or None,
            free_memory=int(free) << 20 if free.isdigit() else None,
        )
        for index, uuid, name, driver, free, *capability in rows
    )


def processes_on(card: Card) -> int | None:
    """Return how many processes compute on the card, or None if nvidia-smi cannot tell.

    They are counted on the host, since the driver shows a container only its own.
    """
    command = [
        "nvidia-smi",
        f"--id={card.uuid}",
        "--query-compute-apps=pid",
        "--format=csv,noheader",
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return sum(line.strip().isdigit() for line in done.stdout.splitlines())


def visible_gpus(asked: str | None, cards: Sequence[Card]) -> str | None:
    return granted_gpus(asked, os.environ.get("CUDA_VISIBLE_DEVICES"), cards)


def _query(fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    # nvidia-smi prints its complaints on stdout too, so keep only the well-formed rows.
    rows = [line.split(", ") for line in listing.splitlines()]
    return [row for row in rows if len(row) == fields.count(",") + 1 and row[0].isdigit()]
