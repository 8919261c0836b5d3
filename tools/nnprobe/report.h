// What nnprobe found, printed for people or as JSON.
#ifndef NNPROBE_REPORT_H
#define NNPROBE_REPORT_H

#include "trial.h"

#include <nngrad/probe.h>

#include <jansson.h>

typedef struct device_report {
    const nn_device_info *info;
    bool selected;
    bool tried;         // it was given the trial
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
    json_t *messages;              // those that the library logged
    bool with_kernels;
    bool with_trials;
    bool for_bundle;
} report;

void print_report_text(const report *found);
json_t *describe_report(const report *found);

#endif
