"""A checkpoint whose replies are written in advance, for `krait serve` to generate token by token.

Its layers do nothing, so each token alone decides the next. A reply is a chain of tokens that no prompt can
hold, and a request picks one with a logit bias on its first.
"""

import json
from dataclasses import dataclass

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

END = "<|im_end|>"
SPECIAL_TOKENS = [END, "<|im_start|>", "<TOOLCALL>", "</TOOLCALL>", "<|image_pad|>"]
PAD = "☃"  # tells apart tokens with the same bytes, and is not decoded
STATES = 256


@dataclass
class Scripted:
    tokenizer: transformers.PreTrainedTokenizerFast
    first_tokens: dict[str, int]

    def pick(self, reply: str) -> dict:
        return {"logit_bias": {str(self.first_tokens[reply]): 10}}


def chopped(text: str, size: int = 11) -> list[bytes]:
    data = text.encode()
    return [data[at : at + size] for at in range(0, len(data), size)]


def make_scripted_checkpoint(folder, replies: dict[str, list], template: str) -> Scripted:
    """A reply is a list of bytes, each a token, and of special tokens that no other reply has."""
    letters = bytes_to_unicode()
    vocabulary = {token: i for i, token in enumerate([*letters.values(), *SPECIAL_TOKENS])}

    def new_token(piece):
        spelling = piece if piece in SPECIAL_TOKENS else "".join(letters[byte] for byte in piece)
        while spelling in vocabulary and piece not in SPECIAL_TOKENS:
            spelling += PAD
        return vocabulary.setdefault(spelling, len(vocabulary))

    chains = {name: [new_token(piece) for piece in pieces] for name, pieces in replies.items()}
    embedding, head = torch.zeros(2, len(vocabulary), STATES)
    embedding[:, 0] = 1
    head[vocabulary[END], 0] = 0.1
    links = [
        link for chain in chains.values() for link in zip(chain, [*chain[1:], vocabulary[END]], strict=True)
    ]
    for state, (token, successor) in enumerate(links, 1):
        embedding[token] = torch.eye(STATES)[state]
        head[successor, state] = 10

    weights = {"model.embed_tokens.weight": embedding.clone(), "lm_head.weight": head.clone()}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[f"model.{name}.weight"] = torch.ones(STATES)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"):
        weights[f"model.layers.0.{name}_proj.weight"] = torch.zeros(32, STATES)
    for name in ("self_attn.o", "mlp.down"):
        weights[f"model.layers.0.{name}_proj.weight"] = torch.zeros(STATES, 32)
    save_file(weights, folder / "model.safetensors")
    sizes = {"hidden_size": STATES, "intermediate_size": 32, "head_dim": 32, "vocab_size": len(vocabulary)}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 4096}
    config = transformers.LlamaConfig(**sizes, **counts, bos_token_id=None, eos_token_id=vocabulary[END])
    config.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps({"top_k": 1}))

    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.Sequence([decoders.Replace(PAD, ""), decoders.ByteLevel()])
    core.add_special_tokens(SPECIAL_TOKENS)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=END, chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return Scripted(tokenizer, {name: chain[0] for name, chain in chains.items()})
