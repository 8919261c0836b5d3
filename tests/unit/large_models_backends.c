// What lets a large model fit: quantised weights, a loss in chunks, and a cache that is written in
// place.
#include "layer_helpers.h"

static double distance(nn_tensor a, nn_tensor b)
{
    nn_tensor difference = nn_sub(nn_cast(a, NN_F32), nn_cast(b, NN_F32));
    return sqrt(nn_item(total(nn_mul(difference, difference))));
}

static double relative_error(nn_tensor got, nn_tensor wanted)
{
    return distance(got, wanted) / distance(wanted, nn_zeros_like(wanted));
}

// ---- Quantised weights --------------------------------------------------------------------------

// Each block of 32 has its own range, and takes every code of 4 bits twice.
static void weights_that_the_codes_can_hold_stay_exact(void **state)
{
    nn_context *nn = *state;
    enum { ROWS = 3, COLUMNS = 64 };
    float values[ROWS * COLUMNS];
    double wanted[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int block = i / 32;
        wanted[i] = values[i] =
            (float)(block == 2 ? 7 : (i * 5 + i / 16) % 16 * (block + 1) - 3 * block);
    }
    nn_layer *layer =
        nn_linear_from(nn_from_f32(nn, values, NN_SHAPE(ROWS, COLUMNS)), NN_NO_TENSOR);
    assert_int_equal(nn_quantize(layer, NULL, 4), NN_OK);
    assert_array(nn_weight(layer, 0), 0, wanted, ROWS * COLUMNS);
    assert_int_equal(nn_element_count(nn_layer_variable(layer, "weight_blocks.codes")),
                     ROWS * COLUMNS / 2);
}

// 32 normal numbers span 4.1 deviations, so rounding to even steps over that errs by 4.1 / steps /
// sqrt(12), of which the two ends have none. The fit must beat that in 4 bits.
static void the_error_is_what_the_bits_allow(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = snapshot(nn_random_normal(nn, NN_F32, NN_SHAPE(64, 96), 0, 1));
    const double bounds[][2] = {{4, 0.076}, {8, 0.0047}};
    for (int i = 0; i < 2; i++) {
        nn_layer *layer = nn_linear_from(weight, NN_NO_TENSOR);
        nn_quantize(layer, "weight", (int32_t)bounds[i][0]);
        double error = relative_error(nn_weight(layer, 0), weight);
        assert_true(error < bounds[i][1] && error > bounds[i][1] / 2);
    }
}

static void a_row_of_any_length_takes_whole_blocks(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = snapshot(nn_random_normal(nn, NN_F32, NN_SHAPE(16, 203), 0, 1));
    nn_layer *layer = nn_linear_from(weight, NN_NO_TENSOR);
    nn_quantize(layer, "weight", 4);
    assert_int_equal(nn_size(nn_layer_variable(layer, "weight_blocks.scales"), 1), 7);
    assert_true(relative_error(nn_weight(layer, 0), weight) < 0.076);
    for (int64_t rows = 1; rows <= 5; rows += 4) {
        nn_tensor x = wave(nn, 1, NN_SHAPE(rows, 203));
        nn_tensor wanted = nn_affine(x, nn_weight(layer, 0), NN_NO_TENSOR);
        assert_true(relative_error(nn_forward(layer, x), wanted) < 2e-6);
    }
}

static void adapters_train_through_a_quantised_weight(void **state)
{
    nn_context *nn = *state;
    nn_layer *packed = nn_linear(nn, 24, 10, NULL);
    nn_quantize(packed, NULL, 4);
    nn_layer *plain = nn_linear_from(nn_weight(packed, 0), nn_layer_variable(packed, "bias"));
    nn_layer *layers[] = {packed, plain};
    for (int64_t rows = 1; rows <= 5; rows += 4) {
        nn_tensor x = wave(nn, 1, NN_SHAPE(rows, 24));
        nn_tensor results[2][3];
        for (int i = 0; i < 2; i++) {
            if (rows == 1)
                nn_lora_attach(layers[i], "weight", 2, 4);
            nn_assign(nn_layer_variable(layers[i], "weight_lora.A"), wave(nn, 2, NN_SHAPE(2, 24)));
            nn_tensor up = nn_layer_variable(layers[i], "weight_lora.B");
            nn_assign(up, wave(nn, 3, NN_SHAPE(10, 2)));
            results[i][0] = nn_forward(layers[i], x);
            nn_grads(total(nn_sin(results[i][0])), (nn_tensor[]){x, up}, 2, &results[i][1]);
        }
        for (int i = 0; i < 3; i++)
            assert_true(relative_error(results[0][i], results[1][i]) < 1e-5);
    }
    nn_lora_merge(packed);
    assert_error(nn, NN_ERROR_STATE, "quantised", "unquantised model");
    assert_non_null(nn_layer_find(packed, "weight_lora"));
}

