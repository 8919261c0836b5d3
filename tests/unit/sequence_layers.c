// Recurrent and attention layers, against plain C and against finite differences.
#include "layer_helpers.h"

enum { BATCH = 2, LENGTH = 3, INPUTS = 2, WIDTH = 4 };

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

// y = weight x + bias, with both read from the layer.
static void affine(nn_layer *layer, const char *weight_name, const char *bias_name, const double *x,
                   double *y)
{
    nn_tensor weight = nn_layer_variable(layer, weight_name);
    int64_t rows = nn_size(weight, 0);
    int64_t columns = nn_size(weight, 1);
    double elements[MOST_ELEMENTS];
    assert_int_equal(nn_to_f64(weight, elements, rows * columns), NN_OK);
    assert_int_equal(nn_to_f64(nn_layer_variable(layer, bias_name), y, rows), NN_OK);
    for (int64_t i = 0; i < rows * columns; i++)
        y[i / columns] += elements[i] * x[i % columns];
}

static void reference_step(nn_layer *layer, const char *suffix, const double *x, double *hidden,
                           double *cell)
{
    double a[4][WIDTH];
    double b[4][WIDTH];
    affine(layer, formatted("weight_ih_l0%s", suffix), formatted("bias_ih_l0%s", suffix), x,
           (double *)a);
    affine(layer, formatted("weight_hh_l0%s", suffix), formatted("bias_hh_l0%s", suffix), hidden,
           (double *)b);
    for (int i = 0; i < WIDTH; i++) {
        double first = sigmoid(a[0][i] + b[0][i]);
        double second = sigmoid(a[1][i] + b[1][i]);
        if (strcmp(nn_layer_kind(layer), "gru") == 0) {
            hidden[i] = (1 - second) * tanh(a[2][i] + first * b[2][i]) + second * hidden[i];
        } else {
            cell[i] = second * cell[i] + first * tanh(a[2][i] + b[2][i]);
            hidden[i] = sigmoid(a[3][i] + b[3][i]) * tanh(cell[i]);
        }
    }
}

static nn_layer *recurrent(nn_context *nn, bool is_lstm, int64_t layers)
{
    nn_recurrent_options options;
    nn_recurrent_options_init(&options, sizeof options);
    options.bidirectional = true;
    options.layers = layers;
    return (is_lstm ? nn_lstm_layer : nn_gru_layer)(nn, INPUTS, WIDTH, &options);
}

static void check_recurrent(nn_context *nn, bool is_lstm)
{
    const int32_t lengths[BATCH] = {LENGTH, 1};
    nn_layer *layer = recurrent(nn, is_lstm, 1);
    double x[BATCH][LENGTH][INPUTS];
    double hidden[2][BATCH][WIDTH];
    double cell[2][BATCH][WIDTH];
    double output[BATCH][LENGTH][2][WIDTH] = {0};
    nn_tensor inputs[4] = {wave(nn, 1, NN_SHAPE(BATCH, LENGTH, INPUTS)),
                           wave(nn, 2, NN_SHAPE(2, BATCH, WIDTH)),
                           wave(nn, 3, NN_SHAPE(2, BATCH, WIDTH))};
    nn_to_f64(inputs[0], (double *)x, BATCH * LENGTH * INPUTS);
    nn_to_f64(inputs[1], (double *)hidden, 2 * BATCH * WIDTH);
    nn_to_f64(inputs[2], (double *)cell, 2 * BATCH * WIDTH);
    for (int way = 0; way < 2; way++)
        for (int n = 0; n < BATCH; n++)
            for (int step = 0; step < lengths[n]; step++) {
                int time = way ? lengths[n] - 1 - step : step;
                reference_step(layer, way ? "_reverse" : "", x[n][time], hidden[way][n],
                               cell[way][n]);
                memcpy(output[n][time][way], hidden[way][n], sizeof hidden[way][n]);
            }
    inputs[2 + is_lstm] = nn_from_i32(nn, lengths, NN_SHAPE(BATCH));
    nn_tensor outputs[3];
    nn_forward_many(layer, inputs, 3 + is_lstm, outputs, 2 + is_lstm);
    nn_evaluate(nn, outputs, 2 + is_lstm);
    assert_array(outputs[0], 1e-5, (double *)output, BATCH * LENGTH * 2 * WIDTH);
    assert_array(outputs[1], 1e-5, (double *)hidden, 2 * BATCH * WIDTH);
    if (is_lstm)
        assert_array(outputs[2], 1e-5, (double *)cell, 2 * BATCH * WIDTH);
}

