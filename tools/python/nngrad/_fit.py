"""The whole job, as nntrain and nnrun do it: reading data, training, predicting and answering."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from . import _options, raw
from ._arrays import Array, Text
from ._convert import options_for
from ._layer import Layer
from ._tensor import context_of


def _file_of(data: Any, y: Any) -> bytes:
    """Arrays or a data frame as a file's content, which the library reads like any other."""
    if hasattr(data, "to_csv") and y is None:
        return str(data.to_csv(index=False)).encode()
    arrays = {"x": np.asarray(data)} | ({} if y is None else {"y": np.asarray(y)})
    plain = {name: np.array(a.tolist()) if a.dtype == object else a for name, a in arrays.items()}
    content = io.BytesIO()
    np.savez(content, **plain)  # type: ignore[arg-type]
    return content.getvalue()


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _warn(text: str) -> None:
    if text:
        warnings.warn(text.strip(), stacklevel=4)


def _picked(options: dict[str, Any], struct: str) -> Any:
    return {name: value for name, value in options.items() if name in _options.TYPES[struct]}


def _divide(options: dict[str, Any], *structs: str) -> list[Any]:
    """Each struct's share of the options. Several may want the same, such as the seed."""
    known = {name: None for struct in structs for name in _options.TYPES[struct]}
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"there is no option {unknown[0]!r}, only {', '.join(known)}")
    return [_picked(options, struct) for struct in structs]


class Dataset:
    """Samples and targets, split for training and validation.

    `data` is the path of anything that nntrain reads, a data frame, or an array beside `y`.
    """

    def __init__(
        self, data: Any, y: Any = None, **options: Unpack[_options.DatasetOptions]
    ) -> None:
        given = options_for(None, "nn_dataset_options", options)
        if _is_path(data) and y is not None:
            raise TypeError("a file has its own targets: name them with `target`")
        if _is_path(data):
            self.handle = raw.nn_dataset_read(context_of(), data, given)
        else:
            content = _file_of(data, y)
            self.handle = raw.nn_dataset_parse(context_of(), content, len(content), given)
        _warn(raw.nn_dataset_warnings(self.handle))

    def __len__(self) -> int:
        return raw.nn_dataset_count(self.handle)

    def __repr__(self) -> str:
        return raw.nn_dataset_summary(self.handle).rstrip()


class Model:
    """A network with all that it takes to go from data to predictions. See fit, fine_tune, load."""

    def __init__(self, handle: raw.Model, network: Layer | None = None) -> None:
        self.handle = handle
        self._network = network
        self.scores: dict[str, Any] = {}
        """On held-out samples, after training: "loss", "accuracy", "rmse" and so on."""

    def __repr__(self) -> str:
        return raw.nn_model_summary(self.handle).rstrip()

    @property
    def network(self) -> Layer:
        return self._network or Layer(raw.nn_model_network(self.handle))

    @property
    def outputs(self) -> list[str]:
        """The name of each class, or of each target."""
        indices = range(raw.nn_model_output_count(self.handle))
        return [raw.nn_model_output_name(self.handle, index) for index in indices]

    def _train(self, run: Callable[..., None], data: Any, options: dict[str, Any]) -> Model:
        show = options.get("progress")

        def report(progress: dict[str, Any]) -> Any:
            if progress["results"]:
                self.scores = _figures(progress["results"])
            return show(progress) if show else None

        run(self.handle, data, options_for(None, "nn_fit_options", options | {"progress": report}))
        return self

    def _read(self, data: Any, y: Any, options: dict[str, Any]) -> raw.Dataset:
        given = options_for(None, "nn_dataset_options", options)
        if _is_path(data):
            samples = raw.nn_model_read_data(self.handle, data, given)
        else:
            content = _file_of(data, y)
            samples = raw.nn_model_parse_data(self.handle, content, len(content), given)
        _warn(raw.nn_dataset_warnings(samples))
        return samples

    def predict(self, data: Any, **options: Unpack[_options.DatasetOptions]) -> Array:
        """[samples, outputs]: each class's probability, or each target in its own units."""
        samples = self._read(data, None, dict(options))
        outputs = np.empty((raw.nn_dataset_count(samples), len(self.outputs)))
        raw.nn_model_predict(self.handle, samples, 0, len(outputs), outputs)
        return outputs

    def score(
        self, data: Any, y: Any = None, **options: Unpack[_options.DatasetOptions]
    ) -> dict[str, Any]:
        """Figures that do not apply to the task are NaN."""
        samples = self._read(data, y, {**options, "labelled": True})
        return _figures(raw.nn_model_score(self.handle, samples))

    def answer(self, prompt: str, **options: Unpack[_options.AnswerOptions]) -> str:
        """A language model's answer. `on_text` gets each piece as soon as it is known."""
        return raw.nn_model_answer(
            self.handle, prompt, options_for(None, "nn_answer_options", options)
        )

    def save(self, path: Text) -> None:
        """As nntrain --out does: safetensors, ONNX, or a folder for a Hugging Face model."""
        raw.nn_model_save(self.handle, path)


