// Adds tasks, joining each with an earlier one where that saves a pass over memory.
//
// Tasks are listed in an order in which they can run. A new one may move back to any task from the
// last one that it depends on, so that is where a host is looked for.
#include "plan/planner.h"

enum {
    // A result that is computed earlier than it was built takes memory for longer, so only small
    // ones, and those that take another's place, move back further than this many tasks.
    MERGE_WINDOW = 8,
    SMALL_ELEMENTS = 4096
};

enum { ROW_ALIGNMENT = 16 }; // bytes, which plugin.h promises of a strided output

task *task_create(planner *p, task_kind kind, int32_t operand_count)
{
    task *made = scratch(p, 1, sizeof *made);
    made->kind = kind;
    made->kernel = kind == TASK_MAP ? p->map_kernel : p->reduce_kernel;
    made->part_count = PART_OPERANDS + operand_count;
    made->parts = scratch(p, made->part_count, sizeof *made->parts);
    return made;
}

// ---- Limits -------------------------------------------------------------------------------------

// Counts every temporary as a buffer of its own, since which share a slot is not known yet.
static bool parts_fit(planner *p, const program *parts, int32_t count, int32_t more_stores,
                      int32_t more_buffers)
{
    int32_t buffers = more_stores + more_buffers;
    p->mark++;
    for (int32_t i = 0; i < count; i++) {
        int32_t views = more_stores;
        for (int32_t k = 0; k < parts[i].count; k++) {
            const access *place = parts[i].steps[k].place;
            views += place != NULL;
            if (!place || !place->memory || place->memory->mark == p->mark)
                continue;
            place->memory->mark = p->mark;
            buffers++;
        }
        if (views > p->limits.max_views ||
            parts[i].count + more_stores > p->limits.max_instructions)
            return false;
    }
    return buffers <= p->limits.max_buffers;
}

bool task_fits(planner *p, const task *subject)
{
    bool has_workspace =
        subject->kind != TASK_MAP && p->nn->device.plugin.kernels[subject->kernel]->workspace;
    return parts_fit(p, subject->parts, subject->part_count, 0,
                     has_workspace + (subject->can_fault || subject->reads_fault));
}

bool formula_fits(planner *p, const program *formula, int32_t more_stores)
{
    return parts_fit(p, formula, 1, more_stores, 0);
}

// ---- Joining programs ---------------------------------------------------------------------------

// Accesses of two programs to one buffer. They show which axes correspond.
typedef struct link {
    const access *host;
    const access *guest;
    bool is_dependency; // the guest loads what the host stores
} link;

static link find_link(const program *host, const program *guest)
{
    link found = {0};
    for (int32_t i = 0; i < guest->count; i++) {
        const step *mine = &guest->steps[i];
        if (!access_is_full(mine->place, &guest->shape))
            continue;
        for (int32_t k = 0; k < host->count; k++) {
            const step *theirs = &host->steps[k];
            if (!theirs->place || theirs->place->memory != mine->place->memory ||
                !access_is_full(theirs->place, &host->shape))
                continue;
            found = (link){theirs->place, mine->place,
                           mine->opcode == NN_INSTR_LOAD && theirs->opcode == NN_INSTR_STORE};
            if (found.is_dependency && mine->place->offset == theirs->place->offset)
                return found;
        }
    }
    return found;
}

// Gives a program another domain, so that its guide runs through memory as the model does there.
static bool align(planner *p, program *self, const access *guide, const nn_shape *domain,
                  const access *model)
{
    axis_order order = access_order(model, domain);
    axis_order inverse = row_major;
    nn_shape sorted = {.rank = domain->rank};
    for (int32_t i = 0; i < domain->rank; i++) {
        sorted.sizes[i] = domain->sizes[order.axes[i]];
        inverse.axes[order.axes[i]] = i;
    }
    program moved = program_permuted(p, self, access_order(guide, &self->shape));
    if (!program_reshape(p, &moved, &sorted))
        return false;
    *self = program_permuted(p, &moved, inverse);
    return true;
}

bool align_with(planner *p, program *self, const program *other)
{
    link shared = find_link(self, other);
    return shared.host && shape_count(&self->shape) == shape_count(&other->shape) &&
           align(p, self, shared.host, &other->shape, shared.guest);
}

