// Spelled-out formulas: that they reach the fast ops, and give what they would give as written.
#include "support/counters.h"

enum { MOST_INPUTS = 4, BATCH = 2, HEADS = 3, LENGTH = 5, WIDTH = 8 };

#define LAST NN_AXES(-1)

typedef nn_tensor (*formula)(const nn_tensor *x);

// ---- The formulas -------------------------------------------------------------------------------

static nn_tensor number(nn_tensor like, double value)
{
    return nn_scalar(like.context, value);
}

static nn_tensor gated(nn_tensor x, nn_tensor gate)
{
    return nn_mul(nn_mul_scalar(x, 0.5), nn_add_scalar(gate, 1));
}

static nn_tensor gelu(const nn_tensor *x)
{
    return gated(x[0], nn_erf(nn_div(x[0], nn_sqrt(number(x[0], 2)))));
}

static nn_tensor gelu_of_product(const nn_tensor *x)
{
    return gelu((nn_tensor[]){nn_mul_scalar(nn_mul(x[0], x[1]), 2)});
}

static nn_tensor fast_gelu_of_product(const nn_tensor *x)
{
    return nn_gelu(nn_mul_scalar(nn_mul(x[0], x[1]), 2));
}

static nn_tensor gelu_tanh(const nn_tensor *x)
{
    nn_tensor cubic = nn_add(x[0], nn_mul_scalar(nn_pow_scalar(x[0], 3), 0.044715));
    return gated(x[0], nn_tanh(nn_mul_scalar(cubic, sqrt(2 / M_PI))));
}

static nn_tensor fast_gelu_tanh(const nn_tensor *x)
{
    return nn_gelu_tanh(x[0]);
}

static nn_tensor silu(const nn_tensor *x)
{
    return nn_mul(x[0], nn_sigmoid(x[0]));
}

static nn_tensor fast_silu(const nn_tensor *x)
{
    return nn_silu(x[0]);
}

static nn_tensor softmax(const nn_tensor *x)
{
    nn_tensor powers = nn_exp(nn_sub(x[0], nn_max(x[0], LAST, true)));
    return nn_div(powers, nn_sum(powers, LAST, true));
}

static nn_tensor fast_softmax(const nn_tensor *x)
{
    return nn_softmax(x[0], -1);
}

static nn_tensor norm_about(nn_tensor mean, const nn_tensor *x)
{
    nn_tensor centred = nn_sub(x[0], mean);
    nn_tensor variance = nn_mean(nn_mul(centred, centred), LAST, true);
    return nn_add(nn_mul(nn_div(centred, nn_sqrt(nn_add_scalar(variance, 0.01))), x[1]), x[2]);
}

static nn_tensor layer_norm(const nn_tensor *x)
{
    return norm_about(nn_mean(x[0], LAST, true), x);
}

static nn_tensor fast_layer_norm(const nn_tensor *x)
{
    return nn_layer_norm(x[0], 1, x[1], x[2], 0.01);
}

static nn_tensor norm_then_affine(const nn_tensor *x)
{
    return nn_add(nn_mul(nn_layer_norm(x[0], 1, NN_NO_TENSOR, NN_NO_TENSOR, 0.01), x[1]), x[2]);
}

static nn_tensor standardised(nn_tensor x, nn_axes axes, double correction)
{
    nn_tensor inverse = nn_rsqrt(nn_add_scalar(nn_variance(x, axes, correction, true), 0.01));
    return nn_mul(inverse, nn_sub(x, nn_mean(x, axes, true)));
}

static nn_tensor norm_of_two_axes(const nn_tensor *x)
{
    return standardised(x[0], NN_AXES(-2, -1), 0);
}

static nn_tensor fast_norm_of_two_axes(const nn_tensor *x)
{
    return nn_layer_norm(x[0], 2, NN_NO_TENSOR, NN_NO_TENSOR, 0.01);
}

// As Llama has it: in f32, whatever the input's dtype.
static nn_tensor rms_norm(const nn_tensor *x)
{
    nn_dtype dtype = nn_dtype_of(x[0]);
    nn_tensor wide = nn_cast(x[0], dtype == NN_F64 ? NN_F64 : NN_F32);
    nn_tensor mean = nn_unsqueeze(nn_mean(nn_square(wide), LAST, false), -1);
    return nn_mul(x[1], nn_cast(nn_mul(wide, nn_rsqrt(nn_add_scalar(mean, 0.01))), dtype));
}

