// A device's settings, from the context's options and then from the NN_* variables.
#ifndef BACKEND_SETTINGS_H
#define BACKEND_SETTINGS_H

#include "backend/device.h"

// Fills the log, the memory limit, the cache directory and the host's settings. False, with an
// error, if one makes no sense.
bool settings_read(device *self, const nn_context_options *options);

#endif
