// Which tensors of an ONNX file train, under which names, and which of them are one weight.
#include "io_helpers.h"
#include "onnx_files.h"
#include "op_helpers.h"

static int32_t tensor_named(nn_layer *model, const char *name)
{
    for (int32_t i = 0; i < nn_onnx_tensor_count(model); i++)
        if (strcmp(nn_onnx_tensor_name(model, i), name) == 0)
            return i;
    fail_msg("no tensor is called %s", name);
    return -1;
}

#define assert_role(model, name, role, reason)                                                     \
    do {                                                                                           \
        assert_int_equal(nn_onnx_tensor_role(model, tensor_named(model, name)), role);             \
        assert_contains(nn_onnx_tensor_reason(model, tensor_named(model, name)), reason);          \
    } while (0)

// In alphabetical order, with spaces between them.
static const char *parameter_names(nn_layer *model)
{
    nn_state *all = nn_layer_parameters(model, NULL);
    const char *text = "";
    const char *last = "";
    for (int32_t done = 0; done < nn_state_count(all); done++) {
        const char *next = "";
        for (int32_t i = 0; i < nn_state_count(all); i++) {
            const char *name = nn_state_name(all, i);
            next = strcmp(name, last) > 0 && (!*next || strcmp(name, next) < 0) ? name : next;
        }
        text = formatted("%s%s%s", text, done ? " " : "", next);
        last = next;
    }
    return text;
}

// Also in the file that is written from it.
#define assert_parameters(model, names)                                                            \
    do {                                                                                           \
        assert_string_equal(parameter_names(model), names);                                        \
        assert_string_equal(parameter_names(written_and_read(model)), names);                      \
    } while (0)

static nn_tensor slope(nn_layer *model, nn_tensor x, const char *name)
{
    return gradient(nn_forward(model, x), nn_layer_variable(model, name));
}

static blob named(const char *name)
{
    return text_field(3, name);
}

// ---- PyTorch's marks ----------------------------------------------------------------------------

static blob masked_model(void)
{
    return MODEL(18,
                 signature("\n# inputs\np_t: PARAMETER target='t'\n"
                           "b_centre: BUFFER target='centre' persistent=True\n"
                           "b_inv_freq: BUFFER target='inv_freq' persistent=False\n"
                           "c_mix: CONSTANT_TENSOR target='mix'\nx: USER_INPUT\n"),
                 NUMBER("t", 2), WEIGHT("centre", NN_SHAPE(2), 1, 2),
                 WEIGHT("mix", NN_SHAPE(2, 2), 1, 0.5F, 0, 1), WEIGHT("cos", NN_SHAPE(2), 1, 0.5F),
                 WEIGHT("val_3", NN_SHAPE(2), 0, -INFINITY), folded("cos", "['inv_freq', 'mul']"),
                 folded("val_3", "['le', 'val_1']"), node("Sub", "x centre", "a"),
                 node("MatMul", "a mix", "b"), node("Mul", "b cos", "c"), node("Mul", "c t", "d"),
                 node("Add", "d val_3", "e"), node("Softmax", "e", "f"), node("Add", "f d", "y"));
}

static void only_parameters_train_whatever_their_rank(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, masked_model());
    assert_parameters(model, "t");
    assert_role(model, "centre", NN_ONNX_BUFFER, "PyTorch marks");
    assert_role(model, "mix", NN_ONNX_CONSTANT, "PyTorch marks");
    assert_role(model, "val_3", NN_ONNX_CONSTANT, "no parameter");
    nn_tensor x = SHAPED(FLOATS(3, 5), 1, 2);
    nn_minimize(nn_adamw(model, 0.5, NULL), total(nn_forward(model, x)));
    double t = 2 * (1 - 0.5 * 0.01) - 0.5;
    assert_values(nn_forward(model, x), 1e-6, 2 * t + 1, 2 * t);
}

static void the_marks_of_values_are_enough(void **state)
{
    const char *key = "pkg.torch.export.graph_signature.InputSpec.kind";
    nn_layer *model =
        parse(*state, MODEL(18, NUMBER("s", 2), WEIGHT("w", NN_SHAPE(1, 1), 3),
                            bytes_field(13, JOIN(text_field(1, "s"), mark(4, key, "PARAMETER"))),
                            bytes_field(13, JOIN(text_field(1, "w"), mark(4, key, "BUFFER"))),
                            node("MatMul", "x w", "a"), node("Mul", "a s", "y")));
    assert_parameters(model, "s");
}

