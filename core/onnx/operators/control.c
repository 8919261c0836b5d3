// If, Loop and Scan.
//
// A body is traced once, with nn_cond or nn_loop, where that can be done. If a shape in it changes
// or follows from its values, or it works on sequences, it is run turn by turn instead. That adds
// its steps to the graph each time, and reads each condition that is not on the host already.
#include "onnx/operators/operators.h"

#include <stdlib.h>

// After a trace: whether it worked. If not, and running the body could, the error is cleared.
static bool is_settled(const use *u)
{
    nn_status code = nn_error_code(u->nn);
    if (code == NN_OK || code == NN_ERROR_MEMORY || code == NN_ERROR_INTERRUPTED ||
        code == NN_ERROR_DEVICE_LOST)
        return true;
    nn_clear_error(u->nn);
    return false;
}

// The handles of a trace end with it, so none may stay among the call's values.
static void run_in_trace(const use *u, const body *inner, const value *inputs, nn_tensor *outputs)
{
    size_t count = (size_t)u->model->names.count;
    use within = *u;
    within.values = allocate(&u->model->to, count + (size_t)inner->output_count, sizeof(value));
    if (!within.values)
        return;
    memcpy(within.values, u->values, count * sizeof(value));
    run_body(&within, inner, inputs, within.values + count);
    for (int32_t i = 0; i < inner->output_count; i++)
        outputs[i] = tensor_of(u, within.values[count + (size_t)i]);
    free(within.values);
}

static bool is_true(const use *u, value condition)
{
    const known *read = read_value(u, condition);
    if (read && read->count != 1)
        malformed(u, "a condition must be one bool, but is %s", shape_text(read->shape).text);
    return !nn_failed(u->nn) && read && real_item(read, 0) != 0;
}

static nn_tensor set_values(const use *u, const value *results)
{
    for (int32_t i = 1; i < u->step->output_count; i++)
        set_value(u, i, results[i]);
    return set_value(u, 0, results[0]);
}

// ---- If -----------------------------------------------------------------------------------------

typedef struct branching {
    const use *u;
    const body *then;
    const body *otherwise;
} branching;

static void trace_then(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const branching *self = user;
    (void)inputs;
    run_in_trace(self->u, self->then, NULL, outputs);
}

static void trace_otherwise(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const branching *self = user;
    (void)inputs;
    run_in_trace(self->u, self->otherwise, NULL, outputs);
}

static nn_tensor branch(const use *u)
{
    int32_t count = u->step->output_count;
    branching ways = {u, body_named(u, "then_branch", 0, count),
                      body_named(u, "else_branch", 0, count)};
    value condition = value_at(u, u->step->inputs[0]);
    value *results = region_allocate(u->memory, (size_t)count, sizeof *results);
    nn_tensor *tensors = region_allocate(u->memory, (size_t)count, sizeof *tensors);
    if (nn_failed(u->nn))
        return NN_NO_TENSOR;
    if (!condition.host)
        nn_cond(operand(u, 0), trace_then, trace_otherwise, &ways, NULL, tensors, count);
    for (int32_t i = 0; i < count; i++)
        results[i].tensor = tensors[i];
    if (condition.host || !is_settled(u))
        run_body(u, is_true(u, condition) ? ways.then : ways.otherwise, NULL, results);
    return set_values(u, results);
}

// ---- What Loop and Scan share -------------------------------------------------------------------

// A turn takes the carried values and a row of each sliced tensor. It gives the next carried values
// and a row of each collected tensor. A Loop's body first takes the turn's number and the
// condition, and first gives the next condition.
typedef struct looping {
    const use *u;
    const body *inner;
    bool is_loop;
    bool stops; // it heeds the condition
    int32_t carried;
    int32_t sliced;
    int32_t collected;
    int64_t turns;   // at most
    nn_tensor *rows; // the sliced tensors, in the order of the turns
    value *given;    // the body's inputs
    value *results;  // the carried values, and in the end the collected tensors after them
} looping;

static int32_t extra_inputs(const looping *self)
{
    return self->is_loop ? 2 : 0;
}

static bool begin_looping(looping *self)
{
    const use *u = self->u;
    self->inner = body_named(u, "body", listed_inputs(u->step), ANY_NUMBER);
    if (!self->inner)
        return false;
    int32_t count = self->inner->output_count - self->is_loop;
    self->carried = listed_inputs(u->step) - extra_inputs(self) - self->sliced;
    self->collected = count - self->carried;
    if (self->carried < 0 || self->collected < 0 || u->step->output_count > count)
        malformed(u, "its inputs and outputs do not fit those of its body");
    self->given = region_allocate(u->memory, (size_t)self->inner->input_count, sizeof(value));
    self->results = region_allocate(u->memory, (size_t)count, sizeof(value));
    for (int32_t i = 0; i < self->carried && !nn_failed(u->nn); i++)
        self->results[i] = value_at(u, u->step->inputs[extra_inputs(self) + i]);
    return !nn_failed(u->nn);
}

