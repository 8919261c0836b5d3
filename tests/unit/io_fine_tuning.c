// nntrain and nnrun with ONNX files and trained models.
#include "io_helpers.h"

// A 5-8-4 network as ONNX, with no metadata, as if from elsewhere. Skips if this build has no ONNX.
static nn_layer *write_foreign(nn_context *nn)
{
    nn_layer *network = nn_sequential(nn);
    nn_append(network, nn_linear(nn, 5, 8, NULL));
    nn_append(network, nn_activation(nn, nn_tanh));
    nn_append(network, nn_linear(nn, 8, 4, NULL));
    nn_tensor example = nn_zeros(nn, NN_F32, NN_SHAPE(2, 5));
    nn_onnx_write(network, &example, 1, temporary_path("foreign.onnx"), NULL);
    skip_without_library(nn);
    write_shop("shop.csv", 200);
    return network;
}

static nn_tensor variable_in(nn_context *nn, const char *file, const char *name)
{
    return nn_layer_variable(nn_load_network(nn, temporary_path(file)), name);
}

static double accuracy_of(const char *file)
{
    const char *results = output_of(run_command("nnrun %s shop.csv --score", file));
    assert_contains(results, "accuracy ");
    return strtod(strstr(results, "accuracy ") + strlen("accuracy "), NULL);
}

#define TRAIN "nntrain --data shop.csv --target kind --ignore price --epochs 60 --rate 0.05"

static void nnrun_writes_each_output_and_gradient(void **state)
{
    nn_context *nn = *state;
    nn_layer *network = write_foreign(nn);
    nn_tensor x = nn_random_normal(nn, NN_F32, NN_SHAPE(3, 5), 0, 1);
    nn_save_tensor(nn_cast(x, NN_F64), temporary_path("x.npy"));
    assert_succeeded(
        run_command("nnrun foreign.onnx --input input=x.npy --output new/folder --grad"));
    nn_tensor y = nn_forward(network, x);
    assert_tensors_close(nn_load_tensor(nn, temporary_path("new/folder/output.npy")), y, 1e-5);
    assert_tensors_close(nn_load_tensor(nn, temporary_path("new/folder/grad_input.npy")),
                         nn_grad(nn_sum(y, NN_ALL_AXES, false), x), 1e-5);
    const char *described = output_of(run_command("nnrun foreign.onnx --describe"));
    assert_contains(described, "inputs:\n  input  f32 [?, 5]\noutputs:\n  output  f32 [?, 4]\n");
    assert_contains(described, "  0.weight  f32 [8, 5]\n");
    assert_refused(run_command("nnrun foreign.onnx --input x=x.npy --output no"),
                   "the model takes \"input\"");
    assert_refused(run_command("nnrun foreign.onnx --output no"), "input");
    assert_refused(run_command("nnrun foreign.onnx shop.csv"), "--input");
    assert_succeeded(run_command("test ! -e no"));
}

static void split_in_three(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)self;
    for (int i = 0; i < 3; i++)
        outputs[i] = nn_add_scalar(nn_mul(inputs[0], inputs[1]), i + 1);
}

static void output_names_cannot_leave_the_folder_or_collide(void **state)
{
    nn_context *nn = *state;
    write_foreign(nn);
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.input_count = 2;
    options.input_names = (const char *[]){"a", "b"};
    options.output_count = 3;
    options.output_names = (const char *[]){"../up", "x:0", "x/0"};
    nn_tensor x = nn_from_f32(nn, (float[]){2, 3}, NN_SHAPE(2));
    nn_onnx_write(nn_layer_create(nn, "split", split_in_three, &options), (nn_tensor[]){x, x}, 2,
                  temporary_path("names.onnx"), NULL);
    nn_save_tensor(x, temporary_path("x.npy"));
    assert_string_equal(
        output_of(
            run_command("nnrun names.onnx --input a=x.npy b=x.npy --output o && LC_ALL=C ls -A o")),
        ".._up.npy\nx_0.npy\nx_0_2.npy\n");
    assert_values(nn_load_tensor(nn, temporary_path("o/x_0_2.npy")), 0, 7, 12);
}

