// Times the ways that the kernels offer, and remembers the winners on disk.
#include "codegen/builder.h"
#include "runtime/queue.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMINGS 4     // of each way, of which the best counts
#define MARGIN 0.98   // a way must beat the earlier guesses by more than noise
#define GRANULE 65536 // of stand-in buffers

// ---- The winners --------------------------------------------------------------------------------

static gpu_digest key_of(const nn_queue *queue)
{
    return gpu_digest_add(queue->library.identity, "winners", strlen("winners"));
}

void gpu_tuner_open(nn_queue *queue)
{
    const char *asked = getenv("NN_GPU_TUNE");
    gpu_tuner *tuner = &queue->tuner;
    tuner->searching = asked && strcmp(asked, "1") == 0;
    tuner->trial = NN_NONE;
    gpu_blob stored = gpu_cache_load(queue->host->cache_directory, key_of(queue));
    if (stored.size)
        text_append(&tuner->known, (const char *)stored.bytes, stored.size);
    free(stored.bytes);
    queue->description.traits.tuner = tuner;
}

void gpu_tuner_close(gpu_tuner *tuner)
{
    text_free(&tuner->known);
    text_free(&tuner->found);
}

static void store_winners(const nn_queue *queue)
{
    gpu_text all = {0};
    text_add(&all, "%s%s", text_string(&queue->tuner.known), text_string(&queue->tuner.found));
    if (!all.failed)
        gpu_cache_store(queue->host->cache_directory, key_of(queue),
                        (gpu_blob){(unsigned char *)all.bytes, all.length});
    text_free(&all);
}

// The winner's name, which a tab ends; or NULL.
static const char *winner_in(const gpu_text *winners, const gpu_phrase *problem)
{
    char start[sizeof problem->text + 2];
    int length = snprintf(start, sizeof start, "\n%s\t", problem->text);
    const char *line = strstr(text_string(winners), start);
    return line ? line + length : NULL;
}

bool gpu_is_tuned(const gpu_traits *traits)
{
    return traits->tuner && (traits->tuner->known.length || traits->tuner->searching);
}

int32_t gpu_choose(const gpu_traits *traits, const gpu_phrase *problem, const gpu_phrase *ways,
                   int32_t count)
{
    gpu_tuner *tuner = traits->tuner;
    if (tuner->trial != NN_NONE) {
        tuner->problem = *problem;
        tuner->way_count = count;
        memcpy(tuner->ways, ways, count * sizeof *ways);
        return tuner->trial;
    }
    const char *winner = winner_in(&tuner->known, problem);
    for (int32_t i = 0; winner && i < count; i++) {
        size_t length = strlen(ways[i].text);
        if (strncmp(winner, ways[i].text, length) == 0 && winner[length] == '\t')
            return i;
    }
    return 0;
}

// ---- Trials -------------------------------------------------------------------------------------

// A plan of one launch, which runs on stand-ins for the real buffers, whatever they hold. Its
// workspace has the slot after those of the real plan.
typedef struct bench {
    nn_queue *queue;
    nn_plan plan;
    nn_launch launch;
    const nn_launch *launches[1];
    nn_view workspace;
    nn_buffer **buffers;
    int64_t *sizes;
    nn_number *scalars;
} bench;

static void select_way(bench *self, int32_t way)
{
    self->queue->tuner.trial = way;
    self->workspace.sizes[0] = gpu_workspace_bytes(gpu_queue_traits(self->queue), &self->launch);
}

static nn_status cover(bench *self, const nn_view *const *views, int32_t count)
{
    nn_status status = NN_OK;
    for (int32_t i = 0; i < count && status == NN_OK; i++) {
        const nn_view *view = views[i];
        int64_t end = view->offset + 1;
        for (int32_t axis = 0; axis < view->rank; axis++)
            end += gpu_max((view->sizes[axis] - 1) * view->strides[axis], 0);
        int64_t bytes =
            gpu_min(gpu_divide_up(end * gpu_dtype_bytes(view->dtype), GRANULE) * GRANULE,
                    gpu_queue_traits(self->queue)->max_buffer_bytes);
        if (view->slot == NN_NONE || bytes <= self->sizes[view->slot])
            continue;
        nn_buffer **buffer = &self->buffers[view->slot];
        if (*buffer)
            api_release(self->queue->device, *buffer);
        *buffer = NULL;
        status = api_allocate(self->queue->device, bytes, buffer);
        self->sizes[view->slot] = bytes;
    }
    return status;
}

static nn_status cover_launch(bench *self)
{
    const nn_launch *launch = &self->launch;
    nn_status status = cover(self, launch->inputs, launch->input_count);
    if (status == NN_OK)
        status = cover(self, launch->outputs, launch->output_count);
    if (status == NN_OK && launch->body)
        status = cover(self, launch->body->views, launch->body->view_count);
    if (status == NN_OK && launch->epilogue)
        status = cover(self, launch->epilogue->views, launch->epilogue->view_count);
    if (status == NN_OK && launch->sums)
        status = cover(self, &launch->sums, 1);
    return status == NN_OK ? cover(self, &launch->workspace, 1) : status;
}

