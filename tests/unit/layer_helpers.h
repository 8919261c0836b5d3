// Small models and uploaded values, for the tests of layers and optimizers.
#ifndef UNIT_LAYER_HELPERS_H
#define UNIT_LAYER_HELPERS_H

#include "support/support.h"

#define FLOATS(nn, shape, ...) nn_from_f32(nn, (const float[]){__VA_ARGS__}, shape)
#define INTEGERS(nn, shape, ...) nn_from_i32(nn, (const int32_t[]){__VA_ARGS__}, shape)

enum { MOST_ELEMENTS = 1024 };

// Irregular numbers in (-1, 1) that are the same on every backend.
static inline double wave_at(int seed, int64_t index)
{
    return (float)sin(1.7 * seed + 0.9 * (double)index + 0.31 * (double)(index * index));
}

static inline nn_tensor wave(nn_context *nn, int seed, nn_shape shape)
{
    float values[MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++)
        values[i] = (float)wave_at(seed, i);
    return nn_from_f32(nn, values, shape);
}

static inline nn_tensor total(nn_tensor x)
{
    return nn_sum(x, NN_ALL_AXES, false);
}

static inline nn_tensor snapshot(nn_tensor x)
{
    nn_tensor kept = nn_keep(x);
    nn_synchronize(x.context);
    return kept;
}

// 3 inputs, 4 hidden units, 2 outputs: 26 parameters.
static inline nn_layer *small_network(nn_context *nn)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear_from(wave(nn, 1, NN_SHAPE(4, 3)), wave(nn, 2, NN_SHAPE(4))));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear_from(wave(nn, 3, NN_SHAPE(2, 4)), wave(nn, 4, NN_SHAPE(2))));
    return model;
}

static inline nn_tensor small_loss(nn_layer *model)
{
    nn_context *nn = nn_layer_context(model);
    return nn_mse_loss(nn_forward(model, wave(nn, 5, NN_SHAPE(5, 3))), wave(nn, 6, NN_SHAPE(5, 2)),
                       NULL);
}

static inline void train_small(nn_optimizer *optimizer, nn_layer *model, int steps)
{
    for (int step = 0; step < steps; step++) {
        nn_scope scope = nn_scope_begin(nn_layer_context(model));
        nn_minimize(optimizer, small_loss(model));
        nn_scope_end(scope);
    }
}

static inline void assert_same_state(nn_state *got, nn_state *want, double tolerance)
{
    assert_true(nn_state_count(want) > 0);
    assert_int_equal(nn_state_count(got), nn_state_count(want));
    for (int32_t i = 0; i < nn_state_count(want); i++) {
        assert_string_equal(nn_state_name(got, i), nn_state_name(want, i));
        assert_tensors_close(nn_state_variable(got, i), nn_state_variable(want, i), tolerance);
    }
}

static inline void assert_same_weights(nn_layer *got, nn_layer *want, double tolerance)
{
    assert_same_state(nn_layer_state(got), nn_layer_state(want), tolerance);
}

static inline nn_optimizer *optimizer_of(nn_tensor variable, nn_rule rule, double rate,
                                         const nn_optimizer_options *options)
{
    nn_optimizer *optimizer = nn_optimizer_create(variable.context, rule);
    nn_optimizer_add_variables(optimizer, &variable, 1, rate, options);
    return optimizer;
}

static inline nn_counters counters_of(const nn_context *nn)
{
    nn_counters counters;
    nn_get_counters(nn, &counters, sizeof counters);
    return counters;
}

#endif
