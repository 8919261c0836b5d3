// nnconform itself: it catches planted faults, covers every public op, and reports as it says.
#include "support/support.h"

#include <ctype.h>

#define FAULTY BUILD_DIRECTORY "/tests/libnngrad-faulty.so"

// Each filter only saves time: it names the cases that meet the fault first.
static const struct {
    const char *name, *filter, *report;
} faults[] = {
    {"dropped tail", "binary/add(", "elements are wrong"},
    {"dropped tail in a sum", "reduction/sum(", "elements are wrong"},
    {"ignored stride", "binary/add(", "strided"},
    {"ignored stride in a product", "product/matmul(", "elements are wrong"},
    {"write past the end", "binary/add(", "wrote outside its outputs"},
    {"ignored shift", "shape/slice(", "elements are wrong"},
    {"scatter overwrites", "indexing/embedding(", "finite differences"},
    {"first index wins", "indexing/scatter(", "elements are wrong"},
    {"dropped product", "product/matmul(", "elements are wrong"},
    {"ignored batch", "product/matmul(", "elements are wrong"},
    {"ignored dilation", "convolution/conv2d(", "derivative"},
    {"padding wins", "pooling/max_pool2d(", "FAILED"},
    {"backward scan", "reduction/cumsum(", "elements are wrong"},
    {"rounding down", "unary/round(", "elements are wrong"},
    {"skipped narrowing", "graph/", "elements are wrong"},
    {"f64 through f32", "unary/exp(", "f64"},
    {"short key", "random/", "elements are wrong"},
    {"commit after a fault", "fault/", "the variable"},
    {"swallowed NaN", "unary/relu(", "expected nan"},
    {"crash", "unary/relu(", "it crashed"},
    {"changed rounding mode", "contract/", "floating-point mode"},
    {"silent allocation failure", "contract/", "allocating"},
    {"copy of whole words", "contract/", "copy: byte"},
    {"lost fault record", "fault/", "expected error"},
};

static void each_planted_fault_is_caught(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        command_result result =
            run_command("FAULT='%s' nnconform --small --stop --filter '%s' " FAULTY, faults[i].name,
                        faults[i].filter);
        if (result.status != 1 || !strstr(result.out, faults[i].report))
            fail_at(HERE, "\"%s\" gave status %d:\n%s", faults[i].name, result.status, result.out);
        // The case that failed passes without the fault, by the command that was printed.
        const char *command = strstr(result.out, "nnconform --seed");
        assert_non_null(command);
        command = formatted("%.*s", (int)strcspn(command, "\n"), command);
        assert_succeeded(run_command("%s", command));
        assert_int_equal(run_command("FAULT='%s' %s", faults[i].name, command).status, 1);
    }
}

// The ops that a factor cannot spoil. Their results are no floats, or zeros, or were not computed.
#define WITHOUT_A_VALUE                                                                            \
    " all and any argmax argmin argsort cast detach equal flatten greater greater_equal isfinite " \
    "isinf isnan less less_equal max_pool1d_indices max_pool2d_indices max_pool3d_indices not "    \
    "not_equal or reshape squeeze unsqueeze xor zeros zeros_like "
#define WITHOUT_A_GRADIENT                                                                         \
    " add_scalar ceil flatten floor floor_div reshape round sign squeeze step sub_scalar trunc "   \
    "trunc_div unsqueeze "
// The example plugin has no fast kernels for these, so in f32 there is nothing to compare.
#define DECOMPOSED                                                                                 \
    " attention conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "          \
    "cross_entropy group_norm complex_mul fft ifft rfft irfft cholesky try_cholesky "              \
    "solve_triangular "                                                                            \
    "cholesky_solve solve try_solve inverse det slogdet logdet "                                   \
    "layer_norm log_softmax max_pool1d max_pool2d max_pool3d rms_norm softmax "

