// Random tensors, as maps over the words of one Philox stream.
//
// A draw of n elements that needs several words for each takes them in rounds: element i of round
// r has word r * n + i.
#include "ops/definitions.h"

#include <nngrad/random.h>

#include <float.h>
#include <inttypes.h>

// ---- The stream ---------------------------------------------------------------------------------

enum { COUNT_LOW, COUNT_HIGH, SEED_LOW, SEED_HIGH };

// 1 where adding a number that is not negative to the low word of a count overflows it, else 0.
static nn_tensor carry_of(nn_tensor low, nn_tensor added)
{
    nn_tensor has_top_bit = is_below(low, 0);
    return nn_cast(nn_and(has_top_bit, is_above(nn_add(low, added), -1)), NN_I32);
}

nn_tensor advance_random_state(nn_tensor state, int32_t draws)
{
    call c = call_begin(state.context, "random");
    nn_tensor added = add_scalar(c.nn, NN_I32, integer(draws), false);
    nn_tensor word = positions(c.nn, NN_SHAPE(STREAM_WORDS));
    nn_tensor carry = carry_of(sliced(state, 0, COUNT_LOW, 1), added);
    carry = masked(carry, is_exactly(word, COUNT_HIGH));
    return call_return(c, nn_add(state, nn_where(is_exactly(word, COUNT_LOW), added, carry)));
}

typedef struct draw {
    nn_context *nn;
    nn_shape shape;
    nn_tensor state[STREAM_WORDS];
    int64_t used; // words
} draw;

static draw draw_begin(nn_context *nn, nn_shape shape)
{
    draw self = {.nn = nn, .shape = shape};
    nn_tensor added;
    nn_tensor state = take_draw(nn, &added);
    if (is_given(sample_number(nn)))
        added = nn_add(added, sample_number(nn));
    for (int32_t i = 0; i < STREAM_WORDS; i++)
        self.state[i] = reshaped(sliced(state, 0, i, 1), NN_SCALAR_SHAPE);
    self.state[COUNT_HIGH] = nn_add(self.state[COUNT_HIGH], carry_of(self.state[COUNT_LOW], added));
    self.state[COUNT_LOW] = nn_add(self.state[COUNT_LOW], added);
    return self;
}

// The next round: i32, with all 32 bits random.
static nn_tensor draw_words(draw *self)
{
    static const op_def op = {.name = "random", .form = FORM_MAP, .instruction = NN_INSTR_RANDOM};
    int64_t first = self->used;
    nn_tensor inputs[1 + STREAM_WORDS] = {positions(self->nn, self->shape)};
    self->used += nn_element_count(inputs[0]);
    if (first > 0)
        inputs[0] = plus(nn_cast(inputs[0], counting_dtype(self->used)), (double)first);
    for (int32_t i = 0; i < STREAM_WORDS; i++)
        inputs[1 + i] = expanded(self->state[i], self->shape);
    return apply_instruction(&op, NN_I32, inputs, COUNT_OF(inputs));
}

// The lowest `count` bits of the next round, as a number of this dtype.
static nn_tensor draw_bits(draw *self, int32_t count, nn_dtype dtype)
{
    nn_tensor words = draw_words(self);
    return nn_cast(nn_bitwise_and(words, integer_literal(words, (INT64_C(1) << count) - 1)), dtype);
}

// In [0, 1), as f64 for that dtype and else as f32. Every step is exact.
static nn_tensor draw_unit(draw *self, nn_dtype dtype)
{
    if (dtype != NN_F64)
        return times(draw_bits(self, FLT_MANT_DIG, NN_F32), 0x1p-24);
    nn_tensor coarse = times(draw_bits(self, FLT_MANT_DIG, NN_F64), 0x1p-24);
    return nn_add(coarse, times(draw_bits(self, DBL_MANT_DIG - FLT_MANT_DIG, NN_F64), 0x1p-53));
}

// With mean 1. Never 0 and never infinite, so it has a logarithm.
static nn_tensor draw_exponential(draw *self, nn_dtype dtype)
{
    nn_tensor unit = draw_unit(self, dtype);
    return nn_neg(nn_log(nn_maximum(unit, literal(unit, dtype == NN_F64 ? 0x1p-54 : 0x1p-25))));
}

