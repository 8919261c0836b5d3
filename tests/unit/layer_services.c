// What every model offers: names, sharing, freezing, cloning, rebuilding, adapters, user's layers.
#include "layer_helpers.h"

static const char *names_in(nn_state *state)
{
    const char *names = "";
    for (int32_t i = 0; i < nn_state_count(state); i++)
        names = formatted("%s%s%s", names, i ? " " : "", nn_state_name(state, i));
    return names;
}

static void names_are_those_of_pytorch(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_batch_norm_layer(nn, 2, NULL));
    nn_layer_set_child(model, "rnn", nn_lstm_layer(nn, 2, 2, NULL));
    nn_append(model, nn_attention_layer(nn, 2, 1, NULL));
    assert_string_equal(names_in(nn_layer_state(model)),
                        "0.weight 0.bias 0.running_mean 0.running_var 0.num_batches_tracked "
                        "rnn.weight_ih_l0 rnn.weight_hh_l0 rnn.bias_ih_l0 rnn.bias_hh_l0 "
                        "2.in_proj_weight 2.in_proj_bias 2.out_proj.weight 2.out_proj.bias");
    assert_string_equal(names_in(nn_layer_parameters(model, "0, *.out_proj.b*")),
                        "0.weight 0.bias 2.out_proj.bias");
    assert_null(nn_layer_parameters(model, "wieght"));
    assert_error(nn, NN_ERROR_ARGUMENT, "wieght", "0.weight");
    nn_layer_variable(model, "rnn.weight");
    assert_error(nn, NN_ERROR_ARGUMENT, "rnn.weight");
}

static nn_layer *tied_pair(nn_context *nn)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear_from(FLOATS(nn, NN_SHAPE(1, 1), 3), NN_NO_TENSOR));
    nn_append(model, nn_linear_from(FLOATS(nn, NN_SHAPE(1, 1), 5), NN_NO_TENSOR));
    nn_layer_set_variable(model, "1.weight", nn_layer_variable(model, "0.weight"));
    return model;
}

static void a_tied_weight_is_listed_twice_and_trained_once(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = tied_pair(nn);
    assert_string_equal(names_in(nn_layer_state(model)), "0.weight 1.weight");
    assert_int_equal(nn_layer_parameter_count(model, false), 1);
    nn_minimize(nn_sgd(model, 0.25, NULL), nn_forward(model, FLOATS(nn, NN_SHAPE(1, 1), 1)));
    assert_values(nn_layer_variable(model, "1.weight"), 0, 3 - 0.25 * 6);
}

static void a_clone_keeps_sharing_inside_but_none_with_its_original(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = tied_pair(nn);
    nn_freeze(model, NULL, true);
    nn_set_training(model, false);
    nn_layer *copy = nn_layer_clone(model);
    assert_false(nn_is_training(copy));
    assert_int_equal(nn_layer_parameter_count(copy, true), 0);
    nn_assign(nn_layer_variable(copy, "0.weight"), FLOATS(nn, NN_SHAPE(1, 1), 7));
    assert_values(nn_layer_variable(model, "1.weight"), 0, 3);
    nn_blend_weights(model, copy, 0.25);
    assert_values(nn_layer_variable(model, "1.weight"), 0, 4);
    nn_layer_destroy(model);
    assert_values(nn_forward(copy, FLOATS(nn, NN_SHAPE(1, 1), 1)), 0, 49);
}

static void weights_are_copied_across_contexts_or_not_at_all(void **state)
{
    nn_context *nn = *state;
    nn_context *other = nn_context_create(NULL);
    nn_layer *source = small_network(other);
    train_small(nn_sgd(source, 0.1, NULL), source, 1);
    nn_layer *target = small_network(nn);
    nn_copy_weights(target, source);
    assert_same_weights(target, source, 0);
    nn_context_destroy(other);

    nn_layer *wider = small_network(nn);
    nn_layer_set_child(wider, "2", nn_linear(nn, 4, 3, NULL));
    nn_copy_weights(wider, target);
    assert_error(nn, NN_ERROR_SHAPE, "2.weight", "[3, 4]", "[2, 4]");
    assert_tensors_close(nn_layer_variable(wider, "0.bias"), wave(nn, 2, NN_SHAPE(4)), 0);
}

