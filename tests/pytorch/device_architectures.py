"""Small networks of many kinds, for device_models.py.

Each function gives a module whose forward pass returns the loss, and a maker of batches. Dropout is
off, since the device's random numbers are not the CPU's.
"""

import functools

import torch
from torch import nn
from torch.nn import functional as F

ARCHITECTURES = {}


def architecture(function):
    ARCHITECTURES[function.__name__] = function
    return function


class Job(nn.Module):
    def __init__(self, loss, **modules):
        super().__init__()
        self.loss = loss
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *batch):
        return self.loss(self, *batch)


def classifier(model, *shape):
    job = Job(lambda m, x, y: F.cross_entropy(m.net(x), y), net=model)
    return job, lambda: (torch.randn(*shape), torch.randint(10, shape[:1]))


def regressor(model, *shape):
    job = Job(lambda m, x, y: F.mse_loss(m.net(x), y), net=model)
    return job, lambda: (torch.randn(*shape), torch.randn(*shape))


# ---- torchvision and timm ------------------------------------------------------------------------


def from_torchvision(name, size, **options):
    import torchvision

    return classifier(
        torchvision.models.get_model(name, num_classes=10, **options), 8, 3, size, size
    )


def from_timm(name, size, **options):
    import timm

    return classifier(timm.create_model(name, num_classes=10, **options), 4, 3, size, size)


for name, make in {
    "resnet": functools.partial(from_torchvision, "resnet18", 40),
    "mobilenet_v2": functools.partial(
        from_torchvision, "mobilenet_v2", 64, width_mult=0.25, dropout=0
    ),
    "mobilenet_v3": functools.partial(from_torchvision, "mobilenet_v3_small", 64, dropout=0),
    "shufflenet": functools.partial(from_torchvision, "shufflenet_v2_x0_5", 64),
    "vit": functools.partial(from_timm, "vit_tiny_patch16_224", 32, img_size=32, depth=2),
    "convnext": functools.partial(from_timm, "convnext_atto", 32, depths=(1, 1, 1, 1)),
    "convnext_v2": functools.partial(from_timm, "convnextv2_atto", 32, depths=(1, 1, 1, 1)),
    "efficientnet": functools.partial(from_timm, "test_efficientnet", 64),
    "swin": functools.partial(
        from_timm, "swin_tiny_patch4_window7_224", 56, img_size=56, depths=(2, 2), num_heads=(2, 4),
        embed_dim=16, drop_path_rate=0,
    ),
    "nfnet": functools.partial(from_timm, "test_nfnet", 32),
}.items():  # fmt: skip
    ARCHITECTURES[name] = make


# ---- transformers --------------------------------------------------------------------------------

SMALL = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def text_job(model, labels=None, is_padded=True):
    def batch():
        ids = torch.randint(3, 97, (3, 12))
        mask = (
            torch.arange(12) < torch.randint(6, 13, (3, 1)) if is_padded else torch.ones_like(ids)
        )
        return (
            ids,
            mask.long(),
            torch.randint(labels, (3,)) if labels else ids.masked_fill(mask == 0, -100),
        )

    def loss(m, ids, mask, targets):
        return m.net(input_ids=ids, attention_mask=mask, labels=targets).loss

    return Job(loss, net=model), batch


def causal(kind, is_padded=True, **options):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **SMALL | options)
    return text_job(transformers.AutoModelForCausalLM.from_config(config), is_padded=is_padded)


@architecture
def bert():
    import transformers

    still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(**SMALL, **still, num_labels=3)
    return text_job(transformers.BertForSequenceClassification(config), labels=3)


@architecture
def llama():
    return causal("llama", False, num_key_value_heads=2, tie_word_embeddings=True)


@architecture
def llama_peft():
    import peft

    job, batch = causal("llama", num_key_value_heads=2)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    job.net = peft.get_peft_model(job.net, config)
    return job, batch


@architecture
def llama_checkpointed():
    job, batch = causal("llama", use_cache=False)
    job.net.gradient_checkpointing_enable()
    return job, batch


@architecture
def gpt2():
    return causal("gpt2", resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, bos_token_id=1, eos_token_id=2)


@architecture
def gemma2():
    return causal("gemma2", num_key_value_heads=2, head_dim=8, sliding_window=4)


@architecture
def mixtral():
    return causal("mixtral", num_key_value_heads=2, num_local_experts=4)


@architecture
def mamba():
    return causal("mamba", state_size=4)


@architecture
def t5():
    import transformers

    sizes = {
        "vocab_size": 97,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 2,
        "num_heads": 4,
    }
    config = transformers.T5Config(**sizes, dropout_rate=0, decoder_start_token_id=0)
    return text_job(transformers.T5ForConditionalGeneration(config))


# ---- torch.nn ------------------------------------------------------------------------------------


def recurrent(layer, width, packs=False):
    def loss(m, ids):
        x = m.embed(ids[:, :-1])
        if packs:
            packed = nn.utils.rnn.pack_padded_sequence(x, [5, 8, 3, 8], True, enforce_sorted=False)
            y, _ = nn.utils.rnn.pad_packed_sequence(m.rnn(packed)[0], True)
        else:
            y, _ = m.rnn(x)
        return F.cross_entropy(m.head(y).transpose(1, 2), ids[:, 1:])

    job = Job(loss, embed=nn.Embedding(30, 12), rnn=layer, head=nn.Linear(width, 30))
    return job, lambda: (torch.randint(30, (4, 9)),)