// The method of Box and Muller.
static nn_tensor draw_normal(draw *self, nn_dtype dtype)
{
    nn_tensor radius = nn_sqrt(times(draw_exponential(self, dtype), 2));
    return nn_mul(radius, nn_cos(times(plus(draw_unit(self, dtype), -0.5), 2 * M_PI)));
}

nn_tensor random_stream(const nn_tensor *words)
{
    nn_tensor place = positions(words->context, NN_SHAPE(STREAM_WORDS));
    nn_tensor stream = words[0];
    for (int32_t i = 1; i < STREAM_WORDS; i++)
        stream = nn_where(is_exactly(place, i), words[i], stream);
    return stream;
}

nn_tensor draw_stream(nn_context *nn)
{
    draw d = draw_begin(nn, NN_SCALAR_SHAPE);
    return random_stream(d.state);
}

nn_tensor stream_units(nn_tensor stream, nn_shape shape)
{
    draw d = {.nn = stream.context, .shape = shape};
    for (int32_t i = 0; i < STREAM_WORDS; i++)
        d.state[i] = reshaped(sliced(stream, 0, i, 1), NN_SCALAR_SHAPE);
    return draw_unit(&d, NN_F32);
}

// ---- Floats -------------------------------------------------------------------------------------

static bool check_float_draw(nn_context *nn, nn_dtype dtype, nn_shape shape)
{
    return check_new_type(nn, &(tensor_type){dtype, shape}) &&
           (nn_dtype_is_float(dtype) ||
            REFUSE(nn, NN_ERROR_DTYPE, "needs a float dtype, but got %s", nn_dtype_name(dtype)));
}

// The greatest number of the dtype that is at most `value`.
static double rounded_down(double value, nn_dtype dtype)
{
    int exponent = 0;
    frexp(value, &exponent);
    int lowest = 3 - nn_dtype_info_of(dtype)->max_exponent; // of a normal number, as frexp counts
    int spacing = (exponent > lowest ? exponent : lowest) - nn_dtype_info_of(dtype)->digits;
    return ldexp(floor(ldexp(value, -spacing)), spacing);
}

nn_tensor nn_random_uniform(nn_context *nn, nn_dtype dtype, nn_shape shape, double low, double high)
{
    call c = call_begin(nn, "random_uniform");
    if (!check_float_draw(nn, dtype, shape))
        return call_abandon(c);
    double largest = dtype_largest(dtype);
    if (!isfinite(low) || !isfinite(high) || low > high || low < -largest || high > largest ||
        high / 2 - low / 2 > dtype_largest(dtype_register(dtype)) / 2)
        return call_fail(c, NN_ERROR_ARGUMENT, "[%g, %g) is not a range of %s", low, high,
                         nn_dtype_name(dtype));
    draw d = draw_begin(nn, shape);
    // A sum and then a product, which no backend can fuse into one rounding.
    double width = high - low;
    nn_tensor x =
        nn_mul_scalar(nn_add_scalar(draw_unit(&d, dtype), width > 0 ? low / width : 0), width);
    double first = -rounded_down(-low, dtype);
    double last = rounded_down(high == 0 ? -DBL_MIN : nextafter(high, -INFINITY), dtype);
    return call_return(
        c, nn_cast(first <= last ? nn_clip_scalar(x, first, last) : nn_clip_scalar(x, low, low),
                   dtype));
}

static nn_tensor build_normal(const char *name, nn_context *nn, nn_dtype dtype, nn_shape shape,
                              double mean, double deviation, bool exponentiate)
{
    call c = call_begin(nn, name);
    if (!check_float_draw(nn, dtype, shape))
        return call_abandon(c);
    if (!isfinite(mean) || !isfinite(deviation) || deviation < 0)
        return call_fail(c, NN_ERROR_ARGUMENT,
                         "no normal distribution has mean %g and deviation %g", mean, deviation);
    draw d = draw_begin(nn, shape);
    nn_tensor x = nn_add_scalar(nn_mul_scalar(draw_normal(&d, dtype), deviation), mean);
    return call_return(c, nn_cast(exponentiate ? nn_exp(x) : x, dtype));
}

nn_tensor nn_random_normal(nn_context *nn, nn_dtype dtype, nn_shape shape, double mean,
                           double deviation)
{
    return build_normal("random_normal", nn, dtype, shape, mean, deviation, false);
}

