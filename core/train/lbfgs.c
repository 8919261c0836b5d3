// L-BFGS, with PyTorch's steps and stopping rules.
//
// All variables are seen as one vector of n elements. The last H steps s and the gradient's changes
// y are the rows of two ring buffers on the device. The two-loop recursion runs on the host, on H
// coefficients, from the products s_i . y_j. So an iteration is a few matrix products whose shapes
// never change, however long the history is.
#include "runtime/journal.h"
#include "train/line_search.h"
#include "train/optimizer.h"

enum { STEPS, CHANGES, PRODUCTS, LAST_STEP, LAST_GRADIENT, SCALE, COUNTS };
enum { ITERATIONS, PAIRS }; // in COUNTS

#define LEAST_CURVATURE 1e-10 // a pair with a smaller s . y is left out

// A loss, and its gradient as a kept tensor.
typedef struct evaluation {
    double loss;
    nn_tensor gradient;
} evaluation;

typedef struct search {
    nn_optimizer *self;
    nn_context *nn;
    const nn_optimizer_options *options;
    nn_tensor *state;
    nn_loss_function loss;
    void *user;
    int32_t counts[2];
    int32_t evaluations;
    nn_tensor start; // of the current line
    nn_tensor direction;
    LIST(evaluation) tried; // along it; the first is at its start
} search;

// ---- State --------------------------------------------------------------------------------------

// Makes the state for the variables that are not frozen. If their size has changed, starts anew.
static void prepare_state(nn_optimizer *self)
{
    int64_t history = self->groups.items[0].options.history;
    int64_t size = 0;
    for (int32_t i = 0; i < self->members.count; i++)
        if (!nn_is_frozen(self->members.items[i].variable))
            size += nn_element_count(self->members.items[i].variable);
    if (nn_is_valid(self->lbfgs[COUNTS]) && nn_element_count(self->lbfgs[LAST_STEP]) == size)
        return;
    nn_dtype dtype = nn_dtype_of(self->groups.items[0].rate);
    const tensor_type types[] = {
        [STEPS] = {dtype, {2, {history, size}}},
        [CHANGES] = {dtype, {2, {history, size}}},
        [PRODUCTS] = {dtype, {2, {history, history}}},
        [LAST_STEP] = {dtype, {1, {size}}},
        [LAST_GRADIENT] = {dtype, {1, {size}}},
        [SCALE] = {dtype, {0}},
        [COUNTS] = {NN_I32, {1, {2}}},
    };
    for (int32_t i = 0; i < LBFGS_VARIABLE_COUNT; i++) {
        release_variable(&self->lbfgs[i]);
        self->lbfgs[i] = variable_create(self->nn, constant_full(self->nn, types[i], i == SCALE));
    }
}

void lbfgs_add_state(nn_optimizer *self, nn_state *state)
{
    static const char *const names[] = {"steps",         "changes", "products", "last_step",
                                        "last_gradient", "scale",   "counts"};
    prepare_state(self);
    for (int32_t i = 0; i < LBFGS_VARIABLE_COUNT; i++)
        state_add(state, "lbfgs", names[i], self->lbfgs[i], false);
}

// ---- The variables as one vector ----------------------------------------------------------------

static nn_tensor flattened(const search *s, bool gradients)
{
    const nn_optimizer *self = s->self;
    nn_tensor *parts = heap_allocate(heap_of(s->nn), (size_t)self->members.count, sizeof *parts);
    int32_t count = 0;
    for (int32_t i = 0; parts && i < self->members.count; i++) {
        nn_tensor x = self->members.items[i].variable;
        if (nn_is_frozen(x))
            continue;
        nn_tensor part = gradients ? nn_gradient(s->self, x)
                                   : precise_value(&self->members.items[i], NN_NO_TENSOR);
        parts[count++] = cast_like(nn_reshape(part, NN_SHAPE(-1)), s->state[SCALE]);
    }
    nn_tensor all = count ? nn_concat(parts, count, 0) : nn_zeros_like(s->state[LAST_STEP]);
    heap_free(heap_of(s->nn), parts);
    return all;
}

