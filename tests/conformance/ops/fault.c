// Indices out of range: each is an error that names it, touches no memory, and changes no variable.
#include "families.h"
#include "harness/op.h"

#include <inttypes.h>
#include <string.h>

// The second operand of each holds indices below 5.
static const struct {
    const char *op;
    const char *call;
} uses[] = {
    {"take", "3x5 4:index:0~5 axis=1"},
    {"embedding", "5x67 300:index:0~5"},
    {"gather", "5x3 4x3:index:0~5"},
    {"gather", "5x3 4x3:i32:0~5"},
    {"scatter", "5x3 4x3:index:0~5 4x3"},
    {"scatter_add", "5x3 4x3:i32:0~5 4x3"},
    {"scatter_add", "5x33 300x33:index:0~5 300x33"},
    {"cross_entropy", "4x5 4:index:0~5"},
    {"cross_entropy", "300x5 300:i32:0~5 smoothing=0.1"},
    {"nll_loss", "4x5 4:index:0~5"},
    {"max_unpool1d", "1x2x2 1x2x2:index:0~5 size=5"},
};

// The last is in range once it is cut to 32 bits.
static const int64_t bad_indices[] = {5, -1, 2000000000, (INT64_C(1) << 32) + 1};

static void release(void *tensor)
{
    nn_release(*(nn_tensor *)tensor);
}

static void check_bad_index(const test_case *self)
{
    const op_row *row = find_op(self->data);
    call call = start_call(row, self->text, NN_F32);
    int64_t bad = bad_indices[self->number];
    array indices = call.operands[1];
    if (bad > INT32_MAX && indices.dtype != NN_I64)
        skip_case("the device has no i64");
    indices.values[random_below(indices.count)] = (double)bad;
    call.nn = context(self->number % 2 ? GUARDED : USUAL);

    nn_tensor *variable = scratch(sizeof *variable);
    *variable = nn_variable(upload(call.nn, parse_array(NN_F32, NN_SCALAR_SHAPE, "7")));
    defer(release, variable);
    nn_tensor x[MAX_OPERANDS];
    upload_operands(&call, DENSE, x);
    nn_assign(*variable, nn_sum(row->build(&call, x), NN_ALL_AXES, false));
    nn_synchronize(call.nn);
    expect_error(call.nn, NN_ERROR_INDEX, formatted("%s|%" PRId64 "|5", row->name, bad));
    expect_list("the variable", *variable, "7");
    nn_assign(*variable, nn_add_scalar(*variable, 1));
    expect_list("the variable, after the error is cleared", *variable, "8");
}

void add_fault_cases(void)
{
    for (int use = 0; use < COUNT(uses); use++)
        for (int bad = 0; bad < COUNT(bad_indices) - (strstr(uses[use].call, "i32") != NULL); bad++)
            add_case((test_case){check_bad_index, call_size(uses[use].call), use + bad == 0,
                                 uses[use].op, uses[use].call, .number = bad},
                     "fault/%s(%s) with index %" PRId64, uses[use].op, uses[use].call,
                     bad_indices[bad]);
}
