// The cases of an op's row, and the checks of its values.
#include "harness/op.h"

#include <math.h>
#include <string.h>

enum { MAX_OPS = 512 };

static op_row ops[MAX_OPS];
static int op_count;

const op_row *find_op(const char *name)
{
    for (int i = 0; i < op_count; i++)
        if (!strcmp(ops[i].name, name))
            return &ops[i];
    fail_case("no row for the op %s", name);
}

call start_call(const op_row *row, const char *text, nn_dtype dtype)
{
    require_dtype(dtype);
    call result = parse_call(text, dtype, row->low, row->high);
    result.op = row->name;
    result.data = row->data;
    return result;
}

// ---- Layouts ------------------------------------------------------------------------------------

// Uploads x with its elements `step` apart along one axis, and slices them out again.
static nn_tensor upload_stepped(nn_context *nn, array x, int axis, int64_t step)
{
    int64_t size = x.shape.sizes[axis];
    nn_shape shape = x.shape;
    shape.sizes[axis] = size * (step < 0 ? -step : step) + 2;
    array spaced = new_array(x.dtype, shape);
    for (int64_t i = 0; i < spaced.count; i++)
        spaced.values[i] = nn_dtype_is_float(x.dtype) ? NAN : 99999;
    int64_t start = step > 0 ? 1 : shape.sizes[axis] - 2;
    FOR_EACH(place, x.shape)
    {
        cursor to = place;
        to.at[axis] = start + place.at[axis] * step;
        spaced.values[flat_index(spaced, &to)] = x.values[place.flat];
    }
    return nn_slice(upload(nn, spaced), axis, start, start + size * step, step);
}

static nn_tensor upload_strided(nn_context *nn, array x)
{
    static const int64_t steps[] = {1, 1, 2, -1};
    int first = (int)random_below(x.shape.rank);
    int second = (int)random_below(x.shape.rank);
    int axis = (int)random_below(x.shape.rank);
    nn_tensor stepped =
        upload_stepped(nn, swapped(x, first, second), axis, steps[random_below(COUNT(steps))]);
    return nn_transpose(stepped, first, second);
}

static nn_tensor upload_broadcast(nn_context *nn, array x)
{
    nn_shape shape = x.shape;
    shape.sizes[random_below(shape.rank)] = 1;
    array thin = new_array(x.dtype, shape);
    memcpy(thin.values, x.values, (size_t)thin.count * sizeof(double));
    FOR_EACH(place, x.shape)
    x.values[place.flat] = value_at(thin, &place);
    return nn_broadcast(upload(nn, thin), x.shape);
}

void upload_operands(call *call, layout layout, nn_tensor *tensors)
{
    for (int i = 0; i < MAX_OPERANDS; i++) {
        array x = call->operands[i];
        if (layout == DENSE || x.shape.rank == 0 || x.count == 0)
            tensors[i] = upload(call->nn, x);
        else if (layout == STRIDED)
            tensors[i] = upload_strided(call->nn, x);
        else
            tensors[i] =
                nn_dtype_is_float(x.dtype) ? upload_broadcast(call->nn, x) : upload(call->nn, x);
    }
}

// ---- Values -------------------------------------------------------------------------------------

static bool has_ordinary_values(const char *text)
{
    return has_operands(text) && !has_option(text, "values");
}

static void expect_reference(const op_row *row, call *call, layout layout)
{
    nn_tensor x[MAX_OPERANDS];
    upload_operands(call, layout, x);
    array got = download(call->nn, row->build(call, x));
    expect_close("the result", got, row->reference(call, call->operands), row->ulps);
}

static void check_value(const test_case *self)
{
    call call = start_call(self->data, self->text, self->dtype);
    expect_reference(self->data, &call, (layout)self->number);
}

static void check_with_primitives(const test_case *self)
{
    call call = start_call(self->data, self->text, self->dtype);
    call.nn = context(PRIMITIVES);
    expect_reference(self->data, &call, DENSE);
}

// The value and the first gradients again, while the proxy watches every byte around the outputs.
static void check_through_proxy(const test_case *self, context_kind kind)
{
    const op_row *row = self->data;
    go_by_dtypes_of(kind);
    call call = start_call(row, self->text, self->dtype);
    call.nn = context(kind);
    expect_reference(row, &call, random_below(2) ? DENSE : STRIDED);
    if (row->order > 0 && nn_dtype_is_float(self->dtype) && has_ordinary_values(self->text))
        expect_gradients_of_usual_context(row, &call);
}