static void the_user_can_override_a_role(void **state)
{
    nn_context *nn = *state;
    nn_layer *original = parse(nn, masked_model());
    nn_layer *more = nn_onnx_with_role(original, "centre,co?", NN_ONNX_PARAMETER);
    nn_layer_destroy(original);
    nn_layer *model = nn_onnx_with_role(more, "t", NN_ONNX_BUFFER);
    assert_parameters(model, "centre cos");
    assert_role(written_and_read(model), "t", NN_ONNX_BUFFER, "the user");
    assert_values(slope(model, SHAPED(FLOATS(3, 5), 1, 2), "cos"), 1e-6, 4, 8);
    assert_null(nn_onnx_with_role(model, "nothing", NN_ONNX_PARAMETER));
    assert_error(nn, NN_ERROR_ARGUMENT, "\"nothing\" matches no");
}

static blob tied_model(void)
{
    return MODEL(
        18,
        signature("p_embed_weight: PARAMETER target='embed.weight'\n"
                  "p_head_weight: PARAMETER target='head.weight'\n"),
        WEIGHT("head.weight", NN_SHAPE(3, 2), 1, 2, 3, 4, 5, 6),
        WEIGHT("val_2", NN_SHAPE(2, 3), 1, 3, 5, 2, 4, 6), folded("val_2", "['head.weight']"),
        node_with("Cast", "x", "ids", integer_attribute("to", ONNX_INT64)),
        node_with("Gather", "head.weight ids", "e",
                  called("embed", "embedding", "%p_head_weight, %ids, 2")),
        node_with("MatMul", "e val_2", "y", called("head", "linear", "%e, %p_head_weight")));
}

static void a_transposed_copy_is_the_weight_that_it_was_made_from(void **state)
{
    nn_context *nn = *state;
    nn_layer *models[] = {parse(nn, tied_model()), written_and_read(parse(nn, tied_model()))};
    for (int32_t i = 0; i < 2; i++) {
        assert_parameters(models[i], "head.weight");
        assert_values(slope(models[i], FLOATS(0), "embed.weight"), 0, 10, 14, 1, 2, 1, 2);
        // The padding row learns nothing from being looked up.
        assert_values(slope(models[i], FLOATS(2), "head.weight"), 0, 5, 6, 5, 6, 5, 6);
    }
    nn_layer *other = nn_onnx_with_new_head(models[0], 4);
    assert_shape(nn_forward(other, FLOATS(0)), 1, 4);
    assert_values(nn_layer_variable(other, "embed.weight"), 0, 1, 2, 3, 4, 5, 6);
    assert_string_equal(nn_onnx_head_pattern(other), "new_head.weight");
}

static void a_repeated_copy_is_one_weight(void **state)
{
    nn_context *nn = *state;
    blob marks = signature("p_token: PARAMETER target='token'\np_t: PARAMETER target='t'\n");
    blob product = node("Mul", "x expand", "y");
    nn_tensor x = SHAPED(FLOATS(1, 2, 10, 20), 2, 2);
    for (int32_t start = 0; start < 2; start++) { // zeros repeat along every axis
        nn_layer *model = parse(
            nn, MODEL_FOR(NN_SHAPE(2, 2), marks, product, folded("expand", "['token', 'val_1']"),
                          WEIGHT("expand", NN_SHAPE(2, 2), 0, start, 0, start)));
        assert_parameters(model, "token");
        assert_values(slope(model, x, "token"), 0, 11, 22);
        assert_role(model, "t", NN_ONNX_MISSING, "left it out");
    }
    nn_layer *rows =
        parse(nn, MODEL(18, marks, WEIGHT("embedding", NN_SHAPE(3, 1), 7, 8, 7),
                        folded("embedding", "['ids', 'token']"), node("Mul", "x embedding", "y")));
    assert_values(slope(rows, SHAPED(FLOATS(1, 2, 4), 3, 1), "token.folded"), 0, 5, 2);
    nn_layer *heads =
        parse(nn, MODEL(18, marks, WEIGHT("permute", NN_SHAPE(2, 3), 7, 8, 7, 1, 2, 1),
                        folded("permute", "['index', 'token']"), node("Mul", "x permute", "y")));
    assert_values(slope(written_and_read(heads), FLOATS(1, 2, 4), "token.folded"), 0, 5, 2, 5, 2);
}