// The ways take turns, since a device's clock falls while it waits for the compiler.
static nn_status time_ways(bench *self, int32_t count, double *best)
{
    nn_prepared *prepared[GPU_MAX_WAYS] = {0};
    nn_status status = NN_OK;
    for (int32_t way = 0; way < count && status == NN_OK; way++) {
        select_way(self, way);
        status = cover_launch(self);
        if (status == NN_OK)
            status = gpu_prepare(self->queue, &self->plan, &prepared[way]);
    }
    for (int32_t turn = 0; turn < TIMINGS * count && status == NN_OK; turn++) {
        double seconds = 0;
        nn_run run = {sizeof run, self->buffers, self->scalars, &seconds};
        status = gpu_run(self->queue, prepared[turn % count], &run);
        best[turn % count] = turn < count ? seconds : fmin(best[turn % count], seconds);
    }
    for (int32_t way = 0; way < count && prepared[way]; way++)
        gpu_discard(self->queue, prepared[way]);
    return status;
}

// Builds the kernels of all ways at once, in parallel, and leaves them in the library.
static nn_status build_ways(bench *self, int32_t count)
{
    gpu_schedule schedules[GPU_MAX_WAYS] = {0};
    nn_queue *queue = self->queue;
    nn_status status = NN_OK;
    for (int32_t way = 0; way < count && status == NN_OK; way++) {
        select_way(self, way);
        status =
            gpu_schedule_build(queue->host, gpu_queue_traits(queue), &self->plan, &schedules[way]);
    }
    if (status == NN_OK)
        status = gpu_library_build(&queue->library, schedules, count);
    for (int32_t way = 0; way < count; way++)
        gpu_schedule_free(&schedules[way]);
    return status;
}

static nn_status search(bench *self, const nn_launch *launch)
{
    const nn_host *host = self->queue->host;
    gpu_tuner *tuner = &self->queue->tuner;
    self->launch = *launch;
    self->launch.workspace = &self->workspace;
    tuner->way_count = 0;
    select_way(self, 0);
    if (tuner->way_count < 2 || winner_in(&tuner->known, &tuner->problem) ||
        winner_in(&tuner->found, &tuner->problem))
        return NN_OK;

    double seconds[GPU_MAX_WAYS] = {0};
    nn_status status = build_ways(self, tuner->way_count);
    if (status == NN_OK)
        status = time_ways(self, tuner->way_count, seconds);
    int32_t winner = 0;
    for (int32_t way = 0; way < tuner->way_count && status == NN_OK; way++) {
        winner = seconds[way] < MARGIN * seconds[winner] ? way : winner;
        char message[3 * sizeof(gpu_phrase)];
        (void)snprintf(message, sizeof message, "tuning %s: %s: %.0f ns", tuner->problem.text,
                       tuner->ways[way].text, 1e9 * seconds[way]);
        host->log(host->self, NN_LOG_INFO, message);
    }
    if (status == NN_OK)
        text_add(&tuner->found, "\n%s\t%s\t", tuner->problem.text, tuner->ways[winner].text);
    return status;
}

nn_status gpu_tune(nn_queue *queue, const nn_plan *plan)
{
    size_t slots = (size_t)plan->slot_count + 1;
    bench self = {
        .queue = queue,
        .plan = *plan,
        .workspace = {sizeof(nn_view), plan->slot_count, NN_NONE, NN_U8, 1, .strides = {1}},
        .buffers = calloc(slots, sizeof(nn_buffer *)),
        .sizes = calloc(slots, sizeof(int64_t)),
        .scalars = calloc((size_t)plan->scalar_count + 1, sizeof(nn_number))};
    self.launches[0] = &self.launch;
    self.plan.launches = self.launches;
    self.plan.launch_count = self.plan.first_commit = 1;
    self.plan.slot_count++;

    size_t before = queue->tuner.found.length;
    bool allocated = self.buffers && self.sizes && self.scalars;
    nn_status status = allocated ? NN_OK : gpu_out_of_memory(queue->host);
    for (int32_t i = 0; allocated && i < plan->launch_count && status == NN_OK; i++)
        status = search(&self, plan->launches[i]);
    queue->tuner.trial = NN_NONE;
    if (queue->tuner.found.length > before)
        store_winners(queue);
    for (size_t slot = 0; self.buffers && slot < slots; slot++)
        if (self.buffers[slot])
            api_release(queue->device, self.buffers[slot]);
    free(self.buffers);
    free(self.sizes);
    free(self.scalars);
    return status;
}
