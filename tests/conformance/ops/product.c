// Matrix products and contractions.
#include "families.h"
#include "harness/op.h"

#include <string.h>

static nn_shape leading_axes(nn_shape shape)
{
    shape.rank -= 2;
    return shape;
}

// a [..., M, K] times the transpose of b [..., N, K].
static array times_transposed(array a, array b)
{
    int64_t rows = size_from_end(a, 2);
    int64_t columns = size_from_end(b, 2);
    int64_t inner = size_from_end(a, 1);
    a.shape = leading_axes(a.shape);
    b.shape = leading_axes(b.shape);
    nn_shape batch = broadcast_shape(a.shape, b.shape);
    array y = new_sums(
        a.dtype, with_axis(with_axis(batch, batch.rank, rows), batch.rank + 1, columns), inner);
    y.truncated = true;
    FOR_EACH(place, batch)
    {
        const double *left = a.values + flat_index(a, &place) * rows * inner;
        const double *right = b.values + flat_index(b, &place) * columns * inner;
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++)
                add_products(y, (place.flat * rows + i) * columns + j, left + i * inner, 1,
                             right + j * inner, 1, inner);
    }
    return y;
}

// The options "at" and "bt" say that an operand is given as its transpose.
static nn_tensor build_matmul(const call *call, const nn_tensor *x)
{
    return nn_matmul(has_option(call->text, "at") ? nn_transpose(x[0], -1, -2) : x[0],
                     has_option(call->text, "bt") ? nn_transpose(x[1], -1, -2) : x[1]);
}

static array matmul_reference(const call *call, const array *x)
{
    array a = x[0];
    array b = x[1];
    if (a.shape.rank == 1)
        a.shape = with_axis(a.shape, 0, 1);
    else if (has_option(call->text, "at"))
        a = swapped(a, a.shape.rank - 1, a.shape.rank - 2);
    if (b.shape.rank == 1)
        b.shape = with_axis(b.shape, 0, 1);
    else if (!has_option(call->text, "bt"))
        b = swapped(b, b.shape.rank - 1, b.shape.rank - 2);
    array y = times_transposed(a, b);
    if (x[0].shape.rank == 1)
        y.shape = without_axis(y.shape, y.shape.rank - 2);
    if (x[1].shape.rank == 1)
        y.shape.rank--;
    return y;
}

// A device may read a factor that was only widened where it lies.
static nn_tensor build_widened(const call *call, const nn_tensor *x)
{
    return build_matmul(call, (nn_tensor[]){nn_cast(x[0], NN_F32), nn_cast(x[1], NN_F32)});
}

static array widened_reference(const call *call, const array *x)
{
    array factors[] = {x[0], x[1]};
    factors[0].dtype = factors[1].dtype = NN_F32;
    return matmul_reference(call, factors);
}

static nn_tensor build_affine(const call *call, const nn_tensor *x)
{
    (void)call;
    return nn_affine(x[0], x[1], x[2]);
}

static array affine_reference(const call *call, const array *x)
{
    (void)call;
    array y = times_transposed(reshaped(x[0], with_axis(x->shape, 0, 1)), x[1]);
    y.shape = without_axis(y.shape, 0);
    for (int64_t i = 0; x[2].values && i < y.count; i++) {
        allow_rounding(y, i, y.values[i]); // the product is an op of its own
        add_term(y, i, x[2].values[i % x[2].count]);
    }
    return y;
}

// A linear layer whose weight is held in 16 bits, or with "bits" in blocks.
static nn_tensor build_stored(const call *call, const nn_tensor *x)
{
    nn_layer *layer = nn_linear_from(x[1], NN_NO_TENSOR);
    if (has_option(call->text, "bits"))
        nn_quantize(layer, NULL, (int32_t)whole_option(call, "bits", 0));
    nn_tensor y = nn_forward(layer, x[0]);
    nn_layer_destroy(layer);
    return y;
}

static array stored_reference(const call *call, const array *x)
{
    (void)call;
    return times_transposed(x[0], x[1]);
}

