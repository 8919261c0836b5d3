// Feeding a model from host memory: shuffling, splitting, batching and standardising.
#ifndef NNGRAD_DATA_H
#define NNGRAD_DATA_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// Puts the row numbers in an order that depends only on the seed and the count, on every machine.
NN_API void nn_shuffle_rows(int64_t *rows, int64_t count, uint64_t seed);

// Fills `rows` with 0 to count - 1, shuffled, and returns how many of the first are for training.
// The rest, about `fraction` of all, are for validation. For a fraction strictly between 0 and 1,
// and two rows or more, neither part is empty. Returns -1 on failure.
NN_API int64_t nn_split_rows(nn_context *nn, int64_t *rows, int64_t count, double fraction,
                             uint64_t seed);

// The listed rows of a row-major host array with this shape, as a tensor [count, other sizes...].
NN_API nn_tensor nn_from_rows(nn_context *nn, const void *data, nn_dtype dtype, nn_shape shape,
                              const int64_t *rows, int64_t count);

// (x - mean) / deviation, with both taken over the axes. Each pointer that is not NULL gets that
// statistic, with the axes kept at size 1, for use on other data. The deviation is that of the
// population, and 1 where x is constant.
NN_API nn_tensor nn_zscore(nn_tensor x, nn_axes axes, nn_tensor *mean, nn_tensor *deviation);

// ---- Batches ------------------------------------------------------------------------------------

// Deals out row numbers, a batch at a time, epoch after epoch. The context owns it.
//
//     const int64_t *rows;
//     for (int64_t count; (count = nn_batches_next(batches, &rows)) > 0;)
//         train_on(nn_from_rows(nn, pixels, NN_F32, NN_SHAPE(60000, 784), rows, count), ...);
typedef struct nn_batches nn_batches;

typedef struct nn_batches_options {
    size_t size;
    const int64_t *rows; // the `count` row numbers to deal out; copied. NULL: 0 to count - 1
    uint64_t seed;
    bool shuffle;   // default true: each epoch has its own order, given by the seed and its number
    bool drop_last; // leave out a short last batch
} nn_batches_options;

NN_API void nn_batches_options_init(nn_batches_options *options, size_t size);

// Returns NULL on failure, which every call accepts.
NN_API nn_batches *nn_batches_create(nn_context *nn, int64_t count, int64_t batch_size,
                                     const nn_batches_options *options);

// Points `rows` at the next batch, valid until the next call, and returns its size. Returns 0 once
// at the end of each epoch, and always on a failed context.
NN_API int64_t nn_batches_next(nn_batches *batches, const int64_t **rows);

NN_API int64_t nn_batches_per_epoch(const nn_batches *batches);

// The whole state: the epoch, and how many of its batches have been dealt. Both count from 0.
NN_API int64_t nn_batches_epoch(const nn_batches *batches);
NN_API int64_t nn_batches_position(const nn_batches *batches);
NN_API nn_status nn_batches_seek(nn_batches *batches, int64_t epoch, int64_t position);

NN_API void nn_batches_destroy(nn_batches *batches);

#ifdef __cplusplus
}
#endif

#endif
