// Strided accesses, and the views of a program that change them.
#include "plan/planner.h"

#include <stdlib.h>
#include <string.h>

const axis_order row_major = {{0, 1, 2, 3, 4, 5, 6, 7}};

void access_lay_out(access *self, const nn_shape *shape, axis_order order)
{
    int64_t stride = 1;
    for (int32_t i = shape->rank - 1; i >= 0; i--) {
        int32_t axis = order.axes[i];
        self->strides[axis] = shape->sizes[axis] == 1 ? 0 : stride;
        stride *= shape->sizes[axis];
    }
}

access *access_create(planner *p, nn_dtype dtype, const nn_shape *shape, axis_order order)
{
    buffer *memory = buffer_create(p, shape_count(shape) * (int64_t)nn_dtype_size(dtype));
    memory->element_bytes = (int32_t)nn_dtype_size(dtype);
    access *made = access_copy(p, &(access){.memory = memory, .shift = NN_NONE, .dtype = dtype});
    access_lay_out(made, shape, order);
    return made;
}

access *access_copy(planner *p, const access *original)
{
    access *copy = scratch(p, 1, sizeof *copy);
    *copy = *original;
    return copy;
}

bool access_equal(const access *a, const access *b)
{
    return a == b ||
           (a->memory == b->memory && a->shift == b->shift && a->dtype == b->dtype &&
            a->offset == b->offset && memcmp(a->strides, b->strides, sizeof a->strides) == 0);
}

bool access_is_dense(const access *self, const nn_shape *shape)
{
    access dense = {0};
    access_lay_out(&dense, shape, row_major);
    return memcmp(dense.strides, self->strides, sizeof dense.strides) == 0;
}

// Counts distinct elements.
static int64_t access_element_count(const access *self, const nn_shape *shape)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape->rank; axis++)
        count *= self->strides[axis] ? shape->sizes[axis] : 1;
    return count;
}

bool access_is_full(const access *self, const nn_shape *shape)
{
    return self && self->memory && access_element_count(self, shape) == shape_count(shape);
}

axis_order access_order(const access *self, const nn_shape *shape)
{
    axis_order order = row_major;
    for (int32_t i = 0; i < shape->rank; i++) {
        for (int32_t k = i + 1; k < shape->rank && self->strides[i]; k++) {
            int32_t axis = order.axes[k];
            if (llabs(self->strides[axis]) > llabs(self->strides[order.axes[i]])) {
                order.axes[k] = order.axes[i];
                order.axes[i] = axis;
            }
        }
    }
    return order;
}

axis_order program_order(const program *self)
{
    const access *largest = NULL;
    int64_t most = 0;
    for (int32_t i = 0; i < self->count; i++) {
        const access *place = self->steps[i].place;
        if (self->steps[i].opcode != NN_INSTR_LOAD)
            continue;
        // Of equal loads, the newest is the one whose kernel can take this as its epilogue.
        int64_t count = access_element_count(place, &self->shape);
        if (!largest || count > most ||
            (count == most && place->memory->writer > largest->memory->writer)) {
            largest = place;
            most = count;
        }
    }
    return largest ? access_order(largest, &self->shape) : row_major;
}

// The same steps in a place of their own, so that their accesses can be replaced.
static program program_copy(planner *p, const program *self)
{
    program copy = *self;
    copy.steps = memcpy(scratch(p, self->count, sizeof(step)), self->steps,
                        (size_t)self->count * sizeof(step));
    copy.room = NULL;
    return copy;
}

program program_renumbered(planner *p, const program *self, int32_t first)
{
    program result = program_copy(p, self);
    for (int32_t i = 0; i < result.count; i++)
        if (result.steps[i].opcode == NN_INSTR_YIELD || result.steps[i].opcode == NN_INSTR_RESULT)
            result.steps[i].number.integer += first;
    return result;
}

// NULL if the step has no access.
static access *own_access(planner *p, step *self)
{
    access *copy = self->place ? access_copy(p, self->place) : NULL;
    self->place = copy;
    return copy;
}

program program_permuted(planner *p, const program *self, axis_order order)
{
    if (memcmp(&order, &row_major, (size_t)self->shape.rank * sizeof(int32_t)) == 0)
        return *self;
    program result = program_copy(p, self);
    for (int32_t axis = 0; axis < self->shape.rank; axis++)
        result.shape.sizes[axis] = self->shape.sizes[order.axes[axis]];
    for (int32_t i = 0; i < self->count; i++) {
        access *place = own_access(p, &result.steps[i]);
        for (int32_t axis = 0; place && axis < self->shape.rank; axis++)
            place->strides[axis] = self->steps[i].place->strides[order.axes[axis]];
    }
    return result;
}

// Goes outwards, joining old axes into an evenly spaced run and cutting new ones from it.
static bool restride(const access *old, const nn_shape *from, const nn_shape *to, int64_t *strides)
{
    int32_t old_axis = from->rank;
    int64_t run = 1;
    int64_t stride = 0;
    memset(strides, 0, sizeof old->strides);
    for (int32_t axis = to->rank - 1; axis >= 0; axis--) {
        int64_t size = to->sizes[axis];
        while (run % size != 0) {
            if (from->sizes[--old_axis] == 1)
                continue;
            if (run == 1)
                stride = old->strides[old_axis];
            else if (old->strides[old_axis] != stride * run)
                return false;
            run *= from->sizes[old_axis];
        }
        strides[axis] = size == 1 ? 0 : stride;
        stride *= size;
        run /= size;
    }
    return true;
}

bool program_reshape(planner *p, program *self, const nn_shape *shape)
{
    if (shape_equal(&self->shape, shape))
        return true;
    program result = program_copy(p, self);
    result.shape = *shape;
    for (int32_t i = 0; i < self->count; i++) {
        access *place = own_access(p, &result.steps[i]);
        if (place && !restride(self->steps[i].place, &self->shape, shape, place->strides))
            return false;
    }
    *self = result;
    return true;
}

program program_sliced(planner *p, const program *self, int32_t axis, int64_t start, int64_t count,
                       int64_t stride, int32_t shift)
{
    program result = program_copy(p, self);
    result.shape.sizes[axis] = count;
    for (int32_t i = 0; i < self->count; i++) {
        access *place = own_access(p, &result.steps[i]);
        if (!place)
            continue;
        int64_t old = place->strides[axis];
        place->offset += start * old;
        place->strides[axis] = count == 1 ? 0 : old * stride;
        if (shift != NN_NONE && old != 0)
            place->shift = add_run_scalar(p, (scalar_source){shift, NN_I64, NN_I64, old});
    }
    return result;
}
