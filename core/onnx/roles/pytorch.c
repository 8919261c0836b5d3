// Roles from the marks of PyTorch's default exporter.
//
// Its signature lists the model's parameters and buffers, as lines like
//     p_fc_weight: PARAMETER target='fc.weight'
// A tensor that it folded lists the values that went into it, and each node has the call that it
// came from, with the arguments that it had before equal tensors were merged:
//     %linear : ... [target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight), ...)
#include "onnx/roles/pytorch.h"

// ---- Reading the marks --------------------------------------------------------------------------

bool next_quoted(const char **list, span *item)
{
    const char *start = *list ? strchr(*list, '\'') : NULL;
    const char *end = start ? strchr(start + 1, '\'') : NULL;
    if (end) {
        *item = (span){start + 1, (size_t)(end - start - 1)};
        *list = end + 1;
    }
    return end != NULL;
}

static int32_t add_source(reading *r, span name, const char *kind)
{
    int32_t count = r->targets.count;
    int32_t found = names_add(&r->model->to, &r->targets, name);
    if (found == count)
        r->sources[found] =
            (source){text_format(&r->model->memory, "%.*s", (int)name.length, name.text),
                     has_prefix(kind, "PARAMETER") ? ROLE_PARAMETER
                     : has_prefix(kind, "BUFFER")  ? ROLE_BUFFER
                                                   : ROLE_CONSTANT,
                     false,
                     false,
                     false,
                     ABSENT};
    return found;
}

static void read_signature_line(reading *r, const char *line)
{
    span placeholder = {line, strcspn(line, ":")};
    const char *kind = line + placeholder.length;
    const char *rest = strstr(kind, " target='");
    span target;
    if (!has_prefix(kind, ": ") || !next_quoted(&rest, &target) ||
        !(has_prefix(kind, ": PARAMETER ") || has_prefix(kind, ": BUFFER ") ||
          has_prefix(kind, ": CONSTANT_TENSOR ")))
        return;
    int32_t number = names_add(&r->model->to, &r->placeholders, placeholder);
    if (number != ABSENT)
        r->of_placeholder[number] = add_source(r, target, kind + 2);
}

static void read_sources(reading *r)
{
    model *self = r->model;
    size_t most = (size_t)self->names.count + strlen(text_of(self->signature)) / 16;
    r->sources = region_allocate(&self->memory, most, sizeof *r->sources);
    r->of_placeholder = region_allocate(&self->memory, most, sizeof *r->of_placeholder);
    char *lines = text_format(&self->memory, "%s", text_of(self->signature));
    for (char *line = NULL; !nn_failed(self->to.nn) && (line = strsep(&lines, "\n"));)
        read_signature_line(r, line);
    for (int32_t i = 0; i < self->names.count && !nn_failed(self->to.nn); i++) {
        r->has_folded |= self->slots[i].folded_from != NULL;
        if (self->slots[i].kind)
            add_source(r, span_of(self->slots[i].name), self->slots[i].kind);
    }
}

int32_t source_of(const reading *r, int32_t slot_number)
{
    const slot *tensor = &r->model->slots[slot_number];
    int32_t found = names_find(&r->targets, span_of(tensor->name));
    span name;
    for (const char *list = tensor->folded_from; found == ABSENT && next_quoted(&list, &name);) {
        int32_t part = names_find(&r->targets, name);
        found = part != ABSENT && r->sources[part].role == ROLE_PARAMETER ? part : ABSENT;
    }
    return found;
}

bool is_call_among(span name, const char *calls)
{
    while (name.length > 0 &&
           (is_digit(name.text[name.length - 1]) || name.text[name.length - 1] == '_'))
        name.length--;
    short_text call = format_short("%.*s", SHOWN(name));
    return has_word(calls, call.text);
}

bool is_result_of(const slot *tensor, const char *calls)
{
    return is_call_among((span){tensor->name, strcspn(tensor->name, ".")}, calls);
}

static bool went_through(const slot *tensor, const char *calls)
{
    span name;
    for (const char *list = tensor->folded_from; next_quoted(&list, &name);)
        if (is_call_among(name, calls))
            return true;
    return is_result_of(tensor, calls);
}

