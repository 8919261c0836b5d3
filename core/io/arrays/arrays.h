// The inside of a set of arrays, and the readers and writers that work on one.
#ifndef IO_ARRAYS_ARRAYS_H
#define IO_ARRAYS_ARRAYS_H

#include "arrays/elements.h"
#include "support/input.h"
#include "support/json.h"
#include "support/keeper.h"
#include "support/names.h"
#include "support/output.h"

typedef struct array_entry {
    nn_array array; // its data is NULL until it is first asked for
    stored_elements stored;
    char type_name[24]; // as the file spells it, if no dtype holds it
} array_entry;

struct nn_arrays {
    reporter to;      // owns its subject
    nn_layer *keeper; // NULL for a set inside another object
    names names;
    array_entry *entries; // one for each name
    size_t entry_capacity;
    input *blocks; // all memory that the entries point into
    size_t block_count;
    size_t block_capacity;
    json_t *metadata;
};

// These make a set that the context does not own. The second takes the file over.
nn_arrays *arrays_create(nn_context *nn, const char *subject);
nn_arrays *arrays_from_input(nn_context *nn, input file, const char *path);
nn_arrays *arrays_read(nn_context *nn, const char *path);

// Whether the content is in a format of arrays.
bool arrays_recognize(const input *file);

// The set takes the block over, also on failure.
bool arrays_adopt(nn_arrays *arrays, input block);
void *arrays_allocate(nn_arrays *arrays, size_t bytes);

// The entry is valid until the next is added. NULL on failure.
array_entry *arrays_append(nn_arrays *arrays, span name, nn_shape shape, stored_elements stored);

const nn_array *arrays_at(nn_arrays *arrays, int32_t index);

// A reader's file lives as long as the set.
bool safetensors_recognize(const input *file);
bool safetensors_read(nn_arrays *arrays, input file);
bool shard_index_read(nn_arrays *arrays, input file, const char *path);
bool npy_read(nn_arrays *arrays, input file, span name);
bool npz_read(nn_arrays *arrays, input file);
bool idx_recognize(const input *file);
bool idx_read(nn_arrays *arrays, input file);

void safetensors_write(nn_arrays *arrays, int32_t first, int32_t end, output *file);
void npy_write(nn_arrays *arrays, output *file);
void npz_write(nn_arrays *arrays, output *file);

// What precedes an array's elements in an npy file.
typedef struct npy_header {
    char data[320];
    size_t bytes;
} npy_header;

bool npy_make_header(const reporter *to, const nn_array *array, npy_header *header);

bool shape_from_json(const json_t *list, nn_shape *shape);
json_t *shape_to_json(nn_shape shape);

#endif
