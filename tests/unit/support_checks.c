// The helpers that all other tests trust.
#include "support/support.h"

static void nan_and_infinity_match_only_themselves(void **state)
{
    (void)state;
    assert_true(is_close(NAN, NAN, 0, 0));
    assert_true(is_close(-INFINITY, -INFINITY, 0, 0));
    assert_false(is_close(NAN, 1, 1e9, 1e9));
    assert_false(is_close(1, NAN, 1e9, 1e9));
    assert_false(is_close(1, INFINITY, 1, 1));
    assert_false(is_close(INFINITY, 1e308, 1e9, 1e9));
    assert_false(is_close(INFINITY, -INFINITY, 1, 1));
}

static void tolerances_are_relative_to_the_wanted_value(void **state)
{
    (void)state;
    assert_true(is_close(1001, 1000, 1e-3, 0));
    assert_false(is_close(1002, 1000, 1e-3, 0));
    assert_false(is_close(1e-30, 0, 1e-3, 0));
    assert_true(is_close(1e-30, 0, 0, 1e-9));
    assert_false(is_close(1 + 1e-12, 1, 1e-13, 0));
}

static void commands_run_in_the_temporary_folder(void **state)
{
    (void)state;
    write_text("a/b.txt", "hello");
    command_result result = run_command("cat a/%s; echo oops >&2; exit 3", "b.txt");
    assert_int_equal(result.status, 3);
    assert_string_equal(result.out, "hello");
    assert_refused(result, "oops");
}

static void a_filter_that_picks_no_test_fails(void **state)
{
    (void)state;
    const char *self = BUILD_DIRECTORY "/tests/support_checks";
    assert_succeeded(run_command("TEST_FILTER='nan_*' %s", self));
    assert_refused(run_command("TEST_FILTER='no_such_*' %s", self), "picks no test");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nan_and_infinity_match_only_themselves),
        cmocka_unit_test(tolerances_are_relative_to_the_wanted_value),
        cmocka_unit_test(commands_run_in_the_temporary_folder),
        cmocka_unit_test(a_filter_that_picks_no_test_fails),
    };
    return RUN_TESTS(tests);
}
