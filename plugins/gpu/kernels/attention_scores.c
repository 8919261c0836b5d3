// What every implementation of attention shares; see attention.h.
#include "kernels/attention.h"
#include "kernels/rows.h"

#include <math.h>

gpu_attention gpu_attention_of(const nn_launch *launch)
{
    int64_t features = launch->attributes[NN_ATTENTION_FEATURES].integer;
    bool backward = launch->output_count > 2;
    const nn_view *const *next = launch->inputs;
    gpu_attention work = {.launch = launch,
                          .causal = launch->attributes[NN_ATTENTION_CAUSAL].integer,
                          .windowed = features & NN_ATTENTION_WINDOWED,
                          .capped = features & NN_ATTENTION_CAPPED};
    work.dy = backward ? *next++ : NULL;
    work.q = *next++;
    work.k = *next++;
    work.v = *next++;
    work.y = backward ? *next++ : launch->outputs[0];
    work.logsumexp = backward ? *next++ : launch->outputs[1];
    work.mask = features & NN_ATTENTION_MASKED ? *next++ : NULL;
    work.bias = features & NN_ATTENTION_BIASED ? *next++ : NULL;
    work.spans = features & NN_ATTENTION_PACKED ? *next++ : NULL;
    work.stream = features & NN_ATTENTION_DROPPED ? *next : NULL;
    if (backward) {
        work.dq = launch->outputs[0];
        work.dk = launch->outputs[1];
        work.dv = launch->outputs[2];
        work.ds = launch->output_count > 3 ? launch->outputs[3] : NULL;
    }
    return work;
}

// ---- Scores -------------------------------------------------------------------------------------

// Defines $load_NAME, $locate_NAME(batch, head, query) and $stride_NAME. An address does not depend
// on an axis of size 1, so the compiler sees which loads are the same.
static gpu_item add_term(gpu_builder *builder, const char *name, const nn_view *term)
{
    if (!term)
        return (gpu_item){0};
    int64_t stride = term->sizes[3] > 1 ? term->strides[3] : 0;
    gpu_operand(builder, name, term, GPU_LOAD);
    gpu_address(builder, gpu_format("locate_%s", name).text, term,
                (gpu_indexing){3, {NN_AXES(0), NN_AXES(1), NN_AXES(2)}});
    (stride == 1 ? gpu_constant : gpu_argument)(builder, gpu_format("stride_%s", name).text,
                                                stride);
    return (gpu_item){.name = name};
}

static void define_sight(gpu_builder *builder, const gpu_attention *work)
{
    gpu_constant(builder, "CAUSAL", work->causal);
    gpu_constant(builder, "WINDOWED", work->windowed);
    gpu_constant(builder, "PACKED", work->spans != NULL);
    if (work->causal)
        gpu_attribute(builder, "diagonal", NN_ATTENTION_DIAGONAL, NN_I32);
    if (work->windowed)
        gpu_attribute(builder, "first_diagonal", NN_ATTENTION_FIRST_DIAGONAL, NN_I32);
    if (work->spans) {
        gpu_operand(builder, "spans", work->spans, GPU_LOAD);
        gpu_address(builder, "locate_spans", work->spans,
                    (gpu_indexing){3, {NN_AXES(0), NN_AXES(1), NN_AXES(2)}});
    }
}

static void define_dropout(gpu_builder *builder, const gpu_attention *work)
{
    gpu_constant(builder, "DROPPED", work->stream != NULL);
    if (!work->stream)
        return;
    gpu_operand(builder, "stream", work->stream, GPU_LOAD);
    gpu_argument(builder, "stream_stride", work->stream->strides[0]);
    gpu_constant(builder, "RAGGED", work->k->sizes[GPU_TIME] % 4 != 0);
    gpu_attribute(builder, "dropout", NN_ATTENTION_DROPOUT, NN_F32);
    gpu_attribute(builder, "kept_scale", NN_ATTENTION_KEPT_SCALE, NN_F32);
}

