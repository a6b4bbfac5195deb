"""Steps that would be timed wrongly if the harness took them at their word."""

import torch


def setup(device, how):
    if how == "takes-any-gpu":
        assert not torch.cuda.is_available(), "a case on the CPU can see the GPU"
        return int
    if how == "stays-on-cpu":
        return torch.ones(1).neg
    x = torch.ones(1, device=device)
    return lambda: (torch.cuda._sleep(20_000_000), x)[1]
