// Arithmetic on shapes, done on the host, so that no node has to wait for the device to learn one.
//
// Each function gives NULL for what it does not take, malformed nodes included: the node then runs
// as an ordinary one, which says what is wrong.
#include "onnx/operators/operators.h"

static const known *host_input(const use *u, int32_t index)
{
    return has_input(u, index) ? u->values[u->step->inputs[index]].host : NULL;
}

// bf16 and f16 are left to the device, which knows how to round them.
static known *result_like(const use *u, nn_dtype dtype, nn_shape shape)
{
    size_t count = 0;
    bool may_steer = u->declared > 1 || (u->model->graph_count > 1 && shape.rank == 1);
    size_t most = may_steer && dtype == NN_I64 ? MAX_KNOWN_INDICES : MAX_KNOWN;
    bool rounds = nn_dtype_is_float(dtype) && nn_dtype_size(dtype) < sizeof(float);
    bool takes = !rounds && shape_bytes(shape, 1, &count) && count <= most;
    return takes && !nn_failed(u->nn) ? known_create(u->memory, dtype, shape) : NULL;
}

static void store_real(known *self, int64_t index, double real)
{
    self->items[index].real = self->dtype == NN_F32 ? (float)real : real;
}

static void store_integer(known *self, int64_t index, int64_t integer)
{
    self->items[index].integer = nn_dtype_wrap(self->dtype, integer);
}

// ---- Moving elements ----------------------------------------------------------------------------

typedef struct strides {
    int64_t of[NN_MAX_RANK];
} strides;

// Of a dense tensor that is broadcast to this rank.
static strides strides_of(nn_shape shape, int32_t rank)
{
    strides result = {{0}};
    for (int32_t axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] != 1)
            result.of[rank - shape.rank + axis] = sizes_product(&shape, axis + 1, shape.rank);
    return result;
}

static int64_t offset_of(int64_t index, nn_shape shape, const strides *steps)
{
    int64_t offset = 0;
    for (int32_t axis = shape.rank - 1; axis >= 0; axis--) {
        offset += index % shape.sizes[axis] * steps->of[axis];
        index /= shape.sizes[axis];
    }
    return offset;
}

static const known *viewed(const use *u, const known *x, nn_shape shape, int64_t first,
                           strides steps)
{
    known *y = result_like(u, x->dtype, shape);
    for (int64_t i = 0; y && i < y->count; i++)
        y->items[i] = x->items[first + offset_of(i, shape, &steps)];
    return y;
}

static const known *fold_identity(const use *u)
{
    return host_input(u, 0);
}

static const known *fold_reshape(const use *u)
{
    nn_shape shape = reshaped_by(u);
    return viewed(u, host_input(u, 0), shape, 0, strides_of(shape, shape.rank));
}

static const known *fold_expand(const use *u)
{
    const known *x = host_input(u, 0);
    nn_shape shape = expanded_by(u);
    return nn_failed(u->nn) ? NULL : viewed(u, x, shape, 0, strides_of(x->shape, shape.rank));
}

static const known *fold_transpose(const use *u)
{
    const known *x = host_input(u, 0);
    nn_axes order = permutation_of(u);
    strides own = strides_of(x->shape, x->shape.rank);
    strides moved = {{0}};
    nn_shape shape = {.rank = order.count};
    for (int32_t axis = 0; axis < order.count; axis++) {
        shape.sizes[axis] = x->shape.sizes[order.axes[axis]];
        moved.of[axis] = own.of[order.axes[axis]];
    }
    return viewed(u, x, shape, 0, moved);
}

static const known *fold_slice(const use *u)
{
    const known *x = host_input(u, 0);
    slicing cut = slicing_of(u);
    strides steps = strides_of(x->shape, x->shape.rank);
    int64_t first = 0;
    for (int32_t axis = 0; axis < cut.shape.rank; axis++) {
        first += cut.start[axis] * steps.of[axis];
        steps.of[axis] *= cut.step[axis];
    }
    return viewed(u, x, cut.shape, first, steps);
}

