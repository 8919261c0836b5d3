// Gradients that are zero but for a few rows, as an embedding's is. They are found in the graph of
// the held gradient, so that a step costs what those rows cost, whatever the size of the table.
#include "autograd/parts.h"
#include "ops/definitions.h"
#include "train/optimizer.h"

enum {
    // Otherwise one pass over the table is faster than the launches that find and move the rows.
    LEAST_ELEMENTS = 1 << 16,
    LEAST_RATIO = 4,
    MOST_NODES = 256 // that are looked at
};

// The gradient is the sum of values[i], each in the row indices[i].
typedef struct terms {
    nn_tensor indices; // [n]
    nn_tensor values;  // [n, ...]
} terms;

static node *without_views(node *subject)
{
    while (subject->op->form == FORM_BROADCAST || subject->op->form == FORM_RESHAPE ||
           subject->op == &op_cast)
        subject = subject->inputs[0];
    return subject;
}

static bool is_zeros(node *subject)
{
    const node *number = without_views(subject);
    return number->op == &op_literal && number->attributes[0].integer == 0;
}

// The one number that a broadcast repeats, or NULL.
static node *repeated_number(const node *subject)
{
    bool repeats =
        subject->op == &op_broadcast && shape_count(&subject->inputs[0]->type.shape) == 1;
    return repeats ? subject->inputs[0] : NULL;
}

static bool read_scatter(nn_context *nn, const node *scatter, terms *found)
{
    node *line = index_line(scatter->inputs[1], 0);
    bool adds_rows = scatter->attributes[0].integer == 0 && scatter->attributes[1].integer;
    if (!adds_rows || !line || !is_zeros(scatter->inputs[2]))
        return false;
    found->indices = reshaped(handle_of(nn, line), NN_SHAPE(line->type.shape.sizes[0]));
    found->values = handle_of(nn, scatter->inputs[0]);
    return true;
}

// Looks through what accumulating, loss scaling and clipping add.
static bool find_terms(nn_context *nn, const node *subject, int32_t *budget, terms *found)
{
    if (--*budget < 0)
        return false;
    if (subject->op == &op_scatter)
        return read_scatter(nn, subject, found);
    if (subject->op->form == FORM_ALIAS || subject->op == &op_cast)
        return find_terms(nn, subject->inputs[0], budget, found);
    if (subject->op == &op_mul.def) {
        node *factor = repeated_number(subject->inputs[1]);
        if (!factor || !find_terms(nn, subject->inputs[0], budget, found))
            return false;
        found->values = nn_mul(found->values, handle_of(nn, factor));
        return true;
    }
    terms second;
    if (subject->op != &op_add.def || !find_terms(nn, subject->inputs[0], budget, found) ||
        !find_terms(nn, subject->inputs[1], budget, &second))
        return false;
    found->indices = nn_concat((nn_tensor[]){found->indices, second.indices}, 2, 0);
    found->values = nn_concat((nn_tensor[]){found->values, second.values}, 2, 0);
    return true;
}

// For each index, a position that all the equal ones share. It comes from comparing every pair or
// from a table of positions, whichever is smaller.
static nn_tensor shared_positions(nn_tensor indices, int64_t bound)
{
    nn_context *nn = indices.context;
    int64_t count = nn_element_count(indices);
    if (count <= bound / count) {
        nn_tensor equal = nn_equal(reshaped(indices, NN_SHAPE(count, 1)), indices);
        return nn_argmax(nn_cast(equal, NN_I32), NN_AXES(1), false);
    }
    nn_tensor own = positions(nn, NN_SHAPE(count));
    nn_tensor blank = constant_full(nn, (tensor_type){nn_dtype_of(own), NN_SHAPE(bound)}, 0);
    return gathered(scattered(blank, 0, indices, own, false), 0, indices);
}

static nn_tensor along_rows(nn_tensor line, nn_shape shape)
{
    return expanded(reshaped(line, shape_along(shape.rank, 0, shape.sizes[0])), shape);
}

gradient_rows held_rows(nn_optimizer *self, const member *trained)
{
    gradient_rows all = {.values = trained->gradient};
    const node *held = node_of(self->nn, trained->gradient);
    int32_t budget = MOST_NODES;
    terms found;
    if (!held || shape_count(&held->type.shape) < LEAST_ELEMENTS ||
        !find_terms(self->nn, held, &budget, &found) || nn_failed(self->nn))
        return all;
    tensor_type type = {held->type.dtype, type_of(found.values).shape};
    int64_t bound = held->type.shape.sizes[0];
    if (LEAST_RATIO * type.shape.sizes[0] > bound)
        return all;
    nn_tensor shared = along_rows(shared_positions(found.indices, bound), type.shape);
    nn_tensor sums = scattered(constant_full(self->nn, type, 0), 0, shared,
                               nn_cast(found.values, type.dtype), true);
    return (gradient_rows){along_rows(found.indices, type.shape), sums, shared};
}

nn_tensor rows_of(nn_tensor x, nn_tensor places)
{
    return is_given(places) ? gathered(x, 0, places) : x;
}

nn_tensor whole_gradient(const member *trained, nn_tensor places, nn_tensor values)
{
    return is_given(places) ? scattered(nn_zeros_like(trained->gradient), 0, places, values, true)
                            : values;
}