def _figures(scores: dict[str, Any]) -> dict[str, Any]:
    """Less the addresses of the counts by class."""
    return {
        key: value for key, value in scores.items() if key not in ("actual", "predicted", "correct")
    }


def fit(data: Any, y: Any = None, network: Layer | str | None = None, **options: Any) -> Model:
    """Trains a model. What is not given is chosen to suit the data.

    `data` and `y` are as for Dataset, or `data` is one. `network` is a layer, or a description such
    as "mlp" or "linear:64,relu,linear:3". The options are those of nn_dataset_options and
    nn_fit_options. `progress` gets a dict after each update.
    """
    if isinstance(data, Dataset):
        (training,) = _divide(options, "nn_fit_options")
    else:
        reading, training = _divide(options, "nn_dataset_options", "nn_fit_options")
        checkpoint = training.get("checkpoint")
        if training.get("resume") and checkpoint and os.path.exists(checkpoint):
            reading.setdefault("like", checkpoint)
        data = Dataset(data, y, **reading)
    if isinstance(network, Layer):
        model = Model(raw.nn_model_wrap(data.handle, network.handle), network)
    else:
        model = Model(raw.nn_model_create(data.handle, network))
    return model._train(raw.nn_fit, data.handle, training)


def fine_tune(name: Text, data: Text, out: Text = None, **options: Any) -> Model:
    """Trains the model of a Hugging Face folder on a file or folder of data, and saves it to `out`.

    The options are those of nn_open_options, nn_fit_options, and nn_corpus_options for a language
    model or else nn_dataset_options.
    """
    opening = options_for(None, "nn_open_options", _picked(options, "nn_open_options"))
    model = Model(raw.nn_model_open_for_tuning(context_of(), name, opening))
    if out is not None:
        raw.nn_model_check_save(model.handle, out)
    kind = raw.nn_pretrained_describe(raw.nn_model_pretrained(model.handle))["kind"]
    struct = "nn_corpus_options" if kind == raw.NN_PRETRAINED_DECODER else "nn_dataset_options"
    _, reading, training = _divide(options, "nn_open_options", struct, "nn_fit_options")
    if kind == raw.NN_PRETRAINED_DECODER:
        corpus = raw.nn_model_read_corpus(model.handle, data, options_for(None, struct, reading))
        _warn(raw.nn_corpus_warnings(corpus))
        model._train(raw.nn_fit_corpus, corpus, training)
    else:
        samples = raw.nn_model_read_training_data(
            model.handle, data, options_for(None, struct, reading)
        )
        _warn(raw.nn_dataset_warnings(samples))
        model._train(raw.nn_fit, samples, training)
    if out is not None:
        model.save(out)
    return model


def load(name: Text, **options: Unpack[_options.OpenOptions]) -> Model:
    """A model file, or a Hugging Face folder, adapter or cached name."""
    if options or raw.nn_pretrained_recognize(name):
        given = options_for(None, "nn_open_options", options)
        return Model(raw.nn_model_open(context_of(), name, given))
    return Model(raw.nn_model_load(context_of(), name))
