import os

from steps import setup, torch
from torch.utils.benchmark import Timer

# Its default of one thread would time something other than the rest do.
step = setup("cpu", os.environ["STEP"])
timer = Timer("step()", globals={"step": step}, num_threads=torch.get_num_threads())
print(timer.blocked_autorange().median)
