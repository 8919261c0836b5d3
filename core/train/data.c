// Rows in host memory: shuffling, splitting, uploading and standardising them.
#include "base/table.h"
#include "graph/owned.h"
#include "ops/pointwise.h"

#include <nngrad/data.h>

#include <inttypes.h>
#include <string.h>

void nn_shuffle_rows(int64_t *rows, int64_t count, uint64_t seed)
{
    uint64_t state = next_random(&seed);
    for (int64_t left = count; rows && left > 1; left--) {
        int64_t chosen = (int64_t)(next_random(&state) % (uint64_t)left);
        int64_t row = rows[chosen];
        rows[chosen] = rows[left - 1];
        rows[left - 1] = row;
    }
}

int64_t nn_split_rows(nn_context *nn, int64_t *rows, int64_t count, double fraction, uint64_t seed)
{
    if (count < 0 || (count > 0 && !rows))
        fail(nn, NN_ERROR_ARGUMENT, "split_rows: needs room for %" PRId64 " rows", count);
    else if (!(fraction >= 0 && fraction <= 1))
        fail(nn, NN_ERROR_ARGUMENT, "split_rows: the fraction %g is not in [0, 1]", fraction);
    if (nn_failed(nn))
        return -1;
    for (int64_t i = 0; rows && i < count; i++)
        rows[i] = i;
    nn_shuffle_rows(rows, count, seed);
    int64_t held_out = llround(fraction * (double)count);
    if (fraction > 0 && fraction < 1)
        held_out = count < 2 ? 0 : clamp_integer(held_out, 1, count - 1);
    return count - held_out;
}

nn_tensor nn_from_rows(nn_context *nn, const void *data, nn_dtype dtype, nn_shape shape,
                       const int64_t *rows, int64_t count)
{
    call c = call_begin(nn, "from_rows");
    tensor_type type = {dtype, shape};
    if (nn_failed(nn) || !check_new_type(nn, &type) || !check_rank(nn, "the array", &shape, 1))
        return call_abandon(c);
    type.shape.sizes[0] = count;
    if (!check_new_type(nn, &type))
        return call_abandon(c);
    if (count > 0 && (!data || !rows))
        return call_fail(c, NN_ERROR_ARGUMENT, "the array or the list of rows is NULL");
    for (int64_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] >= shape.sizes[0])
            return call_fail(c, NN_ERROR_INDEX, "row %" PRId64 " is not in an array %s", rows[i],
                             shape_text(shape).text);
    size_t row_bytes = (size_t)sizes_product(&shape, 1, shape.rank) * nn_dtype_size(dtype);
    char *batch = heap_allocate(heap_of(nn), (size_t)count * row_bytes, 1);
    for (int64_t i = 0; batch && i < count; i++)
        memcpy(batch + i * row_bytes, (const char *)data + rows[i] * row_bytes, row_bytes);
    nn_tensor result = nn_from_data(nn, batch, dtype, type.shape);
    heap_free(heap_of(nn), batch);
    return call_return(c, result);
}

nn_tensor nn_zscore(nn_tensor x, nn_axes axes, nn_tensor *mean, nn_tensor *deviation)
{
    call c = call_begin(x.context, "zscore");
    x = node_of(c.nn, x) ? as_floats(x) : x;
    // Rounding in the mean can give a constant a tiny variance, so its range decides.
    nn_tensor largest = nn_max(x, axes, true);
    nn_tensor is_constant = nn_equal(largest, nn_min(x, axes, true));
    nn_tensor centre = nn_where(is_constant, largest, nn_mean(x, axes, true));
    nn_tensor spread = nn_sqrt(replaced(nn_variance(x, axes, 0, true), is_constant, 1));
    nn_tensor results[] = {nn_div(nn_sub(x, centre), spread), mean ? centre : NN_NO_TENSOR,
                           deviation ? spread : NN_NO_TENSOR};
    call_return_all(c, results, COUNT_OF(results));
    if (mean)
        *mean = results[1];
    if (deviation)
        *deviation = results[2];
    return results[0];
}
