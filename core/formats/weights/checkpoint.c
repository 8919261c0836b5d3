// Checkpoints: each part's arrays under its name, and the random state under one of ours.
#include "formats/weights/weights.h"

#include <nngrad/io/checkpoint.h>

#include <stdlib.h>
#include <string.h>

#define RANDOM_STATE "nngrad.random_state"

// Exactly one of the first five is set.
typedef struct part {
    nn_layer *layer;
    nn_optimizer *optimizer;
    nn_batches *batches;
    nn_tensor variable;
    void *data;
    nn_dtype dtype; // of the data, or of the numbers that stand for the batches
    nn_shape shape;
    bool *frozen; // during a load: for each of the optimizer's variables, what it is to be
} part;

enum { EPOCH, POSITION, PER_EPOCH, BATCHES_NUMBERS };

struct nn_checkpoint {
    reporter to;
    names names;
    part *parts;
    size_t capacity;
};

static void free_checkpoint(void *object)
{
    nn_checkpoint *checkpoint = object;
    names_free(&checkpoint->names);
    free(checkpoint->parts);
}

nn_checkpoint *nn_checkpoint_create(nn_context *nn)
{
    return object_give_to_context(
        object_create(nn, "checkpoint", sizeof(nn_checkpoint), free_checkpoint));
}

void nn_checkpoint_destroy(nn_checkpoint *checkpoint)
{
    object_destroy(checkpoint);
}

// ---- Listing the parts --------------------------------------------------------------------------

static nn_status add_part(nn_checkpoint *checkpoint, const char *name, part added, bool usable)
{
    if (STATUS_OF(checkpoint) != NN_OK)
        return STATUS_OF(checkpoint);
    const reporter *to = &checkpoint->to;
    int32_t index = checkpoint->names.count;
    if (!name || !*name || strchr(name, '.') || strcmp(name, "nngrad") == 0)
        report(to, NN_ERROR_ARGUMENT, "a part needs a name with no dot, other than \"nngrad\"");
    else if (names_find(&checkpoint->names, span_of(name)) >= 0)
        report(to, NN_ERROR_ARGUMENT, "two parts are named \"%s\"", name);
    else if (!usable)
        report(to, NN_ERROR_ARGUMENT, "\"%s\" is NULL, invalid or of another context", name);
    else if (RESERVE(to, checkpoint->parts, checkpoint->capacity, index + 1) &&
             names_add(to, &checkpoint->names, span_of(name)) >= 0)
        checkpoint->parts[index] = added;
    return STATUS_OF(checkpoint);
}

static bool is_ours(const nn_checkpoint *checkpoint, const nn_context *nn)
{
    return checkpoint && checkpoint->to.nn == nn;
}

nn_status nn_checkpoint_add_layer(nn_checkpoint *checkpoint, const char *name, nn_layer *layer)
{
    return add_part(checkpoint, name, (part){.layer = layer},
                    is_ours(checkpoint, nn_layer_context(layer)));
}

nn_status nn_checkpoint_add_optimizer(nn_checkpoint *checkpoint, const char *name,
                                      nn_optimizer *optimizer)
{
    return add_part(checkpoint, name, (part){.optimizer = optimizer},
                    is_ours(checkpoint, nn_optimizer_context(optimizer)));
}

nn_status nn_checkpoint_add_batches(nn_checkpoint *checkpoint, const char *name,
                                    nn_batches *batches)
{
    part added = {.batches = batches, .dtype = NN_I64, .shape = NN_SHAPE(BATCHES_NUMBERS)};
    return add_part(checkpoint, name, added, batches != NULL);
}

nn_status nn_checkpoint_add_variable(nn_checkpoint *checkpoint, const char *name,
                                     nn_tensor variable)
{
    return add_part(checkpoint, name, (part){.variable = variable},
                    is_ours(checkpoint, variable.context) && nn_is_variable(variable));
}

nn_status nn_checkpoint_add_data(nn_checkpoint *checkpoint, const char *name, void *data,
                                 nn_dtype dtype, nn_shape shape)
{
    size_t bytes;
    return add_part(checkpoint, name, (part){.data = data, .dtype = dtype, .shape = shape},
                    data && nn_dtype_size(dtype) &&
                        shape_bytes(shape, nn_dtype_size(dtype), &bytes));
}

// The variables of a layer or an optimizer.
static nn_state *state_of(const part *listed)
{
    return listed->layer ? nn_layer_state(listed->layer) : nn_optimizer_state(listed->optimizer);
}

// ---- Saving -------------------------------------------------------------------------------------

static void store_part(const part *listed, const char *name, nn_arrays *arrays)
{
    if (listed->layer || listed->optimizer) {
        char *prefix = format_text(&arrays->to, "%s.", name);
        nn_state *state = state_of(listed);
        nn_arrays_add_state(arrays, state, prefix);
        nn_state_destroy(state);
        free(prefix);
        if (listed->optimizer && move_gradients(listed->optimizer, name, arrays, STORE_GRADIENTS))
            store_frozen_flags(listed->optimizer, name, arrays);
    } else if (listed->batches) {
        int64_t numbers[] = {[EPOCH] = nn_batches_epoch(listed->batches),
                             [POSITION] = nn_batches_position(listed->batches),
                             [PER_EPOCH] = nn_batches_per_epoch(listed->batches)};
        nn_arrays_add_data(arrays, name, numbers, listed->dtype, listed->shape);
    } else if (listed->data) {
        nn_arrays_add_data(arrays, name, listed->data, listed->dtype, listed->shape);
    } else {
        nn_arrays_add(arrays, name, listed->variable);
    }
}

