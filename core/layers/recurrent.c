// RNN, GRU and LSTM layers: stacked, in one or both directions, over sequences of unequal length.
#include "graph/precision.h"
#include "layers/builtin.h"
#include "ops/pointwise.h"

#include <nngrad/loop.h>

#include <stdio.h>

typedef struct recurrent_config {
    int64_t inputs;
    int64_t width;
    nn_recurrent_options options;
} recurrent_config;

enum { MOST_LAYERS = 64, MOST_STATES = 2, LONGEST_SEQUENCE = INT32_MAX / 2 };

static const recurrent_config defaults = {
    .options = {.layers = 1, .bias = true, .batch_first = true}};

#define RECURRENT_FIELDS                                                                           \
    SIZE_FIELD("inputs", recurrent_config, inputs, 1),                                             \
        SIZE_FIELD("width", recurrent_config, width, 1),                                           \
        FIELD("layers", recurrent_config, options.layers, 1, MOST_LAYERS),                         \
        FIELD("dropout", recurrent_config, options.dropout, 0, 1),                                 \
        BOOL_FIELD("bias", recurrent_config, options.bias),                                        \
        BOOL_FIELD("bidirectional", recurrent_config, options.bidirectional),                      \
        BOOL_FIELD("batch_first", recurrent_config, options.batch_first)

static const field fields[] = {RECURRENT_FIELDS};
static const field rnn_fields[] = {
    RECURRENT_FIELDS,
    FIELD("nonlinearity", recurrent_config, options.nonlinearity, NN_RNN_TANH, NN_RNN_RELU)};

// The variables of one unit, which is one direction of one of the stacked layers.
enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH };
// Among inputs and outputs, where an LSTM's cell comes next. The last input is the lengths.
enum { INPUT, HIDDEN };

// ---- The cells ----------------------------------------------------------------------------------

// What the steps of one unit share. G is the width H times the number of gates.
typedef struct recurrence {
    const struct cell *cell;
    nn_nonlinearity nonlinearity;
    nn_tensor weight; // [G, H]
    nn_tensor bias;   // [G], where it cannot join the input's; or NN_NO_TENSOR
    bool has_lengths;
} recurrence;

// A step takes the states [N, H], and [N, G] for each of two products: the input's and the hidden
// state's.
typedef struct cell {
    int32_t gates;
    int32_t state_count;
    bool joins_biases;
    void (*step)(const recurrence *self, const nn_tensor *states, nn_tensor projected,
                 nn_tensor product, nn_tensor *next);
} cell;

static nn_tensor gate_of(nn_tensor x, int32_t gate, nn_tensor hidden)
{
    int64_t width = nn_size(hidden, 1);
    return sliced(x, 1, gate * width, width);
}

static void rnn_step(const recurrence *self, const nn_tensor *states, nn_tensor projected,
                     nn_tensor product, nn_tensor *next)
{
    (void)states;
    next[0] = (self->nonlinearity == NN_RNN_RELU ? nn_relu : nn_tanh)(nn_add(product, projected));
}

static void gru_step(const recurrence *self, const nn_tensor *states, nn_tensor projected,
                     nn_tensor product, nn_tensor *next)
{
    (void)self;
    enum { RESET, UPDATE, NEW, GATES };
    nn_tensor hidden = states[0];
    nn_tensor gates[GATES];
    for (int32_t i = RESET; i <= UPDATE; i++)
        gates[i] = nn_sigmoid(nn_add(gate_of(projected, i, hidden), gate_of(product, i, hidden)));
    nn_tensor recalled = nn_mul(gates[RESET], gate_of(product, NEW, hidden));
    gates[NEW] = nn_tanh(nn_add(gate_of(projected, NEW, hidden), recalled));
    next[0] = nn_add(gates[NEW], nn_mul(gates[UPDATE], nn_sub(hidden, gates[NEW])));
}

static void lstm_step(const recurrence *self, const nn_tensor *states, nn_tensor projected,
                      nn_tensor product, nn_tensor *next)
{
    (void)self;
    enum { IN, FORGET, NEW, OUT, GATES };
    nn_tensor sum = nn_add(product, projected);
    nn_tensor gates[GATES];
    for (int32_t i = IN; i <= OUT; i++)
        gates[i] = (i == NEW ? nn_tanh : nn_sigmoid)(gate_of(sum, i, states[0]));
    nn_tensor kept = nn_mul(gates[FORGET], states[1]);
    next[1] = nn_add(kept, nn_mul(gates[IN], gates[NEW]));
    next[0] = nn_mul(gates[OUT], nn_tanh(next[1]));
}

typedef enum cell_type { CELL_LSTM, CELL_GRU, CELL_RNN } cell_type;

static const cell cells[] = {[CELL_LSTM] = {4, 2, true, lstm_step},
                             [CELL_GRU] = {3, 1, false, gru_step},
                             [CELL_RNN] = {1, 1, true, rnn_step}};

