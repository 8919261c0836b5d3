// The reverse pass: adds the nodes that compute gradients.
#include "autograd/reverse.h"

#include "autograd/cuts.h"
#include "autograd/expand.h"
#include "autograd/parts.h"
#include "autograd/recompute.h"
#include "base/region.h"
#include "base/table.h"
#include "graph/precision.h"
#include "ops/internal.h"
#include "rewrite/rewrite.h"

#include <nngrad/nn.h>

#include <stdlib.h>
#include <string.h>

// A node that the outputs depend on.
typedef struct visit {
    node *subject;
    int32_t upstream; // where the sums of its results' gradients start in `sums`
    int32_t target;   // the x that it is, or NN_NONE
    bool flows;       // it leads to an x
    bool takes_shortcut;
    bool is_twin; // an older visit is the same view, and has its sum
    bool is_part; // see parts.h
} visit;

typedef struct reverse_pass {
    nn_context *nn;
    table targets;  // an x's serial, or its variable's identity, to its first position among the xs
    int64_t oldest; // no node before this serial can depend on an x
    table views;    // a hash of a view to the position of the oldest like it
    LIST(visit) visits;
    node_list sums; // NULL: nothing has flowed back yet. The first are the xs' own.
    replicas copies;
    part_sets parts;
    region scratch;
} reverse_pass;

// Every source of a visit is one too, unless it is too old.
static bool is_visited(const reverse_pass *pass, const node *source)
{
    return source->serial >= pass->oldest;
}

// A node's `position` is that of its visit, unless a rule has since walked over the graph.
static visit *visit_of(const reverse_pass *pass, const node *subject)
{
    visit *visits = pass->visits.items;
    int32_t low = subject->position;
    if (low >= 0 && low < pass->visits.count && visits[low].subject == subject)
        return &visits[low];
    low = 0;
    for (int32_t high = pass->visits.count - 1; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (visits[middle].subject->serial < subject->serial)
            low = middle + 1;
        else
            high = middle;
    }
    return &visits[low];
}

static bool leads_to_x(const reverse_pass *pass, const node *subject)
{
    return is_visited(pass, subject) && visit_of(pass, subject)->flows;
}

static bool add_sums(reverse_pass *pass, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (!LIST_PUSH(&pass->nn->memory, pass->sums, NULL))
            return false;
    return true;
}

static int32_t target_of(const reverse_pass *pass, int64_t key)
{
    return table_get(&pass->targets, (uint64_t)key);
}

static bool bypasses_an_x(const reverse_pass *pass, const node *shortcut)
{
    for (int32_t i = 0; i < shortcut->attribute_count; i++)
        if (target_of(pass, shortcut->attributes[i].integer) != NN_NONE)
            return true;
    return false;
}

// The nodes to which a visit's gradient flows. Returns how many there are.
static int32_t sources_of(const visit *here, node *const **sources)
{
    const node *subject = here->subject;
    *sources = here->takes_shortcut ? &subject->shortcut : subject->inputs;
    return here->takes_shortcut ? 1 : node_is_differentiable(subject) ? subject->input_count : 0;
}

static bool reach(reverse_pass *pass, node *subject)
{
    if (subject->serial < pass->oldest || subject->walk == pass->nn->walk)
        return true;
    subject->walk = pass->nn->walk;
    subject->position = pass->visits.count;
    visit reached = {.subject = subject, .upstream = pass->sums.count};
    reached.takes_shortcut = subject->shortcut && !bypasses_an_x(pass, subject->shortcut);
    if (subject->op == &op_shortcut && bypasses_an_x(pass, subject))
        return !fail(pass->nn, NN_ERROR_ARGUMENT,
                     "y uses a gradient that was taken through a fused op, and x is a value inside "
                     "that op: list x among the tensors of the first gradient too");
    return add_sums(pass, subject->result_count) &&
           LIST_PUSH(&pass->nn->memory, pass->visits, reached);
}

static int by_subject(const void *a, const void *b)
{
    int64_t first = ((const visit *)a)->subject->serial;
    int64_t second = ((const visit *)b)->subject->serial;
    return (first > second) - (first < second);
}

