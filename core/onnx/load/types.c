// Which slots hold a small type, whose values the dtype of their tensors does not tell.
#include "onnx/load/load.h"

// Operators whose results have none, whatever their inputs have.
#define PLAIN_RESULTS                                                                              \
    "ArgMax ArgMin Bernoulli ConvInteger DequantizeLinear Equal Greater GreaterOrEqual IsInf "     \
    "IsNaN Less LessOrEqual MatMulInteger NonZero OptionalHasElement RandomNormalLike "            \
    "RandomUniformLike SequenceLength Shape Size"

static const small_type *input_type(const model *self, const step *current, int32_t index)
{
    int32_t read = step_input(current, index);
    return read == ABSENT ? NULL : self->slots[read].small;
}

// Of the first output.
static const small_type *result_type(const model *self, const step *current)
{
    static const struct {
        const char *operators;
        const char *attribute; // that names the type, if it is there; else
        int32_t input;         // this one has it
    } rules[] = {{"Cast BitCast", "to", 0},
                 {"EyeLike SequenceEmpty", "dtype", 0},
                 {"CastLike Where SequenceInsert", "", 1},
                 {"OneHot", "", 2},
                 {"QuantizeLinear", "output_dtype", 2},
                 {"QLinearConv QLinearMatMul", "", 7}};
    if (step_is(current, "ConstantOfShape")) {
        const Onnx__AttributeProto *fill = find_attribute(current->node, "value");
        return fill && fill->t ? small_type_of(fill->t->data_type) : NULL;
    }
    for (int32_t i = 0; i < COUNT_OF(rules); i++) {
        if (!step_is_among(current, rules[i].operators))
            continue;
        int64_t named = stored_integer(current, rules[i].attribute, 0);
        return named ? small_type_of(named) : input_type(self, current, rules[i].input);
    }
    const small_type *first = input_type(self, current, 0);
    return first && !step_is_among(current, PLAIN_RESULTS) ? first : NULL;
}

// A body's last inputs are the node's last, and likewise its outputs. Its steps came before, and
// knew only what its inputs declare.
static void follow_body(model *self, const step *owner, const body *inner)
{
    int32_t given = listed_inputs(owner);
    for (int32_t i = 1; i <= inner->input_count && i <= given; i++) {
        const slot *formal = &self->slots[inner->inputs[inner->input_count - i].slot];
        if (formal->small != input_type(self, owner, given - i))
            report(&self->to, NN_ERROR_UNSUPPORTED,
                   NODE_FORMAT ": the input \"%s\" of its body must declare the type that it gets",
                   NODE_TEXT(owner->node), formal->name);
    }
    int32_t skipped = step_is(owner, "Loop"); // the condition
    for (int32_t i = 0; i < owner->output_count && i + skipped < inner->output_count; i++)
        if (owner->outputs[i] != ABSENT)
            self->slots[owner->outputs[i]].small =
                self->slots[inner->outputs[i + skipped].slot].small;
}

static void note_readers(model *self)
{
    for (int32_t i = 0; i < self->names.count; i++)
        self->slots[i].is_only_dequantized = true;
    for (int32_t i = 0; i < self->output_count; i++)
        self->slots[self->outputs[i].slot].is_only_dequantized = false;
    for (const step *reader = self->steps; reader < self->steps + self->step_count; reader++) {
        for (int32_t i = step_is(reader, "DequantizeLinear"); i < listed_inputs(reader); i++)
            if (reader->inputs[i] != ABSENT)
                self->slots[reader->inputs[i]].is_only_dequantized = false;
        for (int32_t k = 0; k < reader->body_count; k++)
            for (int32_t i = 0; i < reader->bodies[k].output_count; i++)
                self->slots[reader->bodies[k].outputs[i].slot].is_only_dequantized = false;
    }
}

bool find_types(model *self)
{
    for (const step *current = self->steps; current < self->steps + self->step_count; current++) {
        const small_type *type = current->is_resolved ? NULL : result_type(self, current);
        int32_t count = step_is(current, "Split") ? current->output_count : 1;
        for (int32_t i = 0; type && i < count; i++)
            if (current->outputs[i] != ABSENT)
                self->slots[current->outputs[i]].small = type;
        if (type && device_dtype(self->to.nn, type->holder) != type->holder)
            return FAIL(&self->to, NN_ERROR_UNSUPPORTED, NODE_FORMAT ": %s needs a device with i64",
                        NODE_TEXT(current->node), type->name);
        for (int32_t i = 0; i < current->body_count; i++)
            follow_body(self, current, &current->bodies[i]);
    }
    note_readers(self);
    return !nn_failed(self->to.nn);
}
