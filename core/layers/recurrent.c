// LSTM and GRU layers: stacked, in one or both directions, over sequences of unequal length.
#include "layers/builtin.h"
#include "layers/recurrence.h"
#include "ops/pointwise.h"

#include <stdio.h>

typedef struct recurrent_config {
    int64_t inputs;
    int64_t width;
    nn_recurrent_options options;
} recurrent_config;

enum { MOST_LAYERS = 64, LONGEST_SEQUENCE = INT32_MAX / 2 };

static const recurrent_config defaults = {
    .options = {.layers = 1, .bias = true, .batch_first = true}};

static const field fields[] = {
    SIZE_FIELD("inputs", recurrent_config, inputs, 1),
    SIZE_FIELD("width", recurrent_config, width, 1),
    FIELD("layers", recurrent_config, options.layers, 1, MOST_LAYERS),
    FIELD("dropout", recurrent_config, options.dropout, 0, 1),
    BOOL_FIELD("bias", recurrent_config, options.bias),
    BOOL_FIELD("bidirectional", recurrent_config, options.bidirectional),
    BOOL_FIELD("batch_first", recurrent_config, options.batch_first),
};

// The variables of one unit, which is one direction of one of the stacked layers.
enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH };
enum { INPUT, HIDDEN, CELL }; // among inputs and outputs. The last input is the lengths.

static cell_type cell_of(const nn_layer *self)
{
    return (cell_type)(self->builtin - recurrent_kinds);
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
    int64_t rows = (cell_of(self) == CELL_LSTM ? 4 : 3) * config->width;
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

// The input's product is taken for all times at once, before the time loop.
static void run_unit(nn_layer *self, int32_t unit, nn_tensor x, const nn_tensor *inputs,
                     nn_tensor active, nn_tensor *results)
{
    const recurrent_config *config = self->config;
    bool is_lstm = cell_of(self) == CELL_LSTM;
    bool has_bias = config->options.bias;
    int32_t first = unit * variables_per_unit(config);
    nn_tensor bias = has_bias ? nn_weight(self, first + BIAS_IH) : NN_NO_TENSOR;
    if (has_bias && is_lstm)
        bias = nn_add(bias, nn_weight(self, first + BIAS_HH));
    nn_tensor projected = unmixed(project(self, x, first + WEIGHT_IH, bias));
    nn_dtype dtype = nn_dtype_of(projected);
    nn_tensor zeros = constant_full(
        self->nn, (tensor_type){dtype, NN_SHAPE(nn_size(projected, 1), config->width)}, 0);
    nn_tensor operands[] = {projected, nn_weight(self, first + WEIGHT_HH), zeros, zeros, active};
    if (is_given(inputs[HIDDEN]))
        operands[SEQUENCE_HIDDEN] = nn_select(inputs[HIDDEN], 0, unit);
    if (is_lstm && is_given(inputs[CELL]))
        operands[SEQUENCE_EXTRA] = nn_select(inputs[CELL], 0, unit);
    if (!is_lstm)
        operands[SEQUENCE_EXTRA] = has_bias
                                       ? nn_weight(self, first + BIAS_HH)
                                       : nn_zeros(self->nn, dtype, NN_SHAPE(3 * config->width));
    for (int32_t i = SEQUENCE_WEIGHT; i <= SEQUENCE_EXTRA; i++)
        operands[i] = nn_cast(operands[i], dtype);
    run_recurrence(cell_of(self), unit % direction_count(config) == 1, operands, results);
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
    nn_tensor last[CELL + 1][2 * MOST_LAYERS];
    for (int32_t unit = 0; unit < unit_count(config); unit += directions) {
        if (unit > 0)
            x = nn_dropout(x, config->options.dropout, nn_is_training(self));
        nn_tensor states[2];
        for (int32_t i = 0; i < directions; i++) {
            nn_tensor results[SEQUENCE_OUTPUT_COUNT] = {0};
            run_unit(self, unit + i, x, inputs, active, results);
            states[i] = results[SEQUENCE_STATES];
            last[HIDDEN][unit + i] = results[SEQUENCE_LAST_HIDDEN];
            last[CELL][unit + i] = results[SEQUENCE_LAST_CELL];
        }
        x = nn_concat(states, directions, 2);
    }
    outputs[0] = reordered(self, is_given(active) ? masked(x, active) : x);
    for (int32_t i = HIDDEN; i < self->outputs.count; i++)
        outputs[i] = nn_stack(last[i], unit_count(config), 0);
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

const layer_kind recurrent_kinds[] = {
    [CELL_LSTM] = {"lstm", recurrent_forward, recurrent_fill, CONFIG(defaults, fields),
                   .inputs = (const char *const[]){"input", "hidden", "cell", "lengths", NULL},
                   .outputs = (const char *const[]){"output", "hidden", "cell", NULL}},
    [CELL_GRU] = {"gru", recurrent_forward, recurrent_fill, CONFIG(defaults, fields),
                  .inputs = (const char *const[]){"input", "hidden", "lengths", NULL},
                  .outputs = (const char *const[]){"output", "hidden", NULL}},
    {0},
};

void nn_recurrent_options_init(nn_recurrent_options *options, size_t size)
{
    sized_write(options, size, &defaults.options, sizeof *options);
}

static nn_layer *create(nn_context *nn, cell_type cell, int64_t inputs, int64_t width,
                        const nn_recurrent_options *options)
{
    recurrent_config config = {inputs, width, defaults.options};
    sized_read(&config.options, sizeof config.options, options);
    return builtin_create(nn, &recurrent_kinds[cell], &config);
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
