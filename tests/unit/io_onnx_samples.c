// Models that were exported for a fixed number of samples, and are given another.
#include "onnx_files.h"
#include "op_helpers.h"

static nn_tensor varied(nn_context *nn, nn_shape shape, int64_t count)
{
    shape.sizes[0] = count;
    return nn_sin(counting(nn, shape, 1, 1.7F));
}

static blob drawn(nn_context *nn, const char *name, nn_shape shape)
{
    float values[64];
    nn_tensor x = varied(nn, shape, shape.sizes[0]);
    nn_to_f32(x, values, nn_element_count(x));
    blob data = {(const char *)values, (size_t)nn_element_count(x) * sizeof *values};
    return initializer(name, ONNX_FLOAT, shape, bytes_field(9, data));
}

static blob order(const char *digits)
{
    blob items = {0};
    for (; *digits; digits++)
        items = JOIN(items, number_field(8, *digits - '0'));
    return bytes_field(5, JOIN(text_field(1, "perm"), items, number_field(20, 7)));
}

#define SIZES(name, ...) INTEGERS(name, NN_SHAPE(NN_SHAPE(__VA_ARGS__).rank), __VA_ARGS__)

// Holds the outputs and gradients of a batch to those of runs that the model declares, each with
// copies of one sample.
static void assert_own_results(nn_layer *model, int64_t count)
{
    nn_context *nn = nn_layer_context(model);
    nn_shape declared = nn_onnx_input_shape(model, 0);
    nn_tensor x = varied(nn, declared, count);
    nn_tensor got = nn_forward(model, x);
    nn_tensor own[8];
    for (int64_t i = 0; i < count; i++) {
        nn_tensor y = nn_forward(model, nn_broadcast(nn_slice(x, 0, i, i + 1, 1), declared));
        own[i] = nn_slice(y, 0, 0, 1, 1);
    }
    nn_tensor want = nn_concat(own, (int32_t)count, 0);
    assert_tensors_close(got, want, 1e-5);
    assert_tensors_close(gradient(nn_square(got), x), gradient(nn_square(want), x), 1e-4);
}

// The steps behind a tensor, each counted once.
static int32_t count_steps(nn_tensor y, int64_t *seen, int32_t count, const char *name,
                           int32_t *named)
{
    nn_operation op;
    assert_int_equal(nn_operation_of(y, &op, sizeof op), NN_OK);
    for (int32_t i = 0; i < count; i++)
        if (seen[i] == op.identity)
            return count;
    assert_true(count < 1000);
    seen[count++] = op.identity;
    *named += strcmp(op.name, name) == 0;
    for (int32_t i = 0; i < op.input_count; i++)
        count = count_steps(nn_operation_input(y, i), seen, count, name, named);
    return count;
}

// A larger batch takes no more steps, and one of them has this name.
static void assert_runs_together(nn_layer *model, const char *name)
{
    int32_t steps[2];
    for (int32_t i = 0; i < 2; i++) {
        int64_t seen[1000];
        int32_t named = 0;
        nn_context *nn = nn_layer_context(model);
        nn_tensor x = varied(nn, nn_onnx_input_shape(model, 0), 5 + 6 * i);
        steps[i] = count_steps(nn_forward(model, x), seen, 0, name, &named);
        assert_int_equal(named, 1);
    }
    assert_int_equal(steps[0], steps[1]);
}

static void count_attentions(void *user, const nn_kernel_time *time)
{
    *(int *)user += strcmp(time->kernel, "attention") == 0;
}

static blob lstm_model(nn_context *nn, int64_t batch)
{
    return MODEL_FOR(NN_SHAPE(batch, 20), SIZES("steps", 5, -1, 4), SIZES("flat", batch, 2),
                     drawn(nn, "w", NN_SHAPE(1, 8, 4)), drawn(nn, "r", NN_SHAPE(1, 8, 2)),
                     node("Reshape", "x steps", "a"), node("LSTM", "a w r", "all last"),
                     node("Reshape", "last flat", "y"));
}

static void a_view_before_an_lstm_mixes_no_samples(void **state)
{
    nn_layer *model = parse(*state, lstm_model(*state, 1));
    for (int64_t count = 2; count <= 5; count++)
        assert_own_results(model, count);
}