static const known *fold_gather(const use *u)
{
    const known *x = host_input(u, 0);
    const known *indices = host_input(u, 1);
    if (x->shape.rank != 1 || nn_dtype_is_float(indices->dtype) ||
        integer_attribute(u, "axis", 0) != 0)
        return NULL;
    known *y = result_like(u, x->dtype, indices->shape);
    for (int64_t i = 0; y && i < y->count; i++) {
        int64_t index = indices->items[i].integer;
        if (index < -x->count || index >= x->count)
            return NULL;
        y->items[i] = x->items[index < 0 ? index + x->count : index];
    }
    return y;
}

const known *joined_on_host(const use *u, const value *parts, int32_t part_count)
{
    int64_t axis = integer_attribute(u, "axis", 1);
    int64_t count = 0;
    for (const value *part = parts; part < parts + part_count; part++) {
        if (!part->host || part->host->shape.rank != 1 || part->host->dtype != parts->host->dtype)
            return NULL;
        count += part->host->count;
    }
    bool fits = part_count > 0 && (axis == 0 || axis == -1);
    known *y = fits ? result_like(u, parts->host->dtype, NN_SHAPE(count)) : NULL;
    for (int32_t i = part_count - 1; y && i >= 0; i--) {
        const known *part = parts[i].host;
        count -= part->count;
        memcpy(y->items + count, part->items, (size_t)part->count * sizeof(nn_number));
    }
    return y;
}

static const known *fold_concat(const use *u)
{
    value *parts = region_allocate(u->memory, (size_t)u->step->input_count, sizeof *parts);
    for (int32_t i = 0; parts && i < u->step->input_count; i++)
        parts[i].host = host_input(u, i);
    return parts ? joined_on_host(u, parts, u->step->input_count) : NULL;
}

// ---- Making elements ----------------------------------------------------------------------------

static int64_t clamped_axis(int64_t axis, int32_t rank)
{
    return clamp_integer(axis < 0 ? axis + rank : axis, 0, rank);
}

static const known *fold_shape(const use *u)
{
    nn_shape shape = input_shape(u, 0);
    int64_t start = clamped_axis(integer_attribute(u, "start", 0), shape.rank);
    int64_t end = clamped_axis(integer_attribute(u, "end", shape.rank), shape.rank);
    known *y = result_like(u, NN_I64, NN_SHAPE(end > start ? end - start : 0));
    for (int64_t i = 0; y && i < y->count; i++)
        y->items[i].integer = shape.sizes[start + i];
    return y;
}

static const known *fold_size(const use *u)
{
    known *y = result_like(u, NN_I64, NN_SCALAR_SHAPE);
    if (y)
        y->items[0].integer = shape_elements(input_shape(u, 0));
    return y;
}

static const known *fold_constant_of_shape(const use *u)
{
    const Onnx__AttributeProto *fill = find_attribute(u->step->node, "value");
    nn_array array;
    if (!fill || !fill->t || !settle_tensor(&u->model->to, u->memory, fill->t, NULL, &array) ||
        shape_elements(array.shape) != 1)
        return NULL;
    const known *one = known_of_array(u->memory, &array);
    return one ? viewed(u, one, shape_from(u, integer_list(u, NULL, 0)), 0, (strides){{0}}) : NULL;
}

static const known *fold_range(const use *u)
{
    nn_dtype dtype = host_input(u, 0)->dtype;
    known *y = nn_dtype_is_float(dtype) ? NULL : result_like(u, dtype, NN_SHAPE(range_length(u)));
    for (int64_t i = 0; y && i < y->count; i++)
        store_integer(y, i,
                      (int64_t)((uint64_t)integer_input(u, 0, 0) +
                                (uint64_t)i * (uint64_t)integer_input(u, 2, 0)));
    return y;
}

// ---- Arithmetic ---------------------------------------------------------------------------------

static const known *converted(const use *u, const known *x, nn_dtype dtype)
{
    known *y = result_like(u, dtype, x->shape);
    for (int64_t i = 0; y && i < y->count; i++) {
        if (nn_dtype_is_float(dtype))
            store_real(y, i, real_item(x, i));
        else
            store_integer(y, i, dtype == NN_BOOL ? real_item(x, i) != 0 : integer_item(x, i));
    }
    return y;
}

