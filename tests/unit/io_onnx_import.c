// Reading ONNX models: what they become, and how bad files are refused.
#include "onnx_files.h"
#include "op_helpers.h"

#include <nngrad/io.h>

#include <pthread.h>
#include <unistd.h>

static blob affine_model(void)
{
    return MODEL(13, WEIGHT("fc.weight", NN_SHAPE(2, 2), 1, 2, 3, 4),
                 WEIGHT("fc.bias", NN_SHAPE(2), 10, 20), NUMBER("half", 0.5F),
                 node("Mul", "z half", "y"), // out of order, as some tools write them
                 node_with("Gemm", "x fc.weight fc.bias", "z", integer_attribute("transB", 1)));
}

// ---- Good files ---------------------------------------------------------------------------------

static void weights_become_parameters_and_numbers_do_not(void **state)
{
    nn_context *nn = *state;
    nn_layer *original = parse(nn, affine_model());
    nn_layer *model = nn_layer_clone(original);
    nn_layer_destroy(original);
    assert_int_equal(nn_layer_parameter_count(model, true), 6);
    nn_tensor y = nn_forward(model, SHAPED(FLOATS(1, -1), 1, 2));
    assert_values(y, 0, 4.5, 9.5);
    assert_values(gradient(y, nn_layer_variable(model, "fc.weight")), 0, 0.5, -0.5, 0.5, -0.5);
    nn_layer_convert(model, NN_F64);
    assert_int_equal(nn_dtype_of(nn_forward(model, nn_ones(nn, NN_F64, NN_SHAPE(1, 2)))), NN_F64);
}

static void a_linear_layer_keeps_the_precision_of_its_product(void **state)
{
    nn_context *nn = *state;
    nn_set_precision(nn, NN_PRECISION_BF16);
    blob spelled_out =
        MODEL(13, WEIGHT("w", NN_SHAPE(2, 2), 0.5, 1.5, 1, 2), WEIGHT("b", NN_SHAPE(2), 5, 10),
              node("MatMul", "x w", "z"), node("Add", "b z", "y"));
    for (int i = 0; i < 2; i++) {
        nn_layer *model = parse(nn, i ? spelled_out : affine_model());
        nn_tensor y = nn_forward(model, SHAPED(FLOATS(1, -1), 1, 2));
        assert_int_equal(nn_dtype_of(y), NN_BF16);
        assert_values(y, 0, 4.5, 9.5);
    }
}

static void softmax_follows_the_opset(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = filled(nn, NN_SHAPE(1, 2, 2), 0);
    assert_values(nn_forward(parse(nn, MODEL(11, node("Softmax", "x", "y"))), x), 1e-7, 0.25, 0.25,
                  0.25, 0.25);
    assert_values(nn_forward(parse(nn, MODEL(13, node("Softmax", "x", "y"))), x), 1e-7, 0.5, 0.5,
                  0.5, 0.5);
}

static void run_layer(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(user, inputs[0]);
}

// A trace cannot read from the device, so this works only if the host does the arithmetic.
static void shapes_are_computed_on_the_host(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(13, INTEGERS("first", NN_SHAPE(1), 0), INTEGERS("two", NN_SHAPE(1), 2),
                        INTEGERS("open", NN_SHAPE(1), -1), node("Shape", "x", "shape"),
                        node("Gather", "shape first", "rows"), node("Div", "rows two", "half"),
                        node_with("Concat", "half open", "wanted", integer_attribute("axis", 0)),
                        node("Reshape", "x wanted", "y")));
    nn_compiled *step = nn_compile(nn, run_layer, model, 1, 1);
    for (int64_t rows = 2; rows <= 6; rows += 4) {
        nn_tensor x = filled(nn, NN_SHAPE(rows, 3), 1);
        nn_tensor y;
        nn_call(step, &x, &y);
        assert_shape(y, rows / 2, 6);
    }
}