void gpu_use_scores(gpu_builder *builder, const gpu_attention *work)
{
    enum { LARGEST_TILE = 1024 };
    const int64_t *q = work->q->sizes;
    const int64_t *k = work->k->sizes;
    gpu_check_size(builder, q[GPU_TIME] + k[GPU_TIME] + LARGEST_TILE);
    gpu_argument(builder, "queries", q[GPU_TIME]);
    gpu_argument(builder, "keys", k[GPU_TIME]);
    gpu_argument(builder, "heads", q[GPU_HEAD]);
    gpu_divisor_setting(builder, "sharing", q[GPU_HEAD] / k[GPU_HEAD]);
    gpu_attribute(builder, "scale", NN_ATTENTION_SCALE, NN_F32);
    bool is_unguarded =
        work->launch->attributes[NN_ATTENTION_FEATURES].integer & NN_ATTENTION_UNGUARDED;
    gpu_real_argument(builder, "when_blind", is_unguarded ? NAN : 0);
    gpu_constant(builder, "MASKED", work->mask || work->bias);
    gpu_constant(builder, "CAPPED", work->capped);
    gpu_constant(builder, "NARROW", work->q->dtype != NN_F32);
    if (work->capped)
        gpu_attribute(builder, "cap", NN_ATTENTION_CAP, NN_F32);
    define_sight(builder, work);
    define_dropout(builder, work);
    gpu_item terms[2];
    terms[0] = add_term(builder, "bias", work->bias);
    terms[1] = add_term(builder, "mask", work->mask);
    gpu_paste_each(builder, gpu_attention_scores_source, terms, 2);
}

// ---- Statistics ---------------------------------------------------------------------------------

// Room for delta, and then for the shares.
int64_t gpu_attention_statistics_bytes(const gpu_attention *work)
{
    return 2 * gpu_element_count(work->logsumexp) * (int64_t)sizeof(float);
}

static nn_view statistics_of(const gpu_attention *work)
{
    return gpu_scratch(work->launch, NN_F32, 0, 2 * gpu_element_count(work->logsumexp));
}

static void add_delta(gpu_builder *builder, const gpu_attention *work)
{
    gpu_indexing by_query = {1, {NN_AXES(GPU_BATCH, GPU_HEAD, GPU_TIME)}};
    nn_view delta = gpu_scratch(work->launch, NN_F32, 0, gpu_element_count(work->logsumexp));
    gpu_row_operand(builder, "dy", work->dy, GPU_LOAD);
    gpu_row_operand(builder, "y", work->y, GPU_LOAD);
    gpu_operand(builder, "delta", &delta, GPU_STORE);
    gpu_address(builder, "locate_dy", work->dy, by_query);
    gpu_address(builder, "locate_y", work->y, by_query);
    int64_t groups = gpu_use_rows(builder, work->y);
    gpu_paste(builder, gpu_attention_scores_delta_source);
    gpu_finish_part(builder, "attention_grad", groups, 2 * (double)gpu_element_count(work->y));
}

static void add_shares(gpu_builder *builder, const gpu_attention *work)
{
    int64_t rows = gpu_element_count(work->logsumexp);
    int64_t threads = gpu_usual_threads(gpu_traits_of(builder));
    nn_view shares = gpu_scratch(work->launch, NN_F32, rows * (int64_t)sizeof(float), rows);
    gpu_operand(builder, "logsumexp", work->logsumexp, GPU_LOAD);
    gpu_operand(builder, "share", &shares, GPU_STORE);
    gpu_use_scores(builder, work);
    gpu_argument(builder, "rows", rows);
    gpu_paste(builder, gpu_attention_scores_share_source);
    gpu_finish_part(builder, "attention_grad", gpu_divide_up(rows, threads), (double)rows);
}

void gpu_add_attention_statistics(gpu_builder *builder, const gpu_attention *work)
{
    add_delta(builder, work);
    if (work->mask || work->bias)
        add_shares(builder, work);
}

void gpu_use_attention_statistics(gpu_builder *builder, const gpu_attention *work)
{
    nn_view statistics = statistics_of(work);
    gpu_operand(builder, "logsumexp", work->logsumexp, GPU_LOAD);
    gpu_operand(builder, "statistics", &statistics, GPU_LOAD);
    if (work->mask || work->bias)
        gpu_argument(builder, "first_share", gpu_element_count(work->logsumexp));
    gpu_paste(builder, gpu_attention_scores_statistics_source);
}
