// The eight primitives, which are enough to train anything, and a fast kernel for one custom op.
// plugin.h describes each. No output is empty, so every loop over one runs at least once.
#include "example.h"

#include <math.h>

static nn_number load_at(const job *job, const nn_view *view, const position *place)
{
    return load(job, view, locate(job, view, place));
}

static void store_at(const job *job, const nn_view *view, const position *place, nn_number value)
{
    store(job, view, locate(job, view, place), value);
}

static void map(const job *job)
{
    const nn_program *body = job->launch->body;
    position place = {0};
    do {
        interpret(job, body, &place, NULL);
    } while (advance(&place, body->domain.rank, body->domain.sizes));
}

// ---- Reduce and scan ----------------------------------------------------------------------------

typedef struct accumulator {
    int32_t number;
    nn_reduction reduction;
    nn_dtype type;
    position place;                     // the next element of the body's domain
    nn_number yields[MAX_INSTRUCTIONS]; // room for what the body hands over
} accumulator;

typedef struct partial {
    nn_number value;
    int64_t position; // of the extreme
} partial;

static partial merge(const accumulator *state, partial left, partial right)
{
    if (state->reduction == NN_REDUCE_SUM || state->reduction == NN_REDUCE_PRODUCT) {
        nn_opcode opcode = state->reduction == NN_REDUCE_SUM ? NN_INSTR_ADD : NN_INSTR_MUL;
        return (partial){combine(opcode, state->type, left.value, right.value), 0};
    }
    if (is_float(state->type) && (isnan(left.value.real) || isnan(right.value.real)))
        return isnan(left.value.real) ? left : right;
    bool least = state->reduction == NN_REDUCE_MIN || state->reduction == NN_REDUCE_ARGMIN;
    nn_number right_wins = least ? combine(NN_INSTR_LESS, state->type, right.value, left.value)
                                 : combine(NN_INSTR_LESS, state->type, left.value, right.value);
    return right_wins.integer ? right : left;
}

// Reduces by halves, so that the rounding error grows only with the logarithm of the length.
// NOLINTNEXTLINE(misc-no-recursion): so does the depth
static partial reduce_range(const job *job, accumulator *state, int64_t first, int64_t count)
{
    const nn_program *body = job->launch->body;
    if (count == 1) {
        interpret(job, body, &state->place, state->yields);
        advance(&state->place, body->domain.rank, body->domain.sizes);
        return (partial){state->yields[state->number], first};
    }
    partial left = reduce_range(job, state, first, count / 2);
    partial right = reduce_range(job, state, first + count / 2, count - count / 2);
    return merge(state, left, right);
}

static nn_dtype yielded_type(const nn_program *body, int32_t number)
{
    const nn_instruction *const *instruction = body->instructions;
    while ((*instruction)->opcode != NN_INSTR_YIELD || (*instruction)->number.integer != number)
        instruction++;
    return (*instruction)->type;
}

static void reduce(const job *job)
{
    const nn_launch *launch = job->launch;
    const nn_shape *domain = &launch->body->domain;
    int32_t kept = domain->rank - (int32_t)launch->attributes[0].integer;
    int64_t length = 1;
    for (int32_t axis = kept; axis < domain->rank; axis++)
        length *= domain->sizes[axis];

    accumulator state = {0};
    nn_number results[MAX_INSTRUCTIONS];
    position place = {0};
    do {
        for (int32_t i = 0; i + 1 < launch->attribute_count; i++) {
            state.number = i;
            state.reduction = (nn_reduction)launch->attributes[1 + i].integer;
            state.type = yielded_type(launch->body, i);
            state.place = place;
            partial total = reduce_range(job, &state, 0, length);
            results[i] = total.value;
            if (state.reduction == NN_REDUCE_ARGMIN || state.reduction == NN_REDUCE_ARGMAX)
                results[i].integer = total.position;
        }
        interpret(job, launch->epilogue, &place, results);
    } while (advance(&place, kept, domain->sizes));
}

static void scan(const job *job)
{
    const nn_view *x = job->launch->inputs[0];
    nn_number total = {0};
    position place = {0};
    do {
        nn_number value = load_at(job, x, &place);
        bool first = place.at[x->rank - 1] == 0;
        total = first ? value : combine(NN_INSTR_ADD, x->dtype, total, value);
        store_at(job, job->launch->outputs[0], &place, total);
    } while (advance(&place, x->rank, x->sizes));
}

// ---- Matmul -------------------------------------------------------------------------------------

static void matmul(const job *job)
{
    const nn_view *a = job->launch->inputs[0];
    const nn_view *b = job->launch->inputs[1];
    const nn_program *epilogue = job->launch->epilogue;
    int32_t rows = a->rank - 2;
    int32_t columns = a->rank - 1;
    position place = {0};
    do {
        position row = place;
        position column = place;
        row.at[columns] = 0;
        column.at[rows] = 0;
        int64_t in_a = locate(job, a, &row);
        int64_t in_b = locate(job, b, &column);
        nn_number sum = {.real = 0};
        for (int64_t k = 0; k < a->sizes[columns]; k++)
            sum.real += load(job, a, in_a + k * a->strides[columns]).real *
                        load(job, b, in_b + k * b->strides[rows]).real;
        interpret(job, epilogue, &place, &sum);
    } while (advance(&place, epilogue->domain.rank, epilogue->domain.sizes));
}

// ---- Gather and scatter -------------------------------------------------------------------------

