// Scaled dot-product attention.
#include "ops/attention.h"

#include "base/options.h"
#include "ops/pointwise.h"

enum { ATTRIBUTE_COUNT = NN_ATTENTION_SCORE_SUMS + 1, ALONG_KEYS = 1U << 3 };

// The kernel's optional inputs. Input i belongs to the nn_attention_feature 1 << i.
enum { MASK, BIAS, SPANS, STREAM, OPTIONAL_COUNT };

enum {
    NUMBERS = 1 << NN_ATTENTION_SCALE | 1 << NN_ATTENTION_DIAGONAL |
              1 << NN_ATTENTION_FIRST_DIAGONAL | 1 << NN_ATTENTION_CAP | 1 << NN_ATTENTION_DROPOUT |
              1 << NN_ATTENTION_KEPT_SCALE
};

// The kernel's operands, as plugin.h describes them: q, k and v are [B, T, heads, D].
typedef struct attending {
    nn_tensor q;
    nn_tensor k;
    nn_tensor v;
    nn_tensor optional[OPTIONAL_COUNT];
    nn_tensor number[ATTRIBUTE_COUNT]; // for the attributes in NUMBERS
    nn_number attribute[ATTRIBUTE_COUNT];
} attending;

static bool has_feature(const attending *self, int64_t feature)
{
    return self->attribute[NN_ATTENTION_FEATURES].integer & feature;
}

// [B, H, Tq, Tk]
static nn_shape score_shape(const attending *self)
{
    nn_shape q = type_of(self->q).shape;
    return NN_SHAPE(q.sizes[0], q.sizes[2], q.sizes[1], type_of(self->k).shape.sizes[1]);
}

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

// Before the soft cap's last factor.
static nn_tensor unit_scores(const attending *self)
{
    nn_tensor scores =
        nn_mul(dot_products(self, self->q, self->k), self->number[NN_ATTENTION_SCALE]);
    return has_feature(self, NN_ATTENTION_CAPPED)
               ? nn_tanh(nn_div(scores, self->number[NN_ATTENTION_CAP]))
               : scores;
}

// -infinity where a diagonal or the packing hides the key.
static nn_tensor within_sight(const attending *self, nn_tensor scores)
{
    nn_shape shape = score_shape(self);
    nn_tensor query = positions(self->q.context, NN_SHAPE(shape.sizes[2], 1));
    nn_tensor key = positions(self->q.context, NN_SHAPE(shape.sizes[3]));
    if (self->attribute[NN_ATTENTION_CAUSAL].integer) {
        nn_tensor last = nn_add(query, self->number[NN_ATTENTION_DIAGONAL]);
        scores = replaced(scores, nn_less(last, key), -INFINITY);
    }
    if (has_feature(self, NN_ATTENTION_WINDOWED)) {
        nn_tensor first = nn_add(query, self->number[NN_ATTENTION_FIRST_DIAGONAL]);
        scores = replaced(scores, nn_less(key, first), -INFINITY);
    }
    if (!has_feature(self, NN_ATTENTION_PACKED))
        return scores;
    nn_tensor spans = nn_unsqueeze(self->optional[SPANS], 1);
    nn_tensor before = nn_less(key, sliced(spans, 3, 0, 1));
    return replaced(scores, nn_or(before, nn_less_equal(sliced(spans, 3, 1, 1), key)), -INFINITY);
}

// The softmax of the scores, but zeros for a query that sees no key.
static nn_tensor attention_weights(const attending *self, nn_tensor scores, nn_tensor *logsumexp)
{
    if (has_feature(self, NN_ATTENTION_CAPPED))
        scores = nn_mul(scores, self->number[NN_ATTENTION_CAP]);
    for (int32_t term = BIAS; term >= MASK; term--)
        if (is_given(self->optional[term]))
            scores = nn_add(scores, self->optional[term]);
    scores = within_sight(self, scores);
    nn_tensor shift = exponent_shift(scores, ALONG_KEYS);
    nn_tensor powers = nn_exp(nn_sub(scores, shift));
    nn_tensor total = reduced(powers, NN_REDUCE_SUM, ALONG_KEYS);
    nn_tensor sees_nothing = is_exactly(total, 0);
    total = replaced(total, sees_nothing, has_feature(self, NN_ATTENTION_UNGUARDED) ? NAN : 1);
    if (logsumexp)
        *logsumexp = reshaped(replaced(nn_add(nn_log(total), shift), sees_nothing, -INFINITY),
                              leading_axes(score_shape(self), 1));
    return nn_div(powers, total);
}