// ---- Traced once --------------------------------------------------------------------------------

// The states of nn_loop are a Loop's count of turns, and then the carried values. So a Loop's
// outputs have the next count where its body has the condition.
static void trace_turn(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const looping *self = user;
    nn_context *nn = self->u->nn;
    for (int32_t i = 0; i < self->carried + self->sliced; i++)
        self->given[extra_inputs(self) + i] = (value){.tensor = inputs[self->is_loop + i]};
    if (self->is_loop) {
        self->given[0] = (value){.tensor = inputs[0]};
        self->given[1] = on_host(self->u, NN_BOOL, true);
    }
    run_in_trace(self->u, self->inner, self->given, outputs);
    for (int32_t i = self->is_loop; i < self->is_loop + self->carried; i++)
        if (nn_dtype_is_float(nn_dtype_of(outputs[i]))) // mixed precision may have narrowed it
            outputs[i] = nn_cast(outputs[i], nn_dtype_of(inputs[i]));
    if (self->stops)
        outputs[self->inner->output_count] = nn_not(nn_reshape(outputs[0], NN_SCALAR_SHAPE));
    if (self->is_loop)
        outputs[0] = nn_add(inputs[0], nn_integer(nn, 1));
}

// `count` is as for nn_loop. False if the body has to be run turn by turn.
static bool trace_turns(looping *self, nn_tensor count)
{
    const double most_kept = 0x1p28; // bytes of the states that a gradient needs
    const use *u = self->u;
    int32_t states = self->is_loop + self->carried;
    nn_tensor *all = region_allocate(
        u->memory, (size_t)states + (size_t)self->sliced + (size_t)self->collected + 1,
        sizeof *all);
    if (!all)
        return true;
    double bytes = 0;
    all[0] = nn_zeros(u->nn, device_dtype(u->nn, NN_I64), NN_SCALAR_SHAPE);
    for (int32_t i = 0; i < self->carried; i++) {
        nn_tensor state = all[self->is_loop + i] = tensor_of(u, self->results[i]);
        bytes += (double)nn_element_count(state) * (double)nn_dtype_size(nn_dtype_of(state));
    }
    for (int32_t i = 0; i < self->sliced; i++)
        all[states + i] = self->rows[i];
    nn_loop_description shape = {.size = sizeof shape,
                                 .steps = self->turns,
                                 .state_count = states,
                                 .input_count = self->sliced,
                                 .output_count = self->collected,
                                 .stops = self->stops,
                                 .checkpoint = bytes * (double)self->turns > most_kept};
    nn_loop(u->nn, trace_turn, self, &shape, count, all, all);
    if (!is_settled(u))
        return false;
    for (int32_t i = 0; i < self->carried + self->collected; i++)
        self->results[i] = (value){.tensor = all[self->is_loop + i]};
    return true;
}

// ---- Turn by turn -------------------------------------------------------------------------------

// With no turn, only the declaration tells what a row would have been.
static nn_tensor no_rows(const use *u, const port *declared)
{
    nn_shape row = declared->shape;
    row.rank = row.rank < 0 || row.rank == NN_MAX_RANK ? 0 : row.rank;
    for (int32_t axis = 0; axis < row.rank; axis++)
        row.sizes[axis] = row.sizes[axis] < 0 ? 0 : row.sizes[axis];
    return nn_zeros(u->nn, device_dtype(u->nn, declared->dtype), with_first_axis(row, 0));
}

// `rows` has those of the first turn, then those of the second, and so on.
static void collect(looping *self, const nn_tensor *rows, int32_t turns)
{
    const use *u = self->u;
    nn_tensor *own = region_allocate(u->memory, (size_t)turns, sizeof *own);
    for (int32_t i = 0; i < self->collected && !nn_failed(u->nn); i++) {
        for (int32_t turn = 0; turn < turns; turn++)
            own[turn] = rows[turn * self->collected + i];
        const port *declared = &self->inner->outputs[self->is_loop + self->carried + i];
        self->results[self->carried + i] =
            (value){.tensor = turns > 0 ? nn_stack(own, turns, 0) : no_rows(u, declared)};
    }
}

static void run_turns(looping *self, value condition)
{
    const use *u = self->u;
    value *taken = self->given + extra_inputs(self);
    value *made = region_allocate(u->memory, (size_t)self->inner->output_count, sizeof *made);
    LIST(nn_tensor) rows = {0};
    need_turns(u, self->stops ? 0 : self->turns);
    int32_t turn = 0;
    for (; turn < self->turns && !nn_failed(u->nn) && (!self->stops || is_true(u, condition));
         turn++) {
        memcpy(taken, self->results, (size_t)self->carried * sizeof(value));
        for (int32_t i = 0; i < self->sliced; i++)
            taken[self->carried + i] = (value){.tensor = nn_select(self->rows[i], 0, turn)};
        if (self->is_loop) {
            self->given[0] = on_host(u, NN_I64, turn);
            self->given[1] = on_host(u, NN_BOOL, true);
        }
        run_body(u, self->inner, self->given, made);
        condition = made[0];
        memcpy(self->results, made + self->is_loop, (size_t)self->carried * sizeof(value));
        for (int32_t i = self->inner->output_count - self->collected; i < self->inner->output_count;
             i++)
            (void)PUSH(&u->model->to, rows, tensor_of(u, made[i]));
    }
    collect(self, rows.items, turn);
    free(rows.items);
}

