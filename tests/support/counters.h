// A context's counters, and contexts with other options than the default.
#ifndef SUPPORT_COUNTERS_H
#define SUPPORT_COUNTERS_H

#include "support/support.h"

static inline nn_counters counters_of(const nn_context *nn)
{
    nn_counters counters;
    nn_get_counters(nn, &counters, sizeof counters);
    return counters;
}

static inline nn_context_options default_options(void)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    return options;
}

#define FLOATS(nn, ...)                                                                            \
    nn_from_f32(nn, (const float[]){__VA_ARGS__},                                                  \
                NN_SHAPE(sizeof((float[]){__VA_ARGS__}) / sizeof(float)))
#define INDICES(nn, ...)                                                                           \
    nn_from_i32(nn, (const int32_t[]){__VA_ARGS__},                                                \
                NN_SHAPE(sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)))

#endif
