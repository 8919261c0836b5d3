// Element-wise activations.
#include "ops/pointwise.h"

static nn_tensor is_not_positive(nn_tensor x)
{
    return nn_less_equal(x, literal(x, 0));
}

static nn_tensor step_value(const operands *p)
{
    return cast_like(is_above(p->x, 0), p->x);
}

nn_tensor nn_step(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("step"), TAKES_ANY, .value = step_value};
    return apply_unary(&op, x);
}

static nn_tensor relu_value(const operands *p)
{
    return nn_maximum(p->x, literal(p->x, 0));
}

// Reads the result, which the next layer keeps anyway, so that x need never be stored.
static nn_tensor relu_gradient(const operands *p)
{
    return replaced(p->upstream, is_not_positive(p->result), 0);
}

const pointwise_op op_relu = {FORMULA("relu"), TAKES_NUMBERS, relu_value, {relu_gradient}};

nn_tensor nn_relu(nn_tensor x)
{
    return apply_unary(&op_relu, x);
}

static nn_tensor leaky_value(const operands *p)
{
    return nn_where(is_above(p->x, 0), p->x, nn_mul(p->x, p->y));
}

static nn_tensor leaky_gradient(const operands *p)
{
    return nn_where(is_above(p->x, 0), p->upstream, nn_mul(p->upstream, p->y));
}

static nn_tensor slope_gradient(const operands *p)
{
    return replaced(nn_mul(p->upstream, p->x), is_above(p->x, 0), 0);
}

static const pointwise_op op_leaky_relu = {
    FORMULA("leaky_relu"), GIVES_FLOAT, leaky_value, {leaky_gradient, slope_gradient}};

nn_tensor nn_leaky_relu(nn_tensor x, double slope)
{
    call c = call_begin(x.context, "leaky_relu");
    return call_return(c, apply_binary(&op_leaky_relu, x, nn_scalar(c.nn, slope)));
}

nn_tensor nn_prelu(nn_tensor x, nn_tensor slopes)
{
    call c = call_begin(x.context, "prelu");
    tensor_type input;
    tensor_type weight;
    if (!read_float_type(c.nn, x, "the input", &input) ||
        !read_float_type(c.nn, slopes, "the slopes", &weight))
        return call_abandon(c);
    int64_t count = shape_count(&weight.shape);
    int64_t channels = input.shape.rank > 1 ? input.shape.sizes[1] : 1;
    if (weight.shape.rank > 1 || (count != 1 && count != channels))
        return call_fail(c, NN_ERROR_SHAPE, "slopes %s are neither one, nor one a channel of %s",
                         shape_text(weight.shape).text, shape_text(input.shape).text);
    slopes = reshaped(cast_like(slopes, x), shape_along(input.shape.rank, 1, count));
    return call_return(c, apply_binary(&op_leaky_relu, x, slopes));
}

// x where it is not positive, else 0: its exponential stays finite, and so do the derivatives.
static nn_tensor negative_part(nn_tensor x)
{
    return replaced(x, is_above(x, 0), 0);
}

static nn_tensor elu_value(const operands *p)
{
    return nn_where(is_above(p->x, 0), p->x, nn_mul(p->y, nn_expm1(negative_part(p->x))));
}

static nn_tensor elu_gradient(const operands *p)
{
    nn_tensor slope = nn_mul(p->y, nn_exp(negative_part(p->x)));
    return nn_mul(p->upstream, replaced(slope, is_above(p->x, 0), 1));
}

nn_tensor nn_elu(nn_tensor x, double alpha)
{
    static const pointwise_op op = {FORMULA("elu"), GIVES_FLOAT, elu_value, {elu_gradient}};
    call c = call_begin(x.context, "elu");
    return call_return(c, apply_binary(&op, x, nn_scalar(c.nn, alpha)));
}

static nn_tensor sigmoid_value(const operands *p)
{
    return nn_reciprocal(plus(nn_exp(nn_neg(p->x)), 1));
}

