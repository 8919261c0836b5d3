// Dropping identities: what makes a value simpler, or finds that it is another one.
#include "plan/planner.h"

#include "ops/definitions.h"

static bool is_number(const value *self)
{
    return self->op->form == FORM_SCALAR || self->op->form == FORM_LITERAL;
}

// Makes the draft a weak number's equal in its own dtype, starting from the unrounded number.
static void become_number(planner *p, value *draft, const value *number)
{
    nn_dtype dtype = draft->type.dtype;
    *draft = (value){.op = number->op, .type = draft->type, .result_count = 1};
    if (number->op->form == FORM_SCALAR) {
        draft->scalar = number->scalar;
        draft->scalar.to = dtype;
        return;
    }
    draft->attribute_count = 1;
    draft->attributes = scratch(p, 1, sizeof(nn_number));
    draft->attributes[0] = number_convert(number->attributes[0], number->type.dtype, dtype);
}

static bool is_everywhere(const value *self, int64_t number)
{
    while (self->op->form == FORM_BROADCAST || self->op->form == FORM_RESHAPE ||
           self->op->form == FORM_PERMUTE)
        self = self->inputs[0];
    if (self->op->form != FORM_LITERAL)
        return false;
    return nn_dtype_is_float(self->type.dtype) ? self->attributes[0].real == (double)number
                                               : self->attributes[0].integer == number;
}

enum { MOST_JOINED_PARTS = 64 }; // each sum copies their list

static bool is_plain_assembly(const value *self, const value *sum)
{
    return self->op == &op_assemble && self->attributes[PARTS_STEP].integer == 1 &&
           self->input_count == self->attribute_count - PARTS_STARTS &&
           self->type.dtype == sum->type.dtype;
}

static bool have_parts_apart(const value *a, const value *b)
{
    int64_t axis = a->attributes[PARTS_AXIS].integer;
    bool apart = axis == b->attributes[PARTS_AXIS].integer;
    for (int32_t i = 0; apart && i < a->input_count; i++) {
        for (int32_t k = 0; apart && k < b->input_count; k++) {
            int64_t distance =
                b->attributes[PARTS_STARTS + k].integer - a->attributes[PARTS_STARTS + i].integer;
            apart = distance >= a->inputs[i]->type.shape.sizes[axis] ||
                    -distance >= b->inputs[k]->type.shape.sizes[axis];
        }
    }
    return apart;
}

// The gradients of slices that do not meet are laid side by side, with no zeros and no sum.
static bool join_assemblies(planner *p, value *draft)
{
    const value *a = draft->inputs[0];
    const value *b = draft->inputs[1];
    int32_t count = a->input_count + b->input_count;
    if (!is_plain_assembly(a, draft) || !is_plain_assembly(b, draft) || count > MOST_JOINED_PARTS ||
        !have_parts_apart(a, b))
        return false;
    draft->op = &op_assemble;
    draft->expansion = 0;
    draft->input_count = count;
    draft->attribute_count = PARTS_STARTS + count;
    draft->inputs = scratch(p, count, sizeof *draft->inputs);
    draft->attributes = scratch(p, draft->attribute_count, sizeof *draft->attributes);
    draft->attributes[PARTS_AXIS] = a->attributes[PARTS_AXIS];
    draft->attributes[PARTS_STEP] = a->attributes[PARTS_STEP];
    for (int32_t i = 0; i < count; i++) {
        const value *source = i < a->input_count ? a : b;
        int32_t own = i < a->input_count ? i : i - a->input_count;
        draft->inputs[i] = source->inputs[own];
        draft->attributes[PARTS_STARTS + i] = source->attributes[PARTS_STARTS + own];
    }
    return true;
}

static value *simplify_map(planner *p, value *draft)
{
    value **inputs = draft->inputs;
    nn_opcode opcode = draft->op->instruction;
    if (opcode == NN_INSTR_CAST && inputs[0]->weak && is_number(inputs[0])) {
        become_number(p, draft, inputs[0]);
        return NULL;
    }
    if (opcode == NN_INSTR_CAST && inputs[0]->weak)
        inputs[0] = inputs[0]->inputs[0]; // a computed number, from before it was rounded
    if (opcode == NN_INSTR_CAST)
        return inputs[0]->type.dtype == draft->type.dtype ? inputs[0] : NULL;
    if (opcode == NN_INSTR_ADD && join_assemblies(p, draft))
        return NULL;
    bool commutes = opcode == NN_INSTR_ADD || opcode == NN_INSTR_MUL;
    if (!commutes && opcode != NN_INSTR_SUB && opcode != NN_INSTR_DIV)
        return NULL;
    int64_t neutral = opcode == NN_INSTR_MUL || opcode == NN_INSTR_DIV;
    for (int32_t i = 0; i <= commutes; i++)
        if (is_everywhere(inputs[1 - i], neutral) && inputs[i]->type.dtype == draft->type.dtype &&
            !inputs[i]->weak)
            return inputs[i];
    return NULL;
}

