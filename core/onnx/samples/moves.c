// Moving the samples among the axes of a tensor, and spreading one that has none over them.
#include "onnx/samples/samples.h"

nn_shape for_samples(const use *u, nn_shape shape, int32_t axis)
{
    shape.sizes[axis] = shape.sizes[axis] / u->declared * u->samples;
    return shape;
}

nn_shape around(nn_shape shape, placing at, int64_t count)
{
    int64_t outer = shape.sizes[at.axis] / (count * at.inner);
    return NN_SHAPE(sizes_product(&shape, 0, at.axis) * outer, count,
                    at.inner * sizes_product(&shape, at.axis + 1, shape.rank));
}

nn_tensor samples_first(const use *u, const value *held)
{
    nn_shape parts = around(nn_shape_of(held->tensor), held->samples, u->samples);
    return nn_flatten(nn_transpose(nn_reshape(held->tensor, parts), 0, 1), 1, 2);
}

void move_samples(const use *u, int32_t slot_number, placing to)
{
    value *held = &u->values[slot_number];
    if (held->samples.axis == to.axis && held->samples.inner == to.inner)
        return;
    use declared = as_declared(u);
    nn_shape shape = for_samples(u, shape_at(&declared, slot_number), to.axis);
    nn_shape parts = around(shape, to, u->samples);
    nn_tensor x =
        nn_reshape(samples_first(u, held), NN_SHAPE(u->samples, parts.sizes[0], parts.sizes[2]));
    held->tensor = nn_reshape(nn_transpose(x, 0, 1), shape);
    held->samples = to;
}

void spread(const use *u, int32_t input_index, placing at, bool broadcasts)
{
    value *held = value_of(u, input_index);
    if (held->plain)
        return; // it is an earlier input too
    nn_shape shape = input_shape(u, input_index);
    nn_shape parts = around(shape, at, u->declared);
    int64_t stride = is_same_for_all(u, input_index, at) ? 0 : counting_step(u, input_index, at);
    nn_tensor all = nn_reshape(operand(u, input_index), parts);
    nn_tensor x = nn_slice(all, 1, 0, 1, 1);
    if (stride != 0)
        x = nn_add(x, nn_mul(nn_sub(nn_slice(all, 1, 1, 2, 1), x),
                             with_trailing_ones(counting(u->nn, u->samples), 1)));
    bool stays_single = broadcasts && stride == 0 && shape.sizes[at.axis] == u->declared;
    parts.sizes[1] = stays_single ? 1 : u->samples;
    shape.sizes[at.axis] = shape.sizes[at.axis] / u->declared * parts.sizes[1];
    *held = (value){.tensor = nn_reshape(nn_broadcast(x, parts), shape),
                    .stride = stride,
                    .plain = region_copy(u->memory, held, 1, sizeof *held)};
}

void take_back_spread(value *held)
{
    if (held->plain)
        *held = *held->plain;
}
