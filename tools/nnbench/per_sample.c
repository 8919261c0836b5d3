// A step on per-sample gradients, as in differentially private training: each sample's gradient is
// clipped to a norm of 1 before they are averaged.
#include "workloads.h"

typedef struct sample_job {
    const training *work;
    nn_tensor weights[MOST_TENSORS];
    int32_t weight_count;
} sample_job;

// Gives the sample's gradients, and then its loss.
static void differentiate_sample(void *user, const nn_tensor *sample, nn_tensor *outputs)
{
    const sample_job *job = user;
    nn_tensor batch[] = {nn_unsqueeze(sample[0], 0), nn_unsqueeze(sample[1], 0)};
    nn_tensor loss = job->work->loss(job->work->model, batch);
    nn_grads(loss, job->weights, job->weight_count, outputs);
    outputs[job->weight_count] = loss;
}

static void apply_clipped_mean(const sample_job *job, const nn_tensor *gradients)
{
    int64_t samples = nn_size(gradients[0], 0);
    nn_tensor squares = nn_scalar(gradients->context, 0);
    for (int32_t i = 0; i < job->weight_count; i++) {
        nn_axes own = {0};
        for (int32_t axis = 1; axis < nn_rank(gradients[i]); axis++)
            own.axes[own.count++] = axis;
        squares = nn_add(squares, nn_sum(nn_square(gradients[i]), own, false));
    }
    nn_tensor shares = nn_div_scalar(nn_clip_scalar(nn_rsqrt(squares), 0, 1), (double)samples);
    for (int32_t i = 0; i < job->weight_count; i++) {
        nn_tensor mean =
            nn_sum(nn_mul(nn_transpose(gradients[i], 0, -1), shares), NN_AXES(-1), true);
        nn_set_gradient(job->work->optimizer, job->weights[i],
                        nn_squeeze(nn_transpose(mean, 0, -1), NN_AXES(0)));
    }
    nn_apply_gradients(job->work->optimizer);
}

void step_per_sample(void *user, const nn_tensor *batch, nn_tensor *loss)
{
    const training *work = user;
    nn_state *parameters = nn_layer_parameters(work->model, NULL);
    sample_job job = {work, .weight_count = nn_state_count(parameters)};
    nn_tensor outputs[MOST_TENSORS + 1];
    if (job.weight_count > MOST_TENSORS) {
        nn_fail(batch->context, NN_ERROR_UNSUPPORTED, "the model has too many parameters");
        job.weight_count = 0;
    }
    for (int32_t i = 0; i < job.weight_count; i++)
        job.weights[i] = nn_state_variable(parameters, i);
    nn_vmap(differentiate_sample, &job, batch, 2, outputs, job.weight_count + 1);
    apply_clipped_mean(&job, outputs);
    nn_state_destroy(parameters);
    *loss = nn_mean(outputs[job.weight_count], NN_ALL_AXES, false);
}
