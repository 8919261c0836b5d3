// The names and ties that PyTorch's older exporter loses when it folds a weight.
//
// It calls the result "onnx::MatMul_12", but the bias beside it keeps its name, and nodes are
// named after their modules: "/layer1/layer1.0/conv1/Conv".
#include "onnx/roles/roles.h"

// "layer1.0.conv1" for that node, or NULL.
static const char *module_of(model *self, const step *user)
{
    const char *path = text_of(user->node->name);
    if (path[0] != '/' && user->outputs[0] != ABSENT)
        path = self->slots[user->outputs[0]].name;
    char *module = path[0] == '/' ? region_allocate(&self->memory, strlen(path) + 1, 1) : NULL;
    size_t used = 0;
    for (const char *part = path + 1, *end; module && (end = strchr(part, '/')); part = end + 1) {
        size_t length = (size_t)(end - part);
        if (strncmp(end + 1, part, length) == 0 && end[1 + length] == '.')
            continue; // a Sequential, whose children repeat its name
        module[used] = '.';
        memcpy(module + used + 1, part, length);
        used += length + 1;
    }
    return used > 0 ? module + 1 : NULL;
}

static bool is_nameless_parameter(const model *self, int32_t slot_number)
{
    return slot_number != ABSENT && self->slots[slot_number].role == ROLE_PARAMETER &&
           is_anonymous(self->slots[slot_number].name);
}

// Makes a MatMul's weight the transpose of the parameter of this name.
static void name_matrix(model *self, const step *product, const char *name)
{
    if (name && step_is(product, "MatMul") && is_nameless_parameter(self, product->inputs[1]))
        restore_transposed(self, product->inputs[1], name);
}

static void name_after_bias(model *self, step sum)
{
    for (int32_t side = 0; side < 2; side++) {
        const slot *bias = &self->slots[sum.inputs[side]];
        if (bias->role == ROLE_PARAMETER && has_suffix(bias->name, "bias"))
            name_matrix(self, producer_of(self, sum.inputs[!side]),
                        text_format(&self->memory, "%.*sweight",
                                    (int)(strlen(bias->name) - strlen("bias")), bias->name));
    }
}

// A module that is called a second time is "fc_1" there, and its weight is folded again.
static const char *weight_name(model *self, const char *module, int32_t weight)
{
    const char *number = strrchr(module, '_');
    if (number && is_digit(number[1]) && number[1 + strspn(number + 1, "0123456789")] == '\0') {
        const char *first =
            text_format(&self->memory, "%.*s.weight", (int)(number - module), module);
        int32_t found = find_slot(self, span_of(text_of(first)));
        if (found != ABSENT && self->slots[found].role == ROLE_PARAMETER &&
            is_transpose_of(&self->slots[found].array, &self->slots[weight].array))
            return first;
    }
    return text_format(&self->memory, "%s.weight", module);
}

static void name_after_module(model *self, step user)
{
    static const char *const filter[] = {"weight", "bias"};
    static const char *const recurrent[] = {"weight_ih.folded", "weight_hh.folded", "bias.folded"};
    bool is_recurrent = step_is_among(&user, "RNN GRU LSTM");
    if (!is_recurrent && !step_is_among(&user, "MatMul Conv ConvTranspose"))
        return;
    for (int32_t i = 1; i <= (is_recurrent ? 3 : 2); i++) {
        int32_t read = step_input(&user, i);
        const char *module = is_nameless_parameter(self, read) ? module_of(self, &user) : NULL;
        if (module && step_is(&user, "MatMul"))
            name_matrix(self, &user, weight_name(self, module, read));
        else if (module)
            rename_slot(self, read,
                        text_format(&self->memory, "%s.%s", module,
                                    (is_recurrent ? recurrent : filter)[i - 1]));
    }
}

// A head whose weight is the transpose of a table of embeddings, to the last bit, is tied to it.
static void tie_to_tables(model *self, const usage *uses, int32_t count)
{
    enum { MOST_TABLES = 64 };
    int32_t tables[MOST_TABLES];
    int32_t table_count = 0;
    for (int32_t i = 0; i < count && table_count < MOST_TABLES; i++)
        if (uses[i].is_table && self->slots[i].role == ROLE_PARAMETER &&
            !is_filled(&self->slots[i].array))
            tables[table_count++] = i;
    for (int32_t i = 0; i < count; i++)
        for (int32_t k = 0; k < table_count && uses[i].is_in_product && !uses[i].is_table; k++)
            if (self->slots[i].role == ROLE_PARAMETER && !self->slots[i].kind &&
                is_transpose_of(&self->slots[i].array, &self->slots[tables[k]].array))
                restore_transposed(self, i, self->slots[tables[k]].name);
}

void restore_script_names(model *self)
{
    const usage *uses = find_usage(self);
    int32_t count = self->step_count;
    if (uses)
        tie_to_tables(self, uses, self->names.count);
    for (int32_t i = 0; i < count && !nn_failed(self->to.nn); i++)
        if (step_is(&self->steps[i], "Add"))
            name_after_bias(self, self->steps[i]);
    for (int32_t i = 0; i < count && !nn_failed(self->to.nn); i++)
        name_after_module(self, self->steps[i]);
}
