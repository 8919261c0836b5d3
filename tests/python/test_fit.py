"""The whole job: fit, predict, save and load; and fine-tuning a Hugging Face folder."""

import json
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

import nngrad as nn
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

POINTS = np.random.default_rng(0).normal(size=(200, 2))
SIDES = np.where(POINTS[:, 0] > POINTS[:, 1], "below", "above")


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def tiny_model(self, family):
        program = Path(nn.__file__).parents[2] / "tests/tiny-model"
        subprocess.run([program, family, self.folder / family], check=True)
        return self.folder / family


class Fitting(Case):
    def test_arrays_with_named_classes(self):
        model = nn.fit(np.asfortranarray(POINTS), SIDES.astype(object), epochs=30, rate=0.02)
        self.assertGreater(model.scores["accuracy"], 0.9)
        probabilities = model.predict([[2, -2], [-2, 2]])
        self.assertEqual([model.outputs[i] for i in probabilities.argmax(1)], ["below", "above"])
        self.assertGreater(model.score(POINTS, SIDES)["accuracy"], 0.9)
        model.save(self.folder / "model.safetensors")
        again = nn.load(self.folder / "model.safetensors")
        assert_array_equal(again.predict([[2, -2], [-2, 2]]), probabilities)

    def test_a_table_and_a_network_of_ones_own(self):
        class Plane(nn.Module):
            def __init__(self):
                super().__init__()
                self.slopes = nn.variable([[0.0], [0.0]])

            def forward(self, x):
                return x @ self.slopes

        table = self.folder / "plane.csv"
        table.write_text("a;b;c\n" + "".join(f"{a};{b};{3 * a - b + 5}\n" for a, b in POINTS))
        model = nn.fit(table, network=Plane(), target="c", epochs=60, rate=0.1, weight_decay=0)
        assert_allclose(model.predict(table)[:, 0], POINTS @ [3, -1] + 5, atol=0.05)

    def test_dropped_samples_are_a_warning_and_unknown_options_an_error(self):
        gappy = np.where(POINTS > 2, np.nan, POINTS)
        with self.assertWarnsRegex(UserWarning, "left out for a missing value"):
            nn.fit(gappy, SIDES, missing="drop", epochs=1)
        with self.assertRaisesRegex(TypeError, "no option 'lr'.*rate"):
            nn.fit(POINTS, SIDES, lr=1)

    def test_ctrl_c_stops_it_and_a_resumed_run_ends_the_same(self):
        def press(progress):
            if progress["epoch"] == 3:
                os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        options = {"epochs": 5, "checkpoint": self.folder / "run", "resume": True}
        nn.seed(0)
        with self.assertRaises(KeyboardInterrupt):
            nn.fit(POINTS, SIDES, progress=press, **options)
        epochs = set()
        resumed = nn.fit(POINTS, SIDES, progress=lambda p: epochs.add(p["epoch"]), **options)
        nn.seed(0)
        assert_array_equal(resumed.predict(POINTS), nn.fit(POINTS, SIDES, epochs=5).predict(POINTS))
        self.assertEqual(epochs, {3, 4, 5})


class FineTuning(Case):
    def test_a_language_model_learns_its_answers(self):
        answers = {"a?": "x", "b?": "yes"}
        chats = [
            {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
            for q, a in answers.items()
        ]
        data = self.folder / "chats.jsonl"
        data.write_text("".join(json.dumps(chat) + "\n" for chat in chats) * 8)
        base, out = self.tiny_model("llama"), self.folder / "tuned"
        nn.fine_tune(base, data, out, lora_rank=0, rate=0.02, batch=4, epochs=60)
        model, pieces = nn.load(out), []
        self.assertEqual({q: model.answer(q, on_text=pieces.append) for q in answers}, answers)
        self.assertEqual("".join(pieces), "xyes")
        with self.assertRaises(nn.Error):
            nn.fine_tune(base, data, base, merge=True, progress=lambda _: self.fail("it trained"))

    def test_a_classifier_learns_its_classes(self):
        data = self.folder / "moods.csv"
        rows = (f"{word} day number {i},{word}\n" for i in range(20) for word in ("good", "xxxxxx"))
        data.write_text("text,mood\n" + "".join(rows))
        model = nn.fine_tune(self.tiny_model("bert"), data, target="mood", rate=0.01, epochs=20)
        self.assertEqual((model.outputs, model.scores["accuracy"]), (["good", "xxxxxx"], 1))


if __name__ == "__main__":
    unittest.main()
