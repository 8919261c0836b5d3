// Operators that work element by element.
#include "onnx/operators/operators.h"

// ---- Arithmetic ---------------------------------------------------------------------------------

static nn_tensor unary(const use *u)
{
    return u->step->op->unary(operand(u, 0));
}

// Of any number of inputs.
static nn_tensor binary(const use *u)
{
    nn_tensor result = operand(u, 0);
    for (int32_t i = 1; i < u->step->input_count; i++)
        result = u->step->op->binary(result, operand(u, i));
    return result;
}

// Exporters write a linear layer as a MatMul and an Add. Under mixed precision the sum keeps the
// product's 16 bits, as the layer's result would.
static nn_tensor add(const use *u)
{
    nn_tensor terms[] = {operand(u, 0), operand(u, 1)};
    for (int32_t i = 0; i < 2; i++) {
        const step *producer = producer_of(u->model, u->step->inputs[i]);
        nn_dtype dtype = nn_dtype_of(terms[i]);
        if (producer && step_is(producer, "MatMul") && nn_dtype_size(dtype) == 2 &&
            nn_rank(terms[1 - i]) == 1 && nn_dtype_of(terms[1 - i]) == NN_F32)
            terms[1 - i] = nn_cast(terms[1 - i], dtype);
    }
    return nn_add(terms[0], terms[1]);
}

static nn_tensor mean(const use *u)
{
    return nn_div_scalar(binary(u), u->step->input_count);
}

static nn_tensor quotient(nn_tensor a, nn_tensor b)
{
    return nn_dtype_is_float(nn_dtype_of(a)) ? nn_div(a, b) : nn_trunc_div(a, b);
}

// nn_sign, like PyTorch, gives 0 for NaN.
static nn_tensor sign(nn_tensor x)
{
    nn_tensor plain = nn_sign(x);
    return nn_dtype_is_float(nn_dtype_of(x)) ? nn_where(nn_isnan(x), x, plain) : plain;
}

static nn_tensor modulo(const use *u)
{
    return (integer_attribute(u, "fmod", 0) ? nn_fmod : nn_mod)(operand(u, 0), operand(u, 1));
}

// The result has the base's dtype. A whole exponent keeps a whole base exact.
static nn_tensor power(const use *u)
{
    nn_tensor base = operand(u, 0);
    nn_dtype dtype = nn_dtype_of(base);
    const known *constant = u->values[u->step->inputs[1]].host;
    if (nn_dtype_is_float(dtype) && constant && constant->count == 1 &&
        constant->shape.rank <= nn_rank(base))
        return nn_pow_scalar(base, real_item(constant, 0));
    nn_tensor exponent = operand(u, 1);
    nn_tensor result = nn_cast(nn_pow(base, exponent), dtype);
    if (nn_dtype_is_float(dtype) || !nn_dtype_is_float(nn_dtype_of(exponent)))
        return result;
    nn_tensor whole = nn_cast(exponent, dtype);
    return nn_where(nn_equal(whole, exponent), nn_pow(base, whole), result);
}

static nn_tensor clip(const use *u)
{
    if (u->model->opset >= 11)
        return nn_clip(operand(u, 0), operand(u, 1), operand(u, 2));
    const double largest = 0x1.fffffep127;
    return nn_clip_scalar(operand(u, 0), real_attribute(u, "min", -largest),
                          real_attribute(u, "max", largest));
}

static nn_tensor where(const use *u)
{
    return nn_where(operand(u, 0), operand(u, 1), operand(u, 2));
}

static nn_tensor above(nn_tensor x, double value)
{
    return nn_greater(x, nn_scalar(x.context, value));
}

static nn_tensor below(nn_tensor x, double value)
{
    return nn_less(x, nn_scalar(x.context, value));
}

static nn_tensor is_infinite(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_tensor found = nn_isinf(x);
    if (!integer_attribute(u, "detect_negative", 1))
        found = nn_and(found, above(x, 0));
    return integer_attribute(u, "detect_positive", 1) ? found : nn_and(found, below(x, 0));
}

// ---- Casts --------------------------------------------------------------------------------------

static nn_tensor identity(const use *u)
{
    value held = value_at(u, u->step->inputs[0]);
    return held.shelf || held.is_nothing ? set_value(u, 0, held) : operand(u, 0);
}

