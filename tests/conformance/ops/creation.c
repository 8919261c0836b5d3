// Ops that make a tensor from numbers.
#include "families.h"
#include "harness/op.h"

#include <math.h>

static nn_tensor build_filled(const call *call, const nn_tensor *x)
{
    nn_shape shape = shape_option(call, "shape");
    if (op_is(call, "like"))
        return op_is(call, "ones") ? nn_ones_like(x[0]) : nn_zeros_like(x[0]);
    if (op_is(call, "full"))
        return nn_full(call->nn, call->dtype, shape, option(call, "value", 0));
    return (op_is(call, "ones") ? nn_ones : nn_zeros)(call->nn, call->dtype, shape);
}

static array filled_reference(const call *call, const array *x)
{
    array y = x->values ? new_array(x->dtype, x->shape)
                        : new_array(call->dtype, shape_option(call, "shape"));
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] = option(call, "value", op_is(call, "ones"));
    return y;
}

// A plain number shows what it is when it meets a tensor.
static nn_tensor build_number(const call *call, const nn_tensor *x)
{
    return nn_mul(op_is(call, "integer") ? nn_integer(call->nn, whole_option(call, "value", 0))
                                         : nn_scalar(call->nn, option(call, "value", 0)),
                  x[0]);
}

static array number_reference(const call *call, const array *x)
{
    array y = copy_of(x[0]);
    y.dtype = op_is(call, "integer") ? y.dtype : floating(y.dtype);
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] *= option(call, "value", 0);
    return y;
}

static nn_tensor build_range(const call *call, const nn_tensor *x)
{
    (void)x;
    double start = option(call, "start", 0);
    double stop = option(call, "stop", 0);
    if (op_is(call, "linspace"))
        return nn_linspace(call->nn, call->dtype, start, stop, whole_option(call, "count", 0));
    return nn_arange(call->nn, call->dtype, start, stop, option(call, "step", 1));
}

static array range_reference(const call *call, const array *x)
{
    (void)x;
    double start = option(call, "start", 0);
    double length = option(call, "stop", 0) - start;
    double step = option(call, "step", 1);
    double count = option(call, "count", ceil(length / step));
    if (op_is(call, "linspace"))
        step = count > 1 ? length / (count - 1) : 0;
    array y = new_sums(call->dtype, NN_SHAPE((int64_t)count), 1);
    for (int64_t i = 0; i < y.count; i++) {
        add_term(y, i, start);
        add_term(y, i, (double)i * step);
    }
    return y;
}

static nn_tensor build_eye(const call *call, const nn_tensor *x)
{
    (void)x;
    nn_shape shape = shape_option(call, "shape");
    return nn_eye(call->nn, call->dtype, shape.sizes[0], shape.sizes[1]);
}

static array eye_reference(const call *call, const array *x)
{
    (void)x;
    array y = new_array(call->dtype, shape_option(call, "shape"));
    FOR_EACH(place, y.shape)
    y.values[place.flat] = place.at[0] == place.at[1];
    return y;
}

static nn_tensor build_one_hot(const call *call, const nn_tensor *x)
{
    return nn_one_hot(x[0], whole_option(call, "classes", 0), call->dtype);
}

static array one_hot_reference(const call *call, const array *x)
{
    int64_t classes = whole_option(call, "classes", 0);
    array y = new_array(call->dtype, with_axis(x->shape, x->shape.rank, classes));
    for (int64_t i = 0; i < x->count; i++)
        y.values[i * classes + (int64_t)x->values[i]] = 1;
    return y;
}

static nn_tensor build_diagflat(const call *call, const nn_tensor *x)
{
    return nn_diagflat(x[0], whole_option(call, "diagonal", 0));
}

static array diagflat_reference(const call *call, const array *x)
{
    int64_t diagonal = whole_option(call, "diagonal", 0);
    int64_t size = x->count + (diagonal < 0 ? -diagonal : diagonal);
    array y = new_array(x->dtype, NN_SHAPE(size, size));
    for (int64_t i = 0; i < x->count; i++)
        y.values[i * (size + 1) + (diagonal < 0 ? -diagonal * size : diagonal)] = x->values[i];
    return y;
}

static const op_row rows[] = {
    {"zeros", build_filled, filled_reference, ANY_DTYPE, 0, 0, CALLS("shape=3,5", "shape=0")},
    {"ones", build_filled, filled_reference, ANY_DTYPE, 0, 0, CALLS("shape=3,5", "rank_0")},
    {"full", build_filled, filled_reference, ANY_DTYPE, 0, 0,
     CALLS("shape=7 value=3", "shape=2,2 value=0.1 floats", "shape=3 value=-inf floats",
           "shape=259,257 value=5 large")},
    {"zeros_like", build_filled, filled_reference, ANY_DTYPE, 0, 0, CALLS("2x3")},
    {"ones_like", build_filled, filled_reference, ANY_DTYPE, 0, 0, CALLS("2x3")},
    {"scalar", build_number, number_reference, ANY_DTYPE, 1, 1, CALLS("5 value=0.1")},
    {"integer", build_number, number_reference, NUMBERS, 1, 1, CALLS("5 value=3")},
    {"arange", build_range, range_reference, NUMBERS, 0, 2,
     CALLS("stop=7", "start=90 stop=3 step=-4", "stop=0", "start=-1 stop=1 step=0.15 floats",
           "stop=50021 large")},
    {"linspace", build_range, range_reference, FLOATS, 0, 4,
     CALLS("start=-1 stop=3 count=12", "start=2 stop=5 count=1", "start=9 stop=1 count=2",
           "stop=1 count=0")},
    {"eye", build_eye, eye_reference, ANY_DTYPE, 0, 0,
     CALLS("shape=3,5", "shape=4,1", "shape=0,2")},
    {"one_hot", build_one_hot, one_hot_reference, ANY_DTYPE, 0, 0,
     CALLS("2x3:index:0~5 classes=5", "scalar:i32=2 classes=3", "0:i32 classes=2")},
    {"diagflat", build_diagflat, diagflat_reference, ANY_DTYPE, 2, 0,
     CALLS("4", "2x2 diagonal=1", "3 diagonal=-2")},
};

void add_creation_cases(void)
{
    add_ops("creation", rows, COUNT(rows));
}