static bool can_meet(nn_checkpoint *checkpoint, const nn_arrays *arrays)
{
    return STATUS_OF(checkpoint) == NN_OK &&
           ((arrays && arrays->to.nn == checkpoint->to.nn) ||
            BAD_ARGUMENT(&checkpoint->to, "the arrays are NULL, or of another context"));
}

nn_status nn_checkpoint_store(nn_checkpoint *checkpoint, nn_arrays *arrays)
{
    if (!can_meet(checkpoint, arrays))
        return STATUS_OF(checkpoint);
    json_t *listed = json_array();
    for (int32_t i = 0; i < checkpoint->names.count; i++) {
        store_part(&checkpoint->parts[i], names_at(&checkpoint->names, i), arrays);
        listed = json_with_item(listed, json_string(names_at(&checkpoint->names, i)));
    }
    format_stamp(arrays);
    metadata_set_json(arrays, CHECKPOINT_KEY, json_pack("{s:o}", "parts", listed));
    return nn_arrays_add(arrays, RANDOM_STATE, nn_random_state(checkpoint->to.nn));
}

nn_status nn_checkpoint_save(nn_checkpoint *checkpoint, const char *path)
{
    if (STATUS_OF(checkpoint) != NN_OK || !check_safetensors_path(checkpoint->to.nn, path))
        return STATUS_OF(checkpoint);
    nn_arrays *arrays = arrays_create(checkpoint->to.nn, "checkpoint_save");
    nn_checkpoint_store(checkpoint, arrays);
    nn_arrays_write(arrays, path);
    nn_arrays_destroy(arrays);
    return STATUS_OF(checkpoint);
}

// ---- Loading ------------------------------------------------------------------------------------

static bool check_host_part(const part *listed, const char *name, nn_arrays *arrays)
{
    const nn_array *array = nn_arrays_get(arrays, name);
    if (!array)
        return false;
    if (array->dtype != listed->dtype || !shapes_equal(array->shape, listed->shape))
        return BAD_FILE(&arrays->to, "\"%s\" is %s %s, not %s %s", name,
                        nn_dtype_name(array->dtype), shape_text(array->shape).text,
                        nn_dtype_name(listed->dtype), shape_text(listed->shape).text);
    if (!listed->batches)
        return true;
    const int64_t *numbers = array->data;
    if (numbers[PER_EPOCH] != nn_batches_per_epoch(listed->batches) || numbers[EPOCH] < 0 ||
        numbers[POSITION] < 0 || numbers[POSITION] > numbers[PER_EPOCH])
        return BAD_FILE(&arrays->to, "\"%s\" was saved with other data or another batch size",
                        name);
    return true;
}

static bool stage_part(staged *stage, part *listed, const char *name, nn_arrays *arrays)
{
    if (listed->batches || listed->data)
        return check_host_part(listed, name, arrays);
    if (listed->optimizer)
        return stage_optimizer(stage, arrays, name, listed->optimizer, &listed->frozen);
    if (!listed->layer)
        return stage_variable(stage, arrays, name, listed->variable);
    char *prefix = format_text(&arrays->to, "%s.", name);
    nn_load_options options = {.size = sizeof options, .prefix = prefix};
    nn_state *state = prefix ? state_of(listed) : NULL;
    bool good =
        stage_hold(stage, &arrays->to, state) && stage_state(stage, arrays, state, &options);
    free(prefix);
    return good;
}

static void restore_host_part(part *listed, const char *name, nn_arrays *arrays)
{
    if (listed->frozen) {
        exchange_frozen_flags(listed->optimizer, listed->frozen);
        move_gradients(listed->optimizer, name, arrays, RESTORE_GRADIENTS);
    }
    free(listed->frozen);
    listed->frozen = NULL;
    const nn_array *array = listed->batches || listed->data ? nn_arrays_get(arrays, name) : NULL;
    if (!array)
        return;
    const int64_t *numbers = array->data;
    if (listed->batches)
        nn_batches_seek(listed->batches, numbers[EPOCH], numbers[POSITION]);
    else
        memcpy(listed->data, array->data, array->bytes);
}

nn_status nn_checkpoint_restore(nn_checkpoint *checkpoint, nn_arrays *arrays)
{
    if (!can_meet(checkpoint, arrays) || !format_check(arrays, CHECKPOINT_KEY, "checkpoint"))
        return STATUS_OF(checkpoint);
    nn_context *nn = checkpoint->to.nn;
    staged stage = stage_begin(nn);
    bool good = stage_variable(&stage, arrays, RANDOM_STATE, nn_random_state(nn));
    for (int32_t i = 0; good && i < checkpoint->names.count; i++)
        good = stage_part(&stage, &checkpoint->parts[i], names_at(&checkpoint->names, i), arrays);
    stage_end(&stage);
    for (int32_t i = 0; i < checkpoint->names.count; i++)
        restore_host_part(&checkpoint->parts[i], names_at(&checkpoint->names, i), arrays);
    return nn_error_code(nn);
}

nn_status nn_checkpoint_load(nn_checkpoint *checkpoint, const char *path)
{
    nn_arrays *arrays = checkpoint ? arrays_read(checkpoint->to.nn, path) : NULL;
    nn_checkpoint_restore(checkpoint, arrays);
    nn_arrays_destroy(arrays);
    return STATUS_OF(checkpoint);
}