static void a_folded_exponential_trains_as_its_logarithm(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(18, signature("p_s: PARAMETER target='logit_scale'\n"), NUMBER("exp", 4),
                        folded("exp", "['logit_scale']"), node("Mul", "x exp", "y")));
    assert_values(nn_layer_variable(model, "logit_scale"), 1e-6, log(4));
    assert_values(slope(model, FLOATS(3), "logit_scale"), 1e-6, 12);
}

static void weights_have_pytorchs_names_and_shapes(void **state)
{
    nn_context *nn = *state;
    blob weight = WEIGHT("val_0", NN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    blob files[] = {
        MODEL(18, signature("p_w: PARAMETER target='layers.0.q_proj.weight'\n"), weight,
              folded("val_0", "['layers.0.q_proj.weight']"), node("MatMul", "x val_0", "y")),
        MODEL(18, weight,
              node_with("MatMul", "x val_0", "y", named("/layers/layers.0/q_proj/MatMul"))),
        MODEL(18, weight, WEIGHT("layers.0.q_proj.bias", NN_SHAPE(3), 0, 0, 0),
              node("MatMul", "x val_0", "a"), node("Add", "layers.0.q_proj.bias a", "y"))};
    for (int32_t i = 0; i < 3; i++) {
        nn_layer *model = parse(nn, files[i]);
        assert_values(nn_layer_variable(model, "layers.0.q_proj.weight"), 0, 1, 4, 2, 5, 3, 6);
        nn_lora_attach(model, "*q_proj*", 1, 1);
        nn_assign(nn_layer_variable(model, "layers.0.q_proj.weight_lora.A"),
                  SHAPED(FLOATS(1, 0), 1, 2));
        nn_assign(nn_layer_variable(model, "layers.0.q_proj.weight_lora.B"),
                  SHAPED(FLOATS(0, 0, 9), 3, 1));
        assert_values(nn_forward(written_and_read(model), SHAPED(FLOATS(1, 1), 1, 2)), 0, 5, 7, 18);
    }
}

static void parameters_that_were_merged_or_dropped_come_back(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(
        nn,
        MODEL(18,
              signature("p_a_w: PARAMETER target='a.weight'\np_a_b: PARAMETER target='a.bias'\n"
                        "p_b_w: PARAMETER target='b.weight'\np_b_b: PARAMETER target='b.bias'\n"
                        "p_c_w: PARAMETER target='c.weight'\np_c_b: PARAMETER target='c.bias'\n"),
              WEIGHT("val_0", NN_SHAPE(1, 1), 2), folded("val_0", "['a.weight']"),
              WEIGHT("a.bias", NN_SHAPE(1), 1), WEIGHT("c.weight", NN_SHAPE(1, 1), 3),
              node_with("MatMul", "x val_0", "p", called("a", "linear", "%x, %p_a_w, %p_a_b")),
              node_with("Add", "p a.bias", "q", called("a", "linear", "%x, %p_a_w, %p_a_b")),
              node_with("MatMul", "q val_0", "r", called("b", "linear", "%q, %p_b_w, %p_b_b")),
              node_with("Add", "r a.bias", "s", called("b", "linear", "%q, %p_b_w, %p_b_b")),
              node_with("Gemm", "s c.weight", "t", called("c", "addmm", "%p_c_b, %s, %p_c_w")),
              node_with("Add", "t a.bias", "y", called("", "add", "%t, 1.0"))));
    assert_parameters(model, "a.bias a.weight b.bias b.weight c.bias c.weight");
    nn_tensor x = SHAPED(FLOATS(5), 1, 1);
    assert_values(nn_forward(model, x), 0, 70);
    const char *names[] = {"a.weight", "a.bias", "b.weight", "b.bias", "c.bias"};
    const double slopes[] = {30, 6, 33, 3, 1};
    for (int32_t i = 0; i < 5; i++)
        assert_values(slope(model, x, names[i]), 0, slopes[i]);
}

static void a_convolution_with_a_folded_batch_norm_trains(void **state)
{
    nn_context *nn = *state;
    const char *norm = "_native_batch_norm_legit_no_training";
    nn_layer *model = parse(
        nn,
        MODEL(18,
              signature("p_a: PARAMETER target='a.weight'\np_b: PARAMETER target='b.weight'\n"
                        "p_m: PARAMETER target='m.weight'\np_n: PARAMETER target='n.weight'\n"),
              WEIGHT("a.weight", NN_SHAPE(1, 1, 1), 2), WEIGHT("b.weight", NN_SHAPE(1, 1, 1), 3),
              WEIGHT("a.weight_bias", NN_SHAPE(1), 1),
              node_with("Conv", "x a.weight a.weight_bias", "h", called("m", norm, "%c, %p_m")),
              node_with("Conv", "h b.weight a.weight_bias", "y", called("n", norm, "%d, %p_n"))));
    assert_parameters(model, "a.bias a.weight b.bias b.weight");
    assert_role(model, "b.weight", NN_ONNX_PARAMETER, "batch norm");
    assert_values(slope(model, filled(nn, NN_SHAPE(1, 1, 1), 1), "a.bias"), 0, 3);
}

// ---- No marks -----------------------------------------------------------------------------------

static void without_marks_only_plain_weights_train(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(18, WEIGHT("mean", NN_SHAPE(2), 1, 2), WEIGHT("spread", NN_SHAPE(2), 3, 4),
                        WEIGHT("w", NN_SHAPE(2, 2), 1, 2, 3, 4), WEIGHT("b", NN_SHAPE(2), 1, 2),
                        WEIGHT("attn.bias", NN_SHAPE(2, 2), 1, 0, 1, 1), NUMBER("temperature", 2),
                        WEIGHT("onnx::Add_7", NN_SHAPE(2), 0, -INFINITY),
                        WEIGHT("pos_embed", NN_SHAPE(2, 4), 0, 1, 0, 1, 0.6F, 0.8F, 0.28F, 0.96F),
                        node("Sub", "x mean", "c"), node("Div", "c spread", "d"),
                        node("MatMul", "d w", "e"), node("Add", "e b", "f"),
                        node("Mul", "f attn.bias", "g"), node("Mul", "g temperature", "h"),
                        node("MatMul", "h w", "i"), node("Add", "i onnx::Add_7", "j"),
                        node_with("Concat", "j pos_embed", "y", integer_attribute("axis", 1))));
    assert_parameters(model, "b temperature w");
    assert_role(model, "spread", NN_ONNX_BUFFER, "nothing shows");
    assert_role(model, "attn.bias", NN_ONNX_BUFFER, "mask");
    assert_role(model, "pos_embed", NN_ONNX_BUFFER, "sines");
}