// ---- Loop ---------------------------------------------------------------------------------------

// Whether the body gives the condition that it got, or one that is always true.
static bool keeps_going(const use *u, const body *inner)
{
    int32_t result = inner->outputs[0].slot;
    while (step_is(producer_of(u->model, result), "Identity"))
        result = producer_of(u->model, result)->inputs[0];
    const known *fixed = u->model->slots[result].host;
    return result == inner->inputs[1].slot ||
           (fixed && fixed->count == 1 && real_item(fixed, 0) != 0);
}

// A gradient makes room for all the turns that a traced loop may take, so one with no real bound
// is not traced. Exporters write INT64_MAX for that, or INT32_MAX. Nor is one whose results have as
// many rows as its condition decides.
static nn_tensor loop(const use *u)
{
    looping self = {.u = u, .is_loop = true, .turns = integer_input(u, 0, INT64_MAX)};
    if (!has_input(u, 0) && !has_input(u, 1))
        return malformed(u, "it has neither a count nor a condition, and would never end");
    if (!begin_looping(&self))
        return NN_NO_TENSOR;
    value first = has_input(u, 1) ? value_at(u, u->step->inputs[1]) : on_host(u, NN_BOOL, true);
    nn_tensor count = NN_NO_TENSOR;
    if (!first.host)
        count =
            nn_mul(nn_reshape(tensor_of(u, first), NN_SCALAR_SHAPE), nn_integer(u->nn, self.turns));
    else if (!is_true(u, first))
        self.turns = 0;
    self.stops = has_input(u, 1) && (!first.host || !keeps_going(u, self.inner));
    bool is_bounded =
        self.turns > 0 && self.turns < INT32_MAX && !(self.stops && self.collected > 0);
    if (!nn_failed(u->nn) && !(is_bounded && trace_turns(&self, count)))
        run_turns(&self, first);
    return set_values(u, self.results);
}

// ---- Scan ---------------------------------------------------------------------------------------

static nn_tensor with_axis_moved(nn_tensor x, int32_t from, int32_t to)
{
    for (; from != to; from += from < to ? 1 : -1)
        x = nn_transpose(x, from, from + (from < to ? 1 : -1));
    return x;
}

static nn_tensor in_direction(const use *u, const char *attribute, int32_t index, nn_tensor x)
{
    return item_or(integer_list(u, attribute, ABSENT), index, 0) ? nn_flip(x, NN_AXES(0)) : x;
}

static int32_t scanned_axis(const use *u, const char *attribute, int32_t index, nn_tensor x)
{
    return axis_within(u, item_or(integer_list(u, attribute, ABSENT), index, 0), nn_rank(x));
}

static nn_tensor scan(const use *u)
{
    if (u->model->opset < 9)
        return unsupported(u, "the Scan of opset 8, with its axis for the batch, is not supported");
    looping self = {.u = u, .sliced = (int32_t)size_attribute(u, "num_scan_inputs")};
    if (!begin_looping(&self) ||
        !(self.rows = region_allocate(u->memory, (size_t)self.sliced, sizeof *self.rows)))
        return NN_NO_TENSOR;
    for (int32_t i = 0; i < self.sliced; i++) {
        nn_tensor x = operand(u, self.carried + i);
        x = with_axis_moved(x, scanned_axis(u, "scan_input_axes", i, x), 0);
        self.rows[i] = in_direction(u, "scan_input_directions", i, x);
        self.turns = nn_size(self.rows[0], 0);
        if (nn_size(x, 0) != self.turns)
            return malformed(u, "it scans %" PRId64 " rows of one input and %" PRId64 " of another",
                             self.turns, nn_size(x, 0));
    }
    if (!nn_failed(u->nn) && !(self.turns > 0 && trace_turns(&self, NN_NO_TENSOR)))
        run_turns(&self, (value){0});
    for (int32_t i = 0; i < self.collected && !nn_failed(u->nn); i++) {
        nn_tensor *y = &self.results[self.carried + i].tensor;
        *y = with_axis_moved(in_direction(u, "scan_output_directions", i, *y), 0,
                             scanned_axis(u, "scan_output_axes", i, *y));
    }
    return set_values(u, self.results);
}

const onnx_operator control_operators[] = {
    {"If", 1, 1, ANY_NUMBER, branch, .bodies = "then_branch else_branch"},
    {"Loop", 2, ANY_NUMBER, ANY_NUMBER, loop, .bodies = "body", .omissible = 1 | 2},
    {"Scan", 1, ANY_NUMBER, ANY_NUMBER, scan,
     "num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     .bodies = "body"},
    {0},
};
