// Compiling a scalar program into steps: choosing loops, hoisting what does not vary, and giving
// out registers.
#include "program.h"

#include <stdlib.h>

enum {
    // Per tile a step costs a call, and per element a fraction of a cycle.
    LEAST_TILE = 128,
    MOST_TILE = 1024,
    // An instruction may need a cast and a narrowing besides its own step.
    MAX_VALUES = 3 * MAX_INSTRUCTIONS
};

// Each step defines the value of its own number, until the steps are put in order.
typedef struct draft_step {
    step step;
    level level; // LEVEL_COUNT once another step has absorbed it
    int32_t argument_count;
    int32_t last_use;
    bool lasting; // is read at a later level, or by the kernel
    bool spreads;
    int32_t aimed_at; // a store, or NN_NONE
} draft_step;

typedef struct draft {
    const nn_queue *queue;
    const nn_program *source;
    const nn_dtype *result_types;
    bool faultless;
    program *program;
    int32_t count;
    draft_step steps[MAX_VALUES];
    int16_t value_of[MAX_INSTRUCTIONS];
    int16_t uses[MAX_INSTRUCTIONS];
} draft;

// ---- From instructions to steps -----------------------------------------------------------------

static int16_t add_step(draft *draft, step step, level least, int32_t argument_count)
{
    int16_t value = (int16_t)draft->count++;
    draft_step *added = &draft->steps[value];
    *added = (draft_step){step, least, argument_count, value, false, false, NN_NONE};
    added->step.value = value;
    for (int32_t i = 0; i < argument_count; i++)
        added->level = (level)max(added->level, draft->steps[step.arguments[i]].level);
    for (int32_t i = argument_count; i < NN_MAX_ARGUMENTS; i++)
        added->step.arguments[i] = value;
    return value;
}

static int16_t add_unary(draft *draft, element_loop *loop, nn_dtype type, int16_t argument)
{
    return add_step(draft, (step){STEP_LOOP, type, .arguments = {argument}, .loop = loop}, ONCE, 1);
}

// Converts a value to a dtype, which may be a narrow one as it is stored.
static int16_t convert(draft *draft, int16_t value, nn_dtype to)
{
    const element_routines *elements = draft->queue->isa->bits32->elements;
    nn_dtype from = draft->steps[value].step.type;
    if (is_narrow(from) && from != to) {
        element_loop *load = elements->loads[from];
        value = add_unary(draft, load, from = compute_type(from), value);
    }
    if (from != to && from != compute_type(to))
        value = add_unary(draft, loops_for(draft->queue, from)->casts[compute_type(to)],
                          compute_type(to), value);
    if (from != to && is_narrow(to))
        value = add_unary(draft, elements->stores[to], to, value);
    return value;
}

// What a store to a dtype and a load as `type` would leave.
static int16_t narrow(draft *draft, int16_t value, nn_dtype dtype, nn_dtype type)
{
    element_loop *rounding = draft->queue->isa->bits32->elements->roundings[dtype];
    if (rounding && draft->steps[value].step.type == type && type == compute_type(dtype))
        return add_unary(draft, rounding, type, value);
    return convert(draft, convert(draft, value, dtype), type);
}

static bool is_still(const axis_run *run)
{
    return run->count == 1 && run->strides[0] == 0;
}

static int16_t add_view_step(draft *draft, step_kind kind, nn_dtype type, int64_t number)
{
    const program_view *view = &draft->program->views[number];
    level least = !is_still(&view->rows)      ? PER_TILE
                  : is_still(&view->columns)  ? ONCE
                  : draft->program->rows == 1 ? PER_TILE
                                              : PER_COLUMN_RANGE;
    return add_step(draft, (step){kind, type, true, (int16_t)number, .loop = NULL}, least, 0);
}

static int16_t add_operation(draft *draft, const nn_instruction *instruction, step step)
{
    nn_opcode opcode = instruction->opcode;
    nn_dtype operands = draft->steps[step.arguments[opcode == NN_INSTR_SELECT]].step.type;
    if (opcode == NN_INSTR_RANDOM)
        step.kind = STEP_RANDOM;
    else if (opcode >= NN_INSTR_EXP)
        step.loop = routines_for(draft->queue, operands)->functions[opcode];
    else
        step.loop = loops_for(draft->queue, operands)->instructions[opcode];
    if (opcode == NN_INSTR_RANDOM)
        step.number.integer = operands;
    return add_step(draft, step, ONCE, instruction->argument_count);
}

