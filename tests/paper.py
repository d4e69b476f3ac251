"""The paper's stages 2 and 3 as it states them: float32, hooks, one layer at a time.

Slow on purpose, and independent of the product's code: the yardstick for values and for speed.
"""

import numpy as np
import torch
from torch.nn.functional import normalize


@torch.no_grad()
def tc_lia(model, preprocess, tokenizer, image, question, routing=None):
    """`routing` holds the unit embeddings of 16 medical prompts, then of the natural ones."""
    visual, outputs = model.visual, []
    hooks = [
        block.register_forward_hook(lambda module, inputs, output: outputs.append(output))
        for block in visual.transformer.resblocks
    ]
    embedding = normalize(model.encode_image(preprocess(image)[None]), dim=-1)[0]
    for hook in hooks:
        hook.remove()
    t = normalize(model.encode_text(tokenizer([question])), dim=-1)[0]

    a = []
    for z in outputs:
        patches = visual.ln_post(z[0, 1:]) @ visual.proj
        s = normalize(patches, dim=-1) @ t
        a.append(s.topk(10).values.mean().item())

    half = len(a) // 2
    final_cos = (embedding @ t).item()
    late = np.mean(a[half:])
    gain = late - np.mean(a[:half])
    slope = np.polyfit(range(len(a)), a, 1)[0]
    found = {"final_cos": final_cos, "late": late, "gain": gain, "slope": slope}
    found["ias"] = 0.50 * final_cos + 0.25 * late + 0.15 * gain + 0.10 * slope
    if routing is not None:
        shares = (routing @ embedding / 0.07).softmax(dim=0)
        found |= {"p_medical": shares[:16].sum().item(), "p_natural": shares[16:].sum().item()}
    return found