static nn_tensor converted(const use *u, nn_dtype dtype)
{
    nn_tensor x = operand(u, 0);
    const small_type *small = small_output(u);
    if (is_uint64(small_input(u, 0)) && nn_dtype_is_float(dtype)) {
        nn_tensor real = nn_cast(x, dtype == NN_F64 ? NN_F64 : NN_F32);
        x = nn_where(below(real, 0), nn_add_scalar(real, 0x1p64), real);
    }
    if (!small)
        return nn_cast(x, dtype);
    if (small->specials == SPECIALS_MINUS_ZERO && u->model->opset < 24)
        x = nn_where(nn_isinf(x), nn_scalar(u->nn, NAN), x);
    return narrowed(x, small, integer_attribute(u, "saturate", 1));
}

static nn_tensor cast(const use *u)
{
    if (!has_attribute(u, "to"))
        return malformed(u, "the attribute \"to\" is missing");
    return converted(u, device_dtype(u->nn, dtype_attribute(u, "to", NN_F32)));
}

static nn_tensor cast_like(const use *u)
{
    return converted(u, nn_dtype_of(operand(u, 1)));
}

// ---- Bits ---------------------------------------------------------------------------------------

// A uint64 may be held as a negative number, whose sign must not be shifted in.
static nn_tensor bit_shift(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_tensor count = operand(u, 1);
    if (!has_attribute(u, "direction"))
        return malformed(u, "the attribute \"direction\" is missing");
    if (CHOICE(u, "direction", "RIGHT", "LEFT"))
        return nn_bitwise_left_shift(x, count);
    nn_tensor y = nn_bitwise_right_shift(x, count);
    if (!is_uint64(small_input(u, 0)))
        return y;
    nn_tensor half = nn_bitwise_and(nn_bitwise_right_shift(x, nn_integer(u->nn, 1)),
                                    nn_integer(u->nn, INT64_MAX));
    return nn_where(nn_equal(count, nn_integer(u->nn, 0)), x,
                    nn_bitwise_right_shift(half, nn_sub(count, nn_integer(u->nn, 1))));
}

static int32_t bits_of(nn_dtype dtype, const small_type *small)
{
    return small ? small->bits : 8 * (int32_t)nn_dtype_size(dtype);
}

// No op shows the bits of a float, so they pass through the host.
static nn_tensor reinterpreted(const use *u, nn_tensor x, nn_dtype dtype)
{
    size_t count = (size_t)nn_element_count(x);
    size_t held = nn_dtype_size(nn_dtype_of(x));
    size_t width = (size_t)bits_of(dtype, small_output(u)) / 8;
    uint8_t *bytes = region_allocate(u->memory, count, held);
    void *wide = small_output(u) ? region_allocate(u->memory, count, nn_dtype_size(dtype)) : bytes;
    if (!bytes || !wide || nn_to_data(x, bytes, count * held) != NN_OK)
        return NN_NO_TENSOR;
    for (size_t i = 0; i < count; i++)
        memmove(bytes + i * width, bytes + i * held, width);
    if (small_output(u))
        widen_small(small_output(u), bytes, (int64_t)count, wide);
    return nn_from_data(u->nn, wide, dtype, nn_shape_of(x));
}

static nn_tensor bit_cast(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_dtype dtype = dtype_attribute(u, "to", NN_F32);
    int32_t bits = bits_of(dtype, small_output(u));
    if (!has_attribute(u, "to") || bits != bits_of(nn_dtype_of(x), small_input(u, 0)))
        return malformed(u, "the attribute \"to\" must name a type as wide as the input's");
    if (!nn_dtype_is_float(dtype) && !nn_dtype_is_float(nn_dtype_of(x)))
        return cast(u);
    if (bits < 8 || (small_input(u, 0) && nn_dtype_is_float(nn_dtype_of(x))))
        return unsupported(u, "the bits of floats narrower than 16 are not supported");
    return reinterpreted(u, x, dtype);
}

// ---- Activations --------------------------------------------------------------------------------

static nn_tensor leaky_relu(const use *u)
{
    return nn_leaky_relu(operand(u, 0), real_attribute(u, "alpha", 0.01F));
}

static nn_tensor sloped(nn_tensor x, nn_tensor slope)
{
    return nn_where(nn_greater(x, number_like(x, 0)), x, nn_mul(x, slope));
}

static nn_tensor elu(const use *u)
{
    return nn_elu(operand(u, 0), real_attribute(u, "alpha", 1));
}

static nn_tensor selu(const use *u)
{
    nn_tensor y = nn_elu(operand(u, 0), real_attribute(u, "alpha", 1.67326319217681884765625));
    return nn_mul_scalar(y, real_attribute(u, "gamma", 1.05070102214813232421875));
}