static value *simplify_permute(value *draft)
{
    const value *inner = draft->inputs[0];
    bool moves = false;
    for (int32_t axis = 0; axis < draft->attribute_count; axis++) {
        if (inner->op->form == FORM_PERMUTE)
            draft->attributes[axis] = inner->attributes[draft->attributes[axis].integer];
        moves = moves || draft->attributes[axis].integer != axis;
    }
    if (inner->op->form == FORM_PERMUTE)
        draft->inputs[0] = inner->inputs[0];
    return moves ? NULL : draft->inputs[0];
}

// Exporters swap the last axes of [B, H, T, D] by way of [B H, T, D]. Where B and H are not
// neighbours in memory that would take a copy, which a plain permute does not.
static bool permutes_around_a_batch(planner *p, value *draft)
{
    const value *permute = draft->inputs[0];
    if (permute->op->form != FORM_PERMUTE || permute->attributes[0].integer != 0 ||
        permute->inputs[0]->op->form != FORM_RESHAPE)
        return false;
    value *source = permute->inputs[0]->inputs[0];
    const nn_shape *from = &source->type.shape;
    const nn_shape *joined = &permute->inputs[0]->type.shape;
    int32_t extra = from->rank - joined->rank;
    if (extra < 1 || draft->type.shape.rank != from->rank)
        return false;
    nn_number *order = scratch(p, from->rank, sizeof *order);
    for (int32_t axis = 0; axis < from->rank; axis++) {
        order[axis].integer =
            axis > extra ? permute->attributes[axis - extra].integer + extra : axis;
        if (draft->type.shape.sizes[axis] != from->sizes[order[axis].integer] ||
            (axis > extra && from->sizes[axis] != joined->sizes[axis - extra]))
            return false;
    }
    draft->op = &op_permute;
    draft->inputs[0] = source;
    draft->attributes = order;
    draft->attribute_count = from->rank;
    return true;
}

static value *simplify_reshape(planner *p, value *draft)
{
    value **inputs = draft->inputs;
    if (inputs[0]->op->form == FORM_RESHAPE)
        inputs[0] = inputs[0]->inputs[0];
    if (permutes_around_a_batch(p, draft))
        return simplify_permute(draft);
    return type_equal(&inputs[0]->type, &draft->type) && !inputs[0]->weak ? inputs[0] : NULL;
}

// One part that fills its whole backwards, as in the gradient of a flip, is a view.
static void unassemble_flip(planner *p, value *draft)
{
    const nn_number *given = draft->attributes;
    if (draft->input_count != 1 || given[PARTS_STEP].integer != -1 ||
        !type_equal(&draft->inputs[0]->type, &draft->type))
        return;
    draft->op = &op_slice;
    draft->attributes = scratch(p, 3, sizeof *given);
    draft->attributes[0] = given[PARTS_AXIS];
    draft->attributes[1] = given[PARTS_STARTS];
    draft->attributes[2] = given[PARTS_STEP];
}

// A start that is known now needs no scalar.
static void fold_shift(value *draft, int32_t start_attribute)
{
    if (draft->input_count != 2 || draft->inputs[1]->op->form != FORM_LITERAL)
        return;
    draft->attributes[start_attribute].integer += draft->inputs[1]->attributes[0].integer;
    draft->input_count = 1;
}

// A slice that is one of an assembly's equal parts, as a row of a stack is.
static value *sliced_part(const value *draft)
{
    const value *whole = draft->inputs[0];
    int64_t axis = draft->attributes[0].integer;
    int64_t start = draft->attributes[1].integer;
    if (draft->input_count > 1 || draft->attributes[2].integer != 1 ||
        !is_plain_assembly(whole, draft) || whole->attributes[PARTS_AXIS].integer != axis)
        return NULL;
    int64_t part = start / draft->type.shape.sizes[axis];
    bool is_part = part < whole->input_count &&
                   whole->attributes[PARTS_STARTS + part].integer == start &&
                   type_equal(&whole->inputs[part]->type, &draft->type);
    return is_part ? whole->inputs[part] : NULL;
}

static value *simplify_alias(planner *p, value *draft)
{
    if (draft->op == &op_opaque || draft->op == &op_read_window || draft->input_count > 1)
        return NULL;
    value *input = draft->inputs[0];
    if (!input->weak)
        return input;
    if (is_number(input)) {
        become_number(p, draft, input);
    } else {
        draft->op = input->op;
        draft->inputs[0] = input->inputs[0];
    }
    return NULL;
}

value *simplify(planner *p, value *draft)
{
    value **inputs = draft->inputs;
    switch (draft->op->form) {
    case FORM_ALIAS:
        return simplify_alias(p, draft);
    case FORM_RESHAPE:
        return simplify_reshape(p, draft);
    case FORM_PERMUTE:
        return simplify_permute(draft);
    case FORM_SLICE:
        fold_shift(draft, 1);
        return sliced_part(draft);
    case FORM_ASSEMBLE:
        if (draft->attribute_count == 3)
            fold_shift(draft, 2);
        unassemble_flip(p, draft);
        return NULL;
    case FORM_MAP:
        return simplify_map(p, draft);
    case FORM_KERNEL:
        return draft->op == &op_scatter && shape_count(&inputs[0]->type.shape) == 0 ? inputs[2]
                                                                                    : NULL;
    default:
        return NULL;
    }
}
