// RNN, GRU and LSTM, as loops over time.
#include "onnx/operators/operators.h"

enum { INPUT, WEIGHT, RECURRENT_WEIGHT, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { MOST_ACTIVATIONS = 3 };

typedef struct state {
    nn_tensor hidden; // [N, H]
    nn_tensor cell;
} state;

typedef struct activation {
    nn_tensor (*plain)(nn_tensor x); // or else:
    nn_tensor (*tuned)(nn_tensor x, double alpha, double beta);
    double alpha;
    double beta;
} activation;

// One direction of a node.
typedef struct direction {
    const use *u;
    const struct cell_kind *kind;
    nn_tensor recurrent_weight; // [gates * H, H]
    nn_tensor recurrent_bias;   // only of a GRU: the others add it to the input's
    nn_tensor peepholes[3];
    activation activations[MOST_ACTIVATIONS];
    double clip;
} direction;

typedef struct cell_kind {
    int32_t gates;
    int32_t activation_count;
    const char *activations[MOST_ACTIVATIONS];
    state (*advance)(const direction *self, nn_tensor projected, state old);
} cell_kind;

// ---- Activations --------------------------------------------------------------------------------

static nn_tensor affine(nn_tensor x, double alpha, double beta)
{
    return nn_add_scalar(nn_mul_scalar(x, alpha), beta);
}

static nn_tensor hard_sigmoid(nn_tensor x, double alpha, double beta)
{
    return nn_clip_scalar(affine(x, alpha, beta), 0, 1);
}

static nn_tensor scaled_tanh(nn_tensor x, double alpha, double beta)
{
    return nn_mul_scalar(nn_tanh(nn_mul_scalar(x, beta)), alpha);
}

static nn_tensor elu(nn_tensor x, double alpha, double beta)
{
    (void)beta;
    return nn_elu(x, alpha);
}

static nn_tensor leaky_relu(nn_tensor x, double alpha, double beta)
{
    (void)beta;
    return nn_leaky_relu(x, alpha);
}

static nn_tensor thresholded_relu(nn_tensor x, double alpha, double beta)
{
    (void)beta;
    return nn_where(nn_greater(x, number_like(x, alpha)), x, number_like(x, 0));
}

// With the defaults of its alpha and beta, or NaN for one that it does not take. Any operator with
// one input and no attributes will do too. For other names it has no function.
static activation activation_named(span name)
{
    static const struct {
        const char *name;
        activation function;
    } rows[] = {{"Affine", {NULL, affine, 1, 0}},
                {"Elu", {NULL, elu, 1, NAN}},
                {"HardSigmoid", {NULL, hard_sigmoid, 0.2F, 0.5}},
                {"LeakyRelu", {NULL, leaky_relu, 0.01F, NAN}},
                {"ScaledTanh", {NULL, scaled_tanh, 1, 1}},
                {"ThresholdedRelu", {NULL, thresholded_relu, 1, NAN}}};
    for (int32_t i = 0; i < COUNT_OF(rows); i++)
        if (span_is(name, rows[i].name))
            return rows[i].function;
    const onnx_operator *op = find_operator(format_short("%.*s", SHOWN(name)).text);
    return (activation){op ? op->unary : NULL, NULL, NAN, NAN};
}

static activation listed_activation(const Onnx__AttributeProto *listed, size_t place)
{
    ProtobufCBinaryData text = listed->strings[place];
    return activation_named((span){text.len ? (const char *)text.data : "", text.len});
}

static const char *missing_activation(const Onnx__NodeProto *node)
{
    const Onnx__AttributeProto *listed = find_attribute(node, "activations");
    for (size_t i = 0; listed && i < listed->n_strings; i++)
        if (!listed_activation(listed, i).plain && !listed_activation(listed, i).tuned)
            return "an activation that is unknown";
    return NULL;
}

// The activations that take such a number use up the attribute's list in turn.
static void take_number(const use *u, const char *attribute, size_t *used, double *number)
{
    const Onnx__AttributeProto *listed = find_attribute(u->step->node, attribute);
    if (!isnan(*number) && listed && *used < listed->n_floats)
        *number = listed->floats[(*used)++];
}

static void read_activations(const use *u, int32_t side, direction *self)
{
    const Onnx__AttributeProto *listed = find_attribute(u->step->node, "activations");
    size_t count = (size_t)self->kind->activation_count;
    size_t end = (size_t)(side + 1) * count;
    if (listed && listed->n_strings < end) {
        malformed(u, "each direction needs %zu activations", count);
        listed = NULL;
    }
    for (size_t place = 0, alphas = 0, betas = 0; place < end; place++) {
        activation *own = &self->activations[place % count];
        *own = listed ? listed_activation(listed, place)
                      : activation_named(span_of(self->kind->activations[place % count]));
        take_number(u, "activation_alpha", &alphas, &own->alpha);
        take_number(u, "activation_beta", &betas, &own->beta);
    }
}

static nn_tensor applied(const activation *function, nn_tensor x)
{
    return function->plain ? function->plain(x)
                           : function->tuned(x, function->alpha, function->beta);
}

static nn_tensor activated(const direction *self, int32_t which, nn_tensor x)
{
    return applied(&self->activations[which],
                   isinf(self->clip) ? x : nn_clip_scalar(x, -self->clip, self->clip));
}

// ---- One step -----------------------------------------------------------------------------------

static nn_tensor complement(nn_tensor gate)
{
    return nn_sub(number_like(gate, 1), gate);
}

static state advance_rnn(const direction *self, nn_tensor projected, state old)
{
    old.hidden = activated(
        self, 0, nn_add(projected, nn_affine(old.hidden, self->recurrent_weight, NN_NO_TENSOR)));
    return old;
}

static state advance_gru(const direction *self, nn_tensor projected, state old)
{
    enum { UPDATE, RESET, CANDIDATE, GATES };
    nn_tensor of_input[GATES];
    nn_tensor of_hidden[GATES];
    nn_split(projected, 1, NULL, GATES, of_input);
    nn_split(nn_affine(old.hidden, self->recurrent_weight, self->recurrent_bias), 1, NULL, GATES,
             of_hidden);
    nn_tensor update = activated(self, 0, nn_add(of_input[UPDATE], of_hidden[UPDATE]));
    nn_tensor reset = activated(self, 0, nn_add(of_input[RESET], of_hidden[RESET]));
    if (integer_attribute(self->u, "linear_before_reset", 0))
        of_hidden[CANDIDATE] = nn_mul(reset, of_hidden[CANDIDATE]);
    else
        nn_split(nn_affine(nn_mul(reset, old.hidden), self->recurrent_weight, self->recurrent_bias),
                 1, NULL, GATES, of_hidden);
    nn_tensor candidate = activated(self, 1, nn_add(of_input[CANDIDATE], of_hidden[CANDIDATE]));
    old.hidden = nn_add(nn_mul(complement(update), candidate), nn_mul(update, old.hidden));
    return old;
}

static nn_tensor lstm_gate(const direction *self, const nn_tensor *sums, int32_t gate,
                           nn_tensor cell)
{
    nn_tensor peephole = self->peepholes[gate];
    return activated(self, 0,
                     peephole.context ? nn_add(sums[gate], nn_mul(peephole, cell)) : sums[gate]);
}

static state advance_lstm(const direction *self, nn_tensor projected, state old)
{
    enum { IN, OUT, FORGET, CANDIDATE, GATES };
    nn_tensor sums[GATES];
    nn_split(nn_add(projected, nn_affine(old.hidden, self->recurrent_weight, NN_NO_TENSOR)), 1,
             NULL, GATES, sums);
    nn_tensor in = lstm_gate(self, sums, IN, old.cell);
    nn_tensor forget = integer_attribute(self->u, "input_forget", 0)
                           ? complement(in)
                           : lstm_gate(self, sums, FORGET, old.cell);
    nn_tensor cell =
        nn_add(nn_mul(forget, old.cell), nn_mul(in, activated(self, 1, sums[CANDIDATE])));
    return (state){nn_mul(lstm_gate(self, sums, OUT, cell), applied(&self->activations[2], cell)),
                   cell};
}

// ---- A sequence ---------------------------------------------------------------------------------

// With layout 1, the batch comes before time, and before the direction.
static nn_tensor with_layout(const use *u, nn_tensor x)
{
    return integer_attribute(u, "layout", 0) ? nn_transpose(x, 0, 1) : x;
}

static nn_tensor first_state(const use *u, int32_t index, int32_t side, nn_tensor x)
{
    nn_shape shape = NN_SHAPE(nn_size(x, 1), nn_size(operand(u, RECURRENT_WEIGHT), 2));
    if (!has_input(u, index))
        return nn_zeros(u->nn, nn_dtype_of(x), shape);
    return nn_broadcast(nn_select(with_layout(u, operand(u, index)), 0, side), shape);
}

// Prepares a direction, and gives the inputs' share of the gates, [T, N, gates * H].
static nn_tensor begin_direction(const use *u, const cell_kind *kind, int32_t side, nn_tensor x,
                                 direction *self)
{
    *self = (direction){.u = u,
                        .kind = kind,
                        .recurrent_weight = nn_select(operand(u, RECURRENT_WEIGHT), 0, side),
                        .clip = real_attribute(u, "clip", INFINITY)};
    read_activations(u, side, self);
    if (has_input(u, PEEPHOLES))
        nn_split(nn_select(operand(u, PEEPHOLES), 0, side), 0, NULL, 3, self->peepholes);
    nn_tensor biases[] = {NN_NO_TENSOR, NN_NO_TENSOR};
    if (has_input(u, BIAS))
        nn_split(nn_select(operand(u, BIAS), 0, side), 0, NULL, 2, biases);
    if (kind->advance == advance_gru)
        self->recurrent_bias = biases[1];
    else if (has_input(u, BIAS))
        biases[0] = nn_add(biases[0], biases[1]);
    if (nn_size(self->recurrent_weight, 0) != kind->gates * nn_size(self->recurrent_weight, 1))
        malformed(u, "the recurrent weight %s is not [directions, %d * H, H]",
                  shape_text(input_shape(u, RECURRENT_WEIGHT)).text, kind->gates);
    return nn_affine(x, nn_select(operand(u, WEIGHT), 0, side), biases[0]);
}

static int32_t state_count(const cell_kind *kind)
{
    return kind->advance == advance_lstm ? 2 : 1;
}

// After the states come a row of the projected inputs and, with lengths, which samples have that
// row. Past a sample's length its state stays as it is, and its output is zero.
static void take_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const direction *self = user;
    int32_t count = state_count(self->kind);
    state next = self->kind->advance(self, inputs[count], (state){inputs[0], inputs[count - 1]});
    outputs[count] = next.hidden;
    for (int32_t i = 0; i < count; i++)
        outputs[i] = nn_cast(i == 0 ? next.hidden : next.cell, nn_dtype_of(inputs[i]));
    for (int32_t i = 0; i <= count && has_input(self->u, LENGTHS); i++)
        outputs[i] = nn_where(inputs[count + 1], outputs[i],
                              i < count ? inputs[i] : number_like(outputs[i], 0));
}

