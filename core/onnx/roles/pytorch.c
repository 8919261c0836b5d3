// Roles from the marks of PyTorch's default exporter.
//
// Its signature lists the model's parameters and buffers, as lines like
//     p_fc_weight: PARAMETER target='fc.weight'
// A tensor that it folded lists the values that went into it, and each node has the call that it
// came from, with the arguments that it had before equal tensors were merged:
//     %linear : ... [target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight), ...)
#include "onnx/roles/roles.h"

// A parameter, buffer or constant of the exported model.
typedef struct source {
    const char *name;
    role role;
    bool is_held;    // by the file, in any form
    int32_t tied_to; // the source that its module was called with in its place, or ABSENT
} source;

typedef struct reading {
    model *model;
    names targets; // numbered as the sources are
    names placeholders;
    source *sources;
    int32_t *of_placeholder;
    bool has_folded;
} reading;

// ---- Reading the marks --------------------------------------------------------------------------

// Takes the next 'quoted' text off a Python list.
static bool next_quoted(const char **list, span *item)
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
                     false, ABSENT};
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

// The source that a tensor is, or the first parameter that it was folded from. Else ABSENT.
static int32_t source_of(const reading *r, int32_t slot_number)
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

#define RESHAPING "view reshape unsqueeze squeeze flatten clone alias contiguous "
#define REPEATING "expand repeat tile broadcast_to "
#define FILLING "zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full "
#define LOOKING_UP "embedding index index_select "

// Whether a value is named after one of these calls, as "expand" and "expand_3" are.
static bool is_call_among(span name, const char *calls)
{
    while (name.length > 0 &&
           (is_digit(name.text[name.length - 1]) || name.text[name.length - 1] == '_'))
        name.length--;
    short_text call = format_short("%.*s", SHOWN(name));
    return has_word(calls, call.text);
}

// A copy that was taken apart from an equal one has its name, then a dot and a number.
static bool is_result_of(const slot *tensor, const char *calls)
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

// Whether all that a tensor was folded from is sources, unnamed values, and results of these calls.
static bool went_only_through(const reading *r, const slot *tensor, const char *calls)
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

// ---- Parameters that were merged or dropped -----------------------------------------------------

enum { MOST_ARGUMENTS = 16 };

// The steps of one call.
typedef struct call {
    int32_t first;
    int32_t end;
    int32_t sources[MOST_ARGUMENTS]; // its arguments that no input has been found for; else ABSENT
    int32_t source_count;
    int32_t computed_count; // its other tensors, less those that its steps read from other steps
} call;

static bool calls(const step *current, const char *part)
{
    const char *target = strstr(text_of(current->call), "[target=");
    const char *found = target ? strstr(target, part) : NULL;
    return found && found < target + strcspn(target, "]");
}

static void read_arguments(const reading *r, call *c)
{
    const step *first = &r->model->steps[c->first];
    const char *at = strstr(text_of(first->call), "(args");
    if (!at) {
        c->computed_count = 1; // anything may have been one
        return;
    }
    while (at && (at = strchr(at, '%')) && c->source_count < MOST_ARGUMENTS) {
        at++;
        int32_t found = names_find(&r->placeholders, (span){at, strcspn(at, ",)]} ")});
        if (found == ABSENT)
            c->computed_count++;
        else
            c->sources[c->source_count++] = r->of_placeholder[found];
    }
    if (c->source_count == 2 && calls(first, ".addmm.")) { // its bias comes first
        int32_t bias = c->sources[0];
        c->sources[0] = c->sources[1];
        c->sources[1] = bias;
    }
    for (const step *user = first; user < r->model->steps + c->end; user++) {
        for (int32_t i = 0; i < user->input_count; i++) {
            const slot *read = user->inputs[i] == ABSENT ? NULL : &r->model->slots[user->inputs[i]];
            c->computed_count -= read && !read->is_stored && read->producer < c->first;
        }
    }
}