static nn_tensor sigmoid_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_mul(p->result, one_minus(p->result)));
}

const pointwise_op op_sigmoid = {
    FORMULA("sigmoid"), GIVES_FLOAT, sigmoid_value, {sigmoid_gradient}};

nn_tensor nn_sigmoid(nn_tensor x)
{
    return apply_unary(&op_sigmoid, x);
}

static nn_tensor softplus_value(const operands *p)
{
    return nn_add(nn_relu(p->x), nn_log1p(nn_exp(nn_neg(nn_abs(p->x)))));
}

static nn_tensor softplus_gradient(const operands *p)
{
    return nn_mul(p->upstream, nn_sigmoid(p->x));
}

nn_tensor nn_softplus(nn_tensor x)
{
    static const pointwise_op op = {
        FORMULA("softplus"), GIVES_FLOAT, softplus_value, {softplus_gradient}};
    return apply_unary(&op, x);
}

// The derivative of x * sigmoid(u), given x * du/dx.
static nn_tensor gated_slope(nn_tensor u, nn_tensor x_times_slope)
{
    nn_tensor gate = nn_sigmoid(u);
    return nn_mul(gate, plus(nn_mul(x_times_slope, one_minus(gate)), 1));
}

static nn_tensor silu_value(const operands *p)
{
    return nn_div(p->x, plus(nn_exp(nn_neg(p->x)), 1));
}

static nn_tensor silu_gradient(const operands *p)
{
    return nn_mul(p->upstream, gated_slope(p->x, p->x));
}

nn_tensor nn_silu(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("silu"), GIVES_FLOAT, silu_value, {silu_gradient}};
    return apply_unary(&op, x);
}

static nn_tensor normal_probability(nn_tensor x)
{
    return plus(times(nn_erf(times(x, M_SQRT1_2)), 0.5), 0.5);
}

static nn_tensor gelu_value(const operands *p)
{
    return nn_mul(p->x, normal_probability(p->x));
}

static nn_tensor gelu_gradient(const operands *p)
{
    nn_tensor density = times(nn_exp(times(nn_square(p->x), -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    return nn_mul(p->upstream, nn_add(normal_probability(p->x), nn_mul(p->x, density)));
}

nn_tensor nn_gelu(nn_tensor x)
{
    static const pointwise_op op = {FORMULA("gelu"), GIVES_FLOAT, gelu_value, {gelu_gradient}};
    return apply_unary(&op, x);
}

// (1 + tanh(v)) / 2 = sigmoid(2v), which is cheaper and keeps its digits for negative x. This is
// scale * 2v for v = sqrt(2 / pi) (x + 0.044715 x^3); with a cubic scale of 3, it is x * d(2v)/dx.
static nn_tensor gelu_cubic(nn_tensor x, double scale, double cubic_scale)
{
    double linear = scale * 2 * M_2_SQRTPI * M_SQRT1_2;
    return nn_mul(x, plus(times(nn_square(x), linear * 0.044715 * cubic_scale), linear));
}

static nn_tensor gelu_tanh_value(const operands *p)
{
    return nn_div(p->x, plus(nn_exp(gelu_cubic(p->x, -1, 1)), 1));
}

static nn_tensor gelu_tanh_gradient(const operands *p)
{
    enum { SATURATED = 30 }; // the slope is 0 or 1 by here, and the cube is still finite
    nn_tensor x = clipped(p->x, -SATURATED, SATURATED);
    nn_tensor u = gelu_cubic(x, 1, 1);
    return nn_mul(p->upstream, gated_slope(u, gelu_cubic(x, 1, 3)));
}

nn_tensor nn_gelu_tanh(nn_tensor x)
{
    static const pointwise_op op = {
        FORMULA("gelu_tanh"), GIVES_FLOAT, gelu_tanh_value, {gelu_tanh_gradient}};
    return apply_unary(&op, x);
}
