// What a tensor that was made for the exported batch, from no input, has for each sample.
#include "onnx/samples/samples.h"

#define EVERY_AXIS UINT32_MAX

// The elements of a constant. Their data is NULL for any other input.
static nn_array elements_of(const use *u, int32_t input_index)
{
    const known *host = value_of(u, input_index)->host;
    const slot *tensor = &u->model->slots[u->step->inputs[input_index]];
    if (host)
        return (nn_array){.data = host->items, .bytes = (size_t)host->count * sizeof(nn_number)};
    return tensor->role == ROLE_CONSTANT ? tensor->array : (nn_array){0};
}

// A bit for each axis along which an input only repeats.
static uint32_t repeats_of(const use *u, int32_t input_index)
{
    nn_shape shape = input_shape(u, input_index);
    nn_array elements = elements_of(u, input_index);
    uint32_t repeats = value_of(u, input_index)->repeats;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] <= 1 ||
            (elements.data &&
             repeats_along(&elements, sizes_product(&shape, 0, axis), shape.sizes[axis])))
            repeats |= 1U << axis;
    return repeats;
}

// A new axis repeats if all the old ones that have a share in it do.
static uint32_t reshaped_repeats(nn_shape old, uint32_t repeats, nn_shape shape)
{
    uint32_t result = EVERY_AXIS;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        int64_t before = sizes_product(&shape, 0, axis);
        for (int32_t other = 0; other < old.rank && before > 0; other++) {
            int64_t first = sizes_product(&old, 0, other);
            bool is_apart = before % (first * old.sizes[other] + !old.sizes[other] + !first) == 0 ||
                            first % (before * shape.sizes[axis] + !shape.sizes[axis]) == 0;
            if (!is_apart && !(repeats >> other & 1))
                result &= ~(1U << axis);
        }
    }
    return result;
}

static uint32_t carried_repeats(const use *u, int32_t rank)
{
    uint32_t carried = 0;
    uint32_t varying = 0;
    for (int32_t i = 0; i < u->step->input_count; i++) {
        uint32_t repeats = has_lanes(u->step, i) ? repeats_of(u, i) : 0;
        for (int32_t axis = 0; has_lanes(u->step, i) && axis < input_shape(u, i).rank; axis++) {
            int32_t lane = lane_of(u, i, axis);
            if (lane >= -rank && lane < rank)
                *(repeats >> axis & 1 ? &carried : &varying) |= 1U
                                                                << (lane < 0 ? lane + rank : lane);
        }
    }
    return carried & ~varying;
}

void note_repeats(const use *u)
{
    for (int32_t i = 0; i < u->step->output_count && !nn_failed(u->nn); i++) {
        value *result = has_output(u, i) ? &u->values[u->step->outputs[i]] : NULL;
        if (!result || result->host || !result->tensor.context)
            continue;
        nn_shape shape = nn_shape_of(result->tensor);
        int32_t added =
            step_is_among(u->step, "Expand Tile") ? shape.rank - input_shape(u, 0).rank : 0;
        if (step_is(u->step, "ConstantOfShape"))
            result->repeats = EVERY_AXIS;
        else if (step_is_among(u->step, "Expand Tile"))
            result->repeats = repeats_of(u, 0) << added | ((1U << added) - 1);
        else if (step_is_among(u->step, RESHAPING_OPERATORS))
            result->repeats = reshaped_repeats(input_shape(u, 0), repeats_of(u, 0), shape);
        else if (!step_is_among(u->step, "Bernoulli RandomNormalLike RandomUniformLike"))
            result->repeats = carried_repeats(u, shape.rank);
    }
}

static int64_t blocks_before(const use *u, nn_shape shape, placing at)
{
    return sizes_product(&shape, 0, at.axis + 1) / (u->declared * at.inner);
}

bool is_same_for_all(const use *u, int32_t input_index, placing at)
{
    nn_array elements = elements_of(u, input_index);
    if (u->declared == 1 || value_of(u, input_index)->repeats >> at.axis & 1)
        return true;
    return elements.data &&
           repeats_along(&elements, blocks_before(u, input_shape(u, input_index), at), u->declared);
}

int64_t counting_step(const use *u, int32_t input_index, placing at)
{
    const known *host = value_of(u, input_index)->host;
    if (!host || host->dtype != NN_I64 || host->count == 0)
        return 0;
    int64_t columns = step_is(u->step, "GatherND") ? host->shape.sizes[host->shape.rank - 1] : 1;
    int64_t part = host->count / blocks_before(u, host->shape, at) / u->declared;
    uint64_t stride = (uint64_t)host->items[part].integer - (uint64_t)host->items[0].integer;
    for (int64_t i = 0; i < host->count; i++) {
        uint64_t wanted = i % columns == 0 ? stride : 0;
        if (i / part % u->declared > 0 &&
            (uint64_t)host->items[i].integer - (uint64_t)host->items[i - part].integer != wanted)
            return 0;
    }
    return stride > INT32_MAX ? 0 : columns > 1 ? -(int64_t)stride : (int64_t)stride;
}
