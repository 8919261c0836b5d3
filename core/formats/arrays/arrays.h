// The inside of a set of arrays, and the readers and writers that work on one.
#ifndef FORMATS_ARRAYS_ARRAYS_H
#define FORMATS_ARRAYS_ARRAYS_H

#include "formats/arrays/elements.h"
#include "formats/support/json.h"
#include "formats/support/names.h"
#include "formats/support/object.h"
#include "formats/support/output.h"
#include "formats/support/spool.h"

typedef struct array_entry {
    nn_array array; // its data is NULL until it is first asked for
    stored_elements stored;
    char type_name[24]; // as the file spells it, if no dtype holds it
} array_entry;

typedef struct array_store {
    spool bytes;
    struct array_store *next;
} array_store;

struct nn_arrays {
    reporter to; // owns its subject
    names names;
    array_entry *entries; // one for each name
    size_t entry_capacity;
    array_store *stores; // all bytes that the entries point into
    json_t *metadata;
};

// These make a set that the context does not own. The second maps its file. The third takes its
// file over, and reads no elements into memory before they are asked for.
nn_arrays *arrays_create(nn_context *nn, const char *subject);
nn_arrays *arrays_read(nn_context *nn, const char *path);
nn_arrays *arrays_from_spool(nn_context *nn, spool file, const char *path);

// Whether the content is in a format of arrays. Any ZIP archive is taken for an npz file.
bool arrays_recognize(const spool *file);

// The set takes the bytes over, also on failure, and gives a spool that lives as long as it does.
spool *arrays_keep(nn_arrays *arrays, spool bytes);

// The entry is valid until the next is added. NULL on failure.
array_entry *arrays_append(nn_arrays *arrays, span name, nn_shape shape, stored_elements stored);

// The first gives the elements in memory. The second leaves them where they are, but row-major,
// for elements_view. NULL on failure.
const nn_array *arrays_at(nn_arrays *arrays, int32_t index);
const array_entry *arrays_rows_at(nn_arrays *arrays, int32_t index);

// A reader's file lives as long as the set.
bool safetensors_recognize(const spool *file);
bool safetensors_read(nn_arrays *arrays, spool *file);
bool shard_index_read(nn_arrays *arrays, const spool *file, const char *path);
bool npy_read(nn_arrays *arrays, spool *file, size_t begin, size_t end, span name);
bool npz_read(nn_arrays *arrays, spool *file);
bool idx_recognize(const spool *file);
bool idx_read(nn_arrays *arrays, spool *file);

// These bytes of a file as JSON. NULL on failure. `what` names them in the message.
json_t *read_json(const reporter *to, const spool *file, size_t offset, size_t bytes,
                  const char *what);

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
