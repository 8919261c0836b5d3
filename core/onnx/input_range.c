// Whether a graph normalises its input by itself, and for what range of values.
#include "onnx/encode.h"
#include "onnx/model.h"

#include <nngrad/nn.h>

#include <math.h>

// The one step that reads the slot for more than its shape, or NULL.
static const step *only_reader(const model *source, int32_t slot_number)
{
    const step *found = NULL;
    for (const step *at = source->steps; at < source->steps + source->step_count; at++) {
        for (int32_t i = 0; i < at->input_count && !step_is(at, "Shape"); i++) {
            if (at->inputs[i] == slot_number && found)
                return NULL;
            found = at->inputs[i] == slot_number ? at : found;
        }
    }
    return found;
}

// The mean of a stored tensor that does not train, seen through reshapes; else NaN.
static double fixed_value(nn_layer *layer, int32_t slot_number)
{
    const model *source = imported_of(layer)->model;
    while (!source->slots[slot_number].is_stored) {
        const step *maker = producer_of(source, slot_number);
        if (!step_is_among(maker, "Reshape Unsqueeze Expand Identity Cast"))
            return NAN;
        slot_number = maker->inputs[0];
    }
    if (source->slots[slot_number].role == ROLE_PARAMETER)
        return NAN;
    nn_scope scope = nn_scope_begin(source->to.nn);
    double mean =
        nn_item(nn_mean(nn_cast(stored_value(layer, slot_number), NN_F32), NN_ALL_AXES, false));
    nn_scope_end(scope);
    return mean;
}

double onnx_input_range(nn_layer *layer)
{
    enum { MOST_STEPS = 16 };
    const model *source = imported_of(layer)->model;
    double gain = 1; // the steps so far give gain x + shift
    double shift = 0;
    const step *next;
    for (int32_t i = 0, at = source->inputs[0].slot;
         i < MOST_STEPS && (next = only_reader(source, at)); i++, at = next->outputs[0]) {
        if (step_is_among(next, "Cast Transpose Identity Reshape Flatten"))
            continue;
        bool is_first = next->inputs[0] == at;
        if (!step_is_among(next, is_first ? "Add Sub Mul Div" : "Add Mul"))
            break;
        double number = fixed_value(layer, next->inputs[is_first]);
        if (!isfinite(number))
            break;
        double factor = step_is(next, "Mul") ? number : step_is(next, "Div") ? 1 / number : 1;
        gain *= factor;
        shift = shift * factor + (step_is(next, "Add")   ? number
                                  : step_is(next, "Sub") ? -number
                                                         : 0);
    }
    if (gain == 1 && shift == 0)
        return 0;
    return fabs(gain) < 0.1 || fabs(shift) > 2 * fabs(gain) ? UINT8_MAX : 1;
}
