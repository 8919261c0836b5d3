// Rotary position embedding.
#include "ops/pointwise.h"

nn_tensor turned_pairs(nn_tensor pairs, nn_tensor cosine, nn_tensor sine, int32_t axis)
{
    nn_shape along = shape_along(type_of(pairs).shape.rank, axis, 2);
    sine = negated(sine, is_exactly(positions(pairs.context, along), 0));
    nn_tensor straight = nn_mul(pairs, cosine);
    return nn_add(straight, nn_mul(nn_flip(pairs, NN_AXES(axis)), sine));
}

static bool read_pairs(nn_context *nn, nn_tensor x, int32_t least_rank, nn_shape *pairs)
{
    tensor_type type;
    if (!read_float_type(nn, x, "the input", &type) ||
        !check_rank(nn, "the input", &type.shape, least_rank))
        return false;
    int32_t last = type.shape.rank - 1;
    *pairs = shape_with_size(type.shape, last, type.shape.sizes[last] / 2);
    return type.shape.sizes[last] % 2 == 0 ||
           REFUSE(nn, NN_ERROR_SHAPE, "the last axis of %s does not make pairs",
                  shape_text(type.shape).text);
}

nn_tensor nn_rotate_pairs(nn_tensor x, nn_tensor cosine, nn_tensor sine, bool interleaved)
{
    call c = call_begin(x.context, "rotate_pairs");
    nn_shape pairs;
    if (!read_pairs(c.nn, x, 1, &pairs))
        return call_abandon(c);
    nn_tensor tables[] = {nn_broadcast(upcast(cosine), pairs), nn_broadcast(upcast(sine), pairs)};
    if (pairs.rank == NN_MAX_RANK)
        pairs = NN_SHAPE(sizes_product(&pairs, 0, pairs.rank - 1), pairs.sizes[pairs.rank - 1]);
    int32_t axis = pairs.rank - !interleaved;
    pairs.sizes[pairs.rank] = pairs.sizes[pairs.rank - 1];
    pairs.rank++;
    nn_shape single = shape_with_size(pairs, axis, 1);
    nn_tensor y = turned_pairs(reshaped(x, shape_with_size(pairs, axis, 2)),
                               reshaped(tables[0], single), reshaped(tables[1], single), axis);
    return call_return(c, reshaped(cast_like(y, x), type_of(x).shape));
}

nn_tensor rotary_at(nn_tensor x, nn_tensor places, double base, bool interleaved)
{
    int64_t pairs = nn_size(x, -1) / 2;
    nn_dtype dtype = dtype_register(type_of(x).dtype);
    nn_tensor pair = nn_cast(positions(x.context, NN_SHAPE(pairs)), dtype);
    nn_tensor speed = nn_pow(nn_scalar(x.context, base), divided(pair, -(double)pairs));
    nn_tensor angle = nn_mul(nn_unsqueeze(nn_cast(places, dtype), 1), speed);
    nn_tensor cosine = nn_cos(angle);
    return nn_rotate_pairs(x, cosine, nn_sin(angle), interleaved);
}

nn_tensor nn_rotary(nn_tensor x, int64_t first_position, double base, bool interleaved)
{
    call c = call_begin(x.context, "rotary");
    nn_shape pairs;
    if (!read_pairs(c.nn, x, 2, &pairs) || !check_positive(c.nn, "the base", base))
        return call_abandon(c);
    nn_tensor rows = positions(c.nn, NN_SHAPE(pairs.sizes[pairs.rank - 2]));
    nn_tensor places =
        nn_add_scalar(nn_cast(rows, dtype_register(type_of(x).dtype)), (double)first_position);
    return call_return(c, rotary_at(x, places, base, interleaved));
}
