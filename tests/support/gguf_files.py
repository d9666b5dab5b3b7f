"""Writes a checkpoint as GGUF, with the changes that llama.cpp's converter makes."""

import json
import re
from collections import defaultdict

import gguf
import numpy as np
from safetensors.numpy import load_file

Type = gguf.GGMLQuantizationType
BLOCK_TYPES = [
    Type[name]
    for name in (
        "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K "
        + "IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS MXFP4"
    ).split()
]
ARCHITECTURES = {
    "llama": "llama",
    "qwen3": "qwen3",
    "qwen3_5": "qwen35",
    "qwen3_5_moe": "qwen35moe",
    "qwen3_next": "qwen3next",
    "mamba2": "mamba2",
    "granitemoehybrid": "granitehybrid",
    "nemotron_h": "nemotron_h_moe",
    "falcon_h1": "falcon-h1",
    "lfm2": "lfm2",
    "lfm2_moe": "lfm2moe",
    "kimi_linear": "kimi-linear",
    "deepseek_v2": "deepseek2",
    "deepseek_v3": "deepseek2",
}
# For each key of the metadata, the keys of a config that may give it.
KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps layer_norm_epsilon norm_eps",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.value_length_mla": "v_head_dim",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "rope.dimension_count": "qk_rope_head_dim",
    "rope.freq_base": "rope_theta",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "expert_count": "num_experts num_local_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok num_experts_per_token",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_group_count": "n_group num_expert_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor",
    "expert_weights_norm": "norm_topk_prob",
    "ssm.conv_kernel": "linear_conv_kernel_dim conv_kernel mamba_d_conv short_conv_kernel_size",
    "ssm.state_size": "linear_key_head_dim state_size ssm_state_size mamba_d_state",
    "ssm.group_count": "linear_num_key_heads n_groups mamba_n_groups",
    "ssm.time_step_rank": "linear_num_value_heads mamba_num_heads mamba_n_heads num_heads",
    "shortconv.l_cache": "conv_L_cache",
}