// The whole numbers here, and their sums, are exact, except that a block's scale and minimum keep
// the rounding of their fit. Rows of 1,120 take two pieces on the CPU, and those of 24 have short
// blocks.
static void a_few_rows_meet_the_weight_as_it_is_stored(void **state)
{
    nn_context *nn = *state;
    enum { OUTPUTS = 19, LONG = 1120, MOST_ROWS = 5 };
    static float weights[OUTPUTS * LONG];
    static float inputs[MOST_ROWS * LONG];
    const int forms[][3] = {{NN_BF16, 0, LONG}, {NN_F16, 0, 70},   {NN_BF16, 4, LONG},
                            {NN_F32, 4, 24},    {NN_F32, 8, LONG}, {NN_F16, 8, 64}};
    for (size_t form = 0; form < sizeof forms / sizeof *forms; form++) {
        int width = forms[form][2];
        int top = forms[form][1] == 8 ? 255 : 15;
        for (int i = 0; i < OUTPUTS * width; i++) {
            int row = i / width;
            int code = i % 8 < 2 ? i % 2 * top : i * 7 % 13; // any 8 in a row span the codes
            weights[i] = (float)(code - row);
        }
        nn_tensor weight = nn_from_f32(nn, weights, NN_SHAPE(OUTPUTS, width));
        nn_layer *layer = nn_linear_from(nn_cast(weight, (nn_dtype)forms[form][0]), NN_NO_TENSOR);
        if (forms[form][1])
            nn_quantize(layer, NULL, forms[form][1]);
        for (int i = 0; i < MOST_ROWS * width; i++)
            inputs[i] = (float)(i * 5 % 11 - 5);
        double wanted[MOST_ROWS * OUTPUTS] = {0};
        for (int i = 0; i < MOST_ROWS * OUTPUTS; i++)
            for (int k = 0; k < width; k++)
                wanted[i] += inputs[i / OUTPUTS * width + k] * weights[i % OUTPUTS * width + k];
        for (int rows = 1; rows <= MOST_ROWS; rows += 2) {
            nn_tensor y = nn_forward(layer, nn_from_f32(nn, inputs, NN_SHAPE(rows, width)));
            assert_array(forms[form][1] ? nn_round(y) : y, 0, wanted, rows * OUTPUTS);
        }
    }
}

static void tied_weights_share_their_blocks(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_embedding_layer(nn, 9, 8, NULL));
    nn_append(model, nn_linear_from(nn_layer_variable(model, "0.weight"), NN_NO_TENSOR));
    nn_quantize(model, "0", 8);
    assert_ptr_equal(nn_layer_find(model, "0.weight_blocks"),
                     nn_layer_find(model, "1.weight_blocks"));
    nn_tensor table = nn_weight(nn_layer_child(model, 1), 0);
    nn_tensor ids = INTEGERS(nn, NN_SHAPE(1, 3), 8, 0, 5);
    nn_tensor wanted = nn_affine(nn_embedding(table, ids), table, NN_NO_TENSOR);
    assert_true(relative_error(nn_forward(nn_layer_clone(model), ids), wanted) < 1e-6);
}

static void a_quantised_layer_is_rebuilt_from_its_settings(void **state)
{
    nn_context *nn = *state;
    nn_layer *packed = nn_linear(nn, 6, 4, NULL);
    nn_quantize(packed, NULL, 4);
    nn_layer *rebuilt = nn_linear(nn, 6, 4, NULL);
    nn_setting settings[] = {{"rows", 5}, {"columns", 6}, {"bits", 4}};
    nn_layer_set_child(rebuilt, "weight_blocks", nn_layer_build(nn, "blocks", settings, 3));
    assert_error(nn, NN_ERROR_SHAPE, "other sizes");
    settings[0].value = 4;
    nn_layer_set_child(rebuilt, "weight_blocks", nn_layer_build(nn, "blocks", settings, 3));
    assert_int_equal(nn_copy_weights(rebuilt, packed), NN_OK);
    nn_tensor x = wave(nn, 1, NN_SHAPE(2, 6));
    assert_close(distance(nn_forward(rebuilt, x), nn_forward(packed, x)), 0, 0);
}

static void what_cannot_be_quantised_is_refused_whole(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 4, 3, NULL));
    nn_append(model, nn_linear(nn, 3, 2, NULL));
    nn_quantize(model, NULL, 5);
    assert_error(nn, NN_ERROR_ARGUMENT, "8 or 4, not 5");
    assert_null(nn_layer_find(model, "0.weight_blocks"));
    nn_quantize(model, "0", 4);
    nn_quantize(model, "0", 8);
    assert_error(nn, NN_ERROR_ARGUMENT, "not quantised yet");
    nn_freeze(model, NULL, false);
    nn_forward(model, wave(nn, 1, NN_SHAPE(2, 4)));
    assert_error(nn, NN_ERROR_STATE, "must stay frozen");
}