static nn_tensor after_dropout(const attending *self, nn_tensor x)
{
    if (!has_feature(self, NN_ATTENTION_DROPPED))
        return x;
    nn_tensor units = stream_units(self->optional[STREAM], score_shape(self));
    nn_tensor dropped = nn_less(units, self->number[NN_ATTENTION_DROPOUT]);
    return replaced(nn_mul(x, self->number[NN_ATTENTION_KEPT_SCALE]), dropped, 0);
}

// ---- The kernels --------------------------------------------------------------------------------

// Where the optional inputs start, and how many inputs there can be.
enum {
    OPERANDS = 3,
    GRAD_OPERANDS = 6,
    MOST_INPUTS = GRAD_OPERANDS + OPTIONAL_COUNT + ATTRIBUTE_COUNT
};

static attending attending_of(const op_args *a, int32_t query_input, int32_t operand_count)
{
    const nn_tensor *qkv = a->input + query_input;
    const nn_tensor *next = a->input + operand_count;
    attending self = {.q = qkv[0], .k = qkv[1], .v = qkv[2]};
    memcpy(self.attribute, a->attribute, sizeof self.attribute);
    for (int32_t i = 0; i < OPTIONAL_COUNT; i++)
        self.optional[i] = has_feature(&self, 1 << i) ? *next++ : NN_NO_TENSOR;
    for (int32_t i = 0; i < ATTRIBUTE_COUNT; i++)
        self.number[i] = NUMBERS >> i & 1 ? *next++ : NN_NO_TENSOR;
    return self;
}

// Appends the optional inputs and the numbers to the first `count` inputs. Returns the new count.
static int32_t list_inputs(const attending *self, nn_tensor *inputs, int32_t count)
{
    for (int32_t i = 0; i < OPTIONAL_COUNT; i++)
        if (has_feature(self, 1 << i))
            inputs[count++] = self->optional[i];
    for (int32_t i = 0; i < ATTRIBUTE_COUNT; i++)
        if (NUMBERS >> i & 1)
            inputs[count++] = self->number[i];
    return count;
}

static void attention_decompose(const op_args *a, nn_tensor *outputs)
{
    attending self = attending_of(a, 0, OPERANDS);
    nn_tensor weights = attention_weights(&self, unit_scores(&self), &outputs[1]);
    outputs[0] = sum_over_keys(&self, after_dropout(&self, weights), self.v);
}

static void attention_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    attending self = attending_of(a, 1, GRAD_OPERANDS);
    nn_tensor units = unit_scores(&self);
    nn_tensor weights = attention_weights(&self, units, NULL);
    nn_tensor of_weights = after_dropout(&self, dot_products(&self, a->input[0], self.v));
    nn_tensor mean = reduced(nn_mul(weights, of_weights), NN_REDUCE_SUM, ALONG_KEYS);
    nn_tensor of_scores = nn_mul(weights, nn_sub(of_weights, mean));
    nn_tensor of_products = nn_mul(of_scores, self.number[NN_ATTENTION_SCALE]);
    if (has_feature(&self, NN_ATTENTION_CAPPED))
        of_products = nn_mul(of_products, one_minus(nn_square(units)));
    outputs[0] = sum_over_keys(&self, of_products, self.k);
    outputs[1] = sum_over_queries(&self, of_products, self.q);
    outputs[2] = sum_over_queries(&self, after_dropout(&self, weights), a->input[0]);
    int64_t sums = self.attribute[NN_ATTENTION_SCORE_SUMS].integer;
    if (sums == 0)
        return;
    nn_shape shape = score_shape(&self);
    nn_shape by_sum = NN_SHAPE(sums, shape.sizes[0] / sums, sizes_product(&shape, 1, 4));
    outputs[3] =
        reshaped(reduced(reshaped(of_scores, by_sum), NN_REDUCE_SUM, 1U << 1), a->result[3].shape);
}

