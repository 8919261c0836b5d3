// Scaled dot-product attention, and rotary position embedding.
#include "base/options.h"
#include "ops/pointwise.h"

enum { ATTENTION_ATTRIBUTES = NN_ATTENTION_DIAGONAL + 1, ALONG_KEYS = 1U << 3 };

// The kernel's operands: q, k and v are [B, T, heads, D], and the optional mask is [B, H, Tq, Tk].
typedef struct attending {
    nn_tensor q;
    nn_tensor k;
    nn_tensor v;
    nn_tensor mask;
    const nn_number *attribute;
} attending;

// ---- As matrix products -------------------------------------------------------------------------

// [B, H, T, n] as [B, Hk, H / Hk * T, n]: the heads that share keys make one matrix.
static nn_tensor grouped(const attending *self, nn_tensor x)
{
    nn_shape shape = type_of(x).shape;
    int64_t key_heads = type_of(self->k).shape.sizes[2];
    int64_t rows = key_heads ? shape.sizes[1] / key_heads * shape.sizes[2] : 0;
    return reshaped(x, NN_SHAPE(shape.sizes[0], key_heads, rows, shape.sizes[3]));
}

// The reverse, for what has a row for each query.
static nn_tensor ungrouped(const attending *self, nn_tensor x)
{
    nn_shape q = type_of(self->q).shape;
    return reshaped(x, NN_SHAPE(q.sizes[0], q.sizes[2], q.sizes[1], type_of(x).shape.sizes[3]));
}

// [B, T, heads, D] as grouped matrices.
static nn_tensor matrices(const attending *self, nn_tensor x)
{
    return grouped(self, upcast(moved_axis(x, 2, 1)));
}

// [B, H, Tq, Tk]: the dot products of rows that belong to queries with rows that belong to keys.
static nn_tensor dot_products(const attending *self, nn_tensor of_queries, nn_tensor of_keys)
{
    nn_tensor left = matrices(self, of_queries);
    return ungrouped(self, multiplied(left, transposed(matrices(self, of_keys))));
}

// [B, Tq, H, n]: for each query, a sum of the keys' rows with weights [B, H, Tq, Tk].
static nn_tensor sum_over_keys(const attending *self, nn_tensor weights, nn_tensor of_keys)
{
    nn_tensor left = grouped(self, weights);
    nn_tensor sums = ungrouped(self, multiplied(left, matrices(self, of_keys)));
    return moved_axis(cast_like(sums, of_keys), 1, 2);
}

// [B, Tk, Hk, n]: for each key, such a sum of the queries' rows.
static nn_tensor sum_over_queries(const attending *self, nn_tensor weights, nn_tensor of_queries)
{
    nn_tensor left = transposed(grouped(self, weights));
    return moved_axis(cast_like(multiplied(left, matrices(self, of_queries)), of_queries), 1, 2);
}

// The softmax of the scores, but zeros for a query that sees no key.
static nn_tensor attention_weights(const attending *self, nn_tensor *logsumexp)
{
    nn_context *nn = self->q.context;
    nn_tensor scores =
        times(dot_products(self, self->q, self->k), self->attribute[NN_ATTENTION_SCALE].real);
    nn_shape shape = type_of(scores).shape;
    if (is_given(self->mask))
        scores = nn_add(scores, self->mask);
    if (self->attribute[NN_ATTENTION_CAUSAL].integer) {
        nn_tensor last_seen = plus(positions(nn, NN_SHAPE(shape.sizes[2], 1)),
                                   (double)self->attribute[NN_ATTENTION_DIAGONAL].integer);
        scores = replaced(scores, nn_less(last_seen, positions(nn, NN_SHAPE(shape.sizes[3]))),
                          -INFINITY);
    }
    nn_tensor shift = exponent_shift(scores, ALONG_KEYS);
    nn_tensor powers = nn_exp(nn_sub(scores, shift));
    nn_tensor total = reduced(powers, NN_REDUCE_SUM, ALONG_KEYS);
    nn_tensor sees_nothing = is_exactly(total, 0);
    total = replaced(total, sees_nothing, 1);
    if (logsumexp)
        *logsumexp = reshaped(replaced(nn_add(nn_log(total), shift), sees_nothing, -INFINITY),
                              leading_axes(shape, 1));
    return nn_div(powers, total);
}

