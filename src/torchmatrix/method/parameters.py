"""The method's main constants, with their reasons. docs/method.md says how they work together."""

import math

from torchmatrix.model.devices import CPU, GPU

# Turns

# Shorter turns spend too much on turn-taking, and longer ones let the machine's drift in.
# A GPU starts each turn idle, which matters less in a longer turn.
TURN_SECONDS = {CPU: 0.03, GPU: 0.1}
LONGEST_TURN = 10  # The slowest build's turn may take this multiple of TURN_SECONDS.
MOST_TURN_STEPS = 20_000  # This limits the reply, which carries the time of every step to the host.
TURN_GROWTH = 8  # While a step's time is not known, a turn may be this many times the last.
# A turn's length varies by this share, so that work on every nth step does not always fall at the
# same place in a turn.
TURN_JITTER = 0.25
WARM_UP_TURNS = 2  # A process warms up for at most this many turns, unless it needs longer.
LONG_STEP_SECONDS = 3.0  # With longer steps, a process takes one untimed and one timed step.
MOST_BATCHES = 64  # A turn stores at most this many times, which keeps a default run under 5 MB.

# Linux keeps the pages that a core frees for that core, up to about half a gigabyte. Until that
# store is full, another core's faults get pages that a hypervisor may have taken back, and each
# costs several times as much. So steps with many faults warm up until they have had these.
MANY_FAULTS = 20_000  # This many faults a second take several percent of the time.
SETTLING_FAULTS, SETTLING_SECONDS = 300_000, 2.0  # Either is enough, in all the builds together.

# Other programs

CROWDED_WAIT = 0.1  # A turn is held up if a thread waited for a core during this share of it.
RETAKES = 2  # Crowded turns are taken again up to this many times.
PATIENCE_SHARE = 0.05  # This much of the budget may go to one wait for another program to pause.
MOST_CROWDED = 0.05  # A whole run counts if its crowded turns take at most this share of its time.

# The full run

FULL_SHARE = 0.5  # The full runs of all scripts together get this share of the budget.
OUTLIVING = 2  # The last running build has shown enough after this multiple of the others' steps.
FULLEST = 0.8  # A full run is ended when it takes this share of the machine's memory.
# A step that takes this share of a full run's time is assumed to hold an evaluation.
EPOCH_END = 0.01
# A process's second half is cut into this many parts, and a leak raises the peak in each.
GROWTH_PARTS = 4
NOTABLE_GROWTH = 10e6  # Growth by this many bytes in that half is notable.

# The steady state

LONG_SHARE = 0.1  # This share of the budget pays for one long process of each cell.
# A long process takes at least this many turns and this many steps, if they fit in that time.
LONG_TURNS, LONG_STEPS = 100, 500
BUILT_IN_TURNS = 24  # Built-in workloads do the same at every step, so only their start is watched.
LONGER = 1.5  # A further long process must see this many times as far to be worth its time.
CONFIRMATIONS = 3  # This many launches must show a change, since drift can give two the same one.
LEAST_TURNS_SEEN = 8  # It takes this many turns to tell a change of speed.
# A long process that grows by this many bytes is ended before it fills the machine.
MOST_GROWTH = 1e9
MOST_BINS = 4096  # A long process's steps are put into at most this many bins.
# A window's last step is WINDOW times its first, and STRIDE times the previous window's last.
WINDOW, STRIDE = 1.3, 1.08
# A change must be this many standard errors in one process, or 1/√n of that in each of n.
STANDARD_ERRORS = 4
# This is the least change that counts against the other builds, which share the machine's drift.
CHANGE = math.log(1.05)
# This is the least change that counts in a build's own time, which drifts by tens of percent.
OWN_CHANGE = math.log(1.5)
NOTABLE_START = math.log(1.3)  # A start whose speed differs by this much is reported.
# Extra work counts if steps of over twice the usual time add this share to the whole.
EXTRA_WORK = 0.02
# An event counts from this share of the largest one. Smaller ones that come more often are in every
# round anyway.
LARGE_EVENT = 0.25
# Irregular work counts from this share of a turn. Work in smaller parts, if it matters, is also in
# every round.
LARGE_STALL = 1 / 3
PERIOD_SLACK = 1.2  # The gaps between periodic work may differ by this factor.

# The schedule

FORKS = (1, 2, 3, 4, 6, 8)  # The schedule chooses one of these counts of forks for each import.
TURNS = (6, 12, 24, 48, 96)  # It chooses one of these counts of turns for each fork.
FIRST_TURNS = 12
# The budget must hold this many rounds, since a t-interval from fewer is much wider.
PLANNED_ROUNDS = 16
DEARER = 1.25  # A round may always cost this many times as much as the cheapest one.
# This is the least variance assumed for an import or a fork, since a few rounds cannot show that
# there is none.
LEAST_LUCK = 0.01**2
# A round's SD is low enough at this share of the margin or, if the gap between the builds is large,
# at this share of the gap.
ENOUGH_OF_MARGIN, ENOUGH_OF_GAP = 0.5, 0.12
# Workers take a short cut when they import torch, except in these rounds, which time the import.
IMPORT_ROUNDS = (2, 7, 8, 9, 14, 28)

# The error budget, and when to stop

# An interval needs this many rounds. With 3, processes of two speeds gave 3.5% false directions.
LEAST_ROUNDS = 4
# A run may stop after these rounds, and each spends that share of the error. Most runs are clear
# early, so the first looks get the most.
LOOKS = {4: 0.24, 6: 0.16, 8: 0.11, 12: 0.08, 18: 0.04, 32: 0.03}
LOOKS |= dict.fromkeys((48, 64, 128, 256), 0.01)
MOST_ROUNDS = max(LOOKS)
CLOSING_SHARE = 1 - sum(LOOKS.values())  # The rest is spent when the budget ends the run.
# The first ending gets this share of CLOSING_SHARE. Each resumed run ends once more, and those
# endings share the rest.
FIRST_CLOSING = 0.8
COST_SHARE = 0.15  # This share of the error goes to memory, first call and import.
SETTINGS_SHARE = 0.5  # If there is a sweep, its settings get this share of the rest.
# If the gate's checks are the question, the cells get this share of what is then left.
GATE_SHARE = 0.9
SUSPECT_ROUNDS = 8  # `bench` gives a loss this many to trip the default gate.
FUTILITY_ROUNDS = 18  # From this many rounds on, the noise is known well enough to give up.