// x w' + u v', as a low-rank adapter makes it. The options "wt" and "vt" give those transposed.
static nn_tensor build_pair(const call *call, const nn_tensor *x)
{
    nn_tensor w = has_option(call->text, "wt") ? x[1] : nn_transpose(x[1], 0, 1);
    nn_tensor v = has_option(call->text, "vt") ? x[3] : nn_transpose(x[3], 0, 1);
    return nn_add(nn_matmul(x[0], w), nn_matmul(x[2], v));
}

static array pair_reference(const call *call, const array *x)
{
    array y = times_transposed(x[0], has_option(call->text, "wt") ? swapped(x[1], 0, 1) : x[1]);
    array thin = times_transposed(x[2], has_option(call->text, "vt") ? swapped(x[3], 0, 1) : x[3]);
    y.terms += thin.terms;
    for (int64_t i = 0; i < y.count; i++) {
        allow_rounding(y, i, y.values[i]); // each product may be an op of its own
        allow_rounding(y, i, thin.values[i]);
        y.values[i] += thin.values[i];
        y.magnitudes[i] += thin.magnitudes[i];
    }
    return y;
}

// ---- Contractions: each call spells its own meaning as `means`, with every axis named -----------

static nn_tensor build_contraction(const call *call, const nn_tensor *x)
{
    if (op_is(call, "tensordot"))
        return nn_tensordot(x[0], x[1], axes_option(call, "a"), axes_option(call, "b"));
    const char *written = text_option(call, "written");
    return nn_einsum(written ? written : text_option(call, "means"), x, call->count);
}

// The element of x, whose axes have these letters, at a place whose axis 0 is 'a', and so on.
static int64_t lettered_index(array x, const char *letters, const cursor *place)
{
    int64_t flat = 0;
    for (int axis = 0; axis < x.shape.rank; axis++)
        flat = flat * x.shape.sizes[axis] + place->at[letters[axis] - 'a'];
    return flat;
}