// Ticks off an argument: this one, or with ABSENT the first that is left. Gives it, or ABSENT.
static int32_t take_argument(call *c, int32_t wanted)
{
    for (int32_t i = 0; i < c->source_count; i++) {
        int32_t found = c->sources[i];
        if (found != ABSENT && (found == wanted || wanted == ABSENT)) {
            c->sources[i] = ABSENT;
            return found;
        }
    }
    return ABSENT;
}

// The source of this name in a step's own module, or ABSENT.
static int32_t in_own_module(reading *r, const step *user, const char *own_name)
{
    span scope = span_of("");
    span last = scope;
    span name;
    for (const char *list = user->scopes; next_quoted(&list, &name); last = name)
        scope = last;
    const char *wanted = text_format(&r->model->memory, "%.*s%s%s", (int)scope.length, scope.text,
                                     scope.length ? "." : "", own_name);
    return names_find(&r->targets, span_of(text_of(wanted)));
}

static const char *own_name_of(const reading *r, int32_t number)
{
    const char *dot = strrchr(r->sources[number].name, '.');
    return dot ? dot + 1 : r->sources[number].name;
}

// A module's weight and bias are merged if both start as zeros. What multiplies is the weight, and
// what is added the bias. Gives the one that the file lacks, if `held` is the other; else ABSENT.
static int32_t lost_twin(reading *r, const step *user, int32_t held)
{
    bool multiplies = step_is(user, "Mul");
    if (!step_is_among(user, "Add Mul") ||
        strcmp(own_name_of(r, held), multiplies ? "bias" : "weight") != 0)
        return ABSENT;
    int32_t twin = in_own_module(r, user, multiplies ? "weight" : "bias");
    return twin != ABSENT && !r->sources[twin].is_held ? twin : ABSENT;
}

static bool has_argument(const step *user, const char *name)
{
    const char *at = strstr(text_of(user->call), "(args");
    while (at && (at = strchr(at + 1, '%')))
        if (span_is((span){at + 1, strcspn(at + 1, ",)]} ")}, name))
            return true;
    return false;
}

// A tensor with the values of another, as it would be if it were made from this source.
static int32_t taken_apart(reading *r, int32_t merged, int32_t old, int32_t meant)
{
    model *self = r->model;
    slot original = self->slots[merged];
    bool is_folded = names_find(&r->targets, span_of(original.name)) == ABSENT;
    const char *name = is_folded || meant == ABSENT ? original.name : r->sources[meant].name;
    int32_t found = is_folded || meant == ABSENT ? ABSENT : find_slot(self, span_of(name));
    if (found != ABSENT && self->slots[found].is_stored)
        return found;
    found = add_stored(self, name, original.array, meant == ABSENT ? ROLE_CONSTANT : ROLE_NONE,
                       "it is a number in a formula, and only equals a parameter");
    if (found == ABSENT)
        return ABSENT;
    self->slots[merged].is_shared = self->slots[found].is_shared = true;
    const char *quoted = text_format(&self->memory, "'%s'", r->sources[old].name);
    const char *at = is_folded && quoted ? strstr(original.folded_from, quoted) : NULL;
    if (at && meant != ABSENT)
        self->slots[found].folded_from =
            text_format(&self->memory, "%.*s'%s'%s", (int)(at - original.folded_from),
                        original.folded_from, r->sources[meant].name, at + strlen(quoted));
    return found;
}

// Ticks off the arguments that a tensor was folded from. Values that only lent it a size are in its
// list too, so one of those arguments is put first.
static bool take_folded_arguments(reading *r, call *c, int32_t slot_number)
{
    slot *tensor = &r->model->slots[slot_number];
    bool has_taken = false;
    span name;
    for (const char *list = tensor->folded_from; next_quoted(&list, &name);) {
        int32_t part = names_find(&r->targets, name);
        if (part == ABSENT || take_argument(c, part) == ABSENT || has_taken)
            continue;
        has_taken = true;
        if (part != source_of(r, slot_number))
            tensor->folded_from = text_format(&r->model->memory, "'%s', %s", r->sources[part].name,
                                              tensor->folded_from);
    }
    return has_taken;
}

