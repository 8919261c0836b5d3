// Arithmetic on shapes.
#include "base/shape.h"

int64_t sizes_product(const nn_shape *shape, int32_t first, int32_t end)
{
    int64_t product = 1;
    for (int32_t axis = first; axis < end; axis++)
        product *= shape->sizes[axis];
    return product;
}

bool shape_broadcast(nn_shape *shape, const nn_shape *other)
{
    nn_shape result = {.rank = shape->rank > other->rank ? shape->rank : other->rank};
    for (int32_t back = 1; back <= result.rank; back++) {
        int64_t a = back <= shape->rank ? shape->sizes[shape->rank - back] : 1;
        int64_t b = back <= other->rank ? other->sizes[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return false;
        result.sizes[result.rank - back] = a == 1 ? b : a;
    }
    *shape = result;
    return true;
}
