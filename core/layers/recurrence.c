// The time loops of LSTM and GRU, forwards and for the gradient.
//
// Each loop is one node until it is planned, so building a step costs the same at any length. The
// gradient is written out so that the weight's is one large product after the loop, instead of a
// small one at each step. It unrolls the forward loop again, and the planner merges the two.
#include "layers/recurrence.h"

#include "graph/owned.h"
#include "ops/pointwise.h"

enum { CELL, BACKWARDS, ATTRIBUTE_COUNT };
enum { MOST_GATES = 4 };

// All [N, H].
typedef struct state {
    nn_tensor hidden;
    nn_tensor cell;
} state;

// What a step's gradient needs of it.
typedef struct step_record {
    state before;
    nn_tensor gates[MOST_GATES];
    nn_tensor inner; // LSTM: tanh of the new cell. GRU: the hidden product's part in the new gate
} step_record;

// The gradients of a step's two products, [N, G], and of its earlier state on every other way.
typedef struct step_gradients {
    nn_tensor projected;
    nn_tensor product;
    state direct;
} step_gradients;

static nn_tensor gate_part(nn_tensor x, int32_t gate, const step_record *record)
{
    int64_t width = nn_size(record->before.hidden, 1);
    return sliced(x, 1, gate * width, width);
}

static nn_tensor through_sigmoid(nn_tensor upstream, nn_tensor y)
{
    return nn_mul(upstream, nn_mul(y, one_minus(y)));
}

static nn_tensor through_tanh(nn_tensor upstream, nn_tensor y)
{
    return nn_mul(upstream, one_minus(nn_mul(y, y)));
}

// ---- The cells ----------------------------------------------------------------------------------

enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE };

static state lstm_step(nn_tensor projected, nn_tensor product, step_record *record)
{
    nn_tensor *gates = record->gates;
    nn_tensor sum = nn_add(product, projected);
    for (int32_t i = INPUT_GATE; i <= OUTPUT_GATE; i++)
        gates[i] = (i == CELL_GATE ? nn_tanh : nn_sigmoid)(gate_part(sum, i, record));
    nn_tensor kept = nn_mul(gates[FORGET_GATE], record->before.cell);
    nn_tensor cell = nn_add(kept, nn_mul(gates[INPUT_GATE], gates[CELL_GATE]));
    record->inner = nn_tanh(cell);
    return (state){nn_mul(gates[OUTPUT_GATE], record->inner), cell};
}

static step_gradients lstm_step_gradient(const step_record *record, state upstream)
{
    const nn_tensor *gates = record->gates;
    nn_tensor cell = nn_add(
        upstream.cell, through_tanh(nn_mul(upstream.hidden, gates[OUTPUT_GATE]), record->inner));
    nn_tensor parts[MOST_GATES];
    parts[INPUT_GATE] = through_sigmoid(nn_mul(cell, gates[CELL_GATE]), gates[INPUT_GATE]);
    parts[FORGET_GATE] = through_sigmoid(nn_mul(cell, record->before.cell), gates[FORGET_GATE]);
    parts[CELL_GATE] = through_tanh(nn_mul(cell, gates[INPUT_GATE]), gates[CELL_GATE]);
    parts[OUTPUT_GATE] =
        through_sigmoid(nn_mul(upstream.hidden, record->inner), gates[OUTPUT_GATE]);
    nn_tensor earlier_cell = nn_mul(cell, gates[FORGET_GATE]);
    nn_tensor sum = nn_concat(parts, 4, 1);
    return (step_gradients){sum, sum, {.cell = earlier_cell}};
}

enum { RESET_GATE, UPDATE_GATE, NEW_GATE };

static state gru_step(nn_tensor projected, nn_tensor product, step_record *record)
{
    nn_tensor *gates = record->gates;
    for (int32_t i = RESET_GATE; i <= UPDATE_GATE; i++)
        gates[i] =
            nn_sigmoid(nn_add(gate_part(projected, i, record), gate_part(product, i, record)));
    record->inner = gate_part(product, NEW_GATE, record);
    nn_tensor recalled = nn_mul(gates[RESET_GATE], record->inner);
    gates[NEW_GATE] = nn_tanh(nn_add(gate_part(projected, NEW_GATE, record), recalled));
    nn_tensor gap = nn_sub(record->before.hidden, gates[NEW_GATE]);
    return (state){.hidden = nn_add(gates[NEW_GATE], nn_mul(gates[UPDATE_GATE], gap))};
}

