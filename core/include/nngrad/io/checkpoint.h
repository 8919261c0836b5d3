// Checkpoints: all that a training run needs to go on as if it had never stopped.
#ifndef NNGRAD_IO_CHECKPOINT_H
#define NNGRAD_IO_CHECKPOINT_H

#include <nngrad/data.h>
#include <nngrad/io/arrays.h>
#include <nngrad/train.h>

#ifdef __cplusplus
extern "C" {
#endif

// A list of the things to save and restore, always with the context's random state. Set up the run
// as usual, list its parts once, load if there is a file, and save between steps:
//
//     nn_checkpoint *checkpoint = nn_checkpoint_create(nn);
//     nn_checkpoint_add_layer(checkpoint, "model", model);
//     nn_checkpoint_add_optimizer(checkpoint, "adam", adam);
//     nn_checkpoint_add_batches(checkpoint, "batches", batches);
typedef struct nn_checkpoint nn_checkpoint;

NN_API nn_checkpoint *nn_checkpoint_create(nn_context *nn);

// Each part needs a name of its own, without dots, and must live as long as the checkpoint is used.
// An optimizer's part also holds which of its variables are frozen: to change that, load first.
NN_API nn_status nn_checkpoint_add_layer(nn_checkpoint *checkpoint, const char *name,
                                         nn_layer *layer);
NN_API nn_status nn_checkpoint_add_optimizer(nn_checkpoint *checkpoint, const char *name,
                                             nn_optimizer *optimizer);
NN_API nn_status nn_checkpoint_add_batches(nn_checkpoint *checkpoint, const char *name,
                                           nn_batches *batches);
NN_API nn_status nn_checkpoint_add_variable(nn_checkpoint *checkpoint, const char *name,
                                            nn_tensor variable);

// Memory of your own, such as a step counter. A save reads it, and a load overwrites it.
NN_API nn_status nn_checkpoint_add_data(nn_checkpoint *checkpoint, const char *name, void *data,
                                        nn_dtype dtype, nn_shape shape);

// Writes a safetensors file, which replaces the old one only once it is whole and on the disk.
NN_API nn_status nn_checkpoint_save(nn_checkpoint *checkpoint, const char *path);

// Restores every part, from any backend's file, or fails and changes nothing. Parts of the file
// that are not listed are passed over.
NN_API nn_status nn_checkpoint_load(nn_checkpoint *checkpoint, const char *path);

// The same through a set of arrays, which may hold other arrays and metadata too.
NN_API nn_status nn_checkpoint_store(nn_checkpoint *checkpoint, nn_arrays *arrays);
NN_API nn_status nn_checkpoint_restore(nn_checkpoint *checkpoint, nn_arrays *arrays);

NN_API void nn_checkpoint_destroy(nn_checkpoint *checkpoint);

#ifdef __cplusplus
}
#endif

#endif
