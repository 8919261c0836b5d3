// The families of pretrained models: their logits, the key-value cache, packing and precision.
#include "support/counters.h"
#include "unit/io_pretrained.h"

// What transformers 5.27 and timm 1.0 give for the second of sample_inputs: a classifier's logits,
// or a decoder's first three at the last position.
static const struct {
    const char *family;
    double logits[3];
} expected[] = {
    {"llama", {-0.521943, -1.176744, -0.440226}},
    {"mistral", {1.053471, 0.333734, -0.815528}},
    {"qwen2", {-1.281161, 1.064754, 0.937238}},
    {"qwen3", {0.409865, -0.452075, -0.804817}},
    {"gemma3_text", {1.192519, 0.350666, -1.823413}},
    {"gpt2", {1.302819, 0.323051, -0.877461}},
    {"bert", {-0.646998, 1.037200, -2.080329}},
    {"distilbert", {0.212555, -0.107390, 0.975238}},
    {"roberta", {-0.758717, -0.610918, 0.281709}},
    {"vit", {-0.161057, -0.133779, 0.400718}},
    {"resnet", {0.831021, -0.395324, -0.533082}},
    {"timm_vit", {0.499581, 0.158643, -0.572285}},
    {"timm_resnet", {0.355367, -0.043576, 0.457348}},
};

enum { FAMILIES = sizeof expected / sizeof *expected, DECODERS = 6 };

static nn_tensor compared_part(nn_tensor logits)
{
    nn_tensor second = nn_select(logits, 0, 1);
    return nn_rank(second) == 2 ? nn_slice(nn_select(second, 0, -1), 0, 0, 3, 1) : second;
}

static void logits_are_those_of_transformers_and_timm(void **state)
{
    for (int i = 0; i < FAMILIES; i++) {
        nn_pretrained *model = load_tiny(*state, expected[i].family);
        assert_array(compared_part(sample_logits(model)), 2e-5, expected[i].logits, 3);
        nn_pretrained_destroy(model);
    }
}

static void the_cache_gives_what_a_whole_pass_gives(void **state)
{
    nn_context *nn = *state;
    for (int i = 0; i < DECODERS; i++) {
        nn_pretrained *model = load_tiny(nn, expected[i].family);
        nn_tensor ids = sample_inputs(model);
        nn_tensor whole = sample_logits(model);
        nn_pretrained_set_cache(model, 2, TOKENS);
        assert_tensors_close(nn_pretrained_next(model, nn_slice(ids, 1, 0, 5, 1)),
                             nn_select(whole, 1, 4), 2e-5);
        for (int t = 5; t < TOKENS; t++)
            assert_tensors_close(nn_pretrained_next(model, nn_slice(ids, 1, t, t + 1, 1)),
                                 nn_select(whole, 1, t), 2e-5);
        nn_pretrained_next(model, nn_slice(ids, 1, 0, 1, 1));
        assert_error(nn, NN_ERROR_ARGUMENT, "room for 9 tokens and holds 9");
        nn_pretrained_rewind(model, 2);
        assert_tensors_close(nn_pretrained_next(model, nn_slice(ids, 1, 2, 7, 1)),
                             nn_select(whole, 1, 6), 2e-5);
    }
}

static void a_new_token_plans_nothing(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "gemma3_text");
    nn_pretrained_next(model, nn_zeros(nn, NN_I32, NN_SHAPE(1, 1)));
    assert_error(nn, NN_ERROR_STATE, "nn_pretrained_set_cache");
    nn_pretrained_set_cache(model, 1, 20);
    nn_counters before = {0};
    for (int32_t token = 0; token < 20; token++) {
        if (token == 2)
            before = counters_of(nn);
        nn_release(nn_pretrained_next(model, nn_from_i32(nn, &token, NN_SHAPE(1, 1))));
    }
    assert_int_equal(counters_of(nn).plans, before.plans);
    assert_int_equal(counters_of(nn).traces, before.traces);
    assert_int_equal(counters_of(nn).runs, before.runs + 18);
}