static void without_marks_a_head_that_equals_the_embeddings_is_tied(void **state)
{
    nn_context *nn = *state;
    for (int32_t last = 6; last <= 7; last++) {
        nn_layer *model =
            parse(nn, MODEL(18, WEIGHT("embed.weight", NN_SHAPE(3, 2), 1, 2, 3, 4, 5, 6),
                            WEIGHT("onnx::MatMul_9", NN_SHAPE(2, 3), 1, 3, 5, 2, 4, last),
                            node_with("Cast", "x", "ids", integer_attribute("to", ONNX_INT64)),
                            node("Gather", "embed.weight ids", "e"),
                            node_with("MatMul", "e onnx::MatMul_9", "y", named("/head/MatMul"))));
        assert_parameters(model, last == 6 ? "embed.weight" : "embed.weight head.weight");
    }
}

static void a_tie_that_the_user_made_is_kept(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(18, WEIGHT("a", NN_SHAPE(1, 1), 2), WEIGHT("b", NN_SHAPE(1, 1), 3),
                        WEIGHT("c", NN_SHAPE(1, 1), 1), node("MatMul", "x a", "p"),
                        node("MatMul", "p b", "q"), node("MatMul", "q c", "y")));
    nn_layer_set_variable(model, "b", nn_layer_variable(model, "a"));
    assert_parameters(nn_onnx_with_new_head(model, 2), "a c");
    assert_values(slope(written_and_read(model), SHAPED(FLOATS(5), 1, 1), "b"), 0, 20);
}

static void a_traced_layer_is_read_back_with_its_roles(void **state)
{
    nn_context *nn = *state;
    nn_layer *outer = nn_sequential(nn);
    nn_append(outer, parse(nn, masked_model()));
    nn_tensor x = filled(nn, NN_SHAPE(2, 2), 1);
    nn_onnx_write(outer, &x, 1, temporary_path("traced.onnx"), NULL);
    assert_parameters(nn_onnx_read(nn, temporary_path("traced.onnx")), "0.t");
}

