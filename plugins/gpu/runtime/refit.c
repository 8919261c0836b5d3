// A plan for other traits than the core sized its workspaces for.
#include "runtime/refit.h"

#include "runtime/queue.h"

#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 256

struct refitted_launch {
    nn_launch launch;
    nn_view workspace;
};

// Kernels ask a queue for nothing but its traits.
#define QUEUE_WITH(given) (&(nn_queue){.description.traits = *(given)})

int64_t gpu_workspace_bytes(const gpu_traits *traits, const nn_launch *launch)
{
    const nn_kernel *kernel = gpu_kernel_of(launch);
    return kernel->workspace ? kernel->workspace(QUEUE_WITH(traits), launch) : 0;
}

nn_status gpu_refit_plan(nn_queue *queue, const gpu_traits *traits, const nn_plan *plan,
                         gpu_refit *refit)
{
    refit->plan = *plan;
    refit->plan.slot_count++;
    refit->copies = calloc((size_t)plan->launch_count + 1, sizeof *refit->copies);
    refit->launches = calloc((size_t)plan->launch_count + 1, sizeof(nn_launch *));
    refit->buffers = calloc((size_t)refit->plan.slot_count, sizeof(nn_buffer *));
    refit->plan.launches = refit->launches;
    if (!refit->copies || !refit->launches || !refit->buffers)
        return gpu_out_of_memory(queue->host);

    int64_t total = 0;
    for (int32_t i = 0; i < plan->launch_count; i++) {
        const nn_launch *launch = refit->launches[i] = plan->launches[i];
        const nn_kernel *kernel = gpu_kernel_of(launch);
        if (kernel->supports && !kernel->supports(QUEUE_WITH(traits), launch))
            return gpu_fail(queue->host, NN_ERROR_UNSUPPORTED,
                            "the device has registers for only %d threads of a kernel, too few "
                            "for %s: turn the context's fast_kernels off",
                            traits->max_threads, kernel->name);
        int64_t bytes = gpu_workspace_bytes(traits, launch);
        if (bytes <= (launch->workspace ? launch->workspace->sizes[0] : 0))
            continue;
        struct refitted_launch *copy = &refit->copies[i];
        copy->workspace =
            (nn_view){sizeof(nn_view), plan->slot_count, NN_NONE, NN_U8, 1, total, {bytes}, {1}};
        copy->launch = *launch;
        copy->launch.workspace = &copy->workspace;
        refit->launches[i] = &copy->launch;
        total += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
    return total ? gpu_allocate(queue, total, &refit->buffers[plan->slot_count]) : NN_OK;
}

void gpu_refit_free(nn_queue *queue, gpu_refit *refit)
{
    if (refit->buffers && refit->buffers[refit->plan.slot_count - 1])
        api_release(queue->device, refit->buffers[refit->plan.slot_count - 1]);
    free(refit->copies);
    free(refit->launches);
    free(refit->buffers);
}

nn_buffer *const *gpu_refit_buffers(gpu_refit *refit, nn_buffer *const *buffers)
{
    memcpy(refit->buffers, buffers, ((size_t)refit->plan.slot_count - 1) * sizeof(nn_buffer *));
    return refit->buffers;
}