static const known *fold_cast(const use *u)
{
    return has_attribute(u, "to") ? converted(u, host_input(u, 0), dtype_attribute(u, "to", NN_F32))
                                  : NULL;
}

static const known *fold_cast_like(const use *u)
{
    const known *like = host_input(u, 1);
    return converted(u, host_input(u, 0), like ? like->dtype : nn_dtype_of(operand(u, 1)));
}

static const known *fold_product(const use *u)
{
    const known *x = host_input(u, 0);
    if (x->shape.rank != 1 || x->dtype != NN_I64 || has_attribute(u, "noop_with_empty_axes") ||
        axes_within(u, integer_list(u, "axes", 1), 1).count > 1)
        return NULL;
    known *y =
        result_like(u, NN_I64, integer_attribute(u, "keepdims", 1) ? NN_SHAPE(1) : NN_SCALAR_SHAPE);
    uint64_t product = 1;
    for (int64_t i = 0; i < x->count; i++)
        product *= (uint64_t)x->items[i].integer;
    if (y)
        y->items[0].integer = (int64_t)product;
    return y;
}

// The operators that fold_map takes. Those from EQUAL on give bool.
static const char *const map_names[] = {"Add",
                                        "Sub",
                                        "Mul",
                                        "Div",
                                        "Mod",
                                        "Min",
                                        "Max",
                                        "Pow",
                                        "Neg",
                                        "Abs",
                                        "Sqrt",
                                        "Floor",
                                        "Ceil",
                                        "Reciprocal",
                                        "Equal",
                                        "Less",
                                        "Greater",
                                        "LessOrEqual",
                                        "GreaterOrEqual",
                                        "And",
                                        "Or",
                                        "Not"};
enum {
    ADD,
    SUB,
    MUL,
    DIV,
    MOD,
    MIN,
    MAX,
    POW,
    NEG,
    ABS,
    SQRT,
    FLOOR,
    CEIL,
    RECIPROCAL,
    EQUAL,
    LESS,
    GREATER,
    AT_MOST,
    AT_LEAST,
    AND,
    OR,
    NOT
};

static bool apply_to_integers(int32_t kind, int64_t a, int64_t b, int64_t *result)
{
    if (kind == DIV || kind == MOD) {
        if (b <= 0 || (kind == MOD && a < 0)) // the two kinds of remainder agree on the rest
            return false;
        *result = kind == DIV ? a / b : a % b;
        return true;
    }
    uint64_t x = (uint64_t)a;
    uint64_t y = (uint64_t)b;
    const uint64_t results[] = {[ADD] = x + y,
                                [SUB] = x - y,
                                [MUL] = x * y,
                                [MIN] = a < b ? x : y,
                                [MAX] = a < b ? y : x,
                                [NEG] = -x,
                                [ABS] = a < 0 ? -x : x,
                                [EQUAL] = a == b,
                                [LESS] = a<b, [GREATER] = a> b,
                                [AT_MOST] = a <= b,
                                [AT_LEAST] = a >= b,
                                [AND] = a && b,
                                [OR] = a || b,
                                [NOT] = !a};
    *result = (int64_t)results[kind];
    return kind != POW && (kind < SQRT || kind >= EQUAL);
}

// Only where no floating-point exception can arise, which a host program may trap.
static bool apply_to_reals(int32_t kind, double a, double b, double *result)
{
    const double limit = 1e15;
    if (!isfinite(a) || !isfinite(b) || fabs(a) > limit || fabs(b) > limit || kind == MOD ||
        kind >= EQUAL)
        return false;
    if ((kind == DIV || kind == RECIPROCAL) && fabs(b) < 1 / limit)
        return false;
    if ((kind == SQRT || kind == POW) && (a < 1 / limit || (kind == POW && fabs(b) > 2)))
        return false;
    const double results[] = {
        [ADD] = a + b, [SUB] = a - b,   [MUL] = a * b,      [MIN] = fmin(a, b), [MAX] = fmax(a, b),
        [NEG] = -a,    [ABS] = fabs(a), [FLOOR] = floor(a), [CEIL] = ceil(a)};
    *result = kind == DIV          ? a / b
              : kind == RECIPROCAL ? 1 / a
              : kind == SQRT       ? sqrt(a)
              : kind == POW        ? pow(a, b)
                                   : results[kind];
    return true;
}

