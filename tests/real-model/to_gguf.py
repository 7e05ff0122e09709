"""Downloads a SmolLM2 model and converts it, since llama.cpp's package has no converter. Arguments: MODEL OUTPUT."""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

model, output = sys.argv[1:]


def download(name):
    return Path(hf_hub_download(model, name)).read_bytes()


config, tokenizer = json.loads(download("config.json")), json.loads(download("tokenizer.json"))
heads, kv_heads, layers = config["num_attention_heads"], config["num_key_value_heads"], config["num_hidden_layers"]

writer = gguf.GGUFWriter(output, "llama")
writer.add_block_count(layers)
writer.add_head_count(heads)
writer.add_head_count_kv(kv_heads)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_dimension_count(config["hidden_size"] // heads)

vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
special = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(vocabulary)
writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in vocabulary])
writer.add_token_merges(
    [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
)
writer.add_bos_token_id(1)
writer.add_eos_token_id(2)
writer.add_add_bos_token(False)

weights = download("model.safetensors")
start = 8 + struct.unpack("<Q", weights[:8])[0]
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for name, entry in json.loads(weights[8:start]).items():
    if name == "__metadata__":
        continue
    first, last = (start + offset for offset in entry["data_offsets"])
    # bfloat16 is the top half of a float32.
    tensor = (np.frombuffer(weights[first:last], "<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
    if groups := heads if "q_proj" in name else kv_heads if "k_proj" in name else 0:
        # llama.cpp orders the rotary rows differently.
        tensor = tensor.reshape(groups, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    writer.add_tensor(
        names.get_name(name, try_suffixes=(".weight",)), tensor if tensor.ndim == 1 else tensor.astype("f2")
    )

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
