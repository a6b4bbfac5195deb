"""Trains a small convolutional network on a GPU, evaluates it and saves it."""

import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda")
learning_rate = float(os.environ.get("LEARNING_RATE", "0.003"))
torch.manual_seed(0)
torch.backends.cudnn.benchmark = True

labels = torch.randint(4, (1280,))
images = torch.randn(4, 3, 8, 8)[labels] + 2 * torch.randn(1280, 3, 8, 8)
training_set = TensorDataset(images[:1024], labels[:1024])
loader = DataLoader(training_set, batch_size=32, shuffle=True, num_workers=1, pin_memory=True)

features = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
model = nn.Sequential(*features, nn.Dropout(0.2), nn.Linear(288, 4)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), learning_rate)

for epoch in range(3):
    started = time.time()
    model.train()
    for inputs, targets in loader:
        logits = model(inputs.to(device, non_blocking=True))
        loss = nn.functional.cross_entropy(logits, targets.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        predictions = model(images[1024:].to(device)).argmax(1).cpu()
    accuracy = (predictions == labels[1024:]).float().mean()
    seconds = time.time() - started
    print(f"epoch {epoch}: loss {loss.item():.4f}, accuracy {accuracy:.3f}, {seconds:.2f} s")

print(f"peak memory: {torch.cuda.max_memory_allocated() / 2**20:.1f} MiB")
torch.save(model.state_dict(), "classifier.pt")
