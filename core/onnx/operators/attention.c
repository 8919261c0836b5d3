// Attention of every kind, and what goes with it in language models.
#include "onnx/operators/operators.h"

// [B, T, heads * D] as [B, heads, T, D]. A tensor with four axes is that already.
static nn_tensor with_heads(const use *u, nn_tensor x, const char *attribute)
{
    if (nn_rank(x) == 4)
        return x;
    if (nn_rank(x) != 3)
        return malformed(u, "an input must have 3 or 4 axes, but is %s",
                         shape_text(nn_shape_of(x)).text);
    int64_t heads = size_attribute(u, attribute);
    return nn_transpose(
        nn_reshape(x, NN_SHAPE(nn_size(x, 0), nn_size(x, 1), heads, nn_size(x, 2) / heads)), 1, 2);
}

static nn_tensor with_heads_like(nn_tensor y, nn_tensor original)
{
    return nn_rank(original) == 3 ? nn_flatten(nn_transpose(y, 1, 2), 2, 3) : y;
}

// [B, Hk, T, n] as [B, heads, T, n].
static nn_tensor for_each_head(nn_tensor x, int64_t heads)
{
    nn_shape shape = nn_shape_of(x);
    const int64_t *sizes = shape.sizes;
    if (sizes[1] == heads)
        return x;
    x = nn_broadcast(nn_unsqueeze(x, 2),
                     NN_SHAPE(sizes[0], sizes[1], heads / sizes[1], sizes[2], sizes[3]));
    return nn_flatten(x, 1, 2);
}

static double scale_of(const use *u, nn_tensor q)
{
    return real_attribute(u, "scale", 1 / sqrt(fmax((double)nn_size(q, 3), 1)));
}

static nn_tensor scores_of(const use *u, nn_tensor q, nn_tensor k)
{
    return nn_mul_scalar(nn_matmul(q, nn_transpose(for_each_head(k, nn_size(q, 1)), 2, 3)),
                         scale_of(u, q));
}

// ---- Attention ----------------------------------------------------------------------------------

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { SCORES, CAPPED, MASKED, WEIGHTS, STAGES }; // in the order of qk_matmul_output_mode

// The steps of what nn_attention computes, for operands that it accepts. The rewrite that turns
// them back into that op takes the mask apart, and finds repeated keys.
static void spell_out(const use *u, nn_tensor q, nn_tensor k, const nn_attention_options *o,
                      nn_tensor *stages)
{
    nn_tensor scores = stages[SCORES] = scores_of(u, q, k);
    if (o->soft_cap > 0)
        scores = nn_mul_scalar(nn_tanh(nn_div_scalar(scores, o->soft_cap)), o->soft_cap);
    stages[CAPPED] = scores;
    nn_tensor hidden = number_like(scores, -INFINITY);
    nn_tensor zero = number_like(scores, 0);
    if (o->mask.context)
        scores = nn_add(scores, nn_dtype_of(o->mask) == NN_BOOL ? nn_where(o->mask, zero, hidden)
                                                                : o->mask);
    if (o->causal) {
        nn_tensor all = nn_ones(q.context, NN_BOOL, NN_SHAPE(nn_size(q, 2), nn_size(k, 2)));
        scores = nn_where(nn_tril(all, o->causal_offset), scores, hidden);
    }
    stages[MASKED] = scores;
    nn_tensor weights = nn_softmax(scores, 3);
    stages[WEIGHTS] = nn_where(nn_isnan(weights), zero, weights);
}

static bool has_window(const use *u)
{
    return integer_attribute(u, "left_window_size", -1) >= 0 ||
           integer_attribute(u, "right_window_size", -1) >= 0;
}

