"""An ordinary training script, which knows nothing of torchmatrix. Its data is made up."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=100)
epochs = parser.parse_args().epochs

sequences, labels = torch.rand(2048, 16, 32), torch.randint(10, (2048,))
loader = DataLoader(TensorDataset(sequences, labels), batch_size=16, shuffle=True)
encoder = nn.TransformerEncoderLayer(32, nhead=4, dim_feedforward=128, batch_first=True)
model = nn.Sequential(encoder, nn.Flatten(), nn.Linear(16 * 32, 10))
optimizer = torch.optim.AdamW(model.parameters())

for epoch in range(epochs):
    for x, y in loader:
        loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