// For a bias that all batches share, the kernel adds up the scores' gradient as it goes. It can
// work on different sums at once, so there are enough of those to keep a large GPU busy.
static int64_t count_score_sums(nn_shape scores, nn_shape term)
{
    enum { BUSY_ROWS = 16384 };
    int64_t sums = scores.sizes[0] > 0;
    while (sums < scores.sizes[0] && (sums < term.sizes[0] || scores.sizes[0] % sums != 0 ||
                                      sums * scores.sizes[1] * scores.sizes[2] < BUSY_ROWS))
        sums++;
    return sums;
}

static void attention_gradient(const op_args *g, nn_tensor *gradients)
{
    static const op_def op = {KERNEL_OP("attention_grad", "rrrrrdr"), .scalar_attributes = NUMBERS,
                              .multiplies = true, .decompose = attention_grad_decompose};
    attending self = attending_of(g, 0, OPERANDS);
    int32_t terms_end = OPERANDS + is_given(self.optional[MASK]) + is_given(self.optional[BIAS]);
    int64_t sums = 0;
    for (int32_t i = OPERANDS; i < terms_end; i++) {
        int64_t wanted =
            g->needed[i] ? count_score_sums(score_shape(&self), type_of(g->input[i]).shape) : 0;
        sums = wanted > sums ? wanted : sums;
    }
    self.attribute[NN_ATTENTION_SCORE_SUMS] = integer(sums);
    nn_tensor inputs[MOST_INPUTS] = {g->upstream[0], self.q,       self.k,
                                     self.v,         g->output[0], g->output[1]};
    tensor_type results[] = {type_of(self.q),
                             type_of(self.k),
                             type_of(self.v),
                             {g->result[1].dtype, shape_with_size(score_shape(&self), 0, sums)}};
    nn_tensor outputs[COUNT_OF(results)];
    add_node_with_results(g->nn, &op, results, OPERANDS + (sums > 0), inputs,
                          list_inputs(&self, inputs, GRAD_OPERANDS), self.attribute,
                          ATTRIBUTE_COUNT, outputs);
    memcpy(gradients, outputs, OPERANDS * sizeof *outputs);
    for (int32_t i = OPERANDS; sums > 0 && i < terms_end; i++)
        if (g->needed[i])
            gradients[i] =
                cast_like(summed_to(outputs[OPERANDS], type_of(g->input[i]).shape), g->input[i]);
}