static nn_tensor celu(const use *u)
{
    nn_tensor x = operand(u, 0);
    double alpha = real_attribute(u, "alpha", 1);
    nn_tensor negative = nn_clip_scalar(x, -INFINITY, 0);
    return nn_where(above(x, 0), x, nn_mul_scalar(nn_expm1(nn_div_scalar(negative, alpha)), alpha));
}

static nn_tensor gelu(const use *u)
{
    return (CHOICE(u, "approximate", "none", "tanh") ? nn_gelu_tanh : nn_gelu)(operand(u, 0));
}

static nn_tensor ramp(nn_tensor x, double slope, double offset)
{
    return nn_clip_scalar(nn_add_scalar(nn_mul_scalar(x, slope), offset), 0, 1);
}

static nn_tensor hard_sigmoid(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_tensor y =
        ramp(at_least_f32(x), real_attribute(u, "alpha", 0.2F), real_attribute(u, "beta", 0.5));
    return nn_cast(y, nn_dtype_of(x));
}

static nn_tensor hard_swish(nn_tensor x)
{
    nn_tensor wide = at_least_f32(x);
    return nn_cast(nn_mul(wide, ramp(wide, 1.0 / 6, 0.5)), nn_dtype_of(x));
}

static nn_tensor swish(const use *u)
{
    nn_tensor x = operand(u, 0);
    return nn_mul(x, nn_sigmoid(nn_mul_scalar(x, real_attribute(u, "alpha", 1))));
}

static nn_tensor mish(nn_tensor x)
{
    return nn_mul(x, nn_tanh(nn_softplus(x)));
}

static nn_tensor softsign(nn_tensor x)
{
    return nn_div(x, nn_add_scalar(nn_abs(x), 1));
}

static nn_tensor thresholded_relu(const use *u)
{
    nn_tensor x = operand(u, 0);
    return nn_where(above(x, real_attribute(u, "alpha", 1)), x, number_like(x, 0));
}

static nn_tensor shrink(const use *u)
{
    nn_tensor x = operand(u, 0);
    double threshold = real_attribute(u, "lambd", 0.5);
    double bias = real_attribute(u, "bias", 0);
    nn_tensor y = nn_where(above(x, threshold), nn_sub_scalar(x, bias), number_like(x, 0));
    return nn_cast(nn_where(below(x, -threshold), nn_add_scalar(x, bias), y), nn_dtype_of(x));
}

// ---- Random numbers -----------------------------------------------------------------------------

// They come from the context's generator, so a node's own seed has no effect.
static nn_tensor random_like(const use *u, bool is_normal)
{
    bool has_model = has_input(u, 0);
    nn_shape shape =
        has_model ? input_shape(u, 0) : shape_from(u, integer_list(u, "shape", ABSENT));
    nn_dtype dtype = dtype_attribute(u, "dtype", has_model ? nn_dtype_of(operand(u, 0)) : NN_F32);
    if (is_normal)
        return nn_random_normal(u->nn, dtype, shape, real_attribute(u, "mean", 0),
                                real_attribute(u, "scale", 1));
    return nn_random_uniform(u->nn, dtype, shape, real_attribute(u, "low", 0),
                             real_attribute(u, "high", 1));
}

static nn_tensor random_normal(const use *u)
{
    return random_like(u, true);
}

static nn_tensor random_uniform(const use *u)
{
    return random_like(u, false);
}

static nn_tensor bernoulli(const use *u)
{
    nn_tensor chances = operand(u, 0);
    nn_tensor hits = nn_less(nn_random_uniform(u->nn, NN_F32, nn_shape_of(chances), 0, 1), chances);
    return nn_cast(hits, device_dtype(u->nn, dtype_attribute(u, "dtype", nn_dtype_of(chances))));
}

#define UNARY(name, function)                                                                      \
    {                                                                                              \
        name, 1, 1, 1, unary, .unary = (function)                                                  \
    }
#define BINARY(name, function)                                                                     \
    {                                                                                              \
        name, 2, 2, 1, binary, .binary = (function)                                                \
    }
#define COMPARISON(name, function)                                                                 \
    {                                                                                              \
        name, 2, 2, 1, binary, .settings = FROM_INPUT(0), .binary = (function)                     \
    }
#define VARIADIC(name, function)                                                                   \
    {                                                                                              \
        name, 1, ANY_NUMBER, 1, binary, .binary = (function)                                       \
    }
