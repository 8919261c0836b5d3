// Builds a plan: runs the passes in order, and gives them memory.
#include "plan/planner.h"

#include <string.h>

// Beyond these, fusing saves nothing more, and the programs outgrow a processor's registers.
enum { MOST_VIEWS = 32, MOST_INSTRUCTIONS = 256 };

enum { LEAST_ALIGNMENT = 64 }; // a cache line, so that threads do not share one across buffers

enum { SCALAR_SEARCH_DEPTH = 16 };

void abandon(planner *p)
{
    longjmp(p->failure, 1);
}

buffer *buffer_create(planner *p, int64_t bytes)
{
    buffer *made = scratch(p, 1, sizeof *made);
    made->bytes = bytes;
    made->slot = made->writer = made->ready_stage = made->last_stage = NN_NONE;
    return made;
}

int32_t add_result(planner *p, buffer *memory)
{
    memory->slot = p->wanted->leaves.count + p->results.count;
    memory->is_needed = true;
    PUSH(p, p->results, memory);
    return p->results.count - 1;
}

int32_t add_run_scalar(planner *p, scalar_source source)
{
    int32_t count = p->scalars.count;
    for (int32_t i = count - 1; i >= 0 && i >= count - SCALAR_SEARCH_DEPTH; i--) {
        const scalar_source *known = &p->scalars.items[i];
        if (known->ordinal == source.ordinal && known->to == source.to &&
            known->factor == source.factor)
            return i;
    }
    PUSH(p, p->scalars, source);
    return count;
}

// A zeroed array that lasts as long as the plan, or a copy of `items`.
static void *plan_array(planner *p, const void *items, int32_t count, size_t item_bytes)
{
    void *array = allocate_in(p, &p->made->memory, count, item_bytes);
    return items ? memcpy(array, items, (size_t)count * item_bytes) : array;
}

static void export_launches(planner *p)
{
    plan *made = p->made;
    const nn_launch **launches = plan_array(p, NULL, p->tasks.count, sizeof *launches);
    int32_t count = 0;
    int32_t first_commit = 0;
    for (int32_t i = 0; i < p->tasks.count; i++) {
        made->can_fault = made->can_fault || p->tasks.items[i]->can_fault;
        if (p->tasks.items[i]->kind == TASK_HOST)
            continue;
        nn_launch *launch = export_task(p, &made->memory, p->tasks.items[i]);
        add_workspace(p, launch);
        launches[count++] = launch;
        first_commit += i < p->first_commit;
    }
    made->work = (nn_plan){.size = sizeof(nn_plan),
                           .launch_count = count,
                           .scalar_count = p->scalars.count,
                           .first_commit = first_commit,
                           .launches = launches};
}

static void assign_slots(planner *p)
{
    while (p->nn->options.separate_buffers && p->temporaries.count > 0)
        add_result(p, p->temporaries.items[--p->temporaries.count]);
    place_lone_buffers(p);
    int32_t slot = p->wanted->leaves.count + p->results.count;
    for (int32_t i = 0; i < p->constant_buffers.count; i++)
        p->constant_buffers.items[i]->slot = slot++;
    place_temporaries(p, slot);
    p->made->work.slot_count = slot + p->chunks.count;
    for (int32_t i = 0; i < p->bindings.count; i++) {
        nn_view *view = p->bindings.items[i].view;
        for (const buffer *memory = p->bindings.items[i].memory; memory; memory = memory->parent) {
            view->slot = memory->slot;
            view->offset += memory->offset / (int64_t)nn_dtype_size(view->dtype);
        }
    }
}

static void describe_slots(planner *p)
{
    plan *made = p->made;
    made->leaf_count = p->wanted->leaves.count;
    made->result_count = p->results.count;
    made->chunk_count = p->chunks.count;
    made->result_bytes = plan_array(p, NULL, made->result_count, sizeof(int64_t));
    made->chunk_bytes = plan_array(p, p->chunks.items, made->chunk_count, sizeof(int64_t));
    for (int32_t i = 0; i < made->result_count; i++) {
        made->result_bytes[i] = p->results.items[i]->bytes;
        made->run_bytes += pool_rounded(made->result_bytes[i]);
    }
    for (int32_t i = 0; i < made->chunk_count; i++)
        made->run_bytes += made->chunk_bytes[i];
    made->scalar_sources = plan_array(p, p->scalars.items, p->scalars.count, sizeof(scalar_source));
    made->leaves = plan_array(p, NULL, made->leaf_count, sizeof(storage *));
    made->results = plan_array(p, NULL, made->result_count, sizeof(storage *));
    made->buffers = plan_array(p, NULL, made->work.slot_count, sizeof(nn_buffer *));
    made->scalars = plan_array(p, NULL, p->scalars.count, sizeof(nn_number));
    made->constants = plan_array(p, p->constants.items, p->constants.count, sizeof(storage *));
    made->constant_count = p->constants.count; // the plan takes over the references
    p->constants.count = 0;
}