static void move_along(const search *s, double step)
{
    call c = call_begin(s->nn, NULL);
    // The direction may be infinite if the step is zero.
    nn_tensor all = step == 0 ? s->start : nn_add(s->start, nn_mul_scalar(s->direction, step));
    int64_t offset = 0;
    for (int32_t i = 0; i < s->self->members.count && !nn_failed(c.nn); i++) {
        nn_tensor x = s->self->members.items[i].variable;
        if (nn_is_frozen(x))
            continue;
        nn_tensor part = sliced(all, 0, offset, nn_element_count(x));
        assign_precise_if(NN_NO_TENSOR, &s->self->members.items[i], NN_NO_TENSOR,
                          nn_reshape(part, nn_shape_of(x)));
        offset += nn_element_count(x);
    }
    call_end(c);
    nn_evaluate(s->nn, NULL, 0);
}

static double read_dot(nn_tensor a, nn_tensor b)
{
    return nn_item(nn_sum(nn_mul(a, b), NN_ALL_AXES, false));
}

static double read_norm(nn_tensor x, double order)
{
    return nn_element_count(x) ? nn_item(nn_norm(x, order, NN_ALL_AXES, false)) : 0;
}

// ---- Evaluations --------------------------------------------------------------------------------

// Adds to `tried`, and returns the new entry.
static evaluation evaluate(search *s)
{
    nn_scope scope = nn_scope_begin(s->nn);
    nn_discard_gradients(s->self);
    nn_tensor loss = nn_failed(s->nn) ? invalid_tensor(s->nn) : s->loss(s->user);
    nn_accumulate(s->self, loss);
    evaluation found = {.gradient = nn_keep(flattened(s, true))};
    nn_discard_gradients(s->self);
    found.loss = nn_item(loss);
    nn_scope_end(scope);
    if (!LIST_PUSH(heap_of(s->nn), s->tried, found))
        release_variable(&found.gradient);
    s->evaluations++;
    return found;
}

// Forgets every evaluation but one, which becomes the first. NN_NONE forgets all.
static void keep_evaluation(search *s, int32_t index)
{
    for (int32_t i = 0; i < s->tried.count; i++)
        if (i != index)
            release_variable(&s->tried.items[i].gradient);
    bool keeps = index >= 0 && index < s->tried.count;
    if (keeps)
        s->tried.items[0] = s->tried.items[index];
    s->tried.count = keeps;
}

// A matrix that fails at a trial point shows a step too long, as NaN does.
static line_point evaluate_on_line(void *user, double step)
{
    search *s = user;
    move_along(s, step);
    bool has_moved = !nn_failed(s->nn);
    evaluation found = evaluate(s);
    if (has_moved && nn_error_code(s->nn) == NN_ERROR_MATRIX) {
        variables_cancel_all(s->nn);
        nn_clear_error(s->nn);
        return (line_point){step, NAN, NAN, s->tried.count - 1};
    }
    double slope = read_dot(found.gradient, s->direction);
    return (line_point){step, found.loss, slope, s->tried.count - 1};
}

// ---- The direction ------------------------------------------------------------------------------

static void remember_pair(search *s, nn_tensor gradient)
{
    nn_tensor *state = s->state;
    nn_tensor change = nn_sub(gradient, state[LAST_GRADIENT]);
    double curvature = read_dot(change, state[LAST_STEP]);
    if (!(curvature > LEAST_CURVATURE))
        return;
    int32_t history = s->options->history;
    nn_tensor newest = nn_integer(s->nn, s->counts[PAIRS]++ % history);
    nn_tensor is_newest = nn_equal(positions(s->nn, NN_SHAPE(history)), newest);
    nn_tensor is_newest_row = nn_unsqueeze(is_newest, 1);
    nn_assign(state[STEPS], nn_where(is_newest_row, state[LAST_STEP], state[STEPS]));
    nn_assign(state[CHANGES], nn_where(is_newest_row, change, state[CHANGES]));
    // Row j holds s_i . y_j, which is needed only for the steps i that are no newer than j.
    nn_tensor products = exact_matmul(state[STEPS], change);
    nn_assign(state[PRODUCTS], nn_where(is_newest_row, products, state[PRODUCTS]));
    nn_tensor length = nn_sum(nn_square(change), NN_ALL_AXES, false);
    nn_assign(state[SCALE], nn_div(nn_scalar(s->nn, curvature), length));
    nn_evaluate(s->nn, NULL, 0);
}