static bool flows_to_first_input(const reverse_pass *pass, const visit *here)
{
    const node *subject = here->subject;
    return !here->takes_shortcut && node_is_differentiable(subject) &&
           leads_to_x(pass, subject->inputs[0]);
}

// Where the gradient of a node's input 0 is summed. Twins have the same.
static int32_t whole_of(const reverse_pass *pass, const node *subject)
{
    return visit_of(pass, subject->inputs[0])->upstream;
}

static bool is_same_view(const reverse_pass *pass, const node *a, const node *b)
{
    size_t attribute_bytes = (size_t)a->attribute_count * sizeof(nn_number);
    return a->op == b->op && type_equal(&a->type, &b->type) &&
           whole_of(pass, a) == whole_of(pass, b) && known_shift(a) == known_shift(b) &&
           memcmp(a->attributes, b->attributes, attribute_bytes) == 0;
}

// A loop builds the same view at each step, as of a layer's weight. They share one sum, to which
// the rule is applied once.
static bool find_twin(reverse_pass *pass, visit *here)
{
    const node *view = here->subject;
    uint64_t hash = hash_mix(hash_mix(0, view->op->form), (uint64_t)whole_of(pass, view));
    for (int32_t axis = 0; axis < view->type.shape.rank; axis++)
        hash = hash_mix(hash, (uint64_t)view->type.shape.sizes[axis]);
    for (int32_t i = 0; i < view->attribute_count; i++)
        hash = hash_mix(hash, (uint64_t)(view->attributes[i].integer + known_shift(view)));
    int32_t known = table_get(&pass->views, hash);
    if (known == NN_NONE)
        return table_set(&pass->nn->memory, &pass->views, hash,
                         (int32_t)(here - pass->visits.items));
    const visit *oldest = &pass->visits.items[known];
    here->is_twin = is_same_view(pass, oldest->subject, view);
    here->upstream = here->is_twin ? oldest->upstream : here->upstream;
    return true;
}

static bool may_have_twin(const reverse_pass *pass, const visit *here)
{
    const node *subject = here->subject;
    op_form form = subject->op->form;
    bool is_fixed =
        form == FORM_RESHAPE || form == FORM_PERMUTE ||
        (form == FORM_SLICE && !is_small_part(subject) && known_shift(subject) != NN_NONE);
    return is_fixed && here->target == NN_NONE && !pass->sums.items[here->upstream] &&
           flows_to_first_input(pass, here);
}

// Lists what the outputs depend on, oldest first, and marks what lies on a way to an x.
static bool find_paths(reverse_pass *pass)
{
    node *const *sources = NULL;
    for (int32_t i = 0; i < pass->visits.count; i++)
        for (int32_t k = 0, count = sources_of(&pass->visits.items[i], &sources); k < count; k++)
            if (!reach(pass, sources[k]))
                return false;
    if (pass->visits.count > 1)
        qsort(pass->visits.items, (size_t)pass->visits.count, sizeof(visit), by_subject);
    for (int32_t i = 0; i < pass->visits.count; i++) {
        visit *here = &pass->visits.items[i];
        node *subject = here->subject;
        subject->position = i;
        here->target = target_of(pass, subject->serial);
        here->flows = here->target != NN_NONE || target_of(pass, subject->variable) != NN_NONE;
        for (int32_t k = 0, count = sources_of(here, &sources); k < count && !here->flows; k++)
            here->flows = leads_to_x(pass, sources[k]);
        if (may_have_twin(pass, here) && !find_twin(pass, here))
            return false;
        if (is_small_part(subject) && flows_to_first_input(pass, here))
            here->is_part = parts_count(pass->nn, &pass->parts, subject, whole_of(pass, subject));
    }
    return is_usable(pass->nn);
}

static void add_to_sum(reverse_pass *pass, int32_t position, node *term)
{
    nn_context *nn = pass->nn;
    node *earlier = pass->sums.items[position];
    call c = call_begin(nn, "grad");
    if (earlier)
        term = node_of(nn, nn_add(handle_of(nn, earlier), handle_of(nn, term)));
    if (term) {
        pass->sums.items[position] = node_retain(term);
        node_release(nn, earlier);
    }
    call_end(c);
}