// The instruction that defines this argument, if it can run in its user's loop.
static const nn_instruction *absorbable(const draft *draft, const nn_instruction *user,
                                        int32_t argument)
{
    int32_t number = user->arguments[argument];
    const nn_instruction *used = draft->source->instructions[number];
    const draft_step *defined = &draft->steps[draft->value_of[number]];
    bool simple = used->opcode >= NN_INSTR_ADD && used->opcode <= NN_INSTR_MUL;
    return simple && draft->uses[number] == 1 && defined->level == PER_TILE &&
                   defined->argument_count == 2
               ? used
               : NULL;
}

// Joins an addition, subtraction or multiplication with another that only it uses, which saves a
// store and a load. Returns false if there is none.
static bool pair_up(draft *draft, const nn_instruction *instruction, step *joined)
{
    nn_opcode opcode = instruction->opcode;
    if (opcode < NN_INSTR_ADD || opcode > NN_INSTR_MUL || !is_float(instruction->type))
        return false;
    for (int32_t side = 0; side < 2; side++) {
        const nn_instruction *inner = absorbable(draft, instruction, side);
        if (!inner)
            continue;
        draft_step *absorbed = &draft->steps[joined->arguments[side]];
        int32_t outer = opcode == NN_INSTR_SUB && side == 1 ? 3 : opcode - NN_INSTR_ADD;
        joined->loop = routines_for(draft->queue, instruction->type)
                           ->elements->pairs[inner->opcode - NN_INSTR_ADD][outer];
        joined->arguments[2] = joined->arguments[1 - side];
        joined->arguments[0] = absorbed->step.arguments[0];
        joined->arguments[1] = absorbed->step.arguments[1];
        absorbed->level = LEVEL_COUNT;
        absorbed->argument_count = 0;
        return true;
    }
    return false;
}

static int16_t add_instruction(draft *draft, const nn_instruction *instruction)
{
    program *program = draft->program;
    int64_t number = instruction->number.integer;
    nn_dtype type = compute_type(instruction->type);
    step step = {STEP_LOOP, type, .number = instruction->number};
    for (int32_t i = 0; i < instruction->argument_count; i++)
        step.arguments[i] = draft->value_of[instruction->arguments[i]];
    int16_t first = step.arguments[0];
    if (instruction->opcode == NN_INSTR_SELECT && draft->steps[first].step.kind == STEP_FAULTED) {
        program->tests_fault = true;
        if (draft->faultless)
            return step.arguments[2];
    }
    switch (instruction->opcode) {
    case NN_INSTR_LOAD:
        first = add_view_step(draft, STEP_LOAD, program->views[number].view->dtype, number);
        return convert(draft, first, type);
    case NN_INSTR_RESULT:
        step = (struct step){STEP_LOAD, draft->result_types[number], true,
                             (int16_t)(program->view_count + number), .loop = NULL};
        return convert(draft, add_step(draft, step, PER_TILE, 0), type);
    case NN_INSTR_STORE:
        type = program->views[number].view->dtype;
        step = (struct step){STEP_STORE, type, .view = (int16_t)number,
                             .arguments = {convert(draft, first, type)}};
        return add_step(draft, step, PER_TILE, 1);
    case NN_INSTR_INDEX:
        return add_view_step(draft, STEP_INDEX, type, number);
    case NN_INSTR_CONSTANT:
    case NN_INSTR_SCALAR:
    case NN_INSTR_FAULTED:
        step.kind = instruction->opcode == NN_INSTR_CONSTANT ? STEP_CONSTANT
                    : instruction->opcode == NN_INSTR_SCALAR ? STEP_SCALAR
                                                             : STEP_FAULTED;
        return add_step(draft, step, ONCE, 0);
    case NN_INSTR_YIELD:
        program->yields[number] = first;
        program->yield_types[number] = type;
        draft->steps[first].lasting = true;
        draft->steps[first].spreads = draft->steps[first].level == ONCE;
        return first;
    case NN_INSTR_CAST:
        if (instruction->type != NN_BOOL)
            return convert(draft, first, type);
        return add_unary(draft,
                         loops_for(draft->queue, draft->steps[first].step.type)->casts[NN_BOOL],
                         type, first);
    case NN_INSTR_NARROW:
        return narrow(draft, first, (nn_dtype)number, type);
    default:
        return pair_up(draft, instruction, &step) ? add_step(draft, step, ONCE, 3)
                                                  : add_operation(draft, instruction, step);
    }
}

// ---- Lifetimes ----------------------------------------------------------------------------------

static void find_uses(draft *draft)
{
    for (int32_t i = 0; i < draft->count; i++) {
        const draft_step *user = &draft->steps[i];
        for (int32_t j = 0; j < user->argument_count; j++) {
            draft_step *used = &draft->steps[user->step.arguments[j]];
            used->last_use = i;
            used->lasting |= used->level < user->level;
            used->spreads |= used->level == ONCE && user->level != ONCE;
        }
    }
}