// Gives [T, N, H].
static nn_tensor run_direction(const use *u, const cell_kind *kind, int32_t side, bool backwards,
                               nn_tensor x, state *last)
{
    direction self;
    int32_t count = state_count(kind);
    nn_tensor all[4] = {first_state(u, FIRST_HIDDEN, side, x), first_state(u, FIRST_CELL, side, x)};
    all[count] = begin_direction(u, kind, side, x, &self);
    if (has_input(u, LENGTHS))
        all[count + 1] = nn_less(with_trailing_ones(counting(u->nn, nn_size(x, 0)), 2),
                                 with_trailing_ones(operand(u, LENGTHS), 1));
    nn_loop_description steps = {.size = sizeof steps,
                                 .state_count = count,
                                 .input_count = 1 + has_input(u, LENGTHS),
                                 .output_count = 1,
                                 .reverse = backwards};
    nn_loop(u->nn, take_step, &self, &steps, NN_NO_TENSOR, all, all);
    *last = (state){all[0], all[count - 1]};
    return all[count];
}

static nn_tensor recurrent(const use *u)
{
    static const cell_kind rnn = {1, 1, {"Tanh"}, advance_rnn};
    static const cell_kind gru = {3, 2, {"Sigmoid", "Tanh"}, advance_gru};
    static const cell_kind lstm = {4, 3, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm};
    const cell_kind *kind = step_is(u->step, "LSTM")  ? &lstm
                            : step_is(u->step, "GRU") ? &gru
                                                      : &rnn;
    enum { FORWARD, REVERSE, BOTH };
    int32_t way = CHOICE(u, "direction", "forward", "reverse", "bidirectional");
    int32_t count = way == BOTH ? 2 : 1;
    nn_tensor x = with_layout(u, operand(u, INPUT));
    if (nn_rank(x) != 3 || nn_size(x, 0) < 1 || nn_size(operand(u, WEIGHT), 0) != count)
        return malformed(
            u, "the input %s and the weight %s do not make a sequence with %d directions",
            shape_text(input_shape(u, INPUT)).text, shape_text(input_shape(u, WEIGHT)).text, count);
    nn_tensor outputs[2];
    nn_tensor hidden[2];
    nn_tensor cells[2];
    for (int32_t side = 0; side < count; side++) {
        state last;
        outputs[side] = run_direction(u, kind, side, way == REVERSE || side == 1, x, &last);
        hidden[side] = last.hidden;
        cells[side] = last.cell;
    }
    set_output(u, 1, with_layout(u, nn_stack(hidden, count, 0)));
    set_output(u, 2, with_layout(u, nn_stack(cells, count, 0)));
    nn_tensor y = nn_stack(outputs, count, 1);
    return integer_attribute(u, "layout", 0) ? nn_permute(y, NN_AXES(2, 0, 1, 3)) : y;
}

#define RECURRENT_ATTRIBUTES                                                                       \
    "activation_alpha activation_beta activations clip direction hidden_size layout "
enum { STARTING_VALUES = 1U << LENGTHS | 1U << FIRST_HIDDEN | 1U << FIRST_CELL };

const onnx_operator recurrent_operators[] = {
    {"RNN", 3, 6, 2, recurrent, RECURRENT_ATTRIBUTES, .settings = STARTING_VALUES,
     .missing_option = missing_activation},
    {"GRU", 3, 6, 2, recurrent, RECURRENT_ATTRIBUTES "linear_before_reset",
     .settings = STARTING_VALUES, .missing_option = missing_activation},
    {"LSTM", 3, 8, 3, recurrent, RECURRENT_ATTRIBUTES "input_forget", .settings = STARTING_VALUES,
     .missing_option = missing_activation},
    {0},
};
