// Frozen weights in 8 or 4 bits. Each run of 32 numbers of a row is a block, in which a number is
// minimum + scale * code. The row's last number fills up its last block. Two codes of 4 bits share
// a byte: the low one from the block's first half, and the high one from the same place of its
// second.
//
// The blocks are a child of the weight's layer, as an adapter is. The weight itself stays there
// with no rows, so it still has its name, its dtype and its ties.
#include "layers/blocks.h"
#include "layers/state.h"
#include "ops/dots.h"
#include "ops/pointwise.h"

#include <nngrad/autograd.h>

#define LONGEST_BLOCK 32
#define REFINEMENTS 2                    // of a block's range
#define SLAB_ELEMENTS (INT64_C(1) << 24) // quantised at once, which bounds the memory that it takes
#define BLOCK_AXES NN_AXES(2, 3)         // of [rows, blocks, codes in a byte, bytes]

typedef struct blocks_config {
    int64_t rows;
    int64_t columns;
    int32_t bits;
} blocks_config;

static const blocks_config defaults;

static const field fields[] = {
    SIZE_FIELD("rows", blocks_config, rows, 1),
    SIZE_FIELD("columns", blocks_config, columns, 1),
    FIELD("bits", blocks_config, bits, 4, 8),
};

static const char *const part_names[] = {"codes", "scales", "minima"};

// A short row is one block, of the least power of two that holds it.
static nn_shape in_blocks(const blocks_config *config, int64_t rows)
{
    int64_t length = 2;
    while (length < config->columns && length < LONGEST_BLOCK)
        length *= 2;
    int64_t in_byte = 8 / config->bits;
    return NN_SHAPE(rows, (config->columns + length - 1) / length, in_byte, length / in_byte);
}

static int64_t filled_columns(const blocks_config *config)
{
    nn_shape row = in_blocks(config, 1);
    return shape_count(&row);
}

static bool check_bits(nn_context *nn, int32_t bits)
{
    return bits == 4 || bits == 8 ||
           REFUSE(nn, NN_ERROR_ARGUMENT, "the bits must be 8 or 4, not %d", bits);
}

static void blocks_fill(nn_layer *self)
{
    const blocks_config *config = self->config;
    if (!check_bits(self->nn, config->bits))
        return;
    nn_shape shape = in_blocks(config, config->rows);
    for (int32_t part = 0; part < PART_COUNT; part++) {
        int64_t length = shape.sizes[1] * (part == CODES ? shape.sizes[3] : 1);
        nn_add_buffer(
            self, part_names[part],
            nn_zeros(self->nn, part == CODES ? NN_U8 : NN_F32, NN_SHAPE(config->rows, length)));
    }
}

// ---- Unpacking ----------------------------------------------------------------------------------

static stored_weight stored(nn_layer *self)
{
    stored_weight weight = {.bits = ((const blocks_config *)self->config)->bits};
    for (int32_t part = 0; part < PART_COUNT; part++)
        weight.parts[part] = nn_weight(self, part);
    return weight;
}

static nn_tensor numbers_like(const blocks_config *config, stored_weight weight, nn_tensor like)
{
    return sliced(cast_like(unpacked(&weight), like), 1, 0, config->columns);
}

// In the dtype that the weight had.
static nn_tensor restored(const nn_layer *self, stored_weight weight)
{
    return numbers_like(self->config, weight, weight.parts[SCALES]);
}

// The rows of the weight that the input names.
static void blocks_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const blocks_config *config = self->config;
    nn_shape shape = nn_shape_of(inputs[0]);
    if (!check_spare_axis(self->nn, &shape))
        return;
    nn_tensor indices = nn_reshape(inputs[0], NN_SHAPE(shape_count(&shape)));
    stored_weight rows = stored(self);
    for (int32_t part = 0; part < PART_COUNT; part++)
        rows.parts[part] = nn_embedding(rows.parts[part], indices);
    shape.sizes[shape.rank++] = config->columns;
    outputs[0] = nn_reshape(restored(self, rows), shape);
}

const layer_kind blocks_kind = {"blocks", blocks_forward, blocks_fill, CONFIG(defaults, fields)};

nn_layer *blocks_of(const nn_layer *owner, int32_t index)
{
    nn_layer *blocks = companion_of(owner, index, &blocks_kind);
    const named_variable *weight = &owner->variables.items[index];
    if (blocks && !nn_is_frozen(weight->variable))
        fail(owner->nn, NN_ERROR_STATE,
             "the %s of %s is quantised, and so must stay frozen; train an adapter instead",
             weight->name, owner->kind);
    return blocks;
}

