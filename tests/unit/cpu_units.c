// The CPU plugin's matrix units, through their emulation.
#include "support/support.h"

static nn_context *open_unit(const char *name)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    options.threads = 2;
    setenv("NN_CPU_BF16", name, 1);
    return nn_context_create(&options);
}

static void an_unknown_matrix_unit_is_named(void **state)
{
    (void)state;
    nn_context *nn = open_unit("abacus");
    assert_true(nn_failed(nn));
    assert_contains(nn_error_message(nn), "NN_CPU_BF16=abacus");
    assert_contains(nn_error_message(nn), "emulated");
    nn_context_destroy(nn);
}

// 2^24 + 1 - 2^24, as elements 0, 1 and 2 of a sum. In that order f32 loses the 1.
static double cancelling_sum(const char *unit)
{
    enum { SIDE = 8 };
    nn_context *nn = open_unit(unit);
    assert_contains(nn_context_device_details(nn), formatted("\"bf16\":\"%s\"", unit));
    float terms[SIDE * SIDE] = {0x1p24F, 1, -0x1p24F};
    nn_tensor a = nn_cast(nn_from_f32(nn, terms, NN_SHAPE(SIDE, SIDE)), NN_BF16);
    for (int i = 0; i < SIDE * SIDE; i++)
        terms[i] = 1;
    nn_tensor b = nn_cast(nn_from_f32(nn, terms, NN_SHAPE(SIDE, SIDE)), NN_BF16);
    assert_int_equal(nn_to_f32(nn_cast(nn_matmul(a, b), NN_F32), terms, SIDE * SIDE), NN_OK);
    nn_context_destroy(nn);
    return terms[0];
}

// AMX sums the even and the odd terms apart, which shows whether it was used.
static void the_named_unit_makes_the_products(void **state)
{
    (void)state;
    assert_close(cancelling_sum("none"), 0, 0);
    assert_close(cancelling_sum("emulated"), 1, 0);
}

static void the_emulated_unit_conforms_on_many_threads(void **state)
{
    (void)state;
    assert_succeeded(run_command(
        "NN_CPU_BF16=emulated NN_THREADS=5 nnconform --filter ') bf16' --sample 12 cpu >&2"));
    assert_succeeded(run_command("NN_CPU_BF16=emulated NN_CPU_ISA=portable nnconform --filter ') "
                                 "bf16' --small --sample 12 cpu >&2"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_matrix_unit_is_named),
        cmocka_unit_test(the_named_unit_makes_the_products),
        cmocka_unit_test(the_emulated_unit_conforms_on_many_threads)};
    return RUN_TESTS(tests);
}