static void converting_keeps_ties_and_integer_buffers(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = tied_pair(nn);
    nn_append(model, nn_batch_norm_layer(nn, 1, NULL));
    nn_layer_convert(model, NN_BF16);
    assert_true(
        nn_is_same(nn_layer_variable(model, "0.weight"), nn_layer_variable(model, "1.weight")));
    assert_int_equal(nn_dtype_of(nn_layer_variable(model, "2.running_var")), NN_BF16);
    assert_false(nn_dtype_is_float(nn_dtype_of(nn_layer_variable(model, "2.num_batches_tracked"))));
    nn_tensor y = nn_forward(model, nn_cast(FLOATS(nn, NN_SHAPE(2, 1), 1, 2), NN_BF16));
    assert_int_equal(nn_dtype_of(y), NN_BF16);
    assert_values(y, 1e-2, -1, 1);
}

static void a_frozen_parameter_stays_and_has_no_optimizer_state(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_network(nn);
    nn_optimizer *adam = nn_adam(model, 0.1, NULL);
    nn_freeze(model, "0", true);
    train_small(adam, model, 2);
    assert_tensors_close(nn_layer_variable(model, "0.bias"), wave(nn, 2, NN_SHAPE(4)), 0);
    nn_state *saved = nn_optimizer_state(adam);
    assert_string_equal(names_in(saved), "groups.0.rate groups.0.steps state.2.exp_avg "
                                         "state.2.exp_avg_sq state.3.exp_avg state.3.exp_avg_sq");
    // Once thawed, it takes Adam's first step, whose size is the rate.
    nn_freeze(model, "0.bias", false);
    train_small(adam, model, 1);
    assert_values(nn_abs(nn_sub(nn_layer_variable(model, "0.bias"), wave(nn, 2, NN_SHAPE(4)))),
                  1e-4, 0.1, 0.1, 0.1, 0.1);
    assert_values(nn_state_variable(saved, 1), 0, 0, 1, 3, 3);
}

static void run_layer(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(user, inputs[0]);
}

static void a_compiled_step_follows_modes_and_replaced_layers(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_dropout_layer(nn, 1));
    nn_compiled *step = nn_compile(nn, run_layer, model, 1, 1);
    nn_tensor x = FLOATS(nn, NN_SHAPE(1), -3);
    nn_tensor y;
    for (int i = 0; i < 4; i++) {
        nn_set_training(model, i % 2);
        nn_call(step, &x, &y);
        assert_values(y, 0, i % 2 ? 0 : -3);
    }
    assert_int_equal(counters_of(nn).traces, 2);
    nn_layer_set_child(model, "0", nn_activation(nn, nn_square));
    nn_call(step, &x, &y);
    assert_values(y, 0, 9);
}

static void misplaced_children_are_refused(void **state)
{
    nn_context *nn = *state;
    nn_layer *inner = nn_sequential(nn);
    nn_layer *outer = nn_sequential(nn);
    nn_append(outer, inner);
    nn_append(inner, outer);
    assert_error(nn, NN_ERROR_ARGUMENT, "hold itself");
    nn_layer_set_child(outer, "0.head.fc", nn_flatten_layer(nn));
    assert_error(nn, NN_ERROR_ARGUMENT, "0.head.fc");
    nn_append(nn_linear(nn, 1, 1, NULL), nn_flatten_layer(nn));
    assert_error(nn, NN_ERROR_ARGUMENT, "linear has no place");
    nn_append(outer, nn_linear(nn, 0, 1, NULL));
    assert_error(nn, NN_ERROR_ARGUMENT, "linear", "inputs", "not 0");
    assert_int_equal(nn_layer_child_count(outer), 1);
}