static step_gradients gru_step_gradient(const step_record *record, state upstream)
{
    const nn_tensor *gates = record->gates;
    nn_tensor direct = nn_mul(upstream.hidden, gates[UPDATE_GATE]);
    nn_tensor gap = nn_sub(record->before.hidden, gates[NEW_GATE]);
    nn_tensor parts[3];
    parts[NEW_GATE] = through_tanh(nn_sub(upstream.hidden, direct), gates[NEW_GATE]);
    parts[UPDATE_GATE] = through_sigmoid(nn_mul(upstream.hidden, gap), gates[UPDATE_GATE]);
    parts[RESET_GATE] = through_sigmoid(nn_mul(parts[NEW_GATE], record->inner), gates[RESET_GATE]);
    nn_tensor projected = nn_concat(parts, 3, 1);
    parts[NEW_GATE] = nn_mul(parts[NEW_GATE], gates[RESET_GATE]);
    return (step_gradients){projected, nn_concat(parts, 3, 1), {.hidden = direct}};
}

// ---- The loops ----------------------------------------------------------------------------------

typedef struct loop {
    nn_context *nn;
    const nn_tensor *input;
    nn_tensor active;
    bool is_lstm;
    bool backwards;
    int32_t length;
    step_record *records; // by time
    nn_tensor *rows;      // room for two tensors for each time
    nn_tensor states;
    state last;
} loop;

static int32_t time_of(const loop *self, int32_t step)
{
    return self->backwards ? self->length - 1 - step : step;
}

static nn_tensor at_time(nn_tensor x, int32_t time)
{
    nn_shape shape = nn_shape_of(x);
    return reshaped(sliced(x, 0, time, 1), shape_without_axes(&shape, 1));
}

static nn_tensor where_active(const loop *self, int32_t time, nn_tensor x, nn_tensor otherwise)
{
    if (!is_given(self->active) || !is_given(x))
        return x;
    return nn_where(at_time(self->active, time), x, otherwise);
}

static void loop_free(loop *self)
{
    heap_free(heap_of(self->nn), self->records);
    heap_free(heap_of(self->nn), self->rows);
}

// The last `upstream_count` inputs are not the forward op's.
static loop unroll(const op_args *a, int32_t upstream_count)
{
    const nn_tensor *input = a->input;
    bool has_active = a->input_count - upstream_count > SEQUENCE_ACTIVE;
    loop self = {.nn = a->nn,
                 .input = input,
                 .active = has_active ? input[SEQUENCE_ACTIVE] : NN_NO_TENSOR,
                 .is_lstm = a->attribute[CELL].integer == CELL_LSTM,
                 .backwards = a->attribute[BACKWARDS].integer,
                 .length = (int32_t)nn_size(input[SEQUENCE_PROJECTED], 0)};
    self.records = heap_allocate(heap_of(a->nn), (size_t)self.length, sizeof *self.records);
    self.rows = heap_allocate(heap_of(a->nn), (size_t)self.length, 2 * sizeof *self.rows);
    state now = {input[SEQUENCE_HIDDEN], self.is_lstm ? input[SEQUENCE_EXTRA] : NN_NO_TENSOR};
    nn_tensor bias = self.is_lstm ? NN_NO_TENSOR : input[SEQUENCE_EXTRA];
    for (int32_t step = 0; step < self.length && !nn_failed(a->nn); step++) {
        int32_t time = time_of(&self, step);
        self.records[time].before = now;
        nn_tensor product = nn_affine(now.hidden, input[SEQUENCE_WEIGHT], bias);
        nn_tensor projected = at_time(input[SEQUENCE_PROJECTED], time);
        state next = (self.is_lstm ? lstm_step : gru_step)(projected, product, &self.records[time]);
        now.hidden = self.rows[time] = where_active(&self, time, next.hidden, now.hidden);
        now.cell = where_active(&self, time, next.cell, now.cell);
    }
    self.last = now;
    self.states = nn_failed(a->nn) ? invalid_tensor(a->nn) : nn_stack(self.rows, self.length, 0);
    return self;
}

static void recurrence_decompose(const op_args *a, nn_tensor *outputs)
{
    loop self = unroll(a, 0);
    outputs[SEQUENCE_STATES] = self.states;
    outputs[SEQUENCE_LAST_HIDDEN] = self.last.hidden;
    if (self.is_lstm)
        outputs[SEQUENCE_LAST_CELL] = self.last.cell;
    loop_free(&self);
}

// The sum over time of (the product's gradient)' x (the hidden state before that step).
static nn_tensor weight_gradient(const loop *self, nn_tensor products)
{
    nn_tensor first = nn_transpose(at_time(products, time_of(self, 0)), 0, 1);
    nn_tensor total = nn_matmul(first, self->input[SEQUENCE_HIDDEN]);
    if (self->length == 1)
        return total;
    nn_tensor later = sliced(products, 0, !self->backwards, self->length - 1);
    nn_tensor before = sliced(self->states, 0, self->backwards, self->length - 1);
    later = nn_transpose(nn_flatten(later, 0, 1), 0, 1);
    return nn_add(nn_matmul(later, nn_flatten(before, 0, 1)), total);
}

