// A loop whose gradient keeps about sqrt(n) states: an outer loop over blocks of trips, around an
// inner one that is marked as by nn_recompute.
#include "autograd/loops/loop.h"

#include "ops/pointwise.h"

// Whole blocks are made of the groups of trips that the planner unrolls.
enum { BLOCK_MULTIPLE = 16 };

typedef struct blocking {
    int64_t length;
    int64_t count;
} blocking;

static blocking blocking_of(int64_t steps)
{
    int64_t length = (int64_t)ceil(sqrt((double)steps));
    if (length > BLOCK_MULTIPLE)
        length -= length % BLOCK_MULTIPLE;
    return (blocking){length, (steps + length - 1) / length};
}

// i32. A count beyond the steps is a fault, as an index would be.
static nn_tensor checked_count(nn_tensor count, int64_t steps)
{
    nn_tensor zeros = constant_full(count.context, (tensor_type){NN_I32, NN_SHAPE(steps + 1)}, 0);
    return nn_add(nn_cast(count, NN_I32), gathered(zeros, 0, reshaped(count, NN_SHAPE(1))));
}

// i32 [blocks]: the trips of each.
static nn_tensor block_counts(const loop_draft *whole, blocking blocks)
{
    nn_context *nn = whole->nn;
    nn_tensor count = is_given(whole->count)
                          ? checked_count(whole->count, whole->steps)
                          : add_literal(nn, NN_I32, integer(whole->steps), false);
    nn_tensor starts = times(positions(nn, NN_SHAPE(blocks.count)), (double)blocks.length);
    return clipped(nn_sub(count, starts), 0, (double)blocks.length);
}

// [steps, ...] as [blocks, the elements of a block].
static nn_tensor in_blocks(nn_tensor rows, blocking blocks)
{
    nn_tensor padded = placed(rows, 0, 0, blocks.count * blocks.length);
    return reshaped(padded, NN_SHAPE(blocks.count, nn_element_count(padded) / blocks.count));
}

static nn_tensor total(nn_tensor counts)
{
    return reshaped(reduced(nn_cast(counts, NN_I32), NN_REDUCE_SUM, 1), NN_SCALAR_SHAPE);
}

// Makes the draft that of one block, whose inputs are the outer loop's parameters.
static void enter_block(loop_draft *self, loop_draft *outer, blocking blocks)
{
    nn_tensor counts = block_counts(self, blocks);
    if (is_given(self->count))
        outer->count = total(is_above(counts, 0));
    for (int32_t i = 0; i < self->rows.count; i++)
        add_row(outer, in_blocks(self->rows.items[i].outer, blocks));
    self->count = add_row(outer, counts);
    self->steps = blocks.length;
    for (int32_t i = 0; i < self->states.count; i++)
        self->states.items[i].outer = add_state(outer, self->states.items[i].outer);
    for (int32_t i = 0; i < self->rows.count && is_usable(self->nn); i++) {
        loop_link *link = &self->rows.items[i];
        nn_shape block = shape_with_size(type_of(link->outer).shape, 0, blocks.length);
        link->outer = reshaped(outer->rows.items[i].inner, block);
    }
}

// The outer loop's outputs are the block's, and last the trips that it made.
static void leave_block(const loop_draft *self, loop_draft *outer)
{
    for (int32_t i = 0; i < outer->states.count; i++)
        outer->states.items[i].next = self->states.items[i].outer;
    for (int32_t i = 0; i < self->outputs.count; i++) {
        nn_tensor rows = self->outputs.items[i].outer;
        nn_tensor line = reshaped(rows, NN_SHAPE(nn_element_count(rows)));
        add_link(outer, &outer->outputs, (loop_link){.inner = line});
    }
    add_link(outer, &outer->outputs, (loop_link){.inner = self->trips});
    if (is_given(self->stop) && is_usable(self->nn))
        outer->stop = is_above(total(self->outputs.items[self->outputs.count - 1].outer), 0);
}

static void take_results(loop_draft *self, const loop_draft *outer, int64_t steps)
{
    for (int32_t i = 0; i < self->states.count; i++)
        self->states.items[i].outer = outer->states.items[i].outer;
    for (int32_t i = 0; i < self->outputs.count; i++) {
        loop_link *link = &self->outputs.items[i];
        nn_shape padded = stacked_type(type_of(link->inner), outer->steps * self->steps).shape;
        link->outer = sliced(reshaped(outer->outputs.items[i].outer, padded), 0, 0, steps);
    }
    self->trips = total(outer->outputs.items[self->outputs.count].outer);
}

void add_checkpointed_loop(loop_draft *self, node_test is_inside, void *user)
{
    nn_context *nn = self->nn;
    int64_t steps = self->steps;
    if (steps < 2 || !is_usable(nn)) {
        add_loop(self, is_inside, user);
        return;
    }
    blocking blocks = blocking_of(steps);
    loop_draft outer = {.nn = nn, .steps = blocks.count, .reverse = self->reverse};
    int64_t began = nn->node_serial;
    enter_block(self, &outer, blocks);
    if (is_given(self->stop))
        add_link(self, &self->outputs, (loop_link){.inner = self->stop});
    nn->recompute_depth++;
    add_loop(self, is_inside, user);
    nn->recompute_depth--;
    leave_block(self, &outer);
    add_loop(&outer, is_built_since, &began);
    if (is_usable(nn))
        take_results(self, &outer, steps);
    if (is_given(self->stop) && is_usable(nn))
        self->outputs.count--;
    loop_draft_free(&outer);
}