static void batch_norm_and_dropout_follow_the_mode(void **state)
{
    nn_context *nn = *state;
    nn_layer *norm =
        parse(nn, MODEL(15, WEIGHT("scale", NN_SHAPE(1), 1), WEIGHT("bias", NN_SHAPE(1), 0),
                        node("Identity", "bias", "mean"), node("Identity", "scale", "variance"),
                        node("BatchNormalization", "x scale bias mean variance", "y")));
    nn_tensor x = SHAPED(FLOATS(2, 6), 2, 1);
    assert_values(nn_forward(norm, x), 1e-5, 2, 6);
    nn_set_training(norm, true);
    assert_values(nn_forward(norm, x), 1e-5, -1, 1);
    assert_values(nn_layer_variable(norm, "mean"), 1e-6, 0.4);
    assert_values(nn_layer_variable(norm, "variance"), 1e-6, 1.7);
    assert_values(nn_layer_variable(norm, "bias"), 0, 0);
    assert_int_equal(nn_layer_parameter_count(norm, true), 2);

    nn_layer *dropout = parse(nn, MODEL(13, node("Dropout", "x", "y")));
    x = filled(nn, NN_SHAPE(100), 1);
    assert_values(total(nn_forward(dropout, x)), 0, 100);
    nn_set_training(dropout, true);
    assert_values(nn_min(nn_forward(dropout, x), NN_ALL_AXES, false), 0, 0);
    assert_values(nn_max(nn_forward(dropout, x), NN_ALL_AXES, false), 0, 2);
}

static void a_node_that_was_left_in_evaluation_mode_stays_so(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(
        nn, MODEL(15, WEIGHT("scale", NN_SHAPE(1), 1), WEIGHT("bias", NN_SHAPE(1), 0),
                  WEIGHT("mean", NN_SHAPE(1), 1), WEIGHT("variance", NN_SHAPE(1), 4),
                  NUMBER("ratio", 0), initializer("on", ONNX_BOOL, NN_SCALAR_SHAPE, RAW(char, 1)),
                  node("BatchNormalization", "x scale bias mean variance", "z"),
                  node("Dropout", "z ratio on", "y")));
    assert_true(nn_is_training(model));
    assert_values(nn_forward(model, SHAPED(FLOATS(3, 7), 2, 1)), 1e-5, 1, 3);
}

static nn_tensor resized(nn_context *nn, int64_t size, float scale)
{
    blob how = JOIN(text_attribute("coordinate_transformation_mode", "asymmetric"),
                    text_attribute("nearest_mode", "floor"));
    blob file = MODEL(11, WEIGHT("roi", NN_SHAPE(2), 0, 1), WEIGHT("scales", NN_SHAPE(1), scale),
                      node_with("Resize", "x roi scales", "y", how));
    return nn_forward(parse(nn, file), nn_arange(nn, NN_F32, 0, (double)size, 1));
}

static void resize_sees_through_the_rounding_of_its_scale(void **state)
{
    nn_context *nn = *state;
    assert_values(resized(nn, 9, 1.0F / 3), 0, 0, 3, 6);
    assert_values(resized(nn, 10, 0.7F), 0, 0, 1, 2, 4, 5, 7, 8);
}

static void the_sign_of_nan_is_nan(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, MODEL(13, node("Sign", "x", "y")));
    assert_values(nn_forward(model, FLOATS(-2, 0, 3, NAN)), 0, -1, 0, 1, NAN);
}

// Between 0 and 3 lie 0.75 and 2.25.
static void resized_bytes_are_rounded_to_nearest(void **state)
{
    nn_context *nn = *state;
    blob linear =
        bytes_field(5, JOIN(text_field(1, "mode"), text_field(4, "linear"), number_field(20, 3)));
    nn_layer *model =
        parse(nn, MODEL(13, WEIGHT("roi", NN_SHAPE(2), 0, 1), WEIGHT("scales", NN_SHAPE(1), 2),
                        node_with("Cast", "x", "bytes", integer_attribute("to", ONNX_UINT8)),
                        node_with("Resize", "bytes roi scales", "wide", linear),
                        node_with("Cast", "wide", "y", integer_attribute("to", ONNX_FLOAT))));
    assert_values(nn_forward(model, FLOATS(0, 3)), 0, 0, 1, 2, 3);
}