static nn_tensor products(const nn_tensor *x)
{
    return nn_matmul(x[0], nn_transpose(x[1], -2, -1));
}

static nn_tensor attend(nn_tensor scores, const nn_tensor *x)
{
    return nn_matmul(nn_softmax(scores, -1), x[2]);
}

static nn_tensor attention(const nn_tensor *x)
{
    return attend(nn_div_scalar(products(x), sqrt(WIDTH)), x);
}

static nn_tensor fast_attention(const nn_tensor *x)
{
    return nn_attention(x[0], x[1], x[2], NULL);
}

static nn_tensor biased_attention(const nn_tensor *x)
{
    nn_tensor keys = nn_mul_scalar(nn_transpose(x[1], -2, -1), 0.7);
    return attend(nn_add(x[3], nn_matmul(nn_mul_scalar(x[0], 0.6), keys)), x);
}

static nn_tensor causal_attention(const nn_tensor *x)
{
    nn_tensor places = INDICES(x->context, 0, 1, 2, 3, 4);
    nn_tensor is_later = nn_greater(places, nn_unsqueeze(places, 1));
    nn_tensor scores = nn_where(is_later, number(x[0], -INFINITY), nn_add(products(x), x[3]));
    return nn_matmul(softmax(&scores), x[2]);
}

// The heads are part of the batch, but for the mask.
static nn_tensor folded_attention(const nn_tensor *x)
{
    nn_tensor flat[] = {nn_flatten(x[0], 0, 1), nn_flatten(x[1], 0, 1), nn_flatten(x[2], 0, 1)};
    nn_tensor scores = nn_reshape(products(flat), NN_SHAPE(BATCH, HEADS, LENGTH, LENGTH));
    return attend(nn_flatten(nn_add(scores, x[3]), 0, 1), flat);
}

static nn_tensor triangle(nn_context *nn, int64_t diagonal)
{
    return nn_tril(nn_ones(nn, NN_BOOL, NN_SHAPE(LENGTH, LENGTH)), diagonal);
}

static nn_tensor as_mask(nn_tensor shown, double fill, nn_tensor like)
{
    return nn_where(shown, nn_zeros(like.context, nn_dtype_of(like), NN_SHAPE(1)),
                    number(like, fill));
}

// [BATCH, 1, 1, LENGTH]. The second sample's first two keys are padding.
static nn_tensor unpadded(nn_context *nn)
{
    nn_tensor shown = nn_cast(FLOATS(nn, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1), NN_BOOL);
    return nn_reshape(shown, NN_SHAPE(BATCH, 1, 1, LENGTH));
}

static nn_tensor sliding_attention(const nn_tensor *x)
{
    nn_tensor shown = nn_and(triangle(x->context, 0), nn_not(triangle(x->context, -2)));
    nn_tensor scores = nn_mul_scalar(nn_tanh(nn_div_scalar(products(x), 4)), 2);
    return attend(nn_add(scores, as_mask(shown, -2e4, x[0])), x);
}

static nn_tensor fast_sliding_attention(const nn_tensor *x)
{
    nn_attention_options options = {
        .size = sizeof options, .scale = 0.5, .causal = true, .window = 2, .soft_cap = 2};
    return nn_attention(x[0], x[1], x[2], &options);
}

static nn_tensor counted_attention(const nn_tensor *x)
{
    nn_tensor places = nn_arange(x->context, NN_I32, 0, LENGTH, 1);
    nn_tensor is_later =
        nn_greater(places, nn_unsqueeze(nn_add(places, nn_integer(x->context, 1)), 1));
    return attend(nn_where(is_later, number(x[0], -1e4), products(x)), x);
}

// The first two queries see no key, and so weigh all alike.
static nn_tensor blinded_attention(const nn_tensor *x)
{
    return attend(nn_where(triangle(x->context, -2), products(x), number(x[0], -1e4)), x);
}

static nn_tensor padded_attention(const nn_tensor *x)
{
    nn_tensor shown = nn_broadcast(unpadded(x->context), NN_SHAPE(BATCH, 1, LENGTH, LENGTH));
    return attend(nn_add(products(x), nn_add(x[3], as_mask(shown, -2e4, x[0]))), x);
}