static void packed_samples_do_not_see_each_other(void **state)
{
    nn_context *nn = *state;
    for (int i = 0; i < DECODERS; i++) {
        nn_pretrained *model = load_tiny(nn, expected[i].family);
        nn_tensor places = nn_unsqueeze(nn_arange(nn, NN_I32, 0, 2 * TOKENS, 1), 0);
        nn_tensor inputs[] = {nn_reshape(sample_inputs(model), NN_SHAPE(1, -1)),
                              nn_mod(places, nn_integer(nn, TOKENS)),
                              nn_floor_div(places, nn_integer(nn, TOKENS))};
        nn_tensor logits = nn_affine(nn_pretrained_hidden(model, inputs, 3),
                                     nn_pretrained_output_matrix(model), NN_NO_TENSOR);
        double cap = info_of(model).logit_cap;
        logits = cap > 0 ? nn_mul_scalar(nn_tanh(nn_div_scalar(logits, cap)), cap) : logits;
        assert_array(compared_part(nn_reshape(logits, NN_SHAPE(2, TOKENS, -1))), 2e-5,
                     expected[i].logits, 3);
    }
}

static void padding_changes_no_logit(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "roberta");
    nn_tensor ids = nn_pad(sample_inputs(model), 1, 0, 3, NN_PAD_CONSTANT, TINY_PADDING);
    nn_tensor inputs[] = {ids, nn_not_equal(ids, nn_integer(nn, TINY_PADDING))};
    nn_tensor logits;
    nn_forward_many(nn_pretrained_network(model), inputs, 2, &logits, 1);
    assert_tensors_close(logits, sample_logits(model), 2e-5);
}

// The tiny weights are exact in bf16.
static void the_precision_decides_the_arithmetic_whatever_the_weights(void **state)
{
    nn_context *nn = *state;
    for (int i = 0; i < FAMILIES; i++) {
        const char *folder =
            write_tiny_model("narrow", expected[i].family, &(tiny_options){.bf16 = true});
        nn_pretrained *model = load(nn, folder);
        assert_int_equal(info_of(model).dtype, NN_BF16);
        nn_pretrained_add_lora(model, NULL, 2, 4);
        assert_array(compared_part(sample_logits(model)), 2e-5, expected[i].logits, 3);
        for (nn_precision mixed = NN_PRECISION_BF16; mixed <= NN_PRECISION_F16; mixed++) {
            nn_set_precision(nn, mixed);
            nn_tensor logits = sample_logits(model);
            assert_int_equal(nn_dtype_size(nn_dtype_of(logits)), 2);
            assert_array(compared_part(logits), 0.06, expected[i].logits, 3);
        }
        nn_set_precision(nn, NN_PRECISION_FP32);
        assert_succeeded(run_command("rm -r narrow"));
    }
}

static void weights_convert_as_they_load(void **state)
{
    nn_context *nn = *state;
    nn_pretrained_options options = load_options();
    options.convert = true;
    options.dtype = NN_BF16;
    const char *folder = write_tiny_model("gpt2", "gpt2", NULL);
    nn_state *weights =
        nn_layer_state(nn_pretrained_network(nn_pretrained_load(nn, folder, &options)));
    assert_int_equal(nn_state_count(weights), 29);
    for (int32_t i = 0; i < nn_state_count(weights); i++)
        assert_int_equal(nn_dtype_of(nn_state_variable(weights, i)), NN_BF16);
    assert_values(nn_random_state(nn), 0, 0, 0, 0, 0); // nothing was drawn
}

static void gradient_step(void *model, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_layer *network = nn_pretrained_network(model);
    nn_tensor loss = nn_mean(nn_square(nn_forward(network, inputs[0])), NN_ALL_AXES, false);
    outputs[0] = nn_grad(loss, nn_layer_variable(network, "model.embed_tokens.weight"));
}