static void lstm_follows_its_formulas_both_ways_with_state_and_lengths(void **state)
{
    check_recurrent(*state, true);
}

static void gru_follows_its_formulas_both_ways_with_state_and_lengths(void **state)
{
    check_recurrent(*state, false);
}

// Too long to be unrolled.
static void an_rnn_follows_its_formula_with_either_nonlinearity(void **state)
{
    enum { STEPS = 150 };
    nn_context *nn = *state;
    for (int is_relu = 0; is_relu < 2; is_relu++) {
        nn_recurrent_options options;
        nn_recurrent_options_init(&options, sizeof options);
        options.nonlinearity = is_relu ? NN_RNN_RELU : NN_RNN_TANH;
        nn_layer *layer = nn_rnn_layer(nn, INPUTS, WIDTH, &options);
        nn_tensor input = nn_random_normal(nn, NN_F32, NN_SHAPE(1, STEPS, INPUTS), 0, 1);
        double x[STEPS][INPUTS];
        double hidden[STEPS + 1][WIDTH] = {{0}};
        nn_to_f64(input, *x, (int64_t)STEPS * INPUTS);
        for (int time = 0; time < STEPS; time++) {
            double a[WIDTH];
            double b[WIDTH];
            affine(layer, "weight_ih_l0", "bias_ih_l0", x[time], a);
            affine(layer, "weight_hh_l0", "bias_hh_l0", hidden[time], b);
            for (int i = 0; i < WIDTH; i++)
                hidden[time + 1][i] = is_relu ? fmax(a[i] + b[i], 0) : tanh(a[i] + b[i]);
        }
        assert_array(nn_forward(layer, input), 1e-5, hidden[1], (int64_t)STEPS * WIDTH);
    }
}

// A number that depends on every output of a recurrent layer in f64.
static nn_tensor recurrent_loss(nn_layer *layer, const nn_tensor *inputs)
{
    nn_tensor outputs[3];
    int32_t count = nn_layer_output_count(layer);
    nn_forward_many(layer, inputs, nn_layer_input_count(layer), outputs, count);
    nn_tensor loss = total(nn_sin(outputs[0]));
    for (int32_t i = 1; i < count; i++)
        loss = nn_add(loss, total(nn_cos(outputs[i])));
    return loss;
}

// The same for its gradient, whose own gradient is then a second derivative.
static nn_tensor gradient_penalty(nn_layer *layer, const nn_tensor *inputs)
{
    return total(nn_square(nn_grad(recurrent_loss(layer, inputs), inputs[0])));
}

// Compares the slope along one direction in the variable with a central difference.
static void check_slope(nn_tensor (*loss)(nn_layer *, const nn_tensor *), nn_layer *layer,
                        const nn_tensor *inputs, nn_tensor variable)
{
    nn_scope scope = nn_scope_begin(variable.context);
    nn_tensor start = snapshot(variable);
    nn_tensor direction = nn_cast(wave(variable.context, 9, nn_shape_of(variable)), NN_F64);
    double slope = nn_item(total(nn_mul(nn_grad(loss(layer, inputs), variable), direction)));
    double sides[2];
    for (int i = 0; i < 2; i++) {
        nn_assign(variable, nn_add(start, nn_mul_scalar(direction, i ? -1e-6 : 1e-6)));
        nn_synchronize(variable.context);
        sides[i] = nn_item(loss(layer, inputs));
    }
    nn_assign(variable, start);
    nn_scope_end(scope);
    assert_true(fabs(slope) > 1e-6);
    assert_close(slope, (sides[0] - sides[1]) / 2e-6, 1e-7);
}

