// The fast kernels and their gradients, on shapes that cross the edges of their tiles, against the
// CPU's decompositions in f64. The shapes are tiny enough for Oclgrind.
#include "common.h"

#define MAX_INPUTS 4

typedef struct sample {
    const char *name;
    nn_tensor (*function)(const nn_tensor *inputs, int64_t variant);
    int64_t variant;
    nn_dtype dtype;
    nn_shape shapes[MAX_INPUTS]; // those of rank 0 are left out
} sample;

static nn_tensor softmax(const nn_tensor *x, int64_t logarithm)
{
    return logarithm ? nn_log_softmax(x[0], 1) : nn_softmax(x[0], 1);
}

static nn_tensor cross_entropy(const nn_tensor *x, int64_t ignored)
{
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.reduction = NN_LOSS_NONE;
    options.ignore_index = ignored;
    return nn_cross_entropy(x[0], nn_arange(x->context, NN_I32, 0, (double)nn_size(*x, 0), 1),
                            &options);
}

static nn_tensor norm(const nn_tensor *x, int64_t rms)
{
    return rms ? nn_rms_norm(x[0], 1, x[1], 1e-5) : nn_layer_norm(x[0], 1, x[1], x[2], 1e-5);
}

static nn_tensor pool(const nn_tensor *x, int64_t dilation)
{
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = 2;
    options.padding[0] = 1;
    options.dilation[1] = dilation;
    return nn_max_pool2d(x[0], 3, 2, &options);
}

// The variant is the causal offset, or -1 for no causal mask.
static nn_tensor attention(const nn_tensor *x, int64_t offset)
{
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.causal = offset >= 0;
    options.causal_offset = offset >= 0 ? offset : 0;
    options.scale = 0.5;
    if (x[3].context)
        options.mask = nn_greater(x[3], nn_scalar(x->context, -0.5));
    return nn_attention(x[0], x[1], x[2], &options);
}

// The variant is the window. x[3] is a bias.
static nn_tensor dropped_attention(const nn_tensor *x, int64_t window)
{
    nn_attention_options options = {.size = sizeof options,
                                    .scale = 0.5,
                                    .dropout = 0.25,
                                    .bias = x[3],
                                    .window = window,
                                    .soft_cap = 2};
    return nn_attention(x[0], x[1], x[2], &options);
}

static nn_tensor product(const nn_tensor *x, int64_t transposed)
{
    return transposed ? nn_affine(x[0], x[1], x[2]) : nn_matmul(x[0], x[1]);
}

// With an adapter, whose gradient is such a pair too.
static nn_tensor adapted(const nn_tensor *x, int64_t unused)
{
    (void)unused;
    nn_tensor y = nn_affine(x[0], x[1], NN_NO_TENSOR);
    return nn_add(y, nn_affine(nn_affine(x[0], x[2], NN_NO_TENSOR), x[3], NN_NO_TENSOR));
}

static nn_tensor convolution(const nn_tensor *x, int64_t stride)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = stride;
    options.padding[0] = options.padding[1] = 1;
    return nn_conv2d(x[0], x[1], NN_NO_TENSOR, &options);
}

