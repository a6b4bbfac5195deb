"""Trains a small convolutional net on made-up digits, with an evaluation after each epoch."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 12

torch.manual_seed(0)
shapes, labels = torch.rand(10, 1, 28, 28), torch.arange(12_000) % 10
images = shapes[labels] + 2 * torch.randn(12_000, 1, 28, 28)
loader = DataLoader(TensorDataset(images[:10_000], labels[:10_000]), batch_size=64, shuffle=True)
model = nn.Sequential(
    *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(1600, 10)),
)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

for epoch in range(EPOCHS):
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        right = model(images[10_000:]).argmax(1) == labels[10_000:]
    print(f"epoch {epoch}: loss {loss:.4f}, accuracy {right.float().mean():.1%}")
torch.save(model.state_dict(), "model.pt")
