"""llama.cpp through its C interface, on a model of Llama's architecture. pip compiles it for this machine."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

FILE_TYPES = {"int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0, "int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0}
_SILENCE = llama_cpp.llama_log_callback(lambda *_: None)


def write_bf16(module: Any, path: Path) -> None:
    config = module.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in module.named_parameters():
        values = parameter.detach().float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # Its rotary pairs are neighbours.
            values = (
                values.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(values.shape)
            )
        kind = gguf.GGMLQuantizationType.BF16 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, path: Path, weights: str) -> None:
    llama_cpp.llama_log_set(_SILENCE, None)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = FILE_TYPES[weights]
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantize {source}")


class LlamaCpp:
    def __init__(self, path: Path, context: int, threads: int) -> None:
        llama_cpp.llama_log_set(_SILENCE, None)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = context, threads, threads
        self._context = llama_cpp.llama_init_from_model(model, options)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self._batch = llama_cpp.llama_batch_init(context, 0, 1)

    def read(self, ids: Sequence[int], start: int = 0, all_logits: bool = False) -> np.ndarray:
        """From `start` 0 it begins a new text."""
        if start == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        batch = self._batch
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.seq_id[i][0] = token, start + i, 1, 0
            batch.logits[i] = all_logits or i + 1 == len(ids)
        if llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp cannot read these tokens")
        shape = len(ids) if all_logits else 1, self._vocabulary
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), shape)