nn_tensor nn_random_log_normal(nn_context *nn, nn_dtype dtype, nn_shape shape, double mean,
                               double deviation)
{
    return build_normal("random_log_normal", nn, dtype, shape, mean, deviation, true);
}

nn_tensor nn_random_exponential(nn_context *nn, nn_dtype dtype, nn_shape shape, double rate)
{
    call c = call_begin(nn, "random_exponential");
    if (!check_float_draw(nn, dtype, shape) || !check_positive(nn, "the rate", rate))
        return call_abandon(c);
    draw d = draw_begin(nn, shape);
    return call_return(c, nn_cast(nn_div_scalar(draw_exponential(&d, dtype), rate), dtype));
}

// The method of Marsaglia and Tsang, for a concentration of 1 or more. It rejects under 5% of its
// candidates, so all of these fail for fewer than one element in 10^10.
enum { GAMMA_CANDIDATES = 8 };

static nn_tensor draw_gamma(draw *self, nn_dtype dtype, double concentration)
{
    nn_shape shape = self->shape;
    self->shape = NN_SHAPE(GAMMA_CANDIDATES, shape_count(&shape));
    double mode = concentration - 1.0 / 3;
    nn_tensor normal = draw_normal(self, dtype);
    nn_tensor root = plus(nn_mul_scalar(normal, 1 / sqrt(9 * mode)), 1);
    nn_tensor is_positive = is_above(root, 0);
    nn_tensor cube = nn_pow_scalar(replaced(root, nn_not(is_positive), 1), 3);
    nn_tensor cost = nn_mul_scalar(nn_sub(plus(cube, -1), nn_log(cube)), mode);
    cost = nn_sub(cost, times(nn_square(normal), 0.5));
    nn_tensor accepted = nn_and(is_positive, nn_less(cost, draw_exponential(self, dtype)));
    self->shape = shape;
    nn_tensor chosen = gathered(cube, 0, reduced(nn_cast(accepted, NN_I32), NN_REDUCE_ARGMAX, 1U));
    return nn_mul_scalar(reshaped(chosen, shape), mode);
}

nn_tensor nn_random_gamma(nn_context *nn, nn_dtype dtype, nn_shape shape, double concentration,
                          double rate)
{
    call c = call_begin(nn, "random_gamma");
    if (!check_float_draw(nn, dtype, shape) ||
        !check_positive(nn, "the concentration", concentration) ||
        !check_positive(nn, "the rate", rate))
        return call_abandon(c);
    draw d = draw_begin(nn, shape);
    nn_tensor x = draw_gamma(&d, dtype, concentration + (concentration < 1));
    if (concentration < 1) // gamma(a) = gamma(a + 1) * uniform^(1 / a)
        x = nn_mul(x, nn_exp(nn_div_scalar(draw_exponential(&d, dtype), -concentration)));
    return call_return(c, nn_cast(nn_div_scalar(x, rate), dtype));
}

// ---- Choices ------------------------------------------------------------------------------------

// Its inputs are the probability and the words of the stream. It is one node, so that a rewrite can
// hand the draw to a kernel.
static void bernoulli_decompose(const op_args *a, nn_tensor *outputs)
{
    draw d = {.nn = a->nn, .shape = a->result->shape};
    for (int32_t i = 0; i < STREAM_WORDS; i++)
        d.state[i] = a->input[1 + i];
    outputs[0] = nn_less(draw_unit(&d, NN_F32), a->input[0]);
}

const op_def op_bernoulli = {COMPOSITE_OP("bernoulli", bernoulli_decompose)};

nn_tensor nn_random_bernoulli(nn_context *nn, nn_dtype dtype, nn_shape shape, double probability)
{
    call c = call_begin(nn, "random_bernoulli");
    if (!check_new_type(nn, &(tensor_type){dtype, shape}) ||
        !check_probability(nn, "the probability", probability))
        return call_abandon(c);
    draw d = draw_begin(nn, shape);
    nn_tensor inputs[1 + STREAM_WORDS] = {add_scalar(nn, NN_F32, real(probability), false)};
    for (int32_t i = 0; i < STREAM_WORDS; i++)
        inputs[1 + i] = d.state[i];
    nn_tensor chosen = add_node(nn, &op_bernoulli, (tensor_type){NN_BOOL, shape}, inputs,
                                COUNT_OF(inputs), NULL, 0);
    return call_return(c, nn_cast(chosen, dtype));
}