static nn_tensor score_gradient(const attending *self, nn_tensor weights, nn_tensor upstream)
{
    nn_tensor of_weights = dot_products(self, upstream, self->v);
    nn_tensor mean = reduced(nn_mul(weights, of_weights), NN_REDUCE_SUM, ALONG_KEYS);
    return nn_mul(weights, nn_sub(of_weights, mean));
}

// ---- The kernels --------------------------------------------------------------------------------

enum { MASK_INPUT = 3, GRAD_MASK_INPUT = 6 };

static attending attending_of(const op_args *a, int32_t query_input, int32_t mask_input)
{
    const nn_tensor *qkv = a->input + query_input;
    return (attending){qkv[0], qkv[1], qkv[2],
                       a->input_count > mask_input ? a->input[mask_input] : NN_NO_TENSOR,
                       a->attribute};
}

static void attention_decompose(const op_args *a, nn_tensor *outputs)
{
    attending self = attending_of(a, 0, MASK_INPUT);
    outputs[0] = sum_over_keys(&self, attention_weights(&self, &outputs[1]), self.v);
}

static void attention_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    attending self = attending_of(a, 1, GRAD_MASK_INPUT);
    nn_tensor weights = attention_weights(&self, NULL);
    nn_tensor of_products =
        times(score_gradient(&self, weights, a->input[0]), a->attribute[NN_ATTENTION_SCALE].real);
    outputs[0] = sum_over_keys(&self, of_products, self.k);
    outputs[1] = sum_over_queries(&self, of_products, self.q);
    outputs[2] = sum_over_queries(&self, weights, a->input[0]);
}

static void attention_gradient(const op_args *g, nn_tensor *gradients)
{
    static const op_def op = {KERNEL_OP("attention_grad", "rrrrrds"), .multiplies = true,
                              .decompose = attention_grad_decompose};
    attending self = attending_of(g, 0, MASK_INPUT);
    nn_tensor inputs[] = {g->upstream[0], self.q,       self.k,   self.v,
                          g->output[0],   g->output[1], self.mask};
    tensor_type results[] = {type_of(self.q), type_of(self.k), type_of(self.v)};
    add_node_with_results(g->nn, &op, results, 3, inputs, GRAD_MASK_INPUT + is_given(self.mask),
                          g->attribute, ATTENTION_ATTRIBUTES, gradients);
    if (is_given(self.mask) && g->needed[MASK_INPUT])
        gradients[MASK_INPUT] = cast_like(
            score_gradient(&self, attention_weights(&self, NULL), g->upstream[0]), self.mask);
}

static nn_tensor attended(const attending *self, double dropout)
{
    static const op_def op = {KERNEL_OP("attention", "rrrs"), .multiplies = true,
                              .decompose = attention_decompose, .gradient = attention_gradient,
                              .saved_outputs = 1};
    if (dropout != 0)
        return sum_over_keys(self, nn_dropout(attention_weights(self, NULL), dropout, true),
                             self->v);
    tensor_type q = type_of(self->q);
    const int64_t *sizes = q.shape.sizes;
    tensor_type results[] = {
        {q.dtype, shape_with_size(q.shape, 3, type_of(self->v).shape.sizes[3])},
        {dtype_register(q.dtype), NN_SHAPE(sizes[0], sizes[2], sizes[1])}};
    nn_tensor outputs[2];
    add_node_with_results(
        self->q.context, &op, results, 2, (nn_tensor[]){self->q, self->k, self->v, self->mask},
        MASK_INPUT + is_given(self->mask), self->attribute, ATTENTION_ATTRIBUTES, outputs);
    return outputs[0];
}

// ---- The public op ------------------------------------------------------------------------------

static const nn_attention_options default_options = {.scale = NAN};