static nn_layer *rebuilt(nn_layer *layer)
{
    nn_setting settings[32];
    for (int32_t i = 0; i < nn_layer_setting_count(layer); i++)
        settings[i] = nn_layer_setting(layer, i);
    nn_layer *copy = nn_layer_build(nn_layer_context(layer), nn_layer_kind(layer), settings,
                                    nn_layer_setting_count(layer));
    for (int32_t i = 0; i < nn_layer_child_count(layer); i++)
        nn_layer_set_child(copy, nn_layer_child_name(layer, i), rebuilt(nn_layer_child(layer, i)));
    return copy;
}

static void a_model_is_rebuilt_from_its_description(void **state)
{
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.activation = nn_gelu;
    options.causal = true;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_conv1d_layer(nn, 2, 3, 2, NULL));
    nn_append(model, nn_residual_layer(nn, nn_leaky_relu_layer(nn, 0.3), NULL));
    nn_append(model, nn_gru_layer(nn, 4, 2, NULL));
    nn_append(model, nn_transformer_layer(nn, 2, 1, 3, &options));
    nn_lora_attach(model, "3.linear1", 1, 2);
    nn_layer *copy = rebuilt(model);
    nn_copy_weights(copy, model);
    nn_tensor x = wave(nn, 0, NN_SHAPE(1, 2, 5));
    assert_tensors_close(nn_forward(copy, x), nn_forward(model, x), 0);
    assert_string_equal(nn_layer_kind(nn_layer_find(copy, "3.activation")), "gelu");

    assert_null(nn_layer_build(nn, "lineer", NULL, 0));
    assert_error(nn, NN_ERROR_ARGUMENT, "lineer");
    assert_null(nn_layer_build(nn, "linear", &(nn_setting){"inputs", 2.5}, 1));
    assert_error(nn, NN_ERROR_ARGUMENT, "inputs", "2.5");
}

static void the_summary_lists_layers_and_counts(void **state)
{
    nn_layer *model = small_network(*state);
    nn_freeze(model, "2", true);
    assert_string_equal(nn_layer_summary(model),
                        "layer    kind        parameters  settings\n"
                        "(model)  sequential           0\n"
                        "0        linear              16  inputs=3 outputs=4\n"
                        "1        tanh                 0\n"
                        "2        linear              10  inputs=4 outputs=2\n"
                        "26 parameters, 16 trainable\n");
}

static void scale_and_shift(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_mul(inputs[0], nn_weight(self, 0));
    outputs[1] = inputs[1].context ? nn_add(outputs[0], inputs[1]) : outputs[0];
}

static void count_ending(void *user)
{
    ++*(int *)user;
}

static void a_users_layer_has_named_inputs_and_outputs(void **state)
{
    nn_context *nn = *state;
    int endings = 0;
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.input_count = options.output_count = 2;
    options.optional_input_count = 1;
    options.input_names = (const char *const[]){"signal", "shift"};
    options.user = &endings;
    options.destroy = count_ending;
    nn_layer *layer = nn_layer_create(nn, "scale", scale_and_shift, &options);
    assert_int_equal(nn_add_parameter(layer, "gain", FLOATS(nn, NN_SHAPE(1), 2)), 0);
    assert_string_equal(nn_layer_output_name(layer, 1), "output1");
    nn_tensor inputs[] = {FLOATS(nn, NN_SHAPE(1), 3), FLOATS(nn, NN_SHAPE(1), 1)};
    nn_tensor outputs[2];
    nn_forward_many(layer, inputs, 2, outputs, 2);
    assert_values(outputs[1], 0, 7);
    assert_values(nn_forward(layer, inputs[0]), 0, 6);
    nn_forward(layer, NN_NO_TENSOR);
    assert_error(nn, NN_ERROR_ARGUMENT, "scale", "\"signal\" is missing");
    assert_null(nn_layer_clone(layer));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "no copy function");
    nn_layer_destroy(layer);
    assert_int_equal(endings, 1);
}

// ---- LoRA ---------------------------------------------------------------------------------------

