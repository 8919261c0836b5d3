// Two published models, read from their safetensors files as they are. Each is NULL on failure.
#ifndef PRETRAINED_MODELS_H
#define PRETRAINED_MODELS_H

#include <nngrad/io.h>

// timm/resnet18.a1_in1k, or any other with torchvision's names: [N, 3, H, W] to [N, 1000].
nn_layer *load_resnet18(nn_context *nn, const char *path);

// distilbert/distilgpt2, or openai-community/gpt2 of any size. The inputs are token ids [N, T] and
// their positions [T], by default from 0. The output is scores [N, T, tokens].
nn_layer *load_gpt2(nn_context *nn, const char *path);

#endif
