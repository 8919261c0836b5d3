// Layers are written as ONNX, read again, and run with another batch size.
//
// NN_ONNX_EXPORTS names a folder that keeps each model, with an input and its output, for a check
// by another runtime.
#include "support/support.h"

#include <nngrad/io.h>

#include <unistd.h>

static nn_tensor noise(nn_context *nn, nn_shape shape)
{
    return nn_keep(nn_random_normal(nn, NN_F32, shape, 0, 1));
}

static const char *export_path(const char *name, const char *suffix)
{
    const char *folder = getenv("NN_ONNX_EXPORTS");
    return folder ? formatted("%s/%s%s", folder, name, suffix)
                  : temporary_path(formatted("%s%s", name, suffix));
}

static nn_layer *round_trip(const char *name, nn_layer *model, nn_tensor x)
{
    nn_context *nn = x.context;
    nn_tensor example = nn_slice(x, 0, 0, 1, 1);
    nn_onnx_write(model, &example, 1, export_path(name, ".onnx"), NULL);
    nn_layer *copy = nn_onnx_read(nn, export_path(name, ".onnx"));
    assert_ok(nn);
    assert_int_equal(nn_onnx_input_shape(copy, 0).sizes[0], -1);
    nn_set_training(model, false);
    assert_tensors_close(nn_forward(copy, x), nn_forward(model, x), 1e-5);
    nn_save_tensor(x, export_path(name, ".input.npy"));
    nn_save_tensor(nn_forward(model, x), export_path(name, ".output.npy"));
    return copy;
}

#define SEQUENCE(...) sequence(nn, ARRAY(nn_layer_pointer, __VA_ARGS__))
typedef nn_layer *nn_layer_pointer;

static nn_layer *sequence(nn_context *nn, const nn_layer_pointer *layers, int64_t count)
{
    nn_layer *model = nn_sequential(nn);
    for (int64_t i = 0; i < count; i++)
        nn_append(model, layers[i]);
    return model;
}

static nn_layer *small_classifier(nn_context *nn)
{
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.padding[0] = options.padding[1] = 1;
    return SEQUENCE(nn_conv2d_layer(nn, 2, 4, 3, 3, &options), nn_batch_norm_layer(nn, 4, NULL),
                    nn_activation(nn, nn_relu), nn_max_pool2d_layer(nn, 2, 2, NULL),
                    nn_flatten_layer(nn), nn_dropout_layer(nn, 0.5), nn_linear(nn, 36, 5, NULL));
}

static void a_classifier_keeps_its_names_and_statistics(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_classifier(nn);
    nn_tensor x = noise(nn, NN_SHAPE(3, 2, 7, 6));
    nn_forward(model, nn_add_scalar(x, 3));
    nn_layer *copy = round_trip("classifier", model, x);
    assert_int_equal(nn_layer_parameter_count(copy, false), nn_layer_parameter_count(model, false));
    assert_tensors_close(nn_layer_variable(copy, "1.running_mean"),
                         nn_layer_variable(model, "1.running_mean"), 0);
    assert_string_equal(nn_onnx_head_pattern(copy), "6.weight,6.bias");
}

static void writing_leaves_each_mode_as_it_was(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_classifier(nn);
    nn_set_training(nn_layer_find(model, "1"), false);
    nn_tensor x = noise(nn, NN_SHAPE(1, 2, 7, 6));
    nn_onnx_write(model, &x, 1, temporary_path("modes.onnx"), NULL);
    assert_true(nn_is_training(model) && nn_is_training(nn_layer_find(model, "5")));
    assert_false(nn_is_training(nn_layer_find(model, "1")));
}

