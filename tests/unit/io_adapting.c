// Networks from elsewhere, with default options: their inputs, their endings and their rates.
#include "io_helpers.h"
#include "onnx_files.h"

// As "net.onnx", from "x" to "y". Skips if this build has no ONNX.
static void write_graph(nn_context *nn, int64_t type, nn_shape input, blob graph)
{
    blob file =
        model_file(13, JOIN(graph, shaped_port(11, "x", type, input), port(12, "y", ONNX_FLOAT)));
    nn_layer_destroy(nn_onnx_read(nn, write_file("net.onnx", file.data, file.size)));
    skip_without_library(nn);
}

static double result_of(const char *name, const char *options)
{
    return last_member(output_of(run_command(
                           "nntrain --model net.onnx --json --force --out tuned.onnx %s", options)),
                       name);
}

// ---- Endings and tables -------------------------------------------------------------------------

// The columns are not in the order of their names, and far from standardised.
static void write_table(void)
{
    const char *text = "z,a,above,gap,share,third\n";
    uint64_t seed = 1;
    for (int row = 0; row < 200; row++) {
        double z = 100 + 20 * next_random(&seed);
        double gap = (row % 2 ? 1 : -1) * (1 + 2 * next_random(&seed));
        text = formatted("%s%.4f,%.4f,%d,%.4f,%.4f,%s\n", text, z, (z - gap) / 10, gap > 0, gap,
                         1 / (1 + exp(-gap)),
                         gap < 0   ? "low"
                         : z < 110 ? "middle"
                                   : "top");
    }
    write_text("table.csv", text);
}

#define GAP WEIGHT("w", NN_SHAPE(2, 1), 1, -10), node("MatMul", "x w", "s")
#define ONLY(target, others) "--data table.csv --target " target " --ignore " others

static void a_perfect_classifier_stays_perfect_whatever_it_ends_in(void **state)
{
    write_table();
    blob two = JOIN(WEIGHT("w", NN_SHAPE(2, 2), -1, 1, 10, -10), node("MatMul", "x w", "s"));
    blob graphs[] = {JOIN(GAP, node("Sigmoid", "s", "y")), JOIN(GAP, node("Identity", "s", "y")),
                     JOIN(two, node("Sigmoid", "s", "y")), JOIN(two, node("Softmax", "s", "y")),
                     JOIN(two, node("LogSoftmax", "s", "y"))};
    for (size_t i = 0; i < sizeof graphs / sizeof *graphs; i++) {
        write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 2), graphs[i]);
        assert_close(result_of("test_accuracy", ONLY("above", "gap,share,third")), 1, 0);
        // With every gap above 1, the loss is below log(1 + 1/e); a second sigmoid leaves more.
        assert_true(
            result_of("test_loss", ONLY("above", "gap,share,third") " --rate 0 --epochs 1") < 0.3);
        assert_contains(output_of(run_command("nnrun tuned.onnx table.csv --score")),
                        "accuracy 100.00%");
    }
}

static void a_new_head_of_several_classes_ends_in_a_softmax(void **state)
{
    write_table();
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 2), JOIN(GAP, node("Sigmoid", "s", "y")));
    result_of("test_accuracy", ONLY("third", "gap,share,above"));
    nn_tensor y = nn_forward(nn_load_network(*state, temporary_path("tuned.onnx")),
                             nn_ones(*state, NN_F32, NN_SHAPE(1, 2)));
    assert_shape(y, 1, 3);
    assert_close(nn_item(nn_sum(y, NN_ALL_AXES, false)), 1, 1e-6);
}

// A Compress reads its mask, which no compiled step may.
static void a_network_that_reads_its_values_trains_too(void **state)
{
    write_table();
    blob graph = JOIN(WEIGHT("w", NN_SHAPE(2, 1), 0, 0), node("MatMul", "x w", "s"),
                      node("Equal", "s s", "all"),
                      node_with("Compress", "s all", "y", integer_attribute("axis", 0)));
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 2), graph);
    assert_true(result_of("test_accuracy",
                          ONLY("above", "gap,share,third") " --epochs 20 --rate 0.1") > 0.9);
}

static void a_perfect_regression_keeps_its_units(void **state)
{
    write_table();
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 2), JOIN(GAP, node("Identity", "s", "y")));
    assert_true(result_of("test_rmse", ONLY("gap", "above,share,third") " --rate 0 --epochs 1") <
                1e-3);
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 2), JOIN(GAP, node("Sigmoid", "s", "y")));
    assert_true(result_of("test_rmse", ONLY("share", "above,gap,third") " --rate 0 --epochs 1") <
                1e-3);
    // These targets lie outside a sigmoid's range, so it must go.
    assert_true(result_of("test_rmse", ONLY("gap", "above,share,third") " --rate 0 --epochs 1") <
                1e-3);
}

