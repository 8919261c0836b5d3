// Tiny Hugging Face folders, written without the library: two blocks of width 16.
#ifndef SUPPORT_TINY_MODELS_H
#define SUPPORT_TINY_MODELS_H

#include <stdbool.h>

// The tokenizer has these three tokens, and then one for each byte.
enum { TINY_START = 0, TINY_PADDING = 1, TINY_END = 2, TINY_FIRST_BYTE = 3 };
enum { TINY_VOCABULARY = 260, TINY_WIDTH = 16, TINY_POSITIONS = 128, TINY_CLASSES = 3 };
enum { TINY_PICTURE_SIDE = 16 };

typedef struct tiny_options {
    bool bf16;
    bool headless;       // as if it were saved after pretraining
    const char *without; // the name of a weight to leave out
    const char *extra;   // the name of one to add
} tiny_options;

// Writes a folder of this name in the temporary one, and returns its path. The family is llama,
// mistral, qwen2, qwen3, gemma3_text or gpt2, with a chat template in ChatML's style; bert,
// distilbert or roberta; or vit, resnet, timm_vit or timm_resnet. The classes are "a", "b" and "c".
// A weight's values follow from its name. The options may be NULL.
const char *write_tiny_model(const char *name, const char *family, const tiny_options *options);

// Replaces the first `old` in a file of the folder, which must have one.
void replace_in_file(const char *folder, const char *file, const char *old, const char *new_text);

#endif
