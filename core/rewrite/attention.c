// The rewrite of spelled-out attention: its pattern, its condition and its replacement.
#include "rewrite/attention.h"

#include "ops/attention.h"

// The names of nodes, and of numbers. The masks come in the order in which they meet the scores.
enum { BIAS = 1, SHOWN, HIDDEN, MASK, Q, K, V, PRODUCTS, TANH, WEIGHTS, GUARD, DROPPED };
enum { Q_SCALE = 1, K_SCALE, SCALE, CAP, FILL, DROPOUT, KEPT_SCALE, LENGTH };

// ---- The pattern --------------------------------------------------------------------------------

static bool is_plain_softmax(match *m, const node *found)
{
    return !found->attributes[0].integer &&
           name_number(m, LENGTH, (double)size_from_end(&found->type.shape, 1));
}

#define MAYBE_PLUS(name, scores) EITHER(OP(add, scores, ANY(name)), scores)
#define MAYBE_HIDDEN(scores)                                                                       \
    EITHER(OP(where, ANY(SHOWN), scores, ANY_NUMBER(FILL)),                                        \
           OP(where, ANY(HIDDEN), ANY_NUMBER(FILL), scores), scores)

DEFINE(dot_products, SCALED(SCALE, OP_IF(PRODUCTS, matmul, NULL, SCALED(Q_SCALE, ANY(Q)),
                                         SCALED(K_SCALE, ANY(K)))));
DEFINE(capped, EITHER(&dot_products, SCALED(CAP, OP_IF(TANH, tanh, NULL, &dot_products))));
DEFINE(biased, MAYBE_PLUS(BIAS, &capped));
DEFINE(hidden, MAYBE_HIDDEN(&biased));
// Two additions may come before the `where`, or one on either side.
DEFINE(scores, EITHER(MAYBE_PLUS(MASK, &hidden), MAYBE_HIDDEN(OP(add, &biased, ANY(MASK)))));
DEFINE(weights, OP_IF(WEIGHTS, softmax, is_plain_softmax, &scores));
// How PyTorch's exporters give zeros to a query that sees no key.
DEFINE(guarded, EITHER(OP_IF(GUARD, where, NULL, OP(not_equal, ANY(WEIGHTS), ANY(WEIGHTS)),
                             NUMBER(0), &weights),
                       &weights));
DEFINE(chance, OP_IF(DROPPED, bernoulli, NULL, ANY_NUMBER(DROPOUT)));
DEFINE(dropped, EITHER(OP(where, &chance, NUMBER(0), SCALED(KEPT_SCALE, &guarded)),
                       OP(mul, &guarded, OP(where, &chance, NUMBER(0), ANY_NUMBER(KEPT_SCALE)))));

const pattern spelled_attention = {IS_EITHER,
                                   .parts = {OP(matmul, EITHER(&guarded, &dropped), ANY(V))}};

static double cap_of(const match *m)
{
    return node_named(m, TANH) ? m->found.numbers[CAP] : 0;
}

static double scale_of(const match *m)
{
    const double *numbers = m->found.numbers;
    return numbers[SCALE] * numbers[Q_SCALE] * numbers[K_SCALE] *
           (node_named(m, TANH) ? numbers[CAP] : 1);
}

static node *condition_of(const match *m)
{
    return m->found.nodes[node_named(m, SHOWN) ? SHOWN : HIDDEN];
}

// A `where` that puts in a finite number leaves a query that sees no key with equal scores. So does
// a query of zeros, unless a bias has been added.
static bool only_hides(const match *m, const nn_shape *products)
{
    double fill = m->found.numbers[FILL];
    return have_same_matrices(&condition_of(m)->type.shape, products) &&
           (fill == -INFINITY || (fill <= -LEAST_HIDING && !node_named(m, BIAS)));
}

bool is_attention(const match *m)
{
    const nn_shape *products = &node_named(m, PRODUCTS)->type.shape;
    return (double)size_from_end(products, 1) == m->found.numbers[LENGTH] &&
           isnormal(scale_of(m)) && have_same_matrices(products, input_shape(m->root, 0)) &&
           shape_count(products) > 0 && cap_of(m) >= 0 &&
           (!condition_of(m) || only_hides(m, products));
}

// ---- Queries, keys and values -------------------------------------------------------------------

// A node whose matrices, in their order, are those of an operand.
typedef struct source {
    node *matrices;
    bool is_transposed;
    bool is_whole; // else only its elements are, in their order
} source;

static bool only_transposes(const node *subject)
{
    int32_t rank = subject->type.shape.rank;
    bool holds = subject->op == &op_permute && rank >= 2 &&
                 subject->attributes[rank - 1].integer == rank - 2;
    for (int32_t axis = 0; holds && axis < rank - 2; axis++)
        holds = subject->attributes[axis].integer == axis;
    return holds;
}

