// Large f32 products at the ends of f32's range. A plugin that makes them from narrower pieces, on
// matrix units, must be as exact as one that does not.
#include "families.h"
#include "harness/op.h"

#include <float.h>
#include <math.h>

typedef struct product {
    const char *name;
    const char *op; // whose row has the reference
    const char *text;
    const char *deep;                                         // a call with long sums
    nn_tensor (*build)(const call *call, const nn_tensor *x); // NULL: the row's
} product;

// A weight's gradient is a convolution in which samples and channels have changed places.
static nn_tensor build_weight_gradient(const call *call, const nn_tensor *x)
{
    nn_tensor image = nn_transpose(x[0], 0, 1);
    nn_tensor upstream = nn_transpose(x[1], 0, 1);
    nn_shape shape = NN_SHAPE(nn_size(upstream, 1), nn_size(image, 1),
                              nn_size(image, 2) - nn_size(upstream, 2) + 1,
                              nn_size(image, 3) - nn_size(upstream, 3) + 1);
    nn_tensor weight = upload(call->nn, new_array(NN_F32, shape));
    nn_tensor gradient = NN_NO_TENSOR;
    nn_vjp(nn_conv2d(image, weight, NN_NO_TENSOR, NULL), upstream, &weight, 1, &gradient);
    return nn_transpose(gradient, 0, 1);
}

// No window meets padding, where a kernel may multiply by zero, or suits Winograd's transforms.
static const product products[] = {
    {"matmul", "matmul", "256x256 256x256", "128x8192 8192x256"},
    {"matmul", "matmul", "264x259 257x264 at bt", "4104x130 129x4104 at bt"},
    {"conv", "conv2d", "4x64x13x13 128x64x2x2 none", "2x1024x9x9 128x1024x2x2 none"},
    {"conv_input_grad", "conv_transpose2d", "4x128x8x8 128x64x2x2 none stride=2",
     "2x4096x8x8 4096x32x2x2 none stride=2"},
    {"conv_weight_grad", "conv2d", "64x4x9x9 128x4x8x8 none", "32x16x17x17 128x16x16x16 none",
     build_weight_gradient},
};

// ---- Operands -----------------------------------------------------------------------------------

// Gives every `step`th slice along the first axis sizes from `size` / 2 to `size`, which is among
// them. Signs stay.
static void resize(array x, int64_t step, double size)
{
    int64_t slice = x.count / x.shape.sizes[0];
    for (int64_t i = 0; i < x.count; i++) {
        double share = random_below(64) ? random_between(0.5, 1) : 1;
        if (i / slice % step == 0)
            x.values[i] = round_to(NN_F32, copysign(share * size, x.values[i]));
    }
}

static void sprinkle(array x, int64_t count, double value)
{
    for (int64_t i = 0; i < count; i++)
        x.values[random_below(x.count)] = value;
}

// They meet zeros, and numbers so short that their later pieces are zeros.
static void infinities(array a, array b)
{
    sprinkle(a, 8, INFINITY);
    sprinkle(a, 8, -INFINITY);
    sprinkle(b, b.count / 8, 0);
    sprinkle(b, b.count / 8, 0.5);
}

static void nans(array a, array b)
{
    (void)b;
    sprinkle(a, 8, NAN);
}

// Rounded to bf16, the largest are infinite.
static void huge_times_tiny(array a, array b)
{
    resize(a, 2, FLT_MAX);
    resize(b, 1, 1e-30);
}

// The later pieces of the tiny ones are subnormal.
static void tiny_times_huge(array a, array b)
{
    resize(a, 2, 1e-37);
    resize(b, 1, 1e30);
}

static const struct {
    const char *name;
    void (*fill)(array a, array b);
    bool is_finite;
} fillings[] = {{"infinities", infinities, false},
                {"NaN", nans, false},
                {"huge times tiny", huge_times_tiny, true},
                {"tiny times huge", tiny_times_huge, true}};

// ---- Cases --------------------------------------------------------------------------------------

static array computed(const product *self, call *call)
{
    nn_tensor x[MAX_OPERANDS];
    upload_operands(call, DENSE, x);
    return download(call->nn, (self->build ? self->build : find_op(self->op)->build)(call, x));
}

// The case's number is twice the filling's, plus one if the operands change parts.
static void check_filling(const test_case *self)
{
    const product *tested = self->data;
    const op_row *row = find_op(tested->op);
    call call = start_call(row, tested->text, NN_F32);
    int first = self->number % 2;
    fillings[self->number / 2].fill(call.operands[first], call.operands[!first]);
    expect_close("the result", computed(tested, &call), row->reference(&call, call.operands),
                 row->ulps);
}

// The roundings of a running sum of n positive terms stray by 0.12 sqrt(n) epsilon of it, and six
// times that is allowed. Truncations, as in matrix units, add up in proportion to n. So do those of
// rough factors, which the case has if its number is 1.
static void check_positive_sums(const test_case *self)
{
    const product *tested = self->data;
    const op_row *row = find_op(tested->op);
    bool rough = self->number;
    call call = start_call(row, rough ? tested->text : tested->deep, NN_F32);
    if (rough)
        use_rough_products(call.nn);
    for (array *x = call.operands; x < call.operands + 2; x++)
        *x = random_array(NN_F32, x->shape, 0, 1);
    array expected = row->reference(&call, call.operands);
    for (int64_t i = 0; i < expected.count; i++)
        allow_rounding(expected, i, 1.4 * sqrt((double)expected.terms) * expected.values[i]);
    expect_close("the result", computed(tested, &call), expected, row->ulps);
}

void add_extreme_cases(void)
{
    for (const product *each = products; each < products + COUNT(products); each++) {
        bool has_windows = each->name[0] == 'c';
        for (int i = 0; i < 2 * COUNT(fillings); i++)
            if (i % 2 == 0 || fillings[i / 2].is_finite || !has_windows)
                add_case((test_case){check_filling, CASE_LARGE, .data = each, .number = i},
                         "extreme/%s(%s) %s%s", each->name, each->text, fillings[i / 2].name,
                         i % 2 ? ", the other way round" : "");
        add_case((test_case){check_positive_sums, CASE_LARGE, .data = each},
                 "extreme/%s(%s) positive terms", each->name, each->deep);
        add_case((test_case){check_positive_sums, CASE_LARGE, .data = each, .number = 1},
                 "extreme/%s(%s) positive terms in tf32", each->name, each->text);
    }
}
