// Imported loops, branches, sequences and local functions.
#include "onnx_files.h"
#include "op_helpers.h"

static nn_tensor weight_gradient(nn_layer *model, nn_tensor y)
{
    return nn_grad(nn_sum(y, NN_ALL_AXES, false), nn_layer_variable(model, "weight"));
}

static void forward_step(void *model, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(model, inputs[0]);
}

static nn_tensor compiled_forward(nn_layer *model, nn_tensor x)
{
    nn_tensor y;
    nn_call(nn_compile(x.context, forward_step, model, 1, 1), &x, &y);
    return y;
}

static int64_t nodes_added_by(nn_layer *model, nn_tensor x)
{
    nn_counters before;
    nn_counters after;
    nn_get_counters(x.context, &before, sizeof before);
    nn_forward(model, x);
    nn_get_counters(x.context, &after, sizeof after);
    return after.nodes - before.nodes;
}

// ---- Loop ---------------------------------------------------------------------------------------

// y = x weight^n, where the body holds the weight.
static blob power_model(int64_t n)
{
    blob turn = graph_attribute(
        "body", "i go v", "go next",
        JOIN(WEIGHT("weight", NN_SHAPE(1, 1), 2), node("MatMul", "v weight", "next")));
    return MODEL(18, INTEGERS("n", NN_SCALAR_SHAPE, n), TRUTH("yes", true),
                 node_with("Loop", "n yes x", "y", turn));
}

static void a_loop_trains_a_weight_in_its_body(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, power_model(5));
    nn_tensor x = SHAPED(FLOATS(1, 2), 2, 1);
    assert_values(compiled_forward(model, x), 0, 32, 64);
    assert_values(weight_gradient(model, nn_forward(model, x)), 0, 3 * 5 * 16);
    nn_minimize(nn_sgd(model, 1.0 / 480, NULL), nn_sum(nn_forward(model, x), NN_ALL_AXES, false));
    assert_values(nn_forward(written_and_read(model), x), 1e-5, 7.59375, 15.1875);
    assert_values(nn_forward(parse(nn, power_model(0)), x), 0, 1, 2);
}

static void a_loop_of_fixed_shapes_is_traced_once(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = SHAPED(FLOATS(1), 1, 1);
    assert_true(nodes_added_by(parse(nn, power_model(100000)), x) < 50);
}

// Doubles x until it has passed 20, and gives each value.
static blob doubling_model(blob limit, const char *inputs)
{
    blob turn = graph_attribute(
        "body", "i go v", "again next next",
        JOIN(node("Mul", "v weight", "next"), node("Less", "next twenty", "again")));
    return MODEL(18, limit, NUMBER("weight", 2), NUMBER("twenty", 20),
                 node("Less", "x twenty", "first"),
                 node_with("Loop", "", "last y",
                           JOIN(text_field(1, inputs), word_fields(1, "first x"), turn)));
}

static void a_loop_stops_when_its_condition_fails(void **state)
{
    nn_context *nn = *state;
    blob files[] = {doubling_model(INTEGERS("n", NN_SCALAR_SHAPE, 9), "n"),
                    doubling_model(INTEGERS("n", NN_SCALAR_SHAPE, INT64_MAX), "n"),
                    doubling_model(NO_ATTRIBUTES, "")};
    for (int32_t i = 0; i < 3; i++) {
        nn_layer *model = parse(nn, files[i]);
        nn_tensor y = nn_forward(model, nn_select(FLOATS(3), 0, 0));
        assert_values(y, 0, 6, 12, 24);
        assert_values(weight_gradient(model, y), 0, 3 * (1 + 4 + 12));
        assert_shape(nn_forward(model, nn_select(FLOATS(21), 0, 0)), 0);
    }
    nn_layer *short_one = parse(nn, doubling_model(INTEGERS("n", NN_SCALAR_SHAPE, 2), "n"));
    assert_values(nn_forward(short_one, nn_select(FLOATS(3), 0, 0)), 0, 6, 12);
}