static void only_a_few_weights_are_unpacked_at_once(void **state)
{
    nn_context *nn = *state;
    enum { LAYERS = 24, WIDTH = 128, WEIGHT_BYTES = 4 * WIDTH * WIDTH };
    nn_layer *model = nn_sequential(nn);
    for (int i = 0; i < LAYERS; i++) {
        nn_append(model, nn_linear(nn, WIDTH, WIDTH, NULL));
        nn_quantize(nn_layer_child(model, i), NULL, 4);
    }
    nn_tensor x = wave(nn, 1, NN_SHAPE(2, WIDTH));
    assert_true(isfinite(nn_item(total(nn_grad(total(nn_forward(model, x)), x)))));
    assert_true(counters_of(nn).peak_device_bytes < LAYERS * WEIGHT_BYTES / 2);
}

// ---- The loss in chunks -------------------------------------------------------------------------

// The loss, its two gradients, and the gradient of a function of those.
static void differentiate(nn_tensor loss, const nn_tensor *inputs, nn_tensor *results)
{
    results[0] = loss;
    nn_grads(nn_sqrt(loss), inputs, 2, &results[1]);
    results[3] = nn_grad(nn_add(total(nn_sin(results[1])), total(nn_sin(results[2]))), inputs[0]);
}

static void expect_loss_of_whole_logits(nn_context *nn, int64_t classes,
                                        nn_loss_reduction reduction)
{
    enum { ROWS = 14 };
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.reduction = reduction;
    const nn_tensor inputs[] = {wave(nn, 1, NN_SHAPE(2, ROWS / 2, 4)),
                                snapshot(nn_random_normal(nn, NN_F32, NN_SHAPE(classes, 4), 0, 1))};
    nn_tensor targets =
        INTEGERS(nn, NN_SHAPE(ROWS), 3, -100, 0, 4, 1, 1, 2, -100, -100, 4, 0, 3, 2, 1);
    nn_tensor logits =
        nn_reshape(nn_affine(inputs[0], inputs[1], NN_NO_TENSOR), NN_SHAPE(ROWS, classes));
    nn_tensor wanted[4];
    nn_tensor got[4];
    differentiate(nn_cross_entropy(logits, targets, &options), inputs, wanted);
    differentiate(nn_affine_cross_entropy(inputs[0], inputs[1],
                                          nn_reshape(targets, NN_SHAPE(2, ROWS / 2)), &options),
                  inputs, got);
    for (int i = 0; i < 4; i++)
        assert_true(relative_error(got[i], wanted[i]) < 2e-5);
}

static void the_loss_is_that_of_the_whole_logits(void **state)
{
    expect_loss_of_whole_logits(*state, 5, NN_LOSS_MEAN);
}

static nn_context *context_within(int64_t bytes)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.memory_limit = bytes;
    return nn_context_create(&options);
}

// The limit leaves room for five rows of logits at a time.
static void so_it_is_in_several_chunks(void **state)
{
    (void)state;
    nn_context *nn = context_within(8 << 20);
    expect_loss_of_whole_logits(nn, 12000, NN_LOSS_SUM);
    nn_context_destroy(nn);
}

static void the_logits_never_exist_whole(void **state)
{
    (void)state;
    enum { ROWS = 1024, CLASSES = 4096 };
    nn_context *nn = context_within(ROWS * CLASSES * sizeof(float) / 2);
    const nn_tensor inputs[] = {snapshot(nn_random_normal(nn, NN_F32, NN_SHAPE(ROWS, 8), 0, 1)),
                                nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(CLASSES, 8)))};
    nn_tensor results[3] = {
        nn_affine_cross_entropy(inputs[0], inputs[1], nn_arange(nn, NN_I32, 0, ROWS, 1), NULL)};
    nn_grads(results[0], inputs, 2, &results[1]);
    assert_int_equal(nn_evaluate(nn, results, 3), NN_OK);
    assert_close(nn_item(results[0]), log(CLASSES), 1e-5);
    nn_context_destroy(nn);
}

static void bad_arguments_of_the_loss_are_named(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = wave(nn, 1, NN_SHAPE(2, 4));
    nn_tensor weight = wave(nn, 2, NN_SHAPE(3, 4));
    nn_affine_cross_entropy(x, nn_transpose(weight, 0, 1), INTEGERS(nn, NN_SHAPE(2), 0, 1), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "affine_cross_entropy", "[classes, in]");
    nn_affine_cross_entropy(x, weight, INTEGERS(nn, NN_SHAPE(3), 0, 1, 2), NULL);
    assert_error(nn, NN_ERROR_SHAPE, "the target");
    nn_item(nn_affine_cross_entropy(x, weight, INTEGERS(nn, NN_SHAPE(2), 0, 3), NULL));
    assert_error(nn, NN_ERROR_INDEX, "3");
    assert_close(
        nn_item(nn_affine_cross_entropy(x, weight, INTEGERS(nn, NN_SHAPE(2), -100, -100), NULL)), 0,
        0);
}