// The sum of a ring buffer's rows, with these weights.
static nn_tensor combination(nn_tensor rows, const double *weights)
{
    nn_context *nn = rows.context;
    nn_shape shape = NN_SHAPE(nn_size(rows, 0));
    if (nn_dtype_of(rows) == NN_F64)
        return exact_matmul(nn_from_f64(nn, weights, shape), rows);
    float *narrow = heap_allocate(heap_of(nn), (size_t)shape.sizes[0], sizeof *narrow);
    for (int64_t i = 0; narrow && i < shape.sizes[0]; i++)
        narrow[i] = (float)weights[i];
    nn_tensor uploaded = nn_from_f32(nn, narrow, shape);
    heap_free(heap_of(nn), narrow);
    return exact_matmul(uploaded, rows);
}

// `room` holds H * (H + 3) zeros.
static nn_tensor two_loops(const search *s, nn_tensor gradient, double *room)
{
    int64_t history = s->options->history;
    double *alpha = room;
    double *gamma = alpha + history; // alpha - beta
    double *dots = gamma + history;
    double *products = dots + history;
    int64_t end = s->counts[PAIRS];
    int64_t first = end > history ? end - history : 0;
    nn_to_f64(s->state[PRODUCTS], products, history * history);
    if (nn_to_f64(exact_matmul(s->state[STEPS], gradient), dots, history) != NN_OK)
        return invalid_tensor(s->nn);
    for (int64_t pair = end - 1; pair >= first; pair--) {
        int64_t i = pair % history;
        double dot = -dots[i];
        for (int64_t newer = pair + 1; newer < end; newer++)
            dot -= alpha[newer % history] * products[newer % history * history + i];
        alpha[i] = dot / products[i * history + i];
    }
    nn_tensor rest = nn_add(gradient, combination(s->state[CHANGES], alpha));
    nn_tensor scaled = nn_mul(nn_neg(s->state[SCALE]), rest);
    nn_want(scaled);
    if (nn_to_f64(exact_matmul(s->state[CHANGES], scaled), dots, history) != NN_OK)
        return invalid_tensor(s->nn);
    for (int64_t pair = first; pair < end; pair++) {
        int64_t i = pair % history;
        double dot = dots[i];
        for (int64_t older = first; older < pair; older++)
            dot += gamma[older % history] * products[i * history + older % history];
        gamma[i] = alpha[i] - dot / products[i * history + i];
    }
    return nn_add(scaled, combination(s->state[STEPS], gamma));
}

// Sets the line's start and direction, as kept tensors.
static void choose_line(search *s, nn_tensor gradient)
{
    call c = call_begin(s->nn, NULL);
    if (s->counts[ITERATIONS]++ > 0)
        remember_pair(s, gradient);
    size_t history = (size_t)s->options->history;
    double *room = heap_allocate(heap_of(s->nn), history * (history + 3), sizeof *room);
    release_variable(&s->start);
    release_variable(&s->direction);
    s->direction = room ? nn_keep(two_loops(s, gradient, room)) : invalid_tensor(s->nn);
    s->start = nn_keep(flattened(s, false));
    heap_free(heap_of(s->nn), room);
    call_end(c);
}

// ---- Iterating ----------------------------------------------------------------------------------

