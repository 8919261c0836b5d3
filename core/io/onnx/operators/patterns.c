// Recognising layer norm, GELU and attention where a model spells them out.
//
// A pattern is matched backwards from its last node, with the shapes and constants of this call.
// The nodes before that one have added their ops already, but nothing computes what nothing uses.
#include "onnx/operators/operators.h"

// ---- Matching -----------------------------------------------------------------------------------

// The slot that a value first appears in: before any node that only handed it on.
static int32_t origin(const use *u, int32_t slot_number)
{
    for (const step *maker;
         (maker = open_producer(u, slot_number)) && step_input(maker, 0) != ABSENT;) {
        nn_tensor made = u->values[slot_number].tensor;
        nn_tensor read = u->values[maker->inputs[0]].tensor;
        if (!made.context || !read.context || !nn_is_same(made, read))
            break;
        slot_number = maker->inputs[0];
    }
    return slot_number;
}

// The node that makes a slot's value, if it is of this type.
static const step *made_by(const use *u, int32_t slot_number, const char *op_type)
{
    const step *maker = open_producer(u, origin(u, slot_number));
    return step_is(maker, op_type) ? maker : NULL;
}

static bool are_same(const use *u, int32_t a, int32_t b)
{
    return a != ABSENT && origin(u, a) == origin(u, b);
}

// A constant of one element that adds no axes to a vector. Else NaN.
static double number_at(const use *u, int32_t slot_number)
{
    const known *host = slot_number == ABSENT ? NULL : u->values[slot_number].host;
    return host && host->count == 1 && host->shape.rank <= 1 ? real_item(host, 0) : NAN;
}

static bool is_near(double value, double wanted)
{
    return !isnan(value) && fabs(value - wanted) <= 2e-7 * fabs(wanted);
}

// Of a node that commutes: the input beside a constant, which goes to `constant`. Else ABSENT.
static int32_t beside_number(const use *u, const step *node, double *constant)
{
    for (int32_t side = 1; node && side >= 0; side--) {
        *constant = number_at(u, node->inputs[side]);
        if (isfinite(*constant))
            return node->inputs[!side];
    }
    return ABSENT;
}

static use use_of(const use *u, const step *other)
{
    use moved = *u;
    moved.step = other;
    return moved;
}

// A value as a constant times a few others, however the products are bracketed.
enum { MOST_FACTORS = 3, DEEPEST_PRODUCT = 4 };

typedef struct product {
    double scale;
    int32_t count; // may be above MOST_FACTORS
    int32_t factors[MOST_FACTORS];
} product;

// Multiplications of two tensors are opened only if `whole`; the slot `kept` never is.
static void collect(const use *u, int32_t slot_number, bool whole, int32_t kept, int32_t depth,
                    product *found)
{
    bool may_open = depth < DEEPEST_PRODUCT && !are_same(u, kept, slot_number);
    const step *times = may_open ? made_by(u, slot_number, "Mul") : NULL;
    const step *over = may_open ? made_by(u, slot_number, "Div") : NULL;
    double constant = NAN;
    int32_t scaled = beside_number(u, times, &constant);
    if (scaled != ABSENT) {
        found->scale *= constant;
        collect(u, scaled, whole, kept, depth + 1, found);
    } else if (over && isnormal(number_at(u, over->inputs[1]))) {
        found->scale /= number_at(u, over->inputs[1]);
        collect(u, over->inputs[0], whole, kept, depth + 1, found);
    } else if (times && whole) {
        collect(u, times->inputs[0], whole, kept, depth + 1, found);
        collect(u, times->inputs[1], whole, kept, depth + 1, found);
    } else if (found->count++ < MOST_FACTORS) {
        found->factors[found->count - 1] = slot_number;
    }
}

static product product_at(const use *u, int32_t slot_number, bool whole, int32_t kept)
{
    product found = {.scale = 1};
    collect(u, slot_number, whole, kept, 0, &found);
    return found;
}

// Whether a slot holds scale * x^exponent.
static bool is_power_of(const use *u, int32_t slot_number, int32_t x, int32_t exponent,
                        double scale)
{
    product found = product_at(u, slot_number, true, x);
    if (found.count > MOST_FACTORS || !is_near(found.scale, scale))
        return false;
    double total = 0;
    for (int32_t i = 0; i < found.count; i++) {
        const step *power = made_by(u, found.factors[i], "Pow");
        total += are_same(u, found.factors[i], x)       ? 1
                 : are_same(u, step_input(power, 0), x) ? number_at(u, power->inputs[1])
                                                        : NAN;
    }
    return total == exponent;
}

// ---- GELU ---------------------------------------------------------------------------------------

