// What nnprobe found, printed for people or as JSON.
#ifndef NNPROBE_REPORT_H
#define NNPROBE_REPORT_H

#include "trial.h"

#include <nngrad/probe.h>

typedef struct device_report {
    const nn_device_info *info;
    bool selected;
    char *open_details; // NULL unless the device was opened
    char *error;        // why it could not be opened, or failed the trial; or NULL
    trial_result trial;
} device_report;

typedef struct report {
    const nn_probe *probe;
    device_report *devices;
    int32_t device_count;
    const device_report *selected; // or NULL
    char *error;                   // why none is selected
    bool with_kernels;
    bool with_trials;
} report;

void print_report_text(const report *found);
void print_report_json(const report *found);

#endif