static void a_sequence_of_length_zero_keeps_its_first_state(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(14, WEIGHT("w", NN_SHAPE(1, 1, 1), 1), WEIGHT("bias", NN_SHAPE(1, 2), 0, 0),
                        INTEGERS("lengths", NN_SHAPE(2), 0, 1),
                        WEIGHT("first", NN_SHAPE(1, 2, 1), 0.5F, 0.5F),
                        node("RNN", "x w w bias lengths first", "steps y")));
    assert_values(nn_forward(model, filled(nn, NN_SHAPE(1, 2, 1), 1)), 1e-6, 0.5, tanh(1.5));
}

static void an_attention_mask_follows_the_opset(void **state)
{
    nn_context *nn = *state;
    blob graph =
        JOIN(WEIGHT("zeros", NN_SHAPE(1, 1, 2, 1), 0, 0), WEIGHT("mask", NN_SHAPE(2, 1), 0, 0),
             node("Attention", "zeros zeros x mask", "y"));
    nn_tensor values = SHAPED(FLOATS(2, 4), 1, 1, 2, 1);
    assert_values(nn_forward(parse(nn, MODEL(23, graph)), values), 1e-6, 3, 3);
    assert_values(nn_forward(parse(nn, MODEL(24, graph)), values), 1e-6, 2, 2);
}

static void note_launch(void *user, const nn_kernel_time *time)
{
    const char **text = user;
    *text = formatted("%s[%s %s]", *text, time->kernel, time->description);
}

// `launch` is part of the text of the launches.
static void assert_fused(nn_context *nn, blob file, const char *launch, nn_tensor x, nn_tensor want)
{
    nn_tensor y = nn_forward(parse(nn, file), x);
    const char *launches = "";
    nn_profile(nn, note_launch, &launches);
    nn_evaluate(nn, &y, 1);
    nn_profile(nn, NULL, NULL);
    assert_tensors_close(y, want, 1e-5);
    assert_contains(launches, launch);
}

// `mask` is the nodes that make that value, from constants and the input's shape.
static blob masked_attention(blob mask)
{
    return MODEL(14, mask, node("Transpose", "x", "keys"), node("MatMul", "x keys", "products"),
                 node("Add", "products mask", "scores"), node("Softmax", "scores", "weights"),
                 node("MatMul", "weights x", "y"));
}

// Whether it hides what lies two below the diagonal, and one and two above it.
static blob stored_mask(bool below, bool above, bool corner)
{
    blob choose =
        JOIN(INTEGERS("flags", NN_SHAPE(3, 3), 0, above, corner, 0, 0, above, below, 0, 0),
             node_with("Cast", "flags", "hides", integer_attribute("to", ONNX_BOOL)));
    return masked_attention(JOIN(choose, NUMBER("zero", 0), NUMBER("hidden", -1e9F),
                                 node("Where", "hides hidden zero", "mask")));
}

static void a_constant_mask_becomes_diagonals_or_nothing(void **state)
{
    nn_context *nn = *state;
    static const char bare[] = "[attention 1x3x1x2, 1x3x1x2, 1x3x1x2]";
    nn_tensor x = SHAPED(FLOATS(1, 3, 2, -1, 0.5F, 0), 3, 2);
    nn_attention_options options = {.size = sizeof options, .scale = 1};
    assert_fused(nn, stored_mask(false, false, false), bare, x, nn_attention(x, x, x, &options));
    options.causal = true;
    assert_fused(nn, stored_mask(false, true, true), "1x3x1x2 causal]", x,
                 nn_attention(x, x, x, &options));
    options.window = 2;
    assert_fused(nn, stored_mask(true, true, true), "1x3x1x2 causal window]", x,
                 nn_attention(x, x, x, &options));
    options = (nn_attention_options){.size = sizeof options, .scale = 1};
    options.mask = SHAPED(FLOATS(0, -1e9F, 0, 0, 0, -1e9F, 0, 0, 0), 3, 3);
    assert_fused(nn, stored_mask(false, true, false), "1x1x3x3]", x,
                 nn_attention(x, x, x, &options));
}