// As PyTorch exports it: the heads share keys, which are transposed with the batch folded in.
static nn_tensor repeated_attention(const nn_tensor *x)
{
    nn_tensor repeated[2];
    for (int32_t i = 0; i < 2; i++) {
        nn_tensor one = nn_unsqueeze(nn_slice(x[1 + i], 1, 0, 1, 1), 2);
        repeated[i] = nn_flatten(nn_broadcast(one, NN_SHAPE(BATCH, 1, HEADS, LENGTH, WIDTH)), 1, 2);
    }
    nn_tensor keys = nn_transpose(nn_flatten(repeated[0], 0, 1), 1, 2);
    nn_tensor scores = nn_matmul(x[0], nn_reshape(keys, NN_SHAPE(BATCH, HEADS, WIDTH, LENGTH)));
    return nn_matmul(nn_softmax(scores, -1), repeated[1]);
}

static nn_tensor dropped_attention(const nn_tensor *x)
{
    nn_seed(x->context, 5);
    return nn_matmul(nn_dropout(nn_softmax(products(x), -1), 0.3, true), x[2]);
}

static nn_tensor rotary_of(nn_tensor front, nn_tensor back, const nn_tensor *x)
{
    nn_tensor turned = nn_concat((nn_tensor[]){nn_neg(back), front}, 2, -1);
    return nn_add(nn_mul(x[0], x[1]), nn_mul(turned, x[2]));
}

static nn_tensor rotary(const nn_tensor *x)
{
    return rotary_of(nn_slice(x[0], -1, 0, WIDTH / 2, 1), nn_slice(x[0], -1, WIDTH / 2, WIDTH, 1),
                     x);
}

static nn_tensor split_rotary(const nn_tensor *x)
{
    nn_tensor halves[2];
    nn_split(x[0], -1, NULL, 2, halves);
    return rotary_of(halves[0], halves[1], x);
}

static nn_tensor pooled_relu(const nn_tensor *x)
{
    return nn_max_pool2d(nn_relu(x[0]), 2, 2, NULL);
}

static nn_tensor relu_of_pool(const nn_tensor *x)
{
    return nn_relu(nn_max_pool2d(x[0], 2, 2, NULL));
}

static nn_tensor projected_rows(const nn_tensor *x)
{
    nn_tensor ids = nn_reshape(INDICES(x->context, 0, 1, 1, 0, 1, 1, 1, 0), NN_SHAPE(2, 4));
    return nn_affine(nn_transpose(nn_embedding(x[0], ids), 0, 1), x[1], x[2]);
}

// ---- Near misses --------------------------------------------------------------------------------

static nn_tensor gelu_of_two(const nn_tensor *x)
{
    return gated(x[0], nn_erf(nn_mul_scalar(x[1], M_SQRT1_2)));
}

static nn_tensor gelu_nearly(const nn_tensor *x)
{
    return gated(x[0], nn_erf(nn_mul_scalar(x[0], 0.707)));
}

static nn_tensor unbiased_norm(const nn_tensor *x)
{
    return standardised(x[0], LAST, 1);
}

static nn_tensor norm_of_columns(const nn_tensor *x)
{
    return standardised(x[0], NN_AXES(0), 0);
}

// Each row is divided by the root mean square of another.
static nn_tensor norm_without_kept_axis(const nn_tensor *x)
{
    return nn_div(x[0], nn_sqrt(nn_add_scalar(nn_mean(nn_square(x[0]), LAST, false), 0.01)));
}

static nn_tensor softmax_over_queries(const nn_tensor *x)
{
    return nn_matmul(nn_softmax(products(x), -2), x[2]);
}

static nn_tensor log_attention(const nn_tensor *x)
{
    return nn_matmul(nn_log_softmax(products(x), -1), x[2]);
}

static nn_tensor scaled_after_bias(const nn_tensor *x)
{
    return attend(nn_mul_scalar(nn_add(products(x), x[3]), 0.5), x);
}

static nn_tensor shifted_rotary(const nn_tensor *x)
{
    return rotary_of(nn_slice(x[0], -1, 1, 5, 1), nn_slice(x[0], -1, 4, 8, 1), x);
}

// ---- Comparing ----------------------------------------------------------------------------------

typedef struct example {
    formula spelled;
    nn_shape shapes[MOST_INPUTS]; // of rank 0 past the last
    const char *launch;           // part of the launches' text; or they are those of
    formula fast;
} example;

