// Running a node on one sample at a time, and putting the results of a model together.
#include "onnx/samples/samples.h"

static const value *each_of(const use *u, int32_t slot_number)
{
    value *held = &u->values[slot_number];
    if (held->each || !holds_samples(held))
        return held->each;
    use declared = as_declared(u);
    value *each = region_allocate(u->memory, (size_t)u->samples, sizeof *each);
    nn_tensor *parts = region_allocate(u->memory, (size_t)u->samples, sizeof *parts);
    if (!each || !parts)
        return NULL;
    nn_split(samples_first(u, held), 0, NULL, (int32_t)u->samples, parts);
    for (int64_t i = 0; i < u->samples; i++)
        each[i].tensor = nn_reshape(parts[i], shape_at(&declared, slot_number));
    return held->each = each;
}

// The samples' tensors along a new first axis, or NN_NO_TENSOR if their shapes differ.
static nn_tensor stacked(const use *u, value *each)
{
    nn_tensor *parts = region_allocate(u->memory, (size_t)u->samples, sizeof *parts);
    use among = *u;
    among.values = each;
    for (int32_t i = 0; parts && i < u->samples; i++) {
        if (!each[i].host && !each[i].tensor.context)
            return NN_NO_TENSOR;
        parts[i] = tensor_at(&among, i);
        if (!shapes_equal(nn_shape_of(parts[i]), nn_shape_of(parts[0])))
            return NN_NO_TENSOR;
    }
    return nn_stack(parts, (int32_t)u->samples, 0);
}

// What is on the host stays apart, as shapes are.
static value joined(const use *u, value *each)
{
    value result = {.each = each};
    if (each[0].host || !each[0].tensor.context || nn_rank(each[0].tensor) == 0 ||
        nn_rank(each[0].tensor) == NN_MAX_RANK || nn_element_count(each[0].tensor) == 0)
        return result;
    nn_tensor all = stacked(u, each);
    if (all.context) {
        result.tensor = nn_flatten(all, 0, 1);
        result.samples = (placing){0, nn_size(each[0].tensor, 0)};
    }
    return result;
}

void run_apart(const use *u)
{
    const step *current = u->step;
    size_t count = (size_t)u->samples;
    value *whole = region_allocate(u->memory, (size_t)current->input_count, sizeof *whole);
    value *results =
        region_allocate(u->memory, count * (size_t)current->output_count, sizeof *results);
    if (!whole || !results)
        return;
    for (int32_t i = 0; i < current->input_count; i++) {
        if (has_input(u, i) && each_of(u, current->inputs[i]))
            whole[i] = *value_of(u, i);
    }
    use one = *u;
    one.samples = 0;
    for (size_t sample = 0; sample < count && !nn_failed(u->nn); sample++) {
        for (int32_t i = 0; i < current->input_count; i++)
            if (whole[i].each)
                *value_of(u, i) = whole[i].each[sample];
        run_node(&one);
        for (int32_t i = 0; i < current->output_count; i++) {
            if (has_output(u, i)) {
                results[(size_t)i * count + sample] = u->values[current->outputs[i]];
                u->values[current->outputs[i]] = (value){0};
            }
        }
    }
    for (int32_t i = 0; i < current->input_count; i++)
        if (whole[i].each)
            *value_of(u, i) = whole[i];
    for (int32_t i = 0; i < current->output_count && !nn_failed(u->nn); i++)
        if (has_output(u, i))
            u->values[current->outputs[i]] = joined(u, results + (size_t)i * count);
}

// The axis of size 1 that an output had for its sample: the first, or the only one. Else ABSENT.
static int32_t axis_for_samples(nn_shape shape)
{
    int32_t found = ABSENT;
    int32_t count = 0;
    for (int32_t axis = shape.rank - 1; axis >= 0; axis--) {
        found = shape.sizes[axis] == 1 ? axis : found;
        count += shape.sizes[axis] == 1;
    }
    return found == 0 || (count == 1 && found < shape.rank - 1) ? found : ABSENT;
}

nn_tensor output_for_samples(const use *u, int32_t slot_number)
{
    value *held = &u->values[slot_number];
    take_back_spread(held);
    const char *name = u->model->slots[slot_number].name;
    if (held->stride != 0)
        report(&u->model->to, NN_ERROR_SHAPE, "the output \"%s\" counts the samples", name);
    if (u->declared > 1 || !holds_samples(held))
        return tensor_at(u, slot_number);
    nn_tensor all = held->tensor.context ? samples_first(u, held) : stacked(u, (value *)held->each);
    if (!all.context)
        report(&u->model->to, NN_ERROR_SHAPE,
               "the output \"%s\" has another shape for each sample: give one at a time", name);
    use declared = as_declared(u);
    nn_shape one =
        held->tensor.context ? shape_at(&declared, slot_number) : sizes_from(nn_shape_of(all), 1);
    int32_t axis = axis_for_samples(one);
    if (axis != ABSENT) {
        nn_shape parts =
            NN_SHAPE(u->samples, sizes_product(&one, 0, axis), sizes_product(&one, axis, one.rank));
        return nn_reshape(nn_transpose(nn_reshape(all, parts), 0, 1), for_samples(u, one, axis));
    }
    return nn_reshape(all, with_first_axis(one, u->samples));
}
