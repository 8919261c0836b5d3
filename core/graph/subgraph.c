// Parts of the graph: finding one, writing it down as words, and building it again from those.
#include "graph/subgraph.h"

#include <stdlib.h>

// The words start with these, and the roots' positions. Then each node has a head, its types, its
// attributes and its inputs' positions.
enum { PARAMETER_COUNT, NODE_COUNT, ROOT_COUNT, FIRST_ROOT };
enum { OP, ORIGIN, INPUT_COUNT, ATTRIBUTE_COUNT, RESULT_COUNT, FLAGS, HEAD_WORDS };
enum { WEAK = 1, ROUGH = 2, RECOMPUTED = 4 };

// ---- Finding ------------------------------------------------------------------------------------

static bool add_to(nn_context *nn, subgraph *self, node_list *list, node *subject)
{
    return LIST_PUSH(&nn->memory, *list, subject) &&
           table_set(&nn->memory, &self->positions, (uint64_t)subject->serial, list->count - 1);
}

bool subgraph_add_parameter(nn_context *nn, subgraph *self, node *subject)
{
    if (!subject || !add_to(nn, self, &self->nodes, subject))
        return false;
    self->parameter_count++;
    return true;
}

typedef struct search {
    nn_context *nn;
    subgraph *found;
    node_test is_inside;
    void *user;
    node_list inside;
} search;

static bool reach_all(search *self, node *const *nodes, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        if (!nodes[i])
            return false;
        if (subgraph_position(self->found, nodes[i]) != NN_NONE)
            continue;
        if (!(self->is_inside(self->user, nodes[i])
                  ? add_to(self->nn, self->found, &self->inside, nodes[i])
                  : subgraph_add_parameter(self->nn, self->found, nodes[i])))
            return false;
    }
    return true;
}

bool subgraph_find(nn_context *nn, subgraph *self, const node_list *roots, node_test is_inside,
                   void *user)
{
    search walk = {.nn = nn, .found = self, .is_inside = is_inside, .user = user};
    bool ok = is_usable(nn) && reach_all(&walk, roots->items, roots->count);
    for (int32_t i = 0; ok && i < walk.inside.count; i++) {
        const node *subject = walk.inside.items[i];
        ok = reach_all(&walk, node_sources(subject), node_source_count(subject));
    }
    if (ok && walk.inside.count > 1)
        qsort(walk.inside.items, (size_t)walk.inside.count, sizeof(node *), by_serial);
    for (int32_t i = 0; ok && i < walk.inside.count; i++)
        ok = add_to(nn, self, &self->nodes, walk.inside.items[i]);
    LIST_FREE(&nn->memory, walk.inside);
    return ok;
}

bool *subgraph_dependents(nn_context *nn, const subgraph *self, int32_t count)
{
    bool *depends = heap_allocate(&nn->memory, (size_t)self->nodes.count, sizeof *depends);
    for (int32_t i = 0; depends && i < self->nodes.count; i++) {
        const node *subject = self->nodes.items[i];
        depends[i] = i < count;
        for (int32_t k = 0; i >= self->parameter_count && k < node_source_count(subject); k++)
            depends[i] = depends[i] || depends[subgraph_position(self, node_sources(subject)[k])];
    }
    return depends;
}

void subgraph_free(nn_context *nn, subgraph *self)
{
    LIST_FREE(&nn->memory, self->nodes);
    table_free(&nn->memory, &self->positions);
    *self = (subgraph){0};
}

// ---- Writing ------------------------------------------------------------------------------------

// A node with a shortcut is only another name for that.
static bool write_node(nn_context *nn, const subgraph *self, const node *subject, word_list *words)
{
    const op_def *op = subject->shortcut ? &op_identity : subject->op;
    int32_t input_count = node_source_count(subject);
    int32_t attribute_count = op->form == FORM_ALIAS ? 0 : subject->attribute_count;
    int64_t most = HEAD_WORDS + (int64_t)subject->result_count * (2 + NN_MAX_RANK);
    if (!LIST_RESERVE(&nn->memory, *words, words->count + most + attribute_count + input_count))
        return false;
    nn_number *word = words->items + words->count;
    word[OP].integer = (intptr_t)op;
    word[ORIGIN].integer = (intptr_t)subject->origin;
    word[INPUT_COUNT].integer = input_count;
    word[ATTRIBUTE_COUNT].integer = attribute_count;
    word[RESULT_COUNT].integer = subject->result_count;
    word[FLAGS].integer =
        subject->weak * WEAK + subject->rough * ROUGH + subject->recomputed * RECOMPUTED;
    word += HEAD_WORDS;
    for (int32_t i = 0; i < subject->result_count; i++) {
        const tensor_type *type = &subject->results[i];
        word++->integer = type->dtype;
        word++->integer = type->shape.rank;
        for (int32_t axis = 0; axis < type->shape.rank; axis++)
            word++->integer = type->shape.sizes[axis];
    }
    for (int32_t i = 0; i < attribute_count; i++)
        *word++ = subject->attributes[i];
    for (int32_t i = 0; i < input_count; i++)
        word++->integer = subgraph_position(self, node_sources(subject)[i]);
    words->count = (int32_t)(word - words->items);
    return true;
}

