// Growing a random graph, one step at a time.
#include "plans/random_graph.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ELEMENTS = 30000, MAX_GRAPH_RANK = 5, MAX_EXACT = 4096, MAX_INEXACT = 64 };

#define PICK(...)                                                                                  \
    (((const char *const[]){                                                                       \
        __VA_ARGS__})[random_below(COUNT(((const char *const[]){__VA_ARGS__})))])

// ---- Values -------------------------------------------------------------------------------------

call call_of(const graph *self, const step *item, int round, nn_context *nn)
{
    call result = {item->row->name, item->options[round], NN_F32, nn,
                   item->row->data, item->operand_count};
    for (int i = 0; i < item->operand_count; i++)
        result.operands[i] = self->steps[item->operands[i]].value;
    return result;
}

static bool stays_tame(const step *item, array y)
{
    bool rounds = !strcmp(item->row->name, "cast");
    double limit = !item->exact                          ? MAX_INEXACT
                   : is_narrow_float(y.dtype) && !rounds ? 256
                                                         : MAX_EXACT;
    for (int64_t i = 0; i < y.count; i++)
        if (!(fabs(y.values[i]) <= limit) || (y.magnitudes && y.magnitudes[i] > limit))
            return false;
    return y.count <= MAX_ELEMENTS && y.shape.rank <= MAX_GRAPH_RANK &&
           (item->exact || !is_narrow_float(y.dtype));
}

static bool is_listed(const char *name, const char *list)
{
    char word[64];
    snprintf(word, sizeof word, " %s ", name);
    return strstr(list, word) != NULL;
}

static const char kinked[] = " max min maximum minimum relu abs max_pool2d sort ";

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Whether the operands' elements are all further from each other, and from 0, than rounding goes.
static bool is_clear_of_kinks(const graph *self, const step *item, const call *call)
{
    double *values = scratch((size_t)(1 + call->count * MAX_ELEMENTS) * sizeof *values);
    size_t count = 1;
    for (const array *x = call->operands; x < call->operands + call->count; count += x++->count)
        memcpy(values + count, x->values, (size_t)x->count * sizeof *values);
    qsort(values, count, sizeof *values, ascending);
    double margin = 2 * step_tolerance(self, item);
    for (size_t i = 1; i < count; i++)
        if (values[i] - values[i - 1] <= margin)
            return false;
    return true;
}

double step_tolerance(const graph *self, const step *item)
{
    double largest = 0;
    for (const step *earlier = self->steps; !item->exact && earlier <= item; earlier++)
        largest = fmax(largest, largest_size(earlier->value));
    return GRAPH_ROUNDINGS * epsilon_of(NN_F32) * largest;
}

bool compute_step(graph *self, step *item, int round)
{
    if (item->kind == ASSIGN)
        self->steps[item->operands[0]].value = self->steps[item->operands[1]].value;
    if (item->kind == INPUT) {
        item->value =
            random_array(item->exact ? NN_I32 : NN_F32, item->value.shape, item->low, item->high);
        item->value.dtype = item->dtype;
    }
    if (item->kind != OP)
        return true;
    call call = call_of(self, item, round, NULL);
    array y = item->row->reference(&call, call.operands);
    item->value = copy_of(y);
    for (int64_t i = 0; item->exact && i < y.count; i++)
        item->value.values[i] = round_to(y.dtype, y.values[i]);
    return stays_tame(item, y) && (item->exact || !is_listed(item->row->name, kinked) ||
                                   is_clear_of_kinks(self, item, &call));
}

// ---- Adding steps: each function returns the new step's number, or -1 ---------------------------

static int random_axis(array x)
{
    return (int)random_below(x.shape.rank);
}

static int64_t random_size(const graph *self)
{
    return random_below(8) ? self->sizes[random_below(COUNT(self->sizes))] : 1;
}