// Variables, so that all the inputs are leaves. Returns their count.
static int32_t make_inputs(nn_context *nn, const example *e, nn_dtype dtype, nn_tensor *x)
{
    int32_t count = 0;
    for (; count < MOST_INPUTS && e->shapes[count].rank > 0; count++) {
        float values[BATCH * HEADS * LENGTH * WIDTH];
        for (size_t i = 0; i < sizeof values / sizeof *values; i++)
            values[i] = (float)sin((double)(i * i) * 0.37 + count + 1);
        x[count] = nn_variable(nn_cast(nn_from_f32(nn, values, e->shapes[count]), dtype));
    }
    return count;
}

static void note_launch(void *user, const nn_kernel_time *time)
{
    const char **text = user;
    *text = formatted("%s[%s %s]", *text, time->kernel, time->description);
}

static const char *launches_of(nn_tensor y)
{
    const char *text = "";
    nn_profile(y.context, note_launch, &text);
    assert_int_equal(nn_evaluate(y.context, &y, 1), NN_OK);
    nn_profile(y.context, NULL, NULL);
    return text;
}

// A context that computes everything as it is written.
static nn_context *literal_context(void)
{
    nn_context_options options = default_options();
    options.fuse = options.fast_kernels = false;
    return nn_context_create(&options);
}

static nn_tensor loss_of(nn_tensor y)
{
    return nn_sum(nn_sin(nn_cast(y, NN_F32)), NN_ALL_AXES, false);
}

// The value, each gradient, and a second derivative.
static int32_t results_of(nn_context *nn, const example *e, nn_dtype dtype, nn_tensor *results)
{
    nn_tensor x[MOST_INPUTS];
    int32_t count = make_inputs(nn, e, dtype, x);
    results[0] = e->spelled(x);
    nn_grads(loss_of(results[0]), x, count, results + 1);
    results[count + 1] = nn_grad(loss_of(results[1]), x[0]);
    return count + 2;
}

static void assert_as_written(nn_context *nn, const example *e, nn_dtype dtype, double tolerance)
{
    nn_context *literal = literal_context();
    nn_set_precision(literal, nn_context_precision(nn));
    nn_tensor got[MOST_INPUTS + 2];
    nn_tensor want[MOST_INPUTS + 2];
    int32_t count = results_of(nn, e, dtype, got);
    results_of(literal, e, dtype, want);
    count -= tolerance > 0.01; // 16 bits leave little of a second derivative
    for (int32_t i = 0; i < count; i++) {
        assert_int_equal(nn_dtype_of(got[i]), nn_dtype_of(want[i]));
        assert_tensors_close(got[i], want[i], tolerance);
    }
    nn_context_destroy(literal);
}

static void run_formula(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = ((const example *)user)->spelled(inputs);
}

#define ROWS                                                                                       \
    {                                                                                              \
        .rank = 3, .sizes = { BATCH, LENGTH, WIDTH }                                               \
    }
#define ROW                                                                                        \
    {                                                                                              \
        .rank = 1, .sizes = { WIDTH }                                                              \
    }
#define MATRIX(rows, columns)                                                                      \
    {                                                                                              \
        .rank = 2, .sizes = { rows, columns }                                                      \
    }
#define HEAD                                                                                       \
    {                                                                                              \
        .rank = 4, .sizes = { BATCH, HEADS, LENGTH, WIDTH }                                        \
    }
#define HEAD_BIAS                                                                                  \
    {                                                                                              \
        .rank = 3, .sizes = { HEADS, LENGTH, LENGTH }                                              \
    }
#define ANGLES MATRIX(LENGTH, WIDTH)

