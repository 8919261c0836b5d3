// The table of rewrites: each row's pattern, condition and replacement. The rows are at the end.
//
// Patterns look through reshapes, so they see only elements in row-major order. Whatever depends on
// a shape is checked by an op's test or by the row's condition.
#include "rewrite/attention.h"
#include "rewrite/padding.h"
#include "rewrite/pairs.h"

// The names of nodes, and of numbers.
enum { X = 1, Y, WEIGHT, BIAS, IDS, INNER, VIEW };
enum { LENGTH = 1, SHARE, EPSILON };

#define ADD(a, b) OP(add, a, b)
#define MUL(a, b) OP(mul, a, b)
#define DIV(a, b) OP(div, a, b)

static int64_t count_named(const match *m, int32_t name)
{
    return shape_count(&node_named(m, name)->type.shape);
}

// X with the digits of the root, if it has fewer.
static nn_tensor precise_x(const match *m)
{
    nn_tensor x = tensor_named(m, X);
    nn_dtype dtype = m->root->type.dtype;
    return nn_dtype_size(type_of(x).dtype) < nn_dtype_size(dtype) ? nn_cast(x, dtype) : x;
}

// ---- Activations --------------------------------------------------------------------------------

#define GATED(gate) PRODUCT(0.5, ADD(NUMBER(1), gate), ANY(X))
#define ROOT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

DEFINE(cubic,
       EITHER(PRODUCT(ROOT_2_OVER_PI, ADD(ANY(X), PRODUCT(0.044715, ANY(X), ANY(X), ANY(X)))),
              PRODUCT(ROOT_2_OVER_PI, ADD(NUMBER(1), PRODUCT(0.044715, ANY(X), ANY(X))), ANY(X))));

static nn_tensor gelu(match *m)
{
    return nn_gelu(precise_x(m));
}

static nn_tensor gelu_tanh(match *m)
{
    return nn_gelu_tanh(precise_x(m));
}

static nn_tensor silu(match *m)
{
    return nn_silu(precise_x(m));
}

// ---- Rows of LENGTH elements: softmax and norms -------------------------------------------------

// Whether `small` is `large` with one element for each row.
static bool is_one_per_row(match *m, const nn_shape *small, const nn_shape *large)
{
    int32_t axis = 0;
    while (axis < large->rank && small->sizes[axis] == large->sizes[axis])
        axis++;
    return sizes_product(small, axis, small->rank) == 1 &&
           name_number(m, LENGTH, (double)sizes_product(large, axis, large->rank));
}

static bool sums_rows(match *m, const node *found)
{
    return found->attributes[0].integer == NN_REDUCE_SUM &&
           is_one_per_row(m, &found->type.shape, input_shape(found, 0));
}

static bool maximises_rows(match *m, const node *found)
{
    return found->attributes[0].integer == NN_REDUCE_MAX &&
           is_one_per_row(m, &found->type.shape, input_shape(found, 0));
}

static bool fills_rows(match *m, const node *found)
{
    return is_one_per_row(m, input_shape(found, 0), &found->type.shape);
}

static bool repeats_one_row(match *m, const node *found)
{
    const nn_shape *row = input_shape(found, 0);
    int32_t axis = row->rank;
    while (axis > 0 && row->sizes[axis - 1] == found->type.shape.sizes[axis - 1])
        axis--;
    return sizes_product(row, 0, axis) == 1 && name_number(m, LENGTH, (double)shape_count(row));
}

#define ROW_SUM(x) OP_IF(0, reduce, sums_rows, x)
#define ROW_MAX(x) OP_IF(0, reduce, maximises_rows, x)
#define ROW_MEAN(x) SCALED(SHARE, ROW_SUM(x))
#define SPREAD(per_row) OP_IF(0, broadcast, fills_rows, per_row)
#define IN_EACH_ROW(name) EITHER(OP_IF(0, broadcast, repeats_one_row, ANY(name)), ANY(name))

DEFINE(peak, EITHER(ROW_MAX(ANY(X)), OP(detach, ROW_MAX(ANY(X))), ROW_MAX(OP(detach, ANY(X)))));
DEFINE(powers, OP(exp, OP(sub, ANY(X), SPREAD(&peak))));

