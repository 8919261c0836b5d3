// Batches of encoded samples. While one chunk of batches is used, threads fill the other.
#include "fit/model/feed.h"
#include "base/resources.h"
#include "fit/data/token_samples.h"
#include "fit/model/encoder.h"

#include <nngrad/ops.h>

#include <pthread.h>
#include <stdlib.h>

// Starting a thread takes as long as encoding some 20,000 values.
enum { CHUNK_VALUES = 1 << 19, THREADED_VALUES = 1 << 15, MAX_WORKERS = 8 };

typedef struct chunk {
    int64_t *rows;
    size_t row_capacity;
    int64_t count;
    float *inputs;
    size_t input_capacity;
    float *targets;
    size_t target_capacity;
    bool *is_own; // by row: whether it is in this process's share
    size_t own_capacity;
} chunk;

typedef struct worker {
    const encoder *bound;
    chunk *target;
    int64_t first;
    int64_t end;
    double *raw;
    pthread_t thread;
    bool running;
    error_state failure;
} worker;

struct feed {
    const reporter *to;
    nn_group *group;
    encoder bound;
    row_walk rows; // those that no chunk has yet
    int64_t remaining;
    int64_t batch_size;
    chunk current;
    int64_t used; // of the current chunk
    chunk coming;
    int worker_count;
    worker workers[MAX_WORKERS];
};

// Decoding pictures can keep every core busy. Other data needs few, even beside a GPU.
static int choose_workers(const nn_dataset *data)
{
    int cores = usable_cores();
    int wanted = data->paths.count ? cores : (cores + 3) / 4;
    return wanted < MAX_WORKERS ? wanted : MAX_WORKERS;
}

feed *feed_create(nn_model *model, const nn_dataset *data, bool with_targets, nn_group *group)
{
    feed *batches = nn_failed(model->to.nn) ? NULL : allocate(&data->to, 1, sizeof *batches);
    if (!batches)
        return NULL;
    batches->to = &data->to;
    batches->group = group;
    batches->worker_count = choose_workers(data);
    encoder_bind(&model->form, data, with_targets, &batches->bound);
    for (int i = 0; i < batches->worker_count; i++)
        batches->workers[i].raw = allocate(
            &data->to, (size_t)(shape_elements(data->sample) + data->target_count), sizeof(double));
    if (!nn_failed(model->to.nn))
        return batches;
    feed_destroy(batches);
    return NULL;
}

static void *fill_part(void *argument)
{
    worker *self = argument;
    const encoder *bound = self->bound;
    reporter to = {.subject = bound->data->to.subject, .held = &self->failure};
    for (int64_t i = self->first; i < self->end; i++) {
        if (!self->target->is_own[i])
            continue;
        int64_t row = self->target->rows[i];
        if (!encode_sample(bound, &to, row, self->raw, self->target->inputs + i * bound->width))
            break;
        encode_target(bound, &to, row, self->raw, self->target->targets + i * bound->target_width);
    }
    return NULL;
}

static void mark_own_rows(const feed *batches, chunk *coming)
{
    for (int64_t start = 0, whole = 0; start < coming->count; start += whole) {
        whole = next_batch_size(coming->count - start, batches->batch_size);
        int64_t first = 0;
        int64_t own = nn_group_share(batches->group, whole, &first);
        for (int64_t i = 0; i < whole; i++)
            coming->is_own[start + i] = i >= first && i < first + own;
    }
}

static void launch_chunk(feed *batches)
{
    const encoder *bound = &batches->bound;
    chunk *coming = &batches->coming;
    int64_t size = batches->batch_size;
    int64_t most = size * (CHUNK_VALUES / bound->width / size + 1);
    int64_t count = next_batch_size(batches->remaining, most);
    coming->count = 0;
    if (!count || nn_failed(batches->to->nn) ||
        !RESERVE(batches->to, coming->rows, coming->row_capacity, count) ||
        !RESERVE(batches->to, coming->is_own, coming->own_capacity, count) ||
        !RESERVE(batches->to, coming->inputs, coming->input_capacity, count * bound->width) ||
        !RESERVE(batches->to, coming->targets, coming->target_capacity,
                 count * bound->target_width + 1))
        return;
    for (int64_t i = 0; i < count; i++)
        coming->rows[i] = next_row(&batches->rows);
    coming->count = count;
    mark_own_rows(batches, coming);
    batches->remaining -= count;
    bool threaded =
        count * bound->width >= THREADED_VALUES || (bound->data->paths.count && count > 1);
    for (int i = 0; i < batches->worker_count; i++) {
        worker *helper = &batches->workers[i];
        helper->bound = bound;
        helper->target = coming;
        helper->first = count * i / batches->worker_count;
        helper->end = count * (i + 1) / batches->worker_count;
        helper->running = threaded && pthread_create(&helper->thread, NULL, fill_part, helper) == 0;
        if (!helper->running)
            fill_part(helper);
    }
}