// The source that an input stands for, which the exporter may have replaced by an equal one.
static int32_t meant_source(reading *r, call *c, const step *user, int32_t slot_number)
{
    int32_t held = source_of(r, slot_number);
    if (step_is(user, "InstanceNormalization") && calls(user, "group_norm"))
        return ABSENT; // the scale and bias come after it
    int32_t namesake = in_own_module(r, user, own_name_of(r, held));
    if (take_folded_arguments(r, c, slot_number) || take_argument(c, held) != ABSENT) {
        held = source_of(r, slot_number);
        if (namesake != ABSENT)
            r->sources[namesake].tied_to = held;
        return held;
    }
    const slot *tensor = &r->model->slots[slot_number];
    int32_t twin = went_only_through(r, tensor, RESHAPING) && is_result_of(tensor, RESHAPING)
                       ? lost_twin(r, user, held)
                       : ABSENT;
    if (twin != ABSENT || has_argument(user, tensor->name))
        return twin != ABSENT ? twin : held;
    int32_t argument = take_argument(c, ABSENT);
    if (argument != ABSENT)
        return argument;
    if (c->source_count == 0 && c->computed_count <= 0)
        return ABSENT;
    return namesake != ABSENT && !r->sources[namesake].is_held ? namesake : held;
}

// The exporter drops a bias that is all zeros.
static void restore_bias(model *self, int32_t index, const char *name, const char *reason)
{
    const step *user = &self->steps[index];
    if (!step_is_among(user, "Conv ConvTranspose Gemm") || step_input(user, 2) != ABSENT ||
        !self->slots[user->inputs[1]].is_stored)
        return;
    nn_array weight = self->slots[user->inputs[1]].array;
    int32_t axis =
        step_is(user, "Gemm") ? !stored_integer(user, "transB", 0) : !step_is(user, "Conv");
    int64_t groups = step_is(user, "ConvTranspose") ? stored_integer(user, "group", 1) : 1;
    if (weight.shape.rank < 2 || weight.bytes == 0 || groups < 1 || groups > weight.shape.sizes[0])
        return;
    nn_array zeros = {.dtype = weight.dtype, .shape = NN_SHAPE(weight.shape.sizes[axis] * groups)};
    zeros.bytes = (size_t)zeros.shape.sizes[0] * nn_dtype_size(zeros.dtype);
    zeros.data = region_allocate(&self->memory, zeros.bytes, 1);
    int32_t bias = name ? find_slot(self, span_of(name)) : ABSENT;
    if (bias == ABSENT || !self->slots[bias].is_stored)
        bias = add_stored(self, name, zeros, ROLE_PARAMETER, reason);
    set_input(self, &self->steps[index], 2, bias);
}

// The norm's own parameters are gone, and the product has a bias for them, which may be merged.
static void follow_folded_norm(reading *r, call *c)
{
    model *self = r->model;
    const char *reason = "a batch norm was folded into it";
    for (int32_t taken; (taken = take_argument(c, ABSENT)) != ABSENT;)
        r->sources[taken].is_held = true;
    step *user = &self->steps[c->first];
    if (!self->slots[user->inputs[1]].is_stored)
        return;
    const char *weight = self->slots[user->inputs[1]].name;
    int stem = (int)strlen(weight) - (has_suffix(weight, ".weight") ? (int)strlen(".weight") : 0);
    const char *name = text_of(text_format(&self->memory, "%.*s.bias", stem, weight));
    set_role(&self->slots[user->inputs[1]], ROLE_PARAMETER, reason);
    int32_t bias = step_input(user, 2);
    if (bias == ABSENT || !self->slots[bias].is_stored) {
        restore_bias(self, c->first, name, reason);
    } else if (strcmp(self->slots[bias].name, name) == 0) {
        set_role(&self->slots[bias], ROLE_PARAMETER, reason);
    } else if (self->slots[bias].role == ROLE_NONE && has_prefix(self->slots[bias].name, weight)) {
        name_parameter(self, bias, name, reason);
    } else {
        self->slots[bias].is_shared = true;
        set_input(self, user, 2,
                  add_stored(self, name, self->slots[bias].array, ROLE_PARAMETER, reason));
    }
}

