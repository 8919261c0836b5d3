// Fetching a lookahead a few cache lines at a time, between steps of arithmetic.
#ifndef CPU_FETCH_H
#define CPU_FETCH_H

#include "routines.h"

typedef struct line_fetcher {
    const lookahead *area, *end;
    int64_t row, done;
    int64_t pace; // cache lines for each step
} line_fetcher;

// Copies the areas that are not empty to `kept`, and finds the slowest pace that gets through them
// in so many steps.
static inline line_fetcher start_fetching_lines(lookahead *kept, const lookahead *areas,
                                                int32_t count, int64_t steps)
{
    enum { MOST_PACE = 12 }; // a core awaits no more than 16 lines at once
    line_fetcher state = {.area = kept, .end = kept};
    int64_t lines = 0;
    for (const lookahead *area = areas; area < areas + count; area++) {
        if (area->rows == 0 || area->bytes == 0)
            continue;
        kept[state.end++ - kept] = *area;
        lines += area->rows * ((area->bytes + 63) / 64);
    }
    state.pace = lines / (steps + 1) < MOST_PACE ? lines / (steps + 1) + 1 : MOST_PACE;
    return state;
}

static inline void fetch_lines(line_fetcher *state)
{
    for (int64_t i = 0; i < state->pace && state->area < state->end; i++) {
        const lookahead *area = state->area;
        __builtin_prefetch(area->data + state->row * area->stride + state->done, 0, 2);
        if ((state->done += 64) < area->bytes)
            continue;
        state->done = 0;
        if (++state->row < area->rows)
            continue;
        state->row = 0;
        state->area++;
    }
}

#endif
