// Preparing and running plans. The first jobs of a stage's launches form one wave, their second
// jobs the next, and so on. The threads meet once a wave, and a light wave never leaves the caller.
#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    // In cycles. Handing work to another core, and fetching its results, costs a few thousand.
    LEAST_TASK = 5 * 1000,
    LEAST_SPARE_TASK = 15 * 1000, // for tasks beyond one a thread, which only even out the load
    MOST_TASK = 50 * 1000 * 1000, // so that an interrupt is seen soon
    TASKS_PER_THREAD = 8,
    CHUNK_BYTES = 16 << 10
};

typedef struct job {
    task_function *function;
    const void *state;
    int64_t tasks;
    double cost;
    const nn_launch *launch;
    int32_t launch_number;
    int32_t phase; // among the launch's jobs
    bool keeps_subnormals;
    struct job *next;
} job;

typedef struct item {
    const job *job;
    int64_t index;
} item;

typedef struct wave {
    int32_t count;
    item *items;
    int32_t *bounds;    // each thread's share of the items; NULL if the caller runs them all
    bool may_not_start; // if interrupted
    bool may_stop;
    struct wave *next;
} wave;

typedef struct chunk {
    struct chunk *next;
    int64_t used, capacity;
    _Alignas(16) char bytes[];
} chunk;

struct nn_prepared {
    const nn_plan *plan;
    chunk *memory;
    job *jobs, *last_job;
    wave *waves, *last_wave;
    int64_t scratch_bytes;
};

// ---- What kernels plan with ---------------------------------------------------------------------

void *plan_memory(builder *builder, int64_t bytes)
{
    bytes = round_up(bytes, 16);
    chunk *current = builder->prepared->memory;
    if (!current || current->used + bytes > current->capacity) {
        int64_t capacity = max(bytes, CHUNK_BYTES);
        chunk *fresh = malloc(sizeof(chunk) + (size_t)capacity);
        if (!fresh)
            longjmp(builder->no_memory, 1);
        *fresh = (chunk){current, 0, capacity};
        builder->prepared->memory = current = fresh;
    }
    current->used += bytes;
    return memset(current->bytes + current->used - bytes, 0, (size_t)bytes);
}

static bool computes_in_f64(const nn_program *program)
{
    for (int32_t i = 0; program && i < program->instruction_count; i++)
        if (program->instructions[i]->type == NN_F64)
            return true;
    return false;
}

static bool uses_f64(const nn_launch *launch)
{
    for (int32_t i = 0; i < launch->input_count; i++)
        if (launch->inputs[i]->dtype == NN_F64)
            return true;
    return computes_in_f64(launch->body) || computes_in_f64(launch->epilogue);
}

void add_job(builder *builder, task_function *function, const void *state, int64_t tasks,
             double cost, int64_t scratch_bytes)
{
    nn_prepared *prepared = builder->prepared;
    job *last = prepared->last_job;
    job *added = plan_memory(builder, sizeof *added);
    int32_t phase = last && last->launch_number == builder->launch_number ? last->phase + 1 : 0;
    *added = (job){function,
                   state,
                   tasks,
                   cost,
                   builder->launch,
                   builder->launch_number,
                   phase,
                   uses_f64(builder->launch),
                   NULL};
    *(last ? &last->next : &prepared->jobs) = added;
    prepared->last_job = added;
    prepared->scratch_bytes = max(prepared->scratch_bytes, scratch_bytes);
}

int64_t count_tasks(const builder *builder, double cost, int64_t most)
{
    int64_t threads = builder->threads;
    int64_t tasks = min((int64_t)(cost / LEAST_TASK), threads);
    if (threads > 1 && tasks == threads)
        tasks *= clamp((int64_t)(cost / LEAST_SPARE_TASK) / threads, 1, TASKS_PER_THREAD);
    return clamp(max(tasks, (int64_t)(cost / MOST_TASK)), 1, max(most, 1));
}

int64_t reserve(int64_t *total, int64_t bytes)
{
    int64_t offset = *total;
    *total += round_up(bytes, CACHE_LINE);
    return offset;
}

void record_fault(const task *task, int64_t index, int64_t bound)
{
    if (!atomic_exchange(&task->queue->faulted, true))
        task->queue->fault = (nn_fault){sizeof(nn_fault), true, task->launch->tag, index, bound};
}

// ---- Preparing ----------------------------------------------------------------------------------

// The tasks of a job that a thread starts on. A job with fewer tasks than threads goes to those
// from *turn on, so that many small jobs spread out.
static span share_of(const job *job, int64_t thread, int64_t threads, int64_t *turn)
{
    if (job->tasks >= threads)
        return part_of(job->tasks, thread, threads, 1);
    int64_t index = (thread + threads - *turn) % threads;
    *turn = (*turn + job->tasks) % threads;
    return (span){index, index < job->tasks};
}

