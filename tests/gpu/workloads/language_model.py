"""Trains a small transformer in mixed precision on the card that it picks, and samples from it."""

import os

os.environ["CUDA_VISIBLE_DEVICES"] = "0"

import torch
from torch import nn

device = "cuda"
learning_rate = float(os.environ.get("LEARNING_RATE", "0.003"))
LETTERS, WIDTH, CONTEXT = 16, 32, 16
torch.manual_seed(0)
torch.backends.cuda.matmul.allow_tf32 = True
text = (torch.randint(1, 3, (4096,)).cumsum(0) % LETTERS).to(device)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(LETTERS, WIDTH)
        self.projection = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Dropout(0.1), nn.Linear(WIDTH, LETTERS))

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        query, key, value = self.projection(hidden)[:, None].chunk(3, dim=-1)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(hidden + attended[:, 0])


model = LanguageModel().to(device)
optimizer = torch.optim.AdamW(model.parameters(), learning_rate)
offsets = torch.arange(CONTEXT + 1, device=device)
for step in range(100):
    batch = text[torch.randint(len(text) - CONTEXT, (16, 1), device=device) + offsets]
    with torch.autocast(device, torch.bfloat16):
        logits = model(batch[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if step % 20 == 19:
        print(f"step {step + 1}: loss {loss.item():.4f}")

model.eval()
tokens = text[None, :1]
with torch.no_grad():
    for _ in range(CONTEXT):
        following = torch.multinomial(model(tokens)[:, -1].softmax(-1), 1)
        tokens = torch.cat([tokens, following], dim=1)
print("".join(chr(ord("a") + token) for token in tokens[0].tolist()))
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