#define SQUARE(d) EITHER(PRODUCT(1, d, d), OP(pow, d, NUMBER(2)))
#define INVERSE_ROOT(v) EITHER(OP(rsqrt, v), DIV(NUMBER(1), OP(sqrt, v)), OP(pow, v, NUMBER(-0.5)))
#define OVER_ROOT(d, v) EITHER(DIV(d, SPREAD(OP(sqrt, v))), MUL(d, SPREAD(INVERSE_ROOT(v))))
#define MAYBE_WEIGHTED(unit) EITHER(MUL(unit, IN_EACH_ROW(WEIGHT)), unit)

DEFINE(centred, OP(sub, ANY(X), SPREAD(ROW_MEAN(ANY(X)))));
DEFINE(variance, ADD(ROW_MEAN(SQUARE(&centred)), ANY_NUMBER(EPSILON)));
DEFINE(standardised, OVER_ROOT(&centred, &variance));
DEFINE(mean_square, ADD(ROW_MEAN(SQUARE(ANY(X))), ANY_NUMBER(EPSILON)));
DEFINE(over_rms, OVER_ROOT(ANY(X), &mean_square));

static int64_t row_length(const match *m)
{
    return (int64_t)m->found.numbers[LENGTH];
}

static bool is_absent_or_row(const match *m, int32_t name)
{
    return !node_named(m, name) || count_named(m, name) == row_length(m);
}

static bool is_norm(const match *m)
{
    const double *numbers = m->found.numbers;
    return is_near(m, numbers[SHARE] * numbers[LENGTH], 1) && isfinite(numbers[EPSILON]) &&
           numbers[EPSILON] >= 0 && is_absent_or_row(m, WEIGHT) && is_absent_or_row(m, BIAS);
}

static nn_tensor rows_of_x(const match *m)
{
    return reshaped(precise_x(m), NN_SHAPE(count_named(m, X) / row_length(m), row_length(m)));
}

static nn_tensor row_named(const match *m, int32_t name)
{
    nn_tensor row = tensor_named(m, name);
    return is_given(row) ? reshaped(row, NN_SHAPE(row_length(m))) : row;
}

static nn_tensor softmax(match *m)
{
    return nn_softmax(rows_of_x(m), 1);
}

static nn_tensor layer_norm(match *m)
{
    return nn_layer_norm(rows_of_x(m), 1, row_named(m, WEIGHT), row_named(m, BIAS),
                         m->found.numbers[EPSILON]);
}

static nn_tensor rms_norm(match *m)
{
    return nn_rms_norm(rows_of_x(m), 1, row_named(m, WEIGHT), m->found.numbers[EPSILON]);
}

// ---- Rotary embedding ---------------------------------------------------------------------------

static bool is_half_of(match *m, const nn_shape *half, const nn_shape *both)
{
    return 2 * size_from_end(half, 1) == size_from_end(both, 1) &&
           name_number(m, LENGTH, (double)size_from_end(both, 1));
}

// Of a slice, or of a part of a split.
static bool is_half(match *m, const node *found, int64_t which)
{
    if (found->op == &op_output)
        return found->inputs[0]->op == &op_split && found->inputs[0]->result_count == 2 &&
               found->attributes[0].integer == which &&
               is_half_of(m, &found->type.shape, input_shape(found->inputs[0], 0));
    const node *shift = found->input_count > 1 ? found->inputs[1] : NULL;
    int64_t start = found->attributes[1].integer + (shift ? shift->attributes[0].integer : 0);
    return is_half_of(m, &found->type.shape, input_shape(found, 0)) &&
           found->attributes[2].integer == 1 && start == which * row_length(m) / 2;
}

static bool is_front(match *m, const node *found)
{
    return is_half(m, found, 0);
}

static bool is_back(match *m, const node *found)
{
    return is_half(m, found, 1);
}

