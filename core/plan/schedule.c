// Drops dead work, sorts the rest into stages, and finds each temporary's lifetime.
#include "plan/planner.h"

// A task that writes no more than this runs as early as it can, beside larger ones, and so seldom
// needs a stage of its own. Larger tasks keep their order, which bounds the memory.
enum { SMALL_RESULT_BYTES = 16 << 10 };
// One that writes more than this fills any device alone. In a stage of its own, it can have the
// memory that the tasks before it were the last to read.
enum { HUGE_RESULT_BYTES = 128 << 20 };

// Visits every load and store of a task.
typedef struct cursor {
    const task *subject;
    int32_t part;
    int32_t next;
} cursor;

static const step *next_access(cursor *at)
{
    for (; at->part < at->subject->part_count; at->part++, at->next = 0) {
        const program *part = &at->subject->parts[at->part];
        while (at->next < part->count) {
            const step *found = &part->steps[at->next++];
            if (found->place && found->place->memory)
                return found;
        }
    }
    return NULL;
}

// A kernel whose optional epilogue gained nothing writes its output itself.
static void drop_plain_epilogue(task *self)
{
    program *tail = &self->parts[PART_TAIL];
    const program *output = &self->first_output;
    if (output->count == 0 || tail->count > 2 ||
        (tail->count == 2 && !access_equal(tail->steps[1].place, output->steps[0].place)))
        return;
    self->parts[PART_OPERANDS + self->input_count] = *output;
    tail->count = 0;
}

// False if nothing needs the task.
static bool prune_task(planner *p, task *self)
{
    bool is_needed = self->can_fault;
    const step *here;
    for (cursor at = {.subject = self}; (here = next_access(&at));)
        is_needed =
            is_needed || (here->opcode == NN_INSTR_STORE && buffer_is_needed(here->place->memory));
    if (!is_needed)
        return false;
    program_prune(p, &self->parts[PART_BODY]);
    program_prune(p, &self->parts[PART_TAIL]);
    for (cursor at = {.subject = self}; (here = next_access(&at));)
        here->place->memory->is_needed = true;
    return true;
}

static int32_t earliest_stage(const task *self, int32_t newest_stage)
{
    int32_t stage = self->saver ? self->saver->stage + 1 : 0;
    int64_t written = 0;
    const step *here;
    for (cursor at = {.subject = self}; (here = next_access(&at));) {
        const buffer *memory = here->place->memory;
        bool stores = here->opcode == NN_INSTR_STORE;
        written += stores ? memory->bytes : 0;
        if ((!stores || self->overwrites) && memory->ready_stage >= stage)
            stage = memory->ready_stage + 1;
    }
    int32_t in_order = newest_stage + (written > HUGE_RESULT_BYTES);
    return written > SMALL_RESULT_BYTES && stage < in_order ? in_order : stage;
}

static void note_use(planner *p, buffer *memory, int32_t stage, bool stores)
{
    if (memory->last_stage == NN_NONE && memory->slot == NN_NONE && !memory->parent)
        PUSH(p, p->temporaries, memory);
    if (memory->last_stage == NN_NONE || stage < memory->first_stage)
        memory->first_stage = stage;
    if (stage > memory->last_stage) {
        memory->last_stage = stage;
        memory->last_uses = 0;
    }
    memory->last_uses += stage == memory->last_stage;
    if (stores && stage > memory->ready_stage)
        memory->ready_stage = stage;
}

static void set_stage(planner *p, task *self, int32_t stage)
{
    self->stage = stage;
    const step *here;
    for (cursor at = {.subject = self}; (here = next_access(&at));)
        for (buffer *memory = here->place->memory; memory; memory = memory->parent)
            note_use(p, memory, stage, here->opcode == NN_INSTR_STORE);
}

