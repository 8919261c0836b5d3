// Named arrays in host memory, and their files: safetensors, npy, npz, IDX and pictures.
#ifndef NNGRAD_IO_ARRAYS_H
#define NNGRAD_IO_ARRAYS_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// Row-major elements in the host's byte order, aligned for their dtype.
typedef struct nn_array {
    const char *name;
    const void *data;
    size_t bytes;
    nn_shape shape;
    nn_dtype dtype;
    bool text; // a NumPy array of strings: u8, each a zero-terminated UTF-8 run of the last axis
} nn_array;

// Arrays in the order of their file, and text metadata.
typedef struct nn_arrays nn_arrays;

// ---- Reading ------------------------------------------------------------------------------------

// The content tells the format, and may be gzipped. The index of a sharded safetensors model gives
// the arrays of all its shards. An npy or IDX file gives one array named "array", and a picture one
// named "image": [channels, height, width], upright, with one channel if every pixel is grey and
// else three. Its levels run from 0 to 255: u8, or f32 if it is deeper and they have fractions.
// Pictures are PNG, JPEG, WebP, TIFF, BMP or GIF. A plain file is mapped, so it must not be cut
// while the set lives. Returns NULL on failure.
NN_API nn_arrays *nn_arrays_read(nn_context *nn, const char *path);

// The same from memory, which must outlive the set. It never opens a file.
NN_API nn_arrays *nn_arrays_parse(nn_context *nn, const void *data, size_t bytes);

NN_API int32_t nn_arrays_count(const nn_arrays *arrays);
NN_API const char *nn_arrays_name(const nn_arrays *arrays, int32_t index); // NULL if out of range
NN_API bool nn_arrays_has(const nn_arrays *arrays, const char *name);

// The array of this name, or for NULL the only one; valid until the set is changed or destroyed.
// i8, i16 and u16 elements become i32, and u32 and u64 become i64. Fails, and returns NULL, if
// there is no such array or no dtype holds its elements.
NN_API const nn_array *nn_arrays_get(nn_arrays *arrays, const char *name);

// A copy of that array on the device.
NN_API nn_tensor nn_arrays_tensor(nn_arrays *arrays, const char *name);

// NULL, and no failure, if there is no such key.
NN_API const char *nn_arrays_metadata(const nn_arrays *arrays, const char *key);

// ---- Writing ------------------------------------------------------------------------------------

NN_API nn_arrays *nn_arrays_create(nn_context *nn);

// Each copies its arguments. A name can be added once.
NN_API nn_status nn_arrays_add(nn_arrays *arrays, const char *name, nn_tensor x);
NN_API nn_status nn_arrays_add_data(nn_arrays *arrays, const char *name, const void *data,
                                    nn_dtype dtype, nn_shape shape);
NN_API nn_status nn_arrays_set_metadata(nn_arrays *arrays, const char *key, const char *value);

// Writes npy or npz if the path ends so, and else safetensors, which alone keeps the metadata. Like
// every file of this library, it replaces the old one only once it is whole and on the disk.
NN_API nn_status nn_arrays_write(nn_arrays *arrays, const char *path);

// For the path "model.safetensors", writes "model-00001-of-0000N.safetensors" and so on, each with
// at most `shard_bytes` of elements or else one array, and "model.safetensors.index.json".
NN_API nn_status nn_arrays_write_sharded(nn_arrays *arrays, const char *path, int64_t shard_bytes);

NN_API void nn_arrays_destroy(nn_arrays *arrays);

// ---- Files of one array -------------------------------------------------------------------------

NN_API nn_tensor nn_load_tensor(nn_context *nn, const char *path);
NN_API nn_status nn_save_tensor(nn_tensor x, const char *path);

// Fails now if a file could not be written there later. Leaves nothing behind.
NN_API nn_status nn_check_writable(nn_context *nn, const char *path);

#ifdef __cplusplus
}
#endif

#endif
