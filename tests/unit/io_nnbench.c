// nnbench on ONNX files, and the ranges of ids that it needs. Nothing here looks at how fast it is.
#include "io_helpers.h"
#include "onnx_files.h"

#define QUICK "nnbench --seconds 0 "

static blob table(const char *name, int64_t rows)
{
    blob zeros = {formatted("%*s", (int)rows * 8, ""), (size_t)rows * 8};
    memset((char *)zeros.data, 0, zeros.size);
    return initializer(name, ONNX_FLOAT, NN_SHAPE(rows, 2), bytes_field(9, zeros));
}

// Ids and kinds index tables of 7 and 3 rows. The outputs are scores, features and whole numbers.
static blob encoder(void)
{
    nn_shape free = NN_SHAPE(-1, -1);
    return model_file(
        18, JOIN(table("words", 7), table("sorts", 3), INTEGERS("last", NN_SHAPE(1), 2),
                 WEIGHT("head", NN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6),
                 WEIGHT("side", NN_SHAPE(2, 5), 1, 2, 3, 4, 5, 6, 7, 8, 9, 10),
                 node("Identity", "ids", "same"), node("Gather", "words same", "a"),
                 node("Gather", "sorts kinds", "b"), node("Add", "a b", "sum"),
                 node_with("Cast", "mask", "kept", integer_attribute("to", ONNX_FLOAT)),
                 node("Unsqueeze", "kept last", "weights"), node("Mul", "sum weights", "hidden"),
                 node("MatMul", "hidden head", "scores"), node("MatMul", "hidden side", "features"),
                 node("ArgMax", "scores", "best"), shaped_port(11, "ids", ONNX_INT64, free),
                 shaped_port(11, "mask", ONNX_INT64, free),
                 shaped_port(11, "kinds", ONNX_INT64, free), port(12, "scores", ONNX_FLOAT),
                 port(12, "features", ONNX_FLOAT), port(12, "best", ONNX_INT64)));
}

static blob regressor(void)
{
    return MODEL_FOR(NN_SHAPE(6, 2), WEIGHT("w", NN_SHAPE(2, 1), 1, 2), node("MatMul", "x w", "y"));
}

static command_result bench(blob file, const char *options)
{
    write_file("model.onnx", file.data, file.size);
    return run_command(QUICK "%s model.onnx", options);
}

static void ids_are_limited_by_the_tables_that_they_index(void **state)
{
    nn_layer *model = parse(*state, encoder());
    assert_int_equal(nn_onnx_input_limit(model, 0), 7);
    assert_int_equal(nn_onnx_input_limit(model, 1), 0);
    assert_int_equal(nn_onnx_input_limit(model, 2), 3);
    assert_int_equal(nn_onnx_input_limit(model, 3), 0);
}

static void a_model_trains_through_all_its_inputs_and_outputs(void **state)
{
    (void)state;
    command_result result = bench(encoder(), "--profile --batch 11 --length 13");
    assert_succeeded(result);
    assert_contains(result.out, "model.onnx");
    assert_contains(result.out, "cross_entropy");
    assert_contains(result.out, "143x2");
    assert_contains(result.out, "2x5");
}

static void an_output_that_is_not_scores_gets_another_loss(void **state)
{
    (void)state;
    command_result result = bench(regressor(), "--profile --batch 6");
    assert_succeeded(result);
    assert_null(strstr(result.out, "cross_entropy"));
}

static void a_fixed_batch_takes_another_size(void **state)
{
    (void)state;
    assert_contains(output_of(bench(regressor(), "--profile --batch 7")), "7x2");
}

static void a_free_length_varies(void **state)
{
    (void)state;
    write_file("model.onnx", encoder().data, encoder().size);
    command_result result =
        run_command("NN_LOG=debug " QUICK "--vary --batch 11 --length 4 model.onnx");
    assert_contains(output_of(result), "first_pass_ms");
    for (int length = 2; length <= 6; length++)
        assert_contains(result.err, formatted("cross_entropy %dx3", 11 * length));
}

static void a_file_needs_no_suffix(void **state)
{
    (void)state;
    write_file("bare", regressor().data, regressor().size);
    assert_contains(output_of(run_command(QUICK "bare")), "setup_ms");
    write_text("notes", "some words");
    assert_refused(run_command(QUICK "notes"), "ONNX");
}

static void what_cannot_be_timed_is_refused(void **state)
{
    (void)state;
    assert_refused(run_command(QUICK "absent.onnx"), "absent.onnx");
    assert_refused(bench(regressor(), "--vary"), "length is free. It takes \"x\" [6, 2]");
    assert_refused(bench(MODEL_FOR(NN_SHAPE(-1, 3, -1, -1), node("Relu", "x", "y")), "--vary"),
                   "It takes \"x\" [free, 3, free, free]");
    assert_refused(
        bench(regressor(), "--length 7"),
        "--length: the model fixes that size; export it with a free axis. It takes \"x\" [6, 2]");
    assert_refused(bench(regressor(), "--depth 2"), "--depth");
    assert_refused(bench(MODEL(18, node("Relu", "x", "y")), ""), "\"x\" declares no shape");
    assert_refused(bench(MODEL_FOR(NN_SHAPE(2, 2), node("Relu", "x", "y")), ""), "no variable");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(ids_are_limited_by_the_tables_that_they_index),
        cmocka_unit_test(a_model_trains_through_all_its_inputs_and_outputs),
        cmocka_unit_test(an_output_that_is_not_scores_gets_another_loss),
        cmocka_unit_test(a_fixed_batch_takes_another_size),
        cmocka_unit_test(a_free_length_varies),
        cmocka_unit_test(a_file_needs_no_suffix),
        cmocka_unit_test(what_cannot_be_timed_is_refused),
    };
    return RUN_TESTS(tests);
}