static bool joins_halves(match *m, const node *found)
{
    return found->attribute_count == 4 && found->attributes[1].integer == 1 &&
           found->attributes[2].integer == 0 && found->type.shape.rank < NN_MAX_RANK &&
           is_half_of(m, input_shape(found, 0), &found->type.shape) &&
           is_half_of(m, input_shape(found, 1), &found->type.shape);
}

#define HALF(test, x) EITHER(OP_IF(0, slice, test, x), OP_IF(0, output, test, OP(split, x)))

DEFINE(quarter_turn, OP_IF(INNER, assemble, joins_halves, OP(neg, HALF(is_back, ANY(X))),
                           HALF(is_front, ANY(X))));

static nn_tensor rotary(match *m)
{
    nn_shape pairs = node_named(m, INNER)->type.shape;
    pairs.sizes[pairs.rank - 1] = 2;
    pairs.sizes[pairs.rank++] = row_length(m) / 2;
    return turned_pairs(reshaped(precise_x(m), pairs), reshaped(tensor_named(m, Y), pairs),
                        reshaped(tensor_named(m, WEIGHT), pairs), pairs.rank - 2);
}

// ---- The same work in a cheaper order -----------------------------------------------------------

#define MAYBE_PERMUTED(x) EITHER(OP_IF(VIEW, permute, NULL, x), x)
#define MAYBE_CAST(x) EITHER(OP(cast, x), x)

// x [..., n] as VIEW, if there is one, would order it.
static nn_tensor viewed(const match *m, nn_tensor x, int64_t last_size)
{
    const node *view = node_named(m, VIEW);
    if (!view)
        return x;
    nn_axes order = {.count = view->attribute_count};
    for (int32_t axis = 0; axis < order.count; axis++)
        order.axes[axis] = (int32_t)view->attributes[axis].integer;
    nn_shape shape = shape_with_size(*input_shape(view, 0), order.count - 1, last_size);
    return nn_permute(nn_reshape(x, shape), order);
}

// No window may hold only padding, whose maximum the ReLU would change.
static bool has_no_empty_window(const match *m)
{
    const node *pool = node_named(m, INNER);
    bool holds = true;
    for (int32_t side = 0; side < 2; side++) {
        const nn_number *window = pool->attributes + side;
        int64_t padding = window[NN_WINDOW_PAD_TOP].integer;
        int64_t last = (pool->type.shape.sizes[1 + side] - 1) * window[NN_WINDOW_STRIDE_H].integer;
        holds = holds && window[NN_WINDOW_DILATION_H].integer == 1 &&
                padding < window[NN_WINDOW_SIZE_H].integer &&
                last - padding < input_shape(pool, 0)->sizes[1 + side];
    }
    return holds;
}

// After the pool, the ReLU and its gradient see a fraction of the elements.
static nn_tensor relu_after_pool(match *m)
{
    const node *pool = node_named(m, INNER);
    nn_tensor image = viewed(m, nn_cast(tensor_named(m, X), pool->type.dtype), -1);
    image = reshaped(image, *input_shape(pool, 0));
    nn_tensor outputs[2];
    add_node_with_results(m->nn, pool->op, pool->results, 2, &image, 1, pool->attributes,
                          pool->attribute_count, outputs);
    return nn_relu(outputs[0]);
}

// With few rows, as for characters, a batch holds each of them many times. Multiplying each row
// once then saves most of the product, and of both its gradients.
enum { LEAST_USES_OF_A_ROW = 4 };

static bool looks_up_few_rows(match *m, const node *found)
{
    (void)m;
    const nn_shape *table = input_shape(found, 0);
    return table->rank == 2 && found->attributes[0].integer == 0 &&
           found->type.shape.sizes[1] == table->sizes[1] &&
           found->type.shape.sizes[0] >= LEAST_USES_OF_A_ROW * table->sizes[0];
}

DEFINE(lookup, OP_IF(Y, gather, looks_up_few_rows, ANY(X), OP(broadcast, ANY(IDS))));
DEFINE(lookup_product,
       OP_IF(INNER, matmul, NULL, MAYBE_CAST(MAYBE_PERMUTED(&lookup)), ANY(WEIGHT)));