// An exporter merges the batch with the heads only to transpose the keys, which would take a copy.
// `like` is the operand's shape in its product.
static source source_of(match *m, int32_t name, const nn_shape *like)
{
    source found = {.matrices = m->found.nodes[name]};
    found.is_whole = have_same_matrices(&found.matrices->type.shape, like);
    while (found.is_whole && found.matrices->input_count > 0) {
        node *earlier = found.matrices->inputs[0];
        if (only_transposes(found.matrices) && bypass(m, found.matrices))
            found.is_transposed = !found.is_transposed;
        else if (!have_same_matrices(&found.matrices->type.shape, &earlier->type.shape) ||
                 look_through(m, found.matrices, true) != earlier)
            break;
        found.matrices = earlier;
    }
    return found;
}

// How many neighbouring matrices are one, because they are a broadcast along the last batch axes.
static int64_t count_repeats(source operand)
{
    const node *matrices = operand.matrices;
    if (!operand.is_whole || matrices->op != &op_broadcast || matrices->variable ||
        !have_same_matrices(&matrices->type.shape, input_shape(matrices, 0)))
        return 1;
    const nn_shape *small = input_shape(matrices, 0);
    int32_t axis = small->rank - 2;
    while (axis > 0 && small->sizes[axis - 1] == 1)
        axis--;
    int64_t repeats = sizes_product(&matrices->type.shape, axis, small->rank - 2);
    return repeats * shape_count(small) == shape_count(&matrices->type.shape) ? repeats : 1;
}

// With the batch axes of `batch`, and the matrices of `like`.
static nn_tensor operand_from(const match *m, source from, nn_shape batch, const nn_shape *like)
{
    batch.sizes[batch.rank - 2] = size_from_end(like, from.is_transposed ? 1 : 2);
    batch.sizes[batch.rank - 1] = size_from_end(like, from.is_transposed ? 2 : 1);
    nn_tensor x = reshaped(nn_cast(handle_of(m->nn, from.matrices), m->root->type.dtype), batch);
    return from.is_transposed ? transposed(x) : x;
}

// Where the products have one batch axis, the queries or a mask may tell the heads from the batch.
static nn_shape shape_of_scores(const match *m, source queries)
{
    const nn_shape *products = &node_named(m, PRODUCTS)->type.shape;
    const nn_shape *q = &queries.matrices->type.shape;
    if (products->rank < 4 && q->rank >= 4 &&
        have_same_matrices(q, input_shape(node_named(m, PRODUCTS), 0)))
        return shape_with_size(*q, q->rank - 1, size_from_end(products, 1));
    for (int32_t name = BIAS; products->rank < 4 && name <= MASK; name++)
        if (node_named(m, name) && node_named(m, name)->type.shape.rank >= 4 &&
            have_same_matrices(&node_named(m, name)->type.shape, products))
            return node_named(m, name)->type.shape;
    return *products;
}

typedef struct attention_call {
    nn_shape scores;
    nn_tensor q;
    nn_tensor k;
    nn_tensor v;
    int64_t sharing; // heads with one key head
    nn_attention_options options;
    attention_extras extras;
    nn_tensor averages; // bool, for the queries that weigh all keys alike; or NN_NO_TENSOR
} attention_call;

static void find_operands(match *m, attention_call *call)
{
    const node *products = node_named(m, PRODUCTS);
    source q = source_of(m, Q, input_shape(products, 0));
    source k = source_of(m, K, input_shape(products, 1));
    source v = source_of(m, V, input_shape(m->root, 1));
    call->scores = shape_of_scores(m, q);
    nn_shape key_batch = call->scores;
    call->sharing = count_repeats(k);
    if (call->sharing > 1 && call->sharing == count_repeats(v) &&
        size_from_end(&key_batch, 3) % call->sharing == 0 && bypass(m, k.matrices) &&
        bypass(m, v.matrices)) {
        k.matrices = k.matrices->inputs[0];
        v.matrices = v.matrices->inputs[0];
        key_batch.sizes[key_batch.rank - 3] /= call->sharing;
    } else {
        call->sharing = 1;
    }
    call->q = operand_from(m, q, call->scores, input_shape(products, 0));
    call->k = transposed(operand_from(m, k, key_batch, input_shape(products, 1)));
    call->v = operand_from(m, v, key_batch, input_shape(m->root, 1));
}

// ---- Masks --------------------------------------------------------------------------------------

static bool leaves_each_query_a_key(band within, const nn_shape *scores)
{
    return within.first <= within.last && within.last >= 0 &&
           within.first <= size_from_end(scores, 1) - size_from_end(scores, 2);
}

static nn_tensor sees_no_key(const score_term *term)
{
    nn_tensor highest = reduced(term->values, NN_REDUCE_MAX, 1U << (nn_rank(term->values) - 1));
    return is_below(highest, 0);
}

// Whether the kernel's diagonals can stand for the term's. A finite fill hides nothing from a query
// that sees no key. That never happens if the band is all that hides. With padding besides, a fill
// that swallows every score gives such a query the mean of all values, which is then put in.
static bool takes_band(const score_terms *terms, const score_term *term, attention_call *call)
{
    if (term->fill == 0 || is_everywhere(term->band, &call->scores))
        return false;
    if (term->fill == -INFINITY)
        return true;
    for (const score_term *other = terms->items; other < terms->items + terms->count; other++)
        if (other != term && !other->is_learned)
            return false;
    if (!is_given(term->shown) && leaves_each_query_a_key(term->band, &call->scores))
        return true;
    if (term->fill > -SWALLOWING || is_given(call->extras.stream))
        return false;
    call->averages = sees_no_key(term);
    return true;
}

