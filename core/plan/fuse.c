// Gives each value a formula, and decides which formulas are computed into memory.
#include "plan/planner.h"

#include "autograd/loops/loop.h"

// Costs count simple vector instructions.
enum {
    DIVISION_COST = 4,
    FUNCTION_COST = 12,
    // Up to this much arithmetic hides behind the load of one element, so repeating it is free.
    CHEAP_COST = 6,
    // The same for a tensor that outgrows the caches: an activation function, or its slope.
    LARGE_CHEAP_COST = 24,
    MANY_ELEMENTS = 1 << 20,
    // Repeating a formula for this few elements takes less time than one more launch.
    FEW_ELEMENTS = 256
};

typedef struct expense {
    int32_t cost;
    int32_t loads;
    int32_t full_loads; // that are not broadcast
} expense;

static int32_t step_cost(const step *self)
{
    if (self->argument_count == 0)
        return 0;
    if (self->opcode >= NN_INSTR_RANDOM)
        return FUNCTION_COST;
    return self->opcode == NN_INSTR_DIV || self->opcode == NN_INSTR_SQRT ? DIVISION_COST : 1;
}

static expense expense_of(const program *formula)
{
    expense total = {0};
    for (int32_t i = 0; i < formula->count; i++) {
        const step *here = &formula->steps[i];
        total.cost += step_cost(here);
        if (here->opcode != NN_INSTR_LOAD)
            continue;
        total.loads++;
        total.full_loads += access_is_full(here->place, &formula->shape);
    }
    return total;
}

static bool is_free(expense self)
{
    return self.loads == 0 && self.cost <= CHEAP_COST;
}

// ---- Storing ------------------------------------------------------------------------------------

void store_formula(planner *p, const program *formula, const access *place, bool overwrites)
{
    task *map = task_create(p, TASK_MAP, 0);
    map->overwrites = overwrites;
    map->parts[PART_TAIL] = *formula;
    program_store(p, &map->parts[PART_TAIL], formula->result, place);
    add_task(p, map);
}

// The shape without the axes along which the formula does not change.
static nn_shape varying_shape(const program *formula)
{
    nn_shape shape = formula->shape;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        bool varies = false;
        for (int32_t i = 0; i < formula->count; i++)
            varies = varies || (formula->steps[i].place && formula->steps[i].place->strides[axis]);
        shape.sizes[axis] = varies ? shape.sizes[axis] : 1;
    }
    return shape;
}

// What was only widened to f32, as the gradient of a cast is, takes half the bytes as it was.
static nn_dtype stored_dtype(const value *subject)
{
    if (subject->needs_dtype || subject->type.dtype != NN_F32)
        return subject->type.dtype;
    return program_exact_dtype(&subject->formula, subject->formula.result);
}

const access *value_in_memory(const value *subject)
{
    const access *place = formula_as_load(&subject->formula);
    return place && place->dtype == stored_dtype(subject) ? place : NULL;
}

// A value follows the kernel that it comes from, whose epilogue it can then be.
static axis_order stored_order(const value *subject)
{
    bool is_free_to_choose = subject->wanted_order && last_writer(&subject->formula) == NN_NONE;
    return is_free_to_choose ? *subject->wanted_order : program_order(&subject->formula);
}

const access *store_value(planner *p, value *subject, bool dense)
{
    program formula = subject->formula;
    const access *place = value_in_memory(subject);
    if (place && (!dense || access_is_dense(place, &formula.shape)))
        return place;
    bool was_load = place != NULL;
    place = subject->dense;
    if (!place) {
        if (!dense)
            formula.shape = varying_shape(&formula);
        place = access_create(p, stored_dtype(subject), &formula.shape,
                              dense ? row_major : stored_order(subject));
        store_formula(p, &formula, place, false);
        subject->dense = dense ? place : NULL;
    }
    // Other users are better off with the original, if that is free or in memory already.
    if (!dense || !(was_load || is_free(expense_of(&formula))))
        subject->formula = formula_of_access(p, &subject->type.shape, place);
    return place;
}

// ---- Element-wise ops ---------------------------------------------------------------------------

// Whether the result is always one of the arguments, or as exact as they are.
static bool keeps_precision(const value *self)
{
    nn_opcode opcode = self->op->instruction;
    bool selects = opcode == NN_INSTR_SELECT || opcode == NN_INSTR_MIN || opcode == NN_INSTR_MAX;
    for (int32_t i = opcode == NN_INSTR_SELECT; selects && i < self->input_count; i++)
        selects = self->inputs[i]->type.dtype == self->type.dtype;
    return selects;
}

