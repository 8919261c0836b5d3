// Compiling a scalar program: choosing how each value is computed, hoisting what does not vary, and
// laying out the scratch.
#include "draft.h"

#include <stdlib.h>

enum {
    // Per tile a step costs a call, and per element a fraction of a cycle.
    LEAST_TILE = 256,
    MOST_TILE = 2048,
    MOST_SUMS = 4 // that plugin.h allows a launch
};

// ---- From instructions to values ----------------------------------------------------------------

static int16_t add_value(draft *draft, step step, chain_link link, level least,
                         int32_t argument_count)
{
    step.value = link.value = (int16_t)draft->count++;
    for (int32_t i = 0; i < argument_count; i++)
        least = (level)max(least, draft->values[link.arguments[i]].level);
    for (int32_t i = argument_count; i < NN_MAX_ARGUMENTS; i++)
        link.arguments[i] = link.arguments[0];
    draft->values[step.value] =
        (draft_value){step, link, least, argument_count, .aimed_at = NN_NONE, .slot = NN_NONE};
    return step.value;
}

static int16_t add_source(draft *draft, step step, level level)
{
    return add_value(draft, step, (chain_link){0}, level, 0);
}

// `kind` is the link that does the same as `loop`, or else LINK_LOOP.
static int16_t add_unary(draft *draft, link_kind kind, element_loop *loop, nn_dtype type,
                         int16_t argument)
{
    return add_value(draft, (step){.kind = STEP_CHAIN, .type = type},
                     (chain_link){kind, .arguments = {argument}, .loop = loop}, ONCE, 1);
}

static link_kind if_bf16(nn_dtype dtype, link_kind kind)
{
    return dtype == NN_BF16 ? kind : LINK_LOOP;
}

// Converts a value to a dtype, which may be a narrow one as it is stored.
static int16_t convert(draft *draft, int16_t value, nn_dtype to)
{
    const element_routines *elements = draft->queue->isa->bits32->elements;
    nn_dtype from = draft->values[value].step.type;
    if (is_narrow(from) && from != to) {
        element_loop *load = elements->loads[from];
        value = add_unary(draft, if_bf16(from, LINK_GET_BF16), load, compute_type(from), value);
        from = compute_type(from);
    }
    if (from != to && from != compute_type(to))
        value = add_unary(draft, LINK_LOOP, loops_for(draft->queue, from)->casts[compute_type(to)],
                          compute_type(to), value);
    if (from != to && is_narrow(to))
        value = add_unary(draft, if_bf16(to, LINK_PUT_BF16), elements->stores[to], to, value);
    return value;
}

// What a store to a dtype and a load as `type` would leave.
static int16_t narrow(draft *draft, int16_t value, nn_dtype dtype, nn_dtype type)
{
    element_loop *rounding = draft->queue->isa->bits32->elements->roundings[dtype];
    if (rounding && draft->values[value].step.type == type && type == compute_type(dtype))
        return add_unary(draft, if_bf16(dtype, LINK_ROUND_TO_BF16), rounding, type, value);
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
    return add_source(draft, (step){kind, type, least != ONCE, .view = (int16_t)number}, least);
}

static int16_t add_operation(draft *draft, const nn_instruction *instruction, chain_link link)
{
    static const link_kind on_reals[OPCODE_COUNT] = {
        [NN_INSTR_ADD] = LINK_ADD,      [NN_INSTR_SUB] = LINK_SUBTRACT,
        [NN_INSTR_MUL] = LINK_MULTIPLY, [NN_INSTR_DIV] = LINK_DIVIDE,
        [NN_INSTR_MIN] = LINK_MIN,      [NN_INSTR_MAX] = LINK_MAX,
        [NN_INSTR_NEG] = LINK_NEGATE,   [NN_INSTR_ABS] = LINK_ABS,
        [NN_INSTR_SQRT] = LINK_SQRT,    [NN_INSTR_EXP] = LINK_EXP,
        [NN_INSTR_TANH] = LINK_TANH,    [NN_INSTR_ERF] = LINK_ERF,
        [NN_INSTR_EQUAL] = LINK_EQUAL,  [NN_INSTR_NOT_EQUAL] = LINK_NOT_EQUAL,
        [NN_INSTR_LESS] = LINK_LESS,    [NN_INSTR_LESS_EQUAL] = LINK_LESS_EQUAL};
    nn_opcode opcode = instruction->opcode;
    nn_dtype operands = draft->values[link.arguments[opcode == NN_INSTR_SELECT]].step.type;
    const routines *simd = routines_for(draft->queue, operands);
    link.kind = opcode == NN_INSTR_RANDOM                ? LINK_RANDOM
                : opcode == NN_INSTR_SELECT              ? LINK_SELECT
                : is_float(operands) && on_reals[opcode] ? on_reals[opcode]
                                                         : LINK_LOOP;
    if (opcode == NN_INSTR_RANDOM)
        link.random = simd->random;
    else if (opcode >= NN_INSTR_EXP)
        link.loop = simd->functions[opcode];
    else
        link.loop = loops_for(draft->queue, operands)->instructions[opcode];
    return add_value(draft, (step){.kind = STEP_CHAIN, .type = compute_type(instruction->type)},
                     link, ONCE, instruction->argument_count);
}