static nn_dtype random_dtype(const graph *self)
{
    nn_dtype dtype = (nn_dtype)random_below(NN_DTYPE_COUNT);
    return self->dtypes >> dtype & 1 && random_below(2) ? dtype : NN_F32;
}

static int add_ranged_input(graph *self, nn_dtype dtype, nn_shape shape, double low, double high)
{
    step *item = &self->steps[self->count];
    *item = (step){INPUT, .dtype = dtype, .low = low, .high = high, .value.shape = shape};
    item->exact = !(self->rounded && dtype == NN_F32);
    if (shape_count(shape) > MAX_ELEMENTS)
        return -1;
    compute_step(self, item, 0);
    return self->count++;
}

static int add_input(graph *self, nn_dtype dtype, nn_shape shape)
{
    int number = add_ranged_input(self, dtype, shape, nn_dtype_lowest(dtype) == 0 ? 0 : -3,
                                  dtype == NN_BOOL ? 2 : 4);
    if (number >= 0 && random_below(3) == 0) {
        self->steps[number].kind = VARIABLE;
        self->steps[number].first_value = self->steps[number].value;
    }
    return number;
}

// The operands end at the first -2.
#define OPERANDS(...) ((const int[]){__VA_ARGS__, -2})
#define NO_OPERANDS ((const int[]){-2})

