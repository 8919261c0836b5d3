// Parameters that PyTorch's exporter merged or dropped, from the calls that its nodes came from.
#include "onnx/roles/pytorch.h"

enum { MOST_ARGUMENTS = 16 };

// The steps of one call.
typedef struct call {
    int32_t first;
    int32_t end;
    int32_t sources[MOST_ARGUMENTS]; // its arguments that no input has been found for; else ABSENT
    int32_t source_count;
    int32_t last_taken;
    int32_t computed_count; // its other tensors, less those that its steps read from other steps
} call;

static bool calls(const step *current, const char *part)
{
    const char *target = strstr(text_of(current->call), "[target=");
    const char *found = target ? strstr(target, part) : NULL;
    return found && found < target + strcspn(target, "]");
}

// Whether an earlier input of the call's steps is the same tensor.
static bool was_read(const step *first, const step *user, int32_t position)
{
    enum { MOST_STEPS = 64 };
    for (const step *other = user; other >= first && user - other < MOST_STEPS; other--)
        for (int32_t i = 0; i < (other == user ? position : other->input_count); i++)
            if (other->inputs[i] == user->inputs[position])
                return true;
    return false;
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
            c->computed_count -=
                read && !read->is_stored && read->producer < c->first && !was_read(first, user, i);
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
            return c->last_taken = found;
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

// Ticks off the argument that an input may have been merged with, and gives it, or else ABSENT. A
// call may also just read one parameter several times, as a recurrent layer does for its gates.
static int32_t take_merged_argument(const reading *r, call *c, int32_t held, const slot *tensor)
{
    bool is_itself = strcmp(tensor->name, r->sources[held].name) == 0;
    for (int32_t i = 0; i < c->source_count; i++) {
        int32_t found = c->sources[i];
        if (found != ABSENT && !(is_itself && r->sources[found].is_stored))
            return take_argument(c, found);
    }
    return ABSENT;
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
    if (step_is_among(user, "Shape Size Slice") && c->last_taken == held)
        return held;
    int32_t argument = take_merged_argument(r, c, held, tensor);
    if (argument != ABSENT)
        return argument;
    if (c->source_count == 0 && c->computed_count <= 0 && is_filled(&tensor->array))
        return ABSENT;
    return namesake != ABSENT && !r->sources[namesake].is_held ? namesake : held;
}

// Parts of a parameter that starts as one number are equal, and merged. A call that was given
// another part than the one that it reads gets a tensor for that. Else this gives ABSENT.
static int32_t own_part(reading *r, const step *user, int32_t merged, int32_t held)
{
    const char *parts = "select slice narrow getitem";
    model *self = r->model;
    slot read = self->slots[merged];
    if (!is_result_of(&read, parts) || !read.folded_from || has_argument(user, read.name) ||
        r->sources[held].role != ROLE_PARAMETER || r->sources[held].is_stored ||
        !is_filled(&read.array))
        return ABSENT;
    for (const char *at = strstr(text_of(user->call), "(args"); at && (at = strchr(at + 1, '%'));) {
        span argument = {at + 1, strcspn(at + 1, ",)]} ")};
        if (!is_call_among(argument, parts) || find_slot(self, argument) != ABSENT)
            continue;
        const char *name = text_of(
            text_format(&self->memory, "%s.%.*s.folded", r->sources[held].name, SHOWN(argument)));
        int32_t found = find_slot(self, span_of(name));
        if (found == ABSENT)
            found = add_stored(self, name, read.array, ROLE_PARAMETER,
                               "it is a part that the exporter merged with an equal one");
        if (found == ABSENT || !self->slots[found].is_stored)
            return ABSENT;
        self->slots[merged].is_shared = self->slots[found].is_shared = true;
        return found;
    }
    return ABSENT;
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
        r->sources[taken].is_held = r->sources[taken].is_used = true;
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
            else if (held != ABSENT && (read = own_part(r, user, read, held)) != ABSENT)
                set_input(self, user, i, read);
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

// An Identity that came from a call, such as clone or view_as_complex, passes a tensor on. The
// loader took it for another weight with equal values.
static void pass_identities_on(model *self)
{
    for (int32_t i = 0; i < self->step_count && !nn_failed(self->to.nn); i++) {
        step same = self->steps[i];
        if (!step_is(&same, "Identity") || !same.is_resolved || !same.call ||
            self->slots[same.outputs[0]].role != ROLE_NONE ||
            !holds_floats(&self->slots[same.outputs[0]]))
            continue;
        int32_t sizes = add_sizes(self, self->slots[same.outputs[0]].array.shape);
        set_step(self, "Reshape", same.inputs[0], sizes, same.outputs[0]);
    }
}

void follow_calls(reading *r)
{
    const step *steps = r->model->steps;
    int32_t count = r->model->step_count;
    inherit_scopes(r->model);
    for (int32_t first = 0, end = 1; first < count && !nn_failed(r->model->to.nn); first = end++) {
        while (end < count && steps[first].call && steps[end].graph == steps[first].graph &&
               strcmp(text_of(steps[end].call), steps[first].call) == 0)
            end++;
        follow_call(r, &(call){.first = first, .end = end, .last_taken = ABSENT});
    }
    pass_identities_on(r->model);
}