static bool is_within(const access *place, const buffer *memory)
{
    const buffer *enclosing = place->memory;
    while (enclosing && enclosing != memory)
        enclosing = enclosing->parent;
    return enclosing != NULL;
}

bool has_hazard(const task *self)
{
    const program *tail = &self->parts[PART_TAIL];
    for (int32_t part = PART_TAIL; part < self->part_count; part++) {
        for (int32_t i = 0; i < self->parts[part].count; i++) {
            const step *store = &self->parts[part].steps[i];
            for (int32_t k = 0; store->opcode == NN_INSTR_STORE && k < tail->count; k++) {
                const step *load = &tail->steps[k];
                if (load->opcode == NN_INSTR_LOAD && is_within(store->place, load->place->memory) &&
                    !(self->kind == TASK_MAP && access_equal(load->place, store->place)))
                    return true;
            }
        }
    }
    return false;
}

static bool wants_epilogue(planner *p, const task *host)
{
    nn_kernel kernel = kernel_row(p, host->kernel);
    return !kernel.wants_epilogue ||
           kernel.wants_epilogue(p->nn->device.queue, trial_launch(p, host));
}

bool merge_tails(planner *p, task *host, const program *guest, bool forward)
{
    program before = host->parts[PART_TAIL];
    bool is_map = host->kind == TASK_MAP;
    if (before.count == 0 || host->overwrites || (!is_map && program_has_shift(guest)) ||
        shape_count(&before.shape) != shape_count(&guest->shape))
        return false;
    link shared = find_link(&before, guest);
    if (!shared.host || (!is_map && !shared.is_dependency))
        return false;
    program merged = before;
    program added = *guest;
    if (!align(p, &added, shared.guest, &merged.shape, shared.host) &&
        !(is_map && align(p, &merged, shared.host, &added.shape, shared.guest)))
        return false;
    program_append(p, &merged, &added, forward);
    host->parts[PART_TAIL] = merged;
    if (!has_hazard(host) && task_fits(p, host) && (is_map || wants_epilogue(p, host)))
        return true;
    host->parts[PART_TAIL] = before;
    return false;
}

static bool has_aligned_rows(const access *place, int32_t rank)
{
    int64_t bits = place->offset;
    for (int32_t axis = 0; axis < rank - 1; axis++)
        bits |= place->strides[axis];
    return rank > 0 && place->strides[rank - 1] == 1 &&
           bits * (int64_t)nn_dtype_size(place->dtype) % ROW_ALIGNMENT == 0;
}

bool redirect_output(planner *p, task *host, const program *copy)
{
    const access *source = copy->steps[0].place;
    program *output = &host->parts[PART_OPERANDS + host->input_count];
    uint32_t allowed = kernel_row(p, host->kernel).strided_outputs;
    for (; allowed && output < host->parts + host->part_count; output++, allowed >>= 1) {
        const access *own = output->count ? output->steps[0].place : NULL;
        program moved = *copy;
        if (!(allowed & 1) || !own || own->memory != source->memory ||
            shape_count(&output->shape) != shape_count(&copy->shape) ||
            !align(p, &moved, source, &output->shape, own))
            continue;
        const access *place = moved.steps[1].place;
        if (!access_equal(moved.steps[0].place, own) ||
            !has_aligned_rows(place, output->shape.rank))
            return false;
        *output =
            formula_of_step(p, &output->shape, (step){.opcode = NN_INSTR_STORE, .place = place});
        return true;
    }
    return false;
}

// Reads the row's result from the kernel. False if anything else is not ready before that.
static bool with_row_result(planner *p, const task *host, program *self)
{
    const access *result = host->parts[host->part_count - 1].steps[0].place;
    program_prune(p, self); // its steps are now its own
    for (step *load = self->steps; load < self->steps + self->count; load++) {
        if (load->opcode != NN_INSTR_LOAD)
            continue;
        if (access_equal(load->place, result))
            *load = (step){.opcode = NN_INSTR_RESULT, .type = load->type};
        else if (load->place->memory->ready_stage >= host->stage)
            return false;
    }
    return true;
}