@architecture
def lstm():
    return recurrent(nn.LSTM(12, 16, 2, batch_first=True, bidirectional=True), 32)


@architecture
def packed_gru():
    return recurrent(nn.GRU(12, 16, batch_first=True), 16, packs=True)


@architecture
def transformer():
    def loss(m, x, y):
        mask = nn.Transformer.generate_square_subsequent_mask(6, device=x.device)
        return F.smooth_l1_loss(m.net(x, y, tgt_mask=mask, tgt_is_causal=True), y)

    job = Job(loss, net=nn.Transformer(16, 2, 1, 1, 32, dropout=0, batch_first=True))
    return job, lambda: (torch.randn(3, 7, 16), torch.randn(3, 6, 16))


class UNet(nn.Module):
    def __init__(self, rank):
        super().__init__()
        conv, norm, pool, up = (
            getattr(nn, f"{name}{rank}d")
            for name in ("Conv", "BatchNorm", "MaxPool", "ConvTranspose")
        )
        self.first = nn.Sequential(conv(2, 8, 3, padding=1, bias=False), norm(8), nn.ReLU(True))
        self.second = nn.Sequential(
            pool(2), conv(8, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU()
        )
        self.bottom = nn.Sequential(conv(16, 16, 3, 2, 1, padding_mode="reflect"), nn.ELU())
        self.rise = nn.Upsample(scale_factor=2, mode={2: "bilinear", 3: "trilinear"}[rank])
        self.up, self.last = up(32, 8, 2, 2), conv(16, 2, 1)

    def forward(self, x):
        a = self.first(x)
        b = self.second(a)
        c = self.up(torch.cat([b, self.rise(self.bottom(b))], 1))
        return self.last(torch.cat([a, c], 1))


ARCHITECTURES["unet"] = lambda: regressor(UNet(2), 2, 2, 16, 16)
ARCHITECTURES["unet3d"] = lambda: regressor(UNet(3), 2, 2, 8, 8, 8)


class Fourier(nn.Module):
    def __init__(self):
        super().__init__()
        self.modes = nn.Parameter(torch.randn(3, 3, 4, 4, dtype=torch.complex64) / 3)
        self.local = nn.Conv2d(3, 3, 1)

    def forward(self, x):
        spectrum = torch.fft.rfft2(x)
        kept = torch.zeros_like(spectrum)
        kept[..., :4, :4] = torch.einsum("bixy,ioxy->boxy", spectrum[..., :4, :4], self.modes)
        return F.gelu(torch.fft.irfft2(kept, s=x.shape[-2:]) + self.local(x))


ARCHITECTURES["fourier"] = lambda: regressor(Fourier(), 2, 3, 12, 12)


@architecture
def graph():
    def loss(m, x, edges, y):
        scores = F.leaky_relu(m.score(torch.cat([x[edges[0]], x[edges[1]]], 1))).exp()
        totals = x.new_zeros(len(x), 1).index_add_(0, edges[1], scores)
        messages = m.message(x)[edges[0]] * scores / totals[edges[1]]
        pooled = x.new_zeros(len(x), 4).scatter_reduce(
            0, edges[1, :, None].expand(-1, 4), messages, "amax"
        )
        return F.nll_loss(F.log_softmax(pooled, 1), y)

    job = Job(loss, score=nn.Linear(12, 1), message=nn.Linear(6, 4))
    return job, lambda: (torch.randn(20, 6), torch.randint(20, (2, 50)), torch.randint(4, (20,)))


@architecture
def physics():
    def loss(m, x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(m.net(x).sum(), x, create_graph=True)
        (curve,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (curve + torch.sin(x)).square().mean()

    net = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 1))
    return Job(loss, net=net), lambda: (torch.randn(32, 1),)


@architecture
def gan():
    """Its losses are the critic's, with a gradient penalty, and then the generator's."""

    def critic_loss(m, real, noise, share):
        fake = m.generator(noise).detach()
        mixed = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(m.critic(mixed).sum(), mixed, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        return m.critic(fake).mean() - m.critic(real).mean() + 10 * penalty

    generator = nn.Sequential(
        nn.ConvTranspose2d(6, 8, 4, bias=False), nn.BatchNorm2d(8), nn.ReLU(),
        nn.ConvTranspose2d(8, 1, 4, 2, 1), nn.Tanh(),
    )  # fmt: skip
    critic = nn.Sequential(
        nn.utils.parametrizations.spectral_norm(nn.Conv2d(1, 8, 4, 2, 1)), nn.LeakyReLU(0.2, True),
        nn.Conv2d(8, 8, 3, 1, 1, bias=False), nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU(0.2),
        nn.Flatten(), nn.LayerNorm(128), nn.Linear(128, 1, bias=False),
    )  # fmt: skip
    job = Job(critic_loss, generator=generator, critic=critic)
    job.phases = {
        "critic": critic_loss,
        "generator": lambda m, real, noise, share: -m.critic(m.generator(noise)).mean(),
    }
    return job, lambda: (torch.randn(6, 1, 8, 8), torch.randn(6, 6, 1, 1), torch.rand(6, 1, 1, 1))
