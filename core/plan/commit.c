// Stores the targets: outputs in buffers of their own, and variables in a last stage.
//
// That stage holds only maps. Each keeps the variable's old value if the device has met a bad
// index, and none is skipped by an interrupt, so variables change all together or not at all.
// patch.c has the one exception, and keeps that promise in its own way.
#include "plan/planner.h"

// Each output that is such a formula gets a map of its own. Copies of one would merge into a kernel
// for each count of them, as for the zeros that an optimizer starts with.
static bool is_one_number(const program *formula)
{
    return formula->count == 1 && formula->steps[0].opcode == NN_INSTR_CONSTANT;
}

static int32_t store_output(planner *p, value *subject)
{
    if (subject->op == &op_write_window)
        return store_window(p, subject);
    program source = subject->formula;
    if (!is_one_number(&source)) {
        const access *stored = store_value(p, subject, true);
        buffer *memory = stored->memory;
        if (memory->slot == NN_NONE && !memory->parent &&
            memory->bytes == type_bytes(&subject->type))
            return add_result(p, memory);
        source = formula_of_access(p, &subject->type.shape, stored);
    }
    const access *place = access_create(p, subject->type.dtype, &subject->type.shape, row_major);
    store_formula(p, &source, place, false);
    return add_result(p, place->memory);
}

static bool loads_elsewhere(const program *formula, const access *place)
{
    for (int32_t i = 0; i < formula->count; i++) {
        const access *other = formula->steps[i].place;
        if (other && other->memory == place->memory && !access_equal(other, place))
            return true;
    }
    return false;
}

task *guarded_store(planner *p, const program *fresh, const program *old, const access *place)
{
    task *map = task_create(p, TASK_MAP, 0);
    program *tail = &map->parts[PART_TAIL];
    map->reads_fault = true;
    *tail = *fresh;
    step choice = {.opcode = NN_INSTR_SELECT, .type = dtype_register(place->dtype)};
    choice.argument_count = 3;
    choice.arguments[0] = program_add(p, tail, (step){.opcode = NN_INSTR_FAULTED, .type = NN_BOOL});
    choice.arguments[1] = program_append(p, tail, old, false);
    choice.arguments[2] = fresh->result;
    program_store(p, tail, program_add(p, tail, choice), place);
    return map;
}

// The formula's value in a temporary, even if it is in memory already.
static program copied(planner *p, const value *subject)
{
    const nn_shape *shape = &subject->type.shape;
    const access *place = access_create(p, subject->type.dtype, shape, row_major);
    store_formula(p, &subject->formula, place, false);
    return formula_of_access(p, shape, place);
}

// Commits that load the same tensor, as a parameter's and its moments' do, share a kernel.
static task *merge_or_add(planner *p, task *commit)
{
    const program *tail = &commit->parts[PART_TAIL];
    task *host = NULL;
    for (int32_t i = 0; !host && i < tail->count && p->nn->options.fuse; i++) {
        const access *place = tail->steps[i].place;
        task *other = access_is_full(place, &tail->shape) ? place->memory->last_commit : NULL;
        host = other && merge_tails(p, other, tail, false) ? other : NULL;
    }
    if (!host) {
        host = commit;
        PUSH(p, p->commits, commit);
    }
    for (int32_t i = 0; i < tail->count; i++)
        if (access_is_full(tail->steps[i].place, &tail->shape))
            tail->steps[i].place->memory->last_commit = host;
    return host;
}

static int32_t add_commit(planner *p, value *fresh, value *old, bool in_place)
{
    if (fresh->patched == old) {
        commit_patch(p, fresh);
        return NN_NONE;
    }
    const access *place = in_place ? value_in_memory(old)
                                   : access_create(p, old->type.dtype, &old->type.shape, row_major);
    if (old->formula.count > 1)
        store_value(p, old, false);
    task *map = guarded_store(p, &fresh->formula, &old->formula, place);
    if (loads_elsewhere(&fresh->formula, place) || !task_fits(p, map)) {
        program computed = copied(p, fresh);
        map = guarded_store(p, &computed, &old->formula, place);
    }
    const task *host = merge_or_add(p, map);
    if (!in_place)
        return add_result(p, place->memory);
    place->memory->is_needed = true;
    place->memory->overwriter = host;
    return NN_NONE;
}

static buffer *snapshot_of(planner *p, const access *place)
{
    buffer *original = place->memory;
    if (original->snapshot)
        return original->snapshot;
    nn_shape line = NN_SHAPE(original->bytes / (int64_t)nn_dtype_size(place->dtype));
    const access *to = access_create(p, place->dtype, &line, row_major);
    access *from = access_copy(p, to);
    from->memory = original;
    program copy = formula_of_access(p, &line, from);
    store_formula(p, &copy, to, false);
    return original->snapshot = to->memory;
}

// A commit that reads what another overwrites reads a copy instead.
static void avoid_hazards(planner *p, const task *commit, program *part)
{
    for (int32_t i = 0; i < part->count; i++) {
        step *load = &part->steps[i];
        const task *overwriter =
            load->opcode == NN_INSTR_LOAD ? load->place->memory->overwriter : NULL;
        if (!overwriter || overwriter == commit)
            continue;
        access *moved = access_copy(p, load->place);
        moved->memory = snapshot_of(p, load->place);
        load->place = moved;
    }
}

// A fault record does not say which run wrote it. So the device counts the runs that it finishes
// with none, and their outputs are known to be good.
static void count_sound_run(planner *p)
{
    buffer *memory = buffer_create(p, sizeof(int32_t));
    memory->slot = INT32_MAX; // a constant's, which it gets later
    memory->is_needed = true;
    PUSH(p, p->constant_buffers, memory);
    PUSH(p, p->constants, p->nn->sound_runs);
    storage_retain(p->nn->sound_runs);
    nn_shape shape = NN_SCALAR_SHAPE;
    access count = {.memory = memory, .shift = NN_NONE, .dtype = NN_I32};
    const access *place = access_copy(p, &count);
    program old = formula_of_access(p, &shape, place);
    program raised = old;
    int32_t one = program_add(p, &raised, (step){NN_INSTR_CONSTANT, NN_I32, .number.integer = 1});
    raised.result =
        program_add(p, &raised, (step){NN_INSTR_ADD, NN_I32, 2, .arguments = {old.result, one}});
    PUSH(p, p->commits, guarded_store(p, &raised, &old, place));
    p->made->is_counted = true;
}

static bool needs_counting(const planner *p)
{
    bool can_fault = false;
    bool has_output = false;
    for (int32_t i = 0; i < p->tasks.count; i++)
        can_fault = can_fault || p->tasks.items[i]->can_fault;
    for (int32_t i = 0; i < p->wanted->targets.count; i++)
        has_output = has_output || !p->olds[i];
    return can_fault && has_output && !p->wanted->is_body;
}

void store_targets(planner *p)
{
    int32_t count = p->wanted->targets.count;
    int32_t *results = allocate_in(p, &p->made->memory, count, sizeof *results);
    p->made->target_results = results;
    for (int32_t i = 0; i < count; i++)
        results[i] =
            p->olds[i] ? add_commit(p, p->news[i], p->olds[i], p->wanted->targets.items[i].in_place)
                       : store_output(p, p->news[i]);
    if (needs_counting(p))
        count_sound_run(p);
    for (int32_t i = 0; i < p->commits.count; i++) {
        task *commit = p->commits.items[i];
        program_prune(p, &commit->parts[PART_TAIL]); // its steps are now its own
        for (int32_t part = PART_TAIL; part < commit->part_count; part++)
            avoid_hazards(p, commit, &commit->parts[part]);
    }
}
