// What every implementation of attention shares: a launch's description, the functions that turn
// products into scores, and the pass before the gradient.
#ifndef GPU_KERNELS_ATTENTION_H
#define GPU_KERNELS_ATTENTION_H

#include "kernels/kernels.h"

enum { GPU_BATCH, GPU_TIME, GPU_HEAD, GPU_DEPTH }; // the axes of q, k, v, y and their gradients

// A launch of attention or attention_grad, as plugin.h describes it. What it lacks is NULL.
typedef struct gpu_attention {
    const nn_launch *launch;
    const nn_view *q, *k, *v, *y, *logsumexp;
    const nn_view *mask, *bias, *spans, *stream; // a stream means dropout
    const nn_view *dy, *dq, *dk, *dv;
    const nn_view *ds; // the side of the queries fills it
    bool causal;
    bool windowed;
    bool capped;
} gpu_attention;

gpu_attention gpu_attention_of(const nn_launch *launch);

// What one part computes. dq sums over keys, and dk and dv over queries, so the gradient has two.
typedef enum gpu_attention_side {
    GPU_ATTENTION_FORWARD, // y and the logsumexp
    GPU_ATTENTION_QUERIES, // dq, and ds
    GPU_ATTENTION_KEYS     // dk and dv
} gpu_attention_side;

// A plugin's own way to attention. It is offered each side of each launch that the shared kernels
// support, with an empty part. It finishes that part and returns true, or touches nothing.
typedef struct gpu_attention_engine {
    bool (*add)(gpu_builder *builder, const gpu_attention *work, gpu_attention_side side);
} gpu_attention_engine;

// Binds the optional inputs, and pastes attention_scores.kernel, which describes its functions. It
// defines $queries, $keys, $heads, the divisor $sharing = H / Hk, the float $scale, and the
// constants $MASKED (by a mask or a bias), $CAPPED and $DROPPED. The float $when_blind is the y of
// a query that sees no key.
void gpu_use_scores(gpu_builder *builder, const gpu_attention *work);

// For a side of the gradient, after gpu_use_scores. Binds the logsumexp and what the pass before
// has left in the workspace, and pastes the section `statistics` of the same file.
void gpu_use_attention_statistics(gpu_builder *builder, const gpu_attention *work);

// That pass, and the size of its workspace.
void gpu_add_attention_statistics(gpu_builder *builder, const gpu_attention *work);
int64_t gpu_attention_statistics_bytes(const gpu_attention *work);

#endif