nn_tensor nn_dropout(nn_tensor x, double probability, bool training)
{
    call c = call_begin(x.context, "dropout");
    tensor_type type;
    if (!read_float_type(c.nn, x, "the input", &type) ||
        !check_probability(c.nn, "the probability", probability))
        return call_abandon(c);
    if (!training || probability == 0)
        return call_return(c, x);
    nn_tensor dropped = nn_random_bernoulli(c.nn, NN_BOOL, type.shape, probability);
    return call_return(
        c, replaced(nn_mul_scalar(x, probability < 1 ? 1 / (1 - probability) : 0), dropped, 0));
}

static nn_tensor draw_remainder(draw *self, nn_tensor range, nn_dtype dtype)
{
    nn_tensor x = draw_bits(self, 31, dtype);
    if (dtype == NN_I64) {
        nn_tensor upper = times(nn_cast(draw_words(self), NN_I64), 0x1p31);
        x = nn_bitwise_and(nn_add(x, upper), integer_literal(x, INT64_MAX));
    }
    return nn_fmod(x, range);
}

// In [0, range). One remainder favours small numbers if the range is wide; a sum of several, modulo
// the range, is even to within 0.5% at the very worst, and to 10^-9 for a range below 2^24.
static nn_tensor draw_below(draw *self, int64_t range)
{
    enum { TERMS = 4 };
    nn_dtype dtype = counting_dtype(range);
    nn_tensor modulus = add_scalar(self->nn, dtype, integer(range), false);
    nn_tensor sum = draw_remainder(self, modulus, dtype);
    for (int32_t i = 1; i < TERMS; i++) {
        sum = nn_sub(sum, draw_remainder(self, modulus, dtype));
        sum = nn_add(sum, masked(modulus, is_below(sum, 0)));
    }
    return sum;
}

nn_tensor nn_random_integers(nn_context *nn, nn_dtype dtype, nn_shape shape, int64_t low,
                             int64_t high)
{
    call c = call_begin(nn, "random_integers");
    if (!check_new_type(nn, &(tensor_type){dtype, shape}))
        return call_abandon(c);
    int64_t range = 0;
    if (__builtin_sub_overflow(high, low, &range) || range < 1)
        return call_fail(c, NN_ERROR_ARGUMENT,
                         "[%" PRId64 ", %" PRId64 ") must hold from 1 to 2^63 - 1 numbers", low,
                         high);
    if (low < nn_dtype_lowest(dtype) || high - 1 > nn_dtype_highest(dtype))
        return call_fail(c, NN_ERROR_ARGUMENT, "%s does not hold all of [%" PRId64 ", %" PRId64 ")",
                         nn_dtype_name(dtype), low, high);
    draw d = draw_begin(nn, shape);
    nn_dtype working = low < INT32_MIN ? NN_I64 : counting_dtype(high - 1);
    nn_tensor x = nn_cast(draw_below(&d, range), working);
    return call_return(c, nn_cast(nn_add(x, add_scalar(nn, working, integer(low), false)), dtype));
}

nn_tensor nn_random_permutation(nn_context *nn, int64_t count)
{
    call c = call_begin(nn, "random_permutation");
    if (!check_new_type(nn, &(tensor_type){NN_I32, NN_SHAPE(count)}))
        return call_abandon(c);
    draw d = draw_begin(nn, NN_SHAPE(count));
    return call_return(c, nn_argsort(draw_words(&d), 0, false));
}

// Of waiting times with rates exp(logits), each is the shortest with its softmax probability.
nn_tensor nn_random_categorical(nn_tensor logits)
{
    call c = call_begin(logits.context, "random_categorical");
    tensor_type type;
    if (!read_float_type(c.nn, logits, "the logits", &type) ||
        !check_rank(c.nn, "the logits", &type.shape, 1))
        return call_abandon(c);
    draw d = draw_begin(c.nn, type.shape);
    nn_tensor scores = nn_sub(logits, nn_log(draw_exponential(&d, type.dtype)));
    return call_return(c, nn_argmax(scores, NN_AXES(-1), false));
}