static void follow_call(reading *r, call *c)
{
    model *self = r->model;
    read_arguments(r, c);
    if (calls(&self->steps[c->first], "batch_norm") &&
        step_is_among(&self->steps[c->first], "Conv ConvTranspose Gemm")) {
        follow_folded_norm(r, c);
        return;
    }
    for (step *user = &self->steps[c->first]; user < &self->steps[c->end]; user++) {
        for (int32_t i = 0; i < user->input_count && !user->is_resolved; i++) {
            int32_t read = user->inputs[i];
            bool is_float =
                read != ABSENT && self->slots[read].is_stored && holds_floats(&self->slots[read]);
            int32_t held = is_float && !nn_failed(self->to.nn) ? source_of(r, read) : ABSENT;
            int32_t meant = held == ABSENT ? ABSENT : meant_source(r, c, user, read);
            if (held != ABSENT && meant != source_of(r, read))
                set_input(self, user, i, taken_apart(r, read, held, meant));
        }
    }
    int32_t left = take_argument(c, ABSENT);
    for (int32_t i = c->first; i < c->end && left != ABSENT; i++)
        if (r->sources[left].role == ROLE_PARAMETER &&
            (c->source_count == 2 || (c->source_count == 1 && !r->sources[left].is_held &&
                                      has_suffix(r->sources[left].name, "bias"))))
            restore_bias(self, i, r->sources[left].name,
                         "the exporter dropped it because it was all zeros");
}

// A step that the exporter rewrote has no marks, but is in the module of the steps that read it.
static void inherit_scopes(model *self)
{
    for (int32_t index = self->step_count - 1; index >= 0; index--) {
        const step *reader = &self->steps[index];
        for (int32_t i = 0; i < reader->input_count; i++) {
            const step *maker = producer_of(self, reader->inputs[i]);
            if (maker && !maker->scopes)
                self->steps[maker - self->steps].scopes = reader->scopes;
        }
    }
}

static void follow_calls(reading *r)
{
    const step *steps = r->model->steps;
    int32_t count = r->model->step_count;
    inherit_scopes(r->model);
    for (int32_t first = 0, end = 1; first < count && !nn_failed(r->model->to.nn); first = end++) {
        while (end < count && steps[first].call &&
               strcmp(text_of(steps[end].call), steps[first].call) == 0)
            end++;
        follow_call(r, &(call){.first = first, .end = end});
    }
}

// ---- Roles --------------------------------------------------------------------------------------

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
    const char *own = is_whole ? name : text_format(&self->memory, "%s.folded", name);
    if ((is_direct && is_transposed && restore_transposed(self, copy, name)) ||
        (is_direct && is_exponential && restore_exponential(self, copy, name)) ||
        (is_looked_up && restore_looked_up(self, copy, name)) ||
        (is_repeated && restore_repeated(self, copy, own)) ||
        (is_looked_up && restore_looked_up_across(self, copy, name)) ||
        (is_whole && restore_reshaped(self, copy, name)))
        return;
    name_parameter(
        self, copy, own,
        text_format(&self->memory, "the exporter computed it from the parameter %s", name));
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
        } while (next_quoted(&list, &name));
    }
}

// A parameter that the file does not hold is another name of one that it does, or is lost.
static void account_for(reading *r, const source *lost)
{
    model *self = r->model;
    int32_t tied =
        lost->tied_to == ABSENT ? ABSENT : find_slot(self, span_of(r->sources[lost->tied_to].name));
    int32_t added = add_slot(self, lost->name);
    if (added != ABSENT && tied != ABSENT && self->slots[tied].role == ROLE_PARAMETER) {
        set_alias(self, added, tied);
    } else if (added != ABSENT) {
        self->slots[added].array.shape.rank = -1;
        set_role(&self->slots[added], ROLE_MISSING,
                 "the exporter left it out, as it does a factor of 1 or what is not used");
    }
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
        for (const source *each = r.sources; each < r.sources + r.targets.count; each++)
            if (each->role == ROLE_PARAMETER && !each->is_held && r.has_folded)
                account_for(&r, each);
    }
    names_free(&r.targets);
    names_free(&r.placeholders);
}
