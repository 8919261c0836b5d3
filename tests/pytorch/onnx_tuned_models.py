"""Tiny models whose exports hide which tensors train. Each maker gives a model and its inputs."""

import torch
import transformers as hf
from torch import nn

WORDS = 50
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4}
TOKENS = {"vocab_size": WORDS, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}


class Output(nn.Module):
    """One output of a Hugging Face model, for inputs that are given in order."""

    def __init__(self, model, output, *inputs, **settings):
        super().__init__()
        self.model, self.output, self.inputs, self.settings = model, output, inputs, settings

    def forward(self, *inputs):
        named = dict(zip(self.inputs, inputs, strict=True))
        return self.model(**named, **self.settings)[self.output]


def words(count, length=7):
    return torch.randint(3, WORDS, (count, length))


def language_model(config):
    model = hf.AutoModelForCausalLM.from_config(config)
    return Output(model, "logits", "input_ids", use_cache=False), lambda n: (words(n),)


def llama():
    return language_model(hf.LlamaConfig(**SIZES, **TOKENS, num_key_value_heads=2))


def qwen3():
    tied = {"tie_word_embeddings": True, "head_dim": 8, "num_key_value_heads": 2}
    return language_model(hf.Qwen3Config(**SIZES, **TOKENS, **tied))


def gpt2():
    return language_model(hf.GPT2Config(n_embd=32, n_layer=2, n_head=4, n_positions=16, **TOKENS))


def bert():
    model = hf.BertForSequenceClassification(hf.BertConfig(**SIZES, **TOKENS))

    def inputs(n):
        return words(n), (torch.arange(7) < torch.randint(3, 8, (n, 1))).long()

    return Output(model, "logits", "input_ids", "attention_mask"), inputs


def vit():
    model = hf.ViTForImageClassification(hf.ViTConfig(**SIZES, image_size=16, patch_size=8))
    return Output(model, "logits", "pixel_values"), lambda n: (torch.randn(n, 3, 16, 16),)


def whisper():
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
    both = {f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes}
    both |= {"max_source_positions": 6, "max_target_positions": 16, "decoder_start_token_id": 1}
    config = hf.WhisperConfig(d_model=32, num_mel_bins=8, **both, **TOKENS)
    model = hf.WhisperForConditionalGeneration(config)
    model = Output(model, "logits", "input_features", "decoder_input_ids", use_cache=False)
    return model, lambda n: (torch.randn(n, 8, 12), words(n))


def clip():
    text = SIZES | TOKENS | {"max_position_embeddings": 16}
    pictures = SIZES | {"image_size": 16, "patch_size": 8}
    model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=pictures, projection_dim=16))
    model = Output(model, "logits_per_image", "input_ids", "pixel_values")
    return model, lambda n: (words(n), torch.randn(n, 3, 16, 16))


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Transformer(16, 2, 1, 1, 24, dropout=0, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(5))

    def forward(self, source, target):
        return self.body(source, target, tgt_mask=self.mask, tgt_is_causal=False)


def transformer():
    return Translator(), lambda n: (torch.randn(n, 6, 16), torch.randn(n, 5, 16))


class Normalising(nn.Module):
    """A registered mean and deviation, a parameter of rank 0, and a tensor that is neither."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(16, 3)
        self.temperature, self.prior = nn.Parameter(torch.tensor(0.7)), torch.randn(3)

    def forward(self, x):
        x = self.conv((x - self.mean) / self.std).tanh()
        return self.head(x.flatten(1)) * self.temperature + self.prior


def normalising():
    return Normalising(), lambda n: (torch.rand(n, 3, 4, 4),)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.middle = nn.Embedding(WORDS, 8), nn.Linear(8, 8)
        self.head = nn.Linear(8, WORDS, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.middle(self.embedding(ids)).tanh())


def tied():
    return Tied(), lambda n: (words(n),)


class WithToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.positions = nn.Parameter(torch.randn(1, 5, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.block(x)[:, 0])


def class_token():
    return WithToken(), lambda n: (torch.randn(n, 4, 8),)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.lstm(x.view(5, -1, 4))[0][-1])


def recurrent():
    return Recurrent(), lambda n: (torch.randn(n, 20),)


class Remembering(nn.Module):
    """A learned starting state, and a group norm whose formula has the other norm's numbers."""

    def __init__(self):
        super().__init__()
        self.groups, self.instances = nn.GroupNorm(4, 8), nn.InstanceNorm1d(4, affine=True)
        self.start, self.gru = nn.Parameter(torch.zeros(1, 1, 6)), nn.GRU(4, 6, batch_first=True)

    def forward(self, x):
        x = self.instances(self.groups(x).tanh().transpose(1, 2)).transpose(1, 2)
        return self.gru(x, self.start.expand(1, x.shape[0], 6).contiguous())[0]


def remembering():
    return Remembering(), lambda n: (torch.randn(n, 8, 4),)


def batch_norm():
    layers = [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(16, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))
    model(torch.randn(8, 3, 4, 4))
    return model, lambda n: (torch.randn(n, 3, 4, 4),)


MAKERS = llama, qwen3, gpt2, bert, vit, whisper, clip, transformer
MAKERS += normalising, tied, class_token, recurrent, remembering, batch_norm
MODELS = {maker.__name__: maker for maker in MAKERS}
