"""The words for each kind of finding."""

from collections.abc import Callable
from string import Formatter
from typing import Any

from torchmatrix.analysis.findings import findings_of
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.finding import Kind
from torchmatrix.model.names import first_few
from torchmatrix.model.preloads import STEADY_ALLOCATOR
from torchmatrix.model.protocol import IN_THREADS, OPTIMIZER
from torchmatrix.model.run import Run
from torchmatrix.report.figures import duration, factor, plural, size

_DROPOUT_OFF = " Dropout was off only while the tensors of its first steps were compared."
_MOST_NAMED = 3
_KEEP_FREED = " and ".join(
    f"{name}={STEADY_ALLOCATOR[name]}" for name in ("MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_")
)
_FAILED = "{build} failed on {case}: {reason}"
_LOST = "Damaged or missing, and left out: round {numbers:all}."
_MEMORY = (
    "{build} needs {cost.ratio:factor}× the {cost.what} of {cost.baseline} on {case}: "
    "{cost.value:size} against {cost.baseline_value:size}, apart from the imports."
)
WORDS = {
    Kind.SHARD_MISSING: "Shard {shard} is missing, and so are its cases.",
    Kind.SHARD_DOUBLED: "Shard {shard} was given twice, and counts once.",
    Kind.SHARDS_IN_PART: "This holds only shard {held:all}: {cases} of {of} cases.",
    Kind.NOT_BUILT: "{build} could not be built: {reason}",
    Kind.STARTED_AGAIN: "{build} was started again on {case}, after: {reason}.",
    Kind.FAILED: _FAILED,
    Kind.TIMED_OUT: _FAILED + '; the workload\'s "time_limit" allows more',
    Kind.TIMED_OUT_ALONE: _FAILED + "; in {other} the first call takes {seconds:duration}",
    Kind.OUTPUTS_DIFFER: "{build} and {baseline} differ on {case}: {text}.",
    Kind.OUTPUTS_WRONG: "{build} is wrong on {case}: {text}.",
    Kind.OUTPUTS_NAN: "{build} gives NaN on {case}: {text}.",
    Kind.NOT_COMPARABLE: "{build} cannot be compared with {baseline} on {case}: {text}.",
    Kind.OUTPUT_NOTE: "{build} and {baseline} on {case}: {text}.",
    Kind.NEW_WARNING: "{build} has a warning on {case} that {baseline} has not: {text}",
    Kind.LOST_CASE: "{build} cannot run {case}, which {baseline} can: {reason}",
    Kind.RUN_BY_NONE: "No build ran {case}: {reason}.",
    Kind.NO_GPU: "{problem}. Its CUDA cases did not run.",
    Kind.ONE_AT_A_TIME: "The builds cannot share the GPU for {case}, so each round timed "
    "them one at a time, in a shuffled order.",
    Kind.GPU_SHARED: "{most:processes} on the GPU in {share:.0%} of the readings, and may have "
    "slowed the builds.",
    Kind.GPU_THROTTLED: "The GPU was slowed by {reason} in {share:.0%} of the readings.",
    Kind.UNEQUAL_CLOCKS: "On {case} the GPU ran at {low:,.0f} MHz for {build} and at {high:,.0f} "
    "MHz for {other}, which is part of their difference.",
    Kind.RANK_LAGS: "Rank {rank} lags in {build} on {case}: the others wait for it for "
    "{share:.0%} of a step.",
    Kind.COMMUNICATION: "{case} has {ranks} ranks. Apart from waiting for each other, their "
    "share of a step in communication is {shares:shares}.",
    Kind.LATENCY: "The slowest steps of {case} are slower in {build}: p99 is {cost.value:duration} "
    "against {cost.baseline_value:duration} in {cost.baseline}.",
    Kind.MEMORY: _MEMORY,
    Kind.MEMORY_SO_FAR: _MEMORY + " There are too few rounds to rule out chance.",
    Kind.KEEPS_SLOWING: "{build} keeps slowing on {case}: after {steps:,} steps, one takes "
    "{factor:factor}× as long as at first. A longer program will be slower than the verdict says.",
    Kind.KEEPS_GAINING: "{build} is still speeding up on {case} after {steps:,} steps. A larger "
    "--budget watches for longer.",
    Kind.SLOW_START: "{build} has a slow start on {case}: its first {steps:,} steps or so take "
    "{factor:factor}× as long. The verdict is about later ones.",
    Kind.SLOWS_DOWN: "{build} slows down on {case} after about {steps:,} steps, to "
    "{factor:factor}× the time. The verdict is about the later steps.",
    Kind.RUNS_OUT: "{case} fails in every build after about {steps:,} steps ({reason}). The "
    "verdicts are about the steps before that.",
    Kind.FEW_STEPS: "No process took more than {steps} steps of {case}, so a later change of speed "
    "would be missed. A larger --budget watches for longer.",
    Kind.UNLIKE_THE_WHOLE: "The first steps of {case} are not like the rest, so it is timed "
    "{whole:span}, which takes {whole.seconds:durations}.",
    Kind.END_NOT_REACHED: "{case} had not ended after {steps:,} steps, so what comes later was not "
    "run. A larger --budget goes further, and --steps N makes the first N the program.",
    Kind.SLOW_FIRST_CALL: "The first call of {case} takes {seconds:duration} in {build} and "
    "{other_seconds:duration} in {other}. The verdicts are about later calls.",
    Kind.PAGE_FAULTS: "Page faults slow {cells:some}. An allocator that keeps freed memory may "
    f"help, at a higher peak: set {_KEEP_FREED}. The tune command measures the gain.",
    Kind.TWO_SPEEDS: "{build} ran {case} at two distinct speeds, changing between rounds.",
    Kind.LEAK: "{build} leaks about {kilobytes:,.0f} kB a step on {case}.",
    Kind.GROWING: "The memory of {build} is still growing on {case}: the peak is {peak:size} after "
    "{steps:,} steps.",
    Kind.NOT_OPTIMISED: '{build} is "not optimised" where a workload does not pass its model to '
    "prepare().",
    Kind.TIMED_BY_STEPS: "A step of {case} ends with {step:step}; --step names another. Start-up "
    "is not in the verdict. Apart from importing torch, it takes {starts:durations}."
    "{is_checked:dropout}",
    Kind.TIMED_BY_FIGURE: "{case} is judged by the figure that it prints ({better} is better). Its "
    "outputs were not compared.",
    Kind.TIMED_WHOLE: "{case} was timed as a whole process, start-up included, and its outputs "
    'were not compared. loop: times a script by its steps, and "figure" takes a number that it '
    "prints.",
    Kind.NO_STEP: "No repeated step was found in {case}, so it was timed as a whole process, "
    "start-up included. --step names a function to time instead.",
    Kind.CHANGED_FILES: "{workload} changed {names:some} only in a temporary copy, so your files "
    "are as they were. --writable PATH lets such writes through.",
    Kind.OVER_QUOTA: "{build} runs {threads} threads under a CPU quota of {quota:g} cores, so it "
    "is throttled; set fewer threads.",
    Kind.THROTTLED: "A CPU quota throttled the workers for {share:.0%} of the run.",
    Kind.STOLEN: "The hypervisor gave {share:.0%} of the CPU to other machines during the run.",
    Kind.CROWDED: "Another program was using the CPU for {share:.0%} of the run. The turns "
    "that it held up were set aside.",
    Kind.TOO_BUSY: "The machine is too busy: other programs held up most turns of {cases:some}. "
    "Stop them, or run on cores that they do not use.",
    Kind.OVERHEATED: "The CPU was throttled for heat {count:times} during the run.",
    Kind.INTERRUPTED: "The run was interrupted after {rounds:rounds}.",
    Kind.LOST_ROUNDS: _LOST,
    Kind.LOST_CHECK: _LOST + " The check of outputs went with the first.",
    Kind.NOTE: "{text}",
    Kind.BUILD_NOTE: "{build}: {text}.",
    Kind.SWEEP_APART: "A sweep's cases did not fit in memory together, so their intervals are "
    "wider.",
    Kind.GROUPS: "To fit in memory, the builds ran in {count} groups, each with the baseline.",
}
_FORMATS: dict[str, Callable[[Any], str]] = {
    "duration": duration,
    "durations": lambda by_build: ", ".join(
        f"{duration(seconds)} in {name}" for name, seconds in by_build.items()
    ),
    "shares": lambda by_build: ", ".join(
        f"{share:.0%} in {name}" for name, share in by_build.items()
    ),
    "factor": factor,
    "size": lambda count: size(round(count)),
    "all": lambda items: ", ".join(map(str, items)),
    "some": lambda items: first_few(items, _MOST_NAMED),
    "rounds": lambda count: plural(count, "round"),
    "times": lambda count: plural(count, "time"),
    "processes": lambda count: (
        "Another process was" if count == 1 else f"Up to {count} other processes were"
    ),
    "step": lambda step: _step(*step.partition(IN_THREADS)[:2]),
    "span": lambda whole: "to its end" if whole.is_to_the_end else f"over {whole.steps:,} steps",
    "dropout": lambda is_checked: _DROPOUT_OFF if is_checked else "",
}


def _step(step: str, in_threads: str) -> str:
    ending = "its optimizer's step" if step == OPTIMIZER else f"a call of {step.split()[-1]}"
    return f"{ending}, in any thread" if in_threads else ending


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return (
            _FORMATS[format_spec](value) if format_spec in _FORMATS else format(value, format_spec)
        )


def findings(run: Run, analysis: Analysis) -> list[str]:
    return [
        _Wording().format(
            WORDS[finding.kind], build=finding.build, case=finding.case, **finding.facts
        )
        for finding in findings_of(run, analysis)
    ]