nn_shape weight_shape(const nn_layer *owner, int32_t index)
{
    const nn_layer *blocks = companion_of(owner, index, &blocks_kind);
    nn_shape shape = nn_shape_of(owner->variables.items[index].variable);
    if (blocks)
        shape.sizes[0] = ((const blocks_config *)blocks->config)->rows;
    return shape;
}

nn_tensor plain_weight(nn_layer *owner, int32_t index)
{
    nn_layer *blocks = blocks_of(owner, index);
    return blocks ? nn_reshape(restored(blocks, stored(blocks)), weight_shape(owner, index))
                  : owner->variables.items[index].variable;
}

static void multiply(void *blocks, const nn_tensor *inputs, nn_tensor *outputs)
{
    const blocks_config *config = ((nn_layer *)blocks)->config;
    stored_weight weight = stored(blocks);
    nn_tensor x = inputs[0];
    bool is_f64 = nn_dtype_of(weight.parts[SCALES]) == NN_F64;
    if (!is_f64 && has_few_rows(x, config->columns))
        outputs[0] = affine_by_dots(placed(x, nn_rank(x) - 1, 0, filled_columns(config)), &weight,
                                    inputs[1]);
    else
        outputs[0] = nn_affine(x, numbers_like(config, weight, x), inputs[1]);
}

nn_tensor blocks_affine(nn_layer *blocks, nn_tensor x, nn_tensor bias)
{
    nn_tensor y = invalid_tensor(blocks->nn);
    nn_recompute(multiply, blocks, (nn_tensor[]){x, bias}, 2, &y, 1);
    return y;
}

// ---- Packing ------------------------------------------------------------------------------------

static nn_tensor codes_of(nn_tensor x, nn_tensor scales, nn_tensor minima, int32_t bits)
{
    nn_tensor steps = nn_div(nn_sub(x, minima), replaced(scales, is_exactly(scales, 0), 1));
    return clipped(nn_round(steps), 0, (1 << bits) - 1);
}

static nn_tensor block_mean(nn_tensor x)
{
    return nn_mean(x, BLOCK_AXES, true);
}

// A block starts with its whole range. Then its line is fitted to its codes by least squares, which
// gives up a little on the extremes for the sake of the rest.
static void pack(const blocks_config *config, nn_tensor weight, nn_tensor *parts)
{
    int64_t rows = nn_size(weight, 0);
    nn_tensor filled = nn_pad(nn_flatten(weight, 1, -1), 1, 0,
                              filled_columns(config) - config->columns, NN_PAD_REPLICATE, 0);
    nn_tensor x = upcast(nn_reshape(filled, in_blocks(config, rows)));
    nn_tensor minima = nn_min(x, BLOCK_AXES, true);
    nn_tensor scales =
        divided(nn_sub(nn_max(x, BLOCK_AXES, true), minima), (1 << config->bits) - 1);
    for (int32_t i = 0; i < REFINEMENTS; i++) {
        nn_tensor codes = codes_of(x, scales, minima, config->bits);
        nn_tensor centred = nn_sub(codes, block_mean(codes));
        nn_tensor variance = block_mean(nn_mul(centred, centred));
        scales = nn_div(block_mean(nn_mul(centred, nn_sub(x, minima))),
                        replaced(variance, is_exactly(variance, 0), 1));
        minima = nn_sub(block_mean(x), nn_mul(scales, block_mean(codes)));
    }
    parts[SCALES] = cast_like(scales, weight);
    parts[MINIMA] = cast_like(minima, weight);
    nn_tensor codes = codes_of(x, upcast(parts[SCALES]), upcast(parts[MINIMA]), config->bits);
    if (config->bits == 4)
        codes = nn_add(sliced(codes, 2, 0, 1), times(sliced(codes, 2, 1, 1), 16));
    parts[CODES] = nn_cast(codes, NN_U8);
    for (int32_t part = 0; part < PART_COUNT; part++)
        parts[part] = nn_reshape(parts[part], NN_SHAPE(rows, -1));
}