static void recurrent_gradients_of_two_orders_match_differences(void **state)
{
    nn_context *nn = *state;
    if (!nn_supports_dtype(nn, NN_F64))
        skip();
    for (int is_lstm = 0; is_lstm < 2; is_lstm++) {
        nn_layer *layer = recurrent(nn, is_lstm, 2);
        nn_layer_convert(layer, NN_F64);
        nn_tensor inputs[4];
        for (int i = 0; i < 2 + is_lstm; i++) {
            nn_shape shape = i ? NN_SHAPE(4, BATCH, WIDTH) : NN_SHAPE(BATCH, LENGTH, INPUTS);
            inputs[i] = nn_variable(nn_cast(wave(nn, i, shape), NN_F64));
        }
        inputs[2 + is_lstm] = INTEGERS(nn, NN_SHAPE(BATCH), 2, LENGTH);
        for (int i = 0; i < 2 + is_lstm; i++)
            check_slope(recurrent_loss, layer, inputs, inputs[i]);
        nn_state *parameters = nn_layer_parameters(layer, "*_l0*");
        for (int32_t i = 0; i < nn_state_count(parameters); i++)
            check_slope(recurrent_loss, layer, inputs, nn_state_variable(parameters, i));
        check_slope(gradient_penalty, layer, inputs, nn_layer_variable(layer, "weight_hh_l0"));
    }
}

static void padding_past_a_length_may_hold_nan(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_gru_layer(nn, 1, 2, NULL);
    nn_tensor weight = nn_layer_variable(layer, "weight_ih_l0");
    nn_tensor inputs[] = {FLOATS(nn, NN_SHAPE(1, 2, 1), 0.5F, NAN), NN_NO_TENSOR,
                          INTEGERS(nn, NN_SHAPE(1), 1)};
    nn_tensor padded;
    nn_forward_many(layer, inputs, 3, &padded, 1);
    nn_tensor alone = nn_forward(layer, FLOATS(nn, NN_SHAPE(1, 1, 1), 0.5F));
    assert_tensors_close(nn_grad(total(padded), weight), nn_grad(total(alone), weight), 1e-6);
}

static void a_small_embedding_gives_the_same_in_a_sequential(void **state)
{
    nn_context *nn = *state;
    nn_layer *followers[] = {recurrent(nn, true, 2), recurrent(nn, false, 1),
                             nn_linear(nn, INPUTS, WIDTH, NULL)};
    nn_tensor ids = INTEGERS(nn, NN_SHAPE(4, 3), 0, 2, 2, 0, 0, 0, 2, 0, 2, 2, 2, 0);
    for (int i = 0; i < 3; i++) {
        nn_layer *model = nn_sequential(nn);
        nn_append(model, nn_embedding_layer(nn, 3, INPUTS, NULL));
        nn_append(model, followers[i]);
        nn_tensor together = nn_forward(model, ids);
        nn_tensor apart = nn_forward(followers[i], nn_forward(nn_layer_child(model, 0), ids));
        assert_tensors_close(together, apart, 1e-5);
        nn_state *parameters = nn_layer_parameters(model, "0,1.weight,1.bias,1.*_ih_l0");
        for (int32_t j = 0; j < nn_state_count(parameters); j++) {
            nn_tensor weight = nn_state_variable(parameters, j);
            assert_tensors_close(nn_grad(total(nn_sin(together)), weight),
                                 nn_grad(total(nn_sin(apart)), weight), 1e-5);
        }
    }
}