static void a_wrapped_network_may_end_in_a_sigmoid(void **state)
{
    nn_context *nn = *state;
    nn_layer *network = nn_sequential(nn);
    nn_append(network, nn_linear_from(nn_full(nn, NN_F32, NN_SHAPE(1, 1), 2), NN_NO_TENSOR));
    nn_append(network, nn_activation(nn, nn_sigmoid));
    nn_array x = {.data = (float[]){-1, 1}, .shape = NN_SHAPE(2), .dtype = NN_F32};
    nn_array y = {.data = (int32_t[]){0, 1}, .shape = NN_SHAPE(2), .dtype = NN_I32};
    nn_dataset *data = nn_dataset_from_arrays(nn, &x, &y, NULL);
    double chances[2] = {0};
    nn_model_predict(nn_model_wrap(data, network), data, 0, 1, chances);
    assert_close(chances[1], 1 / (1 + exp(2)), 1e-6);
}

// ---- Inputs -------------------------------------------------------------------------------------

static void write_arrays(nn_context *nn, const void *x, nn_dtype dtype, nn_shape shape)
{
    int32_t y[256];
    for (int i = 0; i < shape.sizes[0]; i++)
        y[i] = i % 2;
    nn_arrays *arrays = nn_arrays_create(nn);
    nn_arrays_add_data(arrays, "x", x, dtype, shape);
    nn_arrays_add_data(arrays, "y", y, NN_I32, NN_SHAPE(shape.sizes[0]));
    nn_arrays_write(arrays, temporary_path("data.npz"));
}

static void token_ids_train(void **state)
{
    int64_t ids[200][2];
    for (int i = 0; i < 200; i++) {
        ids[i][0] = i % 4;
        ids[i][1] = i / 2 % 4;
    }
    write_arrays(*state, ids, NN_I64, NN_SHAPE(200, 2));
    write_graph(*state, ONNX_INT64, NN_SHAPE(-1, 2),
                JOIN(WEIGHT("table", NN_SHAPE(4, 1), 0.1F, 0.2F, 0.3F, 0.1F),
                     node("Gather", "table x", "e"), node("Flatten", "e", "f"),
                     WEIGHT("w", NN_SHAPE(2, 2), 0.1F, -0.1F, 0.2F, 0.1F),
                     node("MatMul", "f w", "y")));
    assert_close(result_of("test_accuracy", "--data data.npz"), 1, 0);
    assert_string_equal(output_of(run_command("nnrun tuned.onnx data.npz | sed -n 1,3p")),
                        "y\n0\n1\n");
    write_arrays(*state, (float[]){0, 1, 2, 2.5F}, NN_F32, NN_SHAPE(2, 2));
    assert_refused(run_command("nnrun tuned.onnx data.npz"),
                   "index 1 holds 2.5, but the network takes whole numbers");
}

static void ids_and_their_mask_train_as_rows_of_one_array(void **state)
{
    int64_t x[200][2][2];
    for (int i = 0; i < 200; i++) { // the class is the id that the mask leaves
        int place = i / 2 % 2;
        x[i][0][place] = i % 2;
        x[i][0][!place] = i / 4 % 2;
        x[i][1][place] = 1;
        x[i][1][!place] = 0;
    }
    write_graph(*state, ONNX_INT64, NN_SHAPE(-1, 2),
                JOIN(shaped_port(11, "mask", ONNX_INT64, NN_SHAPE(-1, 2)),
                     node("Mul", "x mask", "kept"), WEIGHT("table", NN_SHAPE(2, 1), 0.1F, 0.2F),
                     node("Gather", "table kept", "e"), node("Flatten", "e", "f"),
                     WEIGHT("w", NN_SHAPE(2, 2), 0.1F, -0.1F, 0.2F, 0.1F),
                     node("MatMul", "f w", "y")));
    write_arrays(*state, x, NN_I64, NN_SHAPE(200, 4));
    assert_refused(run_command("nntrain --model net.onnx --data data.npz"),
                   "numpy.stack([mask, x], axis=1)");
    write_arrays(*state, x, NN_I64, NN_SHAPE(200, 2, 2));
    assert_close(result_of("test_accuracy", "--data data.npz"), 1, 0);
    assert_contains(
        output_of(run_command("nntrain --model net.onnx --data data.npz --force --freeze '*'")),
        "4 of them trained");
}

