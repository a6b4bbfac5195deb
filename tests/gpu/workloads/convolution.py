"""Gradients of thin convolutions over large images, where cuDNN's fastest kernels use atomics."""

import torch


def setup(device, size):
    layers = [torch.nn.Conv2d(3, 3, 7, padding=3), torch.nn.Conv2d(3, 6, 5, stride=2, dilation=2)]
    model = torch.nn.Sequential(*layers).to(device)
    x = torch.rand(8, 3, size, size).to(device).requires_grad_()

    def step():
        model.zero_grad()
        x.grad = None
        loss = model(x).square().mean()
        loss.backward()
        return loss

    return step
