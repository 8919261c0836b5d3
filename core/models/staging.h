// A model's or an adapter's folder, which appears only once all its files are on the disk.
#ifndef MODELS_STAGING_H
#define MODELS_STAGING_H

#include "models/model.h"

// Files are written in a hidden folder: inside the target if that exists, and else beside it.
typedef struct staging {
    reporter to;
    char *target;
    char *hidden;
    bool target_exists;
    names files;
} staging;

// Fails if the target holds what must not be replaced. Call staging_end whatever this returns.
bool staging_begin(const nn_pretrained *model, const char *path, bool is_adapter, staging *stage);

// Each writes a file of this name. The first takes the value over, which is NULL if making it
// failed.
void stage_json(staging *stage, const char *name, json_t *value);
void stage_arrays(staging *stage, const char *name, nn_arrays *arrays);

// Copies the tokenizer's files and the others that go with a model.
void stage_companions(staging *stage, const char *folder);

// Moves the files into place, if asked and if nothing failed, and removes the hidden folder.
nn_status staging_end(staging *stage, bool publish);

#endif