bool merge_into_rows(planner *p, task *host, const task *map)
{
    program tail = map->parts[PART_TAIL];
    if (!kernel_row(p, host->kernel).takes_row_epilogue || host->parts[PART_TAIL].count > 0 ||
        map->overwrites || map->parts[PART_SUMS].count > 0 || program_has_shift(&tail) ||
        !align_with(p, &tail, &host->parts[PART_OPERANDS]) || !with_row_result(p, host, &tail))
        return false;
    host->parts[PART_TAIL] = tail;
    if (task_fits(p, host) && wants_epilogue(p, host))
        return true;
    host->parts[PART_TAIL].count = 0;
    return false;
}

static bool merge_reductions(planner *p, task *host, const task *guest)
{
    if (host->kind != TASK_REDUCE || host->attribute_count > MAX_ACCUMULATORS ||
        host->attributes[0].integer != guest->attributes[0].integer ||
        !shape_equal(&host->parts[PART_BODY].shape, &guest->parts[PART_BODY].shape))
        return false;
    link shared = find_link(&host->parts[PART_BODY], &guest->parts[PART_BODY]);
    if (!shared.host || !access_equal(shared.host, shared.guest))
        return false;
    program parts[] = {host->parts[PART_BODY], host->parts[PART_TAIL]};
    for (int32_t i = PART_BODY; i <= PART_TAIL; i++) {
        program added = program_renumbered(p, &guest->parts[i], host->attribute_count - 1);
        program_append(p, &parts[i], &added, false);
    }
    if (!parts_fit(p, parts, COUNT_OF(parts), 0, 1))
        return false;
    host->parts[PART_BODY] = parts[PART_BODY];
    host->parts[PART_TAIL] = parts[PART_TAIL];
    host->attributes[host->attribute_count++] = guest->attributes[1];
    return true;
}

// ---- Finding a host -----------------------------------------------------------------------------

int32_t last_writer(const program *self)
{
    int32_t last = NN_NONE;
    for (int32_t i = 0; i < self->count; i++) {
        const step *load = &self->steps[i];
        if (load->opcode == NN_INSTR_LOAD && load->place->memory->writer > last)
            last = load->place->memory->writer;
    }
    return last;
}

static int32_t last_dependency(const task *self)
{
    int32_t last = NN_NONE;
    for (int32_t i = 0; i < self->part_count; i++) {
        int32_t writer = last_writer(&self->parts[i]);
        last = writer > last ? writer : last;
    }
    return last;
}

// Whether the program is the only user of something that this task stores.
static bool consumes(const program *self, int32_t position)
{
    for (int32_t i = 0; i < self->count; i++) {
        const access *place = self->steps[i].opcode == NN_INSTR_LOAD ? self->steps[i].place : NULL;
        if (place && place->memory->writer == position && !place->memory->is_shared)
            return true;
    }
    return false;
}

// The position of the task that has taken over the guest's work, or NN_NONE.
static int32_t merge_into_earlier(planner *p, const task *guest)
{
    const program *tail = &guest->parts[PART_TAIL];
    int32_t dependency = last_dependency(guest);
    int32_t earliest = p->tasks.count - MERGE_WINDOW;
    bool is_copy = tail->count == 2;
    bool may_go_far =
        is_copy || consumes(tail, dependency) || shape_count(&tail->shape) <= SMALL_ELEMENTS;
    if (guest->kind == TASK_MAP && dependency != NN_NONE &&
        (dependency >= earliest || may_go_far) &&
        merge_tails(p, p->tasks.items[dependency], tail, true))
        return dependency;
    for (int32_t i = p->tasks.count - 1; i > dependency && i >= earliest; i--) {
        task *host = p->tasks.items[i];
        if (guest->kind == TASK_MAP ? merge_tails(p, host, tail, true)
                                    : merge_reductions(p, host, guest))
            return i;
    }
    return NN_NONE;
}

void add_task(planner *p, task *added)
{
    bool may_merge = p->nn->options.fuse &&
                     (added->kind == TASK_MAP || added->kind == TASK_REDUCE) && !added->overwrites;
    int32_t position = may_merge ? merge_into_earlier(p, added) : NN_NONE;
    if (position == NN_NONE) {
        position = p->tasks.count;
        PUSH(p, p->tasks, added);
    }
    for (int32_t i = 0; i < added->part_count; i++) {
        for (int32_t k = 0; k < added->parts[i].count; k++) {
            const step *store = &added->parts[i].steps[k];
            if (store->opcode == NN_INSTR_STORE && store->place->memory->writer < position)
                store->place->memory->writer = position;
        }
    }
}
