// The one file that a user attaches to a bug report.
#ifndef NNPROBE_BUNDLE_H
#define NNPROBE_BUNDLE_H

#include "report.h"

// Adds a conformance sample to what was found, leaves out what could identify the user or the
// machine, and writes a new file in the working directory. Returns the exit status.
int write_bundle(const report *found);

#endif