// Whether a slot holds sqrt(2 / pi) * (x + 0.044715 x^3).
static bool is_gelu_cubic(const use *u, int32_t slot_number, int32_t x)
{
    product outer = product_at(u, slot_number, false, x);
    const step *sum = made_by(u, outer.factors[0], "Add");
    if (!sum || !is_near(outer.scale, M_2_SQRTPI * M_SQRT1_2))
        return false;
    int32_t side = are_same(u, sum->inputs[1], x);
    return are_same(u, sum->inputs[side], x) && is_power_of(u, sum->inputs[!side], x, 3, 0.044715);
}

// 0.5 * x * (1 + erf(x / sqrt(2))), or the same with tanh of the cubic.
static nn_tensor recognise_gelu(const use *u)
{
    product found = {.scale = 1};
    for (int32_t side = 0; side < 2; side++) {
        double constant = number_at(u, u->step->inputs[side]);
        if (isnan(constant))
            collect(u, u->step->inputs[side], true, ABSENT, DEEPEST_PRODUCT - 1, &found);
        else
            found.scale *= constant;
    }
    for (int32_t side = 0; side < 2 && found.count == 2 && found.scale == 0.5; side++) {
        int32_t x = found.factors[side];
        double one = NAN;
        int32_t gate = beside_number(u, made_by(u, found.factors[!side], "Add"), &one);
        const step *exact = made_by(u, gate, "Erf");
        const step *approximate = made_by(u, gate, "Tanh");
        if (one != 1 || shape_at(u, x).rank == 0)
            continue;
        if (exact && is_power_of(u, exact->inputs[0], x, 1, M_SQRT1_2))
            return nn_gelu(tensor_at(u, x));
        if (approximate && is_gelu_cubic(u, approximate->inputs[0], x))
            return nn_gelu_tanh(tensor_at(u, x));
    }
    return NN_NO_TENSOR;
}

// ---- Layer norm ---------------------------------------------------------------------------------

typedef struct norm {
    int32_t x;
    int32_t axis_count;
    double epsilon;
    bool is_centred;
    int32_t weight; // or ABSENT
} norm;

// The number of last axes that a ReduceMean covers and keeps. 0 for any other node.
static int32_t last_axes_of_mean(const use *u, const step *mean)
{
    if (!mean)
        return 0;
    use other = use_of(u, mean);
    int32_t rank = input_shape(&other, 0).rank;
    nn_axes axes = axes_within(u, integer_list(&other, "axes", 1), rank);
    for (int32_t i = 0; i < axes.count; i++)
        if (axes.axes[i] < rank - axes.count)
            return 0;
    return integer_attribute(&other, "keepdims", 1) ? axes.count : 0;
}

// d / sqrt(mean(d^2) + epsilon), where d is x, or x - mean(x).
static bool match_standardising(const use *u, int32_t deviation, int32_t divisor, norm *found)
{
    const step *root = made_by(u, divisor, "Sqrt");
    int32_t variance = beside_number(u, made_by(u, step_input(root, 0), "Add"), &found->epsilon);
    const step *mean_square = made_by(u, variance, "ReduceMean");
    found->axis_count = last_axes_of_mean(u, mean_square);
    if (found->axis_count == 0 || found->epsilon < 0 ||
        !is_power_of(u, mean_square->inputs[0], deviation, 2, 1))
        return false;
    const step *difference = made_by(u, deviation, "Sub");
    const step *mean = made_by(u, step_input(difference, 1), "ReduceMean");
    found->is_centred = mean && are_same(u, mean->inputs[0], difference->inputs[0]) &&
                        last_axes_of_mean(u, mean) == found->axis_count;
    found->x = found->is_centred ? difference->inputs[0] : deviation;
    found->weight = ABSENT;
    return nn_dtype_is_float(nn_dtype_of(tensor_at(u, found->x)));
}

static bool match_unit_norm(const use *u, const step *last, norm *found)
{
    if (step_is(last, "Div"))
        return match_standardising(u, last->inputs[0], last->inputs[1], found);
    for (int32_t side = 0; side < 2 && step_is(last, "Mul"); side++) {
        const step *quotient = made_by(u, last->inputs[side], "Div");
        int32_t divisor = quotient && number_at(u, quotient->inputs[0]) == 1
                              ? quotient->inputs[1]
                              : step_input(made_by(u, last->inputs[side], "Reciprocal"), 0);
        if (match_standardising(u, last->inputs[!side], divisor, found))
            return true;
    }
    return false;
}

static bool fits_rows(const use *u, const norm *found, int32_t slot_number)
{
    nn_shape shape = shape_at(u, found->x);
    return shapes_equal(shape_at(u, slot_number),
                        sizes_from(shape, shape.rank - found->axis_count));
}

