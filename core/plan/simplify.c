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

// A start that is known now needs no scalar.
static void fold_shift(value *draft, int32_t start_attribute)
{
    if (draft->input_count != 2 || draft->inputs[1]->op->form != FORM_LITERAL)
        return;
    draft->attributes[start_attribute].integer += draft->inputs[1]->attributes[0].integer;
    draft->input_count = 1;
}

static value *simplify_alias(planner *p, value *draft)
{
    if (draft->op == &op_opaque || draft->input_count > 1)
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
        if (inputs[0]->op->form == FORM_RESHAPE)
            inputs[0] = inputs[0]->inputs[0];
        return type_equal(&inputs[0]->type, &draft->type) && !inputs[0]->weak ? inputs[0] : NULL;
    case FORM_PERMUTE:
        return simplify_permute(draft);
    case FORM_SLICE:
        fold_shift(draft, 1);
        return NULL;
    case FORM_ASSEMBLE:
        if (draft->attribute_count == 3)
            fold_shift(draft, 2);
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