// Moves a place along the launch's axis, to where the index there points in `target`. A bad index
// goes into the fault record instead.
static bool follow_index(const job *job, const nn_view *target, position *place)
{
    int64_t axis = job->launch->attributes[0].integer;
    int64_t index = load_at(job, job->launch->inputs[1], place).integer;
    if (index < 0 || index >= target->sizes[axis]) {
        *job->fault =
            (nn_fault){sizeof(nn_fault), true, job->launch->tag, index, target->sizes[axis]};
        return false;
    }
    place->at[axis] = index;
    return true;
}

static void gather(const job *job)
{
    const nn_view *source = job->launch->inputs[0];
    const nn_view *out = job->launch->outputs[0];
    position place = {0};
    do {
        position from = place;
        bool valid = follow_index(job, source, &from);
        store_at(job, out, &place, valid ? load_at(job, source, &from) : (nn_number){0});
    } while (advance(&place, out->rank, out->sizes));
}

// Row-major order meets the greatest i last, so it wins.
static void scatter(const job *job)
{
    const nn_view *source = job->launch->inputs[0];
    const nn_view *out = job->launch->outputs[0];
    bool adds = job->launch->attributes[1].integer == 1;
    position place = {0};
    do {
        position to = place;
        if (!follow_index(job, out, &to))
            continue;
        nn_number value = load_at(job, source, &place);
        if (adds)
            value = combine(NN_INSTR_ADD, out->dtype, load_at(job, out, &to), value);
        store_at(job, out, &to, value);
    } while (advance(&place, source->rank, source->sizes));
}

// ---- Unfold and fold ----------------------------------------------------------------------------

// Where element `tap` of a window lies along the image's height (axis 0) or width (axis 1).
static int64_t tap_coordinate(const job *job, int32_t axis, int64_t window, int64_t tap)
{
    const nn_number *attributes = job->launch->attributes + axis;
    return window * attributes[NN_WINDOW_STRIDE_H].integer - attributes[NN_WINDOW_PAD_TOP].integer +
           tap * attributes[NN_WINDOW_DILATION_H].integer;
}

static void unfold(const job *job)
{
    const nn_view *image = job->launch->inputs[0];
    const nn_view *windows = job->launch->outputs[0];
    nn_number fill = job->launch->attributes[NN_WINDOW_FILL];
    position place = {0}; // [n, oh, ow, kh, kw, c]
    do {
        int64_t h = tap_coordinate(job, 0, place.at[1], place.at[3]);
        int64_t w = tap_coordinate(job, 1, place.at[2], place.at[4]);
        position pixel = {{place.at[0], h, w, place.at[5]}};
        bool inside = h >= 0 && h < image->sizes[1] && w >= 0 && w < image->sizes[2];
        store_at(job, windows, &place, inside ? load_at(job, image, &pixel) : fill);
    } while (advance(&place, windows->rank, windows->sizes));
}

// The window whose element `tap` lies on this coordinate, or -1.
static int64_t covering_window(const job *job, int32_t axis, int64_t coordinate, int64_t tap)
{
    int64_t stride = job->launch->attributes[NN_WINDOW_STRIDE_H + axis].integer;
    int64_t distance = coordinate - tap_coordinate(job, axis, 0, tap);
    int64_t count = job->launch->inputs[0]->sizes[1 + axis];
    bool covers = distance >= 0 && distance % stride == 0 && distance / stride < count;
    return covers ? distance / stride : -1;
}

// Each pixel collects its own sum, so that a narrow dtype is rounded only once.
static void fold(const job *job)
{
    const nn_view *windows = job->launch->inputs[0];
    const nn_view *image = job->launch->outputs[0];
    position pixel = {0}; // [n, h, w, c]
    do {
        nn_number sum = {.real = 0};
        position tap = {0}; // [kh, kw]
        do {
            int64_t oh = covering_window(job, 0, pixel.at[1], tap.at[0]);
            int64_t ow = covering_window(job, 1, pixel.at[2], tap.at[1]);
            position place = {{pixel.at[0], oh, ow, tap.at[0], tap.at[1], pixel.at[3]}};
            if (oh >= 0 && ow >= 0)
                sum.real += load_at(job, windows, &place).real;
        } while (advance(&tap, 2, windows->sizes + 3));
        store_at(job, image, &pixel, sum);
    } while (advance(&pixel, image->rank, image->sizes));
}

// ---- A fast kernel ------------------------------------------------------------------------------

// For the op of ../custom_op.c: squareplus(x) = (x + sqrt(x² + b)) / 2, where b is its attribute.
static void squareplus(const job *job)
{
    const nn_view *input = job->launch->inputs[0];
    double b = job->launch->attributes[0].real;
    position place = {0};
    do {
        double x = load_at(job, input, &place).real;
        nn_number y = {.real = (x + sqrt(x * x + b)) / 2};
        store_at(job, job->launch->outputs[0], &place, y);
    } while (advance(&place, input->rank, input->sizes));
}

// What a fast kernel declines, the core decomposes.
static bool squareplus_supports(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return launch->input_count == 1 && launch->output_count == 1 && launch->attribute_count == 1 &&
           is_float(launch->inputs[0]->dtype);
}

#define KERNEL(function, takes)                                                                    \
    (&(const nn_kernel){.size = sizeof(nn_kernel),                                                 \
                        .name = #function,                                                         \
                        .version = 1,                                                              \
                        .supports = (takes),                                                       \
                        .data = &(const routine){function}})

const nn_kernel *const kernels[KERNEL_COUNT] = {
    KERNEL(map, NULL),    KERNEL(reduce, NULL), KERNEL(scan, NULL),
    KERNEL(matmul, NULL), KERNEL(gather, NULL), KERNEL(scatter, NULL),
    KERNEL(unfold, NULL), KERNEL(fold, NULL),   KERNEL(squareplus, squareplus_supports),
};