static value *longest_input(const value *self)
{
    value *longest = self->inputs[0];
    for (int32_t i = 1; i < self->input_count; i++)
        if (self->inputs[i]->formula.count > longest->formula.count)
            longest = self->inputs[i];
    return longest;
}

static program joined_formula(planner *p, const value *self)
{
    const value *longest = longest_input(self);
    program formula = longest->formula;
    step last = {.opcode = self->op->instruction,
                 .type = dtype_register(self->type.dtype),
                 .argument_count = self->input_count};
    for (int32_t i = 0; i < self->input_count; i++)
        last.arguments[i] = self->inputs[i] == longest
                                ? longest->formula.result
                                : program_append(p, &formula, &self->inputs[i]->formula, false);
    bool only_widens =
        last.opcode == NN_INSTR_CAST && formula.steps[last.arguments[0]].type == last.type;
    formula.result = only_widens ? last.arguments[0] : program_add(p, &formula, last);
    if (!keeps_precision(self))
        formula.result = program_narrow(p, &formula, formula.result, self->type.dtype);
    return formula;
}

static program map_formula(planner *p, const value *self)
{
    program formula = joined_formula(p, self);
    while (!formula_fits(p, &formula, 1) && longest_input(self)->formula.count > 1) {
        store_value(p, longest_input(self), false);
        formula = joined_formula(p, self);
    }
    return formula;
}

// ---- Views --------------------------------------------------------------------------------------

static program reshape_formula(planner *p, const value *self)
{
    value *input = self->inputs[0];
    program formula = input->formula;
    if (!program_reshape(p, &formula, &self->type.shape)) {
        formula = formula_of_access(p, &input->type.shape, store_value(p, input, true));
        program_reshape(p, &formula, &self->type.shape);
    }
    return formula;
}

static program permute_formula(planner *p, const value *self)
{
    axis_order order = row_major;
    for (int32_t axis = 0; axis < self->attribute_count; axis++)
        order.axes[axis] = (int32_t)self->attributes[axis].integer;
    return program_permuted(p, &self->inputs[0]->formula, order);
}

static program broadcast_formula(planner *p, const value *self)
{
    value *input = self->inputs[0];
    expense repeated = expense_of(&input->formula);
    bool is_slight = repeated.cost <= 1 && repeated.loads <= 1;
    if (!is_slight && !is_free(repeated) && shape_count(&self->type.shape) > FEW_ELEMENTS)
        store_value(p, input, false);
    program formula = input->formula;
    formula.shape = self->type.shape;
    return formula;
}

static bool can_shift(const program *formula)
{
    for (int32_t i = 0; i < formula->count; i++)
        if (formula->steps[i].opcode == NN_INSTR_INDEX)
            return false;
    return !program_has_shift(formula);
}

static program slice_formula(planner *p, const value *self)
{
    value *input = self->inputs[0];
    int32_t shift = self->input_count > 1 ? self->inputs[1]->scalar.ordinal : NN_NONE;
    if (shift != NN_NONE && !can_shift(&input->formula))
        store_value(p, input, false);
    int32_t axis = (int32_t)self->attributes[0].integer;
    return program_sliced(p, &input->formula, axis, self->attributes[1].integer,
                          self->type.shape.sizes[axis], self->attributes[2].integer, shift);
}

// ---- Values -------------------------------------------------------------------------------------

static program source_formula(planner *p, const value *self)
{
    const nn_shape *shape = &self->type.shape;
    nn_dtype dtype = self->type.dtype;
    if (self->op->form == FORM_DATA || self->op->form == FORM_IOTA) {
        access whole = {.memory = self->memory, .shift = NN_NONE, .dtype = dtype};
        access_lay_out(&whole, shape, row_major);
        return formula_of_access(p, shape, access_copy(p, &whole));
    }
    step number = {.opcode = NN_INSTR_CONSTANT, .type = dtype_register(dtype)};
    if (self->op->form == FORM_SCALAR) {
        number.opcode = NN_INSTR_SCALAR;
        number.number.integer = add_run_scalar(p, self->scalar);
    } else {
        number.number = self->attributes[0];
    }
    program formula = formula_of_step(p, shape, number);
    formula.result = program_narrow(p, &formula, 0, dtype);
    return formula;
}

static program formula_for(planner *p, value *self)
{
    switch (self->op->form) {
    case FORM_ALIAS:
        return self->inputs[0]->formula;
    case FORM_RESHAPE:
        return reshape_formula(p, self);
    case FORM_PERMUTE:
        return permute_formula(p, self);
    case FORM_BROADCAST:
        return broadcast_formula(p, self);
    case FORM_SLICE:
        return slice_formula(p, self);
    case FORM_ASSEMBLE:
        return fuse_assemble(p, self);
    case FORM_MAP:
        return map_formula(p, self);
    case FORM_REDUCE:
        return fuse_reduce(p, self);
    case FORM_KERNEL:
        if (is_loop(self->op))
            return fuse_loop(p, self);
        return self->op->run_on_host ? fuse_host(p, self) : fuse_kernel(p, self);
    case FORM_OUTPUT:
        return kernel_output(p, self->inputs[0]->work, (int32_t)self->attributes[0].integer);
    default:
        return source_formula(p, self);
    }
}