static void a_carried_value_may_grow(void **state)
{
    nn_context *nn = *state;
    blob turn =
        graph_attribute("body", "i go v", "go next",
                        JOIN(node("Mul", "v weight", "more"),
                             node_with("Concat", "v more", "next", integer_attribute("axis", 0))));
    nn_layer *model =
        parse(nn, MODEL(18, INTEGERS("n", NN_SCALAR_SHAPE, 2), TRUTH("yes", true),
                        NUMBER("weight", 3), node_with("Loop", "n yes x", "y", turn)));
    nn_tensor x = FLOATS(1);
    assert_values(compiled_forward(model, x), 0, 1, 3, 3, 9);
    assert_values(weight_gradient(model, nn_forward(model, x)), 0, 2 + 6);
}

static void a_loop_that_never_ends_is_refused(void **state)
{
    nn_context *nn = *state;
    blob turn = graph_attribute("body", "i go v", "again v", node("Or", "go go", "again"));
    blob endless =
        node_with("Loop", "", "y", JOIN(text_field(1, ""), word_fields(1, "yes x"), turn));
    nn_forward(parse(nn, MODEL(18, TRUTH("yes", true), endless)), nn_ones(nn, NN_F32, NN_SHAPE(1)));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "node \"y\" (Loop)", "1048576 turns");
}

// ---- Scan ---------------------------------------------------------------------------------------

static blob scan_model(void)
{
    blob turn = graph_attribute(
        "body", "total column", "next next",
        JOIN(node("Mul", "total weight", "kept"), node("Add", "kept column", "next")));
    return MODEL(18, NUMBER("weight", 10), WEIGHT("zeros", NN_SHAPE(2), 0, 0),
                 node_with("Scan", "zeros x", "last y",
                           JOIN(turn, integer_attribute("num_scan_inputs", 1),
                                list_attribute("scan_input_axes", 1),
                                list_attribute("scan_input_directions", 1),
                                list_attribute("scan_output_axes", -1))));
}

static void a_scan_follows_its_axes_and_directions(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = written_and_read(parse(nn, scan_model()));
    nn_tensor y = nn_forward(model, SHAPED(FLOATS(1, 2, 3, 4, 5, 6), 2, 3));
    assert_values(y, 0, 3, 32, 321, 6, 65, 654);
    assert_values(weight_gradient(model, y), 0, 3 + 62 + 6 + 125);
}

// ---- If -----------------------------------------------------------------------------------------

// Both branches call their result "r".
static blob branch_nodes(blob otherwise)
{
    blob ways = JOIN(graph_attribute("then_branch", "", "r", node("Mul", "x weight", "r")),
                     graph_attribute("else_branch", "", "r", otherwise));
    return JOIN(NUMBER("weight", 3), NUMBER("zero", 0), node("ReduceSum", "x", "sum"),
                node("Greater", "sum zero", "test"), node_with("If", "test", "y", ways));
}

static void only_the_taken_branch_has_a_gradient(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = written_and_read(parse(nn, MODEL(18, branch_nodes(node("Neg", "x", "r")))));
    nn_tensor x = FLOATS(1, 2);
    assert_values(compiled_forward(model, x), 0, 3, 6);
    assert_values(compiled_forward(model, nn_neg(x)), 0, 1, 2);
    assert_values(weight_gradient(model, nn_forward(model, x)), 0, 3);
    assert_values(weight_gradient(model, nn_forward(model, nn_neg(x))), 0, 0);
}

static void branches_may_differ_in_shape(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, MODEL(18, branch_nodes(node("ReduceMax", "x", "r"))));
    assert_values(nn_forward(model, FLOATS(1, 2)), 0, 3, 6);
    assert_values(nn_forward(model, FLOATS(-1, -2)), 0, -1);
}

static void each_sample_takes_its_own_branch(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, MODEL_FOR(NN_SHAPE(1, 2), branch_nodes(node("Neg", "x", "r"))));
    assert_values(nn_forward(model, SHAPED(FLOATS(1, 2, -5, 1), 2, 2)), 0, 3, 6, 5, -1);
}