// The gradient of the logits is built long after their loss, and needs values that are built in
// between. Only the stages show whether it can run with the loss.
static bool runs_with_a_source(planner *p, const task *map)
{
    const step *here;
    for (cursor at = {.subject = map}; (here = next_access(&at));) {
        int32_t writer = here->opcode == NN_INSTR_LOAD ? here->place->memory->writer : NN_NONE;
        task *host = writer == NN_NONE ? NULL : p->tasks.items[writer];
        if (host && host->kind == TASK_KERNEL && merge_into_rows(p, host, map)) {
            set_stage(p, host, host->stage);
            return true;
        }
    }
    return false;
}

// Also closes the gaps in the list. Returns the last stage.
static int32_t assign_stages(planner *p)
{
    int32_t newest_stage = NN_NONE;
    for (int32_t i = 0; i < p->tasks.count; i++) {
        task *next = p->tasks.items[i];
        if (next && next->kind == TASK_MAP && p->nn->options.fuse && runs_with_a_source(p, next))
            next = p->tasks.items[i] = NULL;
        if (!next)
            continue;
        drop_plain_epilogue(next);
        set_stage(p, next, earliest_stage(next, newest_stage));
        newest_stage = next->stage > newest_stage ? next->stage : newest_stage;
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < p->tasks.count; i++)
        if (p->tasks.items[i])
            p->tasks.items[kept++] = p->tasks.items[i];
    p->tasks.count = kept;
    return newest_stage;
}

static bool is_whole_temporary(const access *place, const nn_shape *shape)
{
    const buffer *memory = place->memory;
    return memory->slot == NN_NONE && !memory->parent && !memory->stands_alone &&
           place->shift == NN_NONE && access_is_full(place, shape) &&
           memory->bytes == shape_count(shape) * (int64_t)nn_dtype_size(place->dtype);
}

// The load that is the last use of a temporary, and reaches it as `store` does its own; or NULL.
static const access *dying_twin(const task *map, const access *store)
{
    const program *tail = &map->parts[PART_TAIL];
    for (int32_t i = 0; i < tail->count; i++) {
        const access *load = tail->steps[i].opcode == NN_INSTR_LOAD ? tail->steps[i].place : NULL;
        if (!load || !is_whole_temporary(load, &tail->shape) ||
            load->memory->last_stage != map->stage || load->memory->last_uses != 1)
            continue;
        access twin = *store;
        twin.memory = load->memory;
        if (access_equal(&twin, load))
            return load;
    }
    return NULL;
}

// A map stores over what it is the last to read, as the gradient of the logits does over them.
static void store_in_place(const task *map)
{
    const program *tail = &map->parts[PART_TAIL];
    for (int32_t i = 0; i < tail->count; i++) {
        const access *store = tail->steps[i].opcode == NN_INSTR_STORE ? tail->steps[i].place : NULL;
        if (!store || !is_whole_temporary(store, &tail->shape) ||
            store->memory->first_stage != map->stage || store->memory->last_stage == map->stage)
            continue;
        const access *load = dying_twin(map, store);
        if (!load)
            continue;
        store->memory->parent = load->memory;
        load->memory->last_stage = store->memory->last_stage;
        load->memory->last_uses = 0; // and so no later map takes it as dying
    }
}

static void reuse_dying_buffers(planner *p)
{
    for (int32_t i = 0; i < p->tasks.count; i++)
        if (p->tasks.items[i]->kind == TASK_MAP)
            store_in_place(p->tasks.items[i]);
    int32_t kept = 0;
    for (int32_t i = 0; i < p->temporaries.count; i++)
        if (!p->temporaries.items[i]->parent)
            p->temporaries.items[kept++] = p->temporaries.items[i];
    p->temporaries.count = kept;
}

// The bytes of the temporaries that are alive in each stage.
static int64_t *live_bytes(planner *p, int32_t stage_count)
{
    int64_t *live = scratch(p, stage_count + 1, sizeof *live);
    for (int32_t i = 0; i < p->temporaries.count; i++) {
        const buffer *memory = p->temporaries.items[i];
        live[memory->first_stage] += memory->bytes;
        live[memory->last_stage + 1] -= memory->bytes;
    }
    for (int32_t stage = 1; stage < stage_count; stage++)
        live[stage] += live[stage - 1];
    return live;
}

