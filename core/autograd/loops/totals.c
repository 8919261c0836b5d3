// The gradient of a capture: the sum over all trips of a value of the backward body.
//
// That value is a sum of terms. A term is usually added to a state at each trip. But a weight's is
// a small product, and the sum of those is one large product of their stacked factors, after the
// loop. A bias's term is then summed from the same stack. Stacks take memory for each trip, so
// there are none where the body recomputes its values to save that.
#include "autograd/loops/backward.h"

#include "graph/precision.h"
#include "ops/definitions.h"

// A matrix that holds the elements of `base`, in their order or transposed.
typedef struct factor {
    node *base;
    bool is_transposed;
} factor;

// The product of left [m, depth] and right [depth, n].
typedef struct product {
    factor left;
    factor right;
    int64_t depth;
} product;

static node *without_reshapes(node *subject)
{
    while (subject->op->form == FORM_RESHAPE)
        subject = subject->inputs[0];
    return subject;
}

static factor factor_of(node *matrix)
{
    bool is_transposed = false;
    for (; matrix->op->form == FORM_PERMUTE; matrix = matrix->inputs[0])
        is_transposed = is_transposed != (matrix->attributes[0].integer == 1);
    return (factor){without_reshapes(matrix), is_transposed};
}

// Of a matrix: whether it repeats a row or a column, as each side of an outer product does.
static bool spreads_along(const node *matrix, int32_t axis)
{
    if (matrix->op != &op_broadcast)
        return false;
    const int64_t *sizes = matrix->inputs[0]->type.shape.sizes;
    return sizes[axis] == 1 && sizes[1 - axis] == matrix->type.shape.sizes[1 - axis];
}

static bool is_product(const backward_loop *self, const node *term, product *found)
{
    if (!self->stacks_terms || term->type.shape.rank != 2 || term->input_count != 2)
        return false;
    node *a = term->inputs[0];
    node *b = term->inputs[1];
    bool is_outer = term->op == &op_mul.def && spreads_along(a, 1) && spreads_along(b, 0) &&
                    type_equal(&a->type, &term->type) && type_equal(&b->type, &term->type);
    if (!is_outer && term->op != &op_matmul)
        return false;
    *found = is_outer ? (product){{without_reshapes(a->inputs[0]), true},
                                  {without_reshapes(b->inputs[0]), false},
                                  1}
                      : (product){factor_of(a), factor_of(b), a->type.shape.sizes[1]};
    return found->left.base->type.shape.rank < NN_MAX_RANK &&
           found->right.base->type.shape.rank < NN_MAX_RANK;
}

// ---- Stacks -------------------------------------------------------------------------------------

// The link whose `outer` has or will have the value of each trip, and zeros for those not made.
static const loop_link *stack_of(const backward_loop *self, const node *subject)
{
    int32_t position = table_get(&self->saved, value_key(subject));
    if (position != NN_NONE)
        return &self->forward.outputs.items[position];
    position = table_get(&self->forward_rows, value_key(subject));
    if (position != NN_NONE && !is_given(self->draft.count))
        return &self->forward.rows.items[position];
    position = table_get(&self->stacked, value_key(subject));
    return position == NN_NONE ? NULL : &self->draft.outputs.items[position];
}

// The stacked value that a term is, or is a sum of; or NULL.
static node *stacked_summand(const backward_loop *self, node *term)
{
    if (stack_of(self, term))
        return term;
    bool is_sum = term->op == &op_reduce && term->attributes[0].integer == NN_REDUCE_SUM &&
                  term->type.shape.rank < NN_MAX_RANK;
    return is_sum && stack_of(self, without_reshapes(term->inputs[0])) ? term->inputs[0] : NULL;
}

// [steps * depth, width], where a trip's matrix is [depth, width] or its transpose.
static nn_tensor stacked_factor(const backward_loop *self, const node *base, bool is_transposed,
                                int64_t depth, int64_t width)
{
    int64_t steps = self->draft.steps;
    nn_tensor rows = stack_of(self, base)->outer;
    if (is_transposed)
        rows = transposed(reshaped(rows, NN_SHAPE(steps, width, depth)));
    return reshaped(rows, NN_SHAPE(steps * depth, width));
}

