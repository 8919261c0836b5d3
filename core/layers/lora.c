// Low-rank adapters, and the weights that forward functions see through them.
#include "graph/variable.h"
#include "layers/blocks.h"
#include "layers/state.h"
#include "ops/internal.h"

typedef struct lora_config {
    int64_t rows;
    int64_t columns;
    int64_t rank;
    double alpha;
} lora_config;

static const lora_config defaults;

static const field fields[] = {
    SIZE_FIELD("rows", lora_config, rows, 1),
    SIZE_FIELD("columns", lora_config, columns, 1),
    SIZE_FIELD("rank", lora_config, rank, 1),
    FIELD("alpha", lora_config, alpha, -INFINITY, INFINITY),
};

enum { DOWN, UP }; // A and B

static void lora_fill(nn_layer *self)
{
    const lora_config *config = self->config;
    add_uniform(self, "A", NN_SHAPE(config->rank, config->columns), config->columns);
    nn_add_parameter(self, "B", nn_zeros(self->nn, NN_F32, NN_SHAPE(config->rows, config->rank)));
}

static nn_tensor scaled(const nn_layer *adapter, nn_tensor x)
{
    const lora_config *config = adapter->config;
    return nn_mul_scalar(x, config->alpha / (double)config->rank);
}

// What the adapter adds to x times the transposed weight.
static void lora_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor narrow = widened_affine(inputs[0], nn_weight(self, DOWN), NN_NO_TENSOR);
    outputs[0] = widened_affine(scaled(self, narrow), nn_weight(self, UP), NN_NO_TENSOR);
}

const layer_kind lora_kind = {"lora", lora_forward, lora_fill, CONFIG(defaults, fields)};

// ---- Adapted weights ----------------------------------------------------------------------------

static nn_layer *adapter_of(const nn_layer *layer, int32_t index)
{
    return companion_of(layer, index, &lora_kind);
}

nn_tensor nn_weight(nn_layer *layer, int32_t index)
{
    if (!layer)
        return NN_NO_TENSOR;
    if (index < 0 || index >= layer->variables.count) {
        fail(layer->nn, NN_ERROR_ARGUMENT, "weight: %s has %d variables, so none has the index %d",
             layer->kind, layer->variables.count, index);
        return invalid_tensor(layer->nn);
    }
    nn_layer *adapter = adapter_of(layer, index);
    if (!adapter && !blocks_of(layer, index))
        return layer->variables.items[index].variable;
    call c = call_begin(layer->nn, adapter ? "lora" : "blocks");
    nn_tensor weight = plain_weight(layer, index);
    if (!adapter)
        return call_return(c, weight);
    nn_tensor change =
        exact_matmul(nn_weight(adapter, UP), scaled(adapter, nn_weight(adapter, DOWN)));
    change = nn_cast(nn_reshape(change, nn_shape_of(weight)), nn_dtype_of(weight));
    return call_return(c, nn_add(weight, change));
}

nn_tensor project(nn_layer *layer, nn_tensor x, int32_t weight, nn_tensor bias)
{
    nn_layer *blocks = blocks_of(layer, weight);
    nn_tensor y = blocks ? blocks_affine(blocks, x, bias)
                         : widened_affine(x, layer->variables.items[weight].variable, bias);
    nn_layer *adapter = adapter_of(layer, weight);
    return adapter ? nn_add(y, nn_forward(adapter, x)) : y;
}

nn_tensor weight_rows(nn_layer *layer, int32_t weight, nn_tensor indices)
{
    nn_layer *blocks = adapter_of(layer, weight) ? NULL : blocks_of(layer, weight);
    return blocks ? nn_forward(blocks, indices) : nn_embedding(nn_weight(layer, weight), indices);
}

// ---- Attaching ----------------------------------------------------------------------------------

// An adapter that some layer has for this very variable: tied weights stay tied.
static nn_layer *existing_adapter(const layer_list *layers, nn_tensor weight)
{
    for (int32_t i = 0; i < layers->count; i++) {
        const nn_layer *owner = layers->items[i].layer;
        for (int32_t j = 0; j < owner->variables.count; j++)
            if (nn_is_same(owner->variables.items[j].variable, weight) && adapter_of(owner, j))
                return adapter_of(owner, j);
    }
    return NULL;
}