static void a_failure_in_a_body_names_both_nodes(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, MODEL(18, branch_nodes(node("Det", "x", "r"))));
    nn_forward(model, FLOATS(-1, -2));
    assert_error(nn, NN_ERROR_SHAPE, "node \"y\" (If): node \"r\" (Det)");
    parse(nn, MODEL(18, branch_nodes(node("Wobble", "x", "r"))));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "\"Wobble\"");
    parse(nn, MODEL(18, branch_nodes(node("Neg", "y", "r"))));
    assert_error(nn, NN_ERROR_FORMAT, "cycle");
    parse(nn, MODEL(18, branch_nodes(node("Neg", "x", "r")), node("Neg", "r", "outside")));
    assert_error(nn, NN_ERROR_FORMAT, "\"r\", which nothing defines");
}

// ---- Sequences ----------------------------------------------------------------------------------

static blob sequence_model(const char *result)
{
    return MODEL(18, INTEGERS("one", NN_SCALAR_SHAPE, 1), INTEGERS("back", NN_SCALAR_SHAPE, -3),
                 node("SplitToSequence", "x", "parts"), node("SequenceAt", "parts back", "first"),
                 node("Neg", "first", "negated"), node("SequenceInsert", "parts first", "longer"),
                 node("SequenceInsert", "parts negated", "forked"),
                 node("SequenceInsert", "longer negated one", "inserted"),
                 node("SequenceErase", "parts one", "erased"),
                 node("SequenceErase", "parts", "shorter"),
                 node("SequenceInsert", "shorter negated", "replaced"),
                 node_with("ConcatFromSequence", result, "y", integer_attribute("axis", 0)));
}

static void changing_a_sequence_leaves_the_old_one(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(1, 2, 3);
    assert_values(nn_forward(parse(nn, sequence_model("parts")), x), 0, 1, 2, 3);
    assert_values(nn_forward(parse(nn, sequence_model("longer")), x), 0, 1, 2, 3, 1);
    assert_values(nn_forward(parse(nn, sequence_model("forked")), x), 0, 1, 2, 3, -1);
    assert_values(nn_forward(parse(nn, sequence_model("inserted")), x), 0, 1, -1, 2, 3, 1);
    assert_values(nn_forward(parse(nn, sequence_model("erased")), x), 0, 1, 3);
    assert_values(nn_forward(parse(nn, sequence_model("replaced")), x), 0, 1, 2, -1);
    nn_forward(parse(nn, sequence_model("parts")), nn_slice(x, 0, 0, 2, 1));
    assert_error(nn, NN_ERROR_INDEX, "2 tensors", "-3");
    nn_forward(parse(nn, sequence_model("first")), x);
    assert_error(nn, NN_ERROR_FORMAT, "must be a sequence");
}

static void a_shape_from_a_sequence_needs_no_reading(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(
        nn, MODEL(18, INTEGERS("one", NN_SHAPE(1), 1), node("Shape", "x", "size"),
                  node("SequenceConstruct", "size one", "sizes"),
                  node_with("ConcatFromSequence", "sizes", "shape", integer_attribute("axis", 0)),
                  node("Reshape", "x shape", "y")));
    assert_shape(compiled_forward(model, FLOATS(1, 2, 3)), 3, 1);
}

// ---- Functions ----------------------------------------------------------------------------------

static blob call(const char *name, const char *inputs, const char *outputs, blob attributes)
{
    return node_with(name, inputs, outputs, JOIN(text_field(7, "local"), attributes));
}

// A function lists its nodes in another field than a graph does.
static blob in_function(blob graph_node)
{
    return JOIN(varint(7 << 3 | 2), (blob){graph_node.data + 1, graph_node.size - 1});
}

static blob function(const char *name, const char *inputs, const char *outputs, blob parts)
{
    return bytes_field(25, JOIN(text_field(1, name), text_field(10, "local"),
                                word_fields(4, inputs), word_fields(5, outputs), parts));
}