static void a_mask_that_follows_from_shapes_is_read_for_each(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, masked_attention(JOIN(
                      INTEGERS("twice", NN_SHAPE(2), 0, 0), NUMBER("hidden", -1e9F),
                      INTEGERS("above", NN_SCALAR_SHAPE, 1), node("Shape", "x", "shape"),
                      node("Gather", "shape twice", "square"),
                      node("Expand", "hidden square", "all"), node("Trilu", "all above", "mask"))));
    nn_compiled *step = nn_compile(nn, run_layer, model, 1, 1);
    for (int64_t length = 2; length < 20; length += 15) {
        nn_tensor x = nn_random_normal(nn, NN_F32, NN_SHAPE(length, 2), 0, 1);
        nn_tensor y;
        nn_call(step, &x, &y);
        nn_attention_options options = {.size = sizeof options, .scale = 1, .causal = true};
        assert_tensors_close(y, nn_attention(x, x, x, &options), 1e-5);
    }
}

static void attention_takes_a_soft_cap(void **state)
{
    nn_context *nn = *state;
    blob cap = bytes_field(5, JOIN(text_field(1, "softcap"), varint(2 << 3 | 5), {"\0\0\0\x40", 4},
                                   number_field(20, 1)));
    nn_tensor x = SHAPED(FLOATS(0, 2), 1, 1, 2, 1);
    double weight = 1 / (1 + exp(-2 * tanh(2)));
    assert_values(nn_forward(parse(nn, MODEL(23, node_with("Attention", "x x x", "y", cap))), x),
                  1e-6, 1, 2 * weight);
}

static blob spelled_out_gelu(float divisor)
{
    return MODEL(13, NUMBER("root", divisor), NUMBER("one", 1), NUMBER("half", 0.5F),
                 node("Div", "x root", "a"), node("Erf", "a", "b"), node("Add", "b one", "c"),
                 node("Mul", "x c", "d"), node("Mul", "d half", "y"));
}

static void spelled_out_gelu_is_recognised(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(-2, 0.5F, 1);
    assert_fused(nn, spelled_out_gelu((float)M_SQRT2), "{mul erf mul add mul ", x, nn_gelu(x));
    nn_tensor gate = nn_add_scalar(nn_erf(nn_div_scalar(x, 1.5)), 1);
    assert_fused(nn, spelled_out_gelu(1.5F), "{div erf add mul mul ", x,
                 nn_mul(nn_div_scalar(x, 2), gate));
    assert_fused(nn,
                 MODEL(13, NUMBER("half", 0.5F), NUMBER("three", 3), NUMBER("cubic", 0.044715F),
                       NUMBER("linear", 0.7978845608F), NUMBER("one", 1),
                       node("Mul", "x half", "a"), node("Pow", "x three", "b"),
                       node("Mul", "b cubic", "c"), node("Add", "x c", "d"),
                       node("Mul", "d linear", "e"), node("Tanh", "e", "f"),
                       node("Add", "f one", "g"), node("Mul", "a g", "y")),
                 " exp add div ", x, nn_gelu_tanh(x));
}

static blob spelled_out_norm(int64_t axis)
{
    return MODEL(13, NUMBER("two", 2), NUMBER("epsilon", 0.25F), WEIGHT("w", NN_SHAPE(2), 2, 3),
                 WEIGHT("b", NN_SHAPE(2), 10, 20),
                 node_with("ReduceMean", "x", "mean", list_attribute("axes", axis)),
                 node("Sub", "x mean", "d"), node("Pow", "d two", "squares"),
                 node_with("ReduceMean", "squares", "variance", list_attribute("axes", axis)),
                 node("Add", "variance epsilon", "sum"), node("Sqrt", "sum", "root"),
                 node("Div", "d root", "unit"), node("Mul", "unit w", "scaled"),
                 node("Add", "scaled b", "y"));
}