static const struct {
    const char *dtype, *way, *report, *exempt;
} bounds[] = {
    {"f64", "value", "the result", WITHOUT_A_VALUE},
    {"f32", "value", "the result", WITHOUT_A_VALUE},
    {"bf16", "value", "the result", WITHOUT_A_VALUE},
    {"f16", "value", "the result", WITHOUT_A_VALUE},
    {"f32", "broadcast", "the result", WITHOUT_A_VALUE},
    {"f32", "with an epilogue", "the result", ""},
    {"bf16", "with an epilogue", "the result", ""},
    {"f32", "derivative 1", "derivative 1", WITHOUT_A_GRADIENT},
    {"f32", "derivative 2", "derivative 2", ""},
    {"f32", "derivative 3", "derivative 3", ""},
    {"f32", "gradients against primitives", "the gradient", DECOMPOSED},
    {"bf16", "gradients against primitives", "the gradient", WITHOUT_A_GRADIENT},
    {"f16", "gradients against primitives", "the gradient", ""},
};

// Whether a case whose name starts so failed, for a reason that starts so.
static bool has_failure(const char *out, const char *name, const char *reason)
{
    const char *heading = formatted("FAILED %s", name);
    for (; (out = strstr(out, heading)); out++) {
        const char *line = strchr(out, '\n');
        if (!strncmp(line + strspn(line, "\n "), reason, strlen(reason)))
            return true;
    }
    return false;
}

static void an_error_of_three_percent_fails_every_op(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++) {
        const char *options =
            formatted("--tiny --filter ') %s %s'", bounds[i].dtype, bounds[i].way);
        const char *out =
            run_command("FAULT='inaccurate %s' nnconform %s " FAULTY, bounds[i].dtype, options).out;
        const char *line = run_command("nnconform --list %s | cut -d'(' -f1 | uniq", options).out;
        assert_non_null(strchr(line, '/'));
        for (; *line; line = strchr(line, '\n') + 1) {
            const char *op = formatted("%.*s", (int)strcspn(line, "\n"), line);
            if (!strstr(bounds[i].exempt, formatted(" %s ", strchr(op, '/') + 1)) &&
                !has_failure(out, formatted("%s(", op), bounds[i].report))
                fail_at(HERE, "%s passes with an error of 3%%, under %s", op, options);
        }
    }
}

// Bounds grow with the length of a sum, and must still bite there.
static void an_error_of_three_percent_fails_long_sums(void **state)
{
    (void)state;
    static const char *const calls[] = {"matmul(1x1031 1031x521)",
                                        "matmul(2x30011 30011x3)",
                                        "conv2d(2x17x7x9 7x17x3x3 none)",
                                        "attention(1x1x65x24 1x1x129x24 1x1x129x40)",
                                        "softmax(3x30011)",
                                        "layer_norm(3x8209 8209 8209)",
                                        "cross_entropy(521x65 521:i32:0~65)"};
    static const char *const checks[][3] = {
        {"f32", "value", "the result"},
        {"bf16", "value", "the result"},
        {"bf16", "gradients against primitives", "the gradient"}};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        for (size_t j = 0; j < sizeof checks / sizeof *checks; j++) {
            const char *name = formatted("/%s %s %s", calls[i], checks[j][0], checks[j][1]);
            command_result result = run_command(
                "FAULT='inaccurate %s' nnconform --filter '%s' " FAULTY, checks[j][0], name);
            if (!has_failure(result.out, "", checks[j][2]))
                fail_at(HERE, "%s passes with an error of 3%%:\n%s", name, result.out);
        }
}

static void every_public_op_has_a_case(void **state)
{
    (void)state;
    static const char *const headers[] = {"ops.h",    "functional.h", "fft.h",
                                          "linalg.h", "random.h",     "autograd.h"};
    const char *cases = run_command("nnconform --list").out;
    int count = 0;
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++) {
        const char *text =
            read_file(formatted(SOURCE_DIRECTORY "/core/include/nngrad/%s", headers[i]), NULL);
        for (; (text = strstr(text, "NN_API")); count++) {
            const char *name = text = strchr(text, '(');
            while (isalnum((unsigned char)name[-1]) || name[-1] == '_')
                name--;
            name = formatted("%.*s", (int)(text - name) - 3, name + 3);
            if (!strstr(name, "_options_init") && !strstr(cases, formatted("/%s(", name)) &&
                !strstr(cases, formatted("/%s\n", name)))
                fail_at(HERE, "nn_%s has no case in tests/conformance/ops", name);
        }
    }
    assert_true(count > 150);
}

