"""Tiny random checkpoints, saved by transformers, with a tokenizer and a chat template."""

import copy
import functools
import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

torch.set_num_threads(1)  # for such small models more only spin, on the cores that the server needs

VOCAB_SIZE = 515  # a few more than the tokenizer has, as in real checkpoints
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

COMMON = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 96,
    "intermediate_size": 200,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-3,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
}
QWEN3_5 = {
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
}
LATENT = {
    "hidden_size": 96,
    "intermediate_size": 120,
    "moe_intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "kv_lora_rank": 96,
    "q_lora_rank": 40,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_shared_experts": 3,
    "routed_scaling_factor": 1.7,
    "rope_parameters": {"rope_type": "default", "rope_theta": 700.0},
}
VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "num_position_embeddings": 4,
}


@functools.cache
def make_tokenizer():
    """The 256 bytes, pairs of letters, and the special tokens."""
    letters = "abcdefghijklmno"
    merges = [(first, second) for first in letters + "Ġ" for second in letters]
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + [first + second for first, second in merges]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE
    )


def make_model(family, config):
    """`family` is any model type of transformers. Llama and the Qwens have small sizes built in."""
    if family.startswith("qwen3_5") or family == "qwen3_next":
        config = COMMON | QWEN3_5 | config
    elif family in ("llama", "qwen3"):
        config = COMMON | config
    config = copy.deepcopy({"vocab_size": VOCAB_SIZE} | config)
    if family.startswith("qwen3_5"):
        config["rope_parameters"]["mrope_section"] = [1, 1, 1]
    if family not in ("qwen3_5", "qwen3_5_moe"):
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(family, **config)
        )
    tied = config.get("tie_word_embeddings", False)
    whole = transformers.AutoConfig.for_model(
        family, text_config=config, vision_config=dict(VISION), tie_word_embeddings=tied
    )
    return transformers.AutoModelForImageTextToText.from_config(whole)


@torch.no_grad()
def randomize(model):
    """Moves every parameter away from its initial value, so that skipping one changes the output."""
    biases = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith("_bias")]
    for name, parameter in [*model.named_parameters(), *biases]:
        if name.endswith("A_log"):
            # From heads that remember hundreds of tokens to ones that forget at once.
            parameter.uniform_(-4, 1)
        elif parameter.ndim == 1:
            parameter.add_(0.3 * torch.randn_like(parameter))
        else:
            gain = 2 if "embed" in name or "lm_head" in name else 1
            parameter.normal_(0, gain * parameter.shape[-1] ** -0.5)


def make_checkpoint(
    folder, family="qwen3_5", *, dtype=torch.float32, shard_size="1GB", seed=0, published_names=True, **config
):
    """Saves a checkpoint in `folder`, and returns the same weights as a float32 transformers model."""
    torch.manual_seed(seed)
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(folder)
    model = make_model(family, {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None} | config)
    randomize(model)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size, save_original_format=published_names)
    # Loaded again, because converting a model also rounds its rotary frequencies.
    return type(model).from_pretrained(folder, dtype=torch.float32).eval()


def edit_config(folder, edits):
    """An Ellipsis removes its key."""
    config = json.loads((folder / "config.json").read_text()) | edits
    (folder / "config.json").write_text(
        json.dumps({key: value for key, value in config.items() if value is not ...})
    )


def add_tensors(folder, tensors):
    file = folder / "model.safetensors"
    save_file(load_file(file) | tensors, file)