static FORMAT(4, 5) int add_op(graph *self, const char *name, const int *operands,
                               const char *format, ...)
{
    static const char inexact[] = " tanh sigmoid gelu sin mean softmax log_softmax logsumexp "
                                  "rms_norm cross_entropy avg_pool2d attention ";
    static const char smooth[] =
        " add sub mul neg square add_scalar mul_scalar sum cumsum matmul "
        "conv2d reshape transpose permute broadcast slice select flip pad concat "
        "stack tile tril take gather scatter scatter_add detach ";
    step *item = &self->steps[self->count];
    *item = (step){OP, find_op(name), .exact = !is_listed(name, inexact)};
    for (; *operands != -2; operands++) {
        if (*operands < 0)
            return -1;
        const step *operand = &self->steps[*operands];
        if ((item->operand_count == 0 || is_listed(name, " add sub mul minimum maximum ")) &&
            !(item->row->dtypes >> operand->value.dtype & 1))
            return -1;
        if (!operand->exact && !is_listed(name, inexact) && !is_listed(name, smooth) &&
            !(self->rounded && is_listed(name, kinked)))
            return -1;
        item->exact &= operand->exact;
        item->operands[item->operand_count++] = *operands;
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(item->options[0], TEXT_BYTES, format, arguments);
    va_end(arguments);
    for (int round = 1; round < ROUNDS; round++)
        memcpy(item->options[round], item->options[0], TEXT_BYTES);
    return compute_step(self, item, 0) ? self->count++ : -1;
}

static bool has_value(const graph *self, int number)
{
    return self->steps[number].kind <= OP;
}

// Mostly a recent one, so that chains grow long.
static int random_value(const graph *self)
{
    for (;;) {
        int reach = random_below(3) && self->count > 3 ? 3 : self->count;
        int number = self->count - 1 - (int)random_below(reach);
        if (has_value(self, number))
            return number;
    }
}

static const char *list_text(const int64_t *numbers, int count)
{
    char *text = scratch(TEXT_BYTES);
    for (int i = 0; i < count; i++)
        snprintf(text + strlen(text), TEXT_BYTES - strlen(text), "%s%" PRId64, i ? "," : "",
                 numbers[i]);
    return text;
}

// An input, or now and then a value that the planner can compute from nothing.
static int add_source(graph *self, nn_dtype dtype, nn_shape shape)
{
    const char *sizes = list_text(shape.sizes, shape.rank);
    int64_t count = shape_count(shape);
    if (dtype != NN_F32 || count > MAX_ELEMENTS || random_below(4))
        return add_input(self, dtype, shape);
    if (count > 60 || random_below(2))
        return add_op(self, shape.rank == 2 ? "eye" : "full", NO_OPERANDS, "shape=%s value=2",
                      sizes);
    int range = add_op(self, "arange", NO_OPERANDS, "start=-3 stop=%" PRId64, count - 3);
    return add_op(self, "reshape", OPERANDS(range), "to=%s gives=%s", sizes, sizes);
}

static bool broadcasts_to(nn_shape from, nn_shape to)
{
    for (int back = 1; back <= from.rank; back++) {
        int64_t size = from.sizes[from.rank - back];
        if (back > to.rank || (size != 1 && size != to.sizes[to.rank - back]))
            return false;
    }
    return true;
}

// A value of this shape and dtype: if it can be had, one that is in the graph already.
static int value_like(graph *self, nn_dtype dtype, nn_shape shape)
{
    for (int tries = 0; tries < 20; tries++) {
        int number = random_value(self);
        array x = self->steps[number].value;
        if (x.dtype == dtype && same_shape(x.shape, shape))
            return number;
    }
    return add_source(self, dtype, shape);
}

static int value_broadcasting_to(graph *self, nn_dtype dtype, nn_shape shape)
{
    for (int tries = 0; tries < 6; tries++) {
        int number = random_value(self);
        if (broadcasts_to(self->steps[number].value.shape, shape))
            return number;
    }
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = random_below(3) ? shape.sizes[axis] : 1;
    return add_source(self, dtype, shape.rank && !random_below(3) ? without_axis(shape, 0) : shape);
}

// ---- Moves: each grows the graph from step `at`, whose value is x -------------------------------

static int apply_unary(graph *self, int at, array x)
{
    (void)x;
    if (random_below(5) == 0)
        return add_op(self, "cast", OPERANDS(at), "to=%s", nn_dtype_name(random_dtype(self)));
    if (random_below(4) == 0)
        return add_op(self, PICK("add_scalar", "mul_scalar"), OPERANDS(at), "b=%d",
                      (int)random_below(5) - 2);
    return add_op(self,
                  PICK("neg", "abs", "relu", "relu", "square", "sign", "not", "detach", "tanh",
                       "sigmoid", "gelu", "ones_like"),
                  OPERANDS(at), " ");
}

static int apply_binary(graph *self, int at, array x)
{
    int other =
        value_broadcasting_to(self, random_below(4) ? x.dtype : random_dtype(self), x.shape);
    if (other < 0)
        return -1;
    int first = random_below(2) ? at : other;
    if (random_below(8) == 0) {
        int mask = add_op(self, "less", OPERANDS(at, other), " ");
        return add_op(self, "where", OPERANDS(mask, value_like(self, x.dtype, x.shape), at), " ");
    }
    const char *name =
        PICK("add", "add", "add", "sub", "mul", "mul", "maximum", "minimum", "equal");
    return add_op(self, name, OPERANDS(first, at + other - first), " ");
}

static int apply_reshape(graph *self, int at, array x)
{
    nn_shape shape = x.shape;
    int axis = (int)random_below(shape.rank + 1);
    int64_t factor = random_size(self);
    if (axis + 1 < shape.rank && random_below(2)) {
        shape.sizes[axis + 1] *= shape.sizes[axis];
        shape = without_axis(shape, axis);
    } else if (axis < shape.rank && shape.sizes[axis] % factor == 0) {
        shape.sizes[axis] /= factor;
        shape = with_axis(shape, axis + (int)random_below(2), factor);
    } else if (axis + 1 < shape.rank) { // the same sizes in another order: no strides give that
        shape = with_axis(without_axis(shape, axis), axis + 1, shape.sizes[axis]);
    } else {
        shape = with_axis(shape, axis, 1);
    }
    const char *sizes = list_text(shape.sizes, shape.rank);
    return add_op(self, "reshape", OPERANDS(at), "to=%s gives=%s", sizes, sizes);
}

static int apply_permute(graph *self, int at, array x)
{
    int64_t order[NN_MAX_RANK] = {0};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int64_t other = random_below(axis + 1);
        order[axis] = order[other];
        order[other] = axis;
    }
    return add_op(self, "permute", OPERANDS(at), "axes=%s", list_text(order, x.shape.rank));
}

