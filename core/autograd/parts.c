// The gradients of many small parts of one tensor, joined into one term.
//
// The rule of a slice or a gather gives a gradient as large as the whole tensor, so a loop over the
// parts would take quadratic time. Here their gradients are laid side by side, and scattered once.
#include "autograd/parts.h"

#include "ops/definitions.h"

enum {
    LEAST_RATIO = 4, // of the whole to a part
    // The gradients of fewer slices are maps, which fuse. Those of gathers are scatters anyway.
    LEAST_SLICES = 9,
    LEAST_GATHERS = 2
};

typedef struct part {
    node *reader;
    node *gradient; // with a reference
} part;

typedef struct part_set {
    int32_t count;
    int32_t taken;
    int64_t length;  // of those that are held, along the axis
    LIST(part) held; // the newest first
} part_set;

static int32_t axis_of(const node *reader)
{
    return (int32_t)reader->attributes[0].integer;
}

static int64_t length_of(const node *subject, int32_t axis)
{
    return subject->type.shape.sizes[axis];
}

int64_t known_shift(const node *view)
{
    if (view->input_count == 1)
        return 0;
    return view->inputs[1]->op == &op_scalar ? view->inputs[1]->attributes[0].integer : NN_NONE;
}

bool is_small_part(const node *reader)
{
    if ((reader->op != &op_slice && reader->op != &op_gather) || node_is_empty(reader))
        return false;
    bool is_known = reader->op == &op_gather || known_shift(reader) != NN_NONE;
    int64_t whole = length_of(reader->inputs[0], axis_of(reader));
    return is_known && whole <= INT32_MAX &&
           LEAST_RATIO * length_of(reader, axis_of(reader)) <= whole;
}

static uint64_t key_of(const node *reader, int32_t whole)
{
    uint64_t axis = (uint64_t)whole * NN_MAX_RANK + (uint64_t)axis_of(reader);
    return 2 * axis + (reader->op == &op_gather);
}

static part_set *set_of(const part_sets *self, const node *reader, int32_t whole)
{
    int32_t position = table_get(&self->positions, key_of(reader, whole));
    return position == NN_NONE ? NULL : &self->sets.items[position];
}

bool parts_count(nn_context *nn, part_sets *self, const node *reader, int32_t whole)
{
    part_set *set = set_of(self, reader, whole);
    if (set)
        set->count++;
    return set ||
           (LIST_PUSH(&nn->memory, self->sets, (part_set){.count = 1}) &&
            table_set(&nn->memory, &self->positions, key_of(reader, whole), self->sets.count - 1));
}

// ---- Joining ------------------------------------------------------------------------------------

node *index_line(node *indices, int32_t axis)
{
    node *line = indices->op == &op_broadcast ? indices->inputs[0] : indices;
    return shape_count(&line->type.shape) == length_of(indices, axis) &&
                   length_of(line, axis) == length_of(indices, axis)
               ? line
               : NULL;
}

static int64_t start_of(const node *slice)
{
    return slice->attributes[1].integer + known_shift(slice);
}

// NN_NO_TENSOR if the slices are the whole, in order. Their starts stay data, as in the slices.
static nn_tensor slice_indices(nn_context *nn, const part_set *set, int32_t axis)
{
    const node *whole = set->held.items[0].reader->inputs[0];
    int32_t *places = heap_allocate(&nn->memory, (size_t)set->length, sizeof *places);
    bool is_whole = set->length == length_of(whole, axis);
    for (int32_t i = 0, *next = places; places && i < set->held.count; i++) {
        const node *slice = set->held.items[i].reader;
        for (int64_t k = 0; k < length_of(slice, axis); k++, next++) {
            *next = (int32_t)(start_of(slice) + k * slice->attributes[2].integer);
            is_whole = is_whole && *next == next - places;
        }
    }
    nn_shape line = shape_along(whole->type.shape.rank, axis, set->length);
    nn_tensor indices = is_whole ? NN_NO_TENSOR : nn_from_i32(nn, places, line);
    heap_free(&nn->memory, places);
    return indices;
}

static nn_tensor gather_indices(nn_context *nn, const part_set *set, int32_t axis, nn_tensor *room)
{
    bool are_lines = true;
    for (int32_t i = 0; i < set->held.count; i++)
        are_lines = are_lines && index_line(set->held.items[i].reader->inputs[1], axis);
    for (int32_t i = 0; i < set->held.count; i++) {
        node *indices = set->held.items[i].reader->inputs[1];
        room[i] = handle_of(nn, are_lines ? index_line(indices, axis) : indices);
    }
    return nn_concat(room, set->held.count, axis);
}

// The oldest first, unless the loop went backwards through the tensor.
static void put_in_order(part_set *set)
{
    part *first = set->held.items;
    part *last = first + set->held.count - 1;
    if (first->reader->op == &op_slice && start_of(first->reader) < start_of(last->reader))
        return;
    for (; first < last; first++, last--) {
        part swapped = *first;
        *first = *last;
        *last = swapped;
    }
}

static nn_tensor joined(nn_context *nn, part_set *set)
{
    const node *reader = set->held.items[0].reader;
    int32_t axis = axis_of(reader);
    nn_tensor *room = heap_allocate(&nn->memory, (size_t)set->held.count, sizeof *room);
    if (!room)
        return invalid_tensor(nn);
    put_in_order(set);
    for (int32_t i = 0; i < set->held.count; i++)
        room[i] = handle_of(nn, set->held.items[i].gradient);
    nn_tensor values = nn_concat(room, set->held.count, axis);
    nn_tensor indices = reader->op == &op_slice ? slice_indices(nn, set, axis)
                                                : gather_indices(nn, set, axis, room);
    heap_free(&nn->memory, room);
    if (!is_given(indices) || !is_usable(nn))
        return values;
    return scattered(constant_full(nn, reader->inputs[0]->type, 0), axis,
                     expanded(indices, type_of(values).shape), values, true);
}

static void let_go(nn_context *nn, part_set *set)
{
    while (set->held.count > 0)
        node_release(nn, set->held.items[--set->held.count].gradient);
    set->length = 0;
}

bool parts_take(nn_context *nn, part_sets *self, node *reader, int32_t whole, node *gradient,
                nn_tensor *term)
{
    part_set *set = set_of(self, reader, whole);
    if (set->count < (reader->op == &op_slice ? LEAST_SLICES : LEAST_GATHERS))
        return false;
    int32_t axis = axis_of(reader);
    if (gradient && LIST_PUSH(&nn->memory, set->held, ((part){reader, gradient}))) {
        node_retain(gradient);
        set->length += length_of(reader, axis);
    }
    // Once the parts are as large as the whole, a term costs no more than they do.
    bool is_due = ++set->taken == set->count || set->length >= length_of(reader->inputs[0], axis);
    if (is_due && set->held.count > 0) {
        *term = joined(nn, set);
        let_go(nn, set);
    }
    return true;
}

void parts_free(nn_context *nn, part_sets *self)
{
    for (int32_t i = 0; i < self->sets.count; i++) {
        let_go(nn, &self->sets.items[i]);
        LIST_FREE(&nn->memory, self->sets.items[i].held);
    }
    LIST_FREE(&nn->memory, self->sets);
    table_free(&nn->memory, &self->positions);
}
