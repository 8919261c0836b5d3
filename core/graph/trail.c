// Trails: what a tensor was computed from, without the values.
#include "graph/context.h"

enum { MOST_SPARE_TRAILS = 1 << 14 };

static void free_trail(nn_context *nn, trail *dead)
{
    LIST_FREE(&nn->memory, dead->sources);
    heap_free(&nn->memory, dead);
}

// A spare keeps the room for its sources, and weighs as many trails as would fit there.
static int32_t spare_weight(const trail *self)
{
    return 1 + self->sources.capacity / (int32_t)(sizeof *self / sizeof(trail *));
}

trail *trail_create(nn_context *nn, int64_t serial)
{
    trail *made = nn->spare_trails;
    if (made) {
        nn->spare_trails = made->next;
        nn->spare_trail_count -= spare_weight(made);
    } else {
        made = heap_allocate(&nn->memory, 1, sizeof *made);
    }
    if (!made)
        return NULL;
    made->owners = made->references = 1;
    made->is_cut = false;
    made->serial = serial;
    return made;
}

trail *trail_own(trail *self)
{
    if (self) {
        self->owners++;
        self->references++;
    }
    return self;
}

static void trail_release(nn_context *nn, trail *self)
{
    if (--self->references > 0)
        return;
    self->next = NULL;
    for (trail *dying = self; dying;) {
        trail *dead = dying;
        dying = dead->next;
        while (dead->sources.count > 0) {
            trail *source = dead->sources.items[--dead->sources.count];
            if (--source->references == 0) {
                source->next = dying;
                dying = source;
            }
        }
        if (nn->spare_trail_count + spare_weight(dead) > MOST_SPARE_TRAILS) {
            free_trail(nn, dead);
            continue;
        }
        nn->spare_trail_count += spare_weight(dead);
        dead->next = nn->spare_trails;
        nn->spare_trails = dead;
    }
}

void trail_disown(nn_context *nn, trail *self)
{
    if (!self)
        return;
    if (--self->owners == 0 && self->references > 1)
        trail_shorten(nn, self);
    trail_release(nn, self);
}

void trail_free_spares(nn_context *nn)
{
    while (nn->spare_trails) {
        trail *spare = nn->spare_trails;
        nn->spare_trails = spare->next;
        free_trail(nn, spare);
    }
}

void trail_add(nn_context *nn, trail *self, trail *source)
{
    if (self && source && LIST_PUSH(&nn->memory, self->sources, source))
        source->references++;
}

// A node that gets its trail now goes on the stack, to get that trail's sources.
static trail *visit(nn_context *nn, node *subject, node **stack)
{
    if (subject && !subject->trail && nn_dtype_is_float(subject->type.dtype) &&
        subject->op->form != FORM_LITERAL) {
        subject->trail = trail_create(nn, subject->serial);
        subject->next = *stack;
        *stack = subject;
    }
    return subject ? subject->trail : NULL;
}

trail *trail_of(nn_context *nn, node *subject)
{
    node *stack = NULL;
    trail *found = visit(nn, subject, &stack);
    while (stack) {
        node *user = stack;
        stack = user->next;
        for (int32_t i = 0; i < user->input_count && node_is_differentiable(user); i++)
            trail_add(nn, user->trail, visit(nn, user->inputs[i], &stack));
    }
    return found;
}

void trail_shorten(nn_context *nn, trail *self)
{
    int64_t mark = trail_new_mark(nn);
    for (int32_t i = 0; self && i < self->sources.count;) {
        trail *source = self->sources.items[i];
        bool is_new = source->mark != mark;
        source->mark = mark;
        int64_t room = (int64_t)self->sources.count + source->sources.count;
        if (is_new && (source->owners > 0 || !LIST_RESERVE(&nn->memory, self->sources, room))) {
            i++;
            continue;
        }
        self->sources.items[i] = self->sources.items[--self->sources.count];
        for (int32_t k = 0; is_new && k < source->sources.count; k++)
            trail_add(nn, self, source->sources.items[k]);
        trail_release(nn, source);
    }
}

int64_t trail_new_mark(nn_context *nn)
{
    return ++nn->trail_mark;
}

void trail_mark_sources(trail *self, int64_t mark, bool crosses_cuts, int64_t oldest)
{
    if (self)
        self->next = NULL;
    for (trail *stack = self; stack;) {
        const trail *user = stack;
        stack = user->next;
        for (int32_t i = 0; i < user->sources.count && (crosses_cuts || !user->is_cut); i++) {
            trail *source = user->sources.items[i];
            if (source->mark == mark || source->serial < oldest)
                continue;
            source->mark = mark;
            source->next = stack;
            stack = source;
        }
    }
}