// What a map stores, if it needs no other task and has its temporaries to itself; else NN_NONE.
static int64_t independent_bytes(const task *self)
{
    int64_t bytes = 0;
    const step *here;
    for (cursor at = {.subject = self}; (here = next_access(&at));) {
        const buffer *memory = here->place->memory;
        bool stores = here->opcode == NN_INSTR_STORE;
        if (stores ? memory->parent != NULL : memory->writer != NN_NONE)
            return NN_NONE;
        bytes += stores ? memory->bytes : 0;
    }
    return self->kind == TASK_MAP && !self->overwrites ? bytes : NN_NONE;
}

// On a GPU, maps of the run's inputs go to the first stage unless that raises the peak of memory.
// The casts of all weights, which the backward pass needs anyway, then share a few dispatches.
static void hoist_independent_maps(planner *p, int32_t stage_count)
{
    const int64_t *live = live_bytes(p, stage_count);
    int64_t peak = 0;
    for (int32_t stage = 0; stage < stage_count; stage++)
        peak = live[stage] > peak ? live[stage] : peak;
    int64_t earlier_peak = 0; // of the stages before `passed`
    int32_t passed = 0;
    for (int32_t i = 0; i < p->tasks.count; i++) {
        task *next = p->tasks.items[i];
        for (; passed < next->stage; passed++)
            earlier_peak = live[passed] > earlier_peak ? live[passed] : earlier_peak;
        int64_t bytes = independent_bytes(next);
        if (next->stage == 0 || bytes == NN_NONE || earlier_peak + bytes > peak)
            continue;
        earlier_peak += bytes;
        set_stage(p, next, 0);
    }
}

// Keeps the order within each stage.
static void sort_by_stage(planner *p, int32_t stage_count)
{
    int32_t *starts = scratch(p, stage_count + 1, sizeof *starts);
    task **unsorted = scratch(p, p->tasks.count, sizeof *unsorted);
    for (int32_t i = 0; i < p->tasks.count; i++) {
        unsorted[i] = p->tasks.items[i];
        starts[unsorted[i]->stage + 1]++;
    }
    for (int32_t stage = 0; stage < stage_count; stage++)
        starts[stage + 1] += starts[stage];
    for (int32_t i = 0; i < p->tasks.count; i++)
        p->tasks.items[starts[unsorted[i]->stage]++] = unsorted[i];
}

// Variables change from this stage on, or from that of the first patch.
static void find_first_commit(planner *p, int32_t stage)
{
    for (int32_t i = 0; i < p->tasks.count; i++)
        if (p->tasks.items[i]->saver && p->tasks.items[i]->stage < stage)
            stage = p->tasks.items[i]->stage;
    while (p->first_commit < p->tasks.count && p->tasks.items[p->first_commit]->stage < stage)
        p->first_commit++;
}

void schedule_tasks(planner *p)
{
    for (int32_t i = 0; i < p->commits.count; i++)
        prune_task(p, p->commits.items[i]);
    for (int32_t i = p->tasks.count - 1; i >= 0; i--)
        if (!prune_task(p, p->tasks.items[i]))
            p->tasks.items[i] = NULL;
    if (p->nn->options.fuse)
        move_column_sums(p);
    int32_t newest_stage = assign_stages(p);
    for (int32_t i = 0; i < p->commits.count; i++) {
        task *commit = p->commits.items[i];
        set_stage(p, commit, newest_stage + (commit->saver ? 2 : 1)); // a patch's needs a map first
    }
    if (p->nn->options.fuse && !p->nn->options.separate_buffers)
        reuse_dying_buffers(p);
    if (!p->limits.host_memory && p->nn->options.fuse)
        hoist_independent_maps(p, newest_stage + 3);
    for (int32_t i = 0; i < p->commits.count; i++)
        PUSH(p, p->tasks, p->commits.items[i]);
    sort_by_stage(p, newest_stage + 3);
    find_first_commit(p, newest_stage + 1);
}