static nn_tensor attended(const attending *self)
{
    static const op_def op = {
        KERNEL_OP("attention", "r"),      .scalar_attributes = NUMBERS,   .multiplies = true,
        .decompose = attention_decompose, .gradient = attention_gradient, .saved_outputs = 1};
    tensor_type q = type_of(self->q);
    tensor_type results[] = {
        {q.dtype, shape_with_size(q.shape, 3, type_of(self->v).shape.sizes[3])},
        {dtype_register(q.dtype), leading_axes(score_shape(self), 1)}};
    nn_tensor inputs[MOST_INPUTS] = {self->q, self->k, self->v};
    nn_tensor outputs[COUNT_OF(results)];
    add_node_with_results(self->q.context, &op, results, COUNT_OF(results), inputs,
                          list_inputs(self, inputs, OPERANDS), self->attribute, ATTRIBUTE_COUNT,
                          outputs);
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

static bool check_settings(nn_context *nn, const nn_attention_options *o)
{
    return check_probability(nn, "the dropout", o->dropout) &&
           (o->soft_cap == 0 || check_positive(nn, "the soft cap", o->soft_cap)) &&
           (o->window >= 0 ||
            REFUSE(nn, NN_ERROR_ARGUMENT, "the window must not be negative, but is %lld",
                   (long long)o->window));
}

// With the kernel's four axes. It is broadcast only where several batch axes become one.
static nn_tensor added_term(nn_context *nn, const char *role, nn_tensor term, tensor_type scores)
{
    tensor_type type;
    if (!is_given(term) || !read_type(nn, term, &type))
        return term;
    if (type.dtype != NN_BOOL && !nn_dtype_is_float(type.dtype))
        fail(nn, NN_ERROR_DTYPE, "%s must be bool or float, but is %s (see nn_cast)", role,
             type_text(&type).text);
    if (!shape_fits(&type.shape, &scores.shape))
        fail(nn, NN_ERROR_SHAPE, "%s %s does not broadcast to the scores %s", role,
             shape_text(type.shape).text, shape_text(scores.shape).text);
    if (type.dtype == NN_BOOL)
        term = replaced(constant_full(nn, (tensor_type){scores.dtype, type.shape}, -INFINITY), term,
                        0);
    bool has_batches = sizes_product(&type.shape, 0, type.shape.rank - 3) != 1;
    nn_shape shape = scores.shape;
    for (int32_t back = 1; back <= shape.rank; back++)
        if (back <= 3 || !has_batches)
            shape.sizes[shape.rank - back] =
                back <= type.shape.rank ? type.shape.sizes[type.shape.rank - back] : 1;
    return reshaped(expanded(nn_cast(term, scores.dtype), shape), with_one_batch_axis(&shape));
}

// The spans of plugin.h, for the runs of equal neighbours in `sequences`.
static nn_tensor spans_of(nn_context *nn, nn_tensor sequences, nn_shape scores)
{
    if (!is_given(sequences))
        return sequences;
    nn_tensor ids = as_indices(nn, sequences, "the sequences");
    nn_shape given = type_of(ids).shape;
    nn_shape flat = with_one_batch_axis(&scores);
    int64_t batches = flat.sizes[0];
    int64_t length = flat.sizes[3];
    nn_shape wanted = {.rank = scores.rank > 3 ? scores.rank - 2 : 1};
    memcpy(wanted.sizes, scores.sizes, sizeof wanted.sizes);
    wanted.sizes[wanted.rank - 1] = length;
    if (flat.sizes[2] != length)
        fail(nn, NN_ERROR_SHAPE, "packed sequences need as many queries as keys, not %lld and %lld",
             (long long)flat.sizes[2], (long long)length);
    if (!shape_fits(&given, &wanted))
        fail(nn, NN_ERROR_SHAPE, "the sequences %s do not broadcast to %s", shape_text(given).text,
             shape_text(wanted).text);
    if (nn_failed(nn) || batches * length == 0)
        return NN_NO_TENSOR;
    ids = reshaped(expanded(ids, wanted), NN_SHAPE(batches, length));
    nn_tensor changes = nn_not_equal(sliced(ids, 1, 1, length - 1), sliced(ids, 1, 0, length - 1));
    nn_tensor run = nn_cast(nn_cumsum(placed(nn_cast(changes, NN_I32), 1, 1, length), 1), NN_I32);
    // Entry r of the bounds is where run r starts: after the last position of the run before it.
    nn_tensor after = expanded(plus(positions(nn, NN_SHAPE(length)), 1), NN_SHAPE(batches, length));
    nn_tensor zeros = constant_full(nn, (tensor_type){NN_I32, NN_SHAPE(batches, length + 1)}, 0);
    nn_tensor bounds = scattered(zeros, 1, plus(run, 1), after, false);
    nn_tensor both = nn_add(nn_unsqueeze(run, 2), positions(nn, NN_SHAPE(2)));
    return reshaped(gathered(bounds, 1, reshaped(both, NN_SHAPE(batches, 2 * length))),
                    NN_SHAPE(batches, length, 2));
}

// offset + distance, among the diagonals that differ in what they hide.
static nn_number diagonal_at(const attending *self, int64_t offset, int64_t distance)
{
    nn_shape scores = score_shape(self);
    int64_t sum = 0;
    if (__builtin_add_overflow(offset, distance, &sum))
        sum = distance > 0 ? INT64_MAX : INT64_MIN;
    return integer(clamp_integer(sum, -scores.sizes[2], scores.sizes[3]));
}

// Numbers are data, so that a new one plans nothing. Only whether there is one is part of the plan.
static void set_numbers(attending *self, const nn_attention_options *o,
                        const attention_extras *extras)
{
    tensor_type q = type_of(self->q);
    nn_dtype precise = dtype_register(q.dtype);
    int64_t reach = o->window > 0 ? o->window - 1 : 0;
    double scale = isnan(o->scale) ? 1 / sqrt(fmax((double)q.shape.sizes[3], 1)) : o->scale;
    const struct {
        nn_dtype dtype;
        nn_number value;
    } numbers[ATTRIBUTE_COUNT] = {
        [NN_ATTENTION_SCALE] = {precise, real(scale)},
        [NN_ATTENTION_DIAGONAL] = {NN_I32,
                                   diagonal_at(self, o->causal_offset, o->causal ? 0 : reach)},
        [NN_ATTENTION_FIRST_DIAGONAL] = {NN_I32, diagonal_at(self, o->causal_offset, -reach)},
        [NN_ATTENTION_CAP] = {precise, real(fmin(o->soft_cap, dtype_largest(precise)))},
        [NN_ATTENTION_DROPOUT] = {NN_F32, real((float)extras->dropout)},
        [NN_ATTENTION_KEPT_SCALE] = {precise, real(extras->kept_scale)},
    };
    for (int32_t i = 0; i < ATTRIBUTE_COUNT; i++)
        if (NUMBERS >> i & 1)
            self->number[i] =
                add_scalar(self->q.context, numbers[i].dtype, numbers[i].value, false);
    int64_t features = (o->window > 0 ? NN_ATTENTION_WINDOWED : 0) |
                       (o->soft_cap > 0 ? NN_ATTENTION_CAPPED : 0) |
                       (extras->is_unguarded ? NN_ATTENTION_UNGUARDED : 0);
    for (int32_t i = 0; i < OPTIONAL_COUNT; i++)
        features |= is_given(self->optional[i]) << i;
    self->attribute[NN_ATTENTION_FEATURES] = integer(features);
    self->attribute[NN_ATTENTION_CAUSAL] = integer(o->causal || o->window > 0);
}

static nn_tensor with_heads_inside(nn_tensor x, const nn_shape *shape)
{
    return moved_axis(reshaped(x, with_one_batch_axis(shape)), 1, 2);
}

nn_tensor attention_with(nn_tensor q, nn_tensor k, nn_tensor v, const nn_attention_options *o,
                         attention_extras extras)
{
    call c = call_begin(context_among((nn_tensor[]){q, k, v}, 3), "attention");
    tensor_type queries;
    tensor_type keys;
    tensor_type values;
    q = autocast(q);
    k = autocast(k);
    v = autocast(v);
    if (!read_float_type(c.nn, q, "the queries", &queries) || !read_type(c.nn, k, &keys) ||
        !read_type(c.nn, v, &values) || !check_operands(c.nn, &queries, &keys, &values) ||
        !check_settings(c.nn, o))
        return call_abandon(c);
    if (o->dropout > 0)
        extras = (attention_extras){draw_stream(c.nn), o->dropout,
                                    o->dropout < 1 ? 1 / (1 - o->dropout) : 0, extras.is_unguarded};
    int32_t last = queries.shape.rank - 1;
    tensor_type scores = {queries.dtype,
                          shape_with_size(queries.shape, last, keys.shape.sizes[last - 1])};
    attending self = {.q = with_heads_inside(q, &queries.shape), .optional[STREAM] = extras.stream};
    self.k = with_heads_inside(k, &keys.shape);
    self.v = with_heads_inside(v, &values.shape);
    self.optional[MASK] = added_term(c.nn, "the mask", o->mask, scores);
    self.optional[BIAS] = added_term(c.nn, "the bias", o->bias, scores);
    self.optional[SPANS] = spans_of(c.nn, o->sequences, scores.shape);
    if (nn_failed(c.nn))
        return call_abandon(c);
    set_numbers(&self, o, &extras);
    nn_tensor y = moved_axis(attended(&self), 2, 1);
    return call_return(c,
                       reshaped(y, shape_with_size(queries.shape, last, values.shape.sizes[last])));
}

nn_tensor nn_attention(nn_tensor q, nn_tensor k, nn_tensor v, const nn_attention_options *options)
{
    nn_attention_options o = default_options;
    sized_read(&o, sizeof o, options);
    return attention_with(q, k, v, &o, (attention_extras){0});
}
