"""Writes PyTorch's fp32 log probabilities for the first tokens of each text.

reference.py MODEL_FOLDER OUT_FOLDER WINDOW_TOKENS TEXT...

windows.json has each text's tokens, and N.f32 a row of the whole vocabulary for each token of the Nth.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

logging.disable_progress_bar()
folder, out, window_tokens, *texts = sys.argv[1:]
out, window_tokens = Path(out), int(window_tokens)
tokenizer = AutoTokenizer.from_pretrained(folder)
windows = [tokenizer(Path(text).read_text(encoding="utf8")).input_ids[:window_tokens] for text in texts]
assert all(len(window) == window_tokens for window in windows), "A text is too short."

model = AutoModelForCausalLM.from_pretrained(folder, dtype="auto")


def widen(layer, _inputs):
    layer.float()


def discard(layer, _inputs, _output):
    layer.to("meta")


# Each layer is at fp32 only while it runs, so that a 3B model does not need 12 GB for its weights.
layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
for layer in layers:
    layer.register_forward_pre_hook(widen)
    layer.register_forward_hook(discard)
for weight in set(model.parameters()) - {weight for layer in layers for weight in layer.parameters()}:
    weight.data = weight.data.float()

with torch.no_grad():
    logits = model(torch.tensor(windows), use_cache=False).logits
assert logits.dtype == torch.float32

out.mkdir(exist_ok=True)
for index, rows in enumerate(logits):
    rows.log_softmax(-1).numpy().tofile(out / f"{index}.f32")
(out / "windows.json").write_text(json.dumps(windows))
