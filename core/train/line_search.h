// A line search for a step that meets the strong Wolfe conditions.
#ifndef TRAIN_LINE_SEARCH_H
#define TRAIN_LINE_SEARCH_H

#include <stdint.h>

typedef struct line_point {
    double step;
    double loss;
    double slope;       // of the loss along the line
    int32_t evaluation; // tells the caller which of its evaluations this was
} line_point;

typedef struct line {
    line_point (*evaluate)(void *user, double step);
    void *user;
    line_point origin;    // at step 0, where the slope is negative
    double shortest_step; // a bracket that is narrower ends the search
    int32_t trials;       // at most, after the first
} line;

// Starts with this step. If no point meets the conditions, returns the lowest of the last bracket.
line_point search_line(const line *along, double step);

#endif