static void recurrent_layers_refuse_bad_shapes_and_lengths(void **state)
{
    nn_context *nn = *state;
    nn_layer *layer = nn_gru_layer(nn, INPUTS, WIDTH, NULL);
    nn_forward(layer, wave(nn, 0, NN_SHAPE(BATCH, LENGTH, 5)));
    assert_error(nn, NN_ERROR_SHAPE, "gru", "[2, 3, 5]");
    nn_tensor inputs[] = {wave(nn, 0, NN_SHAPE(BATCH, LENGTH, INPUTS)),
                          wave(nn, 0, NN_SHAPE(BATCH, WIDTH)), INTEGERS(nn, NN_SHAPE(BATCH), 1, 4)};
    nn_tensor y;
    nn_forward_many(layer, inputs, 2, &y, 1);
    assert_error(nn, NN_ERROR_SHAPE, "\"hidden\"", "[1, 2, 4]");
    inputs[1] = NN_NO_TENSOR;
    nn_forward_many(layer, inputs, 3, &y, 1);
    nn_item(total(y));
    assert_error(nn, NN_ERROR_INDEX, "gru");
}

// ---- Attention ----------------------------------------------------------------------------------

static void causal_attention_follows_its_formula(void **state)
{
    enum { HEAD = WIDTH / 2 };
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = true;
    nn_layer *layer = nn_attention_layer(nn, WIDTH, 2, &options);
    nn_assign(nn_layer_variable(layer, "in_proj_bias"), wave(nn, 1, NN_SHAPE(3 * WIDTH)));
    nn_tensor input = wave(nn, 2, NN_SHAPE(1, LENGTH, WIDTH));
    double x[LENGTH][WIDTH];
    double packed[LENGTH][3][WIDTH];
    double want[LENGTH][WIDTH];
    nn_to_f64(input, (double *)x, LENGTH * WIDTH);
    for (int t = 0; t < LENGTH; t++) {
        affine(layer, "in_proj_weight", "in_proj_bias", x[t], (double *)packed[t]);
        double mixed[WIDTH] = {0};
        for (int i = 0; i < WIDTH; i++) {
            double weights = 0;
            for (int s = 0; s <= t; s++) {
                double score = 0;
                for (int j = i / HEAD * HEAD; j < (i / HEAD + 1) * HEAD; j++)
                    score += packed[t][0][j] * packed[s][1][j] / sqrt(HEAD);
                weights += exp(score);
                mixed[i] += exp(score) * packed[s][2][i];
            }
            mixed[i] /= weights;
        }
        affine(layer, "out_proj.weight", "out_proj.bias", mixed, want[t]);
    }
    assert_array(nn_forward(layer, input), 1e-5, (double *)want, LENGTH * WIDTH);

    // Keys that are another tensor take the other way through the layer.
    nn_tensor inputs[] = {input, wave(nn, 2, NN_SHAPE(1, LENGTH, WIDTH))};
    nn_tensor crossed;
    nn_forward_many(layer, inputs, 2, &crossed, 1);
    assert_array(crossed, 1e-5, (double *)want, LENGTH * WIDTH);
}

static void a_block_puts_its_norms_before_or_after(void **state)
{
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    for (int first = 0; first < 2; first++) {
        options.norm_first = first;
        nn_layer *block = nn_transformer_layer(nn, WIDTH, 2, 6, &options);
        nn_layer *feed = nn_sequential(nn);
        nn_append(feed, nn_layer_find(block, "linear1"));
        nn_append(feed, nn_activation(nn, nn_relu));
        nn_append(feed, nn_layer_find(block, "linear2"));
        nn_layer *branches[] = {nn_layer_find(block, "self_attn"), feed};
        nn_tensor input = wave(nn, 1, NN_SHAPE(BATCH, LENGTH, WIDTH));
        nn_tensor x = input;
        for (int i = 0; i < 2; i++) {
            nn_layer *norm = nn_layer_find(block, formatted("norm%d", i + 1));
            nn_assign(nn_layer_variable(norm, "weight"), wave(nn, 2 + i, NN_SHAPE(WIDTH)));
            x = first ? nn_add(x, nn_forward(branches[i], nn_forward(norm, x)))
                      : nn_forward(norm, nn_add(x, nn_forward(branches[i], x)));
        }
        assert_tensors_close(nn_forward(block, input), x, 1e-5);
    }
}

static void run_layer(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    outputs[0] = nn_forward(user, inputs[0]);
}