static const example examples[] = {
    {gelu_of_product, {ROWS, ROWS}, .fast = fast_gelu_of_product},
    {gelu_tanh, {ROWS}, .fast = fast_gelu_tanh},
    {silu, {ROWS}, .fast = fast_silu},
    {softmax, {ROWS}, .fast = fast_softmax},
    {layer_norm, {ROWS, ROW, ROW}, .fast = fast_layer_norm},
    {layer_norm, {ROW, ROW, ROW}, .fast = fast_layer_norm},
    {layer_norm, {ROWS, ROWS, MATRIX(LENGTH, 1)}, .fast = norm_then_affine},
    {norm_of_two_axes, {ROWS}, .fast = fast_norm_of_two_axes},
    {rms_norm, {ROWS, ROW}, .launch = "[layer_norm "},
    {attention, {HEAD, HEAD, HEAD}, .fast = fast_attention},
    {attention, {HEAD, ANGLES, ANGLES}, .launch = "[attention "},
    {biased_attention, {HEAD, HEAD, HEAD, HEAD_BIAS}, .launch = "[attention "},
    {causal_attention, {HEAD, HEAD, HEAD, HEAD_BIAS}, .launch = "[attention "},
    {folded_attention, {HEAD, HEAD, HEAD, HEAD_BIAS}, .launch = "[attention "},
    {sliding_attention, {HEAD, HEAD, HEAD}, .fast = fast_sliding_attention},
    {sliding_attention, {HEAD, HEAD, HEAD}, .launch = "2x5x3x8 causal window capped]"},
    {counted_attention, {HEAD, HEAD, HEAD}, .launch = "2x5x3x8, 2x5x3x8 causal]"},
    {blinded_attention, {HEAD, HEAD, HEAD}, .launch = "2x5x3x8, 1x1x5x5]"},
    {padded_attention, {HEAD, HEAD, HEAD, HEAD_BIAS}, .launch = "2x5x3x8, 2x1x1x5, 1x3x5x5]"},
    {repeated_attention, {HEAD, HEAD, HEAD}, .launch = "[attention 2x5x3x8, 2x5x1x8, 2x5x1x8]"},
    {dropped_attention, {HEAD, HEAD, HEAD}, .launch = "2x5x3x8, 2x5x3x8, 4 dropout]"},
    {rotary, {HEAD, ANGLES, ANGLES}, .launch = "x2x4 {"},
    {split_rotary, {HEAD, ANGLES, ANGLES}, .launch = "x2x4 {"},
    {pooled_relu, {HEAD}, .fast = relu_of_pool},
    {projected_rows, {MATRIX(2, 3), MATRIX(WIDTH, 3), ROW}, .launch = "[matmul 2x3, 3x8"},
};

enum { EXAMPLE_COUNT = sizeof examples / sizeof *examples };

static void assert_reaches_fast_op(const example *e, const nn_tensor *x)
{
    const char *launches = launches_of(e->spelled(x));
    if (e->fast)
        assert_string_equal(launches, launches_of(e->fast(x)));
    else
        assert_contains(launches, e->launch);
}

static void each_formula_reaches_its_fast_op(void **state)
{
    nn_context *nn = *state;
    for (const example *e = examples; e < examples + EXAMPLE_COUNT; e++) {
        nn_tensor x[MOST_INPUTS];
        make_inputs(nn, e, NN_F32, x);
        assert_reaches_fast_op(e, x);
    }
}

static void values_and_derivatives_are_as_written(void **state)
{
    nn_context *nn = *state;
    for (const example *e = examples; e < examples + EXAMPLE_COUNT; e++) {
        assert_as_written(nn, e, NN_F32, 2e-4);
        nn_tensor x[MOST_INPUTS];
        int32_t count = make_inputs(nn, e, NN_F64, x);
        assert_close(nn_check_gradients(run_formula, (void *)e, x, count, 1e-6), 0, 1e-6);
    }
}

static void casts_hide_nothing(void **state)
{
    nn_context *nn = *state;
    for (const example *e = examples; e < examples + EXAMPLE_COUNT; e++) {
        for (int mixed = 0; mixed < 2; mixed++) {
            nn_tensor x[MOST_INPUTS];
            nn_set_precision(nn, mixed ? NN_PRECISION_BF16 : NN_PRECISION_FP32);
            make_inputs(nn, e, mixed ? NN_F32 : NN_BF16, x);
            assert_reaches_fast_op(e, x);
            nn_set_precision(nn, mixed ? NN_PRECISION_F16 : NN_PRECISION_FP32);
            assert_as_written(nn, e, mixed ? NN_F32 : NN_F16, 0.03);
        }
    }
}