// Adds the window, causality and padding to the mask. In a cache that is kept outside, each sample
// has its own number of keys, and its queries are the last of those.
static void hide_by_place(const use *u, int64_t queries, int64_t keys, nn_attention_options *o)
{
    nn_context *nn = u->nn;
    int64_t left = integer_attribute(u, "left_window_size", -1);
    int64_t right = o->causal ? 0 : integer_attribute(u, "right_window_size", -1);
    nn_tensor places = counting(nn, keys);
    nn_tensor own =
        nn_add(with_trailing_ones(counting(nn, queries), 1), nn_integer(nn, o->causal_offset));
    nn_tensor seen = nn_ones(nn, NN_BOOL, NN_SCALAR_SHAPE);
    if (has_input(u, KEY_COUNTS)) {
        nn_tensor ends = with_trailing_ones(operand(u, KEY_COUNTS), 3);
        own = nn_add(own, nn_sub(ends, nn_integer(nn, queries)));
        seen = nn_less(places, ends);
    }
    if (left >= 0)
        seen = nn_and(seen, nn_less_equal(nn_sub(own, places),
                                          nn_integer(nn, clamp_integer(left, 0, INT32_MAX))));
    if (right >= 0)
        seen = nn_and(seen, nn_less_equal(nn_sub(places, own),
                                          nn_integer(nn, clamp_integer(right, 0, INT32_MAX))));
    o->causal = false;
    if (!o->mask.context)
        o->mask = seen;
    else if (nn_dtype_of(o->mask) == NN_BOOL)
        o->mask = nn_and(seen, o->mask);
    else
        o->mask = nn_where(seen, o->mask, number_like(o->mask, -INFINITY));
}

static nn_attention_options attention_options(const use *u, int64_t queries, int64_t keys)
{
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.scale = real_attribute(u, "scale", NAN);
    options.soft_cap = fmax(real_attribute(u, "softcap", 0), 0);
    options.causal = integer_attribute(u, "is_causal", 0);
    options.causal_offset = has_input(u, PAST_KEY) ? nn_size(operand(u, PAST_KEY), 2) : 0;
    options.mask = operand(u, MASK);
    int64_t hidden = input_shape(u, MASK).rank > 0 ? keys - nn_size(options.mask, -1) : 0;
    if (u->model->opset >= 24 && hidden > 0) // keys past the mask's end; before, it broadcast
        options.mask = nn_pad(options.mask, -1, 0, hidden, NN_PAD_CONSTANT,
                              nn_dtype_of(options.mask) == NN_BOOL ? 0 : -INFINITY);
    if (has_input(u, KEY_COUNTS) || has_window(u))
        hide_by_place(u, queries, keys, &options);
    return options;
}

static nn_tensor attention(const use *u)
{
    nn_tensor cached[2];
    for (int32_t i = 0; i < 2; i++) {
        cached[i] = with_heads(u, operand(u, KEY + i), "kv_num_heads");
        if (has_input(u, PAST_KEY + i))
            cached[i] = nn_concat((nn_tensor[]){operand(u, PAST_KEY + i), cached[i]}, 2, 2);
        set_output(u, 1 + i, cached[i]);
    }
    nn_tensor q = with_heads(u, operand(u, QUERY), "q_num_heads");
    nn_attention_options options = attention_options(u, nn_size(q, 2), nn_size(cached[0], 2));
    nn_tensor y = nn_attention(q, cached[0], cached[1], &options);
    int64_t shown = integer_attribute(u, "qk_matmul_output_mode", SCORES);
    if (shown < 0 || shown >= STAGES)
        return unsupported(u, "qk_matmul_output_mode %" PRId64 " is not supported", shown);
    if ((has_input(u, MASK) || has_output(u, 3)) && !nn_failed(u->nn)) {
        nn_tensor stages[STAGES];
        spell_out(u, q, cached[0], &options, stages);
        set_output(u, 3, nn_cast(stages[shown], nn_dtype_of(q)));
        y = nn_matmul(nn_cast(stages[WEIGHTS], nn_dtype_of(cached[1])),
                      for_each_head(cached[1], nn_size(q, 1)));
    }
    return with_heads_like(y, operand(u, QUERY));
}

// x, or what the graph of this name makes of it.
static nn_tensor modified(const use *u, const char *name, nn_tensor x)
{
    value result = {.tensor = x};
    const body *change = has_attribute(u, name) ? body_named(u, name, 1, 1) : NULL;
    if (change)
        run_body(u, change, &(value){.tensor = x}, &result);
    return tensor_of(u, result);
}

