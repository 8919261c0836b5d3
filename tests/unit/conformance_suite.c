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

static void every_public_op_has_a_case(void **state)
{
    (void)state;
    static const char *const headers[] = {"ops.h", "functional.h", "random.h", "autograd.h"};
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
        cmocka_unit_test(every_public_op_has_a_case),
        cmocka_unit_test(shards_cover_every_case_once),
        cmocka_unit_test(json_ends_with_the_totals),
        cmocka_unit_test(bad_command_lines_are_refused),
    };
    return RUN_TESTS(tests);
}