static void spelled_out_layer_norm_and_attention_are_recognised(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = SHAPED(FLOATS(1, 3, 2, -1), 2, 2);
    assert_fused(nn, spelled_out_norm(-1), "layer_norm", x,
                 nn_layer_norm(x, 1, FLOATS(2, 3), FLOATS(10, 20), 0.25));
    nn_tensor columns = nn_transpose(
        nn_layer_norm(nn_transpose(x, 0, 1), 1, NN_NO_TENSOR, NN_NO_TENSOR, 0.25), 0, 1);
    assert_fused(nn, spelled_out_norm(0), "[reduce", x,
                 nn_add(nn_mul(columns, FLOATS(2, 3)), FLOATS(10, 20)));

    nn_tensor scores = nn_add(nn_div_scalar(nn_matmul(x, nn_transpose(x, 0, 1)), 8), FLOATS(0, -1));
    assert_fused(nn,
                 MODEL(13, NUMBER("eight", 8), WEIGHT("mask", NN_SHAPE(2), 0, -1),
                       node("Transpose", "x", "keys"), node("MatMul", "x keys", "a"),
                       node("Div", "a eight", "b"), node("Add", "b mask", "c"),
                       node("Softmax", "c", "weights"), node("MatMul", "weights x", "y")),
                 "[attention", x, nn_matmul(nn_keep(nn_softmax(scores, 1)), x));
}

// ---- External data ------------------------------------------------------------------------------

static blob external_model(const char *location, const char *offset)
{
    blob where = JOIN(bytes_field(13, JOIN(text_field(1, "location"), text_field(2, location))),
                      bytes_field(13, JOIN(text_field(1, "offset"), text_field(2, offset))),
                      number_field(14, 1));
    return MODEL(13, initializer("w", ONNX_FLOAT, NN_SHAPE(2), where), node("Mul", "x w", "y"));
}

static nn_layer *read_external(nn_context *nn, const char *name, const char *location,
                               const char *offset)
{
    blob file = external_model(location, offset);
    return nn_onnx_read(nn, write_file(name, file.data, file.size));
}

static void external_data_is_confined_to_the_models_folder(void **state)
{
    nn_context *nn = *state;
    const float numbers[] = {1, 2, 3};
    write_file("model/data/w.bin", numbers, sizeof numbers);
    const char *outside = write_file("model-other/w.bin", numbers, sizeof numbers);
    assert_values(nn_forward(read_external(nn, "model/m.onnx", "data/w.bin", "4"), FLOATS(1, 1)), 0,
                  2, 3);
    read_external(nn, "model/m.onnx", "data/w.bin", "8");
    assert_error(nn, NN_ERROR_FORMAT, "\"w\"", "data/w.bin", "has 12");
    read_external(nn, "model/m.onnx", "missing.bin", "0");
    assert_error(nn, NN_ERROR_FILE, "missing.bin");
    assert_int_equal(symlink(outside, temporary_path("model/link.bin")), 0);
    const char *escapes[] = {"../model-other/w.bin", outside, "link.bin"};
    for (int32_t i = 0; i < 3; i++) {
        read_external(nn, "model/m.onnx", escapes[i], "0");
        assert_error(nn, NN_ERROR_FORMAT, "outside the model's folder");
    }
    parse(nn, external_model("w.bin", "0"));
    assert_error(nn, NN_ERROR_FORMAT, "in memory");
}

static void external_data_is_found_in_a_cache_of_links(void **state)
{
    nn_context *nn = *state;
    blob file = external_model("model.onnx_data", "0");
    write_file("cache/blobs/a", file.data, file.size);
    write_file("cache/blobs/b", (float[]){4, 5}, 2 * sizeof(float));
    write_text("cache/snapshots/main/README", "");
    assert_int_equal(symlink("../../blobs/a", temporary_path("cache/snapshots/main/model.onnx")),
                     0);
    assert_int_equal(
        symlink("../../blobs/b", temporary_path("cache/snapshots/main/model.onnx_data")), 0);
    assert_values(nn_forward(nn_onnx_read(nn, temporary_path("cache/snapshots/main/model.onnx")),
                             FLOATS(1, 1)),
                  0, 4, 5);
}