// The loop's inputs are the input's product, and whether each sample is within its length. Its
// output is the hidden state.
static void take_step(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const recurrence *self = user;
    int32_t count = self->cell->state_count;
    nn_tensor product = nn_affine(inputs[0], self->weight, self->bias);
    self->cell->step(self, inputs, inputs[count], product, outputs);
    for (int32_t i = 0; self->has_lengths && i < count; i++)
        outputs[i] = nn_where(inputs[count + 1], outputs[i], inputs[i]);
    outputs[count] = outputs[0];
}

// ---- The layers ---------------------------------------------------------------------------------

static const cell *cell_of(const nn_layer *self)
{
    return self->builtin->variant;
}

static int32_t direction_count(const recurrent_config *config)
{
    return config->options.bidirectional ? 2 : 1;
}

static int32_t unit_count(const recurrent_config *config)
{
    return (int32_t)config->options.layers * direction_count(config);
}

static int32_t variables_per_unit(const recurrent_config *config)
{
    return config->options.bias ? 4 : 2;
}

static void recurrent_fill(nn_layer *self)
{
    static const char *const stems[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    const recurrent_config *config = self->config;
    int32_t directions = direction_count(config);
    int64_t rows = cell_of(self)->gates * config->width;
    for (int32_t unit = 0; unit < unit_count(config); unit++) {
        int64_t inputs = unit < directions ? config->inputs : directions * config->width;
        const nn_shape shapes[] = {NN_SHAPE(rows, inputs), NN_SHAPE(rows, config->width),
                                   NN_SHAPE(rows), NN_SHAPE(rows)};
        for (int32_t i = 0; i < variables_per_unit(config); i++) {
            char name[40];
            snprintf(name, sizeof name, "%s_l%d%s", stems[i], unit / directions,
                     unit % directions ? "_reverse" : "");
            add_uniform(self, name, shapes[i], (double)config->width);
        }
    }
}

static bool check_inputs(const nn_layer *self, const nn_tensor *inputs)
{
    const recurrent_config *config = self->config;
    bool batch_first = config->options.batch_first;
    nn_shape shape = nn_shape_of(inputs[INPUT]);
    int64_t length = shape.sizes[batch_first];
    int64_t batch = shape.sizes[!batch_first];
    if (shape.rank != 3 || shape.sizes[2] != config->inputs || length < 1 ||
        length > LONGEST_SEQUENCE)
        fail(self->nn, NN_ERROR_SHAPE, "%s: the input must be [%s, %lld] with T > 0, not %s",
             self->kind, batch_first ? "N, T" : "T, N", (long long)config->inputs,
             shape_text(shape).text);
    for (int32_t i = HIDDEN; i < self->inputs.count; i++) {
        bool is_lengths = i == self->inputs.count - 1;
        nn_shape given = nn_shape_of(inputs[i]);
        nn_shape wanted =
            is_lengths ? NN_SHAPE(batch) : NN_SHAPE(unit_count(config), batch, config->width);
        if (is_given(inputs[i]) && !shape_equal(&given, &wanted))
            fail(self->nn, NN_ERROR_SHAPE, "%s: \"%s\" must be %s, not %s", self->kind,
                 self->inputs.items[i], shape_text(wanted).text, shape_text(given).text);
    }
    return !nn_failed(self->nn);
}

// Bool [T, N, 1]. A length outside [0, T] is an error at run time.
static nn_tensor within_lengths(const nn_layer *self, nn_tensor lengths, int64_t length)
{
    call c = call_begin(self->nn, self->kind);
    lengths = checked_indices(as_indices(c.nn, lengths, "the lengths"), length + 1);
    nn_tensor times = positions(c.nn, NN_SHAPE(length, 1, 1));
    return call_return(c, nn_less(times, nn_unsqueeze(lengths, 1)));
}

// Gives the last states, and then the hidden state after each step. The input's product is taken
// for all steps at once. The steps keep its dtype, whatever the precision.
static void run_unit(nn_layer *self, int32_t unit, nn_tensor x, const nn_tensor *inputs,
                     nn_tensor active, nn_tensor *results)
{
    const recurrent_config *config = self->config;
    recurrence steps = {cell_of(self), config->options.nonlinearity,
                        .has_lengths = is_given(active)};
    int32_t first = unit * variables_per_unit(config);
    int32_t count = steps.cell->state_count;
    nn_tensor bias = config->options.bias ? nn_weight(self, first + BIAS_IH) : NN_NO_TENSOR;
    if (config->options.bias && steps.cell->joins_biases)
        bias = nn_add(bias, nn_weight(self, first + BIAS_HH));
    nn_tensor projected = unmixed(project(self, x, first + WEIGHT_IH, bias));
    tensor_type state = {nn_dtype_of(projected), NN_SHAPE(nn_size(projected, 1), config->width)};
    steps.weight = nn_cast(nn_weight(self, first + WEIGHT_HH), state.dtype);
    if (config->options.bias && !steps.cell->joins_biases)
        steps.bias = nn_cast(nn_weight(self, first + BIAS_HH), state.dtype);
    nn_tensor operands[MOST_STATES + 2];
    for (int32_t i = 0; i < count; i++)
        operands[i] = is_given(inputs[HIDDEN + i])
                          ? nn_cast(nn_select(inputs[HIDDEN + i], 0, unit), state.dtype)
                          : constant_full(self->nn, state, 0);
    operands[count] = projected;
    operands[count + 1] = active;
    nn_loop_description loop = {sizeof loop, .state_count = count,
                                .input_count = 1 + is_given(active), .output_count = 1,
                                .reverse = unit % direction_count(config) == 1};
    exact_begin(self->nn);
    nn_loop(self->nn, take_step, &steps, &loop, NN_NO_TENSOR, operands, results);
    exact_end(self->nn);
}

// Between the layer's own order of axes and [T, N, ...], either way.
static nn_tensor reordered(const nn_layer *self, nn_tensor x)
{
    return ((const recurrent_config *)self->config)->options.batch_first ? nn_transpose(x, 0, 1)
                                                                         : x;
}

static void run_units(nn_layer *self, nn_tensor x, const nn_tensor *inputs, nn_tensor active,
                      nn_tensor *outputs)
{
    const recurrent_config *config = self->config;
    int32_t directions = direction_count(config);
    int32_t count = cell_of(self)->state_count;
    nn_tensor last[MOST_STATES][2 * MOST_LAYERS];
    for (int32_t unit = 0; unit < unit_count(config); unit += directions) {
        if (unit > 0)
            x = nn_dropout(x, config->options.dropout, nn_is_training(self));
        nn_tensor states[2];
        for (int32_t i = 0; i < directions; i++) {
            nn_tensor results[MOST_STATES + 1] = {0};
            run_unit(self, unit + i, x, inputs, active, results);
            for (int32_t k = 0; k < count; k++)
                last[k][unit + i] = results[k];
            states[i] = results[count];
        }
        x = nn_concat(states, directions, 2);
    }
    outputs[0] = reordered(self, is_given(active) ? masked(x, active) : x);
    for (int32_t i = 0; i < count; i++)
        outputs[HIDDEN + i] = nn_stack(last[i], unit_count(config), 0);
}

static void recurrent_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    if (!check_inputs(self, inputs))
        return;
    nn_tensor x = reordered(self, inputs[INPUT]);
    nn_tensor active = inputs[self->inputs.count - 1];
    if (is_given(active)) {
        active = within_lengths(self, active, nn_size(x, 0));
        x = masked(x, active); // whatever the padding holds, even NaN
    }
    run_units(self, x, inputs, active, outputs);
}