static void a_model_saved_as_onnx_predicts_the_same(void **state)
{
    write_foreign(*state);
    assert_succeeded(
        run_command(TRAIN " --model linear:8,batchnorm,relu,dropout:0.1,linear --out a.onnx"));
    assert_succeeded(run_command(
        TRAIN " --model linear:8,batchnorm,relu,dropout:0.1,linear --out a.safetensors"));
    assert_string_equal(output_of(run_command("nnrun a.onnx shop.csv")),
                        output_of(run_command("nnrun a.safetensors shop.csv")));
}

static void a_frozen_network_gets_a_new_last_layer(void **state)
{
    nn_layer *original = write_foreign(*state);
    const char *names[] = {"tuned.onnx", "tuned.safetensors"};
    for (int i = 0; i < 2; i++) {
        assert_contains(
            output_of(run_command(TRAIN " --model foreign.onnx --freeze '*' --epochs 300 --out %s",
                                  names[i])),
            "18 of them trained; a new last layer with 2 outputs");
        assert_tensors_close(variable_in(*state, names[i], "0.weight"),
                             nn_layer_variable(original, "0.weight"), 0);
        assert_true(accuracy_of(names[i]) > 90);
    }
    assert_refused(run_command(TRAIN " --model foreign.onnx --freeze nothing"), "nothing");
    assert_refused(run_command(TRAIN " --model foreign.onnx --out foreign.onnx"),
                   "would overwrite");
}

static void lora_changes_a_weight_by_a_matrix_of_its_rank(void **state)
{
    nn_layer *original = write_foreign(*state);
    assert_succeeded(
        run_command(TRAIN " --model foreign.onnx --lora 1 --out lora.onnx --checkpoint run"));
    assert_tensors_close(variable_in(*state, "lora.onnx", "0.bias"),
                         nn_layer_variable(original, "0.bias"), 0);
    double change[8][5];
    nn_to_f64(nn_sub(variable_in(*state, "lora.onnx", "0.weight"),
                     nn_layer_variable(original, "0.weight")),
              &change[0][0], 40);
    assert_true(fabs(change[0][0] * change[1][1]) > 1e-6);
    for (int i = 1; i < 8; i++)
        assert_close(change[0][0] * change[i][4], change[0][4] * change[i][0], 1e-5);
    assert_true(accuracy_of("lora.onnx") > 90);
    assert_succeeded(run_command(
        TRAIN " --model foreign.onnx --lora 1 --out again.onnx --checkpoint run --resume"));
    assert_same_files("lora.onnx", "again.onnx");
}

static void a_model_of_ours_keeps_its_preprocessing(void **state)
{
    (void)state;
    write_shop("shop.csv", 200);
    write_shop("few.csv", 20);
    assert_succeeded(run_command(TRAIN " --out first.safetensors"));
    assert_succeeded(run_command(
        TRAIN " --data few.csv --model first.safetensors --rate 0 --out same.safetensors"));
    assert_string_equal(output_of(run_command("nnrun first.safetensors shop.csv --probabilities")),
                        output_of(run_command("nnrun same.safetensors shop.csv --probabilities")));
    assert_contains(
        output_of(run_command(TRAIN " --model first.safetensors --target price --ignore kind")),
        "a new last layer with 1 output");
    assert_refused(run_command(TRAIN " --model first.safetensors --ignore size"), "other columns");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(nnrun_writes_each_output_and_gradient),
        CONTEXT_TEST(output_names_cannot_leave_the_folder_or_collide),
        CONTEXT_TEST(a_model_saved_as_onnx_predicts_the_same),
        CONTEXT_TEST(a_frozen_network_gets_a_new_last_layer),
        CONTEXT_TEST(lora_changes_a_weight_by_a_matrix_of_its_rank),
        cmocka_unit_test(a_model_of_ours_keeps_its_preprocessing),
    };
    return RUN_TESTS(tests);
}
