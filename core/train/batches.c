// Dealing out row numbers, a batch at a time.
#include "base/options.h"
#include "base/table.h"
#include "graph/build.h"
#include "graph/owned.h"

#include <nngrad/data.h>

#include <inttypes.h>

struct nn_batches {
    owned link;
    nn_context *nn;
    nn_batches_options options;
    int64_t count;
    int64_t batch_size;
    int64_t epoch;
    int64_t position;
    int64_t ordered_epoch; // the one that `order` is for, or -1
    int64_t *rows;
    int64_t *order;
};

static const nn_batches_options defaults = {.shuffle = true};

void nn_batches_options_init(nn_batches_options *options, size_t size)
{
    sized_write(options, size, &defaults, sizeof defaults);
}

static void destroy_owned(owned *link)
{
    nn_batches_destroy((nn_batches *)link);
}

nn_batches *nn_batches_create(nn_context *nn, int64_t count, int64_t batch_size,
                              const nn_batches_options *options)
{
    if (count < 0 || batch_size < 1)
        fail(nn, NN_ERROR_ARGUMENT, "batches: cannot deal %" PRId64 " rows in batches of %" PRId64,
             count, batch_size);
    nn_batches *self = nn_failed(nn) ? NULL : heap_allocate(heap_of(nn), 1, sizeof *self);
    if (!self)
        return NULL;
    *self = (nn_batches){.nn = nn,
                         .options = defaults,
                         .count = count,
                         .batch_size = batch_size,
                         .ordered_epoch = -1};
    sized_read(&self->options, sizeof self->options, options);
    owned_add(nn, &self->link, destroy_owned);
    self->rows = heap_allocate(heap_of(nn), (size_t)count, 2 * sizeof *self->rows);
    if (!self->rows) {
        nn_batches_destroy(self);
        return NULL;
    }
    self->order = self->rows + count;
    for (int64_t i = 0; i < count; i++)
        self->rows[i] = self->options.rows ? self->options.rows[i] : i;
    return self;
}

void nn_batches_destroy(nn_batches *batches)
{
    if (!batches)
        return;
    owned_remove(batches->nn, &batches->link);
    heap_free(heap_of(batches->nn), batches->rows);
    heap_free(heap_of(batches->nn), batches);
}

// The order depends on no earlier epoch's, so that seeking costs one shuffle.
static void order_rows(nn_batches *self)
{
    memcpy(self->order, self->rows, (size_t)self->count * sizeof *self->order);
    if (self->options.shuffle) {
        uint64_t seed = hash_mix(hash_mix(1, self->options.seed), (uint64_t)self->epoch);
        nn_shuffle_rows(self->order, self->count, seed);
    }
    self->ordered_epoch = self->epoch;
}

int64_t nn_batches_next(nn_batches *batches, const int64_t **rows)
{
    if (rows)
        *rows = NULL;
    if (!batches || nn_failed(batches->nn))
        return 0;
    if (batches->position == nn_batches_per_epoch(batches)) {
        batches->epoch++;
        batches->position = 0;
        return 0;
    }
    if (batches->ordered_epoch != batches->epoch)
        order_rows(batches);
    int64_t first = batches->position++ * batches->batch_size;
    if (rows)
        *rows = batches->order + first;
    int64_t left = batches->count - first;
    return left < batches->batch_size ? left : batches->batch_size;
}

int64_t nn_batches_per_epoch(const nn_batches *batches)
{
    if (!batches)
        return 0;
    bool has_short = batches->count % batches->batch_size != 0 && !batches->options.drop_last;
    return batches->count / batches->batch_size + has_short;
}

int64_t nn_batches_epoch(const nn_batches *batches)
{
    return batches ? batches->epoch : 0;
}

int64_t nn_batches_position(const nn_batches *batches)
{
    return batches ? batches->position : 0;
}

nn_status nn_batches_seek(nn_batches *batches, int64_t epoch, int64_t position)
{
    if (!batches)
        return NN_ERROR_ARGUMENT;
    int64_t last = nn_batches_per_epoch(batches);
    if (epoch < 0 || epoch == INT64_MAX || position < 0 || position > last)
        fail(batches->nn, NN_ERROR_ARGUMENT,
             "batches_seek: there is no batch %" PRId64 " of epoch %" PRId64
             ": an epoch has %" PRId64,
             position, epoch, last);
    if (nn_failed(batches->nn))
        return nn_error_code(batches->nn);
    batches->epoch = epoch;
    batches->position = position;
    return NN_OK;
}
