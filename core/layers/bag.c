// A bag of weighted indices, such as a text's word pieces, beside ordinary inputs.
#include "layers/builtin.h"

typedef struct bag_config {
    int64_t passed; // inputs that come first, and go through unchanged
    int64_t slots;
    int64_t count;
    int64_t width;
} bag_config;

static const bag_config bag_defaults = {0, 1, 1, 1};

static const field bag_fields[] = {
    SIZE_FIELD("passed", bag_config, passed, 0),
    SIZE_FIELD("slots", bag_config, slots, 1),
    SIZE_FIELD("count", bag_config, count, 1),
    SIZE_FIELD("width", bag_config, width, 1),
};

// Zeros, so that an index has no effect until training has seen it.
static void bag_fill(nn_layer *self)
{
    const bag_config *config = self->config;
    nn_add_parameter(self, "weight",
                     nn_zeros(self->nn, NN_F32, NN_SHAPE(config->count, config->width)));
}

// [batch, passed + slots indices + slots factors] gives [batch, passed + width].
static void bag_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const bag_config *config = self->config;
    nn_tensor x = inputs[0];
    int64_t middle = config->passed + config->slots, end = middle + config->slots;
    if (nn_rank(x) != 2 || nn_size(x, 1) != end)
        fail(self->nn, NN_ERROR_SHAPE, "needs [batch, %lld], not %s", (long long)end,
             shape_text(nn_shape_of(x)).text);
    nn_tensor indices = nn_cast(nn_slice(x, 1, config->passed, middle, 1), NN_I32);
    nn_tensor factors = nn_unsqueeze(nn_slice(x, 1, middle, end, 1), 2);
    nn_tensor sum = nn_sum(nn_mul(weight_rows(self, 0, indices), factors), NN_AXES(1), false);
    outputs[0] = config->passed
                     ? nn_concat((nn_tensor[]){nn_slice(x, 1, 0, config->passed, 1), sum}, 2, 1)
                     : sum;
}

const layer_kind bag_kind = {"bag", bag_forward, bag_fill, CONFIG(bag_defaults, bag_fields)};