#define WITH(name, function, known_attributes)                                                     \
    {                                                                                              \
        name, 1, 1, 1, function, .attributes = (known_attributes)                                  \
    }

const onnx_operator elementwise_operators[] = {
    {"Add", 2, 2, 1, add, .binary = nn_add},
    BINARY("Sub", nn_sub),
    BINARY("Mul", nn_mul),
    BINARY("Div", quotient),
    BINARY("And", nn_and),
    BINARY("Or", nn_or),
    BINARY("Xor", nn_xor),
    BINARY("BitwiseAnd", nn_bitwise_and),
    BINARY("BitwiseOr", nn_bitwise_or),
    BINARY("BitwiseXor", nn_bitwise_xor),
    BINARY("PRelu", sloped),
    COMPARISON("Equal", nn_equal),
    COMPARISON("Less", nn_less),
    COMPARISON("LessOrEqual", nn_less_equal),
    COMPARISON("Greater", nn_greater),
    COMPARISON("GreaterOrEqual", nn_greater_equal),
    VARIADIC("Sum", nn_add),
    VARIADIC("Min", nn_minimum),
    VARIADIC("Max", nn_maximum),
    UNARY("Abs", nn_abs),
    UNARY("Acos", nn_acos),
    UNARY("Acosh", nn_acosh),
    UNARY("Asin", nn_asin),
    UNARY("Asinh", nn_asinh),
    UNARY("Atan", nn_atan),
    UNARY("Atanh", nn_atanh),
    UNARY("BitwiseNot", nn_bitwise_not),
    UNARY("Ceil", nn_ceil),
    UNARY("Cos", nn_cos),
    UNARY("Cosh", nn_cosh),
    UNARY("Erf", nn_erf),
    UNARY("Exp", nn_exp),
    UNARY("Expm1", nn_expm1),
    UNARY("Floor", nn_floor),
    UNARY("HardSwish", hard_swish),
    UNARY("IsNaN", nn_isnan),
    UNARY("Log", nn_log),
    UNARY("Log1p", nn_log1p),
    UNARY("Mish", mish),
    UNARY("Neg", nn_neg),
    UNARY("Not", nn_not),
    UNARY("Reciprocal", nn_reciprocal),
    UNARY("Relu", nn_relu),
    UNARY("Round", nn_round),
    UNARY("Sigmoid", nn_sigmoid),
    UNARY("Sign", sign),
    UNARY("Sin", nn_sin),
    UNARY("Sinh", nn_sinh),
    UNARY("Softplus", nn_softplus),
    UNARY("Softsign", softsign),
    UNARY("Sqrt", nn_sqrt),
    UNARY("Tan", nn_tan),
    UNARY("Tanh", nn_tanh),
    WITH("Identity", identity, ""),
    WITH("Cast", cast, "to saturate round_mode"),
    WITH("BitCast", bit_cast, "to"),
    WITH("Celu", celu, "alpha"),
    WITH("Elu", elu, "alpha"),
    WITH("Gelu", gelu, "approximate"),
    WITH("HardSigmoid", hard_sigmoid, "alpha beta"),
    WITH("IsInf", is_infinite, "detect_negative detect_positive"),
    WITH("LeakyRelu", leaky_relu, "alpha"),
    WITH("Selu", selu, "alpha gamma"),
    WITH("Shrink", shrink, "bias lambd"),
    WITH("Swish", swish, "alpha"),
    WITH("ThresholdedRelu", thresholded_relu, "alpha"),
    WITH("Bernoulli", bernoulli, "dtype seed"),
    WITH("RandomNormalLike", random_normal, "dtype mean scale seed"),
    WITH("RandomUniformLike", random_uniform, "dtype high low seed"),
    {"RandomNormal", 0, 0, 1, random_normal, .attributes = "dtype mean scale seed shape"},
    {"RandomUniform", 0, 0, 1, random_uniform, .attributes = "dtype high low seed shape"},
    {"BitShift", 2, 2, 1, bit_shift, .attributes = "direction"},
    {"CastLike", 2, 2, 1, cast_like, .attributes = "saturate round_mode"},
    {"Clip", 1, 3, 1, clip, "min max", .settings = FROM_INPUT(1)},
    {"Mean", 1, ANY_NUMBER, 1, mean, .binary = nn_add},
    {"Mod", 2, 2, 1, modulo, .attributes = "fmod"},
    {"Pow", 2, 2, 1, power, .settings = FROM_INPUT(1)},
    {"Where", 3, 3, 1, where, .attributes = ""},
    {0},
};