// The load whose memory a store overwrites, or NULL.
static draft_step *overwritten_load(draft *draft, const step *store)
{
    const nn_view *stored = draft->program->views[store->view].view;
    for (int32_t i = 0; i < draft->count; i++) {
        const step *load = &draft->steps[i].step;
        if (load->kind != STEP_LOAD || load->view >= draft->program->view_count)
            continue;
        const nn_view *loaded = draft->program->views[load->view].view;
        if (loaded->slot == stored->slot && loaded->offset * dtype_bytes(loaded->dtype) ==
                                                stored->offset * dtype_bytes(stored->dtype))
            return &draft->steps[i];
    }
    return NULL;
}

// A loop writes straight to memory, unless that would destroy a load that is still to be read.
static void aim_stores(draft *draft)
{
    for (int32_t i = 0; i < draft->count; i++) {
        const step *store = &draft->steps[i].step;
        if (store->kind != STEP_STORE)
            continue;
        draft_step *producer = &draft->steps[store->arguments[0]];
        draft_step *load = overwritten_load(draft, store);
        if (load && load->last_use > i)
            load->step.in_place = false;
        if (producer->step.kind == STEP_LOOP && producer->level == PER_TILE &&
            producer->aimed_at == NN_NONE && (!load || load->last_use <= store->arguments[0]))
            producer->aimed_at = i;
    }
}

static bool needs_register(const draft_step *step)
{
    return step->level == ONCE ? step->spreads
                               : step->level != LEVEL_COUNT && step->step.kind != STEP_STORE;
}

// Gives each value a register, as a number. Returns how many there are.
static int32_t assign_registers(const draft *draft, int32_t *registers)
{
    int32_t count = 0;
    int32_t free_count = 0;
    int32_t free_registers[MAX_VALUES];
    for (int32_t i = 0; i < draft->count; i++) {
        const draft_step *current = &draft->steps[i];
        if (!needs_register(current))
            continue;
        bool reuses = free_count > 0 && current->level == PER_TILE;
        registers[i] = reuses ? free_registers[--free_count] : count++;
        for (int32_t j = 0; j < current->argument_count; j++) {
            const int16_t *arguments = current->step.arguments;
            const draft_step *used = &draft->steps[arguments[j]];
            bool repeated = false;
            for (int32_t k = 0; k < j; k++)
                repeated |= arguments[k] == arguments[j];
            if (used->last_use == i && used->level == PER_TILE && !used->lasting && !repeated)
                free_registers[free_count++] = registers[arguments[j]];
        }
    }
    return count;
}

// Chooses the tile so that the registers fit in L1.
static void lay_out_scratch(builder *builder, const draft *draft)
{
    program *program = draft->program;
    int32_t registers[MAX_VALUES];
    int64_t count = assign_registers(draft, registers);
    int64_t bytes = 4;
    for (int32_t i = 0; i < draft->count; i++)
        if (needs_register(&draft->steps[i]))
            bytes = max(bytes, dtype_bytes(draft->steps[i].step.type));
    int64_t tile = MOST_TILE;
    while (tile > LEAST_TILE && count * bytes * tile > builder->queue->l1_bytes)
        tile /= 2;
    // Each constant fills a tile before anything runs, which a small domain does not earn back.
    if (tile == MOST_TILE && program->rows * program->columns < 4 * MOST_TILE)
        tile /= 2;
    program->tile = min(tile, round_up(program->rows * program->columns, GRAIN));

    int64_t total = 0;
    reserve(&total, (int64_t)(sizeof(runner) + draft->count * sizeof(char *) +
                              (program->view_count + program->result_count) * sizeof(binding)));

    int64_t spacing = round_up(program->tile * bytes, CACHE_LINE);
    int64_t first = reserve(&total, count * spacing);
    program->homes = plan_memory(builder, draft->count * (int64_t)sizeof(int32_t));
    for (int32_t i = 0; i < draft->count; i++) {
        const draft_step *current = &draft->steps[i];
        if (needs_register(current))
            program->homes[i] = (int32_t)(first + registers[i] * spacing);
        else if (current->level == ONCE)
            program->homes[i] = (int32_t)reserve(&total, GRAIN * dtype_bytes(current->step.type));
    }
    program->scratch_bytes = total;
}

