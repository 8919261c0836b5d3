// Softmax and log-softmax.
#include "ops/pointwise.h"

enum { ALONG_ROWS = 1U << 1 };

static void softmax_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor x = upcast(a->input[0]);
    nn_tensor shifted = nn_sub(x, reduced(nn_detach(x), NN_REDUCE_MAX, ALONG_ROWS));
    nn_tensor powers = nn_exp(shifted);
    nn_tensor total = reduced(powers, NN_REDUCE_SUM, ALONG_ROWS);
    nn_tensor y = a->attribute[0].integer ? nn_sub(shifted, nn_log(total)) : nn_div(powers, total);
    outputs[0] = nn_cast(y, a->result->dtype);
}

static void softmax_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor upstream = upcast(a->input[0]);
    nn_tensor y = upcast(a->input[1]);
    bool is_log = a->attribute[0].integer;
    nn_tensor total = reduced(is_log ? upstream : nn_mul(upstream, y), NN_REDUCE_SUM, ALONG_ROWS);
    nn_tensor gradient =
        is_log ? nn_sub(upstream, nn_mul(nn_exp(y), total)) : nn_mul(y, nn_sub(upstream, total));
    outputs[0] = nn_cast(gradient, a->result->dtype);
}

static void softmax_gradient(const op_args *g, nn_tensor *gradients)
{
    static const op_def op = {KERNEL_OP("softmax_grad", "d"), .decompose = softmax_grad_decompose};
    gradients[0] = add_node(g->nn, &op, *g->result, (nn_tensor[]){g->upstream[0], g->output[0]}, 2,
                            g->attribute, 1);
}

const op_def op_softmax = {KERNEL_OP("softmax", "d"), .decompose = softmax_decompose,
                           .gradient = softmax_gradient};

static nn_tensor build_softmax(const char *name, nn_tensor x, int32_t axis, bool is_log)
{
    call c = call_begin(x.context, name);
    tensor_type type;
    if (!read_float_type(c.nn, x, "the input", &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    nn_tensor rows = to_rows(x, axis);
    rows = unary_node(&op_softmax, type_of(rows), rows, (nn_number[]){integer(is_log)}, 1);
    return call_return(c, from_rows(rows, &type.shape, axis));
}

nn_tensor nn_softmax(nn_tensor x, int32_t axis)
{
    return build_softmax("softmax", x, axis, false);
}

nn_tensor nn_log_softmax(nn_tensor x, int32_t axis)
{
    return build_softmax("log_softmax", x, axis, true);
}