// ---- Bad files ----------------------------------------------------------------------------------

static void all_missing_operators_come_in_one_message(void **state)
{
    nn_context *nn = *state;
    assert_null(parse(nn, MODEL(13, node("ImageDecoder", "x", "a"), node("Relu", "a", "b"),
                                node("StringSplit", "b", "c"),
                                node_with("Relu", "c", "y", text_field(7, "com.example")))));
    assert_error(nn, NN_ERROR_UNSUPPORTED,
                 "\"ImageDecoder\", \"StringSplit\", \"com.example.Relu\"");
    parse(nn, MODEL(6, node("Relu", "x", "y")));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "opset 6");
    parse(nn, MODEL(13, node_with("Relu", "x", "y", integer_attribute("leak", 1))));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "node \"y\" (Relu)", "\"leak\"");
    parse(nn, MODEL(13, initializer("w", ONNX_STRING, NN_SHAPE(1), RAW(char, 1)),
                    node("Mul", "x w", "y")));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "\"w\"", "STRING");
}

static void long_messages_are_whole(void **state)
{
    nn_context *nn = *state;
    blob nodes = {0};
    for (int32_t i = 0; i < 100; i++)
        nodes = JOIN(nodes, node(formatted("Operator%099d", i), "x", formatted("y%d", i)));
    parse(nn, MODEL(13, nodes));
    assert_error(nn, NN_ERROR_UNSUPPORTED, formatted("\"Operator%099d\"", 99));
    const char *name = formatted("%06000dend", 0);
    nn_layer *model = parse(nn, MODEL(13, node_with("MatMul", "x x", "y", text_field(3, name))));
    nn_forward(model, nn_ones(nn, NN_F32, NN_SHAPE(2, 3)));
    assert_error(nn, NN_ERROR_SHAPE, name, "[2, 3]");
    assert_string_equal(nn_error_message(nn), "");
}

static void missing_options_are_refused_at_load_too(void **state)
{
    nn_context *nn = *state;
    blob window = integers_attribute("kernel_shape", ARRAY(int64_t, 2, 2, 2, 2));
    assert_null(parse(
        nn,
        MODEL(23, node_with("MaxPool", "x", "a", window),
              node_with("BatchNormalization", "a x x x x", "c", integer_attribute("spatial", 0)),
              node_with("RNN", "c x x", "d", words_attribute("activations", "Wobble")),
              node("Adam", "d", "y"))));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "MaxPool with a window of more than 3 axes",
                 "BatchNormalization with spatial = 0", "RNN with an activation", "Adam");
}

static void an_inconsistent_graph_names_its_node(void **state)
{
    nn_context *nn = *state;
    parse(nn, MODEL(13, node("Add", "x b", "a"), node("Relu", "a", "b"), node("Relu", "b", "y")));
    assert_error(nn, NN_ERROR_FORMAT, "cycle", "node \"b\" (Relu)");
    parse(nn, MODEL(13, node("Add", "x ghost", "y")));
    assert_error(nn, NN_ERROR_FORMAT, "node \"y\" (Add)", "\"ghost\"");
    parse(nn, MODEL(13, node("Relu", "x", "y"), node("Tanh", "x", "y")));
    assert_error(nn, NN_ERROR_FORMAT, "(Tanh)", "second time");
    parse(nn, MODEL(13, node("Add", "x", "y")));
    assert_error(nn, NN_ERROR_FORMAT, "(Add)", "1 inputs");
    nn_forward(parse(nn, MODEL(13, node("Unsqueeze", "x", "y"))), FLOATS(1));
    assert_error(nn, NN_ERROR_FORMAT, "(Unsqueeze)", "axes");
    parse(nn, MODEL(13, node("Relu", "x", "z")));
    assert_error(nn, NN_ERROR_FORMAT, "output \"y\"");
    parse(nn, MODEL(13, WEIGHT("w", NN_SHAPE(1000000, 1000000), 1), node("Mul", "x w", "y")));
    assert_error(nn, NN_ERROR_FORMAT, "\"w\"", "has 4");
    nn_forward(parse(nn, affine_model()), filled(nn, NN_SHAPE(1, 3), 1));
    assert_error(nn, NN_ERROR_SHAPE, "node \"z\" (Gemm)", "[1, 3] x [2, 2]");
}