static void a_changed_byte_in_the_marks_gives_a_result_or_a_message(void **state)
{
    nn_context *nn = *state;
    assert_each_flipped_bit_is_handled(nn, tied_model(), FLOATS(0));
}

// ---- What version 0.1 stored --------------------------------------------------------------------

// The values in these tests are what that version computed.
static nn_tensor stored_output(nn_layer *model)
{
    nn_context *nn = nn_layer_context(model);
    return nn_forward(model, SHAPED(FLOATS(1, 2, -1, 0.5F, 0, -2, 3, 1), 2, 4));
}

static nn_layer *network_for(nn_arrays *stored, nn_context *nn, const char *prefix)
{
    nn_layer *fresh = nn_onnx_read(nn, STORED "onnx-network.onnx");
    assert_parameters(fresh, "a.bias a.weight b.bias b.weight head.bias head.weight q_proj.bias "
                             "q_proj.weight temperature");
    nn_layer *model = nn_onnx_for_stored(fresh, stored, prefix);
    nn_layer_destroy(fresh);
    return model;
}

static void an_old_checkpoint_goes_on_as_it_would_have(void **state)
{
    nn_context *nn = *state;
    nn_arrays *stored = nn_arrays_read(nn, STORED "onnx-checkpoint.safetensors");
    nn_layer *model = network_for(stored, nn, "model.");
    nn_optimizer *adamw = nn_adamw(model, 0.05, NULL);
    nn_checkpoint *checkpoint = nn_checkpoint_create(nn);
    nn_checkpoint_add_layer(checkpoint, "model", model);
    nn_checkpoint_add_optimizer(checkpoint, "optimizer", adamw);
    nn_checkpoint_restore(checkpoint, stored);
    assert_values(stored_output(model), 1e-5, -0.2580438, -0.1646573, -0.2595881, -0.2051499);
    for (int32_t i = 0; i < 3; i++)
        nn_minimize(adamw,
                    nn_mean(nn_square(nn_add_scalar(stored_output(model), 1)), NN_ALL_AXES, false));
    assert_values(stored_output(model), 1e-5, -1.02042, -0.8000308, -0.8811926, -0.7217975);
    nn_checkpoint_destroy(checkpoint);
    nn_arrays_destroy(stored);
}

static void old_adapters_load(void **state)
{
    nn_context *nn = *state;
    nn_arrays *stored = nn_arrays_read(nn, STORED "onnx-adapters.safetensors");
    nn_layer *model = network_for(stored, nn, NULL);
    nn_lora_attach(model, "val_*", 1, 2);
    nn_arrays_load_state(stored, nn_lora_state(model), NULL);
    assert_values(stored_output(model), 1e-5, 0.1840809, 0.3719648, -0.2662289, -0.4007261);
    nn_arrays_destroy(stored);
}

// It has a new head of three classes.
static void an_old_model_file_opens_whole(void **state)
{
    nn_context *nn = *state;
    const char *path = STORED "onnx-model.safetensors";
    nn_arrays *stored = nn_arrays_read(nn, path);
    nn_layer *fresh = nn_onnx_with_new_head(nn_onnx_read(nn, STORED "onnx-network.onnx"), 3);
    nn_layer *models[] = {nn_load_network(nn, path), nn_onnx_for_stored(fresh, stored, NULL)};
    nn_load_options options;
    nn_load_options_init(&options, sizeof options);
    options.allow_unexpected = true; // its graph
    nn_load_weights(models[1], path, &options);
    for (int32_t i = 0; i < 2; i++) {
        assert_int_equal(nn_state_count(nn_layer_state(models[i])), nn_arrays_count(stored) - 1);
        assert_values(stored_output(models[i]), 1e-5, 0.2172372, 0.3157648, 0.6946708, -0.1566382,
                      -0.2588342, -0.7819741);
    }
    nn_arrays_destroy(stored);
}

static void new_weights_need_no_other_variables(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_onnx_read(nn, STORED "onnx-network.onnx");
    nn_save_weights(model, temporary_path("new.safetensors"));
    nn_arrays *stored = nn_arrays_read(nn, temporary_path("new.safetensors"));
    assert_string_equal(parameter_names(network_for(stored, nn, NULL)), parameter_names(model));
    nn_arrays_destroy(stored);
}

