// The inside of a set of arrays, and the readers and writers that work on one.
#ifndef IO_ARRAYS_ARRAYS_H
#define IO_ARRAYS_ARRAYS_H

#include "arrays/elements.h"
#include "support/input.h"
#include "support/names.h"
#include "support/output.h"

#include <jansson.h>

typedef struct array_entry {
    nn_array array; // its data is NULL until it is first asked for
    stored_elements stored;
    char type_name[24]; // as the file spells it, if no dtype holds it
} array_entry;

struct nn_arrays {
    reporter to; // owns its subject
    names names;
    array_entry *entries; // one for each name
    size_t entry_capacity;
    input *blocks; // all memory that the entries point into
    size_t block_count;
    size_t block_capacity;
    json_t *metadata;
};

nn_arrays *arrays_create(nn_context *nn, const char *subject);

// Adds the arrays of a file in any format. `path` is NULL for memory. The set takes the file over.
bool arrays_load(nn_arrays *arrays, input file, const char *path);

// Whether the content is in one of those formats.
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

// NULL on failure. `what` names the text in the message.
json_t *parse_json(const reporter *to, span text, const char *what);
bool shape_from_json(const json_t *list, nn_shape *shape);
json_t *shape_to_json(nn_shape shape);

#endif
