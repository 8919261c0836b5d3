// Building scalar programs: adding steps, joining programs, dropping what is dead.
#include "plan/planner.h"

#include <string.h>

// Lets the longest of the programs that share some steps grow without copying them, which keeps a
// long chain of ops linear in time and memory.
typedef struct step_room {
    int32_t used;
    int32_t capacity;
} step_room;

static void make_room(planner *p, program *self)
{
    step_room *room = self->room;
    if (room && room->used == self->count && room->used < room->capacity)
        return;
    int32_t capacity = 2 * self->count + 2;
    self->room = scratch(p, 1, sizeof *room + (size_t)capacity * sizeof(step));
    *self->room = (step_room){self->count, capacity};
    step *steps = (step *)(self->room + 1);
    if (self->count)
        memcpy(steps, self->steps, (size_t)self->count * sizeof(step));
    self->steps = steps;
}

static bool has_effect(const step *self)
{
    return self->opcode == NN_INSTR_STORE || self->opcode == NN_INSTR_YIELD;
}

static bool step_equal(const step *a, const step *b)
{
    return a->opcode == b->opcode && a->type == b->type && a->number.integer == b->number.integer &&
           memcmp(a->arguments, b->arguments, sizeof a->arguments) == 0 &&
           (!a->place || access_equal(a->place, b->place));
}

int32_t program_add(planner *p, program *self, step added)
{
    int32_t earliest = 0; // an equal step comes after its arguments
    for (int32_t i = 0; i < added.argument_count; i++)
        earliest = added.arguments[i] >= earliest ? added.arguments[i] + 1 : earliest;
    for (int32_t i = earliest; i < self->count; i++)
        if (step_equal(&self->steps[i], &added))
            return i;
    make_room(p, self);
    self->room->used++;
    self->steps[self->count] = added;
    return self->count++;
}

static bool is_zero(const step *self)
{
    return self->opcode == NN_INSTR_CONSTANT && self->number.integer == 0;
}

// Looks through a choice between a register and zero, as a ReLU and its gradient make.
nn_dtype program_exact_dtype(const program *self, int32_t source)
{
    const step *here = &self->steps[source];
    while (here->opcode == NN_INSTR_SELECT || here->opcode == NN_INSTR_MIN ||
           here->opcode == NN_INSTR_MAX) {
        const step *first = &self->steps[here->arguments[here->argument_count - 2]];
        const step *second = &self->steps[here->arguments[here->argument_count - 1]];
        if (!is_zero(first) && !is_zero(second))
            break;
        here = is_zero(first) ? second : first;
    }
    if (here->opcode == NN_INSTR_NARROW)
        return (nn_dtype)here->number.integer;
    return here->opcode == NN_INSTR_LOAD ? here->place->dtype : (nn_dtype)here->type;
}

int32_t program_narrow(planner *p, program *self, int32_t source, nn_dtype dtype)
{
    if (dtype_register(dtype) == dtype || is_zero(&self->steps[source]) ||
        program_exact_dtype(self, source) == dtype)
        return source;
    step narrow = {NN_INSTR_NARROW, dtype_register(dtype), 1, {source}, {.integer = dtype}, NULL};
    return program_add(p, self, narrow);
}

void program_store(planner *p, program *self, int32_t source, const access *place)
{
    const step *last = &self->steps[source];
    if (last->opcode == NN_INSTR_NARROW && last->number.integer == place->dtype)
        source = last->arguments[0]; // the store rounds anyway
    program_add(p, self,
                (step){NN_INSTR_STORE, dtype_register(place->dtype), 1, {source}, {0}, place});
}

// The register that holds what a load would find, or NN_NONE.
static int32_t forwarded(planner *p, program *self, const access *place)
{
    for (int32_t i = 0; i < self->count; i++) {
        const step *store = &self->steps[i];
        if (store->opcode == NN_INSTR_STORE && access_equal(store->place, place))
            return program_narrow(p, self, store->arguments[0], place->dtype);
    }
    return NN_NONE;
}

static step renumbered(step self, const int16_t *registers)
{
    for (int32_t i = 0; i < self.argument_count; i++)
        self.arguments[i] = registers[self.arguments[i]];
    return self;
}

int32_t program_append(planner *p, program *self, const program *other, bool forward)
{
    if (other->steps == self->steps && other->count <= self->count)
        return other->result;
    int16_t *registers = scratch(p, other->count, sizeof *registers);
    for (int32_t i = 0; i < other->count; i++) {
        const step *next = &other->steps[i];
        bool may_forward = forward && next->opcode == NN_INSTR_LOAD;
        int32_t known = may_forward ? forwarded(p, self, next->place) : NN_NONE;
        registers[i] =
            known != NN_NONE ? known : program_add(p, self, renumbered(*next, registers));
    }
    return registers[other->result];
}

program formula_of_step(planner *p, const nn_shape *shape, step only)
{
    program made = {.shape = *shape};
    program_add(p, &made, only);
    return made;
}

program formula_of_access(planner *p, const nn_shape *shape, const access *place)
{
    return formula_of_step(p, shape,
                           (step){.opcode = place->memory ? NN_INSTR_LOAD : NN_INSTR_INDEX,
                                  .type = dtype_register(place->dtype),
                                  .place = place});
}

const access *formula_as_load(const program *self)
{
    const step *only = self->steps;
    bool is_load = self->count == 1 && only->opcode == NN_INSTR_LOAD;
    return is_load && only->place->shift == NN_NONE ? only->place : NULL;
}

bool program_has_shift(const program *self)
{
    for (int32_t i = 0; i < self->count; i++)
        if (self->steps[i].place && self->steps[i].place->shift != NN_NONE)
            return true;
    return false;
}

// The effects come last in the result, as the plugin contract wants.
void program_prune(planner *p, program *self)
{
    if (self->count == 0)
        return;
    bool *is_live = scratch(p, self->count, sizeof *is_live);
    for (int32_t i = self->count - 1; i >= 0; i--) {
        const step *here = &self->steps[i];
        if (has_effect(here))
            is_live[i] = !here->place || buffer_is_needed(here->place->memory);
        for (int32_t k = 0; is_live[i] && k < here->argument_count; k++)
            is_live[here->arguments[k]] = true;
    }
    int16_t *registers = scratch(p, self->count, sizeof *registers);
    program kept = {.shape = self->shape, .steps = scratch(p, self->count, sizeof(step))};
    for (int32_t effects = 0; effects <= 1; effects++) {
        for (int32_t i = 0; i < self->count; i++) {
            if (!is_live[i] || has_effect(&self->steps[i]) != effects)
                continue;
            registers[i] = kept.count;
            kept.steps[kept.count++] = renumbered(self->steps[i], registers);
        }
    }
    *self = kept;
}