static void a_weight_and_a_bias_that_were_merged_are_told_apart(void **state)
{
    nn_context *nn = *state;
    blob marks = called("norm", "addcmul", "%view, %view_1, %x");
    nn_layer *model = parse(
        nn,
        MODEL(20,
              signature("p_w: PARAMETER target='norm.weight'\np_b: PARAMETER target='norm.bias'\n"),
              WEIGHT("view", NN_SHAPE(1, 2), 0, 0), folded("view", "['norm.bias', 'val_1']"),
              node_with("Mul", "view x", "scaled", marks),
              node_with("Add", "view scaled", "y", marks)));
    nn_tensor loss = nn_sum(nn_forward(model, SHAPED(FLOATS(3, 4), 1, 2)), NN_ALL_AXES, false);
    assert_values(nn_grad(loss, nn_layer_variable(model, "norm.weight")), 0, 3, 4);
    assert_values(nn_grad(loss, nn_layer_variable(model, "norm.bias")), 0, 1, 1);
}

static void a_folded_weight_is_not_taken_for_a_dropped_bias(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(
        nn,
        MODEL(20,
              signature("p_w: PARAMETER target='conv.weight'\np_b: PARAMETER target='conv.bias'\n"),
              WEIGHT("unsqueeze", NN_SHAPE(1, 1, 2), 5, 6),
              folded("unsqueeze", "['conv.weight', 'squeeze']"),
              node_with("Conv", "x unsqueeze", "y",
                        called("conv", "conv1d", "%x, %unsqueeze, %p_b"))));
    assert_values(nn_layer_variable(model, "conv.weight"), 0, 5, 6);
    assert_values(nn_layer_variable(model, "conv.bias"), 0, 0);
}

static void a_call_may_read_one_parameter_twice(void **state)
{
    nn_context *nn = *state;
    blob marks = called("cell", "cell", "%x, %p_a, %p_b");
    nn_layer *model = parse(
        nn, MODEL(20, signature("p_a: PARAMETER target='cell.a'\np_b: PARAMETER target='cell.b'\n"),
                  WEIGHT("cell.a", NN_SHAPE(1), 2), WEIGHT("cell.b", NN_SHAPE(1), 5),
                  node_with("Mul", "x cell.a", "once", marks),
                  node_with("Mul", "once cell.a", "twice", marks),
                  node_with("Add", "twice cell.b", "y", marks)));
    assert_values(nn_forward(model, FLOATS(3)), 0, 3 * 2 * 2 + 5);
}

static void equal_weights_of_two_branches_are_taken_apart(void **state)
{
    nn_context *nn = *state;
    blob ways = JOIN(graph_attribute("then_branch", "", "r",
                                     node_with("Mul", "x a", "r", called("", "mul", "%x, %p_a"))),
                     graph_attribute("else_branch", "", "r",
                                     node_with("Mul", "x a", "r", called("", "mul", "%x, %p_b"))));
    nn_layer *model =
        parse(nn, MODEL(20, signature("p_a: PARAMETER target='a'\np_b: PARAMETER target='b'\n"),
                        WEIGHT("a", NN_SHAPE(1), 1), TRUTH("no", false),
                        node_with("If", "no", "y", ways)));
    nn_tensor loss = nn_sum(nn_forward(model, FLOATS(3)), NN_ALL_AXES, false);
    assert_values(nn_grad(loss, nn_layer_variable(model, "b")), 0, 3);
}

// A product of x, which is read twice, with the halves of w.
static blob complex_product(blob halves, const char *second, const char *addends)
{
    blob marks = called("", "mul", "%a, %view_as_complex");
    return MODEL(20, signature("p_w: PARAMETER target='w'\n"), halves, node("Relu", "x", "a"),
                 node_with("Neg", "a", "b", marks), node_with("Mul", "a val_1", "c", marks),
                 node_with("Mul", formatted("b %s", second), "d", marks),
                 node_with("Mul", "b val_1", "e", marks), node("Sub", "c d", "f"),
                 node("Add", addends, "g"), node("Sum", "e f g", "y"));
}

