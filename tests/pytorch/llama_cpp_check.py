"""Runs a tiny model of transformers' in llama.cpp, with a GGUF adapter."""

import http.client
import json
import socket
import subprocess
import time

import gguf
import torch


def converted(config, name, weight):
    """llama.cpp has no transposed matrices, and its Llama rotates neighbouring elements."""
    if config.model_type == "gpt2" and ".h." in name and weight.dim() == 2:
        return weight.T
    if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
        return weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
    return weight


def write_model(model, path):
    config = model.config
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([f"t{number}" for number in range(config.vocab_size)])
    writer.add_token_merges(["a b"])
    architecture = next(k for k, v in gguf.MODEL_ARCH_NAMES.items() if v == config.model_type)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = converted(config, name, weight).contiguous().numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def ask(address, question):
    """The answer of the server on a Unix socket, once it is ready."""
    for _ in range(600):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            if connection.sock.connect_ex(str(address)) == 0:
                connection.request("POST", "/completion", json.dumps(question))
                response = connection.getresponse()
                if response.status != http.HTTPStatus.SERVICE_UNAVAILABLE:
                    return json.load(response)
        time.sleep(0.1)
    raise TimeoutError("llama-server did not start")


def llama_cpp_probabilities(model, adapter, ids):
    """Of each token, to come after the ids."""
    path, address = adapter.with_name("base.gguf"), adapter.with_name("server.sock")
    write_model(model, path)
    command = ["llama-server", "--model", path, "--lora", adapter, "--host", address]
    command += ["--threads", "1", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    command += ["--flash-attn", "off", "--verbosity", "1"]
    size = model.config.vocab_size
    with subprocess.Popen(command) as server:
        try:
            answer = ask(address, {"prompt": ids, "n_predict": 1, "n_probs": size})
        finally:
            server.terminate()
    probabilities = torch.zeros(size)
    for token in answer["completion_probabilities"][0]["top_logprobs"]:
        probabilities[token["id"]] = torch.tensor(token["logprob"]).exp()
    return probabilities