DEFINE(lookup_affine, EITHER(ADD(&lookup_product, OP_IF(0, broadcast, repeats_one_row, ANY(BIAS))),
                             &lookup_product));

static bool multiplies_its_rows(const match *m)
{
    const nn_shape *rows = &node_named(m, Y)->type.shape;
    const node *product = node_named(m, INNER);
    const node *view = node_named(m, VIEW);
    int32_t last = view ? view->attribute_count - 1 : 0;
    return shape_equal(input_shape(product, 0), rows) &&
           shape_equal(input_shape(node_named(m, Y), 1), rows) &&
           shape_equal(&node_named(m, IDS)->type.shape, &NN_SHAPE(rows->sizes[0], 1)) &&
           (!node_named(m, BIAS) || row_length(m) == product->type.shape.sizes[1]) &&
           (!view || (view->attributes[last].integer == last &&
                      view->type.shape.sizes[last] == rows->sizes[1]));
}

static nn_tensor lookup_after_product(match *m)
{
    nn_tensor weight = tensor_named(m, WEIGHT);
    nn_tensor table = multiplied(cast_like(tensor_named(m, X), weight), weight);
    if (node_named(m, BIAS))
        table = nn_add(table, row_named(m, BIAS));
    // The gradients of equal rows are summed in f32.
    return nn_embedding(upcast(table), nn_flatten(viewed(m, tensor_named(m, IDS), 1), 0, -1));
}

static bool adds_in_root_dtype(const match *m)
{
    const node *scatter = node_named(m, INNER);
    return scatter->attributes[1].integer && scatter->type.dtype == m->root->type.dtype;
}

// As for the gradient of an embedding that is also the output layer.
static nn_tensor scatter_onto_other(match *m)
{
    const node *scatter = node_named(m, INNER);
    nn_tensor other = nn_cast(tensor_named(m, Y), scatter->type.dtype);
    return scattered(reshaped(other, scatter->type.shape), (int32_t)scatter->attributes[0].integer,
                     tensor_named(m, IDS), tensor_named(m, X), true);
}

// Without padding, each element of a pool's gradient goes to exactly one pixel, so a sum over the
// pixels, as for a bias, can read the smaller tensor.
static bool sums_all_pixels(const match *m)
{
    const int64_t over_pixels = 1 << 1 | 1 << 2;
    const node *unpool = node_named(m, INNER);
    return m->root->attributes[0].integer == NN_REDUCE_SUM &&
           (m->root->attributes[1].integer & over_pixels) == over_pixels &&
           shape_equal(input_shape(m->root, 0), &unpool->type.shape) &&
           unpool->attributes[NN_WINDOW_PAD_TOP].integer == 0 &&
           unpool->attributes[NN_WINDOW_PAD_LEFT].integer == 0;
}

static nn_tensor sum_before_unpooling(match *m)
{
    return reduced(precise_x(m), NN_REDUCE_SUM, (uint32_t)m->root->attributes[1].integer);
}

// A GPU sums overlapping windows, as an average pool has, without a copy of each.
static bool sums_whole_windows(const match *m)
{
    const int64_t within_window = 1 << 3 | 1 << 4;
    const node *windows = node_named(m, INNER);
    return !m->nn->device.limits.host_memory && m->root->type.dtype == NN_F32 &&
           m->root->attributes[0].integer == NN_REDUCE_SUM &&
           m->root->attributes[1].integer == within_window &&
           shape_equal(input_shape(m->root, 0), &windows->type.shape) &&
           windows->attributes[NN_WINDOW_FILL].real == 0;
}

static nn_tensor convolution_with_ones(match *m)
{
    const node *windows = node_named(m, INNER);
    const int64_t *sizes = windows->type.shape.sizes; // N, OH, OW, KH, KW, C
    nn_number attributes[NN_WINDOW_FILL + 1];
    for (int32_t i = 0; i < COUNT_OF(attributes); i++)
        attributes[i] = i == NN_WINDOW_GROUPS ? integer(sizes[5]) : windows->attributes[i];
    tensor_type ones = {NN_F32, NN_SHAPE(sizes[5], 1, sizes[3], sizes[4])};
    nn_tensor inputs[] = {precise_x(m), constant_full(m->nn, ones, 1)};
    tensor_type sums = {NN_F32, NN_SHAPE(sizes[0], sizes[1], sizes[2], sizes[5])};
    return add_node(m->nn, &op_conv, sums, inputs, 2, attributes, COUNT_OF(attributes));
}