static int apply_broadcast(graph *self, int at, array x)
{
    nn_shape shape = random_below(2) ? with_axis(x.shape, 0, 1) : x.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = shape.sizes[axis] == 1 ? random_size(self) : shape.sizes[axis];
    const char *sizes = list_text(shape.sizes, shape.rank);
    if (shape_count(shape) > MAX_ELEMENTS)
        return -1;
    return add_op(self, "broadcast", OPERANDS(at), "by=%s gives=%s", sizes, sizes);
}

// The start moves from round to round, and the length stays.
static int apply_slice(graph *self, int at, array x)
{
    int axis = random_axis(x);
    int size = (int)x.shape.sizes[axis];
    int stride = (int[]){1, 1, 1, 2, -1, -2}[random_below(6)];
    int span = 1 + (int)random_below(size);
    bool selects = stride == 1 && random_below(2);
    int number = add_op(self, selects ? "select" : "slice", OPERANDS(at), "axis=%d stop=1", axis);
    for (int round = 0; number >= 0 && round < ROUNDS; round++) {
        int low = (int)random_below(size - span + 1);
        snprintf(self->steps[number].options[round], TEXT_BYTES, "axis=%d start=%d stop=%d step=%d",
                 axis, stride > 0 ? low : low + span - 1, stride > 0 ? low + span : low - 1 - size,
                 stride);
    }
    return number >= 0 && compute_step(self, &self->steps[number], 0) ? number : -1;
}

static int apply_along_axis(graph *self, int at, array x)
{
    int axis = random_axis(x);
    const char *name =
        PICK("flip", "flip", "pad", "pad", "cumsum", "softmax", "log_softmax", "tril", "sort");
    if (!strcmp(name, "tril") && x.shape.rank < 2)
        return -1;
    return add_op(
        self, name, OPERANDS(at), "axis=%d axes=%d by=%d,%d %s", axis, axis, (int)random_below(3),
        (int)random_below(x.shape.sizes[axis] > 1 ? 3 : 2) - (x.shape.sizes[axis] > 1),
        x.shape.sizes[axis] > 2 ? PICK("value=0", "value=1", "reflect", "circular") : "value=0");
}

static int apply_join(graph *self, int at, array x)
{
    int axis = random_axis(x);
    if (random_below(3) == 0)
        return add_op(self, "stack", OPERANDS(at, value_like(self, x.dtype, x.shape)), "axis=%d",
                      axis);
    nn_shape shape = x.shape;
    shape.sizes[axis] = random_size(self);
    int other = value_like(self, x.dtype, shape);
    return add_op(self, "concat", random_below(2) ? OPERANDS(other, at) : OPERANDS(at, other, at),
                  "axis=%d", axis);
}

static int apply_reduction(graph *self, int at, array x)
{
    int64_t axes[NN_MAX_RANK];
    int count = 0;
    for (int axis = 0, sure = random_axis(x); axis < x.shape.rank; axis++)
        if (axis == sure || random_below(4) == 0)
            axes[count++] = axis;
    const char *keep = PICK("keep", "keep", "");
    int number = -1;
    do { // several over the same axes can share a pass
        number = add_op(
            self, PICK("sum", "sum", "sum", "max", "min", "argmax", "mean", "any", "logsumexp"),
            OPERANDS(at), "axes=%s %s", list_text(axes, count), keep);
    } while (number >= 0 && self->count < MAX_STEPS - 8 && random_below(4) == 0);
    return number;
}