static void check_guarded(const test_case *self)
{
    check_through_proxy(self, GUARDED);
}

// Such a device has neither i64 nor f64, so a call that asks for one must be refused by name.
static void check_within_limits(const test_case *self)
{
    const op_row *row = self->data;
    const char *wanted = strstr(self->text, "to=i64")   ? "i64"
                         : strstr(self->text, "to=f64") ? "f64"
                                                        : NULL;
    if (!wanted) {
        check_through_proxy(self, LIMITED);
        return;
    }
    call call = start_call(row, self->text, self->dtype);
    call.nn = context(LIMITED);
    nn_tensor x[MAX_OPERANDS];
    upload_operands(&call, DENSE, x);
    nn_tensor y = row->build(&call, x);
    nn_evaluate(call.nn, &y, 1);
    expect_error(call.nn, NN_ERROR_UNSUPPORTED, wanted);
}

// A NaN must reach the outputs that depend on it, and no others.
static void check_nan(const test_case *self)
{
    call call = start_call(self->data, self->text, self->dtype);
    array x = call.operands[0];
    if (x.count > 0 && nn_dtype_is_float(x.dtype))
        x.values[random_below(x.count)] = NAN;
    expect_reference(self->data, &call, DENSE);
}

// relu(y + bias) - residual, stored transposed: the planner fuses it into the op's kernel.
static void check_epilogue(const test_case *self)
{
    const op_row *row = self->data;
    call call = start_call(row, self->text, self->dtype);
    array y = row->reference(&call, call.operands);
    array bias =
        random_array(y.dtype, y.shape.rank ? NN_SHAPE(size_from_end(y, 1)) : y.shape, 0, 1);
    array residual = random_array(y.dtype, y.shape, -1, 1);
    array expected = new_sums(y.dtype, y.shape, y.terms + 2);
    expected.truncated = y.truncated;
    FOR_EACH(place, y.shape)
    {
        int64_t i = place.flat;
        double biased = y.values[i] + value_at(bias, &place);
        expected.values[i] = fmax(biased, 0) - residual.values[i];
        expected.magnitudes[i] =
            y.magnitudes[i] + value_at(bias, &place) + fabs(residual.values[i]);
        expected.allowances[i] = y.allowances[i];
        allow_rounding(expected, i, y.values[i]); // fused or not, each op rounds when it ends
        allow_rounding(expected, i, biased);
    }

    nn_tensor x[MAX_OPERANDS];
    upload_operands(&call, DENSE, x);
    nn_tensor z = nn_relu(nn_add(row->build(&call, x), upload(call.nn, bias)));
    z = nn_sub(z, upload(call.nn, residual));
    if (y.shape.rank >= 2 && random_below(2)) {
        z = nn_transpose(z, 0, -1);
        expected = swapped(expected, 0, y.shape.rank - 1);
    }
    expect_close("the result", download(call.nn, z), expected, row->ulps);
}

static void check_rough_epilogue(const test_case *self)
{
    use_rough_products(context(USUAL));
    check_epilogue(self);
}

static void check_rough_gradients(const test_case *self)
{
    use_rough_products(context(USUAL));
    check_against_primitives(self);
}

// ---- The cases of a row -------------------------------------------------------------------------

enum { F32 = 1 << NN_F32, F64 = 1 << NN_F64, BF16 = 1 << NN_BF16, U8 = 1 << NN_U8 };

typedef enum need {
    NOTHING,
    OPERANDS,
    ORDINARY_VALUES, // random operands, away from infinities and kinks
    MAPPABLE,        // such operands, with room for one more axis, and nothing random
    CONTAINED_NAN,
    EPILOGUE,
    PRODUCTS, // of matrices that may be worth matrix units
    PRODUCTS_AND_EPILOGUE,
    DERIVATIVE,
    GRADIENTS
} need;

typedef struct variant {
    const char *name;
    void (*run)(const test_case *self);
    int number;
    need need;
    uint32_t dtypes;
    uint32_t large_dtypes; // large calls cost too much to be tried in every way
    int stars;             // that make a call part of --quick in this way; 0: none do
} variant;