// ---- The table. The first row that matches is taken. --------------------------------------------

// ---- Fourier transforms -------------------------------------------------------------------------

static bool keeps_lowest_modes(const match *m)
{
    const node *slice = m->root;
    const node *shift = slice->input_count > 1 ? slice->inputs[1] : NULL;
    int32_t axis = (int32_t)slice->attributes[0].integer;
    const nn_shape *whole = input_shape(slice, 0);
    const nn_shape *modes = &node_named(m, INNER)->type.shape;
    return slice->attributes[1].integer == 0 && slice->attributes[2].integer == 1 &&
           (!shift || (shift->op == &op_scalar && shift->attributes[0].integer == 0)) &&
           sizes_product(whole, 0, axis) == modes->sizes[0] &&
           whole->sizes[axis] == modes->sizes[1];
}

// The other modes are then never stored, and neither are the zeros of their gradient.
static nn_tensor only_lowest_modes(match *m)
{
    const node *all = node_named(m, INNER);
    tensor_type type = all->type;
    type.shape.sizes[1] = m->root->type.shape.sizes[m->root->attributes[0].integer];
    nn_tensor x = reshaped(nn_cast(tensor_named(m, X), type.dtype), *input_shape(all, 0));
    return unary_node(&op_rfft, type, x, all->attributes, all->attribute_count);
}

const rewrite rewrites[] = {
    {GATED(OP(erf, PRODUCT(M_SQRT1_2, ANY(X)))), .replacement = gelu},
    {GATED(OP(tanh, &cubic)), .replacement = gelu_tanh},
    {MUL(OP(sigmoid, ANY(X)), ANY(X)), .replacement = silu},
    {DIV(&powers, SPREAD(ROW_SUM(&powers))), .replacement = softmax},
    {EITHER(ADD(MAYBE_WEIGHTED(&standardised), IN_EACH_ROW(BIAS)), MAYBE_WEIGHTED(&standardised)),
     is_norm, .replacement = layer_norm},
    {MAYBE_WEIGHTED(&over_rms), is_norm, .replacement = rms_norm},
    {&spelled_attention, is_attention, .replacement = as_attention},
    {ADD(MUL(&quarter_turn, ANY(WEIGHT)), MUL(ANY(X), ANY(Y))), .replacement = rotary},
    {OP(output, OP_IF(INNER, max_pool, NULL, MAYBE_PERMUTED(OP(relu, ANY(X))))),
     has_no_empty_window, .replacement = relu_after_pool},
    {MAYBE_CAST(&lookup_affine), multiplies_its_rows, .replacement = lookup_after_product},
    {ADD(OP_IF(INNER, scatter, NULL, ANY(X), ANY(IDS), NUMBER(0)), ANY(Y)), adds_in_root_dtype,
     .replacement = scatter_onto_other, .in_gradients = true},
    {OP(reduce, OP_IF(INNER, max_pool_grad, NULL, ANY(X))), sums_all_pixels,
     .replacement = sum_before_unpooling, .in_gradients = true},
    {OP(reduce, OP_IF(INNER, unfold, NULL, ANY(X))), sums_whole_windows,
     .replacement = convolution_with_ones},
    {&deep_plus_thin, is_pair, .replacement = as_pair, .in_gradients = true},
    {OP(slice, OP_IF(INNER, rfft, NULL, ANY(X))), keeps_lowest_modes,
     .replacement = only_lowest_modes},
    {&odd_product, .replacement = padded_product},
    {&padded_plus_bias, .replacement = bias_before_unpadding},
    {&loss_of_padded, has_the_slices_rows, .replacement = loss_before_unpadding},
};

const int32_t rewrite_count = COUNT_OF(rewrites);
_Static_assert(COUNT_OF(rewrites) <= MAX_REWRITES, "raise MAX_REWRITES");