static const known *fold_map(const use *u, int32_t kind)
{
    const known *a = host_input(u, 0);
    const known *b = host_input(u, u->step->input_count - 1);
    nn_shape shape = a->shape;
    if (u->step->input_count > 2 || a->dtype != b->dtype || !shape_broadcast(&shape, &b->shape))
        return NULL;
    known *y = result_like(u, kind >= EQUAL ? NN_BOOL : a->dtype, shape);
    strides of_a = strides_of(a->shape, shape.rank);
    strides of_b = strides_of(b->shape, shape.rank);
    for (int64_t i = 0; y && i < y->count; i++) {
        nn_number left = a->items[offset_of(i, shape, &of_a)];
        nn_number right = b->items[offset_of(i, shape, &of_b)];
        nn_number result;
        if (nn_dtype_is_float(a->dtype) &&
            apply_to_reals(kind, left.real, right.real, &result.real))
            store_real(y, i, result.real);
        else if (!nn_dtype_is_float(a->dtype) &&
                 apply_to_integers(kind, left.integer, right.integer, &result.integer))
            store_integer(y, i, result.integer);
        else
            return NULL;
    }
    return y;
}

static const known *fold_where(const use *u)
{
    const known *parts[] = {host_input(u, 0), host_input(u, 1), host_input(u, 2)};
    if (!parts[0] || !parts[1] || !parts[2])
        return NULL;
    nn_shape shape = parts[0]->shape;
    if (parts[0]->dtype != NN_BOOL || parts[1]->dtype != parts[2]->dtype ||
        !shape_broadcast(&shape, &parts[1]->shape) || !shape_broadcast(&shape, &parts[2]->shape))
        return NULL;
    known *y = result_like(u, parts[1]->dtype, shape);
    for (int64_t i = 0; y && i < y->count; i++) {
        nn_number items[3];
        for (int32_t k = 0; k < 3; k++) {
            strides steps = strides_of(parts[k]->shape, shape.rank);
            items[k] = parts[k]->items[offset_of(i, shape, &steps)];
        }
        y->items[i] = items[items[0].integer ? 1 : 2];
    }
    return y;
}

const known *fold(const use *u)
{
    static const struct {
        const char *name;
        const known *(*fold)(const use *u);
    } folders[] = {{"Identity", fold_identity},
                   {"Reshape", fold_reshape},
                   {"Flatten", fold_reshape},
                   {"Squeeze", fold_reshape},
                   {"Unsqueeze", fold_reshape},
                   {"Expand", fold_expand},
                   {"Transpose", fold_transpose},
                   {"Slice", fold_slice},
                   {"Gather", fold_gather},
                   {"Concat", fold_concat},
                   {"ConstantOfShape", fold_constant_of_shape},
                   {"Range", fold_range},
                   {"Cast", fold_cast},
                   {"ReduceProd", fold_product},
                   {"Where", fold_where}};
    if (step_is(u->step, "Shape"))
        return fold_shape(u);
    if (step_is(u->step, "Size"))
        return fold_size(u);
    if (small_output(u) || small_input(u, 0))
        return NULL;
    if (step_is(u->step, "CastLike") && host_input(u, 0))
        return fold_cast_like(u);
    for (int32_t i = 0; i < u->step->input_count; i++)
        if (has_input(u, i) && !host_input(u, i))
            return NULL;
    for (int32_t i = 0; i < COUNT_OF(folders); i++)
        if (step_is(u->step, folders[i].name))
            return folders[i].fold(u);
    for (int32_t kind = 0; kind < COUNT_OF(map_names); kind++)
        if (step_is(u->step, map_names[kind]))
            return fold_map(u, kind);
    return NULL;
}