static int32_t most_evaluations(const nn_optimizer_options *options)
{
    int64_t usual = clamp_integer((int64_t)options->iterations * 5 / 4, 1, INT32_MAX);
    return options->evaluations ? options->evaluations : (int32_t)usual;
}

// Moves the variables along the line, and returns the step. Leaves one evaluation: the new point's,
// unless this is the last iteration and there is no search.
static double take_step(search *s, double step, double slope, bool is_last)
{
    if (!s->options->line_search) {
        move_along(s, step);
        if (!is_last)
            evaluate(s);
        keep_evaluation(s, s->tried.count - 1);
        return step;
    }
    line along = {.evaluate = evaluate_on_line,
                  .user = s,
                  .origin = {.loss = s->tried.items[0].loss, .slope = slope},
                  .shortest_step = 1e-9 / read_norm(s->direction, INFINITY),
                  .trials = most_evaluations(s->options) - s->evaluations};
    line_point best = search_line(&along, step);
    if (best.evaluation != s->tried.count - 1)
        move_along(s, best.step);
    keep_evaluation(s, best.evaluation);
    return best.step;
}

// Whether another iteration is worth taking.
static bool iterate(search *s, double rate, bool is_last)
{
    const nn_optimizer_options *options = s->options;
    evaluation before = s->tried.items[0];
    double steepest = read_norm(before.gradient, INFINITY);
    if (!(steepest > options->gradient_tolerance) || !isfinite(steepest) || !isfinite(before.loss))
        return false;
    double step = s->counts[ITERATIONS] ? rate : rate * fmin(1, 1 / read_norm(before.gradient, 1));
    choose_line(s, before.gradient);
    double slope = read_dot(before.gradient, s->direction);
    bool descends = slope <= -options->change_tolerance;
    nn_tensor gradient = handle_of(s->nn, node_of(s->nn, before.gradient));
    if (descends)
        step = take_step(s, step, slope, is_last);
    nn_assign(s->state[LAST_GRADIENT], gradient);
    nn_assign(s->state[LAST_STEP], nn_mul_scalar(s->direction, step));
    nn_assign(s->state[COUNTS], nn_from_i32(s->nn, s->counts, NN_SHAPE(2)));
    return descends && read_norm(s->state[LAST_STEP], INFINITY) > options->change_tolerance &&
           s->evaluations < most_evaluations(options) &&
           fabs(s->tried.items[0].loss - before.loss) >= options->change_tolerance;
}

double lbfgs_minimize(nn_optimizer *self, nn_loss_function loss, void *user)
{
    call c = call_begin(self->nn, NULL); // unnamed, so that a message names the op that failed
    double rate = nn_learning_rate(self, 0);
    if (nn_failed(c.nn)) {
        call_end(c);
        return NAN;
    }
    search s = {.self = self,
                .nn = c.nn,
                .options = &self->groups.items[0].options,
                .state = self->lbfgs,
                .loss = loss,
                .user = user};
    prepare_state(self);
    nn_to_i32(s.state[COUNTS], s.counts, COUNT_OF(s.counts));
    journal changes;
    journal_begin(c.nn, &changes);
    double first_loss = evaluate(&s).loss;
    bool goes_on = true;
    for (int32_t left = s.options->iterations; left > 0 && goes_on && !nn_failed(c.nn); left--) {
        call iteration = call_begin(c.nn, NULL);
        goes_on = iterate(&s, rate, left == 1);
        call_end(iteration);
    }
    nn_tensor position = self->schedule_position;
    if (is_given(position))
        nn_assign(position, nn_add(position, integer_literal(position, 1)));
    keep_evaluation(&s, NN_NONE);
    LIST_FREE(heap_of(c.nn), s.tried);
    release_variable(&s.start);
    release_variable(&s.direction);
    call_end(c);
    nn_status status = nn_evaluate(c.nn, NULL, 0);
    journal_end(c.nn, &changes);
    return status == NN_OK ? first_loss : NAN;
}