static nn_tensor flex_attention(const use *u)
{
    nn_tensor q = operand(u, QUERY);
    nn_tensor k = operand(u, KEY);
    nn_tensor v = operand(u, VALUE);
    if (nn_rank(q) != 4 || nn_rank(k) != 4 || nn_rank(v) != 4)
        return malformed(u, "the queries, keys and values must have 4 axes");
    nn_attention_options options;
    nn_attention_options_init(&options, sizeof options);
    options.scale = scale_of(u, q);
    nn_tensor y = nn_attention(q, k, v, &options);
    if (u->step->body_count == 0 || nn_failed(u->nn))
        return y;
    nn_dtype dtype = dtype_attribute(u, "softmax_precision", nn_dtype_of(at_least_f32(q)));
    nn_tensor scores = nn_cast(scores_of(u, at_least_f32(q), at_least_f32(k)), dtype);
    nn_tensor weights = modified(u, "prob_mod", nn_softmax(modified(u, "score_mod", scores), 3));
    return nn_cast(nn_matmul(weights, nn_cast(for_each_head(v, nn_size(q, 1)), dtype)),
                   nn_dtype_of(y));
}

// ---- Linear attention ---------------------------------------------------------------------------

enum { PAST_STATE = 3, DECAY, RATE };

typedef struct linear_rule {
    bool decays;
    bool corrects;
} linear_rule;

// The state is [B, Hk, Dk, Dv]. A token's queries are [B, Hk, queries of a head, Dk], its key and
// decay are columns, and its value is a row.
static void remember_token(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const linear_rule *rule = user;
    nn_tensor state = inputs[0];
    const nn_tensor *token = inputs + 1;
    const nn_tensor *gates = token + VALUE + 1;
    nn_tensor news = token[VALUE];
    if (rule->decays)
        state = nn_mul(state, nn_exp(*gates++));
    if (rule->corrects)
        news = nn_mul(*gates, nn_sub(news, nn_sum(nn_mul(token[KEY], state), NN_AXES(2), true)));
    outputs[0] = nn_add(state, nn_mul(token[KEY], news));
    outputs[1] = nn_matmul(token[QUERY], outputs[0]);
}

// An input [B, T, n] as [T, B, heads, rows, columns], where one of the last two is -1.
static nn_tensor by_token(const use *u, int32_t index, int64_t heads, int64_t rows, int64_t columns)
{
    nn_tensor x = operand(u, index);
    if (input_shape(u, index).rank != 3)
        return malformed(u, "input %d must be given, with 3 axes", index);
    return nn_reshape(nn_transpose(at_least_f32(x), 0, 1),
                      NN_SHAPE(nn_size(x, 1), nn_size(x, 0), heads, rows, columns));
}

static nn_tensor linear_attention(const use *u)
{
    enum { GATED_DELTA, GATED, DELTA };
    int32_t kind = CHOICE(u, "update_rule", "gated_delta", "gated", "delta", "linear");
    linear_rule rule = {kind <= GATED, kind == GATED_DELTA || kind == DELTA};
    int64_t heads = size_attribute(u, "kv_num_heads");
    int64_t query_heads = size_attribute(u, "q_num_heads");
    if (query_heads % heads != 0)
        return malformed(u, "q_num_heads must be a multiple of kv_num_heads");
    nn_tensor inputs[6] = {[1 + QUERY] = by_token(u, QUERY, heads, query_heads / heads, -1),
                           [1 + KEY] = by_token(u, KEY, heads, -1, 1),
                           [1 + VALUE] = by_token(u, VALUE, heads, 1, -1)};
    int32_t count = 3;
    if (rule.decays)
        inputs[++count] = by_token(u, DECAY, heads, -1, 1);
    if (rule.corrects)
        inputs[++count] = by_token(u, RATE, -1, 1, 1);
    nn_tensor k = inputs[1 + KEY];
    nn_shape shape = NN_SHAPE(nn_size(k, 1), heads, nn_size(k, 3), nn_size(inputs[1 + VALUE], 4));
    inputs[0] = has_input(u, PAST_STATE) ? nn_cast(operand(u, PAST_STATE), nn_dtype_of(k))
                                         : nn_zeros(u->nn, nn_dtype_of(k), shape);
    nn_tensor outputs[2] = {0};
    nn_loop_description tokens = {.size = sizeof tokens,
                                  .state_count = 1,
                                  .input_count = count,
                                  .output_count = 1,
                                  .checkpoint = true};
    nn_loop(u->nn, remember_token, &rule, &tokens, NN_NO_TENSOR, inputs, outputs);
    double scale = real_attribute(u, "scale", 0);
    nn_tensor y = nn_mul_scalar(nn_flatten(nn_transpose(outputs[1], 0, 1), 2, 4),
                                scale != 0 ? scale : 1 / sqrt(fmax((double)shape.sizes[2], 1)));
    nn_dtype dtype = nn_dtype_of(operand(u, QUERY));
    set_output(u, 1,
               nn_cast(outputs[0],
                       has_input(u, PAST_STATE) ? nn_dtype_of(operand(u, PAST_STATE)) : dtype));
    return nn_cast(y, dtype);
}