// In 16 bits, what is finite stays so.
static nn_tensor within_range(nn_tensor term, nn_dtype dtype)
{
    if (nn_dtype_size(dtype) > 2 || type_of(term).dtype == dtype)
        return term;
    return nn_where(nn_isinf(term), term,
                    clipped(term, -dtype_largest(dtype), dtype_largest(dtype)));
}

static void set_diagonals(attention_call *call, band within)
{
    int64_t queries = size_from_end(&call->scores, 2);
    int64_t last = clamp_integer(within.last, -queries, size_from_end(&call->scores, 1));
    call->options.causal = !is_everywhere(within, &call->scores);
    call->options.causal_offset = within.first <= last ? last : -queries;
    call->options.window =
        within.first <= last && within.first > 1 - queries ? last - within.first + 1 : 0;
}

// Learned terms become the bias, and the others the mask; if there are none, the last is the bias.
static void set_masks(const match *m, const score_terms *terms, attention_call *call)
{
    nn_tensor sums[2] = {0};
    band within = EVERYWHERE;
    bool may_blind = false;
    bool has_learned = false;
    for (int32_t i = 0; i < terms->count; i++)
        has_learned = has_learned || terms->items[i].is_learned;
    for (const score_term *term = terms->items; term < terms->items + terms->count; term++) {
        nn_tensor values = term->values;
        if (takes_band(terms, term, call)) {
            within = overlap(within, term->band);
            if (!is_given(term->shown))
                continue;
            values = nn_where(term->shown, literal(values, 0), literal(values, -INFINITY));
        }
        may_blind = may_blind || !term->is_finite;
        nn_tensor *sum = &sums[has_learned ? term->is_learned : is_given(sums[0])];
        *sum = is_given(*sum) ? nn_add(*sum, values) : values;
    }
    set_diagonals(call, within);
    may_blind = may_blind || !leaves_each_query_a_key(within, &call->scores);
    call->extras.is_unguarded = may_blind && !node_named(m, GUARD) && !is_given(call->averages);
    for (int32_t i = 0; i < 2; i++)
        sums[i] = is_given(sums[i]) ? within_range(sums[i], m->root->type.dtype) : sums[i];
    call->options.mask = sums[0];
    call->options.bias = sums[1];
}

static void find_masks(match *m, attention_call *call)
{
    score_terms terms = {.scores = call->scores};
    if (condition_of(m)) {
        double fill = m->found.numbers[FILL];
        fill = fill < -dtype_largest(node_named(m, WEIGHTS)->type.dtype) ? -INFINITY : fill;
        add_hiding_term(m, condition_of(m), node_named(m, SHOWN), fill, &terms);
        const score_term *term = terms.items;
        if (terms.count > 0 && term->is_finite &&
            (is_given(term->shown) || !leaves_each_query_a_key(term->band, &call->scores)))
            call->q = replaced(call->q, sees_no_key(term), 0);
    }
    if (node_named(m, BIAS))
        add_score_terms(m, m->found.nodes[BIAS], 1, &terms);
    if (node_named(m, MASK))
        add_score_terms(m, m->found.nodes[MASK], 0, &terms);
    set_masks(m, &terms, call);
}

// ---- The replacement ----------------------------------------------------------------------------

static void find_dropout(const match *m, attention_extras *extras)
{
    const node *draw = node_named(m, DROPPED);
    if (!draw)
        return;
    nn_tensor words[STREAM_WORDS];
    for (int32_t i = 0; i < STREAM_WORDS; i++)
        words[i] = handle_of(m->nn, draw->inputs[1 + i]);
    extras->stream = random_stream(words);
    extras->dropout = m->found.numbers[DROPOUT];
    extras->kept_scale = m->found.numbers[KEPT_SCALE];
}

// [..., H, 1, Dv]
static nn_tensor mean_values(const attention_call *call)
{
    int32_t rank = call->scores.rank;
    nn_tensor means = averaged(call->v, 1U << (rank - 2));
    nn_shape shape = type_of(means).shape;
    nn_shape for_heads = shape_with_size(shape_with_size(call->scores, rank - 2, 1), rank - 1,
                                         shape.sizes[rank - 1]);
    return reshaped(expanded(means, shape_with_size(shape, rank - 2, call->sharing)), for_heads);
}

nn_tensor as_attention(match *m)
{
    attention_call call = {
        .options = {.size = sizeof call.options, .scale = scale_of(m), .soft_cap = cap_of(m)}};
    find_operands(m, &call);
    find_dropout(m, &call.extras);
    find_masks(m, &call);
    if (nn_failed(m->nn))
        return call.q;
    nn_tensor y = attention_with(call.q, call.k, call.v, &call.options, call.extras);
    return is_given(call.averages) ? nn_where(call.averages, mean_values(&call), y) : y;
}
