// The context fixture, and checks on contexts and tensors.
#include "support/support.h"

static int report_failure(const nn_context *nn)
{
    if (!nn_failed(nn))
        return 0;
    print_error("the context failed: %s\n", nn_error_message(nn));
    return -1;
}

int context_setup(void **state)
{
    *state = nn_context_create(NULL);
    return nn_failed(*state) ? context_teardown(state) : 0;
}

int context_teardown(void **state)
{
    int status = report_failure(*state);
    nn_context_destroy(*state);
    return status;
}

void check_ok(place where, const nn_context *nn)
{
    if (nn_failed(nn))
        fail_at(where, "the context failed: %s", nn_error_message(nn));
}

void check_error(place where, nn_context *nn, nn_status code, const text_part *parts, int64_t count)
{
    if (nn_error_code(nn) != code)
        fail_at(where, "got error %d, not %d: \"%s\"", nn_error_code(nn), code,
                nn_error_message(nn));
    for (int64_t i = 0; i < count; i++)
        check_contains(where, nn_error_message(nn), parts[i]);
    nn_clear_error(nn);
}

static void check_handle(place where, nn_tensor x)
{
    if (x.context)
        check_ok(where, x.context);
    if (!nn_is_valid(x))
        fail_at(where, "the tensor is not valid");
}

static const char *shape_text(nn_shape shape)
{
    const char *sizes = "";
    for (int32_t axis = 0; axis < shape.rank; axis++)
        sizes = formatted("%s%s%lld", sizes, axis ? ", " : "", (long long)shape.sizes[axis]);
    return formatted("[%s]", sizes);
}

void check_shape(place where, nn_tensor x, nn_shape want)
{
    check_handle(where, x);
    nn_shape got = nn_shape_of(x);
    if (got.rank != want.rank || memcmp(got.sizes, want.sizes, got.rank * sizeof *got.sizes) != 0)
        fail_at(where, "got shape %s, not %s", shape_text(got), shape_text(want));
}

static double *read_values(place where, nn_tensor x)
{
    check_handle(where, x);
    int64_t count = nn_element_count(x);
    double *values = calloc((size_t)count + 1, sizeof *values);
    assert_non_null(values);
    nn_to_f64(x, values, count);
    check_ok(where, x.context);
    return values;
}

void check_values(place where, nn_tensor x, double tolerance, const double *want, int64_t count)
{
    double *got = read_values(where, x);
    if (nn_element_count(x) != count)
        fail_at(where, "got shape %s, not %lld elements", shape_text(nn_shape_of(x)),
                (long long)count);
    for (int64_t i = 0; i < count; i++) {
        if (!is_close(got[i], want[i], tolerance, tolerance))
            fail_at(where, "element %lld of %s is %.17g, not %.17g (within %g)", (long long)i,
                    shape_text(nn_shape_of(x)), got[i], want[i], tolerance);
    }
    free(got);
}

void check_tensors(place where, nn_tensor got, nn_tensor want, double tolerance)
{
    double *values = read_values(where, want);
    check_shape(where, got, nn_shape_of(want));
    check_values(where, got, tolerance, values, nn_element_count(want));
    free(values);
}