// A layer, a sum and a choice among the sums. The order of a sum depends on what it is fused with,
// and the gradient of the choice looks at the sums again.
static int apply_choice(graph *self, int at, array x)
{
    if (x.shape.rank == 1 || random_below(2)) {
        const char *sizes = list_text(with_axis(x.shape, x.shape.rank, 1).sizes, x.shape.rank + 1);
        at = add_op(self, "reshape", OPERANDS(at), "to=%s gives=%s", sizes, sizes);
        at = add_op(self, "mul",
                    OPERANDS(at, add_input(self, x.dtype, NN_SHAPE(random_size(self)))), " ");
    }
    at = add_op(self, PICK("tanh", "tanh", "sigmoid", "neg"), OPERANDS(at), " ");
    at = add_op(self, "sum", OPERANDS(at), "axes=%d", random_axis(x));
    if (at < 0 || (x = self->steps[at].value).shape.rank == 0)
        return at;
    if (random_below(4) == 0)
        return add_op(self, PICK("maximum", "minimum"),
                      OPERANDS(at, add_input(self, x.dtype, x.shape)), " ");
    return add_op(self, PICK("max", "min"), OPERANDS(at), "axes=%d %s", random_axis(x),
                  PICK("keep", "keep", ""));
}

static int apply_matmul(graph *self, int at, array x)
{
    nn_shape shape = x.shape.rank > 2 && random_below(2) ? x.shape : NN_SHAPE(0, 0);
    bool transposed = random_below(2);
    shape.sizes[shape.rank - (transposed ? 1 : 2)] = size_from_end(x, 1);
    shape.sizes[shape.rank - (transposed ? 2 : 1)] = random_size(self);
    return add_op(self, "matmul", OPERANDS(at, value_like(self, x.dtype, shape)), "%s",
                  transposed ? "bt" : "");
}

static int apply_indices(graph *self, int at, array x)
{
    int axis = random_axis(x);
    const char *name = PICK("take", "gather", "scatter", "scatter_add");
    nn_shape shape = x.shape;
    shape.sizes[axis] = random_size(self);
    int indices =
        add_ranged_input(self, NN_I32, name[0] == 't' ? NN_SHAPE(random_size(self)) : shape, 0,
                         (double)x.shape.sizes[axis]);
    return add_op(self, name,
                  name[0] == 's' ? OPERANDS(at, indices, value_like(self, x.dtype, shape))
                                 : OPERANDS(at, indices),
                  "axis=%d", axis);
}

static int apply_layer(graph *self, int at, array x)
{
    if (x.shape.rank == 2 && random_below(2))
        return add_op(self, "cross_entropy",
                      OPERANDS(at, add_ranged_input(self, NN_I32, NN_SHAPE(x.shape.sizes[0]), 0,
                                                    (double)x.shape.sizes[1])),
                      "%s", PICK("each", ""));
    if (x.shape.rank == 2)
        return add_op(
            self, PICK("recompute", "apply_op"),
            OPERANDS(at, value_like(self, x.dtype, NN_SHAPE(x.shape.sizes[1], random_size(self)))),
            " ");
    if (x.shape.rank < 3 || x.shape.rank > 4 || random_below(4) == 0)
        return add_op(self, "rms_norm",
                      OPERANDS(at, value_like(self, x.dtype, NN_SHAPE(size_from_end(x, 1)))), " ");
    if (random_below(5) == 0)
        return add_op(
            self, "attention",
            OPERANDS(at, value_like(self, x.dtype, x.shape), value_like(self, x.dtype, x.shape)),
            "scale=0.125 %s", PICK("causal", ""));
    if (random_below(3) == 0) {
        bool pads = size_from_end(x, 1) < 2 || size_from_end(x, 2) < 2 || random_below(2);
        at = random_below(2) ? add_op(self, "relu", OPERANDS(at), " ") : at;
        return add_op(self, PICK("max_pool2d", "max_pool2d", "avg_pool2d"), OPERANDS(at),
                      "size=2 pad=%d stride=%s", pads, PICK("1", "2"));
    }
    // Winograd's transforms, which a kernel may use for many channels, are not exact.
    int taps = random_below(2) ? 1 : size_from_end(x, 3) <= 4 ? 3 : 2;
    nn_shape shape = NN_SHAPE(random_size(self), size_from_end(x, 3), taps, taps);
    int weight = value_like(self, x.dtype, shape);
    int bias = value_like(self, x.dtype, NN_SHAPE(shape.sizes[0]));
    return add_op(self, "conv2d",
                  random_below(2) ? OPERANDS(at, weight, bias) : OPERANDS(at, weight),
                  "pad=%d stride=%s", taps / 2, PICK("1", "1", "2"));
}