void nn_attention_options_init(nn_attention_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

// [..., H, T, n] as [B, H, T, n].
static nn_shape with_one_batch_axis(const nn_shape *shape)
{
    const int64_t *end = shape->sizes + shape->rank;
    return NN_SHAPE(sizes_product(shape, 0, shape->rank - 3), shape->rank > 2 ? end[-3] : 1,
                    end[-2], end[-1]);
}

static bool check_operands(nn_context *nn, const tensor_type *q, const tensor_type *k,
                           const tensor_type *v)
{
    if (!check_dtype(nn, "the keys, like the queries,", k->dtype, q->dtype) ||
        !check_dtype(nn, "the values, like the queries,", v->dtype, q->dtype))
        return false;
    int32_t rank = q->shape.rank;
    bool fits = rank >= 2 && k->shape.rank == rank && v->shape.rank == rank &&
                q->shape.sizes[rank - 1] == k->shape.sizes[rank - 1];
    for (int32_t axis = 0; fits && axis < rank - 1; axis++) {
        int64_t of_queries = q->shape.sizes[axis];
        int64_t of_keys = k->shape.sizes[axis];
        bool shared = axis == rank - 3 && of_keys > 0 && of_queries % of_keys == 0;
        fits = of_keys == v->shape.sizes[axis] &&
               (axis == rank - 2 || shared || of_queries == of_keys);
    }
    return fits ||
           REFUSE(nn, NN_ERROR_SHAPE,
                  "queries %s, keys %s and values %s must be [..., H, Tq, D], [..., Hk, "
                  "Tk, D] and [..., Hk, Tk, Dv], where Hk divides H",
                  shape_text(q->shape).text, shape_text(k->shape).text, shape_text(v->shape).text);
}

static nn_tensor additive_mask(nn_context *nn, nn_tensor mask, tensor_type scores)
{
    tensor_type type;
    if (!is_given(mask) || !read_type(nn, mask, &type))
        return mask;
    if (type.dtype != NN_BOOL && !nn_dtype_is_float(type.dtype))
        fail(nn, NN_ERROR_DTYPE, "the mask must be bool or float, but is %s (see nn_cast)",
             type_text(&type).text);
    if (!shape_fits(&type.shape, &scores.shape))
        fail(nn, NN_ERROR_SHAPE, "the mask %s does not broadcast to the scores %s",
             shape_text(type.shape).text, shape_text(scores.shape).text);
    if (type.dtype == NN_BOOL)
        mask = replaced(constant_full(nn, (tensor_type){scores.dtype, type.shape}, -INFINITY), mask,
                        0);
    return reshaped(expanded(nn_cast(mask, scores.dtype), scores.shape),
                    with_one_batch_axis(&scores.shape));
}

static nn_tensor with_heads_inside(nn_tensor x, const nn_shape *shape)
{
    return moved_axis(reshaped(x, with_one_batch_axis(shape)), 1, 2);
}

nn_tensor nn_attention(nn_tensor q, nn_tensor k, nn_tensor v, const nn_attention_options *options)
{
    call c = call_begin(context_among((nn_tensor[]){q, k, v}, 3), "attention");
    nn_attention_options o = default_options;
    sized_read(&o, sizeof o, options);
    tensor_type queries;
    tensor_type keys;
    tensor_type values;
    q = autocast(q);
    k = autocast(k);
    v = autocast(v);
    if (!read_float_type(c.nn, q, "the queries", &queries) || !read_type(c.nn, k, &keys) ||
        !read_type(c.nn, v, &values) || !check_operands(c.nn, &queries, &keys, &values) ||
        !check_probability(c.nn, "the dropout", o.dropout))
        return call_abandon(c);
    int32_t last = queries.shape.rank - 1;
    int64_t width = queries.shape.sizes[last];
    int64_t key_count = keys.shape.sizes[last - 1];
    bool hides_keys = o.causal && o.causal_offset < key_count - 1;
    nn_number attributes[ATTENTION_ATTRIBUTES] = {
        [NN_ATTENTION_SCALE] = real(isnan(o.scale) ? 1 / sqrt(fmax((double)width, 1)) : o.scale),
        [NN_ATTENTION_CAUSAL] = integer(hides_keys),
        [NN_ATTENTION_DIAGONAL] = integer(
            hides_keys ? clamp_integer(o.causal_offset, -queries.shape.sizes[last - 1], key_count)
                       : 0)};
    tensor_type scores = {queries.dtype, shape_with_size(queries.shape, last, key_count)};
    attending self = {with_heads_inside(q, &queries.shape), with_heads_inside(k, &keys.shape),
                      with_heads_inside(v, &values.shape), additive_mask(c.nn, o.mask, scores),
                      attributes};
    nn_tensor y = moved_axis(attended(&self, o.dropout), 2, 1);
    return call_return(c,
                       reshaped(y, shape_with_size(queries.shape, last, values.shape.sizes[last])));
}

// ---- Rotary position embedding ------------------------------------------------------------------

nn_tensor turned_pairs(nn_tensor pairs, nn_tensor cosine, nn_tensor sine, int32_t axis)
{
    nn_shape along = shape_along(type_of(pairs).shape.rank, axis, 2);
    sine = negated(sine, is_exactly(positions(pairs.context, along), 0));
    nn_tensor straight = nn_mul(pairs, cosine);
    return nn_add(straight, nn_mul(nn_flip(pairs, NN_AXES(axis)), sine));
}

static bool read_pairs(nn_context *nn, nn_tensor x, int32_t least_rank, nn_shape *pairs)
{
    tensor_type type;
    if (!read_float_type(nn, x, "the input", &type) ||
        !check_rank(nn, "the input", &type.shape, least_rank))
        return false;
    int32_t last = type.shape.rank - 1;
    *pairs = shape_with_size(type.shape, last, type.shape.sizes[last] / 2);
    return type.shape.sizes[last] % 2 == 0 ||
           REFUSE(nn, NN_ERROR_SHAPE, "the last axis of %s does not make pairs",
                  shape_text(type.shape).text);
}

nn_tensor nn_rotate_pairs(nn_tensor x, nn_tensor cosine, nn_tensor sine, bool interleaved)
{
    call c = call_begin(x.context, "rotate_pairs");
    nn_shape pairs;
    if (!read_pairs(c.nn, x, 1, &pairs))
        return call_abandon(c);
    nn_tensor tables[] = {nn_broadcast(upcast(cosine), pairs), nn_broadcast(upcast(sine), pairs)};
    if (pairs.rank == NN_MAX_RANK)
        pairs = NN_SHAPE(sizes_product(&pairs, 0, pairs.rank - 1), pairs.sizes[pairs.rank - 1]);
    int32_t axis = pairs.rank - !interleaved;
    pairs.sizes[pairs.rank] = pairs.sizes[pairs.rank - 1];
    pairs.rank++;
    nn_shape single = shape_with_size(pairs, axis, 1);
    nn_tensor y = turned_pairs(reshaped(x, shape_with_size(pairs, axis, 2)),
                               reshaped(tables[0], single), reshaped(tables[1], single), axis);
    return call_return(c, reshaped(cast_like(y, x), type_of(x).shape));
}

nn_tensor rotary_at(nn_tensor x, nn_tensor places, double base, bool interleaved)
{
    int64_t pairs = nn_size(x, -1) / 2;
    nn_dtype dtype = dtype_register(type_of(x).dtype);
    nn_tensor pair = nn_cast(positions(x.context, NN_SHAPE(pairs)), dtype);
    nn_tensor speed = nn_pow(nn_scalar(x.context, base), divided(pair, -(double)pairs));
    nn_tensor angle = nn_mul(nn_unsqueeze(nn_cast(places, dtype), 1), speed);
    nn_tensor cosine = nn_cos(angle);
    return nn_rotate_pairs(x, cosine, nn_sin(angle), interleaved);
}

nn_tensor nn_rotary(nn_tensor x, int64_t first_position, double base, bool interleaved)
{
    call c = call_begin(x.context, "rotary");
    nn_shape pairs;
    if (!read_pairs(c.nn, x, 2, &pairs) || !check_positive(c.nn, "the base", base))
        return call_abandon(c);
    nn_tensor rows = positions(c.nn, NN_SHAPE(pairs.sizes[pairs.rank - 2]));
    nn_tensor places =
        nn_add_scalar(nn_cast(rows, dtype_register(type_of(x).dtype)), (double)first_position);
    return call_return(c, rotary_at(x, places, base, interleaved));
}
