// Taking back several runs at once. A run writes over a value only if nothing else refers to it, so
// a reference is all that it takes to keep one.
#include "runtime/journal.h"

#include "runtime/evaluate.h"

void journal_begin(nn_context *nn, journal *self)
{
    *self = (journal){.outer = nn->evaluator->journal, .began = nn->node_serial};
    nn->evaluator->journal = self;
}

void journal_note(nn_context *nn, variable *subject)
{
    for (journal *self = nn->evaluator->journal; self; self = self->outer) {
        journal_entry entry = {subject, subject->stored};
        if (entry.value->serial <= self->began && LIST_PUSH(&nn->memory, self->entries, entry)) {
            subject->references++;
            node_retain(entry.value);
        }
    }
}

void journal_end(nn_context *nn, journal *self)
{
    bool has_failed = !is_usable(nn);
    if (has_failed)
        variables_cancel_all(nn);
    for (int32_t i = 0; i < self->entries.count; i++) {
        journal_entry entry = self->entries.items[i];
        node_release(nn, has_failed ? entry.subject->stored : entry.value);
        if (has_failed)
            entry.subject->stored = entry.value;
        variable_release(nn, entry.subject);
    }
    LIST_FREE(&nn->memory, self->entries);
    nn->evaluator->journal = self->outer;
}
