// Checking gradients against central differences.
#include "graph/owned.h"
#include "ops/pointwise.h"

#include <nngrad/autograd.h>

typedef struct check {
    nn_context *nn;
    nn_function function;
    void *user;
    nn_tensor *inputs;
    nn_tensor weights; // reduce the output to one number
    double step;
} check;

static nn_tensor output_of(const check *self)
{
    nn_tensor output = NN_NO_TENSOR;
    call c = call_begin(self->nn, NULL);
    self->function(self->user, self->inputs, &output);
    return call_return(c, output);
}

// Unequal ones, so that errors in different outputs do not cancel. The first is 1.
static nn_tensor weights_for(nn_tensor output)
{
    tensor_type type = type_of(output);
    nn_tensor place = nn_cast(positions(output.context, type.shape), dtype_register(type.dtype));
    return nn_cast(plus(times(nn_sin(place), 0.5), 1), type.dtype);
}

// The quotient's divisor is the step that is left after rounding to the input's dtype.
static double difference_quotient(const check *self, int32_t input, int64_t element)
{
    call c = call_begin(self->nn, "check_gradients");
    nn_tensor x = self->inputs[input];
    nn_tensor place = positions(c.nn, type_of(x).shape);
    nn_tensor is_moved =
        nn_equal(place, add_scalar(c.nn, type_of(place).dtype, integer(element), false));
    nn_tensor points[2];
    nn_tensor values[2];
    for (int32_t side = 0; side < 2; side++) {
        points[side] = nn_where(is_moved, nn_add_scalar(x, side ? -self->step : self->step), x);
        self->inputs[input] = points[side];
        values[side] = upcast(output_of(self));
    }
    self->inputs[input] = x;
    nn_tensor rise =
        nn_sum(nn_mul(nn_sub(values[0], values[1]), self->weights), NN_ALL_AXES, false);
    nn_tensor run =
        nn_sum(masked(nn_sub(upcast(points[0]), points[1]), is_moved), NN_ALL_AXES, false);
    double quotient = nn_item(nn_div(rise, run));
    call_end(c);
    return quotient;
}

// A NaN on either side is as wrong as can be.
static double worst_difference(const check *self, nn_tensor output, int32_t input)
{
    nn_tensor gradient = NN_NO_TENSOR;
    nn_vjp(output, self->weights, &self->inputs[input], 1, &gradient);
    int64_t count = nn_element_count(gradient);
    double *exact = heap_allocate(heap_of(self->nn), (size_t)count, sizeof *exact);
    double worst = 0;
    if (exact)
        nn_to_f64(gradient, exact, count);
    for (int64_t i = 0; exact && i < count && !nn_failed(self->nn); i++) {
        double estimate = difference_quotient(self, input, i);
        bool comparable = isfinite(estimate) && isfinite(exact[i]);
        worst = fmax(worst,
                     comparable ? fabs(estimate - exact[i]) / fmax(1, fabs(exact[i])) : INFINITY);
    }
    heap_free(heap_of(self->nn), exact);
    return worst;
}

double nn_check_gradients(nn_function function, void *user, const nn_tensor *inputs,
                          int32_t input_count, double step)
{
    call c = call_begin(context_among(inputs, input_count), "check_gradients");
    check self = {.nn = c.nn, .function = function, .user = user, .step = step};
    if (!function)
        fail(c.nn, NN_ERROR_ARGUMENT, "the function is NULL");
    else if (c.nn && check_positive(c.nn, "the step", step))
        self.inputs = heap_allocate(heap_of(c.nn), (size_t)input_count, sizeof *self.inputs);
    if (!self.inputs) {
        call_end(c);
        return NAN;
    }
    // Aliases tell apart inputs that are one tensor, or that depend on each other.
    for (int32_t i = 0; i < input_count; i++)
        self.inputs[i] = add_alias(c.nn, &op_identity, nn_detach(inputs[i]));
    nn_tensor output = output_of(&self);
    tensor_type type;
    if (read_float_type(c.nn, output, "the function's output", &type))
        self.weights = weights_for(output);
    double worst = 0;
    for (int32_t i = 0; i < input_count && !nn_failed(c.nn); i++)
        if (nn_dtype_is_float(type_of(self.inputs[i]).dtype))
            worst = fmax(worst, worst_difference(&self, output, i));
    heap_free(heap_of(c.nn), self.inputs);
    return call_end(c) == NN_OK ? worst : NAN;
}