static void log_plan(const nn_context *nn, const plan *made)
{
    device_log(&nn->device, NN_LOG_DEBUG, "plan: %d launches, %lld bytes", made->work.launch_count,
               (long long)made->run_bytes);
    int32_t position = 0;
    for (const plan_piece *piece = made->pieces; piece < made->pieces + made->piece_count;
         piece++) {
        for (int32_t i = 0; i < piece->work.launch_count; i++) {
            char text[DESCRIPTION_BYTES];
            nn_kernel_time about;
            describe_launch(nn, made, position++, text, sizeof text, &about);
            device_log(&nn->device, NN_LOG_DEBUG, "  stage %d: %s %s", about.stage, about.kernel,
                       text);
        }
        if (piece->host)
            device_log(&nn->device, NN_LOG_DEBUG, "  on the host: %s", piece->host->args.op->name);
    }
}

static void run_passes(planner *p)
{
    if (setjmp(p->failure))
        return;
    lower_graph(p);
    find_uses(p);
    find_patches(p);
    fuse_values(p);
    store_targets(p);
    schedule_tasks(p);
    export_launches(p);
    assign_slots(p);
    describe_slots(p);
    cut_into_pieces(p);
}

static void planner_free(planner *p)
{
    heap *memory = &p->nn->memory;
    for (int32_t i = 0; i < p->constants.count; i++)
        pool_release(&p->nn->pool, p->constants.items[i]);
    void *lists[] = {p->values.items,    p->bound.items,       p->lowering.items,
                     p->constants.items, p->tasks.items,       p->constant_buffers.items,
                     p->commits.items,   p->scalars.items,     p->results.items,
                     p->bindings.items,  p->temporaries.items, p->chunks.items};
    for (int32_t i = 0; i < COUNT_OF(lists); i++)
        heap_free(memory, lists[i]);
    table_free(memory, &p->by_node);
    table_free(memory, &p->by_content);
    region_free(&p->temporary);
}

static bool prepare_pieces(device *target, plan *made)
{
    for (plan_piece *piece = made->pieces; piece < made->pieces + made->piece_count; piece++) {
        if (piece->work.launch_count == 0)
            continue;
        piece->is_prepared = device_check(
            target, target->plugin.prepare(target->queue, &piece->work, &piece->prepared));
        if (!piece->is_prepared)
            return false;
    }
    return true;
}

// A plugin that does not tell is taken to need as much as the launches do.
static int64_t count_held_bytes(const device *target, const plan *made)
{
    int64_t bytes = (int64_t)sizeof *made + region_bytes(&made->memory);
    if (!target->plugin.prepared_bytes)
        bytes *= 2;
    for (int32_t i = 0; target->plugin.prepared_bytes && i < made->piece_count; i++)
        if (made->pieces[i].is_prepared)
            bytes += target->plugin.prepared_bytes(target->queue, made->pieces[i].prepared);
    for (int32_t i = 0; i < made->constant_count; i++)
        bytes += made->constants[i]->references == 1 ? made->constants[i]->bytes : 0;
    for (int32_t i = 0; i < made->bodies.count; i++)
        bytes += made->bodies.items[i]->held_bytes;
    return bytes;
}

plan *plan_build(nn_context *nn, const outline *wanted)
{
    device *target = &nn->device;
    plan *made = heap_allocate(&nn->memory, 1, sizeof *made);
    if (!made)
        return NULL;
    *made = (plan){.references = 1, .memory = {.memory = &nn->memory}};
    nn->live_plans++;
    planner p = {.nn = nn,
                 .wanted = wanted,
                 .made = made,
                 .limits = target->limits,
                 .map_kernel = device_find_kernel(target, "map"),
                 .reduce_kernel = device_find_kernel(target, "reduce"),
                 .temporary = {.memory = &nn->memory}};
    if (p.limits.alignment < LEAST_ALIGNMENT)
        p.limits.alignment = LEAST_ALIGNMENT;
    if (p.limits.max_views > MOST_VIEWS)
        p.limits.max_views = MOST_VIEWS;
    if (p.limits.max_instructions > MOST_INSTRUCTIONS)
        p.limits.max_instructions = MOST_INSTRUCTIONS;
    call c = call_begin(nn, nn->call_name); // ends the calls that a failure jumps out of
    bool is_nested = nn->planning;          // in the planning of a loop
    nn->planning = true;
    run_passes(&p);
    nn->planning = is_nested;
    call_end(c);
    planner_free(&p);
    if (is_usable(nn) && target->log && target->log_level >= NN_LOG_DEBUG)
        log_plan(nn, made);
    // A plan that is too large is refused before anything is compiled for it.
    if (is_usable(nn) && pool_admits(&nn->pool, made->run_bytes) && prepare_pieces(target, made)) {
        made->held_bytes = count_held_bytes(target, made);
        nn->counters.plans++;
        return made;
    }
    plan_release(nn, made);
    return NULL;
}

void plan_release(nn_context *nn, plan *self)
{
    if (!self || --self->references > 0)
        return;
    for (int32_t i = 0; i < self->piece_count; i++)
        if (self->pieces[i].is_prepared)
            nn->device.plugin.discard(nn->device.queue, self->pieces[i].prepared);
    for (int32_t i = 0; i < self->constant_count; i++)
        pool_release(&nn->pool, self->constants[i]);
    for (int32_t i = 0; i < self->bodies.count; i++)
        plan_release(nn, self->bodies.items[i]);
    LIST_FREE(&nn->memory, self->bodies);
    region_free(&self->memory);
    heap_free(&nn->memory, self);
    nn->live_plans--;
}
