// What the tests of pretrained models share.
#ifndef UNIT_IO_PRETRAINED_H
#define UNIT_IO_PRETRAINED_H

#include "support/tiny_models.h"
#include "unit/io_helpers.h"

enum { TOKENS = 9 };

static inline nn_pretrained_options load_options(void)
{
    nn_pretrained_options options;
    nn_pretrained_options_init(&options, sizeof options);
    return options;
}

static inline nn_pretrained *load(nn_context *nn, const char *name)
{
    nn_pretrained *model = nn_pretrained_load(nn, name, NULL);
    assert_ok(nn);
    return model;
}

static inline nn_pretrained *load_tiny(nn_context *nn, const char *family)
{
    return load(nn, write_tiny_model(family, family, NULL));
}

static inline nn_pretrained_info info_of(const nn_pretrained *model)
{
    nn_pretrained_info info;
    assert_int_equal(nn_pretrained_describe(model, &info, sizeof info), NN_OK);
    return info;
}

// Two samples: the ids 3, 10, 17 and so on, or pictures of sin(0), sin(1) and so on.
static inline nn_tensor sample_inputs(const nn_pretrained *model)
{
    nn_context *nn = nn_layer_context(nn_pretrained_network(model));
    if (info_of(model).kind != NN_PRETRAINED_VISION)
        return nn_reshape(nn_arange(nn, NN_I32, 3, 3 + 7 * 2 * TOKENS, 7), NN_SHAPE(2, TOKENS));
    float levels[2 * 3 * TINY_PICTURE_SIDE * TINY_PICTURE_SIDE];
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++)
        levels[i] = (float)sin((double)i);
    return nn_from_f32(nn, levels, NN_SHAPE(2, 3, TINY_PICTURE_SIDE, TINY_PICTURE_SIDE));
}

static inline nn_tensor sample_logits(const nn_pretrained *model)
{
    return nn_keep(nn_forward(nn_pretrained_network(model), sample_inputs(model)));
}

static inline double largest_difference(nn_tensor a, nn_tensor b)
{
    return nn_item(nn_max(nn_abs(nn_sub(a, b)), NN_ALL_AXES, false));
}

#endif