static void an_imported_model_is_tuned_and_written_again(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = noise(nn, NN_SHAPE(3, 2, 7, 6));
    nn_layer *first = round_trip("untuned", small_classifier(nn), x);
    nn_layer *model = nn_onnx_with_new_head(first, 2);
    nn_layer_destroy(first);
    nn_lora_attach(model, "0.weight", 2, 2);
    nn_freeze(model, nn_onnx_head_pattern(model), false);
    nn_set_training(model, true);
    nn_optimizer *optimizer = nn_sgd(model, 0.05, NULL);
    nn_tensor labels = nn_from_i32(nn, (int32_t[]){0, 1, 1}, NN_SHAPE(3));
    double before = nn_item(nn_cross_entropy(nn_forward(model, x), labels, NULL));
    for (int32_t i = 0; i < 10; i++)
        nn_minimize(optimizer, nn_cross_entropy(nn_forward(model, x), labels, NULL));
    assert_true(nn_item(nn_cross_entropy(nn_forward(model, x), labels, NULL)) < before / 2);
    assert_int_equal(nn_onnx_output_shape(round_trip("tuned", model, x), 0).sizes[1], 2);
}

static void windows_keep_their_options(void **state)
{
    nn_context *nn = *state;
    nn_conv_layer_options conv;
    nn_conv_layer_options_init(&conv, sizeof conv);
    conv.stride[0] = conv.dilation[1] = conv.groups = 2;
    conv.padding[0] = conv.padding_end[1] = 1;
    nn_conv_layer_options transposed = conv;
    transposed.output_padding[0] = 1;
    nn_pool_options pool;
    nn_pool_options_init(&pool, sizeof pool);
    pool.stride[0] = pool.stride[1] = 2;
    pool.padding[0] = 1;
    pool.ceil_mode = true;
    pool.count_padding = false;
    nn_layer *model =
        SEQUENCE(nn_conv2d_layer(nn, 2, 4, 3, 2, &conv), nn_prelu_layer(nn, 4),
                 nn_conv_transpose2d_layer(nn, 4, 6, 3, 3, &transposed),
                 nn_group_norm_layer(nn, 2, 6, NULL), nn_avg_pool2d_layer(nn, 3, 2, &pool),
                 nn_max_pool2d_layer(nn, 3, 2, &pool), nn_conv2d_layer(nn, 6, 3, 1, 1, NULL),
                 nn_adaptive_avg_pool2d_layer(nn, 3, 2), nn_reshape_layer(nn, NN_SHAPE(3, 6)),
                 nn_conv1d_layer(nn, 3, 2, 2, NULL), nn_elu_layer(nn, 0.5));
    round_trip("windows", model, noise(nn, NN_SHAPE(2, 2, 12, 11)));
}

static nn_tensor warped(nn_tensor x)
{
    nn_tensor grid = nn_permute(nn_sin(nn_slice(x, 1, 0, 3, 1)), NN_AXES(0, 2, 3, 4, 1));
    return nn_roll(nn_resize3d(nn_grid_sample(x, grid, NULL), 3, 2, 4, NN_RESIZE_BILINEAR), 2, 1);
}

static void layers_for_volumes_are_written(void **state)
{
    nn_context *nn = *state;
    nn_conv3d_layer_options options;
    nn_conv3d_layer_options_init(&options, sizeof options);
    options.stride[0] = options.dilation[1] = options.groups = 2;
    options.padding[0] = 1;
    nn_layer *model =
        SEQUENCE(nn_conv3d_layer(nn, 2, 4, 3, 2, 2, &options), nn_group_norm_layer(nn, 2, 4, NULL),
                 nn_conv_transpose3d_layer(nn, 4, 4, 3, 1, 2, &options),
                 nn_max_pool3d_layer(nn, 2, 2, 1, NULL), nn_avg_pool3d_layer(nn, 2, 1, 2, NULL),
                 nn_activation(nn, warped));
    round_trip("volumes", model, noise(nn, NN_SHAPE(2, 2, 9, 6, 5)));
}

static void a_language_model_takes_token_ids(void **state)
{
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = options.norm_first = true;
    options.key_heads = 1;
    options.rotary_base = 100;
    options.window = 2;
    options.soft_cap = 3;
    options.activation = nn_gelu_tanh;
    nn_layer *model =
        SEQUENCE(nn_embedding_layer(nn, 9, 8, NULL), nn_transformer_layer(nn, 8, 2, 16, &options),
                 nn_rms_norm_layer(nn, NN_SHAPE(8), NULL), nn_linear(nn, 8, 9, NULL),
                 nn_log_softmax_layer(nn, -1));
    round_trip("language", model, nn_keep(nn_random_integers(nn, NN_I64, NN_SHAPE(3, 5), 0, 9)));
}