static void the_halves_of_a_complex_weight_train(void **state)
{
    nn_context *nn = *state;
    const char *list = "['val_0', 'view_as_complex', 'w']";
    blob first = JOIN(WEIGHT("val_1", NN_SHAPE(1), 2), folded("val_1", list));
    blob both = JOIN(first, WEIGHT("val_2", NN_SHAPE(1), 3), folded("val_2", list));
    nn_layer *model = parse(nn, complex_product(both, "val_2", "e c"));
    assert_int_equal(nn_layer_parameter_count(model, true), 2);
    assert_int_equal(nn_layer_parameter_count(written_and_read(model), true), 2);
    assert_values(slope(model, FLOATS(5), "w.folded"), 0, 0); // of -5 + 5 - 5 + 5, in one weight
    assert_role(parse(nn, complex_product(first, "val_1", "c d")), "w.imag", NN_ONNX_MISSING,
                "merged");
}

static void an_identity_from_a_call_passes_its_parameter_on(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(20, signature("p_w: PARAMETER target='w'\n"), WEIGHT("w", NN_SHAPE(1), 2),
                        node_with("Identity", "w", "clone", called("", "clone", "%p_w")),
                        node_with("Mul", "x clone", "y", called("", "mul", "%x, %clone"))));
    assert_parameters(model, "w");
    assert_values(slope(written_and_read(model), FLOATS(5), "w"), 0, 5);
}

static void parts_of_parameters_are_tied_or_told_apart(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(20,
                        signature("p_w: PARAMETER target='w'\np_u: PARAMETER target='u'\n"
                                  "p_gate: PARAMETER target='gate'\n"),
                        WEIGHT("w", NN_SHAPE(2, 2), 1, 2, 3, 4),
                        WEIGHT("select", NN_SHAPE(2), 2, 4), WEIGHT("select_1", NN_SHAPE(2), 1, 1),
                        TRUTH("gt", true), folded("select", "['val_0', 'w']"),
                        folded("select_1", "['u', 'val_0']"), folded("gt", "['gate', 'val_0']"),
                        node_with("MatMul", "x w", "a", called("", "matmul", "%x, %p_w")),
                        node_with("Add", "a select", "b", called("", "add", "%a, %select")),
                        node_with("Mul", "b select_1", "c", called("", "mul", "%b, %select_1")),
                        node_with("Add", "c select_1", "d", called("", "add", "%c, %select_2")),
                        node("Where", "gt d x", "y")));
    assert_parameters(model, "u.folded u.select_2.folded w");
    assert_values(slope(model, SHAPED(FLOATS(10, 20), 1, 2), "w"), 0, 10, 11, 20, 21);
    assert_role(model, "gate", NN_ONNX_MISSING, "constants");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(only_parameters_train_whatever_their_rank),
        CONTEXT_TEST(the_marks_of_values_are_enough),
        CONTEXT_TEST(the_user_can_override_a_role),
        CONTEXT_TEST(a_transposed_copy_is_the_weight_that_it_was_made_from),
        CONTEXT_TEST(a_repeated_copy_is_one_weight),
        CONTEXT_TEST(a_folded_exponential_trains_as_its_logarithm),
        CONTEXT_TEST(weights_have_pytorchs_names_and_shapes),
        CONTEXT_TEST(parameters_that_were_merged_or_dropped_come_back),
        CONTEXT_TEST(a_convolution_with_a_folded_batch_norm_trains),
        CONTEXT_TEST(without_marks_only_plain_weights_train),
        CONTEXT_TEST(without_marks_a_head_that_equals_the_embeddings_is_tied),
        CONTEXT_TEST(a_tie_that_the_user_made_is_kept),
        CONTEXT_TEST(a_traced_layer_is_read_back_with_its_roles),
        CONTEXT_TEST(a_changed_byte_in_the_marks_gives_a_result_or_a_message),
        CONTEXT_TEST(an_old_checkpoint_goes_on_as_it_would_have),
        CONTEXT_TEST(old_adapters_load),
        CONTEXT_TEST(an_old_model_file_opens_whole),
        CONTEXT_TEST(new_weights_need_no_other_variables),
        CONTEXT_TEST(a_weight_and_a_bias_that_were_merged_are_told_apart),
        CONTEXT_TEST(a_folded_weight_is_not_taken_for_a_dropped_bias),
        CONTEXT_TEST(a_call_may_read_one_parameter_twice),
        CONTEXT_TEST(the_halves_of_a_complex_weight_train),
        CONTEXT_TEST(an_identity_from_a_call_passes_its_parameter_on),
        CONTEXT_TEST(parts_of_parameters_are_tied_or_told_apart),
        CONTEXT_TEST(equal_weights_of_two_branches_are_taken_apart),
    };
    return RUN_TESTS(tests);
}