// Takes the gradient of the state after a step, and returns that of the state before it.
static state step_back(loop *self, int32_t time, state after)
{
    step_gradients found =
        (self->is_lstm ? lstm_step_gradient : gru_step_gradient)(&self->records[time], after);
    nn_tensor zero = literal(after.hidden, 0);
    nn_tensor product = where_active(self, time, found.product, zero);
    self->rows[time] = product;
    if (!self->is_lstm)
        self->rows[self->length + time] = where_active(self, time, found.projected, zero);
    nn_tensor hidden = nn_matmul(product, self->input[SEQUENCE_WEIGHT]);
    if (is_given(found.direct.hidden))
        hidden = nn_add(hidden, found.direct.hidden);
    return (state){where_active(self, time, hidden, after.hidden),
                   where_active(self, time, found.direct.cell, after.cell)};
}

// The inputs are the forward op's, and then the gradients of its outputs.
static void gradient_decompose(const op_args *a, nn_tensor *outputs)
{
    loop self = unroll(a, SEQUENCE_OUTPUT_COUNT);
    const nn_tensor *upstream = a->input + a->input_count - SEQUENCE_OUTPUT_COUNT;
    state now = {upstream[SEQUENCE_LAST_HIDDEN], upstream[SEQUENCE_LAST_CELL]};
    for (int32_t step = self.length - 1; step >= 0 && !nn_failed(a->nn); step--) {
        int32_t time = time_of(&self, step);
        now.hidden = nn_add(now.hidden, at_time(upstream[SEQUENCE_STATES], time));
        now = step_back(&self, time, now);
    }
    if (!nn_failed(a->nn)) {
        nn_tensor products = nn_stack(self.rows, self.length, 0);
        outputs[SEQUENCE_PROJECTED] =
            self.is_lstm ? products : nn_stack(self.rows + self.length, self.length, 0);
        outputs[SEQUENCE_WEIGHT] = weight_gradient(&self, products);
        outputs[SEQUENCE_HIDDEN] = now.hidden;
        outputs[SEQUENCE_EXTRA] = self.is_lstm ? now.cell : nn_sum(products, NN_AXES(0, 1), false);
    }
    loop_free(&self);
}

static void recurrence_gradient(const op_args *g, nn_tensor *gradients)
{
    static const op_def op = {COMPOSITE_OP("recurrence_grad", gradient_decompose)};
    nn_tensor inputs[SEQUENCE_INPUT_COUNT + SEQUENCE_OUTPUT_COUNT];
    tensor_type types[SEQUENCE_INPUT_COUNT];
    for (int32_t i = 0; i < g->input_count; i++) {
        inputs[i] = g->input[i];
        types[i] = type_of(g->input[i]);
    }
    for (int32_t i = 0; i < SEQUENCE_OUTPUT_COUNT; i++) {
        bool flows = i < g->output_count && is_given(g->upstream[i]);
        const tensor_type *type = &g->result[i < g->output_count ? i : SEQUENCE_LAST_HIDDEN];
        inputs[g->input_count + i] = flows ? g->upstream[i] : constant_full(g->nn, *type, 0);
    }
    add_node_with_results(g->nn, &op, types, SEQUENCE_ACTIVE, inputs,
                          g->input_count + SEQUENCE_OUTPUT_COUNT, g->attribute, ATTRIBUTE_COUNT,
                          gradients);
}

void run_recurrence(cell_type cell, bool backwards, const nn_tensor *inputs, nn_tensor *outputs)
{
    static const op_def op = {COMPOSITE_OP("recurrence", recurrence_decompose),
                              .gradient = recurrence_gradient};
    tensor_type hidden = type_of(inputs[SEQUENCE_HIDDEN]);
    tensor_type types[] = {type_of(inputs[SEQUENCE_PROJECTED]), hidden, hidden};
    types[SEQUENCE_STATES].shape.sizes[2] = hidden.shape.sizes[1];
    nn_number attributes[] = {[CELL] = integer(cell), [BACKWARDS] = integer(backwards)};
    add_node_with_results(inputs[0].context, &op, types, cell == CELL_LSTM ? 3 : 2, inputs,
                          SEQUENCE_ACTIVE + is_given(inputs[SEQUENCE_ACTIVE]), attributes,
                          ATTRIBUTE_COUNT, outputs);
}