static int add_action(graph *self, step_kind kind, int first, int second)
{
    self->steps[self->count] = (step){kind, .operand_count = 2, .operands = {first, second}};
    compute_step(self, &self->steps[self->count], 0);
    return self->count++;
}

// Often from the variable itself, through a view: a careless update in place goes wrong there.
static int apply_assignment(graph *self, int at, array x)
{
    for (int tries = 0; tries < 20 && self->steps[at].kind != VARIABLE; tries++)
        at = (int)random_below(self->count);
    if (self->steps[at].kind != VARIABLE)
        return -1;
    x = self->steps[at].value;
    int source = value_like(self, x.dtype, x.shape);
    if (x.shape.rank > 1 && x.shape.sizes[0] == size_from_end(x, 1) && random_below(2))
        source = add_op(self, "transpose", OPERANDS(source), "axes=0,-1");
    else if (x.shape.rank > 0 && random_below(3) == 0)
        source = add_op(self, "flip", OPERANDS(source), "axes=%d", random_axis(x));
    if (random_below(2))
        source = add_op(self, PICK("add", "sub", "maximum"), OPERANDS(at, source), " ");
    bool fits = source >= 0 && (self->steps[source].exact || !self->steps[at].exact);
    return fits ? add_action(self, ASSIGN, at, source) : -1;
}

static int apply_action(graph *self, int at, array x)
{
    (void)x;
    return self->steps[at].kind == OP
               ? add_action(self, (step_kind)(READ + random_below(3)), at, random_value(self))
               : -1;
}

static int start_branch(graph *self, int at, array x)
{
    (void)at, (void)x;
    nn_shape shape = {self->favours_layers ? 4 : (int32_t)random_below(4) + (random_below(8) > 0)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = random_size(self);
    return add_input(self, random_dtype(self), shape);
}

static const struct {
    int (*apply)(graph *self, int at, array x);
    int weight;
    int least_rank;
} moves[] = {
    {apply_unary, 12, 0},     {apply_binary, 24, 0},   {apply_reshape, 7, 0},
    {apply_permute, 7, 2},    {apply_broadcast, 3, 0}, {apply_slice, 6, 1},
    {apply_along_axis, 6, 1}, {apply_join, 4, 1},      {apply_reduction, 8, 1},
    {apply_matmul, 6, 1},     {apply_indices, 3, 1},   {apply_layer, 5, 1},
    {apply_assignment, 6, 0}, {apply_action, 2, 0},    {start_branch, 1, 0},
};

void grow_graph(graph *self, int length)
{
    while (start_branch(self, 0, (array){0}) < 0)
        continue;
    for (int tries = 0; length > 0 && tries < 50 * MAX_STEPS && self->count < MAX_STEPS - 16;
         tries++) {
        int move = 0;
        for (int64_t ticket = random_below(100); ticket >= moves[move].weight; move++)
            ticket -= moves[move].weight;
        int at = random_value(self);
        int before = self->count;
        array x = self->steps[at].value;
        bool is_layer = self->favours_layers && x.shape.rank > 2 && random_below(4) == 0;
        bool is_choice =
            self->rounded && x.shape.rank > 0 && random_below(length == 1 ? 2 : 6) == 0;
        if (x.shape.rank >= moves[move].least_rank &&
            (is_choice  ? apply_choice
             : is_layer ? apply_layer
                        : moves[move].apply)(self, at, x) >= 0)
            length--;
        else
            self->count = before;
    }
}