bool went_only_through(const reading *r, const slot *tensor, const char *calls)
{
    int32_t parameters = 0;
    span name;
    for (const char *list = tensor->folded_from; next_quoted(&list, &name);) {
        int32_t part = names_find(&r->targets, name);
        parameters += part != ABSENT && r->sources[part].role == ROLE_PARAMETER;
        if (part == ABSENT && !is_call_among(name, "val") && !is_call_among(name, calls))
            return false;
    }
    return parameters == 1;
}

// ---- Roles --------------------------------------------------------------------------------------

// "a and b", of those that a tensor was folded from.
static const char *parameters_in(reading *r, const slot *tensor, const char *first)
{
    const char *all = first;
    span name;
    for (const char *list = tensor->folded_from; all && next_quoted(&list, &name);) {
        int32_t part = names_find(&r->targets, name);
        if (part != ABSENT && r->sources[part].role == ROLE_PARAMETER && !span_is(name, first) &&
            strlen(all) < 200)
            all = text_format(&r->model->memory, "%s and %s", all, r->sources[part].name);
    }
    return text_of(all);
}

static void restore_folded(reading *r, int32_t copy, const char *name, usage use)
{
    model *self = r->model;
    const slot *tensor = &self->slots[copy];
    bool is_direct = went_only_through(r, tensor, "");
    bool is_whole = went_only_through(r, tensor, RESHAPING REPEATING) &&
                    is_result_of(tensor, RESHAPING REPEATING);
    bool is_looked_up = went_through(tensor, LOOKING_UP);
    bool is_repeated = is_looked_up || went_through(tensor, REPEATING);
    bool is_transposed =
        is_result_of(tensor, "t transpose permute numpy_T mT") ||
        (use.is_in_product && is_result_of(tensor, "val") && !strchr(tensor->folded_from, ','));
    bool is_exponential = is_result_of(tensor, "exp");
    bool is_cut = went_through(tensor, CUTTING);
    bool is_part = is_cut && went_only_through(r, tensor, CUTTING);
    const char *reason =
        text_format(&self->memory, "the exporter %s the parameter %s",
                    is_part ? "cut it out of" : "computed it from", parameters_in(r, tensor, name));
    const char *own = is_whole ? name : text_format(&self->memory, "%s.folded", name);
    if ((is_direct && is_transposed && restore_transposed(self, copy, name)) ||
        (is_direct && is_exponential && restore_exponential(self, copy, name)) ||
        (is_looked_up && restore_looked_up(self, copy, name)) ||
        (is_repeated && restore_repeated(self, copy, own)) ||
        (is_looked_up && restore_looked_up_across(self, copy, name)) ||
        (is_part && restore_sliced(self, copy, name)) ||
        (is_whole && restore_reshaped(self, copy, name)))
        return;
    if (is_cut && is_filled(&self->slots[copy].array)) { // it may equal another part by chance
        rename_slot(self, copy, own);
        set_role(&self->slots[copy], ROLE_PARAMETER, reason);
    } else {
        name_parameter(self, copy, own, reason);
    }
}

// The marks do not say which parameters were frozen. Those of this kind are, as in Whisper.
static void keep_sinusoids(model *self, int32_t slot_number, const char *folded_from)
{
    set_role(&self->slots[slot_number], ROLE_BUFFER, "it is a table of sines and cosines");
    if (folded_from)
        rename_slot(self, slot_number, text_format(&self->memory, "%s.folded", folded_from));
}

static void follow_marks_of(reading *r, int32_t slot_number, usage use)
{
    slot *tensor = &r->model->slots[slot_number];
    int32_t found = source_of(r, slot_number);
    role part = found == ABSENT ? ROLE_CONSTANT : r->sources[found].role;
    bool is_folded = found != ABSENT && strcmp(r->sources[found].name, tensor->name) != 0;
    if (found == ABSENT && !r->has_folded)
        return; // an older exporter does not say what it folded
    bool has_only_its_shape =
        is_result_of(tensor, FILLING) || (use.setting_of && went_through(tensor, FILLING));
    if (found == ABSENT || (is_folded && has_only_its_shape))
        set_role(tensor, ROLE_CONSTANT, "the exporter computed it from no parameter's values");
    else if (part == ROLE_PARAMETER && !use.is_in_product && is_sinusoid_table(&tensor->array))
        keep_sinusoids(r->model, slot_number, is_folded ? r->sources[found].name : NULL);
    else if (is_folded)
        restore_folded(r, slot_number, r->sources[found].name, use);
    else if (part == ROLE_PARAMETER)
        set_role(tensor, part, "PyTorch marks it as a parameter");
    else if (part == ROLE_BUFFER)
        set_role(tensor, use.setting_of ? ROLE_CONSTANT : part, "PyTorch marks it as a buffer");
    else
        set_role(tensor, part, "PyTorch marks it as a constant");
}