// Sums along the axis that its attribute "along" names, or else axis 1, and clips the sums.
static blob summing_function(void)
{
    blob axis = bytes_field(
        5, JOIN(text_field(1, "value_int"), text_field(21, "along"), number_field(20, 2)));
    blob usual =
        bytes_field(11, JOIN(text_field(1, "along"), number_field(3, 1), number_field(20, 2)));
    return function("Sums", "a low", "b",
                    JOIN(usual, in_function(node_with("Constant", "", "axis", axis)),
                         in_function(node("CumSum", "a axis", "x")),
                         in_function(node("Clip", "x low", "b"))));
}

static blob calling_model(void)
{
    return JOIN(MODEL(18, NUMBER("low", 3), call("Sums", "x", "across", NO_ATTRIBUTES),
                      call("Sums", "across low", "y", integer_attribute("along", 0))),
                summing_function());
}

static void each_call_has_its_own_attributes_and_inputs(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = parse(nn, calling_model());
    nn_tensor x = SHAPED(FLOATS(1, 4, 10, 20), 2, 2);
    assert_values(nn_forward(model, x), 0, 3, 5, 11, 35);
    assert_values(nn_forward(written_and_read(model), x), 0, 3, 5, 11, 35);
}

static void functions_that_expand_without_bound_are_refused(void **state)
{
    nn_context *nn = *state;
    blob start = MODEL(18, call("F0", "x", "y", NO_ATTRIBUTES));
    parse(nn,
          JOIN(start, function("F0", "a", "b", in_function(call("F0", "a", "b", NO_ATTRIBUTES)))));
    assert_error(nn, NN_ERROR_FORMAT, "\"F0\" calls itself");
    blob doubling = function("F40", "a", "b", in_function(node("Neg", "a", "b")));
    for (int32_t i = 0; i < 40; i++) {
        const char *next = formatted("F%d", i + 1);
        doubling = JOIN(doubling, function(formatted("F%d", i), "a", "b",
                                           JOIN(in_function(call(next, "a", "c", NO_ATTRIBUTES)),
                                                in_function(call(next, "c", "b", NO_ATTRIBUTES)))));
    }
    parse(nn, JOIN(start, doubling));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "far more nodes");
}

static void damaged_files_give_a_result_or_a_message(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = nn_keep(SHAPED(FLOATS(1, 2, 3, 4, 5, 6), 2, 3));
    assert_each_flipped_bit_is_handled(nn, scan_model(), x);
    assert_each_flipped_bit_is_handled(nn, calling_model(), x);
    assert_each_flipped_bit_is_handled(nn, power_model(2), nn_keep(nn_slice(x, 1, 0, 1, 1)));
    assert_each_flipped_bit_is_handled(nn, MODEL(18, branch_nodes(node("Neg", "x", "r"))), x);
    assert_each_flipped_bit_is_handled(nn, sequence_model("inserted"), nn_keep(nn_select(x, 0, 0)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_loop_trains_a_weight_in_its_body),
        CONTEXT_TEST(a_loop_of_fixed_shapes_is_traced_once),
        CONTEXT_TEST(a_loop_stops_when_its_condition_fails),
        CONTEXT_TEST(a_carried_value_may_grow),
        CONTEXT_TEST(a_loop_that_never_ends_is_refused),
        CONTEXT_TEST(a_scan_follows_its_axes_and_directions),
        CONTEXT_TEST(only_the_taken_branch_has_a_gradient),
        CONTEXT_TEST(branches_may_differ_in_shape),
        CONTEXT_TEST(each_sample_takes_its_own_branch),
        CONTEXT_TEST(a_failure_in_a_body_names_both_nodes),
        CONTEXT_TEST(changing_a_sequence_leaves_the_old_one),
        CONTEXT_TEST(a_shape_from_a_sequence_needs_no_reading),
        CONTEXT_TEST(each_call_has_its_own_attributes_and_inputs),
        CONTEXT_TEST(functions_that_expand_without_bound_are_refused),
        CONTEXT_TEST(damaged_files_give_a_result_or_a_message),
    };
    return RUN_TESTS(tests);
}