static array contraction_reference(const call *call, const array *x)
{
    const char *terms[MAX_OPERANDS];
    const char *next = text_option(call, "means");
    nn_shape all = {NN_MAX_RANK, {1, 1, 1, 1, 1, 1, 1, 1}};
    for (int i = 0; i < call->count; i++) {
        terms[i] = next;
        for (int axis = 0; axis < x[i].shape.rank; axis++)
            all.sizes[*next++ - 'a'] = x[i].shape.sizes[axis];
        next++;
    }
    const char *result = next + 1;
    nn_shape shape = {(int32_t)strlen(result)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = all.sizes[result[axis] - 'a'];
    array y = new_sums(x->dtype, shape, shape_count(all) / shape_count(shape));
    FOR_EACH(place, all)
    {
        double term = 1;
        for (int i = 0; i < call->count; i++)
            term *= x[i].values[lettered_index(x[i], terms[i], &place)];
        int64_t i = lettered_index(y, result, &place);
        add_term(y, i, term);
        if (op_is(call, "einsum")) // a chain of ops, each of which rounds
            allow_rounding(y, i, (call->count - 1) * term);
    }
    return y;
}

static const char *const matmul_calls[] = {
    // Ranks and broadcasting.
    "3x4 4x5", "4 4", "4 4x3", "3x4 4", "2x3x4 4", "4 2x4x3", "2x3x4 4x2", "3x4 2x4x2",
    "2x1x3x2 3x2x4", "1x1 1x1", "5x1 1x7", "0x3 3x2", "2x0 0x3", "4x3 4x5 at", "3x4 5x4 bt",
    "2x4x3 2x5x4 at bt",
    // Just under, on and over the edges of register tiles and workgroup tiles.
    "5x7 7x15", "6x8 8x16", "7x9 9x17", "13x17 17x31", "14x16 16x32", "15x33 33x49", "*33x37 37x65",
    "31x63 33x63 bt", "63x65 63x47 at", "64x64 64x64", "32x96 64x32 at bt", "127x19 19x65",
    "3x33x17 3x17x35", "70x3x3 70x3x2",
    // Thin ones.
    "1x300 300x37", "1x300 37x300 bt", "37x300 300x1", "300x37 300x1 at", "2x521 521x19",
    "1x4099 4099x1", "300x2 2x37 ", "257x33 10x33 bt",
    // Several blocks along each axis, and threads.
    "129x257 257x131", "128x128 128x256", "257x130 257x129 at", "130x521 259x521 bt",
    "263x129 130x263 at bt", "1031x40 40x70", "40x35 35x4111", "1x1031 1031x521",
    "3x1031 521x1031 bt", "2053x67 67x3", "5x4x65x33 5x4x67x33 bt", "7x130x48 48x70",
    // Few outputs and a long sum, which a kernel splits.
    "17x4099 4099x33", "4099x64 4099x48 at", "2x30011 30011x3", "2x9x2053 2x2053x11",
    // Enough work for a GPU's largest kernels: many tiles, a long sum, and f32 in parts.
    "2312x24:bf16 24x1864:bf16 once", "8200x104:f16 8200x120:f16 at once",
    "1032x776 904x776 bt once", NULL};

static const op_row rows[] = {
    {"matmul", build_matmul, matmul_reference, FLOATS, 2, 1, matmul_calls, "matmul", true},
    {"widened_matmul", build_widened, widened_reference, 1U << NN_F32, 0, 1,
     CALLS("3x37:f32 19x37:bf16 bt once", "37x70:f32 70x64:bf16 once",
           "70x37:f16 70x19:f32 at once", "33x40:bf16 40x35:f16 once",
           "2x33x64:bf16 2x40x64:bf16 bt once", "130x600:f32 200x600:bf16 bt once"),
     "matmul"},
    {"affine", build_affine, affine_reference, FLOATS, 2, 1,
     CALLS("3x4 5x4 5", "2x3x4 2x4 none", "4 3x4 3", "33x70 37x70 37", "128x200 130x200 130"),
     "matmul", true},
    // Each block of these weights has both the least code and the greatest, and so is exact.
    {"linear_from", build_stored, stored_reference, 1U << NN_F32, 0, 1,
     CALLS("1x70:f32 19x70:bf16 once", "4x1120:f32 37x1120:f16 once",
           "3x96:f32 19x96:f32=0,15,3,7,9,1,12 bits=4 once",
           "1x1120:f32 37x1120:bf16=0,15,3,7,9,1,12 bits=4 once",
           "2x96:f32 19x96:f32=0,255,31,77,190,1,12 bits=8 once"),
     "dots"},
    {"matmul_pair", build_pair, pair_reference, 1U << NN_BF16 | 1U << NN_F16, 2, 1,
     CALLS("3x32 5x32 3x8 5x8", "37x67 67x35 37x16 16x35 wt vt", "70x96 72x96 70x24 24x72 vt",
           "264x320 320x136 264x72 136x72 wt", "40x4104 48x4104 40x16 48x16",
           "2312x136:bf16 1096x136:bf16 2312x16:bf16 1096x16:bf16 once"),
     "matmul_pair", true},
    {"tensordot", build_contraction, contraction_reference, FLOATS, 2, 2,
     CALLS("2x3x4 4x3x5 a=1,2 b=1,0 means=abc,cbd->ad", "2x3 4 a= b= means=ab,c->abc",
           "2x3 3x2 a=0,-1 b=1,0 means=ab,ba->")},
    {"einsum", build_contraction, contraction_reference, FLOATS, 2, 2,
     CALLS("2x3x4 2x4x5 means=abc,acd->abd", "4x4 means=aa-> written=ii", "3x3x2 means=aab->ba",
           "2x3x4 2x3x4 means=abc,abc->ab written=...i,...i->...",
           "3x4 4x2 means=ab,bc->ac written=ij,jk", "2x3 3x4 4x2 means=ab,bc,cd->da",
           "3x4 means=ab->b", "3 4 means=a,b->ba", "2x3x4 5x4 means=abc,dc->da")},
};

void add_product_cases(void)
{
    add_ops("product", rows, COUNT(rows));
}