static void recurrent_layers_are_written(void **state)
{
    nn_context *nn = *state;
    nn_recurrent_options options;
    nn_recurrent_options_init(&options, sizeof options);
    options.bidirectional = true;
    round_trip("lstm", nn_lstm_layer(nn, 3, 4, &options), noise(nn, NN_SHAPE(2, 5, 3)));
    round_trip("gru", nn_gru_layer(nn, 3, 4, NULL), noise(nn, NN_SHAPE(2, 5, 3)));
}

static void a_written_loop_does_not_grow_with_its_length(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_gru_layer(nn, 3, 4, NULL);
    nn_layer *copy = round_trip("long_gru", model, noise(nn, NN_SHAPE(2, 500, 3)));
    size_t bytes = 0;
    read_file(export_path("long_gru", ".onnx"), &bytes);
    assert_true(bytes < 20000);
    assert_int_equal(nn_layer_parameter_count(copy, false), nn_layer_parameter_count(model, false));
}

// The state and the row are [batch, 1]. It stops once the state is large.
static void trip(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const nn_loop_description *form = user;
    nn_tensor row = form->input_count ? inputs[1] : nn_sin(inputs[0]);
    outputs[0] = nn_add(nn_mul_scalar(inputs[0], 1.5), nn_abs(row));
    outputs[1] = nn_sub(outputs[0], nn_mean(row, NN_ALL_AXES, false));
    if (form->stops)
        outputs[2] = nn_greater(nn_max(outputs[0], NN_ALL_AXES, false), nn_scalar(row.context, 4));
}

// Every kind of loop over the columns of x, with all its results side by side.
static nn_tensor assorted_loops(nn_tensor x)
{
    enum { ROWS = 1, STOPS = 2, REVERSE = 4, COUNTED = 8, EMPTY = 16, CHECKPOINT = 32 };
    static const int32_t kinds[] = {0,
                                    ROWS,
                                    ROWS | REVERSE,
                                    STOPS,
                                    ROWS | STOPS | COUNTED,
                                    ROWS | REVERSE | COUNTED,
                                    COUNTED | EMPTY,
                                    ROWS | STOPS | CHECKPOINT};
    nn_tensor sample = nn_slice(x, 1, 0, 1, 1);
    nn_tensor positives =
        nn_sum(nn_greater(nn_select(x, 0, 0), nn_scalar(x.context, 0)), NN_ALL_AXES, false);
    nn_tensor all = x;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        nn_loop_description form = {
            sizeof form,        nn_size(x, 1),        1, kinds[i] & ROWS, 1, kinds[i] & STOPS,
            kinds[i] & REVERSE, kinds[i] & CHECKPOINT};
        nn_tensor count = nn_mul(positives, nn_integer(x.context, !(kinds[i] & EMPTY)));
        nn_tensor parts[3] = {sample, nn_unsqueeze(nn_transpose(x, 0, 1), 2)};
        nn_loop(x.context, trip, &form, &form, kinds[i] & COUNTED ? count : NN_NO_TENSOR, parts,
                parts);
        nn_tensor last = form.stops ? nn_add(parts[0], parts[2]) : parts[0];
        all = nn_concat((nn_tensor[]){all, last, nn_transpose(nn_select(parts[1], 2, 0), 0, 1)}, 3,
                        1);
    }
    return all;
}

static void grow(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_exp(inputs[0]);
}

static void shrink(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_mul_scalar(inputs[0], 0.25);
}

static nn_tensor both_branches(nn_tensor x)
{
    nn_tensor is_positive = nn_greater(nn_sum(x, NN_ALL_AXES, false), nn_scalar(x.context, 0));
    nn_cond(is_positive, grow, shrink, NULL, &x, &x, 1);
    nn_cond(nn_not(is_positive), grow, shrink, NULL, &x, &x, 1);
    return x;
}