static bool match_weighted_norm(const use *u, const step *last, norm *found)
{
    for (int32_t side = 0; side < 2 && step_is(last, "Mul"); side++) {
        const step *unit = open_producer(u, origin(u, last->inputs[side]));
        if (match_unit_norm(u, unit, found) && fits_rows(u, found, last->inputs[!side])) {
            found->weight = last->inputs[!side];
            return true;
        }
    }
    return match_unit_norm(u, last, found);
}

static nn_tensor recognise_norm(const use *u)
{
    norm found;
    int32_t bias = ABSENT;
    for (int32_t side = 0; side < 2 && bias == ABSENT && step_is(u->step, "Add"); side++) {
        const step *scaled = open_producer(u, origin(u, u->step->inputs[side]));
        if (match_weighted_norm(u, scaled, &found) && found.is_centred &&
            fits_rows(u, &found, u->step->inputs[!side]))
            bias = u->step->inputs[!side];
    }
    if (bias == ABSENT && !match_weighted_norm(u, u->step, &found))
        return NN_NO_TENSOR;
    nn_tensor x = tensor_at(u, found.x);
    if (!found.is_centred)
        return nn_rms_norm(x, found.axis_count, tensor_at(u, found.weight), found.epsilon);
    return nn_layer_norm(x, found.axis_count, tensor_at(u, found.weight), tensor_at(u, bias),
                         found.epsilon);
}

// ---- Attention ----------------------------------------------------------------------------------

// The scores before a softmax over the last axis. It may be followed by a Where that zeroes its
// NaNs, which are the rows that see no key: nn_attention gives zeros for those anyway.
static int32_t scores_behind(const use *u, int32_t weights)
{
    const step *guard = made_by(u, weights, "Where");
    if (guard && number_at(u, guard->inputs[1]) == 0 &&
        are_same(u, step_input(made_by(u, guard->inputs[0], "IsNaN"), 0), guard->inputs[2]))
        weights = guard->inputs[2];
    const step *softmax = made_by(u, weights, "Softmax");
    if (!softmax)
        return ABSENT;
    use other = use_of(u, softmax);
    int64_t axis = integer_attribute(&other, "axis", u->model->opset < 13 ? 1 : -1);
    return axis == -1 || axis == input_shape(&other, 0).rank - 1 ? softmax->inputs[0] : ABSENT;
}

static bool have_one_batch(nn_shape a, nn_shape b)
{
    a.rank -= 2;
    b.rank -= 2;
    return a.rank >= 0 && shapes_equal(a, b);
}

// softmax(scale * q k + mask) v, where parts of the scale may be on q and on k.
static nn_tensor attention_with(const use *u, int32_t products, int32_t mask)
{
    product scores = product_at(u, products, false, ABSENT);
    const step *matmul = made_by(u, scores.factors[0], "MatMul");
    if (!matmul)
        return NN_NO_TENSOR;
    product q = product_at(u, matmul->inputs[0], false, ABSENT);
    product k = product_at(u, matmul->inputs[1], false, ABSENT);
    nn_shape shape = shape_at(u, q.factors[0]);
    nn_shape masked = shape_at(u, products);
    if (!have_one_batch(shape, shape_at(u, k.factors[0])) ||
        !have_one_batch(shape, input_shape(u, 1)) ||
        !broadcast_shapes(&masked, shape_at(u, mask)) ||
        !shapes_equal(masked, shape_at(u, products)))
        return NN_NO_TENSOR;
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.scale = scores.scale * q.scale * k.scale;
    options.mask = tensor_at(u, mask);
    nn_tensor keys = nn_transpose(tensor_at(u, k.factors[0]), -2, -1);
    return nn_attention(tensor_at(u, q.factors[0]), keys, operand(u, 1), &options);
}

static nn_tensor recognise_attention(const use *u)
{
    int32_t scores = scores_behind(u, u->step->inputs[0]);
    if (scores == ABSENT)
        return NN_NO_TENSOR;
    const step *sum = made_by(u, scores, "Add");
    if (!sum)
        return attention_with(u, scores, ABSENT);
    nn_tensor y = attention_with(u, sum->inputs[0], sum->inputs[1]);
    return y.context ? y : attention_with(u, sum->inputs[1], sum->inputs[0]);
}

nn_tensor recognise(const use *u)
{
    if (step_is(u->step, "MatMul"))
        return recognise_attention(u);
    nn_tensor y = step_is(u->step, "Mul") ? recognise_gelu(u) : NN_NO_TENSOR;
    return y.context ? y : recognise_norm(u);
}