// Differentiates the decomposition. The aliases tell apart inputs that are one tensor.
static void differentiate_decomposition(const op_args *g, const node *subject, region *scratch,
                                        nn_tensor *gradients)
{
    nn_tensor *inputs = region_allocate(scratch, (size_t)g->input_count, sizeof *inputs);
    nn_tensor *xs = region_allocate(scratch, (size_t)g->input_count, sizeof *xs);
    nn_tensor *outputs = region_allocate(scratch, (size_t)g->output_count, sizeof *outputs);
    if (!inputs || !xs || !outputs)
        return;
    for (int32_t i = 0; i < g->input_count; i++) {
        inputs[i] = g->input[i];
        if (g->needed[i])
            inputs[i] = xs[i] = add_alias(g->nn, &op_identity, g->input[i]);
    }
    if (expand_node(g->nn, subject, inputs, outputs))
        reverse_from_many(g->nn, outputs, g->upstream, g->output_count, xs, g->input_count,
                          gradients);
}

static bool has_rule_for(const op_args *g)
{
    for (int32_t i = g->output_count - g->op->saved_outputs; i < g->output_count; i++)
        if (is_given(g->upstream[i]))
            return false;
    return g->op->gradient != NULL;
}

// Makes the handles that a rule gets. False if it has nothing to do.
static bool prepare_rule(reverse_pass *pass, const visit *here, nn_tensor *handles, bool *needed,
                         op_args *g)
{
    nn_context *nn = pass->nn;
    const node *subject = here->subject;
    bool any_needed = false;
    for (int32_t i = 0; i < subject->input_count; i++) {
        const node *input = subject->inputs[i];
        needed[i] = leads_to_x(pass, input) && nn_dtype_is_float(input->type.dtype);
        any_needed = any_needed || needed[i];
    }
    node *read = any_needed ? replica_of(nn, &pass->copies, here->subject) : NULL;
    if (!read)
        return false;
    nn_tensor *outputs = handles + subject->input_count;
    nn_tensor *upstreams = outputs + subject->result_count;
    for (int32_t i = 0; i < subject->input_count; i++)
        handles[i] = handle_of(nn, read->inputs[i]);
    for (int32_t i = 0; i < subject->result_count; i++) {
        node *sum = pass->sums.items[here->upstream + i];
        outputs[i] = result_of(nn, read, i);
        upstreams[i] = sum ? handle_of(nn, sum) : NN_NO_TENSOR;
    }
    *g = args_of(nn, subject, handles);
    g->output = outputs;
    g->upstream = upstreams;
    g->needed = needed;
    return is_usable(nn);
}

static void apply_rule(reverse_pass *pass, const visit *here)
{
    nn_context *nn = pass->nn;
    const node *subject = here->subject;
    size_t input_count = (size_t)subject->input_count;
    size_t handle_count = input_count + 2 * (size_t)subject->result_count;
    region_reset(&pass->scratch);
    nn_tensor *handles = region_allocate(&pass->scratch, handle_count, sizeof *handles);
    nn_tensor *gradients = region_allocate(&pass->scratch, input_count, sizeof *gradients);
    bool *needed = region_allocate(&pass->scratch, input_count, sizeof *needed);
    call c = call_begin(nn, NULL);
    nn->call_name = subject->origin;
    op_args g;
    if (handles && gradients && needed && prepare_rule(pass, here, handles, needed, &g)) {
        int32_t outer = inherit_begin(nn, subject->rough);
        if (has_rule_for(&g))
            subject->op->gradient(&g, gradients);
        else
            differentiate_decomposition(&g, subject, &pass->scratch, gradients);
        for (size_t i = 0; i < input_count; i++) {
            const node *input = subject->inputs[i];
            node *term = needed[i] && is_given(gradients[i]) ? node_of(nn, gradients[i]) : NULL;
            if (term && !type_equal(&term->type, &input->type))
                fail(nn, NN_ERROR_SHAPE, "the gradient rule of %s gives %s for input %zu, not %s",
                     subject->op->name, type_text(&term->type).text, i,
                     type_text(&input->type).text);
            else if (term)
                add_to_sum(pass, visit_of(pass, input)->upstream, term);
        }
        inherit_end(nn, outer);
    }
    call_end(c);
}

