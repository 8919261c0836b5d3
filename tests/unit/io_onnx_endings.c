// The function that an ONNX model ends in, and a new head before it.
#include "onnx_files.h"
#include "op_helpers.h"

// The scores are x's first column less its second.
static nn_layer *classifier(nn_context *nn, blob tail, nn_shape output)
{
    return parse(
        nn,
        model_file(18, JOIN(WEIGHT("w", NN_SHAPE(2, 1), 1, -1), WEIGHT("b", NN_SHAPE(1), 0),
                            node("Gemm", "x w b", "z"), INTEGERS("last", NN_SHAPE(1), -1), tail,
                            port(11, "x", ONNX_FLOAT), shaped_port(12, "y", ONNX_FLOAT, output))));
}

static nn_tensor two_samples(nn_context *nn)
{
    return SHAPED(FLOATS(3, 1, 0, 1), 2, 2);
}

static void a_sigmoid_is_seen_through_reshaping_and_can_become_a_softmax(void **state)
{
    nn_context *nn = *state;
    blob tails[] = {JOIN(node("Sigmoid", "z", "p"), node("Squeeze", "p last", "y")),
                    JOIN(node("Squeeze", "z last", "p"), node("Sigmoid", "p", "y")),
                    JOIN(node("Sigmoid", "z", "p"), node("Reshape", "p last", "q"),
                         node_with("Cast", "q", "r", integer_attribute("to", ONNX_FLOAT)),
                         node("Identity", "r", "y"))};
    nn_tensor x = two_samples(nn);
    for (int32_t i = 0; i < 3; i++) {
        nn_layer *model = classifier(nn, tails[i], NN_SHAPE(2));
        assert_int_equal(nn_onnx_ending_of(model), NN_ONNX_SIGMOID);
        assert_values(nn_onnx_scores(model, &x, 1), 0, 2, -1);
        assert_values(nn_forward(written_and_read(model), x), 1e-6, 1 / (1 + exp(-2)),
                      1 / (1 + M_E));

        nn_layer *five = nn_onnx_with_new_head(model, 5);
        assert_int_equal(nn_onnx_ending_of(five), NN_ONNX_SIGMOID);
        nn_onnx_set_ending(five, NN_ONNX_SOFTMAX);
        nn_tensor scores = nn_matmul(x, nn_layer_variable(five, "w"));
        assert_shape(scores, 2, 5);
        assert_tensors_close(nn_onnx_scores(five, &x, 1), scores, 1e-6);
        nn_layer *again = written_and_read(five);
        assert_tensors_close(nn_forward(again, x), nn_softmax(scores, 1), 1e-6);
        assert_int_equal(nn_onnx_output_shape(again, 0).sizes[1], 5);
        assert_int_equal(nn_onnx_ending_of(model), NN_ONNX_SIGMOID);
    }
}

static void run_layer(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(user, inputs[0]);
}

static void an_ending_can_be_added_and_removed(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = classifier(nn, node("Identity", "z", "y"), NN_SHAPE(2, 1));
    nn_compiled *compiled = nn_compile(nn, run_layer, model, 1, 1);
    nn_tensor x = two_samples(nn);
    nn_tensor y;
    nn_call(compiled, &x, &y);
    assert_int_equal(nn_onnx_ending_of(model), NN_ONNX_SCORES);
    nn_onnx_set_ending(model, NN_ONNX_SIGMOID);
    nn_call(compiled, &x, &y);
    assert_values(y, 1e-6, 1 / (1 + exp(-2)), 1 / (1 + M_E));
    model = written_and_read(model);
    assert_string_equal(nn_layer_output_name(model, 0), "y");
    assert_tensors_close(nn_forward(model, x), y, 0);
    nn_onnx_set_ending(model, NN_ONNX_SCORES);
    assert_values(nn_forward(written_and_read(model), x), 0, 2, -1);
}

static void the_logarithm_of_a_softmax_is_one_ending(void **state)
{
    nn_context *nn = *state;
    blob files[] = {MODEL(18, node("LogSoftmax", "x", "y")),
                    MODEL(18, node("Softmax", "x", "p"), node("Log", "p", "y"))};
    nn_tensor x = two_samples(nn);
    for (int32_t i = 0; i < 2; i++) {
        nn_layer *model = parse(nn, files[i]);
        assert_int_equal(nn_onnx_ending_of(model), NN_ONNX_LOG_SOFTMAX);
        assert_values(nn_onnx_scores(model, &x, 1), 0, 3, 1, 0, 1);
        nn_onnx_set_ending(model, NN_ONNX_SOFTMAX);
        assert_tensors_close(nn_forward(model, x), nn_softmax(x, 1), 1e-6);
    }
}

static void a_sigmoid_inside_is_no_ending(void **state)
{
    nn_context *nn = *state;
    blob swish = JOIN(node("Sigmoid", "z", "p"), node("Mul", "p z", "y"));
    assert_int_equal(nn_onnx_ending_of(classifier(nn, swish, NN_SHAPE(2, 1))), NN_ONNX_SCORES);
}

static void a_new_head_changes_the_sizes_after_it(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL_FOR(NN_SHAPE(1, 1, 1, 1), WEIGHT("w", NN_SHAPE(2, 1, 1, 1), 1, 2),
                            INTEGERS("flat", NN_SHAPE(2), 1, 2), node("Conv", "x w", "z"),
                            node("Reshape", "z flat", "y")));
    assert_shape(nn_forward(nn_onnx_with_new_head(model, 7), filled(nn, NN_SHAPE(3, 1, 1, 1), 1)),
                 3, 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_sigmoid_is_seen_through_reshaping_and_can_become_a_softmax),
        CONTEXT_TEST(an_ending_can_be_added_and_removed),
        CONTEXT_TEST(the_logarithm_of_a_softmax_is_one_ending),
        CONTEXT_TEST(a_sigmoid_inside_is_no_ending),
        CONTEXT_TEST(a_new_head_changes_the_sizes_after_it),
    };
    return RUN_TESTS(tests);
}
