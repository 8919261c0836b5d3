// Turning a program's arithmetic into a chain of links (see simd/routines.h).
//
// Each value is computed just before its first use, so as a rule it is still at hand then. It is
// put into a slot only if something else comes first, or it has a further use.
#include "draft.h"

#include <string.h>

typedef struct linker {
    draft *draft;
    int32_t at_hand; // a value, or NN_NONE
    bool computed[MAX_VALUES], in_memory[MAX_VALUES];
    int16_t depths[MAX_VALUES];
    int32_t slot_count, free_count;
    int16_t free_slots[MAX_VALUES];
    int32_t count;
    chain_link
        links[3 * MAX_VALUES + MAX_VIEWS + 1]; // for each value a GET, its own link, and a PUT
} linker;

// The link that does the same with its two arguments exchanged, if there is one.
static const link_kind exchanged[LINK_KIND_COUNT] = {
    [LINK_ADD] = LINK_ADD,           [LINK_SUBTRACT] = LINK_SUBTRACT_FROM,
    [LINK_MULTIPLY] = LINK_MULTIPLY, [LINK_DIVIDE] = LINK_DIVIDE_INTO,
    [LINK_EQUAL] = LINK_EQUAL,       [LINK_NOT_EQUAL] = LINK_NOT_EQUAL,
    [LINK_LESS] = LINK_GREATER,      [LINK_LESS_EQUAL] = LINK_GREATER_EQUAL};

static chain_link *add_link(linker *self, link_kind kind, int32_t value)
{
    self->links[self->count] = (chain_link){.kind = kind, .value = (int16_t)value};
    return &self->links[self->count++];
}

// Readies the place that the next link writes a value to.
static void make_room(linker *self, int32_t number)
{
    draft_value *value = &self->draft->values[number];
    self->in_memory[number] = true;
    if (!value->lasts)
        value->slot = self->free_count ? self->free_slots[--self->free_count] : self->slot_count++;
    draft_value *load =
        value->aimed_at == NN_NONE ? NULL : overwritten_load(self->draft, value->aimed_at);
    if (load && load->uses > 0)
        load->step.in_place = false;
}

static void use_up(linker *self, int32_t number)
{
    draft_value *value = &self->draft->values[number];
    if (--value->uses == 0 && value->slot != NN_NONE)
        self->free_slots[self->free_count++] = (int16_t)value->slot;
}

static void save_what_is_at_hand(linker *self)
{
    int32_t number = self->at_hand;
    if (number == NN_NONE || self->in_memory[number] || self->draft->values[number].uses == 0)
        return;
    make_room(self, number);
    add_link(self, LINK_PUT, number);
}

static void take_in_hand(linker *self, int32_t number)
{
    if (self->at_hand != number) {
        save_what_is_at_hand(self);
        add_link(self, LINK_GET, number);
    }
    self->at_hand = number;
    use_up(self, number);
}

// A loop reads and writes memory.
static void link_loop(linker *self, int32_t number)
{
    const draft_value *value = &self->draft->values[number];
    save_what_is_at_hand(self);
    make_room(self, number);
    *add_link(self, LINK_LOOP, number) = value->link;
    for (int32_t i = 0; i < value->argument_count; i++)
        use_up(self, value->link.arguments[i]);
    self->at_hand = NN_NONE;
}

static void link_narrowing(linker *self, int32_t number)
{
    int32_t wide = self->draft->values[number].link.arguments[0];
    bool rounded = self->draft->values[wide].link.kind == LINK_ROUND_TO_BF16;
    take_in_hand(self, wide);
    make_room(self, number);
    add_link(self, rounded ? LINK_PUT_ROUNDED_BF16 : LINK_PUT_BF16, number);
}

static void link_arithmetic(linker *self, int32_t number)
{
    const draft_value *value = &self->draft->values[number];
    const int16_t *arguments = value->link.arguments;
    link_kind kind = value->link.kind;
    bool exchanges = exchanged[kind] && self->at_hand == arguments[1];
    int32_t taken = kind != LINK_GET_BF16;
    if (taken)
        take_in_hand(self, arguments[exchanges]);
    save_what_is_at_hand(self);
    chain_link *added =
        add_link(self, exchanges ? exchanged[kind] : kind, arguments[taken && !exchanges]);
    added->arguments[0] = arguments[2];
    for (int32_t i = 0; i < value->argument_count; i++)
        if (!taken || i != exchanges)
            use_up(self, arguments[i]);
    self->at_hand = number;
    if (value->lasts)
        save_what_is_at_hand(self);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than MAX_VALUES
static void compute(linker *self, int32_t number)
{
    if (self->computed[number])
        return;
    self->computed[number] = true;
    const draft_value *value = &self->draft->values[number];
    const int16_t *arguments = value->link.arguments;
    // The first argument comes last, to be at hand, unless the second would wait long in a slot.
    if (value->argument_count == 2 && self->depths[arguments[0]] > self->depths[arguments[1]])
        compute(self, arguments[0]);
    for (int32_t i = value->argument_count - 1; i >= 0; i--)
        compute(self, arguments[i]);
    if (value->link.kind == LINK_LOOP || value->link.kind == LINK_RANDOM)
        link_loop(self, number);
    else if (value->link.kind == LINK_PUT_BF16)
        link_narrowing(self, number);
    else
        link_arithmetic(self, number);
}

static void link_prefetches(linker *self)
{
    const program *program = self->draft->program;
    for (int32_t i = 0; i < self->draft->count; i++) {
        const draft_value *value = &self->draft->values[i];
        int32_t view = value->step.kind == STEP_LOAD ? value->step.view : value->aimed_at;
        if (value->level == PER_TILE && value->uses > 0 && view != NN_NONE &&
            view < program->view_count && program->views[view].streams)
            add_link(self, LINK_PREFETCH, i);
    }
}

const chain_link *link_level(builder *builder, draft *draft, level level)
{
    linker self;
    self.draft = draft;
    self.at_hand = NN_NONE;
    self.slot_count = self.free_count = self.count = 0;
    for (int32_t i = 0; i < draft->count; i++) {
        const draft_value *value = &draft->values[i];
        self.computed[i] = self.in_memory[i] =
            value->level != level || value->step.kind != STEP_CHAIN;
        self.depths[i] = 0;
        for (int32_t j = 0; j < value->argument_count && !self.computed[i]; j++)
            self.depths[i] =
                (int16_t)max(self.depths[i], self.depths[value->link.arguments[j]] + 1);
    }
    if (level == PER_TILE)
        link_prefetches(&self);
    for (int32_t i = 0; i < draft->count; i++)
        if (draft->values[i].lasts)
            compute(&self, i);
    if (self.count == 0)
        return NULL;
    add_link(&self, LINK_END, 0);
    draft->slot_count = (int32_t)max(draft->slot_count, self.slot_count);
    int64_t bytes = self.count * (int64_t)sizeof(chain_link);
    return memcpy(plan_memory(builder, bytes), self.links, (size_t)bytes);
}
