// Cutting a run of very many small nodes into legs, each of which is a plan.
//
// Planning takes about a kilobyte for each node, which in a long loop over small tensors is far
// more than the tensors take. In legs it takes a bounded amount. And since the cuts fall at like
// places of the loop's body, the legs share a few plans, whatever the loop's length.
#include "plan/legs.h"

#include "base/table.h"

enum {
    LEAST_NODES = 16384, // of a run that is cut
    LEG_NODES = 512,     // at least; at most twice as many
    // For each node on average. Larger tensors dwarf their plan, and need its arena and layouts.
    MOST_BYTES = 32 << 10
};

typedef struct waiting {
    int64_t rank;
    node *subject;
} waiting;

// The walk takes nodes from the newest to the oldest, so it has seen all users of each. A node's
// `position` is the last leg that needs it.
typedef struct cutter {
    nn_context *nn;
    LIST(waiting) queue; // a binary heap
    int32_t leg;
    int32_t length;   // of that leg
    uint64_t pattern; // a hash of the latest 64 nodes
    table cuts;       // by the pattern at each
} cutter;

// The results of a kernel go with it, even those that a backward pass asked for much later.
static bool goes_with_source(const node *subject)
{
    return subject->op->form == FORM_OUTPUT && !subject->shortcut;
}

static bool enqueue(cutter *self, node *subject)
{
    waiting added = {2 * subject->serial, subject};
    if (goes_with_source(subject))
        added.rank = 2 * subject->inputs[0]->serial + 1;
    if (!LIST_PUSH(&self->nn->memory, self->queue, added))
        return false;
    waiting *items = self->queue.items;
    int32_t at = self->queue.count - 1;
    for (; at > 0 && items[(at - 1) / 2].rank < added.rank; at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = added;
    return true;
}

static node *take_newest(cutter *self)
{
    waiting *items = self->queue.items;
    node *newest = items[0].subject;
    int32_t count = --self->queue.count;
    int32_t at = 0;
    for (int32_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && items[child + 1].rank > items[child].rank;
        if (items[child].rank <= items[count].rank)
            break;
        items[at] = items[child];
    }
    items[at] = items[count];
    return newest;
}

static bool need(cutter *self, node *subject, int32_t leg)
{
    if (subject->walk == self->nn->walk) {
        subject->position = leg < subject->position ? leg : subject->position;
        return true;
    }
    subject->walk = self->nn->walk;
    subject->position = leg;
    return is_outline_end(self->nn, subject) ? is_usable(self->nn) : enqueue(self, subject);
}

// A leg ends where the nodes look as they did at an earlier cut. No address goes into the hash,
// since results must repeat.
static bool advance(cutter *self, const node *subject)
{
    uint64_t kind = hash_mix(0, (uint64_t)subject->op->form << 8 | subject->op->instruction);
    self->pattern = 2 * self->pattern + hash_mix(kind, (uint64_t)type_bytes(&subject->type));
    if (++self->length < LEG_NODES || goes_with_source(subject) ||
        (self->length < 2 * LEG_NODES && table_get(&self->cuts, self->pattern) == NN_NONE))
        return true;
    self->length = 0;
    return table_set(&self->nn->memory, &self->cuts, self->pattern, self->leg++);
}

bool cut_into_legs(nn_context *nn, const outline *wanted, crossing_list *found)
{
    if (nn->counters.nodes < LEAST_NODES)
        return true;
    cutter self = {.nn = nn};
    nn->walk++;
    bool ok = true;
    for (int32_t i = 0; ok && i < wanted->targets.count; i++)
        ok = need(&self, wanted->targets.items[i].value, 0);
    int64_t count = 0;
    double bytes = 0;
    for (; ok && self.queue.count > 0; count++) {
        node *subject = take_newest(&self);
        bool is_stored = node_can_be_stored(subject);
        if (is_stored && subject->position < self.leg)
            ok = LIST_PUSH(&nn->memory, *found, ((crossing){subject, self.leg, subject->position}));
        bytes += is_stored ? (double)type_bytes(&subject->type) : 0;
        for (int32_t i = 0; ok && i < node_source_count(subject); i++)
            ok = need(&self, node_sources(subject)[i], is_stored ? self.leg : subject->position);
        ok = ok && advance(&self, subject);
    }
    LIST_FREE(&nn->memory, self.queue);
    table_free(&nn->memory, &self.cuts);
    if (!ok || count < LEAST_NODES || bytes > (double)count * MOST_BYTES)
        found->count = 0;
    return ok;
}
