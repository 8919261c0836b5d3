// Averaging gradients over a group. They travel in a few large buckets, and each bucket is on its
// way while the next is still being copied from the device.
#include "train/group.h"

#include <nngrad/ops.h>

// Large enough that latency is lost in the transfer, and below every device's binding limit.
#define BUCKET_BYTES ((int64_t)16 << 20)

// Neighbouring gradients of one dtype, flattened and joined.
typedef struct bucket {
    int32_t first, end; // among those that travel
    nn_dtype dtype;
    int64_t count;
    size_t offset; // in the staging memory
} bucket;

typedef struct exchange {
    nn_group *group;
    const nn_tensor *variables;
    nn_tensor *gradients;
    double *holders;    // by variable: how many members have a gradient
    int32_t *travelers; // the variables that any member has one for
    nn_tensor *parts;   // room for one bucket's gradients
    bucket *buckets;
    nn_tensor *packed; // by bucket
    int32_t bucket_count;
} exchange;

static size_t bucket_bytes(const bucket *self)
{
    return (size_t)self->count * nn_dtype_size(self->dtype);
}

static void fill_buckets(exchange *self, int32_t count)
{
    bucket *last = NULL;
    size_t end = 0;
    for (int32_t i = 0, traveling = 0; i < count; i++) {
        int64_t elements = nn_element_count(self->variables[i]);
        if (self->holders[i] == 0 || elements == 0)
            continue;
        nn_dtype dtype = nn_dtype_of(self->variables[i]) == NN_F64 ? NN_F64 : NN_F32;
        if (!last || last->dtype != dtype ||
            (last->count + elements) * (int64_t)nn_dtype_size(dtype) > BUCKET_BYTES) {
            last = &self->buckets[self->bucket_count++];
            *last = (bucket){traveling, traveling, dtype, 0, (end + 63) / 64 * 64};
        }
        self->travelers[traveling++] = i;
        last->end = traveling;
        last->count += elements;
        end = last->offset + bucket_bytes(last);
    }
    reserve_staging(self->group, end);
}

// This member's terms of the weighted mean.
static nn_tensor pack(exchange *self, const bucket *one)
{
    const nn_group *group = self->group;
    for (int32_t i = one->first; i < one->end; i++) {
        nn_tensor gradient = self->gradients[self->travelers[i]];
        nn_shape flat = NN_SHAPE(nn_element_count(self->variables[self->travelers[i]]));
        self->parts[i] = is_given(gradient) && group->weight > 0
                             ? nn_mul_scalar(nn_cast(nn_reshape(gradient, flat), one->dtype),
                                             group->weight / group->total_weight)
                             : nn_zeros(group->nn, one->dtype, flat);
    }
    return nn_concat(self->parts + one->first, one->end - one->first, 0);
}

static void unpack(exchange *self, const bucket *one)
{
    nn_group *group = self->group;
    if (!transported(group, group->transport.wait(group->transport.user)))
        return;
    nn_tensor mean = nn_from_data(group->nn, (char *)group->staging + one->offset, one->dtype,
                                  NN_SHAPE(one->count));
    int64_t start = 0;
    for (int32_t i = one->first; i < one->end; i++) {
        nn_tensor variable = self->variables[self->travelers[i]];
        int64_t stop = start + nn_element_count(variable);
        self->gradients[self->travelers[i]] =
            nn_reshape(nn_slice(mean, 0, start, stop, 1), nn_shape_of(variable));
        start = stop;
    }
}

static void send_buckets(exchange *self)
{
    nn_group *group = self->group;
    int32_t arrived = 0;
    for (int32_t i = 0; i < self->bucket_count && !group->broken; i++) {
        const bucket *one = &self->buckets[i];
        void *numbers = (char *)group->staging + one->offset;
        nn_to_data(self->packed[i], numbers, bucket_bytes(one));
        if (i - arrived == NN_TRANSPORT_SUMS)
            unpack(self, &self->buckets[arrived++]);
        if (!group->broken)
            transported(group, group->transport.start_sum(group->transport.user, numbers,
                                                          one->dtype, one->count));
    }
    while (arrived < self->bucket_count && !group->broken)
        unpack(self, &self->buckets[arrived++]);
}

static void exchange_gradients(exchange *self, int32_t count)
{
    nn_group *group = self->group;
    for (int32_t i = 0; i < count; i++)
        self->holders[i] = is_given(self->gradients[i]) && group->weight > 0;
    if (!sum_now(group, self->holders, count))
        return;
    fill_buckets(self, count);
    for (int32_t i = 0; i < self->bucket_count; i++)
        self->packed[i] = pack(self, &self->buckets[i]);
    nn_evaluate(group->nn, self->packed, self->bucket_count);
    if (!roll_call(group, "their gradients", (uint64_t)self->bucket_count))
        return;
    send_buckets(self);
    roll_call(group, "their gradients", 0); // a bad index comes to light only with the copies
}

void average_gradients(void *group, const nn_tensor *variables, nn_tensor *gradients, int32_t count)
{
    exchange self = {.group = group, .variables = variables, .gradients = gradients};
    nn_context *nn = self.group->nn;
    if (is_tracing(nn)) {
        fail(nn, NN_ERROR_STATE,
             "a group cannot exchange gradients inside a compiled step; compile "
             "the accumulation and the update apart");
        return;
    }
    heap *memory = heap_of(nn);
    self.holders = heap_allocate(memory, (size_t)count, sizeof *self.holders);
    self.travelers = heap_allocate(memory, (size_t)count, sizeof *self.travelers);
    self.buckets = heap_allocate(memory, (size_t)count, sizeof *self.buckets);
    self.parts = heap_allocate(memory, (size_t)count, sizeof *self.parts);
    self.packed = heap_allocate(memory, (size_t)count, sizeof *self.packed);
    uint64_t signature = 0;
    for (int32_t i = 0; i < count; i++)
        signature = hash_type(signature, variables[i]);
    if (roll_call(self.group, "the variables that they train, or the calls that they make",
                  signature))
        exchange_gradients(&self, count);
    void *blocks[] = {self.holders, self.travelers, self.buckets, self.parts, self.packed};
    for (int32_t i = 0; i < COUNT_OF(blocks); i++)
        heap_free(memory, blocks[i]);
}
