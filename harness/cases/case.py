"""An open case: what the timer, the check and the profiler ask of any kind of workload.

A function can be called for each step, but a script runs its own loop. So whatever takes steps is
a generator. It yields where a script must run on, and the script's next step resumes it. For a
function it never yields.
"""

from __future__ import annotations

import sys
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Callable, Generator, List, Tuple, TypeVar

from ..hooks.torch_import import SHAREABLE
from ..process import memory
from ..protocol import Open, Request
from . import settings
from .compiling import Cache
from .devices import DEVICES, Device

if TYPE_CHECKING:
    from ..results.following import Follower

T = TypeVar("T")
# A Program is the user's code. It is given the function to call after each step.
Program = Callable[[Callable[[], object]], None]
Steps = Generator[Program, None, T]
Answer = Callable[[Request[Any]], Steps[object]]
Roots = List[Tuple[str, Any]]  # A step reaches its tensors through these named values.


class Case:
    def __init__(self, request: Open, cache: Cache | None = None) -> None:
        self.request = request
        self.cache = cache or Cache(request)
        self.device: Device = DEVICES[request.options["device"]]()
        self.require_device()
        settings.apply(request.options)
        self.is_built_in = False
        self.work: dict[str, Any] = {"optimised": False if request.extension else None}
        self.roots: Roots = []
        # A script called these while its step was looked for.
        self.modules_called: tuple[str, ...] = ()
        self.figures: list[float] = []  # The steps have printed these numbers.
        self.has_threads = False  # This says whether its steps come from several threads.
        self.stepping_threads: set[int] = set()  # These threads have ended any of those steps.
        self.latencies: list[int] = []  # These are the times of those steps, in this turn.
        self.follower: Follower | None = None
        self.answer: Answer | None = None  # A case that has no steps in Python answers for itself.
        self.clock: Callable[[], int] = perf_counter_ns
        self._memory_at_start = memory.allocated("VmRSS")

    def require_device(self) -> None:
        self.device.require()

    def open(self) -> Steps[None]:
        """Get ready for the first step."""
        raise NotImplementedError

    def one_step(self) -> Steps[Any]:
        """Run one step and return its result."""
        raise NotImplementedError

    def compared(self, result: Any) -> Any:
        """Return the value that stands for a step's result in the check of outputs."""
        return result

    def follow(self, follower: Follower) -> None:
        """Attach a follower and use its clock. Call this before the first step."""
        self.follower, self.clock = follower, follower.clock

    def paused_seconds(self) -> float:
        """Return for how long the clock has been stopped so far, while results were read."""
        return self.follower.paused / 1e9 if self.follower else 0.0

    def steps_done(self) -> int:
        """Return the number of steps done so far, or 0 if nothing has counted them."""
        return self.follower.steps if self.follower else 0

    def steps_ahead(self) -> int:
        """Return how many steps have run already, and are still to be reported."""
        return 0

    def shareable_modules(self) -> list[str]:
        """Return what the supervisor may import for the later launches of this workload."""
        return [name for name in SHAREABLE if name in sys.modules]

    def import_seconds(self) -> float:
        """Return how much of the steps so far has gone to importing torch's own compiler."""
        return 0.0

    def autocasts(self) -> set[str]:
        """Return the dtypes that the workload itself has been seen to autocast to."""
        return set()

    def reset(self) -> None:
        """Get ready for another turn. This is called before each one."""

    def offer_roots(self, take_roots: Callable[[Roots], None]) -> None:
        """Call `take_roots` with each root before a step uses it."""
        take_roots(self.roots)

    def run(self, steps: int) -> Steps[None]:
        for _ in range(steps):
            yield from self.one_step()

    def timed(self, steps: int, synchronise_each: bool) -> Steps[list[int]]:
        """Run the steps and return the clock's readings.

        The clock is read at the start, after each step, and once the device has finished.
        """
        marks = [self.clock()]
        for _ in range(steps):
            yield from self.one_step()
            if synchronise_each:
                self.device.synchronise()
            marks.append(self.clock())
        self.device.synchronise()
        marks.append(self.clock())
        return marks

    def own_memory(self) -> int | None:
        """Return the most memory that setup and the steps have held, beyond what imports took."""
        most = memory.allocated("VmHWM")
        if most is None or self._memory_at_start is None:
            return None
        return max(most - self._memory_at_start, 0)
