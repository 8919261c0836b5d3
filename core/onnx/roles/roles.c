// The roles of tensors: from our own notes, from PyTorch's marks, or else from their use.
#include "onnx/roles/roles.h"

#define NOTE_START "nngrad "

// ---- How a tensor is used -----------------------------------------------------------------------

#define MOVES                                                                                      \
    "Identity Cast CastLike Transpose Reshape Flatten Squeeze Unsqueeze Expand Tile Slice Split "  \
    "QuantizeLinear DequantizeLinear"

static const step *maker_behind_casts(const model *self, int32_t slot_number)
{
    const step *maker = producer_of(self, slot_number);
    for (int32_t depth = 0; depth < 4 && step_is_among(maker, "Cast CastLike Identity"); depth++)
        maker = producer_of(self, maker->inputs[0]);
    return maker;
}

// Whether a slot holds what a spelled-out norm has before its scale.
static bool is_normalised(const model *self, int32_t slot_number)
{
    const step *last = maker_behind_casts(self, slot_number);
    if (step_is(last, "Reshape")) // of a group norm
        return step_is(producer_of(self, last->inputs[0]), "InstanceNormalization");
    for (int32_t side = 0; side < 2 && step_is_among(last, "Div Mul"); side++) {
        const step *factor = producer_of(self, last->inputs[side]);
        if (step_is(last, "Mul") && step_is_among(factor, "Div Reciprocal"))
            factor = producer_of(self, factor->inputs[factor->input_count - 1]);
        if (step_is(factor, "Sqrt"))
            return true;
    }
    return false;
}

// Whether a slot holds a product, or a scaled norm, that a bias would come after.
static bool awaits_bias(const model *self, int32_t slot_number)
{
    const step *maker = producer_of(self, slot_number);
    if (step_is_among(maker, "Conv ConvTranspose Gemm"))
        return step_input(maker, 2) == ABSENT;
    if (step_is(maker, "Mul"))
        return is_normalised(self, maker->inputs[0]) || is_normalised(self, maker->inputs[1]);
    return step_is(maker, "MatMul");
}

static usage usage_in(const model *self, const step *user, int32_t position)
{
    usage found = {.is_used = true};
    int32_t other = step_input(user, !position);
    bool is_weight =
        position > 0 &&
        step_is_among(user, "Conv ConvTranspose Gemm PRelu RNN GRU LSTM BatchNormalization "
                            "InstanceNormalization GroupNormalization LayerNormalization "
                            "RMSNormalization CausalConvWithState DeformConv");
    found.is_in_product = step_is_among(user, "MatMul Einsum") ||
                          (position < 2 && step_is_among(user, "Gemm Conv ConvTranspose"));
    found.is_table = position == 0 && step_is(user, "Gather");
    found.is_statistic = position >= 3 && step_is(user, "BatchNormalization");
    if (position < 32 && (user->op->settings >> position & 1))
        return (usage){.is_used = true, .setting_of = user->op->name};
    if (is_weight || found.is_in_product || found.is_table)
        found.weight_of = user->op->name;
    else if (step_is(user, "Add") && awaits_bias(self, other))
        found.weight_of = "Add";
    else if (step_is(user, "Mul") && is_normalised(self, other))
        found.weight_of = "Mul";
    return found;
}

usage *find_usage(model *self)
{
    usage *uses = region_allocate(&self->memory, (size_t)self->names.count, sizeof *uses);
    for (int32_t i = 0; uses && i < self->output_count; i++)
        uses[self->outputs[i].slot].is_used = true;
    for (int32_t index = self->step_count - 1; uses && index >= 0; index--) {
        const step *user = &self->steps[index];
        for (int32_t i = 0; i < user->input_count && !user->is_resolved; i++) {
            if (user->inputs[i] == ABSENT)
                continue;
            bool moves = i == 0 && step_is_among(user, MOVES) && user->outputs[0] != ABSENT;
            usage more = moves ? uses[user->outputs[0]] : usage_in(self, user, i);
            usage *all = &uses[user->inputs[i]];
            *all = (usage){more.weight_of ? more.weight_of : all->weight_of,
                           more.setting_of ? more.setting_of : all->setting_of,
                           true,
                           more.is_in_product || all->is_in_product,
                           more.is_table || all->is_table,
                           more.is_statistic || all->is_statistic};
        }
    }
    return uses;
}