// Keeps a value for a store or a yield.
static draft_value *hand_out(draft *draft, int16_t number)
{
    draft_value *value = &draft->values[number];
    value->uses++;
    value->lasts = value->fills_tile = true;
    value->spreads = value->level == ONCE;
    return value;
}

static int16_t add_store(draft *draft, int64_t view, int16_t number)
{
    nn_dtype dtype = draft->program->views[view].view->dtype;
    draft_value *value = hand_out(draft, convert(draft, number, dtype));
    if (value->step.kind == STEP_CHAIN && value->level == PER_TILE && value->aimed_at == NN_NONE)
        value->aimed_at = (int32_t)view;
    int16_t store = add_source(draft, (step){STEP_STORE, dtype, .view = (int16_t)view}, PER_TILE);
    draft->values[store].step.value = value->step.value;
    draft->values[store].uses = 1;
    return store;
}

static int16_t add_instruction(draft *draft, const nn_instruction *instruction)
{
    program *program = draft->program;
    int64_t number = instruction->number.integer;
    nn_dtype type = compute_type(instruction->type);
    chain_link link = {0};
    for (int32_t i = 0; i < instruction->argument_count; i++)
        link.arguments[i] = draft->value_of[instruction->arguments[i]];
    int16_t first = link.arguments[0];
    if (instruction->opcode == NN_INSTR_SELECT && draft->values[first].step.kind == STEP_FAULTED) {
        program->tests_fault = true;
        if (draft->layout.faultless)
            return link.arguments[2];
    }
    switch (instruction->opcode) {
    case NN_INSTR_LOAD:
        first = add_view_step(draft, STEP_LOAD, program->views[number].view->dtype, number);
        return convert(draft, first, type);
    case NN_INSTR_RESULT:
        first = add_source(draft,
                           (step){STEP_LOAD, draft->layout.result_types[number], true,
                                  .view = (int16_t)(program->view_count + number)},
                           PER_TILE);
        return convert(draft, first, type);
    case NN_INSTR_STORE:
        return add_store(draft, number, first);
    case NN_INSTR_INDEX:
        return add_view_step(draft, STEP_INDEX, type, number);
    case NN_INSTR_CONSTANT:
        return add_source(draft, (step){STEP_CONSTANT, type, .number = instruction->number}, ONCE);
    case NN_INSTR_SCALAR:
        return add_source(draft, (step){STEP_SCALAR, type, .number = instruction->number}, ONCE);
    case NN_INSTR_FAULTED:
        return add_source(draft, (step){.kind = STEP_FAULTED, .type = type}, ONCE);
    case NN_INSTR_YIELD:
        program->yields[number] = hand_out(draft, first)->step.value;
        program->yield_types[number] = type;
        return first;
    case NN_INSTR_CAST:
        if (instruction->type != NN_BOOL)
            return convert(draft, first, type);
        return add_unary(draft, LINK_LOOP,
                         loops_for(draft->queue, draft->values[first].step.type)->casts[NN_BOOL],
                         type, first);
    case NN_INSTR_NARROW:
        return narrow(draft, first, (nn_dtype)number, type);
    default:
        return add_operation(draft, instruction, link);
    }
}

// ---- From values to steps -----------------------------------------------------------------------

// A value that ends with no uses is never computed.
static void count_uses(draft *draft)
{
    for (draft_value *user = draft->values + draft->count; user-- > draft->values;) {
        user->lasts |= user->uses > 0 && user->step.kind != STEP_CHAIN;
        for (int32_t i = 0; i < user->argument_count && user->uses > 0; i++) {
            draft_value *used = &draft->values[user->link.arguments[i]];
            used->uses++;
            used->lasts |= used->level < user->level;
            used->spreads |= used->level == ONCE && user->level != ONCE;
        }
    }
}

static int64_t operand_bytes(const draft *draft, const draft_value *value)
{
    int16_t operand = value->link.arguments[value->link.kind == LINK_SELECT];
    return dtype_bytes(compute_type(draft->values[operand].step.type));
}