// Makes a wave of the jobs from `first` on that are in this phase. Returns false if there is none.
static bool add_wave(builder *builder, const job *first, int32_t phase)
{
    int64_t count = 0;
    double cost = 0;
    for (const job *job = first; job; job = job->next) {
        count += job->phase == phase ? job->tasks : 0;
        cost += job->phase == phase ? job->cost : 0;
    }
    if (count == 0)
        return false;
    nn_prepared *prepared = builder->prepared;
    wave *added = plan_memory(builder, sizeof *added);
    *(prepared->last_wave ? &prepared->last_wave->next : &prepared->waves) = added;
    prepared->last_wave = added;
    added->may_stop = first->launch_number < prepared->plan->first_commit;
    added->may_not_start =
        added->may_stop || (first->launch_number == prepared->plan->first_commit && phase == 0);
    added->items = plan_memory(builder, count * (int64_t)sizeof(item));

    int64_t threads = count_tasks(builder, cost, count) > 1 ? builder->threads : 1;
    if (threads > 1)
        added->bounds = plan_memory(builder, (threads + 1) * (int64_t)sizeof(int32_t));
    for (int64_t thread = 0; thread < threads; thread++) {
        int64_t turn = 0;
        for (const job *job = first; job; job = job->next) {
            span share = job->phase == phase ? share_of(job, thread, threads, &turn) : (span){0};
            for (int64_t i = 0; i < share.count; i++)
                added->items[added->count++] = (item){job, share.first + i};
        }
        if (threads > 1)
            added->bounds[thread + 1] = added->count;
    }
    return true;
}

static void plan_launch(builder *builder, const nn_launch *launch)
{
    builder->launch = launch;
    builder->workspace = 0;
    nn_dtype dtype = launch->input_count > 0 ? launch->inputs[0]->dtype : NN_F32;
    routines_for(builder->queue, dtype)->planners[launch->kernel](builder);
}

static void plan_stages(builder *builder)
{
    nn_prepared *prepared = builder->prepared;
    const nn_plan *plan = prepared->plan;
    for (int32_t i = 0; i < plan->launch_count;) {
        const job *before = prepared->last_job;
        int32_t stage = plan->launches[i]->stage;
        do {
            builder->launch_number = i;
            const nn_view *granted = plan->launches[i]->workspace;
            const nn_view *sums = plan->launches[i]->sums;
            plan_launch(builder, plan->launches[i++]);
            if (sums) // its epilogue may have changed since they were counted
                prepared->last_job->tasks = min(prepared->last_job->tasks, sums->sizes[1]);
            if (builder->workspace > (granted ? count_elements(granted, 0, granted->rank) : 0))
                longjmp(builder->no_memory, 1);
        } while (i < plan->launch_count && plan->launches[i]->stage == stage &&
                 i != plan->first_commit);
        for (int32_t phase = 0; add_wave(builder, before ? before->next : prepared->jobs, phase);)
            phase++;
    }
}

// Plans all of prepared->plan, or else the one launch. Returns false if memory ran out.
static bool try_planning(builder *builder, const nn_launch *launch)
{
    if (setjmp(builder->no_memory))
        return false;
    if (launch)
        plan_launch(builder, launch);
    else
        plan_stages(builder);
    return true;
}

static bool plan_into(nn_prepared *prepared, nn_queue *queue, const nn_launch *launch,
                      int64_t *workspace)
{
    builder builder = {.queue = queue,
                       .threads = queue->place.threads,
                       .prepared = prepared,
                       .is_trial = launch != NULL};
    float_mode callers = enter_kernel_mode(false);
    bool planned = try_planning(&builder, launch);
    leave_kernel_mode(callers);
    *workspace = builder.workspace;
    return planned && !builder.is_unfit;
}

static void free_chunks(nn_prepared *prepared)
{
    for (chunk *next; prepared->memory; prepared->memory = next) {
        next = prepared->memory->next;
        free(prepared->memory);
    }
}

int64_t measure_workspace(nn_queue *queue, const nn_launch *launch)
{
    nn_prepared trial = {0};
    int64_t bytes;
    // There is no way to fail here. Preparing finds the workspace too small, and fails then.
    plan_into(&trial, queue, launch, &bytes);
    free_chunks(&trial);
    return bytes;
}

// Whether vectors along the last axis are well filled, and need no transposing.
static bool has_long_rows(const nn_program *program)
{
    int32_t last = program->domain.rank - 1;
    for (int32_t i = 0; i < program->view_count; i++)
        if (program->views[i]->slot != NN_NONE && llabs(program->views[i]->strides[last]) > 1)
            return false;
    return program->domain.sizes[last] >= GRAIN / 2;
}

// Each task of the last job has at least one, and more where rounding errors would build up.
int64_t count_sums(nn_queue *queue, const nn_launch *launch)
{
    enum { LEAST_ROWS = 8, MOST_ROWS = 1024 }; // for each partial sum
    const nn_program *program = launch->body ? launch->body : launch->epilogue;
    if (!has_long_rows(program))
        return 0;
    nn_prepared trial = {0};
    int64_t bytes;
    int64_t tasks = plan_into(&trial, queue, launch, &bytes) ? trial.last_job->tasks : 0;
    free_chunks(&trial);
    const nn_shape *domain = &program->domain;
    int64_t rows = 1;
    for (int32_t axis = 0; axis < domain->rank - 1; axis++)
        rows *= domain->sizes[axis];
    return tasks > 0 && rows >= tasks * LEAST_ROWS ? round_up(divide_up(rows, MOST_ROWS), tasks)
                                                   : 0;
}

