// safetensors, the index of shards, npy, npz, IDX, gzip, and every format of pictures.
#include "fuzz.h"

static volatile uint8_t last_byte;

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    nn_arrays *arrays = nn_arrays_parse(nn, data, bytes);
    for (int32_t i = 0; i < nn_arrays_count(arrays); i++) {
        const nn_array *array = nn_arrays_get(arrays, nn_arrays_name(arrays, i));
        if (array && array->bytes)
            last_byte = ((const uint8_t *)array->data)[array->bytes - 1];
    }
    nn_arrays_destroy(arrays);
    return arrays;
}
