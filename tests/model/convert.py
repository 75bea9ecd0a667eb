"""Turns a Llama-style checkpoint on Hugging Face into the GGUF file that llama.cpp loads.

    python convert.py REPOSITORY PRECISION OUTPUT

PRECISION is F16 or Q8_0. The script runs in an environment of its own, which server.py makes: the project needs none
of these packages.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it gives numpy the checkpoint's bfloat16)
import numpy
from huggingface_hub import hf_hub_download
from safetensors import safe_open

SHAPE_SETTERS = {
    "hidden_size": gguf.GGUFWriter.add_embedding_length,
    "intermediate_size": gguf.GGUFWriter.add_feed_forward_length,
    "max_position_embeddings": gguf.GGUFWriter.add_context_length,
    "num_attention_heads": gguf.GGUFWriter.add_head_count,
    "num_hidden_layers": gguf.GGUFWriter.add_block_count,
    "num_key_value_heads": gguf.GGUFWriter.add_head_count_kv,
    "rms_norm_eps": gguf.GGUFWriter.add_layer_norm_rms_eps,
    "rope_theta": gguf.GGUFWriter.add_rope_freq_base,
    "bos_token_id": gguf.GGUFWriter.add_bos_token_id,
    "eos_token_id": gguf.GGUFWriter.add_eos_token_id,
}


def write_vocabulary(writer, tokenizer):
    pieces = {number: piece for piece, number in tokenizer["model"]["vocab"].items()}
    controls = {added["id"] for added in tokenizer["added_tokens"]}
    numbers = range(len(pieces))
    writer.add_token_list([pieces[number] for number in numbers])
    writer.add_token_types([gguf.TokenType["CONTROL" if number in controls else "NORMAL"] for number in numbers])
    writer.add_token_merges([" ".join(pair) if type(pair) is list else pair for pair in tokenizer["model"]["merges"]])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)


def rotary_order(rows, head_size):
    """Within a head, the checkpoint rotates row i with row i + half; llama.cpp wants the two side by side."""
    head, place = numpy.divmod(numpy.arange(rows), head_size)
    return head * head_size + place // 2 + place % 2 * (head_size // 2)


def write_weights(writer, checkpoint, config, precision):
    gguf_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name in sorted(checkpoint.keys()):
        values = checkpoint.get_tensor(name)
        layer = name.removesuffix(".weight")
        if layer.endswith(("q_proj", "k_proj")):
            values = values[rotary_order(len(values), head_size)]
        kind = gguf.GGMLQuantizationType[precision if values.ndim > 1 else "F32"]
        writer.add_tensor(f"{gguf_names[layer]}.weight", gguf.quantize(values.astype("float32"), kind), raw_dtype=kind)


def convert(repository, precision, output):
    def fetch(name):
        return Path(hf_hub_download(repository, name)).read_bytes()

    config = json.loads(fetch("config.json"))
    writer = gguf.GGUFWriter(output, arch="llama")
    for key, setter in SHAPE_SETTERS.items():
        setter(writer, config[key])
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])
    write_vocabulary(writer, json.loads(fetch("tokenizer.json")))
    with safe_open(hf_hub_download(repository, "model.safetensors"), "numpy") as checkpoint:
        write_weights(writer, checkpoint, config, precision)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


if __name__ == "__main__":
    convert(*sys.argv[1:])
