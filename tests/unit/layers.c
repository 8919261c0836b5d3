// What the built-in layers compute, other than those for sequences.
#include "layer_helpers.h"

static void linear_multiplies_by_the_transposed_weight(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_linear_from(FLOATS(nn, NN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6),
                                     FLOATS(nn, NN_SHAPE(2), 10, 20));
    nn_tensor y = nn_forward(layer, FLOATS(nn, NN_SHAPE(2, 1, 3), 1, 0, -1, 1, 1, 1));
    assert_shape(y, 2, 1, 2);
    assert_values(y, 0, 8, 18, 16, 35);
    nn_forward(layer, wave(nn, 0, NN_SHAPE(2, 4)));
    assert_error(nn, NN_ERROR_SHAPE, "[2, 4]", "[2, 3]");
}

static void starting_weights_have_pytorchs_spread(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_linear(nn, 100, 300, NULL);
    nn_tensor weight = nn_layer_variable(layer, "weight");
    assert_shape(weight, 300, 100);
    assert_near(nn_item(nn_max(nn_abs(weight), NN_ALL_AXES, false)), 0.1, 0.002, 0);
    const double variances[] = {1.0 / 300, 2.0 / 400, 2.0 / 400, 2.0 / 100, 2.0 / 100};
    nn_tensor bias = snapshot(nn_layer_variable(layer, "bias"));
    for (int scheme = NN_INIT_DEFAULT; scheme <= NN_INIT_HE_NORMAL; scheme++) {
        nn_initialize(layer, NULL, (nn_initializer)scheme);
        double variance = nn_item(nn_mean(nn_square(weight), NN_ALL_AXES, false));
        assert_near(variance, variances[scheme], 0.04, 0);
    }
    assert_tensors_close(nn_layer_variable(layer, "bias"), bias, 0);
}

static void one_relu_used_twice_gives_each_use_its_gradient(void **state)
{
    nn_context *nn = *state;
    nn_layer *relu = nn_activation(nn, nn_relu);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, relu);
    nn_append(model, nn_linear_from(FLOATS(nn, NN_SHAPE(1, 1), -2), FLOATS(nn, NN_SHAPE(1), 3)));
    nn_append(model, relu);
    nn_tensor x = FLOATS(nn, NN_SHAPE(3, 1), -1, 1, 2);
    nn_tensor y = nn_forward(model, x);
    assert_values(y, 0, 3, 1, 0);
    assert_values(nn_grad(total(y), x), 0, 0, -2, 0);
}

static void convolution_takes_each_kind_of_bias(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 1, 4, 4), 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7);
    const double want[][4] = {{195, 177, 213, 222}, {196, 178, 214, 223}, {196, 179, 216, 226}};
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.output_size[0] = options.output_size[1] = 2;
    for (int bias = NN_BIAS_NONE; bias <= NN_BIAS_POSITION; bias++) {
        options.bias = (nn_conv_bias)bias;
        nn_layer *layer = nn_conv2d_layer(nn, 1, 1, 3, 3, &options);
        nn_assign(nn_layer_variable(layer, "weight"),
                  FLOATS(nn, NN_SHAPE(1, 1, 3, 3), 1, 2, 3, 4, 5, 6, 7, 8, 9));
        if (bias != NN_BIAS_NONE) {
            nn_tensor variable = nn_layer_variable(layer, "bias");
            nn_assign(variable, FLOATS(nn, nn_shape_of(variable), 1, 2, 3, 4));
        }
        assert_array(nn_forward(layer, x), 1e-6, want[bias], 4);
    }
}

