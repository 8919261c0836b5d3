// Making and freeing nodes.
#include "graph/context.h"
#include "graph/precision.h"

#include <string.h>

// A node and its arrays are one block. Freed blocks are kept by size class, so that a loop that
// builds the same graph again allocates nothing.
enum { CLASS_STEP_BYTES = 16, MAX_SPARE_NODES = 1 << 15 };

// Far beyond any memory, and small enough that sums of byte counts cannot overflow.
#define MAX_ELEMENTS (INT64_C(1) << 48)

static void pass_upstream(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = g->upstream[0];
}

static void pass_to_earlier_value(const op_args *g, nn_tensor *gradients)
{
    gradients[1] = g->upstream[0];
}

const op_def op_data = {.name = "data", .form = FORM_DATA};
const op_def op_placeholder = {.name = "placeholder", .form = FORM_DATA};
const op_def op_scalar = {.name = "scalar", .form = FORM_SCALAR};
const op_def op_traced_number = {.name = "placeholder", .form = FORM_SCALAR};
const op_def op_literal = {.name = "literal", .form = FORM_LITERAL};
const op_def op_output = {.name = "output", .form = FORM_OUTPUT};
const op_def op_detach = {.name = "detach", .form = FORM_ALIAS};
const op_def op_identity = {.name = "identity", .form = FORM_ALIAS, .gradient = pass_upstream};
const op_def op_opaque = {.name = "opaque", .form = FORM_ALIAS, .gradient = pass_upstream};
const op_def op_reassigned = {
    .name = "identity", .form = FORM_ALIAS, .gradient = pass_to_earlier_value};

bool check_type(nn_context *nn, const tensor_type *type)
{
    const nn_shape *shape = &type->shape;
    if ((uint32_t)type->dtype >= NN_DTYPE_COUNT)
        return !fail(nn, NN_ERROR_DTYPE, "%d is not a dtype", (int)type->dtype);
    if (!(nn->device.limits.dtypes >> type->dtype & 1))
        return !fail(nn, NN_ERROR_UNSUPPORTED, "%s (%s) does not support %s%s", nn->device.id,
                     nn->device.name, nn_dtype_name(type->dtype), nn->device.others[type->dtype]);
    if (shape->rank < 0 || shape->rank > NN_MAX_RANK)
        return !fail(nn, NN_ERROR_SHAPE, "rank %d is not between 0 and %d", shape->rank,
                     NN_MAX_RANK);
    int64_t count = 1;
    for (int32_t i = 0; i < shape->rank; i++) {
        int64_t size = shape->sizes[i];
        if (size < 0)
            return !fail(nn, NN_ERROR_SHAPE, "negative size in %s", shape_text(*shape).text);
        if (__builtin_mul_overflow(count, size ? size : 1, &count) || count > MAX_ELEMENTS)
            return !fail(nn, NN_ERROR_SHAPE, "%s has too many elements", shape_text(*shape).text);
    }
    return true;
}

static node *allocate_node(nn_context *nn, size_t array_bytes)
{
    size_t size_class = array_bytes / CLASS_STEP_BYTES;
    node *made = NULL;
    if (size_class < NODE_SIZE_CLASSES && nn->spare_nodes[size_class]) {
        made = nn->spare_nodes[size_class];
        nn->spare_nodes[size_class] = made->next;
        nn->spare_node_count--;
        return made;
    }
    size_t most_bytes = (size_class + 1) * CLASS_STEP_BYTES - sizeof(node *); // arrays are of words
    made = heap_allocate_unset(&nn->memory, 1, sizeof *made + most_bytes);
    if (made)
        made->size_class = size_class < NODE_SIZE_CLASSES ? size_class : NODE_SIZE_CLASSES;
    return made;
}