static bool grow_scratch(nn_queue *queue, int64_t bytes)
{
    if (bytes <= queue->scratch_bytes)
        return true;
    enum { PAGE = 4096 }; // prefetchers stay within one
    bytes = round_up(bytes, PAGE);
    char *scratch = allocate_aligned(bytes * queue->place.threads);
    if (!scratch)
        return false;
    free(queue->scratch);
    queue->scratch = scratch;
    queue->scratch_bytes = bytes;
    for (int i = 0; i < queue->place.threads; i++)
        queue->threads[i].scratch = scratch + i * bytes;
    return true;
}

nn_status prepare_plan(nn_queue *queue, const nn_plan *plan, nn_prepared **result)
{
    nn_prepared *prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        return out_of_memory(queue->host);
    prepared->plan = plan;
    int64_t workspace;
    if (!plan_into(prepared, queue, NULL, &workspace) ||
        !grow_scratch(queue, max(prepared->scratch_bytes, 1))) {
        discard_plan(queue, prepared);
        return out_of_memory(queue->host);
    }
    *result = prepared;
    return NN_OK;
}

void discard_plan(nn_queue *queue, nn_prepared *prepared)
{
    (void)queue;
    free_chunks(prepared);
    free(prepared);
}

int64_t count_prepared_bytes(nn_queue *queue, const nn_prepared *prepared)
{
    (void)queue;
    int64_t bytes = sizeof *prepared;
    for (const chunk *each = prepared->memory; each; each = each->next)
        bytes += each->capacity;
    return bytes;
}

// ---- Running ------------------------------------------------------------------------------------

typedef struct progress {
    nn_queue *queue;
    const nn_run *run;
    uint64_t run_number;
    const wave *wave;
    const job *job; // when jobs are timed one by one
    atomic_bool stopped;
} progress;

static void run_task(const progress *progress, const job *job, int64_t index, int thread)
{
    thread_state *state = &progress->queue->threads[thread];
    bool resumed = state->last_job == job && state->last_run == progress->run_number;
    state->last_job = job;
    state->last_run = progress->run_number;
    if (job->keeps_subnormals)
        enter_kernel_mode(false);
    job->function(job->state, &(task){index, job->tasks, state->scratch, resumed, progress->queue,
                                      job->launch, progress->run});
    if (job->keeps_subnormals)
        enter_kernel_mode(true);
}

static bool should_stop(progress *progress)
{
    const nn_host *host = progress->queue->host;
    if (!host->interrupted(host->self))
        return false;
    atomic_store(&progress->stopped, true);
    return true;
}

static void run_item(void *argument, int32_t number, int thread)
{
    progress *progress = argument;
    const item *item = &progress->wave->items[number];
    if (!(progress->wave->may_stop && should_stop(progress)))
        run_task(progress, item->job, item->index, thread);
}

static void run_waves(progress *progress, const nn_prepared *prepared)
{
    for (const wave *wave = prepared->waves; wave && !progress->stopped; wave = wave->next) {
        if (wave->may_not_start && !wave->may_stop && should_stop(progress))
            return;
        progress->wave = wave;
        if (wave->bounds)
            pool_run(progress->queue->pool, run_item, progress, wave->count, wave->bounds);
        else
            for (int32_t i = 0; i < wave->count; i++)
                run_item(progress, i, 0);
    }
}

static void run_timed_task(void *argument, int32_t index, int thread)
{
    const progress *progress = argument;
    run_task(progress, progress->job, index, thread);
}

static void time_jobs(progress *progress, const nn_prepared *prepared)
{
    double *seconds = progress->run->seconds;
    memset(seconds, 0, (size_t)prepared->plan->launch_count * sizeof *seconds);
    for (const job *job = prepared->jobs; job; job = job->next) {
        if (job->launch_number <= prepared->plan->first_commit && job->phase == 0 &&
            should_stop(progress))
            return;
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        progress->job = job;
        if (job->tasks > 1)
            pool_run(progress->queue->pool, run_timed_task, progress, (int32_t)job->tasks, NULL);
        else
            run_task(progress, job, 0, 0);
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[job->launch_number] +=
            (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
    }
}

nn_status run_plan(nn_queue *queue, nn_prepared *prepared, const nn_run *run)
{
    progress progress = {.queue = queue, .run = run, .run_number = ++queue->runs};
    float_mode callers = enter_kernel_mode(true);
    if (run->seconds)
        time_jobs(&progress, prepared);
    else
        run_waves(&progress, prepared);
    leave_kernel_mode(callers);
    if (progress.stopped)
        return queue->host->fail(queue->host->self, NN_ERROR_INTERRUPTED, "interrupted");
    return NN_OK;
}
