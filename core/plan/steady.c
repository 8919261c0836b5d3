// Cutting off the part of a step that stays the same while sizes change.
//
// When each step has a new mesh or length, each needs a new plan. Yet the updates, which are about
// half of a small model's plan, have the sizes of the variables. As a leg of their own they are
// planned once. Outlines that differ only in sizes and attributes are a *family*.
#include "plan/legs.h"

#include "base/table.h"

enum {
    LEAST_MISSES = 4,      // of a family, so that a last, smaller batch changes nothing
    LEAST_NODES = 32,      // in the last leg
    MOST_BYTES = 16 << 20, // that cross. Beyond this a step takes far longer than its plan
    VARIES = 0
};

// What is known of an entry.
enum {
    IS_AVAILABLE = 1, // to the last leg, at the same size every time
    FITS_LAST = 2,    // all its sources are
    FOR_FIRST = 4,    // it has a user in that leg
    FOR_LAST = 8
};

// ---- Families -----------------------------------------------------------------------------------

static uint64_t structure_of(const outline *wanted)
{
    uint64_t hash = (uint64_t)wanted->entries.count;
    for (int32_t i = 0; i < wanted->entries.count; i++) {
        const outline_entry *entry = &wanted->entries.items[i];
        uint64_t word = entry->is_end ? 0 : (uintptr_t)entry->subject->op;
        for (int32_t k = 0; k < entry_source_count(entry); k++)
            word = 31 * word + (uint64_t)node_sources(entry->subject)[k]->position;
        hash = hash_mix(hash, word);
    }
    return hash;
}

static uint64_t sizes_of(const outline_entry *entry)
{
    const node *subject = entry->subject;
    op_form form = subject->op->form;
    uint64_t hash = 1;
    for (int32_t axis = 0; axis < subject->type.shape.rank; axis++)
        hash = hash_mix(hash, (uint64_t)subject->type.shape.sizes[axis]);
    bool has_attributes = !entry->is_end && form != FORM_SCALAR && form != FORM_ALIAS;
    for (int32_t i = 0; has_attributes && i < subject->attribute_count; i++)
        hash = hash_mix(hash, (uint64_t)subject->attributes[i].integer);
    return hash | 1;
}

// The outline's family, which has now seen it. NULL on failure.
static const family *note_miss(nn_context *nn, families *known, const outline *wanted)
{
    uint64_t structure = structure_of(wanted);
    family *found = known->items;
    while (found < known->items + MOST_FAMILIES &&
           (found->structure != structure || found->sizes.count != wanted->entries.count))
        found++;
    if (found == known->items + MOST_FAMILIES) {
        found = &known->items[known->next++ % MOST_FAMILIES];
        if (!LIST_RESERVE(&nn->memory, found->sizes, wanted->entries.count))
            return NULL;
        found->structure = structure;
        found->sizes.count = wanted->entries.count;
        found->misses = 0;
    }
    for (int32_t i = 0; i < wanted->entries.count; i++) {
        uint64_t sizes = sizes_of(&wanted->entries.items[i]);
        found->sizes.items[i] =
            found->misses == 0 || found->sizes.items[i] == sizes ? sizes : VARIES;
    }
    found->misses += found->misses < LEAST_MISSES;
    return found;
}

void families_free(nn_context *nn, families *known)
{
    for (int32_t i = 0; i < MOST_FAMILIES; i++)
        LIST_FREE(&nn->memory, known->items[i].sizes);
}

// ---- The cut ------------------------------------------------------------------------------------

static void find_steady(outline *wanted, const family *own)
{
    outline_entry *entries = wanted->entries.items;
    for (int32_t i = 0; i < wanted->entries.count; i++) {
        const node *subject = entries[i].subject;
        bool is_steady = own->sizes.items[i] != VARIES;
        bool fits = is_steady && (entries[i].is_end || !subject->op->run_on_host);
        for (int32_t k = 0; fits && k < entry_source_count(&entries[i]); k++)
            fits = entries[node_sources(subject)[k]->position].marks & IS_AVAILABLE;
        entries[i].marks = fits                                       ? FITS_LAST | IS_AVAILABLE
                           : is_steady && node_can_be_stored(subject) ? IS_AVAILABLE
                                                                      : 0;
    }
}

// False if some assignment cannot go in the last leg. A patch needs to see who reads its table.
static bool mark_commits(outline *wanted)
{
    for (int32_t i = 0; i < wanted->targets.count; i++) {
        const target *goal = &wanted->targets.items[i];
        outline_entry *entry = &wanted->entries.items[goal->value->position];
        if (goal->old && (!(entry->marks & FITS_LAST) || scatters_into_old(goal)))
            return false;
        entry->is_target = !goal->old;
        entry->marks |= goal->old ? FOR_LAST : FOR_FIRST;
    }
    return true;
}

static bool find_crossings(nn_context *nn, outline *wanted, crossing_list *found)
{
    outline_entry *entries = wanted->entries.items;
    int32_t last_count = 0;
    int64_t bytes = 0;
    for (int32_t i = wanted->entries.count - 1; i >= 0; i--) {
        node *subject = entries[i].subject;
        uint8_t marks = entries[i].marks;
        bool is_first = !(marks & FITS_LAST) || (marks & FOR_FIRST && node_can_be_stored(subject));
        if (!entries[i].is_end && (entries[i].is_target || (marks & FOR_LAST && is_first))) {
            if (!LIST_PUSH(&nn->memory, *found, ((crossing){subject, 1, 0})))
                return false;
            bytes += type_bytes(&subject->type);
            marks = FOR_FIRST;
        }
        last_count += (marks & FOR_LAST) != 0;
        for (int32_t k = 0; k < entry_source_count(&entries[i]); k++)
            entries[node_sources(subject)[k]->position].marks |= marks & (FOR_FIRST | FOR_LAST);
    }
    return last_count >= LEAST_NODES && bytes <= MOST_BYTES;
}

bool cut_off_steady_leg(nn_context *nn, families *known, outline *wanted, crossing_list *found)
{
    if (!wanted->has_commits || wanted->entries.count < LEAST_NODES)
        return true;
    const family *own = note_miss(nn, known, wanted);
    if (!own || own->misses < LEAST_MISSES)
        return own != NULL;
    find_steady(wanted, own);
    if (!mark_commits(wanted) || !find_crossings(nn, wanted, found))
        found->count = 0;
    return is_usable(nn);
}
