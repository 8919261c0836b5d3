// Gives the temporaries their places in the arena. Those whose lifetimes do not meet share bytes.
#include "plan/planner.h"

#include <stdlib.h>
#include <string.h>

// Free bytes of a chunk. Each chunk ends in a gap that reaches to the device's largest buffer.
typedef struct gap {
    int32_t chunk;
    int64_t start;
    int64_t end;
} gap;

typedef struct arena {
    gap *gaps; // in order, with room for as many as there can be
    int32_t gap_count;
    int64_t alignment;
    int64_t chunk_bytes;
    int32_t first_slot;
} arena;

static int64_t padded_bytes(const arena *self, const buffer *memory)
{
    int64_t bytes = memory->bytes ? memory->bytes : 1;
    return (bytes + self->alignment - 1) / self->alignment * self->alignment;
}

static void insert_gap(arena *self, int32_t at, gap added)
{
    memmove(&self->gaps[at + 1], &self->gaps[at], (size_t)(self->gap_count++ - at) * sizeof(gap));
    self->gaps[at] = added;
}

static void remove_gap(arena *self, int32_t at)
{
    memmove(&self->gaps[at], &self->gaps[at + 1], (size_t)(--self->gap_count - at) * sizeof(gap));
}

// A GPU numbers a chunk's elements in 32 bits, so a mask of bytes must lie in the first 2 GiB.
static bool can_number(const planner *p, const buffer *memory, int64_t start)
{
    return p->limits.host_memory || start == 0 ||
           start + memory->bytes <= (int64_t)INT32_MAX * memory->element_bytes;
}

// Takes the smallest gap that fits.
static void take(planner *p, arena *self, buffer *memory)
{
    int64_t bytes = padded_bytes(self, memory);
    if (!pool_fits_one_buffer(&p->nn->pool, bytes, self->chunk_bytes))
        abandon(p);
    int32_t best = self->gap_count;
    int64_t least = INT64_MAX;
    for (int32_t i = 0; i < self->gap_count && least != bytes; i++) {
        int64_t room = self->gaps[i].end - self->gaps[i].start;
        if (room >= bytes && room < least && can_number(p, memory, self->gaps[i].start)) {
            best = i;
            least = room;
        }
    }
    if (best == self->gap_count) {
        insert_gap(self, best, (gap){p->chunks.count, 0, self->chunk_bytes});
        PUSH(p, p->chunks, 0);
    }
    gap *chosen = &self->gaps[best];
    memory->slot = self->first_slot + chosen->chunk;
    memory->offset = chosen->start;
    chosen->start += bytes;
    if (chosen->start > p->chunks.items[chosen->chunk])
        p->chunks.items[chosen->chunk] = chosen->start;
    if (chosen->start == chosen->end)
        remove_gap(self, best);
}

static void join_with_next(arena *self, int32_t at)
{
    if (at < 0 || at + 1 >= self->gap_count)
        return;
    gap *here = &self->gaps[at];
    if (here[0].chunk != here[1].chunk || here[0].end != here[1].start)
        return;
    here[0].end = here[1].end;
    remove_gap(self, at + 1);
}

static void give_back(arena *self, const buffer *memory)
{
    gap freed = {memory->slot - self->first_slot, memory->offset,
                 memory->offset + padded_bytes(self, memory)};
    int32_t low = 0;
    for (int32_t high = self->gap_count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        const gap *other = &self->gaps[middle];
        if (other->chunk < freed.chunk ||
            (other->chunk == freed.chunk && other->start < freed.start))
            low = middle + 1;
        else
            high = middle;
    }
    insert_gap(self, low, freed);
    join_with_next(self, low);
    join_with_next(self, low - 1);
}

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

// Within a stage the longest-lived go first, so that what is freed soonest lies next to the rest of
// the free bytes. The mark is the position, which settles ties the same way everywhere.
static int by_birth(const void *a, const void *b)
{
    const buffer *first = *(buffer *const *)a;
    const buffer *second = *(buffer *const *)b;
    int order = compare(first->first_stage, second->first_stage);
    order = order ? order : compare(second->last_stage, first->last_stage);
    return order ? order : compare(first->mark, second->mark);
}

static int by_death(const void *a, const void *b)
{
    return compare((*(buffer *const *)a)->last_stage, (*(buffer *const *)b)->last_stage);
}

typedef struct usage {
    int64_t bytes;       // of all chunks
    int64_t least_bytes; // that are alive at once at the peak, which no placing can beat
} usage;

// Goes through the stages in order.
static usage sweep(planner *p, int32_t first_slot)
{
    int32_t count = p->temporaries.count;
    arena self = {.gaps = scratch(p, 2 * (int64_t)count + 1, sizeof(gap)),
                  .first_slot = first_slot};
    self.alignment = p->limits.alignment;
    self.chunk_bytes = p->limits.max_buffer_bytes / self.alignment * self.alignment;
    buffer **born = p->temporaries.items;
    buffer **dying = memcpy(scratch(p, count, sizeof *dying), born, (size_t)count * sizeof *dying);
    qsort(born, (size_t)count, sizeof *born, by_birth);
    qsort(dying, (size_t)count, sizeof *dying, by_death);
    p->chunks.count = 0;
    usage used = {0};
    int64_t alive = 0;
    for (int32_t i = 0, dead = 0; i < count; i++) {
        for (; dying[dead]->last_stage < born[i]->first_stage; dead++) {
            give_back(&self, dying[dead]);
            alive -= padded_bytes(&self, dying[dead]);
        }
        take(p, &self, born[i]);
        alive += padded_bytes(&self, born[i]);
        used.least_bytes = alive > used.least_bytes ? alive : used.least_bytes;
    }
    for (int32_t i = 0; i < p->chunks.count; i++)
        used.bytes += p->chunks.items[i];
    return used;
}

static void reverse_time(planner *p)
{
    for (int32_t i = 0; i < p->temporaries.count; i++) {
        buffer *memory = p->temporaries.items[i];
        int32_t first = memory->first_stage;
        memory->first_stage = -memory->last_stage;
        memory->last_stage = -first;
    }
}

// Which direction leaves smaller holes depends on the plan, so both are tried.
void place_temporaries(planner *p, int32_t first_slot)
{
    if (p->temporaries.count == 0)
        return;
    for (int32_t i = 0; i < p->temporaries.count; i++)
        p->temporaries.items[i]->mark = i;
    usage forwards = sweep(p, first_slot);
    if (forwards.bytes == forwards.least_bytes)
        return;
    reverse_time(p);
    if (sweep(p, first_slot).bytes < forwards.bytes)
        return;
    reverse_time(p);
    sweep(p, first_slot);
}