// The chains have the width of most of the arithmetic, and leave the rest to loops.
static void choose_width(draft *draft)
{
    int64_t majority = 0;
    for (const draft_value *value = draft->values; value < draft->values + draft->count; value++)
        if (value->link.kind > LINK_RANDOM && value->level == PER_TILE)
            majority += operand_bytes(draft, value) == 8 ? 1 : -1;
    const routines *simd = routines_for(draft->queue, majority > 0 ? NN_F64 : NN_F32);
    draft->program->chains = simd->chains;
    for (draft_value *value = draft->values; value < draft->values + draft->count; value++)
        if (value->link.kind > LINK_RANDOM && (operand_bytes(draft, value) != simd->bytes ||
                                               (simd->bytes == 8 && value->link.kind >= LINK_ERF)))
            value->link.kind = LINK_LOOP;
}

draft_value *overwritten_load(draft *draft, int32_t view)
{
    const nn_view *stored = draft->program->views[view].view;
    for (int32_t i = 0; i < draft->count; i++) {
        const step *load = &draft->values[i].step;
        if (load->kind != STEP_LOAD || load->view >= draft->program->view_count)
            continue;
        const nn_view *loaded = draft->program->views[load->view].view;
        if (loaded->slot == stored->slot && loaded->offset * dtype_bytes(loaded->dtype) ==
                                                stored->offset * dtype_bytes(stored->dtype))
            return &draft->values[i];
    }
    return NULL;
}

// A load that is itself stored or yielded must be copied before a store overwrites it.
static void protect_loads(draft *draft)
{
    for (const draft_value *store = draft->values; store < draft->values + draft->count; store++) {
        draft_value *load =
            store->step.kind == STEP_STORE ? overwritten_load(draft, store->step.view) : NULL;
        if (load && load->fills_tile)
            load->step.in_place = false;
    }
}

// Whether a tile of this value is likely to lie in its home, and not in a view.
static bool stays_home(const draft *draft, const draft_value *value)
{
    const program *program = draft->program;
    int32_t view = value->step.kind == STEP_LOAD ? value->step.view : value->aimed_at;
    if (!value->lasts || value->step.kind == STEP_STORE || value->level == ONCE)
        return false;
    return value->level != PER_TILE || view == NN_NONE ||
           (view < program->view_count && program->views[view].columns.strides[0] != 1);
}

// As large as leaves room in L1 for what streams through.
static void choose_tile(const draft *draft)
{
    program *program = draft->program;
    int64_t bytes = 0;
    for (const draft_value *value = draft->values; value < draft->values + draft->count; value++)
        bytes += stays_home(draft, value) ? dtype_bytes(value->step.type) : 0;
    int64_t tile = MOST_TILE;
    while (tile > LEAST_TILE && bytes * tile > draft->queue->l1_bytes / 2)
        tile /= 2;
    program->tile = min(tile, round_up(program->rows * program->columns, GRAIN));
}

// The elements of a lasting value's home.
static int64_t home_size(const program *program, const draft_value *value)
{
    return value->level == ONCE && !value->fills_tile ? min(program->tile, program->chains->chunk)
                                                      : program->tile;
}

static void lay_out_scratch(builder *builder, const draft *draft)
{
    program *program = draft->program;
    int64_t total = 0;
    reserve(&total, (int64_t)(sizeof(runner) + draft->count * (sizeof(operand) + sizeof(int64_t)) +
                              (program->view_count + program->result_count) * sizeof(binding)));
    int64_t slot_bytes = program->chains->chunk * (int64_t)sizeof(double);
    int64_t slots = reserve(&total, draft->slot_count * slot_bytes);
    program->homes = plan_memory(builder, draft->count * (int64_t)sizeof(home));
    for (int32_t i = 0; i < draft->count; i++) {
        const draft_value *value = &draft->values[i];
        int64_t bytes = dtype_bytes(value->step.type);
        if (value->slot != NN_NONE)
            program->homes[i].offset = (int32_t)(slots + value->slot * slot_bytes);
        else if (value->lasts && value->step.kind != STEP_STORE)
            program->homes[i] = (home){(int32_t)reserve(&total, home_size(program, value) * bytes),
                                       value->level == ONCE ? 0 : (int32_t)bytes};
    }
    program->scratch_bytes = total;
}

