// A model's lifetime, the order of its steps, and looking things up in it.
#include "onnx/operators/operators.h"

#include <stdlib.h>
#include <string.h>

// ---- Looking things up --------------------------------------------------------------------------

bool step_is(const step *self, const char *op_type)
{
    return self && strcmp(self->op->name, op_type) == 0;
}

bool has_word(const char *words, const char *word)
{
    for (const char *at = text_of(words); *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (span_is((span){at, length}, word))
            return true;
        at += length;
    }
    return false;
}

bool step_is_among(const step *self, const char *op_types)
{
    return self && has_word(op_types, self->op->name);
}

bool is_alias(const step *self)
{
    return step_is(self, "Identity") && strcmp(text_of(self->node->doc_string), ALIAS_NOTE) == 0;
}

int64_t stored_integer(const step *self, const char *attribute, int64_t absent)
{
    const Onnx__AttributeProto *found = find_attribute(self->node, attribute);
    return found ? found->i : absent;
}

const step *producer_of(const model *self, int32_t slot_number)
{
    int32_t producer = slot_number == ABSENT ? ABSENT : self->slots[slot_number].producer;
    return producer == ABSENT ? NULL : &self->steps[producer];
}

int32_t step_input(const step *self, int32_t index)
{
    return self && index < self->input_count ? self->inputs[index] : ABSENT;
}

const Onnx__AttributeProto *find_attribute(const Onnx__NodeProto *node, const char *name)
{
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(text_of(node->attribute[i]->name), name) == 0)
            return node->attribute[i];
    return NULL;
}

const char *node_name(const Onnx__NodeProto *node)
{
    const char *name = text_of(node->name);
    for (size_t i = 0; !name[0] && i < node->n_output; i++)
        name = node->output[i];
    return name;
}

// ---- The order of the steps ---------------------------------------------------------------------

// A depth-first walk, which lists each step after those that it reads.
typedef struct sorting {
    step *sorted;
    int32_t *places;  // of each step in `sorted`; or UNSEEN, or OPEN while it is on the path
    int32_t *path;    // the steps that wait for an input,
    int32_t *cursors; // and for which one
    int32_t count;
} sorting;

enum { UNSEEN = -1, OPEN = -2 };

// The slots that come before a step: its inputs, then its bodies' outputs. NULL past the last.
static const int32_t *awaited_slot(const step *self, int32_t index)
{
    if (index < self->input_count)
        return &self->inputs[index];
    index -= self->input_count;
    for (int32_t i = 0; i < self->body_count; index -= self->bodies[i++].output_count)
        if (index < self->bodies[i].output_count)
            return &self->bodies[i].outputs[index].slot;
    return NULL;
}

static bool sort_from(model *self, sorting *work, int32_t first)
{
    int32_t depth = 0;
    work->path[depth++] = first;
    while (depth > 0) {
        int32_t index = work->path[depth - 1];
        const step *current = &self->steps[index];
        work->places[index] = OPEN;
        const int32_t *read = awaited_slot(current, work->cursors[index]++);
        if (!read) {
            work->places[index] = work->count;
            work->sorted[work->count++] = *current;
            depth--;
            continue;
        }
        const slot *source = *read == ABSENT ? NULL : &self->slots[*read];
        if (source && !source->is_defined)
            return BAD_FILE(&self->to, NODE_FORMAT " reads \"%s\", which nothing defines",
                            NODE_TEXT(current->node), source->name);
        if (source && source->producer != ABSENT && work->places[source->producer] == OPEN)
            return BAD_FILE(&self->to,
                            "the graph has a cycle: " NODE_FORMAT
                            " depends on itself through \"%s\"",
                            NODE_TEXT(current->node), source->name);
        if (source && source->producer != ABSENT && work->places[source->producer] == UNSEEN)
            work->path[depth++] = source->producer;
    }
    return true;
}

static bool chain_steps(model *self)
{
    self->first_steps = region_allocate(&self->memory, (size_t)self->graph_count, sizeof(int32_t));
    for (int32_t i = 0; self->first_steps && i < self->graph_count; i++)
        self->first_steps[i] = ABSENT;
    for (int32_t i = self->step_count - 1; self->first_steps && i >= 0; i--) {
        self->steps[i].next = self->first_steps[self->steps[i].graph];
        self->first_steps[self->steps[i].graph] = i;
    }
    return self->first_steps != NULL;
}

bool sort_steps(model *self)
{
    size_t count = (size_t)self->step_count;
    sorting work = {.sorted = region_allocate(&self->memory, count, sizeof(step)),
                    .places = region_allocate(&self->memory, 3 * count, sizeof(int32_t))};
    if (!work.sorted || !work.places)
        return false;
    work.path = work.places + count;
    work.cursors = work.path + count;
    for (size_t i = 0; i < count; i++)
        work.places[i] = UNSEEN;
    for (int32_t i = 0; i < self->step_count; i++)
        if (work.places[i] == UNSEEN && !sort_from(self, &work, i))
            return false;
    for (int32_t i = 0; i < self->names.count; i++)
        if (self->slots[i].producer != ABSENT)
            self->slots[i].producer = work.places[self->slots[i].producer];
    if (count > 0)
        memcpy(self->steps, work.sorted, count * sizeof(step));
    return chain_steps(self);
}

// ---- The whole ----------------------------------------------------------------------------------

static void free_model(void *object)
{
    model *self = object;
    for (int32_t i = 0; i < self->names.count; i++)
        if (nn_is_valid(self->slots[i].constant))
            nn_release(self->slots[i].constant);
    model_release(self->original);
    if (self->proto && !self->original) {
        protobuf_c_message_free_unpacked(&self->proto->base, NULL);
        for (int32_t i = 0; i < self->defaults.count; i++)
            protobuf_c_message_free_unpacked(&self->defaults.items[i]->base, NULL);
        free(self->defaults.items);
    }
    free(self->slots);
    free(self->steps);
    names_free(&self->names);
    region_free(&self->memory);
}

model *onnx_model_create(const reporter *to, const model *like)
{
    model *self = object_create(to->nn, to->subject, sizeof *self, free_model);
    if (!self)
        return NULL;
    reporter own = self->to;
    if (like)
        *self = *like;
    self->to = own;
    self->users = 1;
    self->allocator = HEAP_OF(&self->to);
    self->memory = (region){.memory = &self->allocator};
    return self;
}

model *model_load(const reporter *to, spool file, const char *path)
{
    model *self = onnx_model_create(to, NULL);
    if (!self)
        return NULL;
    self->proto = unpack_message(to, &onnx__model_proto__descriptor, file);
    spool_forget(&file);
    if (self->proto && read_graph(self, file, path) && find_types(self))
        return self;
    model_release(self);
    return NULL;
}

void model_release(model *self)
{
    if (self && --self->users == 0)
        object_destroy(self);
}
