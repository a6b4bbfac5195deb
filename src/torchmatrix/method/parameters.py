"""The method's main constants, with their reasons. docs/method.md says how they work together."""

import math

from torchmatrix.model.devices import CPU, GPU

# Turns

# Shorter turns spend too much on turn-taking, and longer ones let the machine's drift in.
# A GPU starts each turn idle, which a longer one dilutes.
TURN_SECONDS = {CPU: 0.03, GPU: 0.1}
LONGEST_TURN = 10  # times that, in the slowest build
MOST_TURN_STEPS = 20_000  # since the time of each is sent to the host
TURN_GROWTH = 8  # from one turn to the next, while a step's time is not known
TURN_JITTER = 0.25  # of its length, so that work on every nth step is not always cut off alike
WARM_UP_TURNS = 2  # at most, in a process that needs no longer warm-up
LONG_STEP_SECONDS = 3.0  # beyond this, a process takes one untimed and one timed step
MOST_BATCHES = 64  # times that are stored for a turn, which keeps a default run under 5 MB

# Linux keeps the pages that a core frees for that core, up to about half a gigabyte. Until that
# store is full, another core's faults get pages that a hypervisor may have taken back, and each
# costs several times as much. So steps with many faults warm up until they have had these.
MANY_FAULTS = 20_000  # a second, which take some percent of the time
SETTLING_FAULTS, SETTLING_SECONDS = 300_000, 2.0  # Either is enough, in all the builds together.

# Other programs

CROWDED_WAIT = 0.1  # of a turn, that a thread was ready to run and had no core
RETAKES = 2  # tries at the turns that were crowded
PATIENCE_SHARE = 0.05  # This much of the budget may go to one wait for another program to pause.
MOST_CROWDED = (
    0.05  # A whole run counts if the turns that are left out of it are at most this share.
)

# The full run

FULL_SHARE = 0.5  # of the budget, for the full runs of all scripts
OUTLIVING = 2  # times the others' steps, after which a build that is left alone has shown enough
FULLEST = 0.8  # of the machine's memory, at which a full run is ended
EPOCH_END = 0.01  # of a full run's time, from which one step is taken to hold an evaluation
GROWTH_PARTS = 4  # of a process's second half, in each of which a leak raises the peak
NOTABLE_GROWTH = 10e6  # bytes, in that half

# The steady state

LONG_SHARE = 0.1  # of the budget, for one long process of each cell
LONG_TURNS, LONG_STEPS = 100, 500  # it takes the time of both, where that fits
BUILT_IN_TURNS = 24  # our own workloads do the same at every step, so only their start is watched
LONGER = 1.5  # a further long process must see this many times as far to be worth its time
CONFIRMATIONS = 3  # This many launches must show a change, since drift can give two the same one.
LEAST_TURNS_SEEN = 8  # from which a change of speed can be told
MOST_GROWTH = 1e9  # bytes, at which a long process is ended before it fills the machine
MOST_BINS = 4096  # into which a long process's steps are put
WINDOW, STRIDE = 1.3, 1.08  # a window's last step ÷ its first, and ÷ that of the window before
STANDARD_ERRORS = 4  # for a change in one process; each of n needs 1/√n of it
CHANGE = math.log(1.05)  # against the other builds, which share the machine's drift
OWN_CHANGE = math.log(1.5)  # in a build's own time, which drifts by tens of percent
NOTABLE_START = math.log(1.3)  # from which a start at another speed is reported
EXTRA_WORK = 0.02  # of all the time, in steps that take over twice as long as usual
LARGE_EVENT = 0.25  # of the largest. Smaller ones that come more often are in every round anyway.
LARGE_STALL = 1 / 3  # of a turn. Irregular work in smaller parts, if it matters, is too.
PERIOD_SLACK = 1.2  # by which the gaps of periodic work may differ

# The schedule

FORKS = (1, 2, 3, 4, 6, 8)  # of one import, to choose from
TURNS = (6, 12, 24, 48, 96)  # of one fork
FIRST_TURNS = 12
PLANNED_ROUNDS = 16  # that the budget must hold, since a t-interval from fewer is much wider
DEARER = 1.25  # A round may always cost this many times as much as the cheapest one.
LEAST_LUCK = 0.01**2  # of an import or a fork: a few rounds cannot show that there is none
# A round's SD that is low enough: of the margin for a close gap, and of a large gap itself.
ENOUGH_OF_MARGIN, ENOUGH_OF_GAP = 0.5, 0.12
# Workers take a short cut when they import torch, except in these rounds, which time the import.
IMPORT_ROUNDS = (2, 7, 8, 9, 14, 28)

# The error budget, and when to stop

LEAST_ROUNDS = 4  # for an interval. With 3, processes of two speeds gave 3.5% false directions.
# A run may stop after these rounds, and each spends that share of the error. Most runs are clear
# early, so the first looks get the most.
LOOKS = {4: 0.24, 6: 0.16, 8: 0.11, 12: 0.08, 18: 0.04, 32: 0.03}
LOOKS |= dict.fromkeys((48, 64, 128, 256), 0.01)
MOST_ROUNDS = max(LOOKS)
CLOSING_SHARE = 1 - sum(LOOKS.values())  # The rest is for where the budget ends.
FIRST_CLOSING = 0.8  # of that. Each resumed run ends once more, and those share the rest.
COST_SHARE = 0.15  # of the error, for memory, first call and import
SETTINGS_SHARE = 0.5  # of the rest, where there is a sweep
GATE_SHARE = 0.9  # of the rest again, for the cells, where the gate's checks are the question
SUSPECT_ROUNDS = 8  # `bench` gives a loss this many to trip the default gate.
FUTILITY_ROUNDS = 18  # from which the noise is known well enough to give up