// clang-format off
#define S(...) {NN_COUNT_(__VA_ARGS__), {__VA_ARGS__}}
static const sample samples[] = {
    {"softmax", softmax, 0, NN_F32, {S(5, 10)}},
    {"log_softmax_long", softmax, 1, NN_F32, {S(2, 9000)}},
    {"cross_entropy", cross_entropy, 2, NN_F32, {S(7, 37)}},
    {"cross_entropy_bf16", cross_entropy, -100, NN_BF16, {S(3, 1200)}},
    {"layer_norm", norm, 0, NN_F32, {S(9, 72), S(72), S(72)}},
    {"rms_norm", norm, 1, NN_F16, {S(3, 7), S(7)}},
    {"max_pool", pool, 1, NN_F32, {S(2, 8, 5, 6)}},
    {"max_pool_dilated", pool, 2, NN_F32, {S(1, 3, 6, 7)}},
    {"attention_causal", attention, 0, NN_F32, {S(1, 1, 70, 8), S(1, 1, 70, 8), S(1, 1, 70, 8)}},
    {"attention_masked", attention, -1, NN_F32,
     {S(2, 2, 5, 3), S(2, 1, 35, 3), S(2, 1, 35, 34), S(5, 35)}},
    {"attention_dropped", dropped_attention, 12, NN_F32,
     {S(1, 2, 37, 8), S(1, 1, 37, 8), S(1, 1, 37, 8), S(37, 37)}},
    {"attention_wide", dropped_attention, 0, NN_F32,
     {S(1, 1, 5, 132), S(1, 1, 18, 132), S(1, 1, 18, 8)}},
    {"attention_f16", attention, 9, NN_F16, {S(1, 4, 66, 16), S(1, 2, 75, 16), S(1, 2, 75, 24)}},
    {"attention_bf16", attention, -1, NN_BF16,
     {S(1, 1, 40, 64), S(1, 1, 33, 64), S(1, 1, 33, 64), S(40, 33)}},
    {"matmul_f16", product, 0, NN_F16, {S(2, 40, 72), S(2, 72, 136)}},
    {"matmul_f32", product, 0, NN_F32, {S(136, 72), S(72, 140)}},
    {"affine_odd_f32", product, 1, NN_F32, {S(67, 75), S(69, 75), S(69)}},
    {"affine_bf16", product, 1, NN_BF16, {S(136, 48), S(40, 48), S(40)}},
    {"affine_odd_f16", product, 1, NN_F16, {S(67, 35), S(33, 35), S(33)}},
    {"adapted_f16", adapted, 0, NN_F16, {S(40, 96), S(104, 96), S(24, 96), S(104, 24)}},
    {"conv_f32", convolution, 1, NN_F32, {S(2, 32, 7, 6), S(32, 32, 2, 2)}},
    {"conv_f16", convolution, 1, NN_F16, {S(1, 16, 7, 6), S(32, 16, 3, 3)}},
    {"conv_strided_bf16", convolution, 2, NN_BF16, {S(2, 32, 7, 7), S(32, 32, 3, 3)}},
};
// clang-format on

// Rounded to the sample's dtype on the CPU, which spares the device kernels that are not the point.
static nn_tensor noise(nn_context *cpu, nn_context *nn, const sample *test, nn_shape shape,
                       int seed)
{
    nn_tensor rounded = nn_cast(uploaded_noise(cpu, shape, (uint32_t)seed), test->dtype);
    return nn == cpu ? nn_detach(nn_cast(rounded, NN_F64)) : nn_copy_to(rounded, nn);
}

// The result and each gradient.
static void evaluate(nn_context *cpu, nn_context *nn, const sample *test, nn_tensor *results)
{
    nn_tensor inputs[MAX_INPUTS] = {0};
    int32_t count = 0;
    for (; count < MAX_INPUTS && test->shapes[count].rank; count++)
        inputs[count] = noise(cpu, nn, test, test->shapes[count], count);
    results[0] = test->function(inputs, test->variant);
    nn_tensor upstream = noise(cpu, nn, test, nn_shape_of(results[0]), count);
    count = count < 3 ? count : 3;
    nn_vjp(results[0], nn_cast(upstream, nn_dtype_of(results[0])), inputs, count, results + 1);
    nn_evaluate(nn, results, count + 1);
    assert_ok(nn);
}

static void matches_the_reference(void **state)
{
    const sample *test = *state;
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.separate_buffers = true;
    nn_context *device = nn_context_create(&options);
    options.backend = "cpu";
    options.fast_kernels = false;
    nn_context *reference = nn_context_create(&options);
    nn_tensor got[MAX_INPUTS] = {0};
    nn_tensor want[MAX_INPUTS] = {0};
    evaluate(reference, device, test, got);
    evaluate(reference, reference, test, want);
    // A few roundings of the largest element.
    double tolerance = test->dtype == NN_F32 ? 4e-6 : test->dtype == NN_F16 ? 2e-3 : 1.6e-2;
    for (int i = 0; i < MAX_INPUTS && (i == 0 || test->shapes[i - 1].rank); i++) {
        nn_tensor error = nn_sub(nn_copy_to(got[i], reference), want[i]);
        assert_ok(device);
        assert_near(nn_item(nn_max(nn_abs(error), NN_ALL_AXES, false)), 0, 0,
                    tolerance * nn_item(nn_max(nn_abs(want[i]), NN_ALL_AXES, false)));
    }
    nn_context_destroy(device);
    nn_context_destroy(reference);
}

int main(void)
{
    struct CMUnitTest tests[sizeof samples / sizeof *samples];
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++)
        tests[i] = (struct CMUnitTest){samples[i].name, matches_the_reference,
                                       .initial_state = (void *)&samples[i]};
    return RUN_TESTS(tests);
}