static void loops_and_branches_of_every_kind_are_written(void **state)
{
    nn_context *nn = *state;
    const float values[] = {0.5F, -1, 2, 0.25F, -2, 1, -0.5F, 1, 0, 1.5F, -1, 0.75F};
    nn_tensor x = nn_keep(nn_from_f32(nn, values, NN_SHAPE(2, 6)));
    round_trip("loops", nn_activation(nn, assorted_loops), x);
    round_trip("branches", nn_activation(nn, both_branches), x);
}

static nn_tensor transforms_and_systems(nn_tensor x)
{
    nn_tensor modes = nn_rfft(x, NN_AXES(1, 2), NN_FFT_ORTHO);
    nn_tensor low = nn_slice(nn_complex_mul(modes, modes), 2, 0, 2, 1);
    nn_tensor square = nn_add(nn_matmul(x, nn_transpose(x, 1, 2)), nn_eye(x.context, NN_F32, 3, 3));
    nn_tensor smooth = nn_irfft(modes, NN_AXES(2), 4, NN_FFT_BACKWARD);
    nn_tensor parts[] = {
        nn_irfft(low, NN_AXES(1, 2), 7, NN_FFT_FORWARD),
        nn_grad(nn_sum(nn_sin(smooth), NN_ALL_AXES, false), x),
        nn_solve(square, x),
        nn_div(x, nn_reshape(nn_det(square), NN_SHAPE(-1, 1, 1))),
        nn_mul(nn_cholesky(square, false), nn_reshape(nn_logdet(square), NN_SHAPE(-1, 1, 1))),
        nn_cast(
            nn_bitwise_right_shift(nn_cast(nn_mul_scalar(x, 9), NN_I32), nn_integer(x.context, 1)),
            NN_F32),
        nn_segment_reduce(x, 2, nn_from_i32(x.context, (int32_t[]){1, 0, 1, 1}, NN_SHAPE(4)), 2,
                          NN_COMBINE_MAX)};
    return nn_concat(parts, sizeof parts / sizeof *parts, 2);
}

static void transforms_and_linear_algebra_are_written(void **state)
{
    nn_context *nn = *state;
    round_trip("transforms", nn_activation(nn, transforms_and_systems),
               noise(nn, NN_SHAPE(2, 3, 4)));
}

static nn_tensor assorted_ops(nn_tensor x)
{
    nn_context *nn = x.context;
    nn_tensor positive = nn_add_scalar(nn_abs(x), 1);
    nn_tensor order = nn_argsort(x, 1, true);
    nn_tensor parts[] = {
        nn_sub(x, nn_mean(x, NN_AXES(0), true)),
        nn_flip(nn_pad(x, 1, 2, 1, NN_PAD_REFLECT, 0), NN_ALL_AXES),
        nn_pad(nn_cumsum(nn_silu(x), 0), 1, 1, 2, NN_PAD_CONSTANT, 0),
        nn_scatter_add(x, 1, order, nn_gather(nn_log2(positive), 1, order)),
        nn_cast(nn_argmin(x, NN_AXES(1), true), NN_F32),
        nn_where(nn_not_equal(nn_sign(x), nn_scalar(nn, 1)), nn_exp2(x), nn_pow(positive, x)),
        nn_mul(nn_mod(x, positive), nn_logsumexp(nn_tril(x, 1), NN_ALL_AXES, true)),
        nn_grad(nn_sum(nn_sin(nn_log1p(positive)), NN_ALL_AXES, false), x),
    };
    return nn_concat(parts, sizeof parts / sizeof *parts, 1);
}

static void a_function_of_ones_own_may_reduce_over_the_batch(void **state)
{
    nn_context *nn = *state;
    round_trip("assorted", nn_activation(nn, assorted_ops), noise(nn, NN_SHAPE(4, 6)));
}

static nn_tensor all_pairs(nn_tensor x)
{
    return nn_flatten(nn_matmul(x, nn_transpose(x, 0, 1)), 0, 1);
}

static nn_tensor noisy(nn_tensor x)
{
    return nn_dropout(x, 0.5, true);
}

