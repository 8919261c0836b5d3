// How large the whole numbers of an input may be: the tables that they index.
#include "onnx/model.h"

#include <nngrad/nn.h>

// Whether the slot holds some of the input's values, moved about but not changed.
static bool repeats_input(const model *source, int32_t slot_number, int32_t input_slot)
{
    while (slot_number != input_slot) {
        const step *maker = producer_of(source, slot_number);
        if (!step_is_among(maker, "Cast Expand Flatten Gather Identity Reshape Slice Split Squeeze "
                                  "Transpose Unsqueeze"))
            return false;
        slot_number = maker->inputs[0];
    }
    return true;
}

// Of a Gather from a stored table; else 0.
static int64_t table_rows(const model *source, const step *gather)
{
    int32_t table = gather->inputs[0];
    while (!source->slots[table].is_stored) {
        const step *maker = producer_of(source, table);
        if (!step_is_among(maker, "Cast Identity"))
            return 0;
        table = maker->inputs[0];
    }
    nn_shape shape = source->slots[table].array.shape;
    int64_t axis = stored_integer(gather, "axis", 0);
    axis += axis < 0 ? shape.rank : 0;
    return axis >= 0 && axis < shape.rank ? shape.sizes[axis] : 0;
}

int64_t nn_onnx_input_limit(const nn_layer *layer, int32_t index)
{
    const imported *owner = imported_of(layer);
    if (!owner || index < 0 || index >= owner->model->input_count)
        return 0;
    const model *source = owner->model;
    int64_t limit = 0;
    for (const step *at = source->steps; at < source->steps + source->step_count; at++) {
        if (!step_is(at, "Gather") ||
            !repeats_input(source, at->inputs[1], source->inputs[index].slot))
            continue;
        int64_t rows = table_rows(source, at);
        if (rows > 0 && (limit == 0 || rows < limit))
            limit = rows;
    }
    return limit;
}