static void an_adapter_adds_its_scaled_product(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_linear_from(FLOATS(nn, NN_SHAPE(2, 2), 1, 0, 0, 1), NN_NO_TENSOR);
    nn_lora_attach(layer, NULL, 1, 3);
    nn_tensor x = FLOATS(nn, NN_SHAPE(1, 2), 1, 2);
    assert_values(nn_forward(layer, x), 0, 1, 2);
    nn_assign(nn_layer_variable(layer, "weight_lora.A"), FLOATS(nn, NN_SHAPE(1, 2), 1, 2));
    nn_assign(nn_layer_variable(layer, "weight_lora.B"), FLOATS(nn, NN_SHAPE(2, 1), 1, -1));
    assert_values(nn_forward(layer, x), 0, 16, -13);
    nn_lora_merge(layer);
    assert_string_equal(names_in(nn_layer_state(layer)), "weight");
    assert_values(nn_layer_variable(layer, "weight"), 0, 4, 6, -3, -5);
}

static void adapters_train_alone_and_merge_without_a_change(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_reshape_layer(nn, NN_SHAPE(1, 3)));
    nn_append(model, nn_conv1d_layer(nn, 1, 2, 2, NULL));
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_linear(nn, 4, 2, NULL));
    nn_tensor frozen = snapshot(nn_layer_variable(model, "1.weight"));
    double before = nn_item(small_loss(model));
    nn_lora_attach(model, "*.weight", 2, 4);
    assert_string_equal(names_in(nn_lora_state(model)),
                        "1.weight_lora.A 1.weight_lora.B 3.weight_lora.A 3.weight_lora.B");
    nn_optimizer *adam = nn_adam(model, 0.02, NULL);
    train_small(adam, model, 30);
    assert_int_equal(nn_state_count(nn_optimizer_state(adam)), 2 + 4 * 2);
    assert_tensors_close(nn_layer_variable(model, "1.weight"), frozen, 0);
    double after = nn_item(small_loss(model));
    assert_true(after < 0.8 * before);
    nn_lora_merge(model);
    assert_int_equal(nn_state_count(nn_lora_state(model)), 0);
    assert_close(nn_item(small_loss(model)), after, 1e-5);
    nn_lora_attach(model, "*.bias", 2, 4);
    assert_error(nn, NN_ERROR_ARGUMENT, "*.bias", "two axes");
}

static void tied_weights_share_one_adapter(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = tied_pair(nn);
    nn_lora_attach(model, "1", 1, 1);
    assert_int_equal(nn_layer_parameter_count(model, true), 2);
    nn_assign(nn_layer_variable(model, "0.weight_lora.A"), FLOATS(nn, NN_SHAPE(1, 1), 1));
    nn_assign(nn_layer_variable(model, "1.weight_lora.B"), FLOATS(nn, NN_SHAPE(1, 1), 2));
    nn_tensor one = FLOATS(nn, NN_SHAPE(1, 1), 1);
    assert_values(nn_forward(model, one), 0, 25);
    nn_lora_merge(model);
    assert_values(nn_forward(model, one), 0, 25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(names_are_those_of_pytorch),
        CONTEXT_TEST(a_tied_weight_is_listed_twice_and_trained_once),
        CONTEXT_TEST(a_clone_keeps_sharing_inside_but_none_with_its_original),
        CONTEXT_TEST(weights_are_copied_across_contexts_or_not_at_all),
        CONTEXT_TEST(converting_keeps_ties_and_integer_buffers),
        CONTEXT_TEST(a_frozen_parameter_stays_and_has_no_optimizer_state),
        CONTEXT_TEST(a_compiled_step_follows_modes_and_replaced_layers),
        CONTEXT_TEST(misplaced_children_are_refused),
        CONTEXT_TEST(a_model_is_rebuilt_from_its_description),
        CONTEXT_TEST(the_summary_lists_layers_and_counts),
        CONTEXT_TEST(a_users_layer_has_named_inputs_and_outputs),
        CONTEXT_TEST(an_adapter_adds_its_scaled_product),
        CONTEXT_TEST(adapters_train_alone_and_merge_without_a_change),
        CONTEXT_TEST(tied_weights_share_one_adapter),
    };
    return RUN_TESTS(tests);
}
