// What nntrain shows as it trains: a progress bar on a terminal, and a line for each epoch.
#ifndef NNTRAIN_DISPLAY_H
#define NNTRAIN_DISPLAY_H

#include <nngrad/io.h>

typedef struct display {
    const nn_model *model;
    bool json;
    bool terminal; // on the standard error, where the bar goes
    bool bar_shown;
    double bar_time;
    double validation_seconds; // of the last epoch
    double training_seconds;   // of this one
} display;

display display_begin(const nn_model *model, bool json);
void display_progress(display *shown, const nn_progress *progress);
void display_clear(display *shown);

#endif