static void convolutions_pass_on_their_options(void **state)
{
    nn_context *nn = *state;
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.bias = NN_BIAS_NONE;
    options.groups = options.stride[0] = 2;
    options.padding[0] = 1;
    nn_layer *grouped = nn_conv1d_layer(nn, 2, 2, 3, &options);
    nn_assign(nn_layer_variable(grouped, "weight"),
              FLOATS(nn, NN_SHAPE(2, 1, 3), 1, 2, 3, 4, 5, 6));
    nn_tensor ones = FLOATS(nn, NN_SHAPE(1, 2, 4), 1, 1, 1, 1, 1, 1, 1, 1);
    assert_values(nn_forward(grouped, ones), 1e-6, 5, 6, 11, 15);

    options.output_padding[0] = 1;
    nn_layer *transposed = nn_conv_transpose2d_layer(nn, 4, 6, 3, 2, &options);
    assert_shape(nn_layer_variable(transposed, "weight"), 4, 3, 3, 2);
    assert_shape(nn_forward(transposed, wave(nn, 0, NN_SHAPE(1, 4, 5, 5))), 1, 6, 10, 6);
    assert_null(nn_conv2d_layer(nn, 3, 4, 3, 3, &options));
    assert_error(nn, NN_ERROR_ARGUMENT, "conv2d", "2 groups", "3 inputs");
}

static void pools_and_shape_layers_run_their_ops(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 1, 2, 4), 1, 2, 3, 4, 8, 7, 6, 5);
    assert_values(nn_forward(nn_max_pool2d_layer(nn, 2, 2, NULL), x), 0, 8, 6);
    assert_values(nn_forward(nn_avg_pool2d_layer(nn, 1, 2, NULL), x), 1e-6, 1.5, 3.5, 7.5, 5.5);
    assert_values(nn_forward(nn_adaptive_avg_pool2d_layer(nn, 2, 1), x), 1e-6, 2.5, 6.5);
    nn_tensor signal = nn_forward(nn_reshape_layer(nn, NN_SHAPE(2, -1)), x);
    assert_shape(signal, 1, 2, 4);
    assert_values(nn_forward(nn_max_pool1d_layer(nn, 2, NULL), signal), 0, 2, 4, 8, 6);
    assert_values(nn_forward(nn_avg_pool1d_layer(nn, 4, NULL), signal), 1e-6, 2.5, 6.5);
    assert_values(nn_forward(nn_adaptive_avg_pool1d_layer(nn, 1), signal), 1e-6, 2.5, 6.5);
    assert_shape(nn_forward(nn_flatten_layer(nn), x), 1, 8);
}

static void layers_for_volumes_pass_on_their_options(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 1, 4, 1, 2), 1, 2, 3, 4, 8, 7, 6, 5);
    nn_conv3d_layer_options options;
    nn_conv3d_layer_options_init(&options, sizeof options);
    options.stride[0] = 2;
    options.padding[0] = 1;
    nn_layer *down = nn_conv3d_layer(nn, 1, 1, 2, 1, 2, &options);
    nn_assign(nn_layer_variable(down, "weight"), FLOATS(nn, NN_SHAPE(1, 1, 2, 1, 2), 1, 0, 0, 10));
    nn_assign(nn_layer_variable(down, "bias"), FLOATS(nn, NN_SHAPE(1), 0.5));
    assert_values(nn_forward(down, x), 1e-6, 20.5, 73.5, 6.5);

    options.groups = 2;
    options.output_padding[0] = 1;
    options.bias = false;
    nn_layer *up = nn_layer_clone(nn_conv_transpose3d_layer(nn, 4, 6, 3, 2, 1, &options));
    assert_shape(nn_layer_variable(up, "weight"), 4, 3, 3, 2, 1);
    assert_int_equal(nn_layer_parameter_count(up, false), 72);
    assert_shape(nn_forward(up, wave(nn, 0, NN_SHAPE(1, 4, 5, 5, 5))), 1, 6, 10, 6, 5);

    assert_values(nn_forward(nn_max_pool3d_layer(nn, 2, 1, 2, NULL), x), 0, 4, 8);
    assert_values(nn_forward(nn_avg_pool3d_layer(nn, 4, 1, 1, NULL), x), 1e-6, 4.5, 4.5);
    assert_values(nn_forward(nn_adaptive_avg_pool3d_layer(nn, 2, 1, 1), x), 1e-6, 2.5, 6.5);
    nn_setting sizes[] = {{"window_d", 2}, {"window_h", 1}, {"window_w", 1}, {"stride_d", 1}};
    assert_values(nn_forward(nn_layer_build(nn, "max_pool3d", sizes, 4), x), 0, 3, 4, 8, 7, 8, 7);
}