// Each has results with the sizes of a batch, and would mix it.
static void a_model_for_one_sample_gives_each_its_own_result(void **state)
{
    nn_context *nn = *state;
    blob graphs[] = {
        JOIN(node("ReduceMean", "x", "m"), node("Sub", "x m", "y")),
        JOIN(node_with("ReduceMax", "x", "m", integer_attribute("keepdims", 0)),
             node("Mul", "x m", "y")),
        JOIN(node_with("Softmax", "x", "p", integer_attribute("axis", 0)), node("Mul", "p x", "y")),
        JOIN(INTEGERS("zero", NN_SCALAR_SHAPE, 0), node("CumSum", "x zero", "y")),
        JOIN(node("Transpose", "x", "t"), node("MatMul", "t x", "g"), node("MatMul", "x g", "y")),
        JOIN(SIZES("column", 3, -1), SIZES("row", -1, 3), node("Reshape", "x column", "c"),
             node_with("Softmax", "c", "p", integer_attribute("axis", 0)),
             node("Reshape", "p row", "y")),
        JOIN(INTEGERS("zero", NN_SCALAR_SHAPE, 0), node("Gather", "x zero", "first"),
             node("Add", "x first", "y")),
        JOIN(node("Size", "x", "n"), node("CastLike", "n x", "f"), node("Div", "x f", "y")),
        JOIN(SIZES("from", 0), SIZES("to", 1), node("Slice", "x from to", "y")),
        JOIN(node_with("Concat", "x x", "two", integer_attribute("axis", 0)), SIZES("row", 1, 6),
             node("Reshape", "two row", "y")),
    };
    for (size_t i = 0; i < sizeof graphs / sizeof *graphs; i++)
        assert_own_results(parse(nn, MODEL_FOR(NN_SHAPE(1, 3), graphs[i])), 3);
}

static void an_output_with_no_axis_for_the_samples_gets_one(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = SHAPED(FLOATS(1, 2, 3, 4, 5, 6), 3, 2);
    blob sum = node_with("ReduceSum", "x", "y", integer_attribute("keepdims", 0));
    assert_values(nn_forward(parse(nn, MODEL_FOR(NN_SHAPE(1, 2), sum)), x), 0, 3, 7, 11);
    assert_tensors_close(
        nn_forward(parse(nn, MODEL_FOR(NN_SHAPE(1, 2), node("Squeeze", "x", "y"))), x), x, 0);
}

static void each_sample_draws_its_own_noise(void **state)
{
    nn_context *nn = *state;
    blob noise = node_with("RandomNormal", "", "n", list_attribute("shape", 1));
    nn_layer *model = parse(nn, MODEL_FOR(NN_SHAPE(1, 1), noise, node("Add", "x n", "y")));
    nn_tensor y = nn_forward(model, filled(nn, NN_SHAPE(2, 1), 0));
    assert_true(nn_item(nn_select(y, 0, 0)) != nn_item(nn_select(y, 0, 1)));
}

static void a_convolutional_network_runs_as_one_batch(void **state)
{
    nn_context *nn = *state;
    for (int64_t batch = 1; batch <= 2; batch++) {
        nn_layer *model =
            parse(nn, MODEL_FOR(NN_SHAPE(batch, 2, 3, 3), drawn(nn, "w", NN_SHAPE(2, 2, 2, 2)),
                                drawn(nn, "v", NN_SHAPE(32, 2)), SIZES("flat", batch, 32),
                                SIZES("larger", batch, 2, 4, 4), node("Conv", "x w", "a"),
                                node_with("Resize", "a", "b",
                                          JOIN(text_field(1, ""), text_field(1, ""),
                                               text_field(1, "larger"))),
                                node("Reshape", "b flat", "c"), node("Gemm", "c v", "d"),
                                node("Tanh", "d", "y")));
        assert_own_results(model, 3);
        assert_runs_together(model, "tanh");
    }
}

// With a class token and a mask that were made for the batch, and the samples merged with the
// heads.
static blob transformer_model(nn_context *nn, int64_t batch)
{
    return MODEL_FOR(
        NN_SHAPE(batch, 2, 4), drawn(nn, "token", NN_SHAPE(1, 1, 4)), SIZES("tokens", batch, 1, 4),
        drawn(nn, "row", NN_SHAPE(3)), SIZES("masks", batch * 2, 3, 3),
        SIZES("heads", 3, batch * 2, 2), SIZES("rows", 3 * batch, 4), SIZES("steps", 3, batch, 4),
        drawn(nn, "w", NN_SHAPE(4, 4)), node("Expand", "token tokens", "a"),
        node_with("Concat", "a x", "b", integer_attribute("axis", 1)),
        node_with("Transpose", "b", "c", order("102")), node("Reshape", "c heads", "d"),
        node_with("Transpose", "d", "q", order("102")),
        node_with("Transpose", "d", "k", order("120")), node("MatMul", "q k", "e"),
        node("Expand", "row masks", "mask"), node("Add", "e mask", "f"), node("Softmax", "f", "g"),
        node("MatMul", "g q", "h"), node_with("Transpose", "h", "i", order("102")),
        node("Reshape", "i rows", "j"), node("Gemm", "j w", "l"), node("Reshape", "l steps", "m"),
        node_with("Transpose", "m", "y", order("102")));
}