static bool joins_other_parts(reverse_pass *pass, node *subject, node *sum)
{
    call c = call_begin(pass->nn, NULL);
    pass->nn->call_name = subject->origin;
    int32_t whole = whole_of(pass, subject);
    nn_tensor term = NN_NO_TENSOR;
    bool joins = parts_take(pass->nn, &pass->parts, subject, whole, sum, &term);
    if (is_given(term) && is_usable(pass->nn))
        add_to_sum(pass, whole, node_of(pass->nn, term));
    call_end(c);
    return joins;
}

static void flow_back(reverse_pass *pass, const visit *here)
{
    const node *subject = here->subject;
    node *sum = NULL;
    for (int32_t i = 0; !sum && i < subject->result_count; i++)
        sum = pass->sums.items[here->upstream + i];
    bool is_joined = here->is_part && joins_other_parts(pass, here->subject, sum);
    if (!sum || !here->flows || here->is_twin)
        return;
    if (here->target != NN_NONE)
        add_to_sum(pass, here->target, sum);
    if (target_of(pass, subject->variable) != NN_NONE)
        add_to_sum(pass, target_of(pass, subject->variable), sum);
    if (here->takes_shortcut) {
        if (is_visited(pass, subject->shortcut))
            add_to_sum(pass, visit_of(pass, subject->shortcut)->upstream, sum);
    } else if (subject->op->form == FORM_OUTPUT) {
        int32_t index = (int32_t)subject->attributes[0].integer;
        if (is_visited(pass, subject->inputs[0]))
            add_to_sum(pass, visit_of(pass, subject->inputs[0])->upstream + index, sum);
    } else if (!is_joined && node_is_differentiable(subject)) {
        apply_rule(pass, here);
    }
}

// Identifies an x. Serials and identities come from one counter, so they never clash.
static int64_t key_of(nn_tensor x)
{
    const handle_slot *slot = slot_of(x);
    return slot->variable ? slot->variable->identity : slot->value->serial;
}

static bool start_pass(reverse_pass *pass, const nn_tensor *ys, const nn_tensor *cotangents,
                       int32_t y_count, const nn_tensor *xs, int32_t count)
{
    nn_context *nn = pass->nn;
    if (!is_usable(nn) || !add_sums(pass, count))
        return false;
    for (int32_t i = 0; i < count; i++) {
        if (!is_given(xs[i]) || target_of(pass, key_of(xs[i])) != NN_NONE)
            continue;
        int64_t key = key_of(xs[i]);
        pass->oldest = key < pass->oldest ? key : pass->oldest;
        if (!table_set(&nn->memory, &pass->targets, (uint64_t)key, i))
            return false;
    }
    nn->walk++;
    for (int32_t i = 0; i < y_count; i++) {
        node *y = is_given(cotangents[i]) ? node_of(nn, ys[i]) : NULL;
        if (y && reach(pass, y) && is_visited(pass, y))
            add_to_sum(pass, visit_of(pass, y)->upstream, node_of(nn, cotangents[i]));
    }
    return is_usable(nn) && find_paths(pass);
}

static void check_cuts(const reverse_pass *pass, const nn_tensor *xs, int32_t count)
{
    int64_t mark = trail_new_mark(pass->nn);
    int64_t oldest = oldest_trail(xs, count);
    for (int32_t i = 0; i < pass->visits.count; i++)
        mark_behind_cut(pass->visits.items[i].subject, mark, oldest);
    for (int32_t i = 0; i < count; i++)
        if (is_given(xs[i]))
            check_not_behind_cut(xs[i], mark);
}

void reverse_from_many(nn_context *nn, const nn_tensor *ys, const nn_tensor *cotangents,
                       int32_t y_count, const nn_tensor *xs, int32_t count, nn_tensor *gradients)
{
    reverse_pass pass = {.nn = nn, .oldest = INT64_MAX, .scratch = {.memory = &nn->memory}};
    nn->reverse_depth++;
    if (start_pass(&pass, ys, cotangents, y_count, xs, count))
        check_cuts(&pass, xs, count);
    for (int32_t i = pass.visits.count - 1; i >= 0 && is_usable(nn); i--)
        flow_back(&pass, &pass.visits.items[i]);
    nn->reverse_depth--;
    for (int32_t i = 0; i < count; i++) {
        bool asked = is_usable(nn) && is_given(xs[i]);
        node *sum = asked ? pass.sums.items[target_of(&pass, key_of(xs[i]))] : NULL;
        gradients[i] = sum || !is_usable(nn) ? handle_of(nn, sum) : NN_NO_TENSOR;
    }
    nodes_release(nn, &pass.sums);
    LIST_FREE(&nn->memory, pass.sums);
    LIST_FREE(&nn->memory, pass.visits);
    table_free(&nn->memory, &pass.targets);
    table_free(&nn->memory, &pass.views);
    replicas_free(nn, &pass.copies);
    parts_free(nn, &pass.parts);
    region_free(&pass.scratch);
}

