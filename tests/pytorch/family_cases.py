"""Tiny random models of each family, as transformers and timm save them."""

import timm
import torch
import transformers as tf
from timm.models import save_for_hf

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
SIZES |= {"num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 100, "max_position_embeddings": 64}
LLAMA = TEXT | {"num_key_value_heads": 2}
STILL = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": 3}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
GPT2 = {"vocab_size": 100, "n_positions": 64, "n_embd": 32, "n_layer": 3, "n_head": 4}
GPT2 |= {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 1, "eos_token_id": 2}
DISTILBERT = {"vocab_size": 100, "dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 4}
DISTILBERT |= {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0, "num_labels": 3}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1], "num_labels": 3}

DECODERS = {
    "llama": tf.LlamaConfig(**LLAMA, tie_word_embeddings=True, pad_token_id=1),
    "llama3": tf.LlamaConfig(**LLAMA, rope_parameters=LLAMA3, head_dim=16),
    "llama-biases": tf.LlamaConfig(**TEXT, attention_bias=True, mlp_bias=True, hidden_act="gelu"),
    "mistral": tf.MistralConfig(**LLAMA, sliding_window=5),
    "qwen2": tf.Qwen2Config(
        **LLAMA, use_sliding_window=True, sliding_window=4, max_window_layers=2
    ),
    "qwen3": tf.Qwen3Config(**LLAMA, head_dim=16, tie_word_embeddings=True),
    "gemma3": tf.Gemma3TextConfig(
        **LLAMA,
        head_dim=16,
        sliding_window=4,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        rope_parameters=GEMMA_ROPE,
        query_pre_attn_scalar=24,
        final_logit_softcapping=5.0,
    ),
    "gpt2": tf.GPT2Config(**GPT2),
    "gpt2-scaled": tf.GPT2Config(**GPT2, scale_attn_by_inverse_layer_idx=True, n_inner=40),
}
ENCODERS = {
    "bert": tf.BertConfig(**TEXT, **STILL),
    "distilbert": tf.DistilBertConfig(**DISTILBERT),
    "roberta": tf.RobertaConfig(**TEXT, **STILL),
    "xlm-roberta": tf.XLMRobertaConfig(**TEXT, **STILL),
}
VISION = {
    "vit": tf.ViTConfig(**SIZES, **STILL, image_size=32, patch_size=8),
    "resnet": tf.ResNetConfig(**RESNET),
    "resnet-early": tf.ResNetConfig(
        **RESNET, downsample_in_bottleneck=True, downsample_in_first_stage=True
    ),
    "resnet-basic": tf.ResNetConfig(**RESNET, layer_type="basic"),
}
STAGES = {"layers": [1, 2, 1, 1], "channels": [16, 16, 32, 32]}
TIMM = {
    "vit_tiny_patch16_224": {"img_size": 32, "embed_dim": 24, "depth": 2},
    "resnet18": STAGES,
    "resnet50": STAGES,
    "resnext50_32x4d": STAGES,
}
AUTO = dict.fromkeys(DECODERS, tf.AutoModelForCausalLM)
AUTO |= dict.fromkeys(ENCODERS, tf.AutoModelForSequenceClassification)
AUTO |= dict.fromkeys(VISION, tf.AutoModelForImageClassification)
NAMES = [*AUTO, *TIMM]


def shake(model):
    """Moves every weight, so that none is just zero or one."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += torch.randn_like(weight) * (0.02 if weight.dim() == 4 else 0.1)
    return model


def save_tiny(name, folder):
    torch.manual_seed(0)
    if name in TIMM:
        model = shake(timm.create_model(name, num_classes=3, **TIMM[name]))
        save_for_hf(model, folder, model_args=TIMM[name], safe_serialization=True)
    else:
        model = shake(AUTO[name].from_config((DECODERS | ENCODERS | VISION)[name]))
        model.save_pretrained(folder, max_shard_size="40KB")


def load(name, folder, **options):
    """Loads a folder, of which no weight may be missing or left over, unless there are options."""
    if name in TIMM:
        return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    model, report = AUTO[name].from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert options or not (report["missing_keys"] or report["unexpected_keys"]), report
    return model.eval()


def batch(name, model, side=32):
    """The inputs in the order of the library's, and the targets."""
    if name in VISION or name in TIMM:
        return {"pixel_values": torch.randn(8, 3, side, side)}, torch.randint(2, (8,))
    ids = torch.randint(100, (4, 12))
    if name in DECODERS:
        return {"input_ids": ids}, torch.randint(100, (48,))
    mask = (torch.arange(12) < torch.tensor([[12], [7], [3], [10]])).long()
    inputs = {"input_ids": ids.where(mask > 0, model.config.pad_token_id), "attention_mask": mask}
    if name == "bert":
        inputs["token_type_ids"] = torch.randint(2, (4, 12))
    return inputs, torch.randint(2, (4,))


def logits(name, model, inputs):
    return model(inputs["pixel_values"]) if name in TIMM else model(**inputs).logits