static void a_transformer_runs_as_one_batch(void **state)
{
    nn_context *nn = *state;
    for (int64_t batch = 1; batch <= 4; batch++) {
        nn_layer *model = parse(nn, transformer_model(nn, batch));
        for (int64_t count = 1; count <= 6; count++)
            assert_own_results(model, count);
        assert_runs_together(model, "softmax");
        int attentions = 0;
        nn_tensor y = nn_forward(model, varied(nn, nn_onnx_input_shape(model, 0), 5));
        nn_profile(nn, count_attentions, &attentions);
        nn_evaluate(nn, &y, 1);
        nn_profile(nn, NULL, NULL);
        assert_int_equal(attentions, 1);
    }
}

static void indices_that_count_the_samples_pick_from_each_its_own(void **state)
{
    nn_context *nn = *state;
    blob best = node_with("ArgMax", "x", "best", integer_attribute("axis", 1));
    blob graphs[] = {JOIN(INTEGERS("places", NN_SHAPE(2, 2, 2), 0, 2, 0, 1, 1, 2, 1, 1),
                          node("GatherND", "x places", "y")),
                     JOIN(best, INTEGERS("rows", NN_SHAPE(2, 1), 0, 1),
                          node_with("Concat", "rows best", "places", integer_attribute("axis", 1)),
                          node("GatherND", "x places", "y")),
                     JOIN(best, INTEGERS("starts", NN_SHAPE(2, 1), 0, 3), SIZES("all", -1),
                          node("Add", "best starts", "places"), node("Reshape", "x all", "flat"),
                          node("Gather", "flat places", "y"))};
    for (int32_t i = 0; i < 3; i++)
        assert_own_results(parse(nn, MODEL_FOR(NN_SHAPE(2, 3), graphs[i])), 5);
}

static void a_model_for_several_samples_that_mixes_them_takes_only_that_many(void **state)
{
    nn_context *nn = *state;
    blob files[] = {
        lstm_model(nn, 2),
        MODEL_FOR(NN_SHAPE(2, 3), node("Transpose", "x", "t"), node("MatMul", "x t", "y")),
        MODEL_FOR(NN_SHAPE(2, 3), drawn(nn, "positions", NN_SHAPE(2, 3)),
                  node("Add", "x positions", "y")),
        MODEL_FOR(NN_SHAPE(2, 3), SIZES("swapped", 1, 0), node("Gather", "x swapped", "y")),
        MODEL_FOR(NN_SHAPE(2, 3), SIZES("first", 0, 0), node("Gather", "x first", "y"))};
    for (int32_t i = 0; i < 5; i++) {
        nn_layer *model = parse(nn, files[i]);
        assert_true(nn_is_valid(nn_forward(model, varied(nn, nn_onnx_input_shape(model, 0), 2))));
        nn_forward(model, varied(nn, nn_onnx_input_shape(model, 0), 4));
        assert_error(nn, NN_ERROR_SHAPE, "node \"", "exported for 2 samples and is given 4");
    }
}

static void a_batch_norm_in_training_sees_the_whole_batch(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, MODEL_FOR(NN_SHAPE(1, 1), WEIGHT("a", NN_SHAPE(1), 1),
                                          WEIGHT("b", NN_SHAPE(1), 0), WEIGHT("m", NN_SHAPE(1), 0),
                                          WEIGHT("v", NN_SHAPE(1), 1),
                                          node("BatchNormalization", "x a b m v", "y")));
    nn_set_training(model, true);
    assert_values(nn_forward(model, SHAPED(FLOATS(2, 6), 2, 1)), 1e-5, -1, 1);
    assert_values(nn_layer_variable(model, "m"), 1e-6, 0.4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_view_before_an_lstm_mixes_no_samples),
        CONTEXT_TEST(a_model_for_one_sample_gives_each_its_own_result),
        CONTEXT_TEST(an_output_with_no_axis_for_the_samples_gets_one),
        CONTEXT_TEST(each_sample_draws_its_own_noise),
        CONTEXT_TEST(a_convolutional_network_runs_as_one_batch),
        CONTEXT_TEST(a_transformer_runs_as_one_batch),
        CONTEXT_TEST(indices_that_count_the_samples_pick_from_each_its_own),
        CONTEXT_TEST(a_model_for_several_samples_that_mixes_them_takes_only_that_many),
        CONTEXT_TEST(a_batch_norm_in_training_sees_the_whole_batch),
    };
    return RUN_TESTS(tests);
}