static void relu_before_a_max_pool_keeps_values_and_gradients(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_max_pool1d_layer(nn, 2, NULL));
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 1, 8), -1, -2, 3, 3, -4, 5, 0, 0);
    nn_tensor y = nn_forward(model, x);
    assert_values(y, 0, 0, 3, 5, 0);
    assert_values(nn_grad(total(y), x), 0, 0, 0, 1, 0, 0, 1, 0, 0);
}

static void activations_use_their_settings(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 2), -2, 1);
    assert_values(nn_forward(nn_leaky_relu_layer(nn, 0.125), x), 0, -0.25, 1);
    assert_values(nn_forward(nn_elu_layer(nn, 2), x), 1e-6, 2 * expm1(-2), 1);
    assert_values(nn_forward(nn_softmax_layer(nn, 0), x), 1e-6, 1, 1);
    assert_values(nn_forward(nn_log_softmax_layer(nn, 1), x), 1e-6, -log1p(exp(3)),
                  -log1p(exp(-3)));
    assert_values(nn_forward(nn_activation(nn, nn_abs), x), 0, 2, 1);
    nn_layer *prelu = nn_prelu_layer(nn, 2);
    assert_values(nn_forward(prelu, x), 0, -0.5, 1);
    assert_values(nn_grad(total(nn_forward(prelu, x)), nn_layer_variable(prelu, "weight")), 0, -2,
                  0);
}

static void dropout_scales_in_training_and_is_idle_in_evaluation(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_dropout_layer(nn, 0.75);
    nn_tensor x = nn_add_scalar(wave(nn, 0, NN_SHAPE(1000)), 2);
    nn_tensor y = nn_forward(layer, x);
    nn_tensor kept = nn_cast(nn_greater(y, nn_scalar(nn, 0)), NN_F32);
    assert_near(nn_item(total(kept)), 250, 0, 50);
    assert_tensors_close(y, nn_mul(nn_mul_scalar(kept, 4), x), 1e-6);
    assert_tensors_close(nn_grad(total(y), x), nn_mul_scalar(kept, 4), 1e-6);
    assert_true(nn_item(total(nn_abs(nn_sub(nn_forward(layer, x), y)))) > 0);
    nn_set_training(layer, false);
    assert_tensors_close(nn_forward(layer, x), x, 0);
    assert_null(nn_dropout_layer(nn, 1.5));
    assert_error(nn, NN_ERROR_ARGUMENT, "dropout", "probability", "1.5");
}

static void batch_norm_tracks_statistics_only_in_training(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_batch_norm_layer(nn, 2, NULL);
    nn_tensor x = FLOATS(nn, NN_SHAPE(2, 2), 1, 10, 3, 30);
    assert_values(nn_forward(layer, x), 1e-4, -1, -1, 1, 1);
    nn_set_training(layer, false);
    assert_values(nn_forward(layer, x), 1e-4, 0.8 / sqrt(1.1), 8 / sqrt(20.9), 2.8 / sqrt(1.1),
                  28 / sqrt(20.9));
    assert_values(nn_layer_variable(layer, "running_mean"), 1e-6, 0.2, 2);
    assert_values(nn_layer_variable(layer, "running_var"), 1e-6, 1.1, 20.9);
    assert_values(nn_layer_variable(layer, "num_batches_tracked"), 0, 1);
}

static void batch_norm_refuses_one_value_a_channel_in_training(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_batch_norm_layer(nn, 3, NULL);
    nn_tensor sample = FLOATS(nn, NN_SHAPE(1, 3), 1, 2, 3);
    nn_forward(layer, sample);
    assert_error(nn, NN_ERROR_SHAPE, "batch_norm", "[1, 3]");
    assert_values(nn_layer_variable(layer, "running_mean"), 0, 0, 0, 0);
    assert_values(nn_layer_variable(layer, "running_var"), 0, 1, 1, 1);
    assert_values(nn_layer_variable(layer, "num_batches_tracked"), 0, 0);
    nn_set_training(layer, false);
    assert_values(nn_forward(layer, sample), 1e-4, 1, 2, 3);
    nn_set_training(layer, true);
    nn_tensor y = nn_forward(layer, wave(nn, 0, NN_SHAPE(1, 3, 2, 2)));
    assert_values(nn_mean(nn_square(y), NN_AXES(0, 2, 3), false), 1e-3, 1, 1, 1);
}