static const char *const input_names[] = {"input", "hidden", "lengths", NULL};
static const char *const output_names[] = {"output", "hidden", NULL};

const layer_kind recurrent_kinds[] = {
    [CELL_LSTM] = {"lstm", recurrent_forward, recurrent_fill, CONFIG(defaults, fields),
                   .inputs = (const char *const[]){"input", "hidden", "cell", "lengths", NULL},
                   .outputs = (const char *const[]){"output", "hidden", "cell", NULL},
                   &cells[CELL_LSTM]},
    [CELL_GRU] = {"gru", recurrent_forward, recurrent_fill, CONFIG(defaults, fields), input_names,
                  output_names, &cells[CELL_GRU]},
    [CELL_RNN] = {"rnn", recurrent_forward, recurrent_fill, CONFIG(defaults, rnn_fields),
                  input_names, output_names, &cells[CELL_RNN]},
    {0},
};

void nn_recurrent_options_init(nn_recurrent_options *options, size_t size)
{
    sized_write(options, size, &defaults.options, sizeof *options);
}

static nn_layer *create(nn_context *nn, cell_type type, int64_t inputs, int64_t width,
                        const nn_recurrent_options *options)
{
    recurrent_config config = {inputs, width, defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &recurrent_kinds[type], &config);
}

nn_layer *nn_lstm_layer(nn_context *nn, int64_t inputs, int64_t width,
                        const nn_recurrent_options *options)
{
    return create(nn, CELL_LSTM, inputs, width, options);
}

nn_layer *nn_gru_layer(nn_context *nn, int64_t inputs, int64_t width,
                       const nn_recurrent_options *options)
{
    return create(nn, CELL_GRU, inputs, width, options);
}

nn_layer *nn_rnn_layer(nn_context *nn, int64_t inputs, int64_t width,
                       const nn_recurrent_options *options)
{
    return create(nn, CELL_RNN, inputs, width, options);
}