// Adds a level's steps from `next` on, and returns their end.
static step *list_steps(builder *builder, draft *draft, level level, step *next)
{
    const chain_link *links = link_level(builder, draft, level);
    const draft_value *end = draft->values + draft->count;
    for (const draft_value *value = draft->values; value < end; value++) {
        if (value->level != level || !value->lasts || value->step.kind == STEP_STORE)
            continue;
        if (value->step.kind != STEP_CHAIN)
            *next++ = value->step;
        else if (level == PER_TILE)
            *next++ = (step){STEP_AIM, value->step.type, value->aimed_at != NN_NONE,
                             (int16_t)value->aimed_at, .value = value->step.value};
    }
    if (links)
        *next++ = (step){STEP_CHAIN, .links = links};
    for (const draft_value *value = draft->values; value < end; value++) {
        if (value->level == level && value->step.kind == STEP_STORE)
            *next++ = value->step;
        else if (level == ONCE && value->level == ONCE && value->spreads)
            *next++ = (step){STEP_SPREAD, value->step.type, .value = value->step.value,
                             .number.integer = home_size(draft->program, value)};
    }
    return next;
}

static void order_steps(builder *builder, draft *draft)
{
    program *program = draft->program;
    int64_t most = LEVEL_COUNT;
    for (const draft_value *value = draft->values; value < draft->values + draft->count; value++)
        most += value->lasts + value->spreads;
    step *next = program->steps = plan_memory(builder, most * (int64_t)sizeof(step));
    for (level level = ONCE; level < LEVEL_COUNT; level++) {
        next = list_steps(builder, draft, level, next);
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
        bool shuffled = !builder->is_trial && view->view->slot != NN_NONE &&
                        suits_shuffles(builder->queue, &view->columns, view->view->dtype);
        view->shuffles =
            shuffled ? plan_shuffles(builder, &view->columns, view->view->dtype) : NULL;
        program->gathers |= shuffled;
        view->flat = view->rows.count == 1 && view->columns.count == 1;
        program->transposes |= view->view->slot != NN_NONE && view->rows.strides[0] == 1 &&
                               llabs(view->columns.strides[0]) > 1;
        bool has_rows = view->view->slot != NN_NONE && view->columns.strides[0] == 1;
        bool dense = has_rows && view->flat &&
                     (program->rows == 1 || view->rows.strides[0] == program->columns);
        program->has_gaps |= has_rows && !dense && view->rows.strides[0] != 0;
        view->streams = dense && layout.result_count == 0 &&
                        program->rows * program->columns * dtype_bytes(view->view->dtype) >
                            builder->queue->l2_bytes;
    }
}

static double estimate_cost(const draft *draft)
{
    double vectors = 0; // operations on one
    for (int32_t i = 0; i < draft->source->instruction_count; i++) {
        nn_opcode opcode = draft->source->instructions[i]->opcode;
        bool slow = opcode == NN_INSTR_DIV || opcode == NN_INSTR_SQRT;
        bool moves = opcode == NN_INSTR_LOAD || opcode == NN_INSTR_STORE;
        if (draft->values[draft->value_of[i]].level >= PER_TILE)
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
    int64_t accumulators = max(builder->launch->attribute_count, MOST_SUMS);
    program->yields = plan_memory(builder, accumulators * (int64_t)sizeof(int16_t));
    program->yield_types = plan_memory(builder, accumulators * (int64_t)sizeof(nn_dtype));
    const nn_view *sums = builder->launch->sums;
    program->sum_count = sums ? (int32_t)sums->sizes[0] : 0;
    // Sums are down the last axis alone, and a filter's columns are three axes.
    builder->is_unfit |= sums && sums->sizes[2] != program->columns;

    draft draft; // clearing its arrays would take longer than all the rest
    draft.queue = builder->queue;
    draft.source = source;
    draft.layout = layout;
    draft.program = program;
    draft.count = draft.slot_count = 0;
    for (int32_t i = 0; i < source->instruction_count; i++)
        draft.value_of[i] = add_instruction(&draft, source->instructions[i]);
    program->value_count = draft.count;
    count_uses(&draft);
    choose_width(&draft);
    protect_loads(&draft);
    choose_tile(&draft);
    if (!builder->is_trial) {
        order_steps(builder, &draft);
        lay_out_scratch(builder, &draft);
    }
    program->cost = estimate_cost(&draft);
    const step *first = &draft.values[0].step;
    if (draft.count == 2 && program->sum_count == 0 && first->kind == STEP_LOAD &&
        first->view == program->view_count && draft.values[1].step.kind == STEP_STORE)
        program->plain_store = &program->views[draft.values[1].step.view];
    return program;
}

const program *compile_epilogue(builder *builder, int32_t split, nn_dtype dtype)
{
    nn_dtype type = compute_type(dtype);
    return compile_program(
        builder, builder->launch->epilogue,
        (program_layout){.split = split, .result_count = 1, .result_types = &type});
}
