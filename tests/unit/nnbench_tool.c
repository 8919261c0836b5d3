// nnbench, as a user runs it. Nothing here looks at how fast it is.
#include "support/support.h"

#define QUICK "nnbench --seconds 0 "

static double figure(const char *line, const char *name)
{
    const char *key = formatted("\"%s\":", name);
    assert_contains(line, key);
    return strtod(strstr(line, key) + strlen(key), NULL);
}

static void every_workload_prints_a_line_of_json(void **state)
{
    (void)state;
    const char *const runs[][2] = {
        {"linear", ""},
        {"mlp", "--batch 3 --loop plain"},
        {"cnn", "--batch 2 --width 4"},
        {"pinn", "--batch 8"},
        {"lstm", "--batch 2 --width 8 --length 3"},
        {"gpt_small", "--batch 2 --width 32 --depth 1 --length 4 --vary"},
        {"resnet18", "--batch 2 --width 2 --length 16"},
        {"gpt2", "--batch 1 --width 16 --depth 1 --length 2"},
        {"unet3d", "--batch 1 --width 2 --depth 2 --length 4"},
        {"per_sample_cnn", "--batch 2 --width 4"},
        {"matmul:3x5x7", ""},
        {"rk4", "--length 3"},
        {"adaptive", "--length 3"},
        {"select", "--length 20"},
        {"embedding", "--length 2000"},
        {"embedding_adam", "--length 2000"},
        {"ode", "--length 40"},
        {"gru", "--length 40"},
        {"gru_padded", "--length 40"},
        {"mesh", "--length 5"},
        {"point", ""}};
    for (size_t i = 0; i < sizeof runs / sizeof runs[0]; i++) {
        command_result result = run_command(QUICK "--json %s %s", runs[i][0], runs[i][1]);
        assert_succeeded(result);
        assert_contains(result.out, formatted("{\"workload\":\"%s\",\"device\":\"", runs[i][0]));
        assert_contains(result.out, "\"precision\":\"f");
        assert_true(figure(result.out, "ms") > 0);
        assert_true(figure(result.out, "first_step_ms") > 0);
        assert_true(figure(result.out, "peak_bytes") > 0);
        assert_string_equal(strchr(result.out, '}'), "}\n");
    }
}

static void a_profile_names_the_kernels_and_their_shapes(void **state)
{
    (void)state;
    command_result result = run_command(QUICK "--profile --loop both linear");
    assert_succeeded(result);
    assert_contains(result.out, "plain_ms");
    assert_contains(result.out, "GFLOP/s");
    assert_contains(result.out, "matmul 100x2");
    assert_contains(run_command(QUICK "--profile --precision tf32 linear").out, " tf32 -> ");
}

static void phases_compare_the_devices(void **state)
{
    (void)state;
    command_result result = run_command("nnbench --phases --json");
    assert_succeeded(result);
    assert_contains(result.out, "\"device\":\"cpu:0\"");
    for (const char *line = result.out; *line; line = strchr(line, '\n') + 1) {
        assert_true(figure(line, "second_backward_ms") > 0);
        assert_true(figure(line, "difference") < 1e-5);
    }
}

static void bad_requests_are_refused(void **state)
{
    (void)state;
    assert_refused(run_command("nnbench mpl"), "no workload \"mpl\"");
    assert_refused(run_command("nnbench matmul:3x4"), "matmul:3x4");
    assert_refused(run_command("nnbench --vary mlp"), "--vary");
    assert_refused(run_command("nnbench --precision fp16 mlp"), "fp32|bf16|f16|tf32");
    assert_refused(run_command("nnbench --batch 0 mlp"), "batch");
    assert_refused(run_command("nnbench --length 2 cnn"), "cnn");
    assert_refused(run_command("nnbench --export no/such/folder linear"), "no/such/folder");
    assert_refused(run_command("NN_BACKEND=abacus nnbench linear"), "abacus");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_workload_prints_a_line_of_json),
        cmocka_unit_test(a_profile_names_the_kernels_and_their_shapes),
        cmocka_unit_test(phases_compare_the_devices),
        cmocka_unit_test(bad_requests_are_refused),
    };
    return RUN_TESTS(tests);
}