// ---- A file with no marks -----------------------------------------------------------------------

static int32_t long_axes(nn_shape shape)
{
    int32_t count = 0;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count += shape.sizes[axis] > 1;
    return count;
}

// Why a tensor is no weight whatever its use, or NULL.
static const char *doubt_about(const slot *tensor, usage use)
{
    if (is_named_as_buffer(tensor->name))
        return "it is named as buffers are";
    if (!use.is_in_product && is_mask(&tensor->array))
        return "it holds a mask";
    if (!use.is_in_product && is_sinusoid_table(&tensor->array))
        return "it is a table of sines and cosines";
    return NULL;
}

// A bias or a norm's scale is a vector, and a table or a MatMul's weight is a matrix.
static bool fits_as_weight(nn_shape shape, const char *op_type)
{
    if (has_word("Add Mul", op_type))
        return shape.rank > 0 && long_axes(shape) <= 1 &&
               (shape_elements(shape) > 1 || strcmp(op_type, "Add") == 0);
    if (has_word("MatMul Einsum", op_type))
        return shape.rank == 2 || long_axes(shape) > 1;
    return shape.rank >= (strcmp(op_type, "Gather") == 0 ? 2 : 1);
}

static void judge_by_use(model *self, slot *tensor, usage use)
{
    bool is_named = !is_anonymous(tensor->name);
    role still = is_named && shape_elements(tensor->array.shape) > 1 ? ROLE_BUFFER : ROLE_CONSTANT;
    const char *doubt = doubt_about(tensor, use);
    if (use.is_statistic)
        set_role(tensor, ROLE_BUFFER, "it is a running statistic of a batch norm");
    else if (use.setting_of)
        set_role(tensor, ROLE_CONSTANT,
                 text_format(&self->memory, "it is a setting of %s", use.setting_of));
    else if (doubt)
        set_role(tensor, still, doubt);
    else if (use.weight_of && fits_as_weight(tensor->array.shape, use.weight_of))
        set_role(tensor, ROLE_PARAMETER,
                 text_format(&self->memory, "it is a weight or bias in %s", use.weight_of));
    else if (is_named && is_named_as_weight(tensor->name))
        set_role(tensor, ROLE_PARAMETER, "it is named as parameters are");
    else
        set_role(tensor, still, "nothing shows that it is a weight");
}

// ---- Files that were written here ---------------------------------------------------------------

static const char *role_word(role part)
{
    return nn_onnx_role_name((nn_onnx_role)(part - ROLE_PARAMETER));
}

char *role_note(region *memory, role part, const char *reason)
{
    return text_format(memory, NOTE_START "%s: %s", role_word(part), reason);
}

static bool follow_note(slot *tensor)
{
    char *note = tensor->message ? tensor->message->doc_string : NULL;
    for (role part = ROLE_PARAMETER; note && part <= ROLE_CONSTANT; part++) {
        short_text start = format_short(NOTE_START "%s: ", role_word(part));
        if (has_prefix(note, start.text) && holds_floats(tensor)) {
            set_role(tensor, part, printable(note) + strlen(start.text));
            return true;
        }
    }
    return false;
}

// ---- The whole ----------------------------------------------------------------------------------

void assign_roles(model *self)
{
    bool has_notes = false;
    for (int32_t i = 0; i < self->names.count; i++)
        has_notes |= follow_note(&self->slots[i]);
    if (!has_notes)
        follow_pytorch_marks(self);
    const usage *uses = !nn_failed(self->to.nn) && sort_steps(self) ? find_usage(self) : NULL;
    for (int32_t i = 0; uses && i < self->names.count; i++) {
        slot *tensor = &self->slots[i];
        if (uses[i].is_used && is_undecided(self, i))
            judge_by_use(self, tensor, uses[i]);
        else if (uses[i].is_used && tensor->is_stored && tensor->role == ROLE_NONE)
            set_role(tensor, ROLE_CONSTANT, "it holds no floats that could train");
    }
    if (uses && !has_notes)
        restore_script_names(self);
}
