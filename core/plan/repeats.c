// Stores the values that run after run would compute again.
//
// A run stores only what is read. So a loop that extends a graph and reads something at each step,
// as an adaptive integrator does, would start from the beginning each time. Each node counts the
// runs that have computed it, and two rules bound that count:
//
// - Where newer work goes on from older, the older value is *remembered*. Once the work has gone on
//   from a later one, it is forgotten again, so that a chain holds only its latest state. A
//   backward pass does not count as going on: it reads every activation, and is better fused with
//   them.
// - A value that several runs have computed is stored if something outside this run holds it.
#include "plan/outline.h"

enum {
    // Less than a kernel, or so many element-wise ops in a row, is cheaper to repeat than to load.
    WORTH_STORING = 8,
    UNKNOWN_ROOM = 256 << 20, // bytes, on a GPU with no limit
    ROOM_SHARE = 8 // of the free memory, which is all that may go to what nobody asked for
};

static outline_entry *source_entry(const outline *self, const node *subject, int32_t index)
{
    return &self->entries.items[node_sources(subject)[index]->position];
}

static void weigh_entries(outline *self)
{
    for (int32_t i = 0; i < self->entries.count; i++) {
        outline_entry *entry = &self->entries.items[i];
        const node *subject = entry->subject;
        int32_t weight = 0;
        for (int32_t k = 0; k < entry_source_count(entry); k++) {
            outline_entry *source = source_entry(self, subject, k);
            weight = source->weight > weight ? source->weight : weight;
            source->uses++;
            source->feeds_new_work |= subject->runs == 0;
            source->is_wanted |= !subject->is_backward && source->subject->runs > subject->runs;
        }
        if (!entry->is_end && node_is_worth_memory(subject))
            weight += op_hides_inputs(subject->op) ? WORTH_STORING : 1;
        entry->weight = (uint8_t)(weight < WORTH_STORING ? weight : WORTH_STORING);
    }
}

static bool is_overdue(const outline_entry *entry)
{
    return entry->subject->runs >= MOST_RUNS && entry->subject->references > entry->uses;
}

static int64_t spare_room(const nn_context *nn)
{
    int64_t limit = pool_limit(&nn->pool);
    return limit ? (limit - nn->pool.tensor_bytes) / ROOM_SHARE : UNKNOWN_ROOM;
}

bool store_repeats(nn_context *nn, outline *self)
{
    weigh_entries(self);
    int64_t room = spare_room(nn);
    for (int32_t i = self->entries.count - 1; i >= 0; i--) {
        outline_entry *entry = &self->entries.items[i];
        const node *subject = entry->subject;
        if (entry->is_end || entry->is_target || entry->weight < WORTH_STORING ||
            !(entry->is_wanted || is_overdue(entry)))
            continue;
        if (!node_can_be_stored(subject)) {
            for (int32_t k = 0; k < entry_source_count(entry); k++)
                source_entry(self, subject, k)->is_wanted = true;
        } else if (type_bytes(&subject->type) <= room) {
            room -= type_bytes(&subject->type);
            if (!outline_add_target(nn, self, entry))
                return false;
            self->targets.items[self->targets.count - 1].is_remembered = entry->is_wanted;
        }
    }
    return true;
}

void note_run(nn_context *nn, const outline *self)
{
    bool goes_on = false;
    for (int32_t i = 0; i < self->targets.count; i++) {
        const target *goal = &self->targets.items[i];
        goal->value->is_remembered = goal->is_remembered && !goal->value->was_forgotten;
        goes_on = goes_on || goal->is_remembered;
    }
    for (int32_t i = 0; i < self->entries.count; i++) {
        const outline_entry *entry = &self->entries.items[i];
        node *subject = entry->subject;
        if (!entry->is_end) {
            subject->runs += subject->runs < UINT8_MAX;
        } else if (goes_on && subject->is_remembered && !entry->feeds_new_work) {
            pool_release(&nn->pool, subject->storage);
            subject->storage = NULL;
            subject->is_remembered = false;
            subject->was_forgotten = true;
        }
    }
}