static void norms_normalise_the_right_axes(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 2, 2), 1, 7, -7, -1);
    assert_values(nn_forward(nn_layer_norm_layer(nn, NN_SHAPE(2), NULL), x), 1e-5, -1, 1, -1, 1);
    assert_values(nn_forward(nn_layer_norm_layer(nn, NN_SHAPE(2, 2), NULL), x), 1e-5, 0.2, 1.4,
                  -1.4, -0.2);
    assert_values(nn_forward(nn_rms_norm_layer(nn, NN_SHAPE(2), NULL), x), 1e-5, 0.2, 1.4, -1.4,
                  -0.2);
    assert_values(nn_forward(nn_group_norm_layer(nn, 2, 2, NULL), x), 1e-5, -1, 1, -1, 1);
    nn_layer *fixed =
        nn_standardize_layer(FLOATS(nn, NN_SHAPE(2), 1, 3), FLOATS(nn, NN_SHAPE(2), 4, 2));
    assert_values(nn_forward(fixed, x), 1e-6, 0, 2, -2, -2);
    assert_int_equal(nn_layer_parameter_count(fixed, false), 0);
    nn_norm_options bare;
    nn_norm_options_init(&bare, sizeof bare);
    bare.affine = false;
    nn_forward(nn_layer_norm_layer(nn, NN_SHAPE(3), &bare), x);
    assert_error(nn, NN_ERROR_SHAPE, "layer_norm", "[1, 2, 2]", "[3]");
}

static void an_embeddings_padding_row_is_zero_and_gets_no_gradient(void **state)
{
    nn_context *nn = *state;
    nn_embedding_options options = {sizeof options, .padding_index = 2};
    nn_layer *layer = nn_embedding_layer(nn, 3, 1, &options);
    nn_tensor table = nn_layer_variable(layer, "weight");
    assert_values(nn_select(table, 0, 2), 0, 0);
    nn_tensor rows = nn_forward(layer, INTEGERS(nn, NN_SHAPE(4), 1, 1, 0, 2));
    nn_tensor loss = total(nn_mul(rows, FLOATS(nn, NN_SHAPE(4, 1), 2, 3, 7, 11)));
    assert_values(nn_grad(loss, table), 0, 7, 5, 0);
}

static void a_residual_adds_its_branches(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(nn, NN_SHAPE(2), -2, 3);
    nn_layer *layer = nn_residual_layer(nn, nn_activation(nn, nn_relu), NULL);
    assert_values(nn_forward(layer, x), 0, -2, 6);
    nn_layer_set_child(layer, "skip", nn_activation(nn, nn_square));
    assert_values(nn_forward(layer, x), 0, 4, 12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(linear_multiplies_by_the_transposed_weight),
        CONTEXT_TEST(starting_weights_have_pytorchs_spread),
        CONTEXT_TEST(one_relu_used_twice_gives_each_use_its_gradient),
        CONTEXT_TEST(convolution_takes_each_kind_of_bias),
        CONTEXT_TEST(convolutions_pass_on_their_options),
        CONTEXT_TEST(pools_and_shape_layers_run_their_ops),
        CONTEXT_TEST(layers_for_volumes_pass_on_their_options),
        CONTEXT_TEST(relu_before_a_max_pool_keeps_values_and_gradients),
        CONTEXT_TEST(activations_use_their_settings),
        CONTEXT_TEST(dropout_scales_in_training_and_is_idle_in_evaluation),
        CONTEXT_TEST(batch_norm_tracks_statistics_only_in_training),
        CONTEXT_TEST(batch_norm_refuses_one_value_a_channel_in_training),
        CONTEXT_TEST(norms_normalise_the_right_axes),
        CONTEXT_TEST(an_embeddings_padding_row_is_zero_and_gets_no_gradient),
        CONTEXT_TEST(a_residual_adds_its_branches),
    };
    return RUN_TESTS(tests);
}
