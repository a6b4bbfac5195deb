"""Something that a reader must know beside the answer. report/findings.py has the words."""

from dataclasses import dataclass, field
from enum import Enum, auto


class Kind(Enum):
    SHARD_MISSING = auto()
    SHARD_DOUBLED = auto()
    SHARDS_IN_PART = auto()
    NOT_BUILT = auto()
    STARTED_AGAIN = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    TIMED_OUT_ALONE = auto()
    OUTPUTS_DIFFER = auto()
    OUTPUTS_WRONG = auto()
    OUTPUTS_NAN = auto()
    NOT_COMPARABLE = auto()
    OUTPUT_NOTE = auto()
    NEW_WARNING = auto()
    LOST_CASE = auto()
    RUN_BY_NONE = auto()
    NO_GPU = auto()
    ONE_AT_A_TIME = auto()
    GPU_SHARED = auto()
    GPU_THROTTLED = auto()
    UNEQUAL_CLOCKS = auto()
    RANK_LAGS = auto()
    COMMUNICATION = auto()
    LATENCY = auto()
    MEMORY = auto()
    MEMORY_SO_FAR = auto()
    KEEPS_SLOWING = auto()
    KEEPS_GAINING = auto()
    SLOW_START = auto()
    SLOWS_DOWN = auto()
    RUNS_OUT = auto()
    FEW_STEPS = auto()
    UNLIKE_THE_WHOLE = auto()
    END_NOT_REACHED = auto()
    SLOW_FIRST_CALL = auto()
    PAGE_FAULTS = auto()
    TWO_SPEEDS = auto()
    LEAK = auto()
    GROWING = auto()
    NOT_OPTIMISED = auto()
    TIMED_BY_STEPS = auto()
    TIMED_BY_FIGURE = auto()
    TIMED_WHOLE = auto()
    NO_STEP = auto()
    CHANGED_FILES = auto()
    OVER_QUOTA = auto()
    THROTTLED = auto()
    STOLEN = auto()
    CROWDED = auto()
    TOO_BUSY = auto()
    OVERHEATED = auto()
    INTERRUPTED = auto()
    LOST_ROUNDS = auto()
    LOST_CHECK = auto()
    NOTE = auto()
    BUILD_NOTE = auto()
    SWEEP_APART = auto()
    GROUPS = auto()


@dataclass(frozen=True)
class Finding:
    kind: Kind
    build: str | None = None
    case: str | None = None
    facts: dict[str, object] = field(default_factory=dict)


def finding(
    kind: Kind, build: str | None = None, case: str | None = None, **facts: object
) -> Finding:
    return Finding(kind, build, case, facts)
