"""Requests in a pool of threads: of one on side a, and of two on side b."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import torch

WARM_UP, REQUESTS = 200, 2000

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 8))


@torch.inference_mode()
def handle(_number: int) -> float:
    model(torch.ones(128, 512))
    return time.perf_counter()


with ThreadPoolExecutor(1 if os.environ["SIDE"] == "a" else 2) as pool:
    ends = list(pool.map(handle, range(WARM_UP + REQUESTS)))
print(f"{(ends[-1] - ends[WARM_UP - 1]) / REQUESTS:.7f} seconds a step")
