// What nntrain does in another way for the model of a Hugging Face folder.
#ifndef NNTRAIN_FOLDERS_H
#define NNTRAIN_FOLDERS_H

#include "nntrain/arguments.h"

// What a run learns from: one of the two.
typedef struct material {
    nn_dataset *data;
    nn_corpus *corpus;
} material;

// Opens the model and reads its data. It settles `out`, and refuses options that do not apply.
nn_model *open_folder(nn_context *nn, arguments *given, material *read);

// Shows the first samples of a corpus, with the tokens that count in the loss marked.
void preview(nn_corpus *corpus);

#endif