static void a_cache_gives_the_whole_sequences_outputs_step_by_step(void **state)
{
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.causal = true;
    options.key_heads = 1;
    options.rotary_base = 100;
    options.window = 3;
    options.soft_cap = 0.5;
    nn_layer *layer = nn_attention_layer(nn, 8, 2, &options);
    nn_tensor x = wave(nn, 1, NN_SHAPE(BATCH, 5, 8));
    nn_tensor whole = snapshot(nn_forward(layer, x));
    nn_set_cache(layer, BATCH, 5);
    assert_tensors_close(nn_forward(layer, nn_slice(x, 1, 0, 2, 1)), nn_slice(whole, 1, 0, 2, 1),
                         1e-5);
    nn_compiled *step = nn_compile(nn, run_layer, layer, 1, 1);
    nn_tensor next;
    nn_tensor y;
    for (int t = 2; t < 5; t++) {
        next = nn_slice(x, 1, t, t + 1, 1);
        nn_call(step, &next, &y);
        assert_tensors_close(y, nn_slice(whole, 1, t, t + 1, 1), 1e-5);
    }
    assert_int_equal(counters_of(nn).traces, 1);
    nn_call(step, &next, &y);
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_INDEX, "key-value cache");
    nn_set_cache(layer, 0, 0);
    assert_tensors_close(nn_forward(layer, x), whole, 1e-6);
}

static void packed_sequences_give_what_each_gives_alone(void **state)
{
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.rotary_base = 100;
    nn_layer *block = nn_transformer_layer(nn, 8, 2, 6, &options);
    nn_tensor x = wave(nn, 1, NN_SHAPE(1, 5, 8));
    nn_tensor bias = wave(nn, 2, NN_SHAPE(2, 5, 5));
    nn_tensor sequences = nn_from_i32(nn, (int32_t[]){4, 4, 4, 9, 9}, NN_SHAPE(1, 5));
    nn_tensor together;
    nn_forward_many(block, (nn_tensor[]){x, NN_NO_TENSOR, bias, sequences}, 4, &together, 1);
    for (int64_t first = 0; first < 5; first += 3) {
        nn_tensor its_bias =
            nn_slice(nn_slice(bias, 1, first, first + 3, 1), 2, first, first + 3, 1);
        nn_tensor alone;
        nn_forward_many(block, (nn_tensor[]){nn_slice(x, 1, first, first + 3, 1), its_bias}, 2,
                        &alone, 1);
        assert_tensors_close(nn_slice(together, 1, first, first + 3, 1), alone, 1e-5);
    }
}

static void a_window_of_one_leaves_each_position_alone(void **state)
{
    nn_context *nn = *state;
    nn_transformer_options options;
    nn_transformer_options_init(&options, sizeof options);
    options.window = 1;
    nn_layer *layer = nn_attention_layer(nn, 8, 2, &options);
    nn_tensor x = wave(nn, 1, NN_SHAPE(1, 5, 8));
    assert_tensors_close(nn_forward(layer, x),
                         nn_transpose(nn_forward(layer, nn_transpose(x, 0, 1)), 0, 1), 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(lstm_follows_its_formulas_both_ways_with_state_and_lengths),
        CONTEXT_TEST(gru_follows_its_formulas_both_ways_with_state_and_lengths),
        CONTEXT_TEST(an_rnn_follows_its_formula_with_either_nonlinearity),
        CONTEXT_TEST(recurrent_gradients_of_two_orders_match_differences),
        CONTEXT_TEST(padding_past_a_length_may_hold_nan),
        CONTEXT_TEST(a_small_embedding_gives_the_same_in_a_sequential),
        CONTEXT_TEST(recurrent_layers_refuse_bad_shapes_and_lengths),
        CONTEXT_TEST(causal_attention_follows_its_formula),
        CONTEXT_TEST(a_block_puts_its_norms_before_or_after),
        CONTEXT_TEST(a_cache_gives_the_whole_sequences_outputs_step_by_step),
        CONTEXT_TEST(packed_sequences_give_what_each_gives_alone),
        CONTEXT_TEST(a_window_of_one_leaves_each_position_alone),
    };
    return RUN_TESTS(tests);
}