node *node_create(nn_context *nn, const op_def *op, const tensor_type *results,
                  int32_t result_count, node *const *inputs, int32_t input_count,
                  const nn_number *attributes, int32_t attribute_count)
{
    if (!is_usable(nn))
        return NULL;
    for (int32_t i = 0; i < result_count; i++)
        if (!check_type(nn, &results[i]))
            return NULL;
    size_t result_bytes = result_count > 1 ? (size_t)result_count * sizeof *results : 0;
    node *made = allocate_node(nn, result_bytes + (size_t)input_count * sizeof(node *) +
                                       (size_t)attribute_count * sizeof *attributes);
    if (!made)
        return NULL;
    made->op = op;
    made->type = results[0];
    made->references = 1;
    made->input_count = input_count;
    made->attribute_count = attribute_count;
    made->result_count = result_count;
    made->inputs = (node **)(made->attributes + attribute_count);
    made->results = &made->type;
    made->storage = NULL;
    made->trail = NULL;
    made->undo = made->shortcut = NULL;
    made->nearby = 0;
    made->origin = nn->call_name ? nn->call_name : op->name;
    made->serial = ++nn->node_serial;
    made->variable = 0;
    made->weak = made->is_gradient = made->has_gradient = false;
    made->is_backward = nn->reverse_depth > 0;
    made->is_remembered = made->was_forgotten = made->is_passing = false;
    made->runs = 0;
    made->rough = op->multiplies && results[0].dtype == NN_F32 && products_are_rough(nn);
    made->recomputed = nn->recompute_depth > 0 && input_count > 0;
    made->walk = 0;
    if (result_bytes)
        made->results = memcpy(made->inputs + input_count, results, result_bytes);
    for (int32_t i = 0; i < attribute_count; i++)
        made->attributes[i] = attributes[i];
    for (int32_t i = 0; i < input_count; i++)
        made->inputs[i] = inputs ? node_retain(inputs[i]) : NULL;
    nn->counters.nodes++;
    return made;
}

node *data_node(nn_context *nn, const tensor_type *type, storage *stored)
{
    node *made = node_create(nn, &op_data, type, 1, NULL, 0, NULL, 0);
    if (made)
        made->storage = stored;
    else
        pool_release(&nn->pool, stored);
    return made;
}

static void free_node(nn_context *nn, node *dead)
{
    pool_release(&nn->pool, dead->storage);
    trail_disown(nn, dead->trail);
    nn->counters.nodes--;
    if (dead->size_class == NODE_SIZE_CLASSES || nn->spare_node_count >= MAX_SPARE_NODES) {
        heap_free(&nn->memory, dead);
        return;
    }
    dead->next = nn->spare_nodes[dead->size_class];
    nn->spare_nodes[dead->size_class] = dead;
    nn->spare_node_count++;
}

// Puts a node on a list of the dying if this was its last reference.
static inline void let_go(node *self, node **dying)
{
    if (self && --self->references == 0) {
        self->next = *dying;
        *dying = self;
    }
}

void node_release(nn_context *nn, node *self)
{
    if (!self || --self->references > 0)
        return;
    self->next = NULL;
    for (node *dying = self; dying;) {
        node *dead = dying;
        dying = dead->next;
        for (int32_t i = 0; i < dead->input_count; i++)
            let_go(dead->inputs[i], &dying);
        let_go(dead->undo, &dying);
        let_go(dead->shortcut, &dying);
        free_node(nn, dead);
    }
}

void nodes_release(nn_context *nn, node_list *list)
{
    while (list->count > 0)
        node_release(nn, list->items[--list->count]);
}

void node_drop_inputs(nn_context *nn, node *self)
{
    while (self->input_count > 0)
        node_release(nn, self->inputs[--self->input_count]);
    node_release(nn, self->shortcut);
    self->shortcut = NULL;
    self->op = &op_data;
    self->attribute_count = 0;
    self->rough = self->recomputed = false;
    node_pin_storage(self);
}

bool node_is_differentiable(const node *self)
{
    const op_def *op = self->op;
    if (!op->gradient && !op->decompose && op->form != FORM_OUTPUT)
        return false;
    for (int32_t i = 0; i < self->result_count; i++)
        if (nn_dtype_is_float(self->results[i].dtype))
            return true;
    return false;
}

void node_free_spares(nn_context *nn)
{
    for (int32_t i = 0; i < NODE_SIZE_CLASSES; i++) {
        while (nn->spare_nodes[i]) {
            node *spare = nn->spare_nodes[i];
            nn->spare_nodes[i] = spare->next;
            heap_free(&nn->memory, spare);
        }
    }
    nn->spare_node_count = 0;
}

int by_serial(const void *a, const void *b)
{
    int64_t first = (*(node *const *)a)->serial;
    int64_t second = (*(node *const *)b)->serial;
    return (first > second) - (first < second);
}