// ---- Before attention ---------------------------------------------------------------------------

// A depthwise convolution over the last tokens of the past, or zeros, and then the new ones.
static nn_tensor causal_convolution(const use *u)
{
    nn_tensor x = operand(u, 0);
    int64_t kept = nn_size(operand(u, 1), 2) - 1;
    if (nn_rank(x) != 3 || kept < 0 || (has_input(u, 3) && nn_size(operand(u, 3), 2) != kept))
        return malformed(u, "the input, the weight and the state do not fit together");
    nn_tensor all = has_input(u, 3) ? nn_concat((nn_tensor[]){operand(u, 3), x}, 2, 2)
                                    : nn_pad(x, 2, kept, 0, NN_PAD_CONSTANT, 0);
    set_output(u, 1, nn_slice(all, 2, nn_size(x, 2), INT64_MAX, 1));
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.groups = nn_size(x, 1);
    nn_tensor y = nn_conv1d(all, operand(u, 1), operand(u, 2), &options);
    return CHOICE(u, "activation", "none", "silu", "swish") ? nn_silu(y) : y;
}

static nn_tensor rotary_embedding(const use *u)
{
    nn_tensor x = with_heads(u, operand(u, 0), "num_heads");
    int64_t turned = integer_attribute(u, "rotary_embedding_dim", 0);
    turned = turned ? turned : nn_size(x, 3);
    if (turned < 0 || turned % 2 != 0 || turned > nn_size(x, 3))
        return malformed(u, "cannot turn %" PRId64 " elements of %s in pairs", turned,
                         shape_text(nn_shape_of(x)).text);
    nn_tensor tables[2];
    for (int32_t i = 0; i < 2; i++) {
        tables[i] =
            has_input(u, 3) ? nn_take(operand(u, 1 + i), 0, operand(u, 3)) : operand(u, 1 + i);
        tables[i] = nn_unsqueeze(nn_slice(tables[i], 2, 0, turned / 2, 1), 1);
    }
    bool interleaved = integer_attribute(u, "interleaved", 0);
    nn_tensor parts[] = {
        nn_rotate_pairs(nn_slice(x, 3, 0, turned, 1), tables[0], tables[1], interleaved),
        nn_slice(x, 3, turned, INT64_MAX, 1)};
    return with_heads_like(nn_concat(parts, 2, 3), operand(u, 0));
}

const onnx_operator attention_operators[] = {
    {"Attention", 3, 7, 4, attention,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
     "right_window_size scale softcap softmax_precision",
     .settings = FROM_INPUT(MASK)},
    {"CausalConvWithState", 2, 4, 2, causal_convolution, "activation", .settings = FROM_INPUT(3)},
    {"FlexAttention", 3, 3, 1, flex_attention, "scale softmax_precision",
     .bodies = "prob_mod score_mod", .domain = "ai.onnx.preview"},
    {"LinearAttention", 3, 6, 2, linear_attention,
     "chunk_size kv_num_heads q_num_heads scale update_rule", .settings = 1U << PAST_STATE},
    {"RotaryEmbedding", 3, 4, 1, rotary_embedding, "interleaved num_heads rotary_embedding_dim",
     .settings = FROM_INPUT(1)},
    {0},
};