static void shapes_that_do_not_fit_are_quoted_as_the_user_knows_them(void **state)
{
    const char *train = "nntrain --model net.onnx --data data.npz";
    static const float x[20 * 4 * 5 * 3] = {1, 2, 3};
    blob head = JOIN(WEIGHT("w", NN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6), node("MatMul", "x w", "y"));
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 2), head);
    write_arrays(*state, x, NN_F32, NN_SHAPE(20, 4, 5, 3));
    assert_refused(run_command("%s", train),
                   "net.onnx: its input \"x\" takes samples of [2], but the data is [20, 4, 5, 3]");
    write_table();
    assert_refused(run_command("nntrain --model net.onnx " ONLY("above", "gap,share")),
                   "the table's 3 input columns make samples of [5]");
    write_arrays(*state, x, NN_F32, NN_SHAPE(20, 4, 2));
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 4, 2), head);
    assert_refused(run_command("%s", train), "net.onnx: gives [4, 3] for each sample, but the data "
                                             "has one label for each, of 2 classes. Export");
    write_graph(*state, ONNX_FLOAT, NN_SHAPE(-1, 8), node("Relu", "x", "y"));
    assert_refused(run_command("%s", train), "net.onnx: gives [8] for each sample");
}

// A BMP of 8 x 8 pixels, all of one blue, green and red.
static void write_picture(const char *name, const uint8_t colour[3])
{
    uint8_t file[54 + 192] = {
        'B', 'M', 246, [10] = 54, [14] = 40, [18] = 8, [22] = 8, [26] = 1, [28] = 24};
    for (int i = 0; i < 192; i++)
        file[54 + i] = colour[i % 3];
    write_file(name, file, sizeof file);
}

static void write_pictures(nn_context *nn)
{
    uint8_t pixels[40][64][3];
    for (int i = 0; i < 40; i++) {
        uint8_t red = (uint8_t)(i % 2 ? 200 + i : i);
        write_picture(formatted("pictures/%d/%d.bmp", i % 2, i), (uint8_t[]){90, 50, red});
        for (int j = 0; j < 64; j++)
            memcpy(pixels[i][j], (uint8_t[]){red, 50, 90}, 3);
    }
    write_arrays(nn, pixels, NN_U8, NN_SHAPE(40, 8, 8, 3));
}

// Three classes, so that it gets a new head; `channels` is the input with its channels first.
#define POOLED(channels)                                                                           \
    node("GlobalAveragePool", channels, "p"), node("Flatten", "p", "f"),                           \
        WEIGHT("w", NN_SHAPE(3, 3), 1, 2, 3, 4, 5, 6, 7, 8, 9), node("MatMul", "f w", "y")

static void a_network_may_take_its_channels_last(void **state)
{
    write_pictures(*state);
    blob order = bytes_field(5, JOIN(text_field(1, "perm"), number_field(8, 0), number_field(8, 3),
                                     number_field(8, 1), number_field(8, 2), number_field(20, 7)));
    nn_shape inputs[] = {NN_SHAPE(-1, 8, 8, 3), NN_SHAPE(1, 4, 6, 3), NN_SHAPE(-1, -1, -1, 3)};
    for (int i = 0; i < 3; i++) {
        write_graph(*state, ONNX_FLOAT, inputs[i],
                    JOIN(node_with("Transpose", "x", "c", order), POOLED("c")));
        assert_close(result_of("test_accuracy", "--data data.npz --rate 0.05"), 1, 0);
        assert_close(result_of("test_accuracy", "--data pictures --rate 0.05"), 1, 0);
        assert_contains(output_of(run_command("nnrun tuned.onnx pictures/1/3.bmp")), "\n1,");
    }
}

static const char *scaling_with(const char *options)
{
    result_of("epoch", formatted("--data pictures --epochs 1 %s", options));
    return output_of(run_command("nnrun tuned.onnx --describe"));
}

static void pictures_are_scaled_as_the_network_expects(void **state)
{
    write_pictures(*state);
    nn_shape input = NN_SHAPE(-1, 3, 128, 128);
    write_graph(*state, ONNX_FLOAT, input, JOIN(POOLED("x")));
    assert_contains(scaling_with(""), "[0]: a number, mean 123.675, deviation 58.395\n");
    assert_contains(
        nn_onnx_metadata(nn_load_network(*state, temporary_path("tuned.onnx")), "nngrad.data"),
        "0.875");
    assert_contains(scaling_with("--mean 0.5 --std 0.5,0.25,0.2"),
                    "[2]: a number, mean 127.5, deviation 51\n");
    assert_contains(scaling_with("--mean 104,117,123 --std 1"),
                    "[1]: a number, mean 117, deviation 1\n");
    assert_refused(run_command("nntrain --model net.onnx --data pictures --std 1,2"),
                   "each of 3 channels");
    assert_refused(run_command("nntrain --model net.onnx --data pictures --mean half"), "--mean");

    // These normalise by themselves.
    write_graph(*state, ONNX_FLOAT, input,
                JOIN(NUMBER("mean", 0.45F), NUMBER("std", 0.22F), node("Sub", "x mean", "d"),
                     node("Div", "d std", "c"), POOLED("c")));
    assert_contains(scaling_with(""), "[0]: a number, mean 0, deviation 255\n");
    write_graph(*state, ONNX_FLOAT, input,
                JOIN(NUMBER("most", 255), node("Div", "x most", "c"), POOLED("c")));
    assert_contains(scaling_with(""), "[0]: a number, mean 0, deviation 1\n");
}

