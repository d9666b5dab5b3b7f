"""Tiny checkpoints with a head for multi-token prediction, and that head in PyTorch."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from support.checkpoints import add_tensors, edit_config, make_checkpoint
from support.families import FAMILIES

QWEN_BLOCK = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
# What makes a model of each family consist of the head's block alone.
BLOCKS = {
    "qwen3_5": QWEN_BLOCK,
    "qwen3_5_moe": QWEN_BLOCK,
    "qwen3_next": QWEN_BLOCK,
    "nemotron_h": {"hybrid_override_pattern": "*E"},
    "deepseek_v3": {"num_hidden_layers": 1, "first_k_dense_replace": 0},
    "glm4_moe_lite": {"num_hidden_layers": 1, "mlp_layer_types": ["sparse"]},
}


def names_of(family):
    """Of the layers, the embedding's norm, the hidden state's norm, the projection and the final norm."""
    if family.startswith("qwen"):
        return "mtp.layers.{}", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.norm"
    if family == "nemotron_h":
        first = "mtp.layers.0"
        return (
            "mtp.layers.{}",
            f"{first}.enorm",
            f"{first}.hnorm",
            f"{first}.eh_proj",
            "mtp.layers.1.final_layernorm",
        )
    block = "model.layers.3"
    return block, f"{block}.enorm", f"{block}.hnorm", f"{block}.eh_proj", f"{block}.shared_head.norm"


@dataclass
class Head:
    model: torch.nn.Module
    block: torch.nn.Module  # transformers' own layers, and the final norm
    norms: list[torch.Tensor]
    projection: torch.Tensor
    epsilon: float

    @torch.no_grad()
    def logprobs(self, tokens, start, depth):
        """After tokens[start + depth - 1], when the model has read only the first `start`."""
        ids = torch.tensor([tokens])
        hidden = self.model.get_decoder()(input_ids=ids[:, :start], use_cache=False).last_hidden_state
        for end in range(start + 1, start + depth + 1):
            parts = zip((self.model.get_input_embeddings()(ids[:, 1:end]), hidden), self.norms, strict=True)
            joined = torch.cat([torch.rms_norm(x, norm.shape, norm, self.epsilon) for x, norm in parts], -1)
            last = self.block(inputs_embeds=joined @ self.projection.T, use_cache=False).last_hidden_state[
                :, -1:
            ]
            hidden = torch.cat([hidden, last], 1)
        return self.model.lm_head(last)[0, 0].log_softmax(-1)


def make_mtp_checkpoint(folder, family):
    model = make_checkpoint(folder, family, **FAMILIES[family])
    with tempfile.TemporaryDirectory() as other:
        donor = make_checkpoint(other, family, seed=1, **FAMILIES[family] | BLOCKS[family])
        donated = load_file(Path(other) / "model.safetensors")
    config = model.config.get_text_config()
    width = config.hidden_size
    norms = [1 + 0.3 * torch.randn(width) for _ in range(2)]
    projection = torch.randn(width, 2 * width) / (2 * width) ** 0.5

    layer, *norm_names, projection_name, final_norm = names_of(family)
    offset = 1 if family.startswith("qwen") else 0
    tensors = {f"{name}.weight": norm - offset for name, norm in zip(norm_names, norms, strict=True)}
    tensors[f"{projection_name}.weight"] = projection
    for name, tensor in donated.items():
        if found := re.search(r"\.layers\.(\d+)(\..*)", name):
            tensors[layer.format(found[1]) + found[2]] = tensor
        elif re.fullmatch(r"(model|backbone)(\.language_model)?\.norm(_f)?\.weight", name):
            tensors[f"{final_norm}.weight"] = tensor
    add_tensors(folder, tensors)
    edit_config(folder, {"num_nextn_predict_layers": 1})
    epsilon = config.layer_norm_epsilon if family == "nemotron_h" else config.rms_norm_eps
    return Head(model, donor.get_decoder(), norms, projection, epsilon)
