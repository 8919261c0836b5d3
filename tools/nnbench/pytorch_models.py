"""Other people's architectures: any of timm's, a BERT of 6 blocks and a Llama of 8."""

# PyTorch is optional, so its types may be unknown.
# mypy: allow-subclassing-any

from pathlib import Path

import torch
from cases import Sizes
from pytorch_workloads import Training, classify
from torch import Tensor, nn

# On the CPU, and on a GPU.
SIZES = {
    "bert": (Sizes(4, 0, 6, 128), Sizes(32, 0, 6, 128)),
    "llama": (Sizes(2, 0, 8, 128), Sizes(8, 0, 8, 1024)),
}
PICTURE_SIZES = Sizes(8, length=224), Sizes(64, length=224)


class Scores(nn.Module):
    """A model of transformers as a function from ids to scores."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(input_ids=ids).logits


def bert(sizes: Sizes) -> Training:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        num_hidden_layers=sizes.depth,
        num_labels=4,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    ids = torch.randint(config.vocab_size, (sizes.batch, sizes.length))
    labels = torch.randint(config.num_labels, (sizes.batch,))
    return Training(Scores(BertForSequenceClassification(config)), classify, ids, labels)


def llama(sizes: Sizes) -> Training:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=sizes.depth,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
        use_cache=False,
    )
    ids, labels = torch.randint(config.vocab_size, (2, sizes.batch, sizes.length))
    return Training(Scores(LlamaForCausalLM(config)), classify, ids, labels)


def picture_model(name: str, sizes: Sizes) -> Training:
    import timm

    model = timm.create_model(name)
    pictures = torch.rand(sizes.batch, 3, sizes.length, sizes.length)
    return Training(model, classify, pictures, torch.randint(model.num_classes, (sizes.batch,)))


def model_sizes(name: str, device: str, asked: Sizes) -> Sizes:
    return asked.filled_from(SIZES.get(name, PICTURE_SIZES)[device == "cuda"])


def build_model(name: str, sizes: Sizes) -> Training:
    builder = {"bert": bert, "llama": llama}.get(name)
    return builder(sizes) if builder else picture_model(name, sizes)


def export_model(name: str, sizes: Sizes, path: Path) -> None:
    work = build_model(name, sizes)
    if name in SIZES:
        torch.onnx.export(work.model.eval(), (work.x,), path, verbose=False)
    else:  # only the older exporter keeps batch norms apart from their convolutions
        training = torch.onnx.TrainingMode.TRAINING
        torch.onnx.export(
            work.model, (work.x,), path, dynamo=False, training=training, do_constant_folding=False
        )
