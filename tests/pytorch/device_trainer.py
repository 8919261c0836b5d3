"""transformers' Trainer, and the memory functions that it calls, on the device "nngrad"."""

import subprocess
import sys
import tempfile
import unittest

import torch
import transformers
from device_behaviour import DEVICE, Case
from torch.testing import assert_close

transformers.logging.disable_progress_bar()
ROWS = [{"input_ids": [at, at + 1, 3], "labels": [at, at + 1, 3]} for at in range(8)]


class Trainer(Case):
    def setUp(self):
        super().setUp()
        self.folder = self.enterContext(tempfile.TemporaryDirectory())

    def train(self, resume=None, **options):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes)
        )
        self.dtypes = set()
        model.lm_head.register_forward_hook(lambda m, x, y: self.dtypes.add(y.dtype))
        options |= {"per_device_train_batch_size": 4, "learning_rate": 0.01, "save_steps": 2}
        options["max_steps"] = 4  # later, fp16 overflows and its scaler skips a step
        arguments = transformers.TrainingArguments(self.folder, disable_tqdm=True, **options)
        trainer = transformers.Trainer(model, arguments, train_dataset=ROWS, eval_dataset=ROWS)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume)
        expected = "cpu" if arguments.use_cpu else DEVICE
        self.assertEqual([arguments.device.type, model.device.type], [expected] * 2)
        return trainer.evaluate()["eval_loss"]

    def test_it_trains_and_resumes_as_on_the_cpu(self):
        expected = self.train(use_cpu=True)
        assert_close(self.train(), expected, rtol=1e-3, atol=0)
        assert_close(self.train(f"{self.folder}/checkpoint-2"), expected, rtol=1e-3, atol=0)
        for option, dtype in ("bf16", torch.bfloat16), ("fp16", torch.float16):
            assert_close(self.train(**{option: True}), expected, rtol=5e-3, atol=0)
            self.assertEqual(self.dtypes, {dtype})

    def test_it_may_be_imported_first(self):
        program = "from transformers import TrainingArguments as A; import nngrad.torch; "
        program += f"print(A({self.folder!r}).device)"
        self.assertEqual(
            subprocess.check_output([sys.executable, "-c", program]).strip(), b"nngrad"
        )

    def test_memory_is_counted(self):
        for module in torch.accelerator, torch.nngrad:
            module.empty_cache()
            module.reset_peak_memory_stats()
            self.assertEqual(module.max_memory_allocated(), module.memory_allocated())
            size = module.memory_reserved() + (1 << 20)
            torch.ones(size, dtype=torch.uint8).to(DEVICE)
            self.assertGreaterEqual(module.memory_stats()["allocated_bytes.all.peak"], size)


if __name__ == "__main__":
    unittest.main()