static void recomputing_gives_the_same_gradient_with_more_kernels(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "qwen3");
    nn_tensor ids = nn_keep(sample_inputs(model));
    nn_compiled *step = nn_compile(nn, gradient_step, model, 1, 1);
    nn_tensor gradients[2];
    int64_t launches[2];
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        nn_pretrained_set_recompute(model, recomputes);
        int64_t before = counters_of(nn).launches;
        nn_call(step, &ids, &gradients[recomputes]);
        launches[recomputes] = counters_of(nn).launches - before;
    }
    assert_tensors_close(gradients[1], gradients[0], 1e-6);
    assert_true(launches[1] > launches[0]);
}

static void dropout_is_as_the_config_says(void **state)
{
    nn_context *nn = *state;
    static const char *const settings[] = {"embd_pdrop", "attn_pdrop", "resid_pdrop", "none"};
    for (int i = 0; i < 4; i++) {
        const char *folder = write_tiny_model("gpt2", "gpt2", NULL);
        for (int off = 0; off < 3; off++)
            if (off != i)
                replace_in_file(folder, "config.json", "{",
                                formatted("{\"%s\": 0,", settings[off]));
        nn_pretrained *model = load(nn, folder);
        nn_tensor still = sample_logits(model);
        nn_set_training(nn_pretrained_network(model), true);
        assert_int_equal(largest_difference(sample_logits(model), still) > 1e-3, i < 3);
    }
}

static void a_clone_outlives_its_model(void **state)
{
    nn_pretrained *model = load_tiny(*state, "llama");
    nn_tensor ids = sample_inputs(model);
    nn_layer *clone = nn_layer_clone(nn_pretrained_network(model));
    nn_pretrained_destroy(model);
    assert_array(compared_part(nn_forward(clone, ids)), 2e-5, expected[0].logits, 3);
    assert_contains(nn_layer_summary(clone), "q_proj");
}

static void bad_inputs_are_named(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "gpt2");
    nn_layer *gpt2 = nn_pretrained_network(model);
    nn_pretrained_set_cache(model, 1, 200);
    nn_pretrained_next(model, nn_zeros(nn, NN_I32, NN_SHAPE(1, 129)));
    assert_error(nn, NN_ERROR_SHAPE, "129 tokens are more than its 128 positions");
    nn_forward(gpt2, nn_zeros(nn, NN_I32, NN_SHAPE(1, 129)));
    assert_error(nn, NN_ERROR_SHAPE, "129 tokens are more than the model's 128 positions");
    nn_forward(gpt2, nn_zeros(nn, NN_F32, NN_SHAPE(1, 4)));
    assert_error(nn, NN_ERROR_SHAPE, "input_ids: must be integers [batch, tokens], not f32");
    nn_tensor ids = nn_zeros(nn, NN_I32, NN_SHAPE(1, 4));
    nn_tensor logits;
    nn_forward_many(gpt2, (nn_tensor[]){ids, NN_NO_TENSOR, ids}, 3, &logits, 1);
    assert_error(nn, NN_ERROR_ARGUMENT, "position_ids");
    nn_pretrained *vit = load_tiny(nn, "vit");
    nn_forward(nn_pretrained_network(vit), nn_zeros(nn, NN_F32, NN_SHAPE(1, 3, 24, 24)));
    assert_error(nn, NN_ERROR_SHAPE, "makes 9 patches, but the model has positions for 4");
    nn_pretrained_set_cache(vit, 1, 8);
    assert_error(nn, NN_ERROR_ARGUMENT, "needs a language model");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(logits_are_those_of_transformers_and_timm),
        CONTEXT_TEST(the_cache_gives_what_a_whole_pass_gives),
        CONTEXT_TEST(a_new_token_plans_nothing),
        CONTEXT_TEST(packed_samples_do_not_see_each_other),
        CONTEXT_TEST(padding_changes_no_logit),
        CONTEXT_TEST(the_precision_decides_the_arithmetic_whatever_the_weights),
        CONTEXT_TEST(weights_convert_as_they_load),
        CONTEXT_TEST(recomputing_gives_the_same_gradient_with_more_kernels),
        CONTEXT_TEST(dropout_is_as_the_config_says),
        CONTEXT_TEST(a_clone_outlives_its_model),
        CONTEXT_TEST(bad_inputs_are_named),
    };
    return RUN_TESTS(tests);
}