// ---- Pretrained weights -------------------------------------------------------------------------

static nn_layer *normed_network(nn_context *nn)
{
    nn_layer *network = nn_sequential(nn);
    nn_append(network, nn_linear(nn, 5, 300, NULL));
    nn_append(network, nn_layer_build(nn, "batch_norm", &(nn_setting){"channels", 300}, 1));
    nn_append(network, nn_linear(nn, 300, 300, NULL));
    nn_append(network, nn_linear(nn, 300, 4, NULL));
    return network;
}

#define SHOP "nntrain --data shop.csv --target kind --ignore price --force "

static void trained_weights_get_a_gentler_run_than_fresh_ones(void **state)
{
    nn_context *nn = *state;
    write_shop("shop.csv", 100);
    nn_layer *network = normed_network(nn);
    nn_save_layer(network, temporary_path("fresh.safetensors"));
    assert_contains(output_of(run_command(SHOP "--model fresh.safetensors --epochs 1")),
                    "batches of 128, rate 0.001\n");

    // A product of two normals has a kurtosis of 9. The rate is 5 * 0.01 / sqrt(93,302).
    nn_tensor draws[2];
    for (int i = 0; i < 2; i++)
        draws[i] = nn_random_normal(nn, NN_F32, NN_SHAPE(300, 300), 0, 0.1);
    nn_assign(nn_layer_variable(network, "2.weight"), nn_mul(draws[0], draws[1]));
    nn_save_layer(network, temporary_path("trained.safetensors"));
    const char *told = output_of(run_command(SHOP "--model trained.safetensors"));
    assert_contains(told,
                    "batches of 16, rate 0.0002, falling linearly; 0.005 for the last layer\n");
    assert_contains(told, "epoch 20/20");
    assert_null(strstr(told, "no better"));
    assert_contains(
        output_of(run_command(
            SHOP "--model trained.safetensors --rate 0.01 --batch 7 --schedule constant")),
        "batches of 7, rate 0.01\n");
}

static void a_frozen_batch_norm_keeps_its_statistics(void **state)
{
    nn_context *nn = *state;
    write_shop("shop.csv", 100);
    nn_save_layer(normed_network(nn), temporary_path("net.safetensors"));
    write_graph(nn, ONNX_FLOAT, NN_SHAPE(-1, 5),
                JOIN(WEIGHT("scale", NN_SHAPE(5), 1, 2, 1, 1, 1),
                     WEIGHT("shift", NN_SHAPE(5), 0, 1, 0, 0, 0),
                     WEIGHT("1.running_mean", NN_SHAPE(5), 0, 0, 0, 0, 0),
                     WEIGHT("variance", NN_SHAPE(5), 1, 1, 1, 1, 1),
                     node("BatchNormalization", "x scale shift 1.running_mean variance", "n"),
                     WEIGHT("w", NN_SHAPE(5, 3), 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6),
                     node("MatMul", "n w", "y")));
    for (int i = 0; i < 4; i++) {
        bool frozen = i / 2;
        assert_succeeded(run_command(SHOP "--epochs 1 --batch 16 --model net.%s %s",
                                     i % 2 ? "onnx" : "safetensors", frozen ? "--freeze '*'" : ""));
        nn_tensor mean = nn_layer_variable(nn_load_network(nn, temporary_path("model.safetensors")),
                                           "1.running_mean");
        assert_true((nn_item(nn_sum(nn_abs(mean), NN_ALL_AXES, false)) == 0) == frozen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_perfect_classifier_stays_perfect_whatever_it_ends_in),
        CONTEXT_TEST(a_new_head_of_several_classes_ends_in_a_softmax),
        CONTEXT_TEST(a_network_that_reads_its_values_trains_too),
        CONTEXT_TEST(a_perfect_regression_keeps_its_units),
        CONTEXT_TEST(a_wrapped_network_may_end_in_a_sigmoid),
        CONTEXT_TEST(token_ids_train),
        CONTEXT_TEST(shapes_that_do_not_fit_are_quoted_as_the_user_knows_them),
        CONTEXT_TEST(ids_and_their_mask_train_as_rows_of_one_array),
        CONTEXT_TEST(a_network_may_take_its_channels_last),
        CONTEXT_TEST(pictures_are_scaled_as_the_network_expects),
        CONTEXT_TEST(trained_weights_get_a_gentler_run_than_fresh_ones),
        CONTEXT_TEST(a_frozen_batch_norm_keeps_its_statistics),
    };
    return RUN_TESTS(tests);
}