static const variant variants[] = {
    {"value", check_value, DENSE, NOTHING, ANY_DTYPE, FLOATS | 1 << NN_I32, 1},
    {"strided", check_value, STRIDED, OPERANDS, F32 | BF16 | U8, F32, 0},
    {"broadcast", check_value, BROADCAST, ORDINARY_VALUES, F32, 0, 0},
    {"with NaN", check_nan, 0, CONTAINED_NAN, F32, 0, 0},
    {"with an epilogue", check_epilogue, 0, EPILOGUE, F32 | F64 | BF16, F32, 1},
    {"from primitives", check_with_primitives, 0, NOTHING, F32 | F64, 0, 0},
    {"guarded", check_guarded, 0, NOTHING, F32 | BF16 | U8, F32, 0},
    {"within the least limits", check_within_limits, 0, NOTHING, F32, 0, 0},
    {"mapped", check_mapped, 0, MAPPABLE, F32, 0, 0},
    {"derivative 1", check_derivative, 1, DERIVATIVE, F32 | F64, 0, 2},
    {"derivative 2", check_derivative, 2, DERIVATIVE, F32 | F64, 0, 0},
    {"derivative 3", check_derivative, 3, DERIVATIVE, F32 | F64, 0, 0},
    {"gradients against primitives", check_against_primitives, 0, GRADIENTS, FLOATS, F32 | BF16, 0},
    {"gradients in tf32", check_rough_gradients, 0, PRODUCTS, F32, F32, 2},
    {"with an epilogue in tf32", check_rough_epilogue, 0, PRODUCTS_AND_EPILOGUE, 0, F32, 0},
};

static bool multiplies(const op_row *row)
{
    const char *kernel = row->kernel ? row->kernel : "";
    return strstr(kernel, "matmul") || strstr(kernel, "conv") || strstr(kernel, "attention");
}

static int first_rank(const char *text)
{
    int rank = 1;
    for (; *text && *text != ' ' && *text != ':'; text++)
        rank += *text == 'x';
    return rank;
}

static bool applies(const variant *variant, const op_row *row, const char *text, nn_dtype dtype)
{
    bool ordinary = has_ordinary_values(text);
    switch (variant->need) {
    case NOTHING:
        return true;
    case OPERANDS:
        return has_operands(text);
    case ORDINARY_VALUES:
        return ordinary;
    case MAPPABLE:
        return ordinary && !has_option(text, "dropout") && first_rank(text) < NN_MAX_RANK;
    case CONTAINED_NAN:
        return ordinary && !row->spreads_nan;
    case EPILOGUE:
        return ordinary && row->epilogue;
    case PRODUCTS:
        return ordinary && multiplies(row) && call_size(text) != CASE_TINY;
    case PRODUCTS_AND_EPILOGUE:
        return ordinary && multiplies(row) && row->epilogue;
    case DERIVATIVE:
        return ordinary && variant->number <= row->order &&
               (variant->number == 1 || call_size(text) == CASE_TINY);
    default: // without a fast kernel, only the narrow dtypes have anything to differ in
        return ordinary && row->order > 0 && (row->kernel || dtype == NN_BF16);
    }
}

static void add_call(const char *family, const op_row *row, const char *text)
{
    int stars = (int)strspn(text, "*");
    bool once = has_option(text, "once");
    case_size size = call_size(text);
    uint32_t allowed = has_option(text, "floats")     ? FLOATS
                       : has_option(text, "integers") ? INTEGERS
                                                      : ANY_DTYPE;
    for (const variant *way = variants; way < variants + (once ? 1 : COUNT(variants)); way++) {
        uint32_t dtypes =
            allowed & row->dtypes & (size == CASE_LARGE ? way->large_dtypes : way->dtypes);
        for (nn_dtype dtype = NN_F32; (int)dtype < (once ? 1 : NN_DTYPE_COUNT); dtype++) {
            if (!(dtypes >> dtype & 1) || !applies(way, row, text, dtype))
                continue;
            bool essential = way->stars > 0 && stars >= way->stars && dtype == NN_F32;
            add_case((test_case){way->run, size, essential, row, text, dtype, way->number, NULL},
                     "%s/%s(%s) %s %s", family, row->name, text + stars, nn_dtype_name(dtype),
                     way->name);
        }
    }
}

void add_ops(const char *family, const op_row *rows, int count)
{
    for (int i = 0; i < count && op_count < MAX_OPS; i++) {
        op_row *row = &ops[op_count++];
        *row = rows[i];
        for (const char *const *text = row->calls; *text; text++)
            add_call(family, row, *text);
    }
}