// ---- A cache that is written in place -----------------------------------------------------------

enum { ROOM = 4096, KEY_WIDTH = 16 };

// Writes a row, sums the cache's columns, and then looks one sum up, which may fail.
static void remember(void *cache, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor keys = *(nn_tensor *)cache;
    nn_assign(keys,
              nn_scatter(keys, 0, nn_broadcast(inputs[0], NN_SHAPE(1, KEY_WIDTH)), inputs[1]));
    outputs[0] = nn_gather(nn_sum(keys, NN_AXES(0), false), 0, inputs[2]);
}

static double sum_after(nn_compiled *step, nn_context *nn, int32_t place, int seed, int32_t column)
{
    const nn_tensor inputs[] = {INTEGERS(nn, NN_SHAPE(1), place),
                                wave(nn, seed, NN_SHAPE(1, KEY_WIDTH)),
                                INTEGERS(nn, NN_SHAPE(1), column)};
    nn_tensor sum;
    nn_call(step, inputs, &sum);
    return nn_item(sum);
}

static void a_cache_is_written_in_place_and_a_failed_step_leaves_it_alone(void **state)
{
    (void)state;
    nn_context *nn = context_within(ROOM * KEY_WIDTH * sizeof(float) * 3 / 2);
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor cache = nn_variable(nn_zeros(nn, NN_F32, NN_SHAPE(ROOM, KEY_WIDTH)));
    nn_scope_end(scope);
    nn_compiled *step = nn_compile(nn, remember, &cache, 3, 1);
    assert_close(sum_after(step, nn, 7, 1, 3), wave_at(1, 3), 1e-6);
    assert_close(sum_after(step, nn, ROOM - 1, 2, 5), wave_at(1, 5) + wave_at(2, 5), 1e-6);
    sum_after(step, nn, 7, 3, KEY_WIDTH);
    assert_error(nn, NN_ERROR_INDEX, "gather");
    sum_after(step, nn, ROOM, 3, 0);
    assert_error(nn, NN_ERROR_INDEX, "scatter");
    assert_close(sum_after(step, nn, ROOM - 1, 4, 2), wave_at(1, 2) + wave_at(4, 2), 1e-6);
    nn_context_destroy(nn);
}

static void what_reads_the_cache_before_sees_the_old_rows(void **state)
{
    nn_context *nn = *state;
    nn_tensor cache = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(8, 2)));
    nn_tensor places = INTEGERS(nn, NN_SHAPE(1, 2), 3, 3);
    for (int held = 0; held < 2; held++) {
        nn_tensor before = held ? nn_keep(nn_detach(cache)) : NN_NO_TENSOR;
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor old = nn_reshape(cache, NN_SHAPE(16));
        nn_assign(cache,
                  nn_scatter(cache, 0, places, nn_full(nn, NN_F32, NN_SHAPE(1, 2), 5 + held)));
        nn_tensor change = nn_keep(total(nn_sub(nn_reshape(cache, NN_SHAPE(16)), old)));
        nn_scope_end(scope);
        assert_close(nn_item(change), held ? 2 : 8, 0);
        if (held)
            assert_close(nn_item(total(before)), 24, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(weights_that_the_codes_can_hold_stay_exact),
        CONTEXT_TEST(the_error_is_what_the_bits_allow),
        CONTEXT_TEST(a_row_of_any_length_takes_whole_blocks),
        CONTEXT_TEST(adapters_train_through_a_quantised_weight),
        CONTEXT_TEST(a_few_rows_meet_the_weight_as_it_is_stored),
        CONTEXT_TEST(tied_weights_share_their_blocks),
        CONTEXT_TEST(a_quantised_layer_is_rebuilt_from_its_settings),
        CONTEXT_TEST(what_cannot_be_quantised_is_refused_whole),
        CONTEXT_TEST(only_a_few_weights_are_unpacked_at_once),
        CONTEXT_TEST(the_loss_is_that_of_the_whole_logits),
        cmocka_unit_test(so_it_is_in_several_chunks),
        cmocka_unit_test(the_logits_never_exist_whole),
        CONTEXT_TEST(bad_arguments_of_the_loss_are_named),
        cmocka_unit_test(a_cache_is_written_in_place_and_a_failed_step_leaves_it_alone),
        CONTEXT_TEST(what_reads_the_cache_before_sees_the_old_rows),
    };
    return RUN_TESTS(tests);
}