static nn_layer *new_adapter(const nn_layer *owner, int32_t index, int32_t rank, double alpha)
{
    nn_shape shape = weight_shape(owner, index);
    lora_config config = {shape.sizes[0], sizes_product(&shape, 1, shape.rank), rank, alpha};
    nn_layer *adapter = builtin_create(owner->nn, &lora_kind, &config);
    nn_layer_convert(adapter, nn_dtype_of(owner->variables.items[index].variable));
    return adapter;
}

// Returns how many of the owner's variables it adapted.
static int32_t adapt_layer(nn_layer *owner, const layer_list *layers, const nn_state *chosen,
                           int32_t rank, double alpha)
{
    int32_t count = 0;
    for (int32_t i = 0; i < owner->variables.count && owner->builtin != &lora_kind; i++) {
        nn_tensor weight = owner->variables.items[i].variable;
        if (!state_holds(chosen, weight) || nn_rank(weight) < 2 || adapter_of(owner, i))
            continue;
        nn_layer *adapter = existing_adapter(layers, weight);
        add_companion(owner, i, adapter ? adapter : new_adapter(owner, i, rank, alpha));
        count++;
    }
    return count;
}

nn_status nn_lora_attach(nn_layer *model, const char *pattern, int32_t rank, double alpha)
{
    if (!model)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(model->nn, "lora_attach");
    nn_state *chosen = nn_layer_parameters(model, pattern);
    layer_list layers = list_layers(model);
    int32_t count = 0;
    for (int32_t i = 0; i < layers.count; i++)
        count += adapt_layer(layers.items[i].layer, &layers, chosen, rank, alpha);
    if (count == 0)
        fail(c.nn, NN_ERROR_ARGUMENT,
             "\"%s\" matches no weight of two axes or more that has no "
             "adapter yet",
             pattern ? pattern : "*");
    for (int32_t i = 0; i < layers.count && !nn_failed(c.nn); i++) {
        const nn_layer *owner = layers.items[i].layer;
        for (int32_t j = 0; j < owner->variables.count && owner->builtin != &lora_kind; j++)
            if (owner->variables.items[j].is_parameter)
                nn_set_frozen(owner->variables.items[j].variable, true);
    }
    free_layer_list(c.nn, &layers);
    nn_state_destroy(chosen);
    return call_end(c);
}

nn_state *nn_lora_state(nn_layer *model)
{
    return state_of_layers(model, &lora_kind);
}

// ---- Merging ------------------------------------------------------------------------------------

static void remove_adapters(nn_layer *layer)
{
    for (int32_t i = layer->children.count - 1; i >= 0; i--) {
        if (layer->children.items[i].layer->builtin == &lora_kind)
            layer_remove_child(layer, i);
        else
            remove_adapters(layer->children.items[i].layer);
    }
}

nn_status nn_lora_merge(nn_layer *model)
{
    if (!model)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(model->nn, "lora_merge");
    layer_list layers = list_layers(model);
    nn_state *merged = state_create(c.nn);
    for (int32_t i = 0; i < layers.count; i++) {
        nn_layer *owner = layers.items[i].layer;
        for (int32_t j = 0; j < owner->variables.count; j++) {
            nn_tensor weight = owner->variables.items[j].variable;
            if (adapter_of(owner, j) && blocks_of(owner, j)) {
                fail(c.nn, NN_ERROR_STATE,
                     "the %s of \"%s\" is quantised, and would lose its adapter's change; merge "
                     "that into the unquantised model",
                     owner->variables.items[j].name, layers.items[i].name);
            } else if (adapter_of(owner, j) && !state_holds(merged, weight)) {
                state_add(merged, "", "", weight, true);
                nn_assign(weight, nn_weight(owner, j));
            }
        }
    }
    free_layer_list(c.nn, &layers);
    // The adapters go only once the weights are safely computed.
    if (nn_evaluate(c.nn, NULL, 0) == NN_OK)
        remove_adapters(model);
    else
        state_cancel(merged);
    nn_state_destroy(merged);
    return call_end(c);
}