static long count_cases(const char *options)
{
    return strtol(run_command("nnconform --list %s | wc -l", options).out, NULL, 10);
}

static void shards_cover_every_case_once(void **state)
{
    (void)state;
    assert_true(count_cases("") >= 2000);
    assert_int_equal(count_cases("--shard 1/3") + count_cases("--shard 2/3") +
                         count_cases("--shard 3/3"),
                     count_cases(""));
    assert_string_equal(run_command("nnconform --list | sort | uniq -d").out, "");
}

static void each_draw_is_another_sample_of_every_large_family(void **state)
{
    (void)state;
    const char *list = "nnconform --list --sample 100 --draw";
    assert_string_equal(run_command("%s a", list).out, run_command("%s a", list).out);
    long drawn = count_cases("--sample 100 --draw a");
    assert_in_range(drawn, count_cases("") / 100,
                    count_cases("") / 100 + count_cases("--quick") + 1);
    const char *shared = run_command("(%s a; %s b) | sort | uniq -d | wc -l", list, list).out;
    assert_true(strtol(shared, NULL, 10) < drawn / 4);
    static const char *const families[] = {"attention/", "convolution/", "graph/", "loss/"};
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        assert_true(count_cases(formatted("--sample 100 --draw a --filter %s", families[i])) >=
                    count_cases(formatted("--filter %s", families[i])) / 100 - 1);
}

static void the_sample_of_a_commit_says_how_to_repeat_it(void **state)
{
    (void)state;
    static const char *const settings[] = {"", "GIT_DIR=/nonexistent"};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        command_result result = run_command("%s " SOURCE_DIRECTORY "/tests/conformance/sample.sh "
                                            "nnconform --list --sample 500",
                                            settings[i]);
        assert_succeeded(result);
        const char *command = strstr(result.out, "nnconform --list --sample 500 --draw ");
        assert_non_null(command);
        int length = (int)strcspn(command, "\n");
        assert_string_equal(run_command("%.*s", length, command).out, command + length + 1);
    }
}

static void json_ends_with_the_totals(void **state)
{
    (void)state;
    command_result result =
        run_command("FAULT='lost fault record' nnconform --json --filter contract/ " FAULTY);
    assert_int_equal(result.status, 1);
    assert_contains(result.out,
                    "{\"case\": \"contract/a_fault_is_handed_over_once\", \"result\": \"failed\"");
    assert_string_equal(strrchr(result.out, '{'),
                        formatted("{\"passed\": %ld, \"failed\": 1, \"skipped\": 0}\n",
                                  count_cases("--filter contract/") - 1));
}

static void bad_command_lines_are_refused(void **state)
{
    (void)state;
    assert_refused(run_command("nnconform --filter 'no such case'"), "no such case");
    assert_refused(run_command("nnconform --shard 4/3"), "3");
    assert_refused(run_command("nnconform no-such-backend"), "no-such-backend");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_planted_fault_is_caught),
        cmocka_unit_test(an_error_of_three_percent_fails_every_op),
        cmocka_unit_test(an_error_of_three_percent_fails_long_sums),
        cmocka_unit_test(every_public_op_has_a_case),
        cmocka_unit_test(shards_cover_every_case_once),
        cmocka_unit_test(each_draw_is_another_sample_of_every_large_family),
        cmocka_unit_test(the_sample_of_a_commit_says_how_to_repeat_it),
        cmocka_unit_test(json_ends_with_the_totals),
        cmocka_unit_test(bad_command_lines_are_refused),
    };
    return RUN_TESTS(tests);
}