static void every_cut_file_is_refused(void **state)
{
    nn_context *nn = *state;
    blob file = affine_model();
    for (size_t size = 0; size < file.size; size++) {
        assert_null(nn_onnx_parse(nn, file.data, size));
        assert_error(nn, NN_ERROR_FORMAT, size ? "onnx_parse: " : "empty");
    }
}

static void a_changed_byte_gives_a_result_or_a_message(void **state)
{
    nn_context *nn = *state;
    assert_each_flipped_bit_is_handled(nn, JOIN(spelled_out_norm(-1)),
                                       filled(nn, NN_SHAPE(2, 2), 1));
}

typedef struct parsing {
    nn_context *nn;
    blob file;
} parsing;

static void *parse_in_thread(void *user)
{
    return parse(((parsing *)user)->nn, ((parsing *)user)->file);
}

static void endless_nesting_is_refused_on_a_small_stack(void **state)
{
    blob graph = {0};
    for (int32_t depth = 0; depth < 1000; depth++)
        graph = bytes_field(1, bytes_field(5, bytes_field(6, graph)));
    parsing job = {*state, model_file(13, graph)};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, &attributes, parse_in_thread, &job), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_error(job.nn, NN_ERROR_FORMAT, "nested");
}

static void a_small_file_cannot_take_much_memory(void **state)
{
    nn_context *nn = *state;
    blob empty_nodes = bytes_field(1, (blob){0});
    for (int32_t i = 0; i < 20; i++)
        empty_nodes = JOIN(empty_nodes, empty_nodes);
    parse(nn, model_file(13, empty_nodes));
    assert_error(nn, NN_ERROR_FORMAT, "far more memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(weights_become_parameters_and_numbers_do_not),
        CONTEXT_TEST(a_linear_layer_keeps_the_precision_of_its_product),
        CONTEXT_TEST(softmax_follows_the_opset),
        CONTEXT_TEST(shapes_are_computed_on_the_host),
        CONTEXT_TEST(batch_norm_and_dropout_follow_the_mode),
        CONTEXT_TEST(a_node_that_was_left_in_evaluation_mode_stays_so),
        CONTEXT_TEST(resize_sees_through_the_rounding_of_its_scale),
        CONTEXT_TEST(the_sign_of_nan_is_nan),
        CONTEXT_TEST(resized_bytes_are_rounded_to_nearest),
        CONTEXT_TEST(a_sequence_of_length_zero_keeps_its_first_state),
        CONTEXT_TEST(an_attention_mask_follows_the_opset),
        CONTEXT_TEST(a_constant_mask_becomes_diagonals_or_nothing),
        CONTEXT_TEST(a_mask_that_follows_from_shapes_is_read_for_each),
        CONTEXT_TEST(attention_takes_a_soft_cap),
        CONTEXT_TEST(spelled_out_gelu_is_recognised),
        CONTEXT_TEST(spelled_out_layer_norm_and_attention_are_recognised),
        CONTEXT_TEST(external_data_is_confined_to_the_models_folder),
        CONTEXT_TEST(external_data_is_found_in_a_cache_of_links),
        CONTEXT_TEST(all_missing_operators_come_in_one_message),
        CONTEXT_TEST(long_messages_are_whole),
        CONTEXT_TEST(missing_options_are_refused_at_load_too),
        CONTEXT_TEST(an_inconsistent_graph_names_its_node),
        CONTEXT_TEST(every_cut_file_is_refused),
        CONTEXT_TEST(a_changed_byte_gives_a_result_or_a_message),
        CONTEXT_TEST(endless_nesting_is_refused_on_a_small_stack),
        CONTEXT_TEST(a_small_file_cannot_take_much_memory),
    };
    return RUN_TESTS(tests);
}
