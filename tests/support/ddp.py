"""Data-parallel training on gloo, under torchrun or by itself. $FAULT plants one on rank 1."""

import os
import signal
import time
from datetime import timedelta

import torch
import torch.distributed as dist

FAULT, STEPS = os.environ.get("FAULT"), 40
BALLAST = torch.zeros(10_000_000 if FAULT == "chatty" else 0)


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.clone()

    @staticmethod
    def backward(_context, gradient):
        return gradient * (2 if FAULT == "doubled" and dist.get_rank() == 1 else 1)


def run(rank):
    fault = FAULT if rank == 1 else None
    torch.set_num_threads(1)
    dist.init_process_group("gloo", rank=rank, world_size=2, timeout=timedelta(seconds=3))
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.randn(32, 64) + rank
    for step in range(STEPS):
        output = model(x * (3 if fault == "late" and step >= 30 else 1))
        loss = Identity.apply(output).square().mean()
        time.sleep(0.05 if fault == "slow" else 0.005)
        if step == 2 and fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if step == 2 and fault == "hangs":
            time.sleep(1000)
        if step == 2 and fault == "raises":
            raise ValueError("planted")
        if FAULT == "chatty":  # on both ranks
            dist.all_reduce(BALLAST)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if rank == 0:
        torch.save(net.state_dict(), "model.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        run(int(os.environ["RANK"]))
    else:
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="29511")
        torch.multiprocessing.spawn(run, nprocs=2)
        print("total", -1 if FAULT == "after" else 1, torch.load("model.pt")["2.bias"].item())
