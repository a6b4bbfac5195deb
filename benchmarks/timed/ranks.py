"""Data-parallel training under torchrun. On side b, rank 1 alone has extra work."""

import os
import time

import torch
import torch.distributed as dist

WARM_UP, STEPS = 100, 600

dist.init_process_group("gloo")
net = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(model.parameters())
x, y, extra = torch.randn(256, 256), torch.randint(10, (256,)), torch.rand(384, 384)
for step in range(WARM_UP + STEPS):
    if step == WARM_UP:
        started = time.perf_counter()
    if os.environ["SIDE"] == "b" and dist.get_rank() == 1:
        extra @ extra
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
if dist.get_rank() == 0:
    print(f"{(time.perf_counter() - started) / STEPS:.7f} seconds a step", flush=True)
dist.barrier()
os._exit(0)  # In an ordinary exit, gloo's threads now and then abort the process.