static void what_has_no_form_is_refused_and_leaves_no_file(void **state)
{
    nn_context *nn = *state;
    const char *path = temporary_path("refused.onnx");
    nn_tensor x = noise(nn, NN_SHAPE(2, 3));
    nn_onnx_write(nn_activation(nn, noisy), &x, 1, path, NULL);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "refused.onnx", "random");
    nn_onnx_write(nn_activation(nn, nn_relu), NULL, 0, path, NULL);
    assert_error(nn, NN_ERROR_ARGUMENT, "input", "missing");
    assert_int_not_equal(access(path, F_OK), 0);
}

static nn_tensor padded_pairs(nn_tensor x)
{
    return nn_pad(nn_flip(all_pairs(x), NN_AXES(0)), 0, 1, 0, NN_PAD_CONSTANT, 0);
}

static void a_batch_that_cannot_be_symbolic_can_be_fixed(void **state)
{
    nn_context *nn = *state;
    const char *path = temporary_path("fixed.onnx");
    nn_tensor x = noise(nn, NN_SHAPE(2, 3));
    nn_layer *model = nn_activation(nn, padded_pairs);
    nn_onnx_write(model, &x, 1, path, NULL);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "batch size", "batched_inputs");
    nn_onnx_options options;
    nn_onnx_options_init(&options, sizeof options);
    options.batched_inputs = 0;
    options.metadata = (const char *[]){"classes", "cat,dog"};
    options.metadata_count = 1;
    nn_onnx_write(model, &x, 1, path, &options);
    nn_layer *copy = nn_onnx_read(nn, path);
    assert_tensors_close(nn_forward(copy, x), padded_pairs(x), 1e-6);
    assert_string_equal(nn_onnx_metadata(copy, "classes"), "cat,dog");
    assert_null(nn_onnx_metadata(copy, "author"));
}

static nn_tensor one_row(nn_tensor x)
{
    return nn_reshape(x, NN_SHAPE(1, -1));
}

static void a_model_for_one_sample_takes_a_batch(void **state)
{
    nn_context *nn = *state;
    const char *path = temporary_path("single.onnx");
    nn_onnx_options options;
    nn_onnx_options_init(&options, sizeof options);
    options.batched_inputs = 0;
    nn_layer *model = small_classifier(nn);
    nn_set_training(model, false);
    nn_tensor x = noise(nn, NN_SHAPE(3, 2, 7, 6));
    nn_tensor one = nn_slice(x, 0, 0, 1, 1);
    nn_onnx_write(model, &one, 1, path, &options);
    assert_tensors_close(nn_forward(nn_onnx_read(nn, path), x), nn_forward(model, x), 1e-5);

    one = nn_flatten(one, 2, 3);
    nn_onnx_write(nn_activation(nn, one_row), &one, 1, path, &options);
    assert_tensors_close(nn_forward(nn_onnx_read(nn, path), nn_flatten(x, 2, 3)),
                         nn_flatten(x, 1, 3), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_classifier_keeps_its_names_and_statistics),
        CONTEXT_TEST(writing_leaves_each_mode_as_it_was),
        CONTEXT_TEST(an_imported_model_is_tuned_and_written_again),
        CONTEXT_TEST(windows_keep_their_options),
        CONTEXT_TEST(layers_for_volumes_are_written),
        CONTEXT_TEST(a_language_model_takes_token_ids),
        CONTEXT_TEST(recurrent_layers_are_written),
        CONTEXT_TEST(a_written_loop_does_not_grow_with_its_length),
        CONTEXT_TEST(loops_and_branches_of_every_kind_are_written),
        CONTEXT_TEST(transforms_and_linear_algebra_are_written),
        CONTEXT_TEST(a_function_of_ones_own_may_reduce_over_the_batch),
        CONTEXT_TEST(what_has_no_form_is_refused_and_leaves_no_file),
        CONTEXT_TEST(a_batch_that_cannot_be_symbolic_can_be_fixed),
        CONTEXT_TEST(a_model_for_one_sample_takes_a_batch),
    };
    return RUN_TESTS(tests);
}