static void order_steps(builder *builder, const draft *draft)
{
    program *program = draft->program;
    int32_t count = draft->count;
    for (int32_t i = 0; i < draft->count; i++)
        count += draft->steps[i].spreads + (draft->steps[i].aimed_at != NN_NONE);
    step *next = program->steps = plan_memory(builder, count * (int64_t)sizeof(step));
    for (level level = ONCE; level < LEVEL_COUNT; level++) {
        for (int32_t i = 0; i < draft->count; i++) {
            const draft_step *current = &draft->steps[i];
            if (current->level != level)
                continue;
            step step = current->step;
            if (current->aimed_at != NN_NONE)
                *next++ = (struct step){STEP_AIM, step.type, .value = step.value,
                                        .view = draft->steps[current->aimed_at].step.view};
            step.in_place &= level != ONCE;
            *next++ = step;
            if (current->spreads)
                *next++ = (struct step){STEP_SPREAD, step.type, .value = step.value};
        }
        program->level_ends[level] = (int32_t)(next - program->steps);
    }
}

// ---- The whole ----------------------------------------------------------------------------------

static void split_views(builder *builder, program *program, const nn_program *source,
                        program_layout layout)
{
    const nn_shape *domain = &source->domain;
    int64_t sides[2] = {1, 1};
    for (int32_t axis = 0; axis < domain->rank; axis++)
        sides[axis >= layout.split] *= domain->sizes[axis];
    program->rows = sides[layout.flipped];
    program->columns = sides[!layout.flipped];
    program->view_count = source->view_count;
    program->views = plan_memory(builder, source->view_count * (int64_t)sizeof(program_view));
    for (int32_t i = 0; i < source->view_count; i++) {
        program_view *view = &program->views[i];
        view->view = source->views[i];
        axis_run runs[2] = {merge_axes(view->view, 0, layout.split, NN_NONE),
                            merge_axes(view->view, layout.split, domain->rank, NN_NONE)};
        view->rows = runs[layout.flipped];
        view->columns = runs[!layout.flipped];
        view->flat = view->rows.count == 1 && view->columns.count == 1;
        program->transposes |= view->view->slot != NN_NONE && view->rows.strides[0] == 1 &&
                               llabs(view->columns.strides[0]) > 1;
    }
}

static double estimate_cost(const draft *draft)
{
    double vectors = 0; // operations on one
    for (int32_t i = 0; i < draft->source->instruction_count; i++) {
        nn_opcode opcode = draft->source->instructions[i]->opcode;
        bool slow = opcode == NN_INSTR_DIV || opcode == NN_INSTR_SQRT;
        bool moves = opcode == NN_INSTR_LOAD || opcode == NN_INSTR_STORE;
        if (draft->steps[draft->value_of[i]].level >= PER_TILE)
            vectors += opcode >= NN_INSTR_RANDOM ? 14 : slow ? 5 : moves ? 1.5 : 1;
    }
    return vectors / (double)draft->queue->isa->bits32->products->lanes +
           (draft->program->transposes ? 0.5 : 0);
}

const program *compile_program(builder *builder, const nn_program *source, program_layout layout)
{
    program *program = plan_memory(builder, sizeof *program);
    split_views(builder, program, source, layout);
    program->result_count = layout.result_count;
    int64_t accumulators = builder->launch->attribute_count;
    program->yields = plan_memory(builder, accumulators * (int64_t)sizeof(int16_t));
    program->yield_types = plan_memory(builder, accumulators * (int64_t)sizeof(nn_dtype));

    draft draft = {builder->queue, source, layout.result_types, layout.faultless,
                   .program = program};
    for (int32_t i = 0; i < source->instruction_count; i++)
        for (int32_t j = 0; j < source->instructions[i]->argument_count; j++)
            draft.uses[source->instructions[i]->arguments[j]]++;
    for (int32_t i = 0; i < source->instruction_count; i++)
        draft.value_of[i] = add_instruction(&draft, source->instructions[i]);
    program->value_count = draft.count;
    find_uses(&draft);
    aim_stores(&draft);
    lay_out_scratch(builder, &draft);
    order_steps(builder, &draft);
    program->cost = estimate_cost(&draft);
    for (int32_t i = 0; i < draft.count; i++)
        program->loop_count +=
            draft.steps[i].level == PER_TILE && draft.steps[i].step.kind == STEP_LOOP;
    program->streams = program->rows == 1 && program->result_count == 0 &&
                       program->loop_count > 2 &&
                       program->columns * program->view_count * 4 > builder->queue->l2_bytes;
    if (draft.count == 2 && draft.steps[0].step.kind == STEP_LOAD &&
        draft.steps[0].step.view == program->view_count && draft.steps[1].step.kind == STEP_STORE)
        program->plain_store = &program->views[draft.steps[1].step.view];
    return program;
}

const program *compile_epilogue(builder *builder, int32_t split, nn_dtype dtype)
{
    nn_dtype type = compute_type(dtype);
    return compile_program(
        builder, builder->launch->epilogue,
        (program_layout){.split = split, .result_count = 1, .result_types = &type});
}