static void note_held_sources(reading *r)
{
    for (int32_t i = 0; i < r->model->names.count; i++) {
        const slot *tensor = &r->model->slots[i];
        span name = span_of(tensor->name);
        const char *list = tensor->folded_from;
        do {
            int32_t found = names_find(&r->targets, name);
            if (found != ABSENT)
                r->sources[found].is_held = true;
            if (found != ABSENT && list == tensor->folded_from)
                r->sources[found].is_stored = true;
        } while (next_quoted(&list, &name));
    }
}

static void note_used_sources(reading *r)
{
    for (int32_t i = 0; i < r->model->names.count; i++) {
        const slot *tensor = &r->model->slots[i];
        if (tensor->role == ROLE_NONE || tensor->role == ROLE_CONSTANT)
            continue;
        span name = span_of(tensor->name);
        const char *list = tensor->folded_from;
        do {
            int32_t found = names_find(&r->targets, name);
            if (found != ABSENT)
                r->sources[found].is_used = true;
        } while (next_quoted(&list, &name));
    }
}

static void add_missing(model *self, const char *name, const char *reason)
{
    int32_t added = add_slot(self, name);
    if (added != ABSENT) {
        self->slots[added].array.shape.rank = -1;
        set_role(&self->slots[added], ROLE_MISSING, reason);
    }
}

// A complex product reads two tensors. If they are equal, the exporter drops one and half of the
// products, and leaves a sum and a difference of the same two values.
static void report_merged_halves(reading *r)
{
    model *self = r->model;
    for (const step *sum = self->steps + 1; sum < self->steps + self->step_count; sum++) {
        if (!step_is(sum, "Add") || !step_is(sum - 1, "Sub") ||
            sum->inputs[0] != sum[-1].inputs[0] || sum->inputs[1] != sum[-1].inputs[1])
            continue;
        const step *product = producer_of(self, sum->inputs[0]);
        for (int32_t side = 0; side < 2 && step_is(product, "Mul"); side++) {
            int32_t half = product->inputs[side];
            int32_t found = self->slots[half].is_stored ? source_of(r, half) : ABSENT;
            if (found != ABSENT && r->sources[found].role == ROLE_PARAMETER &&
                went_through(&self->slots[half], "view_as_complex complex"))
                add_missing(self, text_format(&self->memory, "%s.imag", r->sources[found].name),
                            "the exporter merged it with the real part, which it equalled, so the "
                            "two train as one");
        }
    }
}

// A parameter that the file does not hold is another name of one that it does, or is lost.
static void account_for(reading *r, const source *lost)
{
    model *self = r->model;
    int32_t tied =
        lost->tied_to == ABSENT ? ABSENT : find_slot(self, span_of(r->sources[lost->tied_to].name));
    if (tied != ABSENT && self->slots[tied].role == ROLE_PARAMETER)
        set_alias(self, add_slot(self, lost->name), tied);
    else
        add_missing(self, lost->name,
                    "the exporter left it out, as it does a factor of 1 or what is not used");
}

void follow_pytorch_marks(model *self)
{
    reading r = {.model = self};
    read_sources(&r);
    if (r.targets.count > 0 && !nn_failed(self->to.nn)) {
        note_held_sources(&r);
        if (r.placeholders.count > 0)
            follow_calls(&r);
        note_held_sources(&r);
        int32_t count = self->names.count;
        const usage *uses = nn_failed(self->to.nn) ? NULL : find_usage(self);
        for (int32_t i = 0; uses && i < count && !nn_failed(self->to.nn); i++)
            if (uses[i].is_used && is_undecided(self, i))
                follow_marks_of(&r, i, uses[i]);
        note_used_sources(&r);
        report_merged_halves(&r);
        for (const source *each = r.sources; each < r.sources + r.targets.count; each++) {
            if (each->role != ROLE_PARAMETER || !r.has_folded)
                continue;
            if (!each->is_held)
                account_for(&r, each);
            else if (!each->is_stored && !each->is_used)
                add_missing(self, each->name, "the exporter folded it into constants");
        }
    }
    names_free(&r.targets);
    names_free(&r.placeholders);
}