bool subgraph_write(nn_context *nn, const subgraph *self, const node_list *roots, word_list *words)
{
    if (!LIST_RESERVE(&nn->memory, *words, (int64_t)words->count + FIRST_ROOT + roots->count))
        return false;
    nn_number *head = words->items + words->count;
    head[PARAMETER_COUNT].integer = self->parameter_count;
    head[NODE_COUNT].integer = self->nodes.count;
    head[ROOT_COUNT].integer = roots->count;
    for (int32_t i = 0; i < roots->count; i++)
        head[FIRST_ROOT + i].integer = subgraph_position(self, roots->items[i]);
    words->count += FIRST_ROOT + roots->count;
    for (int32_t i = self->parameter_count; i < self->nodes.count; i++)
        if (!write_node(nn, self, self->nodes.items[i], words))
            return false;
    return true;
}

int32_t written_parameter_count(const nn_number *words)
{
    return (int32_t)words[PARAMETER_COUNT].integer;
}

int32_t written_root_count(const nn_number *words)
{
    return (int32_t)words[ROOT_COUNT].integer;
}

// ---- Building again -----------------------------------------------------------------------------

typedef struct reader {
    const nn_number *word;
    node_list built; // each with a reference
    LIST(tensor_type) types;
} reader;

static bool read_types(nn_context *nn, reader *self, int32_t count)
{
    if (!LIST_RESERVE(&nn->memory, self->types, count))
        return false;
    for (tensor_type *type = self->types.items; type < self->types.items + count; type++) {
        *type = (tensor_type){.dtype = (nn_dtype)self->word++->integer};
        type->shape.rank = (int32_t)self->word++->integer;
        for (int32_t axis = 0; axis < type->shape.rank; axis++)
            type->shape.sizes[axis] = self->word++->integer;
    }
    return true;
}

static const void *pointer_in(nn_number word)
{
    return (const void *)(intptr_t)word.integer; // NOLINT(performance-no-int-to-ptr)
}

static node *read_node(nn_context *nn, reader *self)
{
    const nn_number *head = self->word;
    int32_t result_count = (int32_t)head[RESULT_COUNT].integer;
    self->word += HEAD_WORDS;
    if (!read_types(nn, self, result_count))
        return NULL;
    node *made = node_create(nn, pointer_in(head[OP]), self->types.items, result_count, NULL,
                             (int32_t)head[INPUT_COUNT].integer, self->word,
                             (int32_t)head[ATTRIBUTE_COUNT].integer);
    if (!made)
        return NULL;
    self->word += made->attribute_count;
    made->origin = pointer_in(head[ORIGIN]);
    made->weak = head[FLAGS].integer & WEAK;
    made->rough = head[FLAGS].integer & ROUGH;
    made->recomputed = head[FLAGS].integer & RECOMPUTED;
    made->nearby = op_bit(made->op);
    for (int32_t i = 0; i < made->input_count; i++) {
        made->inputs[i] = node_retain(self->built.items[self->word++->integer]);
        made->nearby |= op_hides_inputs(made->op) ? 0 : made->inputs[i]->nearby;
    }
    return made;
}

bool subgraph_build(nn_context *nn, const nn_number *words, const nn_tensor *parameters,
                    nn_tensor *roots)
{
    reader self = {.word = words + FIRST_ROOT + written_root_count(words)};
    bool recomputes = false;
    bool ok = LIST_RESERVE(&nn->memory, self.built, words[NODE_COUNT].integer);
    for (int32_t i = 0; ok && i < words[NODE_COUNT].integer; i++) {
        bool is_parameter = i < written_parameter_count(words);
        node *next = is_parameter ? node_of(nn, parameters[i]) : read_node(nn, &self);
        ok = next != NULL;
        if (ok)
            self.built.items[self.built.count++] = is_parameter ? node_retain(next) : next;
        recomputes = recomputes || (ok && !is_parameter && next->recomputed);
    }
    for (int32_t i = 0; i < written_root_count(words); i++)
        roots[i] = handle_of(nn, ok ? self.built.items[words[FIRST_ROOT + i].integer] : NULL);
    nodes_release(nn, &self.built);
    LIST_FREE(&nn->memory, self.built);
    LIST_FREE(&nn->memory, self.types);
    return recomputes;
}
