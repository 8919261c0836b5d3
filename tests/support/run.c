// Running a program's tests.
#include "support/support.h"

#include <fnmatch.h>

int run_chosen_tests(const char *name, const struct CMUnitTest *tests, size_t count)
{
    const char *filter = getenv("TEST_FILTER");
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++)
        chosen += !filter || fnmatch(filter, tests[i].name, 0) == 0;
    if (chosen == 0) {
        print_error("TEST_FILTER=%s picks no test\n", filter);
        return 1;
    }
    cmocka_set_test_filter(filter);
    // cmocka returns the number of failures, and 256 of them would exit with 0.
    return _cmocka_run_group_tests(name, tests, count, NULL, NULL) != 0;
}
