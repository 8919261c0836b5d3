// Fetching a lookahead a few cache lines at a time, between steps of arithmetic.
#ifndef CPU_FETCH_H
#define CPU_FETCH_H

#include "routines.h"

enum { FETCH_LINE = 64, WHOLE_PACE = 16 };

typedef struct line_fetcher {
    const char *next, *run_end;
    int64_t credit, pace;        // in sixteenths of a line; the pace is added at each turn
    const lookahead *area, *end; // the first is the one at hand
    int64_t row;
} line_fetcher;

// Moves on to the start of row `row`, or else of the next area.
static inline __attribute__((always_inline)) void start_run(line_fetcher *state)
{
    if (state->area < state->end && state->row == state->area->rows) {
        state->row = 0;
        state->area++;
    }
    if (state->area == state->end) {
        state->credit = state->pace = 0;
        return;
    }
    const char *run = state->area->data + state->row++ * state->area->stride;
    state->next = run - (uintptr_t)run % FETCH_LINE;
    state->run_end = run + state->area->bytes;
}

// Copies the areas that are not empty to `kept`, and finds the slowest pace that gets through them
// in so many turns.
static inline line_fetcher start_fetching_lines(lookahead *kept, const lookahead *areas,
                                                int32_t count, int64_t turns)
{
    enum { MOST_PACE = 12 * WHOLE_PACE }; // a core awaits no more than 16 lines at once
    line_fetcher state = {.area = kept, .end = kept};
    int64_t lines = 0;
    for (const lookahead *area = areas; area < areas + count; area++) {
        if (area->rows <= 0 || area->bytes <= 0)
            continue;
        kept[state.end++ - kept] = *area;
        bool aligned = ((uintptr_t)area->data | (uintptr_t)area->stride) % FETCH_LINE == 0;
        lines += area->rows * ((area->bytes + FETCH_LINE - 1) / FETCH_LINE + !aligned);
    }
    state.pace = lines > 0 ? lines * WHOLE_PACE / (turns + 1) + 1 : 0;
    state.pace = state.pace < MOST_PACE ? state.pace : MOST_PACE;
    start_run(&state);
    return state;
}

// Takes a turn.
static inline __attribute__((always_inline)) void fetch_lines(line_fetcher *state)
{
    for (state->credit += state->pace; state->credit >= WHOLE_PACE;) {
        state->credit -= WHOLE_PACE;
        __builtin_prefetch(state->next, 0, 2);
        state->next += FETCH_LINE;
        if (__builtin_expect(state->next >= state->run_end, 0))
            start_run(state);
    }
}

#endif