def random_blocks(kind, shape, seed=0):
    """Rows of random blocks, whose largest weights are near 2 / sqrt(columns)."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(seed)
    blocks = random.integers(256, size=(1000, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1) * shape[-1] ** 0.5
    usable = blocks[(largest > 1) & (largest < 4)]
    return random.choice(usable, np.prod(shape) // weights).reshape(*shape[:-1], -1)


def swap_axes(array, outer, inner, axis=0):
    """Along `axis`, [outer][inner][...] becomes [inner][outer][...]."""
    moved = np.moveaxis(array, axis, 0)
    return np.moveaxis(moved.reshape(outer, inner, -1).swapaxes(0, 1).reshape(moved.shape), 0, axis)


class GgufModel:
    """Its `metadata` and `tensors` may be edited. A tensor is an array, or (bytes, type)."""

    def __init__(self, folder, family):
        config = json.loads((folder / "config.json").read_text())
        config |= config.get("text_config", {})
        self.config = config | (config.get("rope_parameters") or {}) | config.get("linear_attn_config", {})
        self.architecture = ARCHITECTURES[family]
        self.layers = config.get("num_hidden_layers") or len(config["layers_block_type"])
        self.tensors = self._convert(load_file(folder / "model.safetensors"))
        own = {f"{self.architecture}.{key}": value for key, value in self._own_keys().items()}
        self.metadata = own | self._tokenizer_keys(folder)

    def write(self, path, **options):
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        for key, value in self.metadata.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, tensor in self.tensors.items():
            array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def _own_keys(self):
        config = self.config
        blocks = 1 + max(int(name.split(".")[1]) for name in self.tensors if name.startswith("blk."))
        keys = {"block_count": blocks, "nextn_predict_layers": blocks - self.layers}
        for key, names in KEYS.items():
            if given := [config[name] for name in names.split() if config.get(name) is not None]:
                keys[key] = given[0]
        for name, tensor in self.tensors.items():
            if name.endswith("ssm_out.weight"):
                keys["ssm.inner_size"] = tensor.shape[1]
            if name.endswith("ssm_f_a.weight"):
                keys["kda.head_dim"] = len(tensor)
        if "qk_nope_head_dim" in config:
            keys["attention.key_length_mla"] = config["qk_nope_head_dim"] + config["qk_rope_head_dim"]
        if "partial_rotary_factor" in config and "head_dim" in config:
            keys["rope.dimension_count"] = int(config["partial_rotary_factor"] * config["head_dim"])
        if "factor" in config:
            keys["rope.scaling.type"] = config["rope_type"]
        return keys | {"rope.scaling.finetuned": config.get("position_embedding_type") == "rope"}

    def _tokenizer_keys(self, folder):
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        plain = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
        special = [token["content"] for token in tokenizer["added_tokens"]]
        padding = [f"[PAD{i}]" for i in range(len(plain + special), self.config["vocab_size"])]
        return {
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "gpt-2",
            "tokenizer.ggml.tokens": plain + special + padding,
            "tokenizer.ggml.token_type": [1] * len(plain) + [3] * len(special) + [5] * len(padding),
            "tokenizer.ggml.merges": [" ".join(merge) for merge in tokenizer["model"]["merges"]],
            "tokenizer.ggml.eos_token_id": self.config["eos_token_id"],
            "tokenizer.chat_template": (folder / "chat_template.jinja").read_text(),
        }

    def _convert(self, source):
        (architecture,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == self.architecture)
        names = gguf.get_tensor_name_map(architecture, self.layers + 1)
        experts = defaultdict(dict)
        tensors = {}
        for stored, array in source.items():
            if "visual" in stored:
                continue
            for name, changed in self._change(self._rename(stored), array):
                if found := re.fullmatch(r"(.*\.experts)\.(\d+)(\..*)", name):
                    experts[found[1] + found[3]][int(found[2])] = changed
                else:
                    tensors[name] = changed
        tensors |= {name: np.stack([each[i] for i in sorted(each)]) for name, each in experts.items()}
        converted = {}
        for name, array in tensors.items():
            own = name if name.startswith("blk.") else names.get_name(name, try_suffixes=(".weight", ".bias"))
            assert own, name
            converted[own] = array
        return converted

    def _rename(self, name):
        """To a spelling that the package knows."""
        block = f"model.layers.{self.layers}"
        for old, new in {
            r"language_model\.": "",
            r"^mtp\.fc": f"blk.{self.layers}.nextn.eh_proj",
            r"^mtp\.pre_fc_norm_(e|h)\w*": rf"blk.{self.layers}.nextn.\1norm",
            r"^mtp\.(norm|layers\.1\.final_layernorm)": f"blk.{self.layers}.nextn.shared_head_norm",
            r"^mtp\.layers\.1\.norm": f"blk.{self.layers}.post_attention_norm",
            r"^(mtp\.layers\.0|model\.layers\.\d+)\.(enorm|hnorm|eh_proj)": rf"blk.{self.layers}.nextn.\2",
            r"^.*\.shared_head\.norm": f"blk.{self.layers}.nextn.shared_head_norm",
            r"^mtp\.layers\.\d(?=\.(mixer|norm))": f"backbone.layers.{self.layers}",
            r"^mtp\.layers\.0": block,
            r"^\w+\.layers\.(\d+)\..*dt_bias": r"blk.\1.ssm_dt.bias",
            r"^\w+\.layers\.(\d+)\..*(correction|expert)_bias": r"blk.\1.exp_probs_b.bias",
            r"^\w+(\.layers\.\d+)\.(mixer|feed_forward|block_sparse_moe)\.experts": r"model\1.mlp.experts",
            r"block_sparse_moe\.(\w+_proj)": r"mlp.\1",
            r"(experts\.\d+)\.w1": r"\1.gate_proj",
            r"(experts\.\d+)\.w2": r"\1.down_proj",
            r"(experts\.\d+)\.w3": r"\1.up_proj",
            r"(gate_up_proj|experts\.down_proj)$": r"\1.weight",
            r"^backbone\.embedding\.": "backbone.embeddings.",
        }.items():
            name = re.sub(old, new, name)
        return name

    def _change(self, name, array):
        config = self.config
        layer = re.match(r"\D*(\d*)", name)[1]
        if self.architecture.startswith("qwen35"):
            array = self._tile_value_heads(name, array)
        if name.endswith("A_log"):
            array = -np.exp(array)
        if "linear_num_key_heads" in config and re.search(r"(?<!linear_attn\.)norm\.weight", name):
            array = array + 1
        if array.ndim == 3 and "conv" in name:
            array = array[:, 0]
        if self.architecture in ("llama", "granitehybrid") and re.search(r"\.[qk]_proj", name):
            heads = config["num_attention_heads" if ".q_" in name else "num_key_value_heads"]
            array = np.concatenate([swap_axes(head, 2, len(head) // 2) for head in np.split(array, heads)])

        if "kv_b_proj" in name:
            by_head = array.reshape(config["num_attention_heads"], -1, array.shape[1])
            keys, values = np.split(by_head, [config["qk_nope_head_dim"]], axis=1)
            return [
                (f"blk.{layer}.attn_k_b.weight", keys.swapaxes(1, 2)),
                (f"blk.{layer}.attn_v_b.weight", values),
            ]
        if "in_proj_qkvz" in name:
            by_head = array.reshape(config["linear_num_key_heads"], -1, array.shape[1])
            width = config["linear_key_head_dim"]
            parts = np.split(by_head, [width, 2 * width, by_head.shape[1] // 2 + width], axis=1)
            *qkv, z = (part.reshape(-1, array.shape[1]) for part in parts)
            return [
                (f"blk.{layer}.attn_qkv.weight", np.concatenate(qkv)),
                (f"blk.{layer}.attn_gate.weight", z),
            ]
        if "put_linear" in name:
            kind = "_exps" if array.ndim == 3 else "_shexp" if config["num_local_experts"] else ""
            parts = ["gate", "up"] if "input" in name else ["down"]
            return zip(
                (f"blk.{layer}.ffn_{part}{kind}.weight" for part in parts),
                np.split(array, len(parts), axis=-2),
                strict=True,
            )
        return [(name, array)]

    def _tile_value_heads(self, name, array):
        key_heads = self.config["linear_num_key_heads"]
        group = self.config["linear_num_value_heads"] // key_heads
        if re.search("in_proj_qkv|conv1d", name):
            first = 2 * key_heads * self.config["linear_key_head_dim"]
            return np.concatenate([array[:first], swap_axes(array[first:], key_heads, group)])
        if re.search("in_proj_[zab]|A_log|ssm_dt|linear_attn.out_proj", name):
            return swap_axes(array, key_heads, group, axis=int("out_proj" in name))
        return array
