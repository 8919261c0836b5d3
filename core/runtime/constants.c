// What a compiled step computes once, while it is traced, rather than at each replay.
//
// Most constants cost a replay nothing, since they fuse into what reads them. A scatter does not,
// and a table that is filled in piece by piece is a long chain of them.
#include "ops/definitions.h"
#include "runtime/evaluate.h"
#include "runtime/run.h"

// The trace holds each for good. A larger one takes long enough to hide its launch.
enum { MOST_STORED_BYTES = 1 << 20 };

typedef struct finding {
    bool is_constant; // the same at every replay
    bool is_needed;   // by what a replay runs
} finding;

static bool is_constant(const outline_entry *entry, const finding *found)
{
    const node *subject = entry->subject;
    const op_def *op = subject->op;
    if (subject->variable || op == &op_placeholder || op == &op_traced_number)
        return false;
    // Any other kernel may hide a loop or a call of the host.
    bool is_plain = op->form != FORM_KERNEL || op == &op_scatter || op == &op_gather;
    bool constant = entry->is_end || is_plain;
    for (int32_t i = 0; constant && i < entry_source_count(entry); i++)
        constant = found[node_sources(subject)[i]->position].is_constant;
    return constant;
}

// A node from before the trace is the caller's, who may yet want its gradient.
static bool is_worth_storing(const nn_context *nn, const outline_entry *entry)
{
    const node *subject = entry->subject;
    return subject->op == &op_scatter && !entry->is_end && !subject->shortcut &&
           subject->serial > nn->trace_began && type_bytes(&subject->type) <= MOST_STORED_BYTES;
}

// Lists the last scatter of each constant chain.
static void choose(nn_context *nn, const outline *wanted, finding *found, node_list *chosen)
{
    const outline_entry *entries = wanted->entries.items;
    for (int32_t i = 0; i < wanted->entries.count; i++)
        found[i] = (finding){.is_constant = is_constant(&entries[i], found)};
    for (int32_t i = 0; i < wanted->targets.count; i++)
        found[wanted->targets.items[i].value->position].is_needed = true;
    for (int32_t i = wanted->entries.count - 1; i >= 0; i--) {
        node *subject = entries[i].subject;
        if (!found[i].is_needed)
            continue;
        if (found[i].is_constant && is_worth_storing(nn, &entries[i]))
            (void)LIST_PUSH(&nn->memory, *chosen, subject);
        else
            for (int32_t k = 0; k < entry_source_count(&entries[i]); k++)
                found[node_sources(subject)[k]->position].is_needed = true;
    }
}

bool store_constants(nn_context *nn)
{
    const outline *wanted = &nn->evaluator->wanted;
    finding *found = heap_allocate(&nn->memory, (size_t)wanted->entries.count, sizeof *found);
    node_list chosen = {0};
    if (found)
        choose(nn, wanted, found, &chosen);
    heap_free(&nn->memory, found);
    for (int32_t i = 0; i < chosen.count; i++) // one may be what only another refers to
        node_retain(chosen.items[i]);
    // An index out of range then fails the trace, before any variable changes.
    bool stored =
        chosen.count > 0 && evaluate_apart(nn, chosen.items, chosen.count) && wait_for_device(nn);
    nodes_release(nn, &chosen);
    LIST_FREE(&nn->memory, chosen);
    return stored;
}