static nn_layer *new_blocks(const blocks_config *config, nn_tensor weight)
{
    call c = call_begin(weight.context, NULL);
    int64_t step = clamp_integer(SLAB_ELEMENTS / config->columns, 1, config->rows);
    int32_t count = (int32_t)((config->rows + step - 1) / step);
    nn_tensor *slabs = heap_allocate(heap_of(c.nn), (size_t)count * PART_COUNT, sizeof *slabs);
    for (int32_t i = 0; slabs && i < count; i++) {
        call slab = call_begin(c.nn, NULL);
        nn_tensor parts[PART_COUNT];
        pack(config, nn_slice(weight, 0, i * step, (i + 1) * step, 1), parts);
        call_return_all(slab, parts, PART_COUNT);
        nn_evaluate(c.nn, parts, PART_COUNT);
        for (int32_t part = 0; part < PART_COUNT; part++)
            slabs[part * count + i] = parts[part];
    }
    nn_layer *blocks = builtin_shell(c.nn, &blocks_kind, config);
    for (int32_t part = 0; slabs && part < PART_COUNT; part++) {
        nn_tensor whole = nn_concat(&slabs[(size_t)part * count], count, 0);
        nn_evaluate(c.nn, &whole, 1);
        nn_add_buffer(blocks, part_names[part], whole);
    }
    heap_free(heap_of(c.nn), slabs);
    return finish_layer(c, blocks);
}

// ---- Quantising a model -------------------------------------------------------------------------

static blocks_config config_for(nn_tensor weight, int32_t bits)
{
    return (blocks_config){nn_size(weight, 0), nn_element_count(weight) / nn_size(weight, 0), bits};
}

static nn_tensor without_rows(nn_tensor weight)
{
    nn_tensor empty = nn_variable(
        nn_zeros(weight.context, nn_dtype_of(weight), shape_with_size(nn_shape_of(weight), 0, 0)));
    nn_set_frozen(empty, true);
    return empty;
}

bool make_room_for_blocks(nn_layer *owner, int32_t index, const nn_layer *blocks)
{
    const blocks_config *config = blocks->config;
    nn_shape shape = weight_shape(owner, index);
    if (shape.rank < 2 || shape.sizes[0] != config->rows ||
        sizes_product(&shape, 1, shape.rank) != config->columns)
        return false;
    nn_tensor empty = without_rows(owner->variables.items[index].variable);
    replace_variable(&owner->variables.items[index], empty);
    nn_release(empty);
    return true;
}

// Every layer that has this weight gets the same blocks.
static void quantize_weight(const layer_list *layers, nn_tensor weight, int32_t bits)
{
    blocks_config config = config_for(weight, bits);
    nn_layer *blocks = new_blocks(&config, weight);
    nn_tensor empty = without_rows(weight);
    for (int32_t i = 0; i < layers->count && !nn_failed(weight.context); i++) {
        nn_layer *owner = layers->items[i].layer;
        for (int32_t j = 0; j < owner->variables.count; j++)
            if (nn_is_same(owner->variables.items[j].variable, weight) &&
                add_companion(owner, j, blocks))
                replace_variable(&owner->variables.items[j], empty);
    }
    nn_release(empty);
}

static bool is_packable(const layer_list *layers, nn_tensor weight)
{
    for (int32_t i = 0; i < layers->count; i++) {
        const nn_layer *owner = layers->items[i].layer;
        for (int32_t j = 0; owner->builtin == &lora_kind && j < owner->variables.count; j++)
            if (nn_is_same(owner->variables.items[j].variable, weight))
                return false;
    }
    return nn_rank(weight) >= 2 && nn_element_count(weight) > 0;
}

nn_status nn_quantize(nn_layer *model, const char *pattern, int32_t bits)
{
    if (!model)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(model->nn, "quantize");
    nn_state *matching = check_bits(c.nn, bits) ? nn_layer_parameters(model, pattern) : NULL;
    layer_list layers = list_layers(model);
    int32_t count = 0;
    for (int32_t i = 0; i < nn_state_count(matching); i++)
        count += is_packable(&layers, nn_state_variable(matching, i));
    if (count == 0)
        fail(c.nn, NN_ERROR_ARGUMENT,
             "\"%s\" matches no weight of two axes or more that is not quantised yet",
             pattern ? pattern : "*");
    // The list lets go of each weight in turn, so memory falls from the first on.
    for (int32_t i = 0; i < nn_state_count(matching) && !nn_failed(c.nn); i++) {
        named_variable *entry = &matching->entries.items[i];
        if (is_packable(&layers, entry->variable))
            quantize_weight(&layers, entry->variable, bits);
        nn_release(entry->variable);
        entry->variable = NN_NO_TENSOR;
    }
    free_layer_list(c.nn, &layers);
    nn_state_destroy(matching);
    return call_end(c);
}
