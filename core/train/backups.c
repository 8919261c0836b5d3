// What a step's forward passes overwrite, such as running statistics, kept until the device has
// decided whether the step is taken. A step that is one plan never stores a backup.
#include "graph/effects.h"
#include "train/optimizer.h"

struct backup {
    nn_tensor variable;
    nn_tensor value; // a variable, which counts only while `is_held`
    int32_t is_held; // a mode
    struct backup *next;
};

void settle_skipping(nn_optimizer *self)
{
    bool may_skip = self->skips_non_finite || is_given(self->loss_scale);
    self->nn->skipping_optimizers += (int32_t)may_skip - (int32_t)self->may_skip;
    self->may_skip = may_skip;
}

static void free_backup(nn_context *nn, backup *unused)
{
    variable_cancel(unused->value);
    release_variable(&unused->value);
    release_variable(&unused->variable);
    heap_free(heap_of(nn), unused);
}

static backup *backup_for(nn_optimizer *self, variable *named)
{
    nn_context *nn = self->nn;
    for (backup *known = self->backups; known; known = known->next)
        if (slot_of(known->variable)->variable == named)
            return known;
    backup *made = heap_allocate(heap_of(nn), 1, sizeof *made);
    if (!made)
        return NULL;
    named->references++;
    made->variable = handle_create(nn, NULL, named, 0);
    made->value = variable_create(nn, constant_full(nn, named->type, 0));
    if (nn_failed(nn)) {
        free_backup(nn, made);
        return NULL;
    }
    made->next = self->backups;
    return self->backups = made;
}

void hold_backups(nn_optimizer *self, nn_tensor loss)
{
    nn_context *nn = self->nn;
    node_list replaced = {0};
    if (self->may_skip)
        effects_behind(nn, node_of(nn, loss), self->last_step, &replaced);
    for (int32_t i = 0; i < replaced.count && !nn_failed(nn); i++) {
        variable *named = replaced.items[i]->trail->variable;
        backup *kept = named ? backup_for(self, named) : NULL;
        if (!kept || mode_read(nn, &kept->is_held) ||
            nn_assign(kept->value, handle_of(nn, replaced.items[i])) != NN_OK)
            continue;
        mode_write(nn, &kept->is_held, true);
        mode_write(nn, &self->held_backups, mode_read(nn, &self->held_backups) + 1);
    }
    LIST_FREE(heap_of(nn), replaced);
}

void restore_backups_unless(nn_optimizer *self, nn_tensor allowed)
{
    if (!is_given(allowed) || mode_read(self->nn, &self->held_backups) == 0)
        return;
    for (backup *kept = self->backups; kept; kept = kept->next)
        if (mode_read(self->nn, &kept->is_held))
            nn_assign(kept->variable, nn_where(allowed, kept->variable, kept->value));
}

void discard_backups(nn_optimizer *self)
{
    if (mode_read(self->nn, &self->held_backups) == 0)
        return;
    mode_write(self->nn, &self->held_backups, 0);
    for (backup *kept = self->backups; kept; kept = kept->next) {
        if (!mode_read(self->nn, &kept->is_held))
            continue;
        variable_cancel(kept->value);
        mode_write(self->nn, &kept->is_held, false);
    }
}

void free_backups(nn_optimizer *self)
{
    while (self->backups) {
        backup *unused = self->backups;
        self->backups = unused->next;
        free_backup(self->nn, unused);
    }
    self->nn->skipping_optimizers -= self->may_skip;
}