// Whether a kernel has just computed a term of this sum, and nothing else needs that term. Its
// epilogue can then do the adding, and a long sum of products never holds more than two of them.
static bool accumulates(const planner *p, const value *self)
{
    if (self->op->form != FORM_MAP || self->op->instruction != NN_INSTR_ADD)
        return false;
    const value *newest = NULL;
    int32_t writer = NN_NONE;
    for (int32_t i = 0; i < self->input_count; i++) {
        const access *place = formula_as_load(&self->inputs[i]->formula);
        if (!place || place->memory->writer == NN_NONE)
            return false;
        newest = place->memory->writer > writer ? self->inputs[i] : newest;
        writer = place->memory->writer > writer ? place->memory->writer : writer;
    }
    const task *producer = p->tasks.items[writer];
    return newest && !newest->is_shared && producer->kind == TASK_KERNEL &&
           producer->parts[PART_TAIL].count > 0;
}

// Two kernels may round one formula differently, and an extreme must equal one of the elements.
static bool must_be_computed_once(const value *self)
{
    return self->is_ranked && self->is_shared && nn_dtype_is_float(self->type.dtype) &&
           self->formula.count > 1;
}

// A number that was worked out in f64 would make every kernel that uses it repeat that.
static bool is_rounded_number(const value *self)
{
    return self->op->form == FORM_MAP && self->op->instruction == NN_INSTR_CAST &&
           self->type.shape.rank == 0 && self->inputs[0]->type.dtype == NN_F64;
}

static const access *first_full_load(const program *formula)
{
    for (int32_t i = 0; i < formula->count; i++)
        if (access_is_full(formula->steps[i].place, &formula->shape))
            return formula->steps[i].place;
    return NULL;
}

// For a shared formula with at most one full load, of which either it or that load is kept.
static bool is_better_stored(const planner *p, const value *self, expense each_use)
{
    int32_t cost = each_use.cost;
    const access *source = first_full_load(&self->formula);
    if (!source || shape_count(&self->type.shape) < MANY_ELEMENTS)
        return cost > CHEAP_COST;
    size_t source_bytes = nn_dtype_size(source->dtype);
    size_t own_bytes = nn_dtype_size(stored_dtype(self));
    // Storing would keep a second large tensor, as with the activation of an MLP's gate. A CPU has
    // arithmetic to spare only for such a bare activation, most of which its gradient needs anyway.
    if (source->memory->is_shared && source_bytes <= own_bytes &&
        (!p->limits.host_memory || each_use.loads == 1))
        return cost > LARGE_CHEAP_COST;
    // An epilogue stores it in the source's stead, as with a product plus its bias.
    int32_t writer = source->memory->writer;
    bool replaces = !source->memory->is_shared && own_bytes <= source_bytes && writer != NN_NONE &&
                    p->tasks.items[writer]->parts[PART_TAIL].count > 0 &&
                    source->memory->bytes == shape_count(&self->type.shape) * (int64_t)source_bytes;
    return cost > (replaces ? 0 : CHEAP_COST);
}

static bool is_worth_storing(const planner *p, const value *self)
{
    expense each_use = expense_of(&self->formula);
    if (is_free(each_use))
        return false;
    if (!p->nn->options.fuse)
        return self->op->form == FORM_MAP;
    if (each_use.full_loads == 2 && accumulates(p, self))
        return true;
    return self->is_shared &&
           (self->needs_memory || each_use.full_loads > 1 || is_better_stored(p, self, each_use));
}

void fuse_values(planner *p)
{
    for (int32_t i = 0; i < p->values.count; i++) {
        value *self = p->values.items[i];
        if (!self->group)
            continue;
        self->formula = formula_for(p, self);
        if (self->is_output || is_worth_storing(p, self))
            store_value(p, self, self->needs_dense);
        if (self->op == &op_read_window)
            store_value(p, self, true);
        if (must_be_computed_once(self) || is_rounded_number(self))
            store_value(p, self, false);
        for (int32_t k = 0; self->is_shared && !self->results && k < self->formula.count; k++)
            if (self->formula.steps[k].opcode == NN_INSTR_LOAD)
                self->formula.steps[k].place->memory->is_shared = true;
    }
}