static void check_float(nn_context *nn, nn_tensor x, const char *role)
{
    if (checked_slot(nn, x) && !nn_dtype_is_float(nn_dtype_of(x)))
        fail(nn, NN_ERROR_DTYPE, "%s is %s; only floating-point tensors have gradients", role,
             nn_dtype_name(nn_dtype_of(x)));
}

static nn_tensor checked_cotangent(nn_context *nn, nn_tensor y, const nn_tensor *cotangent)
{
    const node *output = node_of(nn, y);
    const node *given = cotangent ? node_of(nn, *cotangent) : NULL;
    if (!is_usable(nn))
        return invalid_tensor(nn);
    const nn_shape *shape = &output->type.shape;
    if (!given && shape_count(shape) != 1)
        fail(nn, NN_ERROR_SHAPE, "y is %s, but must have one element: sum it, or use nn_vjp",
             shape_text(*shape).text);
    if (given && !shape_equal(shape, &given->type.shape))
        fail(nn, NN_ERROR_SHAPE, "y is %s, and the cotangent is %s", shape_text(*shape).text,
             shape_text(given->type.shape).text);
    return given ? nn_cast(*cotangent, output->type.dtype) : constant_full(nn, output->type, 1);
}

static nn_status differentiate(nn_tensor y, const nn_tensor *cotangent, const nn_tensor *xs,
                               int32_t count, nn_tensor *gradients, bool zeros_if_unused)
{
    call c = call_begin(y.context, "grad");
    if (count < 0 || (count > 0 && (!xs || !gradients))) {
        fail(c.nn, NN_ERROR_ARGUMENT, "needs a list of tensors, and room for their gradients");
        return call_end(c);
    }
    check_float(c.nn, y, "y");
    for (int32_t i = 0; i < count; i++)
        check_float(c.nn, xs[i], "x");
    nn_tensor seed = checked_cotangent(c.nn, y, cotangent);
    nn_tensor *found =
        is_usable(c.nn) ? heap_allocate(&c.nn->memory, (size_t)count, sizeof *found) : NULL;
    if (found)
        reverse_from_many(c.nn, &y, &seed, 1, xs, count, found);
    if (found && is_usable(c.nn))
        check_unreached(y, xs, found, count);
    for (int32_t i = 0; i < count; i++) {
        if (found && zeros_if_unused && !is_given(found[i]))
            found[i] =
                constant_full(c.nn, (tensor_type){nn_dtype_of(xs[i]), nn_shape_of(xs[i])}, 0);
        gradients[i] = found ? found[i] : invalid_tensor(c.nn);
    }
    if (found)
        heap_free(&c.nn->memory, found);
    return call_return_all(c, gradients, count);
}

nn_status reverse_from_loss(nn_tensor loss, const nn_tensor *xs, int32_t count,
                            nn_tensor *gradients)
{
    return differentiate(loss, NULL, xs, count, gradients, false);
}

nn_status nn_vjp(nn_tensor y, nn_tensor cotangent, const nn_tensor *xs, int32_t count,
                 nn_tensor *gradients)
{
    return differentiate(y, &cotangent, xs, count, gradients, true);
}

nn_status nn_grads(nn_tensor y, const nn_tensor *xs, int32_t count, nn_tensor *gradients)
{
    return differentiate(y, NULL, xs, count, gradients, true);
}

nn_tensor nn_grad(nn_tensor y, nn_tensor x)
{
    nn_tensor gradient = NN_NO_TENSOR;
    nn_grads(y, &x, 1, &gradient);
    return gradient;
}
