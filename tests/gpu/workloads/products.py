"""$UNITS equal matrix products, so that the true ratio of two builds is known."""

import os

import torch


def setup(device, prepare, size, share_of_card=0.0):
    units, is_wrong = int(os.environ.get("UNITS", 10)), "WRONG" in os.environ
    model = prepare(torch.nn.Linear(size, size, bias=False).to(device).eval())
    x = torch.rand(size, size).to(device)
    ballast = []
    if share_of_card and device == "cuda":
        count = int(share_of_card * torch.cuda.mem_get_info()[1])
        ballast.append(torch.empty(count, dtype=torch.uint8, device=device))

    def step():
        with torch.no_grad():
            for _ in range(units):
                y = model(x)
        return y * 1.1 if is_wrong and y.dtype == torch.float32 else y

    step.ballast = ballast
    return step