static nn_tensor total_of_stacks(const backward_loop *self, node *term)
{
    const nn_shape *shape = &term->type.shape;
    product p;
    if (!is_product(self, term, &p)) {
        node *summand = stacked_summand(self, term);
        uint32_t mask = summand == term ? 0 : (uint32_t)term->attributes[1].integer;
        nn_tensor rows = stack_of(self, summand == term ? term : without_reshapes(summand))->outer;
        rows = reshaped(rows, stacked_type(summand->type, self->draft.steps).shape);
        return reshaped(reduced(rows, NN_REDUCE_SUM, mask << 1 | 1), *shape);
    }
    nn_tensor left =
        stacked_factor(self, p.left.base, !p.left.is_transposed, p.depth, shape->sizes[0]);
    nn_tensor right =
        stacked_factor(self, p.right.base, p.right.is_transposed, p.depth, shape->sizes[1]);
    int32_t outer = inherit_begin(self->nn, term->rough);
    nn_tensor total = multiplied(transposed(left), right);
    inherit_end(self->nn, outer);
    return total;
}

// ---- Terms --------------------------------------------------------------------------------------

// Whether the sum over the trips can be taken of its inputs instead.
static bool passes_sums(void *user, node *subject)
{
    const backward_loop *self = user;
    op_form form = subject->op->form;
    return subject->serial > self->forward_end && !subject->weak && !stack_of(self, subject) &&
           (form == FORM_RESHAPE || form == FORM_PERMUTE || subject->op == &op_add.def);
}

static bool passes_nothing(void *user, node *subject)
{
    (void)user, (void)subject;
    return false;
}

static bool find_terms(backward_loop *self, nn_tensor value, node_test passes, subgraph *terms)
{
    node *root = is_given(value) ? node_of(self->nn, value) : NULL;
    subgraph_free(self->nn, terms);
    return root && subgraph_find(self->nn, terms, &(node_list){&root, 1, 1}, passes, self);
}

static bool comes_from_stacks(const backward_loop *self, node *term)
{
    product p;
    if (is_product(self, term, &p))
        return stack_of(self, p.left.base) && stack_of(self, p.right.base);
    return stacked_summand(self, term) != NULL;
}

void stack_factors(backward_loop *self, const loop_total *total)
{
    subgraph terms = {0};
    bool found = find_terms(self, total->value, passes_sums, &terms);
    for (int32_t i = 0; found && i < terms.parameter_count; i++) {
        product p;
        if (!is_product(self, terms.nodes.items[i], &p))
            continue;
        if (!stack_of(self, p.left.base))
            stack_value(self, p.left.base);
        if (!stack_of(self, p.right.base))
            stack_value(self, p.right.base);
    }
    subgraph_free(self->nn, &terms);
}

// A sum of bf16 or f16 is kept in f32.
static int32_t add_accumulator(backward_loop *self, node *term)
{
    nn_context *nn = self->nn;
    tensor_type type = {dtype_register(term->type.dtype), term->type.shape};
    nn_tensor sum = add_state(&self->draft, constant_full(nn, type, 0));
    nn_tensor next = nn_add(sum, upcast(handle_of(nn, term)));
    if (is_usable(nn))
        self->draft.states.items[self->draft.states.count - 1].next = next;
    return self->draft.states.count - 1;
}

void add_up_terms(backward_loop *self, loop_total *total)
{
    subgraph *terms = &total->terms;
    bool uses_stacks = false;
    if (!find_terms(self, total->value, passes_sums, terms))
        return;
    for (int32_t i = 0; i < terms->parameter_count; i++)
        uses_stacks = uses_stacks || comes_from_stacks(self, terms->nodes.items[i]);
    if (!uses_stacks && !find_terms(self, total->value, passes_nothing, terms))
        return;
    total->states =
        heap_allocate(&self->nn->memory, (size_t)terms->parameter_count, sizeof(int32_t));
    for (int32_t i = 0; total->states && i < terms->parameter_count; i++) {
        node *term = terms->nodes.items[i];
        total->states[i] = comes_from_stacks(self, term) ? NN_NONE : add_accumulator(self, term);
    }
}

nn_tensor finish_total(backward_loop *self, loop_total *total)
{
    nn_context *nn = self->nn;
    const subgraph *terms = &total->terms;
    nn_tensor result = NN_NO_TENSOR;
    word_list words = {0};
    node *root = is_given(total->value) ? node_of(nn, total->value) : NULL;
    nn_tensor *sums = heap_allocate(&nn->memory, (size_t)terms->parameter_count, sizeof *sums);
    for (int32_t i = 0; is_usable(nn) && i < terms->parameter_count; i++) {
        node *term = terms->nodes.items[i];
        sums[i] = total->states[i] == NN_NONE
                      ? total_of_stacks(self, term)
                      : nn_cast(self->draft.states.items[total->states[i]].outer, term->type.dtype);
    }
    if (root && is_usable(nn) && subgraph_write(nn, terms, &(node_list){&root, 1, 1}, &words))
        subgraph_build(nn, words.items, sums, &result);
    LIST_FREE(&nn->memory, words);
    heap_free(&nn->memory, sums);
    heap_free(&nn->memory, total->states);
    subgraph_free(nn, &total->terms);
    return result;
}