static void await_chunk(feed *batches)
{
    for (int i = 0; i < batches->worker_count; i++) {
        worker *helper = &batches->workers[i];
        if (helper->running)
            pthread_join(helper->thread, NULL);
        helper->running = false;
        if (helper->failure.code != NN_OK)
            nn_fail(batches->to->nn, helper->failure.code, helper->failure.message);
    }
}

void feed_start(feed *batches, row_walk rows, int64_t count, int64_t batch_size)
{
    if (!batches)
        return;
    await_chunk(batches);
    batches->rows = rows;
    batches->remaining = count;
    batches->batch_size = batch_size < count || !count ? batch_size : count;
    batches->current.count = batches->used = 0;
    launch_chunk(batches);
}

bool feed_next(feed *batches, batch *next)
{
    if (!batches)
        return false;
    chunk *current = &batches->current;
    if (batches->used == current->count) {
        await_chunk(batches);
        chunk spent = *current;
        *current = batches->coming;
        batches->coming = spent;
        batches->used = 0;
        launch_chunk(batches);
    }
    int64_t used = batches->used;
    if (used == current->count || nn_failed(batches->to->nn))
        return false;
    int64_t whole = next_batch_size(current->count - used, batches->batch_size);
    int64_t first = 0;
    int64_t own = nn_group_share(batches->group, whole, &first);
    used += first;
    *next = (batch){.whole = whole,
                    .count = own,
                    .rows = current->rows + used,
                    .inputs = current->inputs + used * batches->bound.width,
                    .targets = current->targets + used * batches->bound.target_width};
    batches->used += whole;
    return true;
}

nn_tensor feed_inputs(const feed *batches, const batch *next)
{
    const recipe *form = batches->bound.form;
    nn_tensor x = nn_from_f32(batches->to->nn, next->inputs, recipe_batch_shape(form, next->count));
    return form->tokens
               ? nn_slice(x, 2, 0, needed_length(next->inputs, next->count, form->tokens), 1)
               : x;
}

nn_tensor feed_targets(const feed *batches, const batch *next)
{
    return nn_from_f32(batches->to->nn, next->targets,
                       NN_SHAPE(next->count, batches->bound.target_width));
}

static void free_chunk(chunk *spent)
{
    free(spent->rows);
    free(spent->inputs);
    free(spent->targets);
    free(spent->is_own);
}

void feed_destroy(feed *batches)
{
    if (!batches)
        return;
    await_chunk(batches);
    for (int i = 0; i < batches->worker_count; i++)
        free(batches->workers[i].raw);
    free_chunk(&batches->current);
    free_chunk(&batches->coming);
    encoder_free(&batches->bound);
    free(batches);
}

// ---- Evaluation ---------------------------------------------------------------------------------

// Large enough to keep a device busy, and no larger than a usual training batch of such samples.
static int64_t evaluation_batch(int64_t width)
{
    enum { SMALLEST = 8, LARGEST = 1024, VALUES = 1 << 17 };
    int64_t size = LARGEST;
    while (size > SMALLEST && size * width > VALUES)
        size /= 2;
    return size;
}

// `most` is the number of samples that fit in one pass, as far as is known.
static bool compute_outputs(nn_model *model, const feed *batches, const batch *next, int64_t *most,
                            float *outputs)
{
    int64_t width = recipe_output_count(&model->form);
    for (int64_t first = 0; first < next->count && !nn_failed(model->to.nn);) {
        batch part = {.count = next->count - first < *most ? next->count - first : *most,
                      .inputs = next->inputs + first * batches->bound.width};
        nn_scope scope = nn_scope_begin(model->to.nn);
        nn_to_f32(model_outputs(model, feed_inputs(batches, &part)), outputs + first * width,
                  part.count * width);
        nn_scope_end(scope);
        if (!try_fewer(model, part.count, most))
            first += part.count;
    }
    return !nn_failed(model->to.nn);
}

void run_forward(nn_model *model, row_walk rows, int64_t count, bool with_targets,
                 output_function take, void *user)
{
    feed *batches = feed_create(model, rows.data, with_targets, NULL);
    if (!batches)
        return;
    int64_t size = evaluation_batch(batches->bound.width);
    int64_t width = recipe_output_count(&model->form);
    float *outputs = allocate(&model->to, (size_t)(size < count ? size + 1 : count),
                              (size_t)width * sizeof(float));
    nn_set_training(model->network, false);
    feed_start(batches, rows, count, size);
    int64_t most = INT64_MAX;
    for (batch next; feed_next(batches, &next);)
        if (compute_outputs(model, batches, &next, &most, outputs))
            take(user, &next, outputs);
    free(outputs);
    feed_destroy(batches);
}