static void near_misses_are_left_alone(void **state)
{
    static const example misses[] = {
        {gelu_of_two, {ROWS, ROWS}, .launch = "mul erf mul add"},
        {gelu_nearly, {ROWS}, .launch = "mul erf mul add"},
        {unbiased_norm, {ROWS}, .launch = "[layer_norm"},
        {norm_of_columns, {MATRIX(WIDTH, WIDTH)}, .launch = "[layer_norm"},
        {norm_without_kept_axis, {MATRIX(WIDTH, WIDTH)}, .launch = "[layer_norm"},
        {softmax_over_queries, {HEAD, HEAD, HEAD}, .launch = "[attention"},
        {log_attention, {HEAD, HEAD, HEAD}, .launch = "[attention"},
        {scaled_after_bias, {HEAD, HEAD, HEAD, HEAD_BIAS}, .launch = "[attention"},
        {shifted_rotary, {HEAD, ANGLES, ANGLES}, .launch = "x2x4 {"}};
    nn_context *nn = *state;
    for (const example *e = misses; e < misses + sizeof misses / sizeof *misses; e++) {
        nn_tensor x[MOST_INPUTS];
        make_inputs(nn, e, NN_F32, x);
        assert_null(strstr(launches_of(e->spelled(x)), e->launch));
        assert_as_written(nn, e, NN_F32, 2e-3);
    }
}

// ---- What a rewrite must keep -------------------------------------------------------------------

static const example heads = {attention, {HEAD, HEAD, HEAD}, .fast = fast_attention};

static void a_value_inside_can_be_read_and_has_its_gradient(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[MOST_INPUTS];
    make_inputs(nn, &heads, NN_F32, x);
    nn_tensor weights = nn_softmax(products(x), -1);
    nn_tensor y = nn_matmul(weights, x[2]);
    assert_contains(launches_of(y), "[attention ");
    assert_close(nn_item(nn_sum(weights, NN_ALL_AXES, false)), BATCH * HEADS * LENGTH, 1e-6);
    nn_tensor sums = nn_unsqueeze(nn_sum(x[2], LAST, false), 2);
    assert_tensors_close(nn_grad(nn_sum(y, NN_ALL_AXES, false), weights),
                         nn_broadcast(sums, nn_shape_of(weights)), 1e-5);

    // With x = (1, 3), y0 = (1 - mean) / sqrt(1.01), and the variance is flat at the true mean.
    nn_tensor row[] = {FLOATS(nn, 1, 3), FLOATS(nn, 1, 1), FLOATS(nn, 0, 0)};
    nn_tensor mean = nn_mean(row[0], LAST, true);
    nn_tensor first = nn_select(norm_about(mean, row), 0, 0);
    assert_values(nn_grad(first, mean), 1e-6, -1 / sqrt(1.01));
    assert_values(nn_hessian(first, mean), 1e-6, pow(1.01, -1.5));
}

static void a_mixed_derivative_for_a_value_inside_is_right_or_refused(void **state)
{
    nn_context *nn = *state;
    nn_tensor row[] = {FLOATS(nn, 1, 3), FLOATS(nn, 1, 1), FLOATS(nn, 0, 0)};
    nn_tensor mean = nn_mean(row[0], LAST, true);
    nn_tensor first = nn_select(norm_about(mean, row), 0, 0);
    nn_tensor both[2];
    nn_grads(first, (nn_tensor[]){row[1], mean}, 2, both);
    assert_values(nn_grad(nn_select(both[0], 0, 0), mean), 1e-6, -1 / sqrt(1.01));
    nn_grad(nn_add(first, nn_select(nn_grad(first, row[1]), 0, 0)), mean);
    assert_error(nn, NN_ERROR_ARGUMENT, "x is a value inside", "first gradient");
}

static void a_query_that_sees_no_key_gives_what_softmax_gives(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[3];
    x[0] = x[1] = x[2] = nn_reshape(FLOATS(nn, 1, 0, 0, 1), NN_SHAPE(2, 2));
    nn_tensor mask = nn_reshape(FLOATS(nn, -INFINITY, 0, -INFINITY, -INFINITY), NN_SHAPE(2, 2));
    nn_tensor weights = nn_softmax(nn_add(products(x), mask), -1);
    nn_tensor y = nn_matmul(weights, x[2]);
    assert_contains(launches_of(y), "[attention ");
    assert_values(y, 1e-6, 0, 1, NAN, NAN);
    y = nn_matmul(nn_where(nn_isnan(weights), number(y, 0), weights), x[2]);
    assert_contains(launches_of(y), "[attention ");
    assert_values(y, 1e-6, 0, 1, 0, 0);
    mask = nn_reshape(FLOATS(nn, -1e9F, 0, -1e9F, -1e9F), NN_SHAPE(2, 2));
    y = attend(nn_add(products(x), mask), x);
    assert_values(y, 1e-6, 0, 1, 0.5, 0.5);
}

