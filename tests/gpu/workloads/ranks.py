"""torchrun ranks.py DEVICE BACKEND. With $WRONG, the last rank gets other data from step 31 on."""

import os
import sys

import torch
import torch.distributed as dist

device, backend = sys.argv[1:]
if device == "cuda":  # gloo's ranks may share a card, and NCCL's may not
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) if backend == "nccl" else 0)
dist.init_process_group(backend)
is_wrong = "WRONG" in os.environ and dist.get_rank() == dist.get_world_size() - 1
layers = torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.randn(32, 64) + dist.get_rank()
for step in range(60):
    loss = model(x.to(device) * (3 if is_wrong and step >= 30 else 1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
dist.destroy_process_group()