static void padding_beside_a_causal_mask_leaves_a_mask_of_keys(void **state)
{
    nn_context *contexts[] = {*state, literal_context()};
    nn_tensor results[2][2];
    for (int k = 0; k < 2; k++) {
        nn_tensor x[MOST_INPUTS];
        make_inputs(contexts[k], &heads, NN_F32, x);
        nn_tensor shown = nn_and(triangle(contexts[k], 0), unpadded(contexts[k]));
        results[k][0] = attend(nn_add(products(x), as_mask(shown, -3e38, x[0])), x);
        results[k][1] = nn_grad(loss_of(results[k][0]), x[2]);
    }
    assert_contains(launches_of(results[0][0]), "2x5x3x8, 2x1x1x5 causal]");
    for (int i = 0; i < 2; i++)
        assert_tensors_close(results[0][i], results[1][i], 1e-5);
    nn_context_destroy(contexts[1]);
}

static void infinities_and_nan_come_out_as_written(void **state)
{
    static const formula formulas[] = {gelu, gelu_tanh, silu, softmax, layer_norm, rms_norm};
    nn_context *contexts[] = {*state, literal_context()};
    for (size_t i = 0; i < sizeof formulas / sizeof *formulas; i++) {
        nn_tensor y[2];
        for (int k = 0; k < 2; k++) {
            nn_context *nn = contexts[k];
            nn_tensor x = FLOATS(nn, INFINITY, 1, -INFINITY, 1, NAN, 1, -INFINITY, -INFINITY, 0, 0);
            nn_tensor row = FLOATS(nn, 2, 3);
            y[k] = formulas[i]((nn_tensor[]){nn_reshape(x, NN_SHAPE(5, 2)), row, row});
        }
        assert_tensors_close(y[0], y[1], 1e-6);
    }
    nn_context_destroy(contexts[1]);
}

static void cooled_attention(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = attend(nn_mul(products(x), x[3]), x);
}

static void a_scale_that_changes_stays_data(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[MOST_INPUTS];
    x[0] = x[1] = x[2] = nn_keep(nn_reshape(FLOATS(nn, 1, 0, 0, 1), NN_SHAPE(2, 2)));
    nn_compiled *step = nn_compile(nn, cooled_attention, NULL, 4, 1);
    int64_t plans = 0;
    for (int scale = 2; scale < 5; scale++) {
        double own = 1 / (1 + exp(-scale));
        nn_tensor y[2];
        x[3] = nn_scalar(nn, scale);
        cooled_attention(NULL, x, &y[0]);
        nn_call(step, x, &y[1]);
        for (int i = 0; i < 2; i++)
            assert_values(y[i], 1e-6, own, 1 - own, 1 - own, own);
        plans = plans ? plans : counters_of(nn).plans;
    }
    assert_int_equal(counters_of(nn).plans, plans);
}

static void recomputing_keeps_the_fast_kernels(void **state)
{
    nn_context *nn = *state;
    nn_tensor x[MOST_INPUTS];
    make_inputs(nn, &heads, NN_F32, x);
    nn_tensor y;
    nn_recompute(run_formula, (void *)&heads, x, 3, &y, 1);
    nn_tensor gradient = nn_grad(loss_of(y), x[0]);
    const char *launches = launches_of(gradient);
    assert_contains(launches, "[attention_grad ");
    assert_null(strstr(launches, "[softmax"));
    assert_non_null(strstr(strstr(launches, "[attention ") + 1, "[attention "));
    assert_tensors_close(gradient, nn_grad(loss_of(fast_attention(x)), x[0]), 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_formula_reaches_its_fast_op),
        CONTEXT_TEST(values_and_derivatives_are_as_written),
        CONTEXT_TEST(casts_hide_nothing),
        CONTEXT_TEST(near_misses_are_left_alone),
        CONTEXT_TEST(a_value_inside_can_be_read_and_has_its_gradient),
        CONTEXT_TEST(a_mixed_derivative_for_a_value_inside_is_right_or_refused),
        CONTEXT_TEST(a_query_that_sees_no_key_gives_what_softmax_gives),
        CONTEXT_TEST(padding_beside_a_causal_mask_leaves_a_mask_of_keys),
        CONTEXT_TEST(infinities_and_nan_come_out_as_written),
        CONTEXT_TEST(a_scale_that_changes_stays_data),
        CONTEXT_TEST(recomputing_keeps_the_fast_kernels),
    };
    return RUN_TESTS(tests);
}
